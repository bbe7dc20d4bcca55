"""`check`, the memory checkers, and the other commands that ask whether a program is at fault."""

import re

import pytest

from matrix.investigate.shrink import SoundnessGuard
from matrix.lab.lab import LabOptions, Observer, open_lab
from tests.builders import a_cell
from tests.command import MPICH, OPENMPI, PROGRAMS, ROOT
from tests.real.services import docker

pytestmark = pytest.mark.docker
MEMORY, SEND_SEND = PROGRAMS / "checker/memory.c", PROGRAMS / "checker/send-send.c"


def marked(source, mark):
    lines = source.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if f"/* {mark} */" in line)
    return f"{source.name}:{number}"


def report_on(command, cell):
    said = command("bundle", cell, "--report", "report.md")
    docker("rmi", re.search(r"^image +(\S+)", said, re.MULTILINE)[1])
    return said, (command.folder / "report.md").read_text()


def test_a_correct_program_draws_nothing_though_the_libraries_are_noisy(command):
    said = command("check", MEMORY)
    assert "No error of the program was found.\n" in said
    assert "Checked:" in said and "Not checked:" in said
    cells = command.cells()
    assert {cell["settings"]["check"] for cell in cells} == {"mpi", "asan", "valgrind"}
    assert all(cell["verdict"] == "pass" and not cell["findings"] for cell in cells)


@pytest.mark.parametrize(
    ("mark", "kinds"),
    [
        pytest.param("SHORT", {"buffer-too-small"}, marks=pytest.mark.slow),
        ("FREED", {"heap-use-after-free", "invalid-read"}),
    ],
)
def test_each_memory_checker_blames_the_programs_own_line(command, mark, kinds):
    words = ["--mpi", MPICH, f"--cflags=-D{mark}", "--set=check=asan,valgrind"]
    assert "The program is at fault" in command("check", MEMORY, *words, status=1)
    firsts = [cell["findings"][0] for cell in command.cells()]
    assert len(firsts) == 2 and {each["kind"] for each in firsts} == kinds
    blamed = {(each["severity"], each["blame"], each["location"]) for each in firsts}
    assert blamed == {("error", "program", marked(MEMORY, mark))}


def test_a_deadlock_is_not_handed_to_the_maintainers_as_theirs(command):
    said = command("run", SEND_SEND, "--timeout=3", status=1)
    assert re.search(r"fail alike, so suspect the program first: \S*mpi-matrix check", said)
    said, report = report_on(command, OPENMPI)
    line = marked(SEND_SEND, "DEADLOCK")
    assert f"The program is at fault: deadlock at {line}." in said
    assert report.startswith("**The program is at fault.**")
    assert report.index("### Source") < report.index("### Stacks")
    assert "--- ranks 0-1" in report


@pytest.mark.slow
def test_the_report_of_a_real_bug_says_what_was_checked(command):
    bug = ROOT / "repro/cart-sub-empty/main.c"
    command("run", bug, "--mpi=mpich-4.3.1", status=1)
    _, report = report_on(command, "mpich-4.3.1")
    assert "No error of the program was found" in report and "the use of MPI (mpi, on" in report
    assert "at fault" not in report


@pytest.mark.slow
def test_shrink_may_drop_a_call_but_not_an_initial_value(here):
    source = (PROGRAMS / "checker/alltoallw.c").read_bytes()
    shorter = source.replace(b"MPI_Barrier(MPI_COMM_WORLD);", b"")
    unset = source.replace(b"displacements[2] = {0, 0}", b"displacements[2]")
    assert source not in (shorter, unset)
    with open_lab(LabOptions(here, "docker"), Observer()) as lab:
        guard = SoundnessGuard(lab, a_cell(content=source))
        assert guard.checkers == ("mpi", "asan", "valgrind")
        assert guard.accepts(a_cell(content=shorter))
        assert not guard.accepts(a_cell(content=unset))
