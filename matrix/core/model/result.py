"""What `results.json` holds. Fields are only ever added, each with a default."""

from dataclasses import dataclass, field, replace

from matrix.core.model.build import Build
from matrix.core.model.cell import Options, StoredInput
from matrix.core.model.reproducer import ProjectOptions
from matrix.core.model.signature import Signature, signature_of
from matrix.core.protocol.comparison import ALTERED, Usage
from matrix.core.protocol.diagnosis import (
    Cause,
    Checked,
    Diagnosis,
    Finding,
    Movement,
    Verdict,
    merged,
    overall,
)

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

    @property
    def passed_untested(self) -> bool:
        """Return whether it is a skip only because the build ignores one of its variables."""
        return self.diagnosis.kind is Cause.UNKNOWN_VARIABLE


def only_ran_out_of_time(run: Run | LaunchResult) -> bool:
    """Return whether the run is a `hang` that may have ended if it had been given longer."""
    if run.diagnosis is None or run.diagnosis.kind is not Cause.TIMEOUT:
        return False
    return run.diagnosis.progress not in (Movement.STUCK, Movement.RANKS_EXITED)


@dataclass(frozen=True)
class EarlierFailure:
    """A failure from before a change, which counts for nothing but is still shown."""

    run: Run
    changed: str  # "source", "build", "limits", "comparison", or "set-up" for anything else
    count: int  # of the runs that failed so
    out_of: int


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
    tolerance: float | None = None  # from the options or the reproducer
    noise_runs: tuple[Run, ...] = ()  # made only to learn what varies in the output
    findings: tuple[Finding, ...] = ()  # of all its runs, under `--set check`
    conditions: str = ""  # the fingerprint, less what changes nothing that runs
    earlier_runs: int = 0  # how many of `runs` came before those that `repeat` asked for
    earlier_failures: tuple[EarlierFailure, ...] = ()  # the latest of each verdict

    def with_runs(self, runs: tuple[Run, ...]) -> "Result":
        """Return the result with these runs, and with all that follows from them."""
        verdict = overall([run.verdict for run in runs])
        result = replace(self, verdict=verdict, runs=runs)
        warnings = [warning for warning in self.warnings if warning != _PARTIAL]
        return replace(
            result,
            expected=verdict if verdict in self.allowed else self.allowed[0],
            reason=result.representative_run.reason,
            findings=merged(f for run in runs if run.checked for f in run.checked.findings),
            warnings=(*warnings, _PARTIAL) if result.is_partial else tuple(warnings),
        )

    @property
    def latest_runs(self) -> tuple[Run, ...]:
        return self.runs[self.earlier_runs :]

    @property
    def as_expected(self) -> bool:
        return self.verdict is Verdict.SKIP or self.verdict in self.allowed

    @property
    def could_not_run(self) -> bool:
        return self.verdict is Verdict.SKIP and not any(run.passed_untested for run in self.runs)

    @property
    def lacks_its_comparison(self) -> bool:
        return self.verdict is Verdict.PASS and all(run.not_compared for run in self.runs)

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
    def files(self) -> list[str]:
        """Return the files of the results folder that belong to this cell alone."""
        runs = (*self.runs, *self.superseded, *self.noise_runs)
        runs += tuple(each.run for each in self.earlier_failures)
        names = [name for run in runs for name in run.files]
        if self.failed_attempt:
            names += self.failed_attempt.files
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
class Range:
    """One family's failing releases, with no pass among them."""

    repro: str
    family: str
    first: str
    last: str
    cells: tuple[str, ...] = ()  # their ids, which tell the environment, ranks and settings
    without_verdict: tuple[str, ...] = ()  # releases between them that were not run or not judged
