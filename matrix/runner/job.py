"""What the runner is asked, and what it answers. All of it is plain JSON."""

from pathlib import Path
from typing import Literal, NotRequired, TypedDict

# Words of a command that the runner fills in, since only it knows the folders.
PROGRAM_FOLDER = "{program}"
TOOLS_FOLDER = "{tools}"
BINARY = "program"
USER = "mpi"  # whom cells run as in a container
# Where the runner and its scripts are, when it runs.
TOOLS = Path(__file__).parent.parent


class SetupError(Exception):
    """Our side failed. The cell is `broken`, whatever the program did."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class UnavailableError(SetupError):
    """The host or the build turns out to lack what the cell needs. The cell is a `skip`."""


class Program(TypedDict):
    key: str  # the same for the same sources, command and toolchain
    files: dict[str, str]  # name -> base64
    compile: list[str]
    start: list[str]
    variables: dict[str, str]
    # How a crash gets its stack: by a tracer, from the core that qemu writes, or not at all.
    on_crash: Literal["trace", "core", "nothing"]
    data: list[str]  # files that the working folder gets
    reusable: bool  # whether the binary alone can stand for the compiled folder


class Claim(TypedDict):
    """Something that a probe's facts must bear out."""

    says: str
    fact: str
    match: NotRequired[list[str]]  # a pattern for each rank, or one for all
    groups: NotRequired[list[int]]  # ranks agree on the fact exactly when their numbers do
    skip: NotRequired[dict[str, str]]  # a value that shows the cell cannot exist -> the reason


class Checkpoint(TypedDict):
    after: str  # what every rank must have printed; if empty, it is taken after a second


class Probe(TypedDict):
    key: str
    programs: list[Program]  # as in Job
    claims: list[Claim]
    checkpoint: NotRequired[Checkpoint]


class Signs(TypedDict):
    """Patterns by which an MPI tells why it ended a job.

    They may capture `rank`, `code`, and the `what` and `detail` of an error.
    """

    error: list[str]
    abort: list[str]
    lost_peer: str  # in an error that only follows from another rank's end
    lost_message: list[str]  # the launcher dropped what a rank told it
    error_may_exit_zero: bool
    program_aborts: bool  # if it cannot, an MPI_Abort is the library's own
    abort_is_exit: bool  # mpi4py turns sys.exit(N) into MPI_Abort(N)


class Guests(TypedDict):
    """Commands are scripts of `containers/guests`, in which {server} is its address."""

    server: str  # a node, or a guest of its own
    serve: list[str]
    mount: list[str]


class Cluster(TypedDict):
    """The nodes that a runner serves for as long as it lives."""

    peers: list[str]  # hosts that run an agent, besides the runner's own
    memory: int  # bytes a node
    guests: NotRequired[Guests]
    checkpoints: NotRequired[bool]


class StackTools(TypedDict):
    native: str  # eu-stack
    python: str  # py-spy, for Python ranks


class Job(TypedDict):
    programs: list[Program]  # the same sources, for each architecture in the job
    sides: list[int]  # each rank's program
    watcher: Program
    probes: list[Probe]
    binaries: dict[str, str]  # Program.key -> base64, for programs compiled before
    ranks: int
    nodes: list[int]  # each rank's
    launcher: list[str]
    roaming: bool  # ranks may be on other machines, so their process numbers mean nothing here
    stack_tools: StackTools
    checkpoint: NotRequired[Checkpoint]
    environment: dict[str, str]
    path: list[str]
    timeout: float
    signs: Signs
    require: list[str]
    forbid: list[str]
    skip_if: list[str]


Facts = list[dict[str, str]]


class Report(TypedDict):
    verdict: str
    reason: str
    seconds: float
    log: str
    stacks: str
    starvable: bool  # a busy machine could have caused this verdict
    proofs: dict[str, Facts]  # Probe.key -> facts, for probes that held
    failed_probe: str
    binaries: dict[str, str]
