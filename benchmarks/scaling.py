"""How our time and memory grow with the work."""

import dataclasses
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.contenders import (
    NEWEST,
    cost_of,
    new_sources,
    our_command,
    ours,
    run_words,
    say,
    write_sources,
)
from matrix.core.model.result import Result
from matrix.results.folder import ResultsFolder, writing

_MPICH = f"--mpi={NEWEST[1]}"
_CELLS, _PARTS = 20_000, 4
_PRINTER = """#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    for (int i = 0; i < %d; i++)
#ifdef OPEN_MPI
        printf("value %%d is %%d\\n", i, i %% 50 ? 7 * i : -1);
#else
        printf("value %%d is %%d\\n", i, 7 * i);
#endif
    return MPI_Finalize();
}
"""


def _cells(folder: Path, factor: int) -> list[str]:
    write_sources(folder, 12 * factor)
    return run_words(folder)


def _launches(folder: Path, factor: int) -> list[str]:
    write_sources(folder, 1)
    loop = f"mpicc p0.c && for n in $(seq {10 * factor}); do mpiexec -n 2 ./a.out; done"
    return our_command("run", ".", "--command", loop, _MPICH)


def _project_files(folder: Path, factor: int) -> list[str]:
    for number in range(2000 * factor):
        file = folder / f"d{number // 100}" / f"f{number}.txt"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"{number:1000}")
    write_sources(folder, 1)
    return our_command("run", ".", "--command", "mpicc p0.c && mpiexec -n 2 ./a.out", _MPICH)


def _tests(folder: Path, factor: int) -> list[str]:
    cases = "".join(f'<testcase name="test_{n}" time="0.1"/>' for n in range(1000 * factor))
    (folder / "made.xml").write_text(f"<testsuite>{cases}</testsuite>")
    write_sources(folder, 1)
    command = "mpicc p0.c && mpiexec -n 2 ./a.out && cp made.xml junit.xml"
    return our_command("run", ".", "--command", command, "--junit=junit.xml")


def _differing_lines(folder: Path, factor: int) -> list[str]:
    (folder / "prints.c").write_text(_PRINTER % (3000 * factor))
    return our_command("run", "prints.c")


_WORK: dict[str, Callable[[Path, int], list[str]]] = {
    "24 cells": _cells,
    "A script of 10 launches": _launches,
    "A project of 2,000 files": _project_files,
    "A suite of 1,000 tests": _tests,
    "Comparing 6,000 lines, of which 120 differ": _differing_lines,
}


def scale(scratch: Path) -> None:
    for name, prepare in _WORK.items():
        costs = []
        for factor in (1, 1, 10):  # the first builds the images and makes the proofs
            folder = Path(tempfile.mkdtemp(dir=scratch))
            costs.append(cost_of(prepare(folder, factor), folder))
        _, (seconds, memory), (more_seconds, more_memory) = costs
        say(f"{name}, and ten times that", f"{seconds:.1f} s, {more_seconds:.1f} s")
        say("  the driver's memory", f"{memory / 1e6:.0f} MB, {more_memory / 1e6:.0f} MB")


def large(scratch: Path) -> None:
    """The results are one real cell's, with its files, under 20,000 names."""
    sources = new_sources(scratch, 1)
    ours(sources, NEWEST[:1])
    parts = [f"part-{number}" for number in range(_PARTS)]
    for number, part in enumerate(parts):
        _multiply(ResultsFolder(sources / "results"), sources / part, range(number, _CELLS, _PARTS))
    subprocess.run(["sync"], check=True)
    seconds, _ = cost_of(our_command("merge", *parts, "--results=whole"), sources)
    say(f"Merging {_CELLS:,} cells from {_PARTS} folders", f"{seconds:.1f} s")
    counts = ",".join(map(str, range(1, 501)))
    selection = ["p0.c", "--mpi=openmpi-[345].*.?", "--mpi=mpich-*", "-n", counts]
    seconds, _ = cost_of(our_command("plan", "--format=github", *selection), sources)
    say(f"Planning about {_CELLS:,} cells", f"{seconds:.1f} s")
    page = ["--results=whole", "--format=html", "--output=page.html"]
    seconds, _ = cost_of(our_command("report", *page), sources)
    say(f"Writing the page of {_CELLS:,} cells", f"{seconds:.1f} s")


def _multiply(real: ResultsFolder, target: Path, numbers: range) -> None:
    (result,) = real.results.values()
    with writing(target) as folder:
        for name in (result.source.copy, result.provenance.packages):
            folder.write(name, real.file(name).read_bytes())
        for number in numbers:
            copy = _renamed(result, f"r{number // 200}", number % 200 + 1)
            for old, new in zip(result.files, copy.files, strict=True):
                folder.write(new, real.file(old).read_bytes())
            folder.add(copy)


def _renamed(result: Result, repro: str, ranks: int) -> Result:
    cell = f"{repro}/{result.mpi}/{result.env}/n{ranks}"

    def moved(name: str | None) -> str:
        return (name or "").replace(result.id, cell)

    (run,) = result.runs
    run = dataclasses.replace(
        run, log=moved(run.log), outputs=moved(run.outputs), product=moved(run.product) or None
    )
    provenance = dataclasses.replace(result.provenance, script=moved(result.provenance.script))
    source = dataclasses.replace(result.source, origin=f"./{repro}.c")
    return dataclasses.replace(
        result, id=cell, repro=repro, ranks=ranks, runs=(run,), provenance=provenance, source=source
    )
