import json
import re
import shlex
import signal
import subprocess
import sys

import pytest

from tests.command import MPICH, ROOT, eventually
from tests.real.services import docker

pytestmark = pytest.mark.docker
BUG = ROOT / "repro/cart-sub-empty/main.c"
UNRELATED = """
static void unrelated_{n}(void)
{{
    int rank, size, sum = 0, value = {n};
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_rank(copy, &rank);
    MPI_Comm_size(copy, &size);
    MPI_Bcast(&value, 1, MPI_INT, {n} % size, copy);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, copy);
    MPI_Barrier(copy);
    MPI_Comm_free(&copy);
}}
"""


def padded(path):
    head, main = re.split(r"(?=^int main)", BUG.read_text(), flags=re.MULTILINE)
    calls = "".join(f"\n    unrelated_{n}();" for n in range(20))
    main = re.sub(r"MPI_Init\(.*;", lambda found: found[0] + calls, main)
    path.write_text(head + "".join(UNRELATED.format(n=n) for n in range(20)) + main)
    assert len(path.read_text().splitlines()) >= 300
    return path


def is_short(path):
    return path.exists() and len(path.read_text().splitlines()) < 50


def test_versions_repeats_both_sides_of_a_boundary_and_stores_the_range(command):
    said = command("versions", BUG, "--mpi=mpich-4.3.1", "--mpi", MPICH, status=1)
    assert "MPICH: gives wrong results in 4.3.1; passes in 5.0.2 (not run: 4.3.2," in said
    assert "fixed in" not in said
    assert [len(cell["runs"]) for cell in command.cells()] == [4, 4]
    (found,) = json.loads((command.folder / "results/results.json").read_text())["ranges"]
    assert (found["family"], found["first"], found["last"]) == ("mpich", "4.3.1", "4.3.1")


def test_shrink_keeps_what_matters_and_never_the_original_as_its_output(command):
    (command.folder / "bug.py").write_text(
        "import os\nfrom mpi4py import MPI\n"
        "old = '4.3.1' in MPI.Get_library_version()\n"
        "assert not (old and 'NEEDED' in os.environ and MPI.COMM_WORLD.size > 1)\n"
    )
    variables = ["--var=NEEDED=1", "--var=IDLE=1"]
    command("run", "bug.py", "--mpi=mpich-4.3.1", "-n4", *variables, status=1)
    assert "is the original" in command("shrink", "bug", "-o", "./bug.py", status=2)
    said = command("shrink", "bug", "-o", "small.py")
    assert said.count(f"--env single -n 2 --var NEEDED=1 --mpi {MPICH}\n") == 1


@pytest.mark.slow
def test_shrink_takes_300_lines_to_under_50(command):
    original = padded(command.folder / "padded.c").read_text()
    command("run", "padded.c", "--mpi=mpich-4.3.1", status=1)

    # The default budget is too short for a busy machine.
    process = command.start("shrink", "padded", "-o", "small.c", "--budget=2400")
    small = command.folder / "small.c"
    eventually(lambda: process.poll() is not None or is_short(small), 2700)
    process.send_signal(signal.SIGINT)
    said = process.communicate()[0]
    assert (process.returncode, is_short(small)) == (130, True), said
    assert "Interrupted; this is the best so far" in said
    assert "The budget ran out" in command("shrink", "padded", "-o", "other.c", "--budget=3")
    assert (command.folder / "padded.c").read_text() == original
    command(*shlex.split(re.search(r"\$ \S*mpi-matrix (.*)", said)[1]), status=1)
    verdicts = command.verdicts(lambda cell: (cell["repro"], cell["mpi"]))
    assert (verdicts["small", "mpich-4.3.1"], verdicts["small", MPICH]) == ("wrong", "pass")


def test_the_tutorial_through_the_api(here):
    script = [sys.executable, ROOT / "examples/tutorial.py", "5"]
    done = subprocess.run(script, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    answers = json.loads((here / "results/results.json").read_text())["answers"]
    last = {answer["kind"]: answer for answer in answers}
    docker("rmi", last["bundle"]["image"])
    assert (last["blame"]["blame"], last["bundle"]["verdict"]) == ("undecided", "wrong")
    assert (last["versions"]["failing"][-1], last["versions"]["passing"]) == (
        "mpich-5.0.1",
        [MPICH],
    )
    assert last["shrink"]["ranks"] == 2
    report = (here / "report.md").read_text()
    assert (here / "results" / last["shrink"]["source"]).read_text().strip() in report
    for said in (
        "in 4.3.0 to 5.0.1; fixed in 5.0.2",
        "Shrunk from 44 lines",
        "No error of the pro",
    ):
        assert said in report
        assert said in (here / "results/grid.html").read_text()
