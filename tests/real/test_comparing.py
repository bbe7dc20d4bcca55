"""Programs that only print, compared across real builds."""

import re

import pytest

from tests.command import MPICH, OPENMPI, PROGRAMS
from tests.real.services import docker

pytestmark = pytest.mark.docker
PRINTS = PROGRAMS / "prints"
PLANTED = PRINTS / "planted/main.c"


def by_build(command):
    return command.verdicts(key=lambda cell: cell["mpi"])


def of_open_mpi(command):
    return next(cell for cell in command.cells() if cell["mpi"] == OPENMPI)


def test_a_wrong_sum_beside_a_timing_is_seen_with_no_flag(command):
    said = command("run", PLANTED, "--", "sum")
    assert "outputs differ" in said and re.search(r"rank 0 .* 46 \| .* 45\n", said)
    assert set(by_build(command).values()) == {"pass"}
    run = of_open_mpi(command)["runs"][0]
    assert 2**20 < run["peak_memory"] < 2**30 and 0 <= run["memory_growth"] < run["peak_memory"]
    assert "differ" not in command("run", PLANTED, "--ignore", r"\b4[56]$", "--", "sum")


def test_correct_programs_show_no_difference(command):
    programs = [PRINTS / "correct" / name for name in ("hello.c", "latency.c", "addresses.c")]
    said = command("run", *programs, "--compare", MPICH)
    assert "differ" not in said and "warning" not in said


def test_timers_at_zero_are_noise_and_steady_numbers_are_not(command):
    command("run", PRINTS / "planted/disguised.c", "-n1", "--compare", MPICH, status=1)
    log = command("show", OPENMPI)
    wrong = re.findall(r"^actual: +(\w+)", log, re.MULTILINE)
    assert wrong == ["sum", "heat", "velocity", "checksum", "slot", "slot", "mismatch"]


def test_a_bundle_compares_with_the_output_that_it_carries(command):
    command("run", PLANTED, "--compare", MPICH, "--", "sum", status=1)
    said = command("bundle", OPENMPI, "--report", "report.md")
    docker("rmi", re.search(r"^image +(\S+)", said, re.MULTILINE)[1])
    assert "gave `wrong`, as the cell did" in said
    report = (command.folder / "report.md").read_text()
    assert re.search(r"expected: \S+ 45\nactual: +\S+ 46\n", report)


@pytest.mark.slow
def test_a_file_is_read_from_the_nfs_server(command):
    flags = ["--env", "nfs3", "--compare", f"{MPICH}/single", "--compare-on", "files"]
    command("run", PLANTED, "--mpi", OPENMPI, *flags, "--", "file", status=1)
    assert (
        f"out.dat differs at offset {2 * 2**20 + 12345}: it has 01 00"
        in (of_open_mpi(command)["reason"])
    )


@pytest.mark.parametrize(("way", "verdict"), [("leak", "wrong"), ("large", "pass")])
def test_a_leak_is_told_from_a_large_start(command, way, verdict):
    command("run", PLANTED, "--compare-on", "memory", "--", way, status=int(verdict == "wrong"))
    assert by_build(command) == {OPENMPI: verdict, MPICH: "pass"}
    assert of_open_mpi(command)["runs"][0]["memory_growth"] > 20 * 2**20


def test_a_script_is_compared_by_its_launches_and_its_own_lines(command):
    (command.folder / "case").mkdir()
    (command.folder / "case/main.c").write_bytes(PLANTED.read_bytes())
    lines = "mpicc -v; mpicc main.c && mpiexec -n 2 ./a.out file && cksum out.dat"
    said = command("run", "case", "--command", lines, "--compare-on", "output,files")
    assert re.search(r"the command .*out\.dat \| .*out\.dat", said)
    assert "out.dat differs at offset" in said and "a.out differs" not in said
    assert "of launch 1" not in said


@pytest.mark.slow
def test_a_slowdown_is_wrong(command):
    command("run", PLANTED, "--compare", MPICH, "--compare-on", "time", "--", "slow", status=1)
    assert by_build(command) == {OPENMPI: "wrong", MPICH: "pass"}
    assert of_open_mpi(command)["runs"][0]["diagnosis"]["kind"] == "slower"


@pytest.mark.slow
def test_shrink_keeps_the_line_that_differs(command):
    source = PRINTS / "known-bugs/mpich-cart-sub-zero-dim.c"
    command("run", source, "--mpi", "mpich-4.3.1", "--compare", MPICH, status=1)
    command("shrink", "mpich-4.3.1", "-o", "small.c", "--budget", "120")
    small = (command.folder / "small.c").read_text()
    assert "MPI_Cart_sub" in small and len(small) < len(source.read_text())
    command("run", "small.c", "--mpi", "mpich-4.3.1", "--compare", MPICH, status=1)
