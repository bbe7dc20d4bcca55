"""Words the time and the memory that a cell took."""

from collections.abc import Iterable

from matrix.core.model.result import Result
from matrix.core.protocol.comparison import MEMORY, TIME
from matrix.core.text import in_bytes, in_seconds

MEASURES = (TIME, MEMORY)
_KEYS = {
    TIME: "times are from MPI_Init to MPI_Finalize",
    MEMORY: "memory is the largest rank's peak, +its growth",
}


def compared_measures(results: Iterable[Result]) -> tuple[str, ...]:
    aspects = {aspect for result in results for aspect in result.options.comparing.aspects}
    return tuple(measure for measure in MEASURES if measure in aspects)


def measures_of(result: Result, wanted: Iterable[str] = MEASURES) -> str:
    run, parts = result.representative_run, []
    if TIME in wanted and run.mpi_seconds is not None:
        parts.append(in_seconds(run.mpi_seconds))
    if MEMORY in wanted and run.peak_memory is not None:
        parts.append(in_bytes(run.peak_memory))
        if run.memory_growth is not None:
            parts.append(f"+{in_bytes(run.memory_growth)}")
    return " ".join(parts)


def key_to(wanted: Iterable[str]) -> list[str]:
    return [_KEYS[measure] for measure in MEASURES if measure in wanted]


def measure_facts(result: Result) -> dict[str, str]:
    run, facts = result.representative_run, {}
    if run.mpi_seconds is not None:
        facts["time"] = f"{in_seconds(run.mpi_seconds)} from MPI_Init to MPI_Finalize"
    if run.peak_memory is not None:
        facts["memory"] = f"{in_bytes(run.peak_memory)} at the peak of the largest rank"
        if run.memory_growth is not None:
            facts["memory"] += f"; {in_bytes(run.memory_growth)} of growth after MPI_Init"
    if run.compared_with == result.id:
        facts["compared"] = "this is the reference"
    elif run.compared_with:
        facts["compared"] = f"with {run.compared_with}"
    return facts
