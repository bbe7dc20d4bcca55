"""The one record by which an MPI family, an environment or a setting shapes a cell."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from matrix.core.model.cell import Cell
from matrix.core.model.host import Host, Layout
from matrix.core.model.image import ImagePart
from matrix.core.paths import CONTAINERS
from matrix.core.protocol.cluster import ContainerSpec
from matrix.core.protocol.job import Claim


@dataclass(frozen=True)
class Preload:
    """A C file of `containers/preloads`. The cell's record says that it was loaded."""

    source: str
    purpose: str  # completes a sentence that begins with the file's name
    headers: tuple[str, ...] = ()
    cflags: tuple[str, ...] = ()
    uses_mpi: bool = False  # it includes mpi.h, and is linked with the library
    # Or it is this whole folder of `containers`, whose `build.py` compiles it against `mpi.h`.
    folder: str = ""

    @property
    def description(self) -> str:
        return f"{self.folder or self.source} (LD_PRELOAD) {self.purpose}"


OBSERVER = "observe.c"
FOREIGN_PROGRAMS = Preload("foreign.c", "starts the programs of the other architecture")
PATHS = Preload("paths.c", "leads a script from the paths of its own machine to the cell's")
ALTERATIONS = Preload("experiment.c", "alters the clocks, the addresses and the order of arrivals")
YIELD = Preload("yield.c", "makes a rank that polls in vain give up its core")


def observer(cflags: tuple[str, ...]) -> Preload:
    """`cflags` describe the family's binary interface, as `observe.c` asks."""
    purpose = (
        "notes MPI_Init, MPI_Finalize, MPI_Abort, endings and requests for space, asks for the"
        " library's version, has wrapped and spawned processes watched,"
        " and comes with ASAN_OPTIONS=verify_asan_link_order=0"
    )
    headers = ("abort.h", "executable.h", "space.h", "spawn.h", "exec.h", "usage.h", "watched.h")
    return Preload(OBSERVER, purpose, headers, cflags)


@dataclass(frozen=True)
class CellContext:
    """What a contributor may look at. It is known before any image is."""

    cell: Cell
    layout: Layout
    host: Host
    node_memory: int  # bytes

    @property
    def is_crowded(self) -> bool:
        """Whether ranks must share cores, so that those which spin would starve the others."""
        if self.layout.remote_ranks:
            return False
        # A script may start any number of ranks.
        return bool(self.cell.command) or self.layout.ranks > self.host.cores


@dataclass(frozen=True)
class ProbeStep:
    """C code that defines `static void report_NAME(int rank, int size)`.

    The probe calls that function on every rank, and it prints lines of the form `fact KEY=VALUE`.
    """

    name: str
    code: str

    @classmethod
    def shipped(cls, name: str) -> "ProbeStep":
        return cls(name, (CONTAINERS / f"probes/{name}.h").read_text("utf-8"))


@dataclass(frozen=True)
class Contribution:
    """What one contributor adds to a cell.

    Its variables, flags, prefix and preloads go to the C probe too, so that a claim can prove them.
    """

    variables: dict[str, str] = field(default_factory=dict)  # for each rank
    cflags: tuple[str, ...] = ()
    rank_prefix: tuple[str, ...] = ()  # a command that starts each rank, such as a checker
    preloads: tuple[Preload, ...] = ()
    image_parts: tuple[ImagePart, ...] = ()
    container: ContainerSpec = field(default_factory=ContainerSpec)
    probe_steps: tuple[ProbeStep, ...] = ()
    survey: tuple[str, ...] = ()  # see `protocol.job.Probe`
    claims: tuple[Claim, ...] = ()
    slowdown: float = 1  # by which a reproducer's time limit is multiplied
    # The same for a limit that the user gave too, since they may not know how slow the nodes are.
    node_slowdown: float = 1
    emulator_memory: int = 0  # bytes that the cell holds besides what its nodes use
    cue: str | None = None  # see `protocol.job.Workload`
    probe_cue: str | None = None
    checker: str = ""  # the one that reads each launch when it has ended
    hides_stacks: bool = False  # the rank prefix runs the program on a processor of its own


def fold(contributions: Iterable[Contribution]) -> Contribution:
    """Return the sum of contributions. Where two set one variable, the later one wins."""
    total = Contribution()
    for each in contributions:
        total = Contribution(
            variables=total.variables | each.variables,
            cflags=total.cflags + each.cflags,
            rank_prefix=total.rank_prefix + each.rank_prefix,
            preloads=tuple(dict.fromkeys(total.preloads + each.preloads)),
            image_parts=tuple(dict.fromkeys(total.image_parts + each.image_parts)),
            container=total.container.joined(each.container),
            probe_steps=tuple(dict.fromkeys(total.probe_steps + each.probe_steps)),
            survey=each.survey or total.survey,
            claims=total.claims + each.claims,
            slowdown=total.slowdown * each.slowdown,
            node_slowdown=total.node_slowdown * each.node_slowdown,
            emulator_memory=total.emulator_memory + each.emulator_memory,
            cue=total.cue if each.cue is None else each.cue,
            probe_cue=total.probe_cue if each.probe_cue is None else each.probe_cue,
            checker=each.checker or total.checker,
            hides_stacks=total.hides_stacks or each.hides_stacks,
        )
    return total
