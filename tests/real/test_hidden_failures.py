"""Scripts that could hide a failure, or make us change the job. One grid runs each table."""

import re
import shutil

import pytest

from tests.command import MPICH, OPENMPI, PROGRAMS

pytestmark = pytest.mark.docker
COMPILE = "mpicc main.c -o app\n"
FAILS_TO_COMPILE = "echo 'int main(void) { return absent; }' > bad.c\n"
CONTROL = "mpirun -n 1 ./app ok\n"
SOON = "MPIEXEC_TIMEOUT=8 "  # for a launch that is meant to hang
JUNIT = "echo \"<testsuite><testcase name='one' time='NaN'>$said</testcase></testsuite>\" > j.xml"


@pytest.fixture
def check(command, here):
    """Takes a table from names to a script and a pattern for its verdict and reason."""

    def run(table, *options, status=1):
        shutil.copy(PROGRAMS / "mishaps/main.c", here)
        for name, (script, _) in table.items():
            (here / f"{name}.sh").write_text(COMPILE + script)
        command("run", *(f"{name}.sh" for name in table), *options, status=status)
        cells = {cell["repro"]: cell for cell in command.cells()}
        said = {name: f"{cell['verdict']}: {cell['reason']}" for name, cell in cells.items()}
        assert {n: said[n] for n in table if not re.match(table[n][1], said[n])} == {}
        return cells

    return run


@pytest.mark.parametrize("build", [pytest.param(OPENMPI, marks=pytest.mark.slow), MPICH])
def test_a_rank_is_the_process_that_calls_mpi_init(check, build):
    driver = "import subprocess; subprocess.run(['./app', 'exit'], close_fds=False)"
    table = {
        "echo": ("mpirun -n 1 sh -c './app crash; echo done'", r"crash: .* at main\.c:\d+"),
        "pipe": ("mpirun -n 2 bash -c './app exit | cat'", "wrong: rank 1 exited with status 3"),
        "python": (f'mpirun -n 2 python -c "{driver}"', "wrong: rank 1 exited with status 3"),
        "gdb": ("mpirun -n 1 gdb -batch -ex run --args ./app crash", "crash: .*SIGSEGV"),
        "timeout": ("mpirun -n 2 sh -c 'timeout 5 ./app hang; true'", "hang"),
        "preload": ("mpirun -n 1 env LD_PRELOAD=libm.so.6 ./app ok", "pass"),
        "sound": ("timeout 99 mpirun -n 2 sh -c './app ok > log; echo done'", "pass"),
        "recovers": ("mpirun -n 1 ./app recover", "pass"),
        "then-crash": ("mpirun -n 1 ./app recover crash", r"crash: .* at main\.c:82$"),
        "killed": ("./app kill; true", "crash: rank 0 died of SIGKILL"),
    }
    check(table, "--mpi", build)


def test_what_did_not_run_is_no_pass(check):
    stale_object = "mpicc -c main.c; mpicc -c bad.c -o main.o; mpicc main.o -o app\n"
    table = {
        "absent": (f"{CONTROL}/opt/x/jsrun -n 2 ./app ok 2> log; true", "broken: .*never started"),
        "foreign": (f"{CONTROL}jsrun -n 2 ./app ok > log 2>&1; true", "broken: .*never started"),
        "no-input": (f"{CONTROL}mpirun -n 1 ./app ok < deck\ntrue", "broken: .*deck: No such"),
        "wrapper": (f"{CONTROL}timeout 9min mpirun ./app ok; true", "broken: .*status 125"),
        "recipe": (
            f"{CONTROL}printf 'a:\\n\\t-mpirun ./app ok < deck' | make -f -",
            "broken: .*deck",
        ),
        "guarded": (
            f"{FAILS_TO_COMPILE}mpicc bad.c && mpirun ./a.out\n{CONTROL}",
            "nobuild: `a.out`",
        ),
        "no-compiler": (f"mpixlc main.c -o app\n{CONTROL}", "nobuild"),
        "to-a-file": ("mpirun -n 1 sh -c './app wrong > log'", "wrong: .*WRONG: in a flood"),
        "late": (f"{CONTROL}(sleep 4; mpirun -n 1 ./app crash) &", "crash: launch 2"),
        "too-late": (f"{CONTROL}(sleep 600; {CONTROL}) &", "broken: we ended `bash"),
        "watchdog": (f"(sleep 600; kill $$) &\n{CONTROL}", "pass"),
        "untaken": (f"{CONTROL}if command -v jsrun; then jsrun ./app crash; fi", "pass"),
        "skipped": ("mpirun --mca a b ./app ok; mpirun -n 1 ./app crash", "crash: launch 2"),
        "recompiled": (f"{FAILS_TO_COMPILE}mpicc bad.c -o app\n{CONTROL}", "nobuild: .*absent"),
        "old-object": (FAILS_TO_COMPILE + stale_object + CONTROL, r"nobuild: .*main\.o"),
        "tried": (f"{FAILS_TO_COMPILE}mpicc bad.c -o app || {COMPILE}{CONTROL}", "pass"),
        "loop": ("while true; do mpirun -n 1 ./app crash $((++i)); done", "crash"),
        "no-mpi": ("mpirun -n 1 ./app early", "broken: no rank was seen to call MPI_Init"),
        "says-wrong": ("mpirun -n 2 ./app wrong > /dev/null", "wrong: .*WRONG: in a flood"),
        "own-assertion": ("mpirun -n 1 ./app assertion", "wrong: rank 0 exited with status 1"),
        "own-limit": ("MPIEXEC_TIMEOUT=3 mpirun -n 2 ./app hang", "hang: no end within 3 s.*Recv"),
    }
    check(table, "--mpi", MPICH, "--timeout=15", status=3)


def test_the_commands_own_limit_hides_no_failure(check):
    table = {
        "failed": ("mpirun -n 1 ./app crash; sleep 600", "crash"),
        "slow": ("sleep 600", "broken: .*--command-timeout"),
    }
    check(table, "--mpi", MPICH, "--command-timeout=10", status=3)


def test_under_junit_only_a_tests_own_launch_may_fail(check):
    harness = "import subprocess as s; assert s.call('mpirun -n 1 ./app crash'.split())"
    table = {
        "outside": (f"mpirun -n 1 ./app crash; {JUNIT}", "crash"),
        "harness": (f'python -c "{harness}" && {JUNIT}', "pass"),
        "quoted": (f"said=$(mpirun -n 1 ./app exit 2>&1 | grep launch); {JUNIT}", "pass"),
        "killed": (
            f"python -c \"import os; os.system('timeout 5 mpirun ./app hang')\"; {JUNIT}",
            "hang",
        ),
    }
    check(table, "--mpi", MPICH, "--junit=j.xml")


@pytest.mark.parametrize("build", [OPENMPI, pytest.param(MPICH, marks=pytest.mark.slow)])
def test_a_script_meets_the_real_launcher_and_ranks(check, command, build):
    start = "mpirun -n 2 ./app {} &\n"
    start += "until [ -e ready.0 -a -e ready.1 ]; do kill -0 $! || exit; sleep 0.1; done\n"
    real = "readlink /proc/$!/exe | grep -E 'hydra|prte'\n"
    child = "readlink /proc/$(cat ready.0)/exe | grep -E 'hydra|prte'\n"
    table = {
        "ids": (
            "set -e\n" + start.format("signal") + real + child + "kill -USR1 $!; wait $!",
            "pass",
        ),
        "then-hang": (
            SOON + start.format("signal hang") + "kill -USR1 $!; wait $!",
            "hang: .*MPI_Recv",
        ),
        "ended": (
            start.format("signal") + "kill $!; wait $!; true",
            "pass" if build == MPICH else "hang",
        ),
        "status": (f"{SOON}mpirun -n 2 ./app hang; echo status $?", "hang"),
        "skip-first": ("mpirun -n 2 ./app skip-then-exit", "wrong: rank 1 exited with status 3"),
        "leaks": (
            "mpicc -fsanitize=address main.c -o app; mpirun -n 1 ./app leak",
            "wrong: .*leaked",
        ),
    }
    cells = check(table, "--mpi", build, "--timeout=15")
    assert "status 124" in command.log(cells["status"])


def test_a_job_that_survives_a_death_passes_only_where_it_may(check):
    table = {
        "ulfm": ("mpirun --with-ft ulfm -n 3 ./app survive", "pass"),
        "plain": ("mpirun -n 3 ./app survive", "crash: rank 2 died of SIGKILL"),
        "init": ("mpirun --mca pml ucx -n 2 ./app ok", "error: MPI_Init failed: .*pml"),
    }
    cells = check(table, "--mpi", OPENMPI)
    assert cells["ulfm"]["warnings"] == ["rank 2 died, and the job survived it"]


def test_a_launch_that_loads_another_mpi_is_broken(check):
    swap = 'cp "$(ldd app | grep -o "/[^ ]*/libmpi.so[^ ]*")" .\n'
    script = swap + "mpirun -n 1 env LD_LIBRARY_PATH=/opt/mpi/lib "
    script += "LD_PRELOAD=$(echo $PWD/libmpi.so*) ./app ok"
    check({"copy": (script, "broken: rank 0 loaded another MPI")}, "--mpi", MPICH, status=3)
