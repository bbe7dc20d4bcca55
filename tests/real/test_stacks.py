import pytest

from tests.command import CRASHES, DEADLOCK, ENDINGS, MPICH, OPENMPI, PROGRAMS

pytestmark = pytest.mark.docker
slow = pytest.mark.slow
ONE_AT_A_TIME = "-j1"  # or a hang that is not seen to be stuck is run again alone


def test_a_crash_names_its_rank_signal_and_line(command):
    command("run", CRASHES, "--mpi", OPENMPI)
    said = command.reasons()
    assert said["in-mpi"].startswith("rank 1 died of SIGSEGV in MPI_Reduce_local (main.c:35)")
    assert "at main.c:14" in said["in-thread"]
    assert "at main.py:9" in said["python-segfault"]
    assert said["python-hang"].endswith(
        "stuck: rank 0 in MPI_Barrier (main.py:11); rank 1 in MPI_Recv (main.py:10)"
    )
    assert "main.c:35" in command("show", "in-mpi").rpartition("--- the launcher")[2]


def test_a_sanitized_program_is_not_traced_so_its_sanitizer_works(command):
    command("run", PROGRAMS / "sanitized", "--mpi", MPICH)
    assert command.verdicts() == {"sanitized": "pass", "plain": "wrong"}
    assert "the program is traced" in command.reasons()["plain"]
    (cell,) = (cell for cell in command.cells() if cell["verdict"] == "pass")
    assert "LeakSanitizer: detected memory leaks" in command.log(cell)


@pytest.mark.parametrize(
    "where", ["--env=two-node", pytest.param("--env=nfs3", marks=slow), "--engine=local"]
)
def test_hangs_and_crashes_are_explained_wherever_the_ranks_are(command, where):
    # In a guest on a busy machine, MPI_Init alone takes longer than the reproducer's limit.
    words = ["--mpi", MPICH, where, ONE_AT_A_TIME, f"--timeout={15 if 'nfs' in where else 4}"]
    command("run", ENDINGS, CRASHES, *words, "--set", "variant=hang,slow,in-mpi")
    said = command.reasons()
    assert said["hang"].endswith(f"stuck: {DEADLOCK}")
    assert "still moving" in said["slow"]
    assert "SIGSEGV in MPI_Reduce_local (main.c:35)" in said["in-mpi"]


def test_emulated_ranks_have_stacks_too(command):
    common = ["--mpi", "mpich-4.0.2-debian12", "--env=big-endian", "--timeout=8", ONE_AT_A_TIME]
    command("run", ENDINGS, CRASHES, *common, "--set", "variant=hang,everywhere")
    said = command.reasons()
    assert said["hang"].endswith(f"stuck or slow: {DEADLOCK}")
    assert "SIGSEGV at main.c:14" in said["everywhere"]


# Debian's library is stripped.
@pytest.mark.parametrize(
    "build",
    [MPICH, *(pytest.param(each, marks=slow) for each in (OPENMPI, "mpich-4.0.2-debian12"))],
)
def test_frames_tell_crashes_in_one_call_apart_and_are_the_same_in_every_run(command, build):
    command("run", PROGRAMS / "crash-sites", "--mpi", build, "-n", "2,3")
    seen = {}
    for cell in command.cells():
        frames = tuple(cell["runs"][0]["diagnosis"]["place"]["frames"])
        assert 1 <= len(frames) <= 3
        # The third may show by which way the MPI's progress loop came there.
        assert seen.setdefault(cell["settings"]["variant"], frames)[:2] == frames[:2]
    assert len(set(seen.values())) == len(seen) == 5
    assert (seen["callback"][0], seen["callback-aborts"][0]) == ("faulty_sum", "aborting_sum")
