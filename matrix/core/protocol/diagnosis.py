"""The verdicts that a run or a cell can have."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from matrix.core.protocol.comparison import Difference


class Verdict(StrEnum):
    """A verdict is the one word that a cell shows. docs/verdicts.md defines each."""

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


def overall(verdicts: Sequence[Verdict]) -> Verdict:
    """Return the verdict of a repeated cell: its commonest failure, if any run failed."""
    failures = Counter(verdict for verdict in verdicts if verdict.is_failure)
    if failures:
        return failures.most_common(1)[0][0]
    return next(v for v in (Verdict.BROKEN, Verdict.PASS, Verdict.SKIP) if v in verdicts)


# MERGED: What was observed in a run, as data. `reason.py` puts it into words.
UNKNOWN_CALLER = "unknown"


class Cause(StrEnum):
    """A cause is the kind of event that decided a run. Each has one verdict."""

    PASSED = "passed"
    EXIT_STATUS = "exit-status"
    ABORT = "abort"
    NO_FINALIZE = "no-finalize"
    FORBIDDEN_OUTPUT = "forbidden-output"
    MISSING_OUTPUT = "missing-output"
    OUTPUT_DIFFERS = "output-differs"  # from the reference build's
    FILE_DIFFERS = "file-differs"
    MEMORY_GROWS = "memory-grows"
    SLOWER = "slower"
    FINDING = "finding"  # a checker found an error in a run that would have passed
    SIGNAL = "signal"
    MPI_ERROR = "mpi-error"
    MPI_ABORT = "mpi-abort"  # the MPI library itself called MPI_Abort
    LAUNCHER_FAILED = "launcher-failed"
    TIMEOUT = "timeout"
    COMPILE_ERROR = "compile-error"
    MISSING_MODULE = "missing-module"  # Python could not import the one that `message` names
    MISSING_PROGRAM = "missing-program"  # MPI_Comm_spawn could not find it
    FAILED_BEFORE_LAUNCH = "failed-before-launch"  # a command did
    COMMAND_FAILED = "command-failed"  # though its launches passed
    TEST_FAILED = "test-failed"  # by the suite's own account, with no failed launch to say why
    NOTHING_LAUNCHED = "nothing-launched"
    FOREIGN_FLAG = "foreign-flag"  # `message` is a launcher's flag of another family
    SKIP_STATUS = "skip-status"
    SKIP_OUTPUT = "skip-output"
    SUITE_SKIP = "suite-skip"  # of one test, or of them all
    UNAVAILABLE = "unavailable"  # the cell cannot exist
    LAYOUT = "layout"  # we cannot give the ranks and nodes that were asked for
    UNKNOWN_VARIABLE = "unknown-variable"  # it passed, but the build ignores those in `message`
    HOST_LACKS = "host-lacks"  # it could run on another host, or with another engine
    LIMIT = "limit"
    SETUP = "setup"
    # Only the verdict is known. `message` is the whole reason, and no fact is read out of it.
    OPAQUE_WRONG = "opaque-wrong"
    OPAQUE_CRASH = "opaque-crash"
    OPAQUE_ERROR = "opaque-error"
    OPAQUE_HANG = "opaque-hang"
    OPAQUE_NOBUILD = "opaque-nobuild"
    OPAQUE_SKIP = "opaque-skip"
    OPAQUE_BROKEN = "opaque-broken"


_OPAQUE = {Cause(f"opaque-{each}"): each for each in Verdict if each is not Verdict.PASS}
_VERDICTS = {
    Cause.PASSED: Verdict.PASS,
    Cause.EXIT_STATUS: Verdict.WRONG,
    Cause.ABORT: Verdict.WRONG,
    Cause.NO_FINALIZE: Verdict.WRONG,
    Cause.FORBIDDEN_OUTPUT: Verdict.WRONG,
    Cause.MISSING_OUTPUT: Verdict.WRONG,
    Cause.OUTPUT_DIFFERS: Verdict.WRONG,
    Cause.FILE_DIFFERS: Verdict.WRONG,
    Cause.MEMORY_GROWS: Verdict.WRONG,
    Cause.SLOWER: Verdict.WRONG,
    Cause.FINDING: Verdict.WRONG,
    Cause.SIGNAL: Verdict.CRASH,
    Cause.MPI_ERROR: Verdict.ERROR,
    Cause.MPI_ABORT: Verdict.ERROR,
    Cause.LAUNCHER_FAILED: Verdict.ERROR,
    Cause.TIMEOUT: Verdict.HANG,
    Cause.COMPILE_ERROR: Verdict.NOBUILD,
    Cause.MISSING_MODULE: Verdict.NOBUILD,
    Cause.MISSING_PROGRAM: Verdict.NOBUILD,
    Cause.FAILED_BEFORE_LAUNCH: Verdict.NOBUILD,
    Cause.COMMAND_FAILED: Verdict.WRONG,
    Cause.TEST_FAILED: Verdict.WRONG,
    Cause.NOTHING_LAUNCHED: Verdict.BROKEN,
    Cause.FOREIGN_FLAG: Verdict.SKIP,
    Cause.SKIP_STATUS: Verdict.SKIP,
    Cause.SKIP_OUTPUT: Verdict.SKIP,
    Cause.SUITE_SKIP: Verdict.SKIP,
    Cause.UNAVAILABLE: Verdict.SKIP,
    Cause.LAYOUT: Verdict.SKIP,
    Cause.UNKNOWN_VARIABLE: Verdict.SKIP,
    Cause.HOST_LACKS: Verdict.SKIP,
    Cause.LIMIT: Verdict.BROKEN,
    Cause.SETUP: Verdict.BROKEN,
    **_OPAQUE,
}


class Limit(StrEnum):
    """A limit is a bound of ours that a job can run into."""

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
    """Movement says what a job was doing when its time ran out."""

    STUCK = "stuck"
    MOVING = "moving"
    NOT_SEEN = "not-seen"  # nothing moved, but that proves nothing here
    STARVED = "starved"  # nothing moved, but the ranks had too little processor time to
    ONE_SAMPLE = "one-sample"  # taking the stack ended the ranks, so they could not be watched
    RANKS_EXITED = "ranks-exited"  # only the launcher was left


@dataclass(frozen=True)
class Place:
    """A place says where in its code a process was."""

    mpi_call: str = ""  # the outermost one
    function: str = ""  # the innermost one that has a name
    location: str = ""  # the innermost line of the reproducer, as `file:line`
    # Of a crash inside the MPI, innermost first: functions' names, or else `library+0xoffset`.
    frames: tuple[str, ...] = ()


@dataclass(frozen=True)
class RanksAt:
    """These ranks were at one place when the time ran out."""

    ranks: tuple[int, ...]
    place: Place | None  # None if they had exited
    spawn: int = 0  # as in Diagnosis


@dataclass(frozen=True)
class Diagnosis:
    """A diagnosis holds the facts behind a run's verdict. `results.json` stores it."""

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
        return _VERDICTS[self.kind]

    @property
    def is_opaque(self) -> bool:
        return self.kind in _OPAQUE


def opaque_diagnosis(verdict: Verdict, reason: str) -> Diagnosis:
    """Return the diagnosis of a run of which only the verdict and its words are known."""
    if verdict is Verdict.PASS:
        return Diagnosis(Cause.PASSED)
    return Diagnosis(Cause(f"opaque-{verdict}"), reason)


# MERGED: What a checker found in a run, as data.
class Severity(StrEnum):
    """An error is certain. Anything that is in doubt is a warning."""

    ERROR = "error"
    WARNING = "warning"


class Blame(StrEnum):
    """Blame says whose code a finding is about."""

    PROGRAM = "program"
    LIBRARY = "library"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Site:
    """A site is one of the other calls or accesses that take part in a finding."""

    rank: int | None
    location: str  # as `file:line`, or empty if no line of the program is known
    what: str = ""  # such as `MPI_Recv`, or `allocated here`


@dataclass(frozen=True)
class Finding:
    """A finding is one broken rule. `results.json` stores it."""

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
    """This is one checker's account of one run."""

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
