"""Blame comes from what was observed in the run, for every process of the job."""

import json
import re

import pytest

from tests.command import MPICH, OPENMPI, PROGRAMS
from tests.real.sabotage import launched_by, report_of

pytestmark = pytest.mark.docker
slow = pytest.mark.slow
SPAWNS, BLAME = PROGRAMS / "spawns", PROGRAMS / "blame"


def by_variant(command):
    return {cell["settings"]["variant"]: cell for cell in command.cells()}


def told(command):
    return {name: f"{c['verdict']}: {c['reason']}" for name, c in by_variant(command).items()}


def stored(command, cell, kind):
    return (command.folder / "results" / cell["runs"][0][kind]).read_text()


@pytest.mark.parametrize("mpi", [OPENMPI, pytest.param(MPICH, marks=slow)])
def test_spawned_processes_are_judged_like_ranks(command, mpi):
    command("run", SPAWNS, "--mpi", mpi, status=1)
    said, cells = told(command), by_variant(command)
    assert said.pop("missing").startswith("nobuild: MPI_Comm_spawn was given ./absent")
    assert said.pop("hangs").endswith(
        "stuck: ranks 0-1 in MPI_Barrier (main.c:30); spawned rank 0 in MPI_Recv (worker.c:18)"
    )
    assert said == {
        "fine": "pass: ",
        "fails": "wrong: spawned rank 0 exited with status 1: a worker on node0",
        "elsewhere": "wrong: spawned rank 0 exited with status 1: a worker on node0",
        "multiple": "wrong: spawned rank 1 exited with status 1: a worker on node0",
        "crashes": "crash: spawned rank 0 died of SIGSEGV at worker.c:24",
        "forbidden": "wrong: the output has a forbidden line: FORBIDDEN on node0",
    }
    assert "worker.c:24" in stored(command, cells["crashes"], "stacks")
    outputs = json.loads(stored(command, cells["fine"], "outputs"))
    assert [each["name"] for each in outputs][1:] == ["rank 1", "spawned rank 0", "the launcher"]
    assert "observe.c" in cells["fine"]["provenance"]["preloaded"][0]


# Open MPI 5.0.11 sometimes fails to connect a process that it spawned on another node.
@pytest.mark.parametrize("mpi", [pytest.param("openmpi-4.1.6", marks=slow), MPICH])
def test_a_process_spawned_on_the_other_node_has_its_stack(command, mpi):
    words = ["--env=two-node", "--set=variant=crashes", "--", "crashes", "host", "node1"]
    command("run", SPAWNS, "--mpi", mpi, *words, status=1)
    assert told(command) == {"crashes": "crash: spawned rank 0 died of SIGSEGV at worker.c:24"}
    assert "a worker on node1" in command.log(command.cells()[0])


@pytest.mark.parametrize("mpi", [OPENMPI, MPICH])
def test_each_ending_is_blamed_on_whoever_caused_it(command, mpi):
    command("run", BLAME, PROGRAMS / "last-words", "--mpi", mpi, status=3)
    said, cells = told(command), by_variant(command)
    del said["romio"]  # which has a test of its own
    assert re.fullmatch(r"broken: .*--memory.*", said.pop("window"))
    assert re.fullmatch(r"broken: .*--memory", said.pop("reserves"))
    assert re.fullmatch(r"error: .*(MPI_FINALIZE|after finalizing).*", said.pop("no-newline"))
    assert re.fullmatch(r"nobuild: Python has no module scipy; .*--pip scipy.*", said.pop("module"))
    for name in ("no-finalize", "silent", "dev-full"):  # either rank may be the first
        said[name] = said[name].replace("rank 1", "rank 0")
    assert said == {
        "subcommunicator": "wrong: rank 1 called MPI_Abort with code 3: WRONG: the real complaint",
        "library": "wrong: libsolver.so called MPI_Abort with code 9 on rank 1:"
        " solver: the matrix is singular",
        "two-signals": "crash: rank 1 died of SIGSEGV at main.c:65",
        "no-finalize": "wrong: rank 0 exited without MPI_Finalize",
        "one-without-finalize": "wrong: rank 1 exited without MPI_Finalize",
        "skip-then-crash": "crash: rank 1 died of SIGSEGV at main.c:76",
        "dev-full": "wrong: rank 0 exited with status 1: as planned: No space left on device",
        "silent": "wrong: rank 0 exited with status 1",
        "says-error": "pass: ",
        "no-mpi": "broken: no rank was seen to call MPI_Init, so nothing was tested",
        "error-stop": "wrong: rank 0 exited with status 1 at main.f90:11: ERROR STOP bad sum",
        "fortran-abort": "wrong: rank 0 called MPI_Abort with code 4",
        "fortran-stop": "wrong: rank 0 exited without MPI_Finalize",
        "many-errors": "wrong: rank 0 called MPI_Abort with code 1 at main.py:10:"
        " AssertionError: mismatches",
    }
    assert cells["says-error"]["warnings"][0].endswith("ERROR: wrong value 3, expected 6")


# This MPICH fails at once when a peer's socket closes, and its launcher then kills the job.
@slow
def test_a_rank_that_ends_itself_is_blamed_however_late_its_watcher_is(command):
    command("run", PROGRAMS / "own-signal", "--mpi=mpich-3.2.1", "--env=two-node", status=1)
    assert told(command) == {
        "fatal": "crash: rank 1 died of SIGTERM",
        "caught": "pass: ",
        "ignored": "pass: ",
    }


def test_romios_abort_is_the_mpis_though_the_source_has_one_too(command):
    command("run", BLAME, "--set=variant=romio", "--set=io=romio", status=1)
    cells = {cell["mpi"]: cell for cell in command.cells()}
    assert cells[MPICH]["verdict"] == "error"
    assert cells[MPICH]["reason"].startswith("the library called MPI_Abort with code 1: Out of mem")
    assert cells[OPENMPI]["verdict"] == "pass"  # its older ROMIO ignores such a hint


def test_a_rank_may_run_an_mpi_program_that_it_expects_to_abort(command):
    (command.folder / "expects.py").write_text(
        "import os, subprocess, sys\n"
        "alone = {k: v for k, v in os.environ.items() if not k.startswith(('PMI', 'HYDRA'))}\n"
        "aborts = 'from mpi4py import MPI; MPI.COMM_WORLD.Abort(5)'\n"
        "assert subprocess.run([sys.executable, '-c', aborts], env=alone).returncode == 5\n"
    )
    command("run", "expects.py", "--mpi", MPICH, "-n1")
    (cell,) = command.cells()
    assert (cell["verdict"], cell["warnings"]) == ("pass", [])


def test_a_missing_finalize_is_wrong_every_time(command):
    command("run", BLAME, "--mpi", MPICH, "--set=variant=no-finalize", "--repeat=8", status=1)
    assert {run["diagnosis"]["kind"] for run in command.cells()[0]["runs"]} == {"no-finalize"}


def test_a_notice_of_the_mpi_is_not_a_silent_ranks_reason(command):
    command("run", BLAME, "--mpi=openmpi-4.1.6", "--set=variant=silent", "-n1", status=1)
    assert "librdmacm" in command.log(command.cells()[0])
    assert told(command) == {"silent": "wrong: rank 0 exited with status 1"}


def test_a_sanitizer_that_a_build_command_adds_works_and_speaks_plainly(command):
    command("run", PROGRAMS / "sanitized-build", "--mpi", OPENMPI, status=1)
    said = told(command)
    finding = r"AddressSanitizer: heap-buffer-overflow \S*main.c:9 in main"
    assert re.fullmatch(f"wrong: rank 0 exited with status 1: {finding}", said.pop("overrun"))
    assert said == {"correct": "pass: ", "static": "pass: "}


@pytest.mark.parametrize("mpi", [pytest.param(OPENMPI, marks=slow), MPICH])
def test_only_a_job_in_which_no_thread_can_move_is_stuck(command, mpi):
    command("run", PROGRAMS / "stalls", "--mpi", mpi, "--jobs=1")  # else each is run again alone
    progress = {
        name: c["runs"][0]["diagnosis"]["progress"] for name, c in by_variant(command).items()
    }
    assert progress == {
        "listener": "moving",
        "worker": "moving",
        "callback": "moving",
        "child": "not-seen",
        "timer": "not-seen",
        "deadlock": "stuck",
    }


@pytest.mark.parametrize("ranks", [8, pytest.param(64, marks=slow)])
def test_crowded_ranks_yield_where_the_mpi_has_no_setting_and_the_record_says_so(command, ranks):
    words = ["--set=variant=collective", "--env=single", "--mpi=mpich-4.3.1", "-n", ranks]
    command("run", "block-read", *words)
    (cell,) = command.cells()
    assert cell["verdict"] == "pass"
    crowded = cell["provenance"]["cores"] < ranks
    assert any("yield.c" in each for each in cell["provenance"]["preloaded"]) == crowded


@slow
def test_a_rank_that_its_peer_starves_is_not_stuck(command):
    """Both ranks stay in one call for as long as we watch, as in a deadlock."""
    # This MPICH spins without yielding.
    command("run", PROGRAMS / "stalls/starved.c", "--mpi=mpich-4.3.1", "--timeout=5", status=1)
    (cell,) = command.cells()
    assert cell["runs"][0]["diagnosis"]["progress"] == "starved", cell["reason"]
    assert re.search(r"rank 0 in MPI_Barrier .*; rank 1 in MPI_Pack ", cell["reason"])


def test_a_rank_whose_input_is_closed_is_still_watched():
    """Intel MPI 2021.1 starts its ranks so."""

    def close_the_input(plan):
        command = plan.job["launcher"]["command"]
        return plan.session, launched_by(plan, *command, "sh", "-c", 'exec "$@" <&-', "sh")

    assert report_of(close_the_input).verdict == "pass"
