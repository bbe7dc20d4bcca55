"""What `results.json` holds. Fields are only ever added, each with a default."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from matrix.core.model.build import Build
from matrix.core.model.cell import Options, StoredInput
from matrix.core.model.reproducer import ProjectOptions
from matrix.core.model.signature import Signature, signature_of
from matrix.core.protocol.comparison import ALTERED, RERUN, Usage
from matrix.core.protocol.diagnosis import (
    Cause,
    Checked,
    Diagnosis,
    Finding,
    Verdict,
    merged,
    overall,
)
from matrix.core.protocol.reason import reason_for

KEPT = ".kept/"  # how the name of the folder with a run's kept files ends
_PARTIAL = "not all of the runs that were asked for have been made; `run --resume` makes the rest"


@dataclass(frozen=True)
class LaunchResult:
    command: str  # the line that really ran
    verdict: Verdict
    reason: str = ""
    typed: str = ""  # the line as the script gave it
    seconds: float = 0.0
    stacks: str | None = None
    diagnosis: Diagnosis | None = None  # a pass has none


@dataclass(frozen=True)
class SuiteTest:
    """One test of a command's JUnit files, with the verdict that we gave it."""

    name: str
    verdict: Verdict
    reason: str = ""
    seconds: float = 0.0
    launch: int = 0  # if not 0, it has the verdict and the stacks of its run's Nth launch
    traceback: str = ""  # the suite's own account of a failure


@dataclass(frozen=True)
class Run:
    """Its paths are relative to the results folder."""

    verdict: Verdict
    seconds: float
    log: str
    reason: str = ""
    stacks: str | None = None
    diagnosis: Diagnosis = field(kw_only=True)
    outputs: str | None = None  # a JSON file with each process's ending and output
    launches: tuple[LaunchResult, ...] = ()  # of a script or a command
    tests: tuple[SuiteTest, ...] = ()
    kept: tuple[str, ...] = ()  # the files that `keep` matched
    # These four are as in Usage.
    mpi_seconds: float | None = None
    peak_memory: int | None = None
    memory_growth: int | None = None
    steady_growth: int | None = None
    product: str | None = None  # a JSON file with what is compared, unless that is nothing
    product_digest: str = ""
    compared_with: str = ""  # the id of the reference cell
    not_compared: bool = False  # it was to be, so its pass says less than was asked
    baseline: str | None = None  # a JSON file with what the reference gave, if this run differs
    experiment: str = ""  # of a noise run
    checked: Checked | None = None  # under `--set check`
    finished: str = ""
    signature: Signature | None = None  # of a failure. It always follows from the diagnosis
    others: tuple[Diagnosis, ...] = ()  # further failures and faults, for which no test answers

    def __post_init__(self) -> None:
        object.__setattr__(self, "signature", signature_of(self.diagnosis))

    @property
    def usage(self) -> Usage:
        return Usage(self.mpi_seconds, self.peak_memory, self.memory_growth, self.steady_growth)

    @property
    def is_altered(self) -> bool:
        """Return whether we changed its clock, so that a failure of it says nothing of the MPI."""
        return self.experiment in ALTERED

    @property
    def identity(self) -> tuple[Verdict, float, str]:
        """Return what is equal for a run and its copy in another folder."""
        return self.verdict, self.seconds, self.finished

    @property
    def files(self) -> list[str]:
        """Return the files of the results folder that belong to this run."""
        names = [self.log, self.stacks, self.outputs, self.product, self.baseline]
        names += [each.stacks for each in self.launches]
        return [name for name in (*names, *self.kept) if name]

    @property
    def is_conclusive(self) -> bool:
        """Return whether the program decided this run, and not the host, a limit or a fault."""
        if self.verdict is Verdict.SKIP and not self.passed_untested:
            by_the_program = (Cause.SKIP_STATUS, Cause.SKIP_OUTPUT, Cause.SUITE_SKIP)
            return self.diagnosis.kind in by_the_program
        return (self.verdict.is_judged or self.passed_untested) and not self.not_compared

    def troubles(self) -> Iterator[tuple[str, Verdict, str]]:
        """Yield the test if there is one, the verdict and the reason of each failure and fault."""
        if self.verdict.is_failure:  # or else its tests may have failed through us
            yield from ((t.name, t.verdict, t.reason) for t in self.tests if t.verdict.is_trouble)
        if self.verdict.is_trouble and not (self.diagnosis.test and self.tests):
            yield self.diagnosis.test, self.verdict, self.reason
        yield from (("", each.verdict, reason_for(each)) for each in self.others)

    @property
    def passed_untested(self) -> bool:
        """Return whether it is a skip only because the build ignores one of its variables."""
        return self.diagnosis.kind is Cause.UNKNOWN_VARIABLE


def only_ran_out_of_time(run: Run | LaunchResult) -> bool:
    return run.diagnosis is not None and run.diagnosis.only_ran_out_of_time


@dataclass(frozen=True)
class EarlierFailure:
    """A failure from before a change, which counts for nothing but is still shown."""

    run: Run
    changed: str  # "source", "build", "limits", "comparison", or "set-up" for anything else
    count: int  # of the runs that failed so
    out_of: int


@dataclass(frozen=True)
class Sighting:
    """One verdict of a cell or of one of its tests, with the first run that gave it."""

    test: str
    verdict: Verdict
    reason: str
    run: Run
    count: int  # of the runs that gave it
    as_expected: bool


@dataclass(frozen=True)
class StoredSource:
    origin: str  # relative to the results folder, or the name of a shipped reproducer
    digest: str
    copy: str  # its entry file in the results folder
    title: str = ""
    upstream: str = ""
    flag_paths: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as in Reproducer
    project: str = ""  # the tar file of a script or a command, and nothing for a program
    loaded_with: ProjectOptions = field(default_factory=ProjectOptions)
    tree: str = ""  # the tar file of any reproducer. Releases 0.1.0 and 0.2.0 stored none
    same_as: str = ""  # the digest that one of those gave it, with files that now stay behind
    place: str = ""  # a digest of its absolute path, which tells an edit from another file

    @property
    def archive(self) -> str:
        return self.tree or self.project

    def is_like(self, other: "StoredSource") -> bool:
        return self.digest in (other.digest, other.same_as) or self.same_as == other.digest


@dataclass(frozen=True)
class Provenance:
    """What a cell really ran with."""

    engine: str = ""
    platform: str = ""
    kernel: str = ""
    cores: int = 0
    image_id: str = ""
    package: str = ""
    packages: str = ""  # a file that lists them all
    unpinned: bool = False  # the catalogue lacks the release, so the channel chose its packages
    library: str = ""
    device: str = ""
    compiler: str = ""
    io: str = ""  # the MPI-IO component, where the cell is about storage
    mount: str = ""  # the last rank's file system and mount options
    compile: str = ""
    command: str = ""
    script: str = ""  # a file
    proved: tuple[str, ...] = ()
    preloaded: tuple[str, ...] = ()  # a sentence for each library that we loaded into the ranks
    guests: str = ""  # the back end, where the nodes are guests
    # These are the last rank's, where `kernel` and `platform` are the host's.
    rank_kernel: str = ""
    machine: str = ""  # as `uname -m` prints it
    processor: str = ""
    emulator: str = ""  # the program that stands in for the processor of any rank
    server_kernel: str = ""  # of the guest that serves the working folder
    export: str = ""  # what it serves, with the options


@dataclass(frozen=True)
class Result:
    id: str
    repro: str
    mpi: str
    env: str
    ranks: int
    settings: dict[str, str]
    verdict: Verdict
    expected: Verdict
    reason: str
    image: str
    runs: tuple[Run, ...]
    source: StoredSource
    build: Build
    options: Options = field(default_factory=Options)
    allowed: tuple[Verdict, ...] = (Verdict.PASS,)
    expected_reason: str = ""
    timeout: float = 0.0
    repeat: int = 1
    provenance: Provenance = field(default_factory=Provenance)
    finished: str = ""
    stale: bool = False
    warnings: tuple[str, ...] = ()
    superseded: tuple[Run, ...] = ()  # runs beside other cells, which a run alone replaced
    failed_attempt: Run | None = None  # a later try that we could not judge, so `runs` stayed
    fingerprint: str = ""  # of all that went into the runs. No cell matches an empty one
    input: StoredInput | None = None
    base_image: str = ""  # if the user named one
    tolerance: float | None = None  # from the options or the reproducer
    noise_runs: tuple[Run, ...] = ()  # made only to learn what varies in the output
    findings: tuple[Finding, ...] = ()  # of all its runs, under `--set check`
    conditions: str = ""  # the fingerprint, less what changes nothing that runs
    earlier_runs: int = 0  # how many of `runs` came before those that `repeat` asked for
    earlier_failures: tuple[EarlierFailure, ...] = ()  # the latest of each verdict
    expected_tests: dict[str, tuple[Verdict, ...]] = field(default_factory=dict)  # as in Cell
    pending: bool = False  # a later command was to run it again, and has not
    # Of its reference, while the folder lacks that cell. The id is in the run's `compared_with`.
    reference_failure: Run | None = None
    grid_file: str = ""  # what `--grid` named, if it has builds or expectations. Like an origin

    def with_runs(self, runs: tuple[Run, ...]) -> "Result":
        """Return the result with these runs, and with all that follows from them."""
        result = replace(self, runs=runs)
        # A known failure does not stand for the cell in front of a new one.
        new = [run.verdict for run in runs if result.is_new(run.verdict, run.diagnosis.test)]
        verdict = overall(new or [run.verdict for run in runs])
        result = replace(result, verdict=verdict)
        warnings = [warning for warning in self.warnings if warning != _PARTIAL]
        is_allowed = result.allows(verdict, result.diagnosis.test)
        return replace(
            result,
            expected=verdict if is_allowed else self.allowed[0],
            reason=result.representative_run.reason,
            findings=merged(f for run in runs if run.checked for f in run.checked.findings),
            warnings=(*warnings, _PARTIAL) if result.is_partial else tuple(warnings),
        )

    @property
    def latest_runs(self) -> tuple[Run, ...]:
        return self.runs[self.earlier_runs :]

    def with_failure(self, run: Run) -> "Result":
        """Count a failed run that nobody had asked for. It takes the place of none that is owed."""
        at, added = self.earlier_runs, replace(run, experiment=RERUN, compared_with="")
        return replace(self, earlier_runs=at + 1).with_runs(
            (*self.runs[:at], added, *self.runs[at:])
        )

    def lacks(self, run: Run) -> bool:
        """Return whether the run has a failure that none of the cell's runs has."""
        seen = {(each.test, each.verdict) for each in self.sightings}
        return any(v.is_failure and (test, v) not in seen for test, v, _ in run.troubles())

    def allows(self, verdict: Verdict, test: str = "") -> bool:
        """Return whether an expectation covers this verdict of the cell, or of one of its tests."""
        return verdict in self.allowed or verdict in self._named_tests.get(test, ())

    def is_new(self, verdict: Verdict, test: str) -> bool:
        return verdict.is_failure and not self.allows(verdict, test)

    @cached_property
    def _named_tests(self) -> dict[str, tuple[Verdict, ...]]:
        """A name that no test has in full may leave out a class, a module or the parameters."""
        if not self.expected_tests:
            return {}
        names, found = {test.name for run in self.runs for test in run.tests}, {}
        for name in {*names, ""}:  # the empty name is for failures outside any test
            bare, bracket, parameters = name.partition("[")
            starts = [0, *(each.end() for each in re.finditer(r"\.|::", bare))]
            ends = (bare[at:] + rest for at in starts for rest in ("", bracket + parameters))
            spellings = {name, *(end for end in ends if end and end not in names)}
            if verdicts := [v for each in spellings for v in self.expected_tests.get(each, ())]:
                found[name] = tuple(verdicts)
        return found

    @cached_property
    def sightings(self) -> list[Sighting]:
        """Return each failure and fault that counts, and each pass that was not expected."""
        runs = (*self.runs, *self.latest.runs) if self.failed_attempt else self.runs
        found: dict[tuple[str, Verdict], dict[int, tuple[str, Run]]] = {}
        for number, run in enumerate(runs):
            for test, verdict, reason in run.troubles():
                if verdict is Verdict.BROKEN and number < self.earlier_runs:
                    continue  # a later command has made it again
                found.setdefault((test, verdict), {}).setdefault(number, (reason, run))
        failing = {test for test, _ in found}
        must_fail = {n for n, each in self._named_tests.items() if Verdict.PASS not in each}
        for number, run in enumerate(self.runs):
            passed = [t.name for t in run.tests if t.verdict is Verdict.PASS] if must_fail else []
            for test in (name for name in passed if name in must_fail and name not in failing):
                found.setdefault((test, Verdict.PASS), {})[number] = ("", run)
            is_a_pass = self.verdict is run.verdict is Verdict.PASS and not run.not_compared
            if is_a_pass and not self.allows(Verdict.PASS):
                found.setdefault(("", Verdict.PASS), {})[number] = ("", run)
        return [
            Sighting(
                test,
                verdict,
                *next(iter(seen.values())),
                count=len(seen),
                as_expected=verdict.is_failure and self.allows(verdict, test),
            )
            for (test, verdict), seen in found.items()
        ]

    @cached_property
    def sightings_by_test(self) -> dict[str, list[Sighting]]:
        found: dict[str, list[Sighting]] = {}
        for each in self.sightings:
            found.setdefault(each.test, []).append(each)
        return found

    @property
    def surprises(self) -> list[Sighting]:
        return [each for each in self.sightings if not each.as_expected]

    @property
    def as_expected(self) -> bool:
        return not self.surprises

    @property
    def could_not_run(self) -> bool:
        return self.verdict is Verdict.SKIP and not any(run.passed_untested for run in self.runs)

    @property
    def lacks_its_comparison(self) -> bool:
        return any(run.not_compared for run in self.runs)

    @property
    def is_partial(self) -> bool:
        """Return whether runs are still owed. None are after one that could not be launched."""
        last = Verdict.PASS if self.runs[-1].passed_untested else self.runs[-1].verdict
        is_short = len(self.runs) < self.earlier_runs + self.repeat
        return is_short and last.is_judged and last is not Verdict.NOBUILD

    @property
    def latest(self) -> "Result":
        """Return the cell as the last command to try it found it: `broken`, if that failed."""
        attempt = self.failed_attempt
        if attempt is None:
            return self
        if attempt.verdict is not Verdict.BROKEN:
            diagnosis = Diagnosis(Cause.SETUP, attempt.reason)
            attempt = replace(attempt, verdict=Verdict.BROKEN, diagnosis=diagnosis)
        return replace(
            self,
            verdict=Verdict.BROKEN,
            expected=self.allowed[0],
            reason=attempt.reason,
            runs=(attempt,),
            earlier_runs=0,
            warnings=(f"the results folder keeps the earlier verdict, `{self.rate}`",),
            superseded=(),
            noise_runs=(),
            failed_attempt=None,
        )

    @property
    def shown(self) -> "Result":
        """Return the cell as reports show it. Only a pass gives way to a try that was `broken`."""
        return self if self.verdict.is_failure else self.latest

    @property
    def rate(self) -> str:
        """Return the verdict, with how often it came if the cell was repeated: `hang 3/10`."""
        count = sum(run.verdict is self.verdict for run in self.runs)
        if self.is_partial:
            return f"{self.verdict} {count}/{len(self.runs)} of {self.earlier_runs + self.repeat}"
        if len(self.runs) < 2:
            return self.verdict
        return f"{self.verdict} {count}/{len(self.runs)}"

    @property
    def representative_run(self) -> Run:
        """Return the run that reports show: the first with the verdict, a new one if possible."""
        if not self.earlier_runs and self.runs[0].verdict is self.verdict:
            return self.runs[0]
        return next(run for run in (*self.latest_runs, *self.runs) if run.verdict is self.verdict)

    @property
    def diagnosis(self) -> Diagnosis:
        return self.representative_run.diagnosis

    @property
    def every_run(self) -> list[Run]:
        """Return the runs that count, and all the others that it keeps."""
        earlier = (each.run for each in self.earlier_failures)
        runs = [*self.runs, *self.superseded, *self.noise_runs, *earlier]
        return [*runs, *filter(None, [self.failed_attempt, self.reference_failure])]

    @property
    def files(self) -> list[str]:
        """Return the files of the results folder that belong to this cell alone."""
        names = [name for run in self.every_run for name in run.files]
        if self.provenance.script:
            names.append(self.provenance.script)
        return names

    def should_keep_over(self, attempt: Run, source_digest: str, options: Options) -> bool:
        """Return whether this result stays when a new try at its cell begins with that run."""
        if attempt.is_conclusive or not self.verdict.is_judged:
            return False
        if source_digest != self.source.digest:
            return False
        # A failure is evidence under any limits, but a pass says nothing about other ones.
        return self.verdict.is_failure or options == self.options


@dataclass(frozen=True)
class Scope:
    """What was asked for, beyond that each cell be as expected."""

    pending: tuple[str, ...] = ()  # the ids of selected cells that have no run
    lost: tuple[str, ...] = ()  # the shards or folders that a merge did without
    builds: tuple[str, ...] = ()  # these two were named exactly, on the command line
    environments: tuple[str, ...] = ()
    strict: bool = False

    def __or__(self, other: "Scope") -> "Scope":
        return Scope(
            tuple(dict.fromkeys(self.pending + other.pending)),
            tuple(dict.fromkeys(self.lost + other.lost)),
            tuple(dict.fromkeys(self.builds + other.builds)),
            tuple(dict.fromkeys(self.environments + other.environments)),
            self.strict or other.strict,
        )


@dataclass(frozen=True)
class Range:
    """One family's failing releases, with no pass among them."""

    repro: str
    family: str
    first: str
    last: str
    cells: tuple[str, ...] = ()  # their ids, which tell the environment, ranks and settings
    without_verdict: tuple[str, ...] = ()  # releases between them that were not run or not judged
