"""Three ways to run the main grid. Each gives its seconds, and fails if a cell did not pass."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
BUILDS = ("openmpi-5.0.11", "mpich-5.0.2")
_LOOP = 'for f in /s/*.c; do mpicc -g "$f" -o /tmp/a && mpiexec -n 2 /tmp/a || exit 1; done'


def new_sources(scratch: Path, count: int) -> Path:
    folder, text = Path(tempfile.mkdtemp(dir=scratch)), (HERE / "program.c").read_text()
    for number in range(count):
        (folder / f"p{number}.c").write_text(f"#define NUMBER {random.randrange(10**8)}\n{text}")
    return folder


def timed(command: Sequence[str | Path], folder: Path, **variables: str) -> float:
    start = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{(done.stdout + done.stderr).decode()[-2000:]}")
    return time.monotonic() - start


def our_command(*words: str) -> list[str]:
    return [str(Path(sys.executable).with_name("mpi-matrix")), *words]


def run_words(sources: Path, builds: Sequence[str] = BUILDS) -> list[str]:
    names = sorted(path.name for path in sources.glob("*.c"))
    return our_command("run", *names, *(f"--mpi={build}" for build in builds))


def ours(sources: Path, builds: Sequence[str] = BUILDS) -> float:
    return timed(run_words(sources, builds), sources)


def images_of(sources: Path) -> list[str]:
    cells = json.loads((sources / "results/results.json").read_text())["cells"]
    return sorted({cell["image"] for cell in cells})


def bare(sources: Path, images: list[str]) -> float:
    def loop(image: str) -> float:
        command = ["docker", "run", "--rm", "-v", f"{sources}:/s:ro", image, "sh", "-c", _LOOP]
        return timed(command, sources)

    start = time.monotonic()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(loop, images))
    return time.monotonic() - start


def reframe(sources: Path, images: list[str]) -> float:
    command: list[str | Path] = [Path(sys.executable).with_name("reframe"), "--run"]
    command += ["-C", HERE / "reframe/settings.json", "-c", HERE / "reframe/checks.py"]
    with tempfile.TemporaryDirectory() as name:
        variables = {"IMAGES": " ".join(images), "SOURCES": str(sources), "HOME": name}
        return timed(command, Path(name), **variables)
