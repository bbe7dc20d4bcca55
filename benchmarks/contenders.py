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
NEWEST = ("openmpi-5.0.11", "mpich-5.0.2")
EARLIER = ("openmpi-5.0.8", "mpich-4.3.2")
JOBS = 2  # for every contender; `reframe/settings.json` has it too
_LOOP = 'for f in /s/*.c; do mpicc -g "$f" -o /tmp/a && mpiexec -n 2 /tmp/a || exit 1; done'
_TIME_EACH = """
for n in $(seq "$0"); do
    began=$(date +%s%N)
    mpicc -g /s/p0.c -o /tmp/a || exit 1
    [ "$1" = True ] || began=$(date +%s%N)
    mpiexec -n 2 /tmp/a > /dev/null || exit 1
    echo $(($(date +%s%N) - began))
done"""


def new_sources(scratch: Path, count: int) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    write_sources(folder, count)
    return folder


def write_sources(folder: Path, count: int) -> None:
    text = (HERE / "program.c").read_text()
    for number in range(count):
        (folder / f"p{number}.c").write_text(f"#define NUMBER {random.randrange(10**8)}\n{text}")


def timed(command: Sequence[str | Path], folder: Path, **variables: str) -> float:
    start = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{(done.stdout + done.stderr).decode()[-2000:]}")
    return time.monotonic() - start


def cost_of(command: Sequence[str], folder: Path) -> tuple[float, int]:
    """Return a command's seconds, and the most bytes that it held."""
    start, quiet = time.monotonic(), subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command[:4])} failed in {folder}")
    return time.monotonic() - start, usage.ru_maxrss * 1024


def our_command(*words: str) -> list[str]:
    return [str(Path(sys.executable).with_name("mpi-matrix")), *words]


def run_words(sources: Path, builds: Sequence[str] = NEWEST) -> list[str]:
    names = sorted(path.name for path in sources.glob("*.c"))
    return our_command("run", f"--jobs={JOBS}", *names, *(f"--mpi={build}" for build in builds))


def ours(sources: Path, builds: Sequence[str] = NEWEST) -> float:
    return timed(run_words(sources, builds), sources)


def images_of(sources: Path) -> list[str]:
    cells = json.loads((sources / "results/results.json").read_text())["cells"]
    return sorted({cell["image"] for cell in cells})


def bare(sources: Path, images: list[str]) -> float:
    def loop(image: str) -> float:
        command = ["docker", "run", "--rm", "-v", f"{sources}:/s:ro", image, "sh", "-c", _LOOP]
        return timed(command, sources)

    start = time.monotonic()
    with ThreadPoolExecutor(JOBS) as pool:
        list(pool.map(loop, images))
    return time.monotonic() - start


def compiler_and_launcher(
    sources: Path, image: str, rounds: int, compiles: bool = True
) -> list[float]:
    """Time only `mpiexec`, and `mpicc` if it `compiles`, in a container that is already running."""
    command = ["docker", "run", "--rm", "-v", f"{sources}:/s:ro", image, "sh", "-c", _TIME_EACH]
    said = subprocess.check_output([*command, str(rounds), str(compiles)], text=True)
    return [int(line) / 1e9 for line in said.split()]


def reframe(sources: Path, images: list[str]) -> float:
    command: list[str | Path] = [Path(sys.executable).with_name("reframe"), "--run"]
    command += ["-C", HERE / "reframe/settings.json", "-c", HERE / "reframe/checks.py"]
    with tempfile.TemporaryDirectory() as name:
        variables = {"IMAGES": " ".join(images), "SOURCES": str(sources), "HOME": name}
        return timed(command, Path(name), **variables)


def say(what: str, figure: str) -> None:
    print(f"{what:64}{figure:>12}", flush=True)
