import re
import shlex
import shutil

import pytest

from tests.command import MPICH, PROGRAMS

pytestmark = pytest.mark.docker


def test_a_testlist_is_judged_as_the_suite_would(command):
    said = command("run", PROGRAMS / "suite/testlist", "--mpi", MPICH, status=1)
    assert command.verdicts(lambda cell: cell["repro"].removeprefix("talk.")) == {
        "says": "pass",
        "says-2": "wrong",
        "says-3": "skip",
        "says-4": "wrong",
        "says-5": "skip",
        "says-6": "skip",
        "stray": "wrong",
    }
    assert "2 unexpected" in said
    rerun = shlex.split(re.findall(r"\$ mpi-matrix (.*)", said)[-1])
    assert "1 cell: 1 wrong" in command(*rerun, status=1)
    assert "2 cells: 2 wrong" in command("run", "--failed", status=1)
    assert "verdict: wrong" in command("shell", "stray", typed="run-cell", status=1)


@pytest.mark.parametrize("mpi", ["openmpi-4.1.6", "openmpi-5.0.11"])
def test_a_notice_that_a_build_always_prints_fails_no_test_of_the_suite(command, mpi):
    lines = (f"{PROGRAMS}/suite/talk/testlist::talk.{name}" for name in ("says", "stray"))
    command("run", *lines, "--mpi", mpi, status=1)
    assert {cell["repro"]: cell["reason"] for cell in command.cells()} == {
        "talk.says": "",
        "talk.stray": "the output has a forbidden line: something else",
    }
    assert "[node0:" in command("show", "talk.says")


def test_several_sources_and_data_files(command):
    command("run", PROGRAMS / "several", "--mpi", MPICH, "--env=single,nfs3")
    assert [cell["verdict"] for cell in command.cells()] == ["pass"] * 2


@pytest.mark.parametrize(("output", "verdict"), [("program", "pass"), ("other", "nobuild")])
def test_a_build_command_of_its_own(command, output, verdict):
    folder = shutil.copytree(PROGRAMS / "several", command.folder / "made")
    (folder / "repro.toml").write_text(
        'source = "main.cpp"\nfiles = ["Makefile", "lib"]\ndata = "input/*.txt"\nbuild = "make"\n'
    )
    rule = f"$(MPICXX) $(CXXFLAGS) $^ -o {output} $(LDFLAGS)"
    (folder / "Makefile").write_text(f"all: main.cpp lib/number.o\n\t{rule}\n")
    command("run", folder, "--mpi", MPICH, "--cflags=-Ilib", status=int(verdict != "pass"))
    assert command.cells()[0]["verdict"] == verdict


@pytest.mark.slow
def test_parallel_hdf5_runs_on_both_families(command):
    command("run", "hdf5-columns", "--env=single,nfs3")
    assert [cell["verdict"] for cell in command.cells()] == ["pass"] * 4
