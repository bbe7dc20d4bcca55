"""What was observed in a run, as data. `reason.py` puts it into words."""

from dataclasses import dataclass
from enum import StrEnum

from matrix.core.protocol.comparison import Difference
from matrix.core.protocol.verdict import Verdict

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
