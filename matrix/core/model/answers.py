"""What the investigations conclude. `results.json` stores these, so fields are only ever added."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from matrix.core.model.cell import Options
from matrix.core.model.digest import digest
from matrix.core.model.result import Result, StoredSource
from matrix.core.model.signature import Signature
from matrix.core.protocol.diagnosis import Finding, Verdict


@dataclass(frozen=True)
class Premise:
    """One cell as it was when an answer was drawn from it."""

    id: str
    verdict: Verdict
    source: str  # the digest of its reproducer
    setup: str  # a digest of its image, its library and its input
    signature: Signature | None = None

    def holds_in(self, result: Result) -> bool:
        """A further run with the same verdict is no change, unless the failure is another now."""
        if result.stale or replace(_premise(result), signature=self.signature) != self:
            return False
        signatures = [run.signature for run in result.runs if run.signature]
        return not self.signature or any(map(self.signature.is_like, signatures))


def premises_of(results: Iterable[Result]) -> tuple[Premise, ...]:
    return tuple(dict.fromkeys(map(_premise, results)))


def _premise(result: Result) -> Premise:
    setup = digest(result.image, result.provenance.library, result.input and result.input.copy)
    signature = result.representative_run.signature
    signature = replace(signature, frames=()) if signature else None  # these may vary
    return Premise(result.id, result.verdict, result.source.digest, setup, signature)


@dataclass(frozen=True, kw_only=True)
class Answer:
    kind: str
    repro: str
    cells: tuple[Premise, ...] = ()

    def holds(self, results: Mapping[str, Result]) -> bool:
        """Return whether its cells are unchanged."""
        held = (each.id in results and each.holds_in(results[each.id]) for each in self.cells)
        return bool(self.cells) and all(held)

    def replaces(self, earlier: "Answer") -> bool:
        """Return whether it answers the same question again, from at least the same cells."""
        same = (self.kind, self.repro) == (earlier.kind, earlier.repro)
        return same and {each.id for each in earlier.cells} <= {each.id for each in self.cells}


@dataclass(frozen=True)
class Check:
    """How far one checker followed the program on one build."""

    cell: str
    checker: str
    mpi: str
    rate: str  # as in Result
    verdict: Verdict
    reason: str = ""
    followed: bool = False  # the checker saw the ranks
    failed: bool = False  # by itself, and so was followed only that far
    inactive: str = ""  # these two are as in Checked
    not_checked: tuple[str, ...] = ()
    found: tuple[tuple[str, str], ...] = ()  # the kind and the location of each finding


@dataclass(frozen=True, kw_only=True)
class BlameAnswer(Answer):
    kind: Literal["blame"] = "blame"
    blame: Literal["program", "library", "undecided"]
    certain: bool
    findings: tuple[Finding, ...] = ()  # each once, the gravest first
    checks: tuple[Check, ...] = ()

    @property
    def errors(self) -> list[Finding]:
        return [each for each in self.findings if each.accuses_the_program]

    @property
    def was_checked(self) -> bool:
        return any(check.followed for check in self.checks)

    def checks_with(self, finding: Finding) -> list[Check]:
        return [each for each in self.checks if (finding.kind, finding.location) in each.found]


@dataclass(frozen=True, kw_only=True)
class CompareAnswer(Answer):
    """It is about the passing cells of one row."""

    kind: Literal["compare"] = "compare"
    groups: tuple[tuple[str, ...], ...]  # the ids of cells whose outputs agree, the most first
    certain: bool  # if not, a difference between groups may be noise


@dataclass(frozen=True, kw_only=True)
class VersionsAnswer(Answer):
    """It is about one row of the grid in one environment."""

    kind: Literal["versions"] = "versions"
    failing: tuple[str, ...]
    passing: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class BisectAnswer(Answer):
    kind: Literal["bisect"] = "bisect"
    commit: str | None  # None if skipped commits hide it
    candidates: dict[str, str]  # the subject of that commit, or of each that it may be
    family: str
    fixes: bool  # the commit ended the failure, and did not bring it in
    good: str
    bad: str
    runs: int  # of each commit, at the least


@dataclass(frozen=True, kw_only=True)
class ShrinkAnswer(Answer):
    kind: Literal["shrink"] = "shrink"
    source: str
    ranks: int
    call: str | None = None
    reproducer: StoredSource
    settings: dict[str, str] = field(default_factory=dict)
    options: Options = field(default_factory=Options)
    lines: int
    original_lines: int
    good: str  # the build on which it passes
    checkers: tuple[str, ...] = ()  # they found nothing in it that the original lacks
    tried: int = 0
    stopped_by: Literal["", "budget", "interrupt"] = ""

    def applied_to(self, original: Result) -> Result:
        """Return the result that was shrunk, with what describes the small cell in its place."""
        small = replace(original, source=self.reproducer)
        return replace(small, ranks=self.ranks, settings=self.settings, options=self.options)


@dataclass(frozen=True, kw_only=True)
class BundleAnswer(Answer):
    kind: Literal["bundle"] = "bundle"
    image: str
    command: str  # it runs the image
    shell: str
    verdict: Verdict  # that the image gave when it was tried
    other_failure: str = ""  # its reason, if that try gave the cell's verdict for another cause
    output: str = ""  # of that try, if it did not show what the cell did
    runs: int = 1  # of that try. All but the last passed
    most_runs: int = 1
    context: str
    saved: str = ""  # the name of the archive, without its folder
    pushed: str = ""  # the digest
    packages: tuple[str, ...] = ()
    launcher_info: str = ""  # what the build prints of itself, if its maintainers ask for that
    configure: str = ""
    components: dict[str, tuple[str, ...]] = field(default_factory=dict)  # that a run named
    variables: dict[str, str] = field(default_factory=dict)  # all that we set for the ranks
    can_debug: bool = False  # its shell has `debug-cell` and strace
    size: int = 0  # bytes, unpacked
    download: int = 0  # bytes, in the registry or else in the archive, if that is known

    @property
    def reproduced(self) -> bool:
        return self.verdict is self.cells[0].verdict and not self.other_failure


AnyAnswer = (
    BlameAnswer | CompareAnswer | VersionsAnswer | BisectAnswer | ShrinkAnswer | BundleAnswer
)
