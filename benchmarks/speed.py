"""`make bench`: our speed beside the bare tools and ReFrame. Run it on an idle machine.

python -m benchmarks.speed [grid] [single] [trial] [laptop] [scale] [large] [releases]
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.contenders import (
    EARLIER,
    HERE,
    NEWEST,
    bare,
    compiler_and_launcher,
    images_of,
    new_sources,
    our_command,
    ours,
    reframe,
    run_words,
    say,
    timed,
)
from benchmarks.scaling import large, scale
from matrix.core.model.build import Conda
from matrix.core.protocol.diagnosis import Verdict
from matrix.images import housekeeping
from matrix.images.daemon import Daemon
from matrix.images.layers import REPOSITORY
from matrix.inputs.builds import catalogue
from matrix.inputs.expand import expand
from matrix.inputs.selection import parse_selection
from matrix.lab.lab import LabOptions, Observer, open_lab

ROUNDS, PROGRAMS = 3, 12
ROUNDS_OF_ONE_CELL, TRIALS = 7, 15
FAMILIES = ("openmpi", "mpich")


def grid(scratch: Path) -> None:
    against_bare, against_reframe = [], []
    for builds in (EARLIER, NEWEST):
        warm = new_sources(scratch, 1)
        ours(warm, builds)
        images, rounds = images_of(warm), []
        for _ in range(ROUNDS):
            sources = new_sources(scratch, PROGRAMS)
            rounds.append([bare(sources, images), reframe(sources, images), ours(sources, builds)])
        by_hand, framework, own = map(median, zip(*rounds, strict=True))
        say(f"{' and '.join(builds)}: bare", f"{by_hand:.1f} s")
        say("  ReFrame", f"{framework:.1f} s")
        say("  mpi-matrix", f"{own:.1f} s")
        against_bare.append(own / by_hand)
        against_reframe.append(framework / own)
    say("Our time against bare, on the worse pair", f"{max(against_bare):.2f}x")
    say("Faster than ReFrame by, on the worse pair", f"{min(against_reframe):.2f}x")


def single(scratch: Path) -> None:
    """The source is new each time, so that we too must compile it."""
    for build in (*EARLIER, *NEWEST):
        warm = new_sources(scratch, 1)
        ours(warm, [build])
        tools = median(compiler_and_launcher(warm, images_of(warm)[0], ROUNDS_OF_ONE_CELL))
        whole = median(ours(new_sources(scratch, 1), [build]) for _ in range(ROUNDS_OF_ONE_CELL))
        say(f"One warm cell, {build}", f"{whole:.2f} s")
        say("  beyond its mpicc and mpiexec", f"{whole - tools:.2f} s")
    for words in (["--help"], ["list", "builds"]):
        seconds = median(timed(our_command(*words), scratch) for _ in range(ROUNDS_OF_ONE_CELL))
        say(" ".join(words), f"{seconds:.2f} s")


def trial(scratch: Path) -> None:
    """Each is a call of its own, with another variable, as in a search for a setting."""
    for build in (*EARLIER, *NEWEST):
        sources, seconds = new_sources(scratch, 1), []
        with open_lab(LabOptions(sources / "results", "docker"), Observer()) as lab:
            selection = parse_selection([str(sources / "p0.c"), f"--mpi={build}"])
            (cell,) = expand(selection.grids(), catalogue(), {})
            image = lab.run([cell])[0].image
            for number in range(TRIALS):
                options = replace(cell.options, variables={"TRIAL": str(number)})
                began = time.monotonic()
                (result,) = lab.trials([replace(cell, options=options)])
                seconds.append(time.monotonic() - began)
                if result.verdict is not Verdict.PASS:
                    sys.exit(f"a trial gave {result.verdict}: {result.reason}")
        launcher = median(compiler_and_launcher(sources, image, TRIALS, compiles=False))
        say(f"One trial, {build}", f"{median(seconds):.3f} s")
        say("  beyond its mpiexec", f"{median(seconds) - launcher:.3f} s")


def laptop(scratch: Path) -> None:
    """A cell that asks for more than the default memory reserves all that it asks for."""
    for what, flags in (("its likely memory", []), ("its whole limit", ["--memory=4.1"])):
        sources = new_sources(scratch, PROGRAMS)
        command = [sys.executable, "-m", "benchmarks.small_daemon", *run_words(sources)[1:], *flags]
        seconds = timed(command, sources, PYTHONPATH=str(HERE.parent))
        say(f"The grid with 8 GiB, if a cell reserves {what}", f"{seconds:.1f} s")


def releases(scratch: Path) -> None:
    """Cold but for the base: their images are removed, and the cache is an empty one."""
    builds = [b.id for b in catalogue() if b.family in FAMILIES and isinstance(b.origin, Conda)]
    sources, cache = new_sources(scratch, 1), str(scratch / "cache")
    some = builds[3::14]
    remove_images_of(builds)
    each = [timed(run_words(sources, [one]), sources, MPI_MATRIX_CACHE=cache + one) for one in some]
    say("One more build, to its first verdict", f"{median(each):.1f} s")
    remove_images_of(some)
    for state in ("cold", "warm"):
        seconds = timed(run_words(sources, builds), sources, MPI_MATRIX_CACHE=cache)
        say(f"All {len(builds)} Open MPI and MPICH releases, {state}", f"{seconds:.0f} s")


def remove_images_of(builds: list[str]) -> None:
    """Those that lie right on the base, which are the ones that a C program uses."""
    daemon = Daemon()
    images = housekeeping.our_images(daemon)
    named = [(image, tag) for image in images for tag in housekeeping.removable_names(image)]
    bases = {image["Id"] for image, tag in named if tag.startswith(f"{REPOSITORY}/base:")}
    theirs = tuple(f"{REPOSITORY}/{build}:" for build in builds)
    doomed = [tag for image, tag in named if image["ParentId"] in bases and tag.startswith(theirs)]
    housekeeping.remove_images(daemon, doomed)


MEASURES: list[Callable[[Path], None]] = [grid, single, trial, laptop, scale, large, releases]

if __name__ == "__main__":
    # An installed program has its bytecode, so the contenders may write theirs.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    wanted = sys.argv[1:]
    with tempfile.TemporaryDirectory() as name:
        for measure in MEASURES:
            if not wanted or measure.__name__ in wanted:
                measure(Path(name))
