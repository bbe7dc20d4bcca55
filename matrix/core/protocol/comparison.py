"""What a run leaves for comparing it with another, and the rules of a comparison."""

from dataclasses import dataclass, replace
from typing import Any

OUTPUT, FILES, TIME, MEMORY = ASPECTS = ("output", "files", "time", "memory")
LEFT_OUT = "<output left out>"  # a line that stands for the middle of a long output
BLOCK_BYTES = 2**20
# With this variable, the watcher notes a rank's memory as it runs.
SAMPLE_MEMORY = "MPI_MATRIX_SAMPLE_MEMORY"


@dataclass(frozen=True)
class Usage:
    """Usage is the time and memory that a run took. None means that it was not measured."""

    mpi_seconds: float | None = None  # from the end of MPI_Init to MPI_Finalize
    peak_memory: int | None = None
    memory_growth: int | None = None  # of private memory, over the same time
    steady_growth: int | None = None  # the part of that which kept coming


@dataclass(frozen=True)
class WrittenFile:
    """A written file is one that the program left in its working folder."""

    blocks: list[str]  # a digest of each BLOCK_BYTES
    content: str | None = None  # compressed, in base64, unless it is too large


@dataclass(frozen=True)
class CapturedOutput:
    """A product is what a passing run printed and wrote, without the MPI's own words."""

    lines: dict[str, list[str]]  # by process, for those that printed any
    pids: list[str]
    files: dict[str, WrittenFile] | None = None  # if they are compared


@dataclass(frozen=True)
class Baseline:
    """A baseline is what the reference build gave, with the rules for comparing a run with it."""

    reference: str  # the build, as reports name it
    aspects: list[str]
    tolerance: float | None
    products: list[CapturedOutput]  # what varies between these runs is noise
    steady_growth: int | None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Baseline":
        products = [
            CapturedOutput(
                each["lines"], each["pids"], each["files"] and written_files_from(each["files"])
            )
            for each in fields["products"]
        ]
        return replace(cls(**fields), products=products)


def written_files_from(fields: dict[str, Any]) -> dict[str, WrittenFile]:
    return {name: WrittenFile(**file) for name, file in fields.items()}


@dataclass(frozen=True)
class Difference:
    """A difference is the first way in which a run departs from the reference."""

    reference: str
    subject: str = ""  # the process or the file
    # A line, or the first bytes in hexadecimal. None means that there was none.
    expected: str | None = None
    actual: str | None = None
    offset: int | None = None  # in the file
    offset_is_exact: bool = True  # if not, it is the start of a block
    amounts: tuple[float, float] | None = None  # the reference's bytes or seconds, and this run's
