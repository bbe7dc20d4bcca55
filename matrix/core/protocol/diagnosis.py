"""What was observed in a run, as data: verdicts, diagnoses and findings. `reason.py` words it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from matrix.core.protocol.comparison import Difference

UNKNOWN_CALLER = "unknown"


class Verdict(StrEnum):
    """docs/verdicts.md defines each."""

    PASS = "pass"
    WRONG = "wrong"
    CRASH = "crash"
    ERROR = "error"
    HANG = "hang"
    NOBUILD = "nobuild"
    SKIP = "skip"
    BROKEN = "broken"

    @property
    def is_judged(self) -> bool:
        """Whether it says anything about the program or the MPI."""
        return self not in (Verdict.SKIP, Verdict.BROKEN)

    @property
    def is_failure(self) -> bool:
        """Whether it says something bad about the program or the MPI."""
        return self.is_judged and self is not Verdict.PASS

    @property
    def is_trouble(self) -> bool:
        """Whether it is a failure, or a fault of ours."""
        return self not in (Verdict.PASS, Verdict.SKIP)


def overall(verdicts: Sequence[Verdict]) -> Verdict:
    """Return the verdict of a repeated cell: its commonest failure, if any run failed."""
    failures = Counter(verdict for verdict in verdicts if verdict.is_failure)
    if failures:
        return failures.most_common(1)[0][0]
    return next(v for v in (Verdict.BROKEN, Verdict.PASS, Verdict.SKIP) if v in verdicts)


class Cause(StrEnum):
    """The kind of event that decided a run, with the verdict that it gives."""

    verdict: Verdict

    def __new__(cls, word: str, *verdict: Verdict) -> Self:
        cause = str.__new__(cls, word)
        cause._value_, (cause.verdict,) = word, verdict
        return cause

    @property
    def is_opaque(self) -> bool:
        return self.startswith("opaque-")

    PASSED = "passed", Verdict.PASS
    EXIT_STATUS = "exit-status", Verdict.WRONG
    ABORT = "abort", Verdict.WRONG
    NO_FINALIZE = "no-finalize", Verdict.WRONG
    FORBIDDEN_OUTPUT = "forbidden-output", Verdict.WRONG
    MISSING_OUTPUT = "missing-output", Verdict.WRONG
    OUTPUT_DIFFERS = "output-differs", Verdict.WRONG  # from the reference build's
    FILE_DIFFERS = "file-differs", Verdict.WRONG
    MEMORY_GROWS = "memory-grows", Verdict.WRONG
    SLOWER = "slower", Verdict.WRONG
    FINDING = "finding", Verdict.WRONG  # a checker's, in a run that would have passed
    SIGNAL = "signal", Verdict.CRASH
    MPI_ERROR = "mpi-error", Verdict.ERROR
    MPI_ABORT = "mpi-abort", Verdict.ERROR  # the MPI library itself called MPI_Abort
    LAUNCHER_FAILED = "launcher-failed", Verdict.ERROR
    TIMEOUT = "timeout", Verdict.HANG
    COMPILE_ERROR = "compile-error", Verdict.NOBUILD
    MISSING_MODULE = "missing-module", Verdict.NOBUILD  # Python lacks the one in `message`
    MISSING_PROGRAM = "missing-program", Verdict.NOBUILD  # MPI_Comm_spawn could not find it
    FAILED_BEFORE_LAUNCH = "failed-before-launch", Verdict.NOBUILD  # a command did
    COMMAND_FAILED = "command-failed", Verdict.WRONG  # though its launches passed
    TEST_FAILED = "test-failed", Verdict.WRONG  # by the suite's account, with no failed launch
    NOTHING_LAUNCHED = "nothing-launched", Verdict.BROKEN
    FOREIGN_FLAG = "foreign-flag", Verdict.SKIP  # `message` is a flag of another family
    SKIP_STATUS = "skip-status", Verdict.SKIP
    SKIP_OUTPUT = "skip-output", Verdict.SKIP
    SUITE_SKIP = "suite-skip", Verdict.SKIP  # of one test, or of them all
    UNAVAILABLE = "unavailable", Verdict.SKIP  # the cell cannot exist
    LAYOUT = "layout", Verdict.SKIP  # we cannot give the ranks and nodes that were asked for
    UNKNOWN_VARIABLE = "unknown-variable", Verdict.SKIP  # it passed, without those in `message`
    HOST_LACKS = "host-lacks", Verdict.SKIP  # it could run on another host or engine
    LIMIT = "limit", Verdict.BROKEN
    SETUP = "setup", Verdict.BROKEN
    # Only the verdict is known. `message` is the whole reason, and no fact is read out of it.
    OPAQUE_WRONG = "opaque-wrong", Verdict.WRONG
    OPAQUE_CRASH = "opaque-crash", Verdict.CRASH
    OPAQUE_ERROR = "opaque-error", Verdict.ERROR
    OPAQUE_HANG = "opaque-hang", Verdict.HANG
    OPAQUE_NOBUILD = "opaque-nobuild", Verdict.NOBUILD
    OPAQUE_SKIP = "opaque-skip", Verdict.SKIP
    OPAQUE_BROKEN = "opaque-broken", Verdict.BROKEN


class Limit(StrEnum):
    """A bound of ours that a job can run into."""

    MEMORY = "memory"
    SHARED_MEMORY = "shared-memory"  # /dev/shm, and a container's /tmp
    PROCESSES = "processes"
    STORAGE = "storage"
    SHARE_BYTES = "share-bytes"  # these two are of the file system that guests share
    SHARE_FILES = "share-files"
    OUTPUT = "output"
    TIME = "time"  # of a whole command
    PATTERN = "pattern"  # the time for matching one of the reproducer's patterns


class Movement(StrEnum):
    """What a job was doing when its time ran out."""

    STUCK = "stuck"
    MOVING = "moving"
    NOT_SEEN = "not-seen"  # nothing moved, but that proves nothing here
    STARVED = "starved"  # nothing moved, but the ranks had too little processor time to
    ONE_SAMPLE = "one-sample"  # taking the stack ended the ranks, so they could not be watched
    RANKS_EXITED = "ranks-exited"  # only the launcher was left


@dataclass(frozen=True)
class Place:
    mpi_call: str = ""  # the outermost one
    function: str = ""  # the innermost one that has a name
    location: str = ""  # the innermost line of the reproducer, as `file:line`
    # Of a crash inside the MPI, innermost first: functions' names, or else `library+0xoffset`.
    frames: tuple[str, ...] = ()


@dataclass(frozen=True)
class RanksAt:
    ranks: tuple[int, ...]
    place: Place | None  # None if they had exited
    spawn: int = 0  # as in Diagnosis


@dataclass(frozen=True)
class Diagnosis:
    """The facts behind a run's verdict. `results.json` stores it."""

    kind: Cause
    # Words that are not ours to interpret: the program's, the MPI's, or those of a failed step.
    message: str = ""
    rank: int | None = None
    spawn: int = 0  # if not 0, `rank` counts within the Nth group that MPI_Comm_spawn started
    caller: str = ""  # the file of another library, if that and not the program called MPI_Abort
    status: int | None = None  # an exit status, or the code of MPI_Abort
    signal: str = ""  # such as SIGSEGV
    place: Place | None = None
    limit: Limit | None = None
    timeout: float | None = None
    progress: Movement | None = None
    places: tuple[RanksAt, ...] = ()
    phase: str = ""  # a step of the environment that the job had not reached
    message_lost: bool = False  # by the launcher, so `wrong` and `error` look alike
    missing: tuple[str, ...] = ()  # files that the compiler, the linker or make could not find
    launch: int = 0  # if not 0, all this is about a command's Nth launch
    test: str = ""  # the first test that failed
    difference: Difference | None = None
    finding: str = ""  # the kind of the finding that decided the run
    # For a skip: the ranks on each node of a job that can run in its place, and where.
    layout: tuple[int, ...] = ()
    environment: str = ""

    @property
    def verdict(self) -> Verdict:
        return self.kind.verdict

    @property
    def is_opaque(self) -> bool:
        return self.kind.is_opaque

    @property
    def only_ran_out_of_time(self) -> bool:
        """Whether it is a `hang` that may have ended if it had been given longer."""
        has_ended = self.progress in (Movement.STUCK, Movement.RANKS_EXITED)
        return self.kind is Cause.TIMEOUT and not has_ended


def opaque_diagnosis(verdict: Verdict, reason: str) -> Diagnosis:
    """Return the diagnosis of a run of which only the verdict and its words are known."""
    if verdict is Verdict.PASS:
        return Diagnosis(Cause.PASSED)
    return Diagnosis(Cause(f"opaque-{verdict}"), reason)


class Severity(StrEnum):
    """An error is certain. Anything that is in doubt is a warning."""

    ERROR = "error"
    WARNING = "warning"


class Blame(StrEnum):
    PROGRAM = "program"
    LIBRARY = "library"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Site:
    """Another call or access that takes part in a finding."""

    rank: int | None
    location: str  # as `file:line`, or empty if no line of the program is known
    what: str = ""  # such as `MPI_Recv`, or `allocated here`


@dataclass(frozen=True)
class Finding:
    """One broken rule. `results.json` stores it."""

    kind: str  # such as `deadlock` or `heap-buffer-overflow`
    severity: Severity
    blame: Blame
    rank: int | None
    location: str  # the program's own line as `file:line`, or empty if none is known
    message: str
    checker: str = ""  # `mpi`, `asan` or `valgrind`
    call: str = ""  # the MPI call at `location`
    ranks: tuple[int, ...] = ()  # every rank that drew it, `rank` among them
    sites: tuple[Site, ...] = ()
    mend: str = ""  # what usually puts it right
    stack: tuple[str, ...] = ()  # innermost first, where it shows more than `location`

    @property
    def accuses_the_program(self) -> bool:
        return self.severity is Severity.ERROR and self.blame is Blame.PROGRAM


@dataclass(frozen=True)
class Checked:
    """One checker's account of one run."""

    checker: str
    findings: tuple[Finding, ...] = ()
    not_checked: tuple[str, ...] = ()  # a phrase for each thing that it could not judge
    inactive: str = ""  # why it did not see the ranks, if so. Then nothing found means nothing


def merged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return one finding for each rule and place, with all its ranks. The gravest come first."""
    kept: dict[tuple[object, ...], Finding] = {}
    for each in findings:
        place = (each.location, each.call) if each.location else each.message
        others = frozenset(site.location for site in each.sites)
        key = (each.kind, each.severity, each.blame, place, others)
        first = kept.get(key, each)
        ranks = {*first.ranks, *each.ranks, *([] if each.rank is None else [each.rank])}
        kept[key] = replace(first, ranks=tuple(sorted(ranks)))

    def lightness(finding: Finding) -> tuple[bool, bool]:
        return not finding.accuses_the_program, finding.severity is not Severity.ERROR

    return tuple(sorted(kept.values(), key=lightness))
