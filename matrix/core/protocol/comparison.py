"""What a run leaves for comparing it with another, and the rules of a comparison."""

from dataclasses import dataclass, field, replace
from typing import Any

OUTPUT, FILES, TIME, MEMORY = ASPECTS = ("output", "files", "time", "memory")
LEFT_OUT = "<output left out>"  # a line that stands for the middle of a long output
BLOCK_BYTES = 2**20
# With this variable, the watcher notes a rank's memory as it runs.
SAMPLE_MEMORY = "MPI_MATRIX_SAMPLE_MEMORY"

# The experiments that show what varies by itself. `experiment.c` alters a run for the first three:
# a slow clock, the same with the ranks late in the opposite order, and a clock that leaps.
SLOW_CLOCK, REVERSED, FAST_CLOCK = ALTERED = ("slow-clock", "reversed", "fast-clock")
RERUN = "rerun"
EXPERIMENT = "MPI_MATRIX_EXPERIMENT"  # the variable that names one


@dataclass(frozen=True)
class Usage:
    """None means that it was not measured."""

    mpi_seconds: float | None = None  # from the end of MPI_Init to MPI_Finalize
    peak_memory: int | None = None
    memory_growth: int | None = None  # of private memory, over the same time
    steady_growth: int | None = None  # the part of that which kept coming


@dataclass(frozen=True)
class WrittenFile:
    blocks: list[str]  # a digest of each BLOCK_BYTES
    content: str | None = None  # compressed, in base64, unless it is too large


@dataclass(frozen=True)
class CapturedOutput:
    """What a passing run printed and wrote, without the MPI's own words."""

    lines: dict[str, list[str]]  # by process, for those that printed any
    pids: list[str]
    files: dict[str, WrittenFile] | None = None  # if they are compared
    experiment: str = ""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "CapturedOutput":
        return replace(cls(**fields), files=fields["files"] and written_files_from(fields["files"]))


@dataclass(frozen=True)
class Baseline:
    """What the reference build gave, with the rules for comparing a run with it."""

    reference: str  # the build, as reports name it
    aspects: list[str]
    tolerance: float | None
    products: list[CapturedOutput]  # the reference's plain run, and then its experiments
    steady_growth: int | None
    own: list[CapturedOutput] = field(default_factory=list)  # further runs of the judged cell
    is_measured: bool = False  # release 0.2.0 made no experiments

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Baseline":
        products, own = (
            list(map(CapturedOutput.from_json, fields[k])) for k in ("products", "own")
        )
        return replace(cls(**fields), products=products, own=own)


def written_files_from(fields: dict[str, Any]) -> dict[str, WrittenFile]:
    return {name: WrittenFile(**file) for name, file in fields.items()}


@dataclass(frozen=True)
class Difference:
    """The first way in which a run departs from the reference."""

    reference: str
    subject: str = ""  # the process or the file
    # A line, or the first bytes in hexadecimal. None means that there was none.
    expected: str | None = None
    actual: str | None = None
    offset: int | None = None  # in the file
    offset_is_exact: bool = True  # if not, it is the start of a block
    amounts: tuple[float, float] | None = None  # the reference's bytes or seconds, and this run's
