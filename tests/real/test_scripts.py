"""Scripts as people post them, on real MPI."""

import re
import shutil

import pytest

from tests.command import MPICH, OPENMPI, PROGRAMS

pytestmark = pytest.mark.docker
both = pytest.mark.parametrize("build", [OPENMPI, MPICH])
COMPILE = "mpicc main.c -o app\n"
SECTIONS = """
#include <mpi.h>
#include <stdio.h>
int main(void) {
    int rank, found, *section;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &section, &found);
    printf("%d:%d\\n", rank, *section);
    return MPI_Finalize();
}
"""


@pytest.fixture
def run_scripts(command, here):
    """Runs each script beside the program of `endings`, and gives the cells by name."""

    def run(scripts, *options, status=1):
        shutil.copy(PROGRAMS / "endings/main.c", here)
        for name, text in scripts.items():
            (here / f"{name}.sh").write_text(text)
        command("run", *(f"{name}.sh" for name in scripts), *options, status=status)
        return {cell["repro"]: cell for cell in command.cells()}

    return run


def launches_of(cell):
    return cell["runs"][0]["launches"]


def verdicts_of(cell):
    return [launch["verdict"] for launch in launches_of(cell)]


def stacks_of(command, owner):
    return (command.folder / "results" / owner["stacks"]).read_text()


@both
def test_the_lines_of_either_family_run_on_both(command, run_scripts, build):
    script = f"""set -e
cat > sections.c <<'END'{SECTIONS}END
mpicc sections.c -o app
test "$(mpiexec -n 1 ./app : -np 2 app : -n 1 ./app | sort | xargs)" = "0:0 1:1 2:1 3:2"
test "$(mpirun --oversubscribe -np 1 -x A=1 printenv A)" = 1
test "$(mpiexec -genv A 2 -n 1 -env B 3 env C=4 sh -c 'echo $A$B$C')" = 234
echo deck > input
test "$(mpirun -n 1 cat < input)" = deck
mkdir inner
test "$(mpirun --host far -wdir inner -n 1 pwd)" = "$PWD/inner"
mpirun -n 1 sh -c 'echo out; echo err >&2' > out 2> err
test "$(cat out)" = out && grep -qx err err
mpirun --allow-run-as-root --version > version
mpicc -v 2> version
PYTHONPATH=inner python -c 'import mpi4py, numpy'
"""
    cell = run_scripts({"lines": script}, "--mpi", build, status=0)["lines"]
    assert verdicts_of(cell) == ["pass"] * 6, command.log(cell)
    exports = {OPENMPI: "-n 1 -x A=2 -x B=3 env", MPICH: "-genv A 2 -n 1 -env B 3 env"}
    assert exports[build] in launches_of(cell)[2]["command"]


@both
def test_a_script_has_the_verdict_of_its_first_failed_launch(command, run_scripts, build):
    scripts = {
        "goes-on": "for how in ok segfault abort; do mpirun -n 2 ./app $how; done; true",
        "error": "mpirun -n 2 ./app error > log 2>&1",
        "wrapped": "mpirun -n 2 sh -c './app segfault; exit $?'",
        "background": "mpirun -n 1 ./app ok; mpirun -n 2 ./app abort > log 2>&1 &",
        "alone-ended": "stdbuf -oL ./app hang > log & until [ -s log ]; do sleep 1; done; kill $!",
        "afterwards": "mpirun -n 2 ./app ok | grep nothing",
        "skips": "mpirun -n 2 ./app skip",
        "alone": "./app segfault; true",
        "alone-error": "./app error 2> log",
        "mca": "mpirun --mca pml ob1 -n 1 ./app ok",
    }
    scripts = {name: COMPILE + text for name, text in scripts.items()}
    scripts["early"] = "mpicc absent.c"
    scripts["typo"] = "echo 'int main(' > bad.c; mpicc bad.c; mpirun -n 2 ./a.out"
    scripts["idle"] = "echo nothing"
    cells = run_scripts(scripts, "--mpi", build, status=3)
    assert {name: cell["verdict"] for name, cell in cells.items()} == {
        "goes-on": "crash",
        "error": "error",
        "wrapped": "crash",
        "background": "wrong",
        "alone-ended": "hang",
        "afterwards": "wrong",
        "skips": "skip",
        "alone": "crash",
        "alone-error": "error",
        "mca": "pass" if build == OPENMPI else "skip",
        "early": "nobuild",
        "typo": "nobuild",
        "idle": "broken",
    }
    assert verdicts_of(cells["goes-on"]) == ["pass", "crash", "wrong"]
    for name in ("goes-on", "alone"):
        assert re.search(r"SIGSEGV at main\.c:29", cells[name]["reason"])
    assert "bad.c:1" in cells["typo"]["reason"]
    assert build == OPENMPI or "--mca" in cells["mca"]["reason"]


@pytest.mark.parametrize("build", [pytest.param(OPENMPI, marks=pytest.mark.slow), MPICH])
def test_a_hung_launch_is_ended_alone_and_the_script_goes_on(command, run_scripts, build):
    overlap = """
mpirun -n 2 ./app hang & hung=$!
mpirun -n 1 sleep 1
mpirun -n 1 sh -c 'until [ -e over ]; do sleep 0.1; done' & other=$!
wait $hung || touch over
wait $other && echo went on
"""
    scripts = {"overlap": overlap, "alone": "./app hang; echo went on"}
    scripts = {name: COMPILE + text for name, text in scripts.items()}
    cells = run_scripts(scripts, "--mpi", build, "--timeout=6", "--jobs=1")
    assert sorted(verdicts_of(cells["overlap"])) == ["hang", "pass", "pass"]
    assert "rank 1 in MPI_Recv (main.c:39)" in cells["overlap"]["reason"]
    assert "rank 0 in MPI_Recv (main.c:39)" in cells["alone"]["reason"]
    for cell in cells.values():
        assert "went on" in command.log(cell)
        assert "MPI_Recv" in stacks_of(command, cell["runs"][0])


def test_a_launch_that_the_script_gives_up_on_is_a_hang_with_its_stacks(run_scripts):
    script = COMPILE + "mpirun -n 2 ./app hang > log & until grep -qs last log; do sleep 1; done\n"
    script += "sleep 1; kill -KILL $!"
    cell = run_scripts({"bounded": script}, "--mpi", MPICH, "--timeout=600")["bounded"]
    assert re.search(r"no end within \d\d?(\.\d)? s, .*rank 1 in MPI_Recv", cell["reason"])


@pytest.mark.parametrize(
    ("environment", "build", "limit"),
    [
        ("two-node", OPENMPI, 6),
        pytest.param("nfs3", MPICH, 15, marks=pytest.mark.slow),
        pytest.param("big-endian", "mpich-4.0.2-debian12", 25, marks=pytest.mark.slow),
    ],
)
def test_launches_happen_in_the_cells_environment(command, run_scripts, environment, build, limit):
    looks = {
        "two-node": 'test "$(mpirun -n 4 hostname | grep -c node1)" = 2',
        "nfs3": 'test "$(mpirun -n 2 stat -f -c %T . | xargs)" = "nfs nfs"',
        "big-endian": "od -j5 -N1 -An app | grep 2; ./app ok",
    }[environment]
    script = f"set -e\n{COMPILE}{looks}\nmpirun -n 2 ./app ok\nmpirun -n 2 ./app segfault || true\n"
    script += f"MPIEXEC_TIMEOUT={limit} mpirun -n 2 ./app hang || mpirun -n 2 ./app ok"
    words = ["--mpi", build, "--env", environment]
    cell = run_scripts({"here": script}, *words)["here"]
    assert verdicts_of(cell) == ["pass", "pass", "crash", "hang", "pass"], command.log(cell)
    assert "main.c:29" in launches_of(cell)[2]["reason"]
    assert "rank 1 in MPI_Recv (main.c:39)" in launches_of(cell)[3]["reason"]


def test_a_native_program_does_not_pass_for_a_big_endian_one(run_scripts):
    script = "MPI_MATRIX_REAL=1 MPICH_CC=/usr/bin/gcc /usr/bin/mpicc main.c; mpirun ./a.out ok"
    words = ["--mpi=mpich-4.0.2-debian12", "--env=big-endian"]
    cell = run_scripts({"native": script}, *words, status=3)["native"]
    assert "and not for s390x" in cell["reason"]
