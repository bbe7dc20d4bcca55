"""Measures how well comparing finds real bugs, and whether it ever cries wolf.

python -m benchmarks.comparing [bugs] [noise]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PRINTS = Path(__file__).parent.parent / "tests/programs/prints"
ROUNDS = 20
# Each bug's ranks and further flags. Its name begins with the family that has it.
BUGS = {
    "mpich-cart-sub-zero-dim.c": ["-n2"],
    "mpich-darray-block-cyclic.c": ["-n1"],
    "mpich-f08-undefined-index.f90": ["-n1"],
    "mpich-rma-pairtype-accumulate.c": ["-n2"],
    "ompi-bsend-init-stale.c": ["-n2"],
    "ompi-external32-long.c": ["-n1"],
    "ompi-iallreduce-ring-inplace.c": [
        "-n4",
        "--var=OMPI_MCA_coll_libnbc_iallreduce_algorithm=1",
    ],
    "ompi-seek-end.c": ["-n1"],
}


def ours(results: Path, *words: str | Path) -> str:
    command = [sys.executable, "-m", "matrix", *map(str, words), f"--results={results}"]
    return subprocess.run(command, capture_output=True, text=True).stdout


def bugs(folder: Path) -> None:
    """Print each release's verdict, with the newest build of the other family as the reference."""
    for name, flags in BUGS.items():
        family, other = ("mpich", "openmpi") if name.startswith("mpich") else ("openmpi", "mpich")
        source, results = PRINTS / "known-bugs" / name, folder / name
        ours(results, "versions", source, f"--mpi={family}", f"--compare={other}", *flags)
        cells = json.loads((results / "results.json").read_text())["cells"]
        verdicts = {cell["mpi"]: cell["verdict"] for cell in cells}
        # A release that does not know a bug's variable is a skip, so it runs again without.
        if older := [f"--mpi={mpi}" for mpi, verdict in verdicts.items() if verdict == "skip"]:
            ours(results / "plain", "run", source, *older, f"--compare={other}", flags[0])
            cells = json.loads((results / "plain/results.json").read_text())["cells"]
            verdicts |= {cell["mpi"]: cell["verdict"] for cell in cells}
        print(json.dumps({name: verdicts}), flush=True)


def noise(folder: Path) -> None:
    """Run the correct programs beside a busy loop for each core, with and without a reference."""
    programs = sorted((PRINTS / "correct").iterdir())
    spin = [sys.executable, "-c", "while True: pass"]
    load = [subprocess.Popen(spin) for _ in range(os.cpu_count() or 1)]
    try:
        for number in range(1, ROUNDS + 1):
            flags = ["--compare=mpich"] if number % 2 else []
            said = ours(folder / str(number), "run", *programs, "-n3", *flags)
            totals = said.strip().rpartition("\n")[2]
            print(f"round {number}: {totals}", flush=True)
            if not totals.endswith("all as expected") or "warning" in said:
                print(said, flush=True)
    finally:
        for process in load:
            process.kill()


if __name__ == "__main__":
    parts = {"bugs": bugs, "noise": noise}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
