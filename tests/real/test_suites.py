"""Suites, whose tests each get a verdict: pytest files, test lists, CTest and Meson."""

import re
import shlex
import shutil

import pytest

from tests.command import MPICH, OPENMPI, PROGRAMS
from tests.unit.test_projects import write

pytestmark = pytest.mark.docker
CONFTEST = """
import pytest
from mpi4py import MPI

@pytest.fixture
def world():
    yield MPI.COMM_WORLD
    MPI.COMM_WORLD.Barrier()
"""
TESTS = """
import ctypes, unittest, pytest
from mpi4py import MPI

def test_deadlock(world):
    world.Recv(bytearray(1), source=1 - world.rank)

def test_crash(world):
    if world.rank == 1:
        ctypes.string_at(0)

def test_one_rank_fails(world):
    assert world.rank == 0
    world.Barrier()

def test_bad_rank(world):
    world.Send(b"", dest=99)

def test_skip():
    pytest.skip("not today")

class Sum(unittest.TestCase):
    def test_sum(self):
        self.assertEqual(MPI.COMM_WORLD.allreduce(1), 2)
"""


def run_tests(command, *words):
    (command.folder / "conftest.py").write_text(CONFTEST)
    (command.folder / "test_all.py").write_text(TESTS)
    command("run", "test_all.py", "--mpi", MPICH, *words, status=1)
    (run,) = command.cells()[0]["runs"]
    return {test["name"]: test for test in run["tests"]}, run["launches"]


def test_each_test_has_its_own_verdict(command):
    tests, _ = run_tests(command, "--", "-k", "not deadlock")
    assert {name: test["verdict"] for name, test in tests.items()} == {
        "test_crash": "crash",
        "test_one_rank_fails": "wrong",
        "test_bad_rank": "error",
        "test_skip": "skip",
        "Sum::test_sum": "pass",
    }
    reason = tests["test_one_rank_fails"]["reason"]
    assert reason == "rank 1: AssertionError: assert 1 == 0 (test_all.py:13)"


@pytest.mark.slow
def test_a_deadlock_loses_no_other_test(command):
    tests, launches = run_tests(command, "--timeout=45", "--", "-k", "deadlock or sum")
    assert [test["verdict"] for test in tests.values()] == ["hang", "pass"]
    stacks = launches[tests["test_deadlock"]["launch"] - 1]["stacks"]
    assert "test_all.py:6" in (command.folder / "results" / stacks).read_text()


def test_a_missing_module_is_named(command):
    test = "\ndef test_it(): pass\n"
    files = {"a/test_imports.py": f"import absent{test}"}
    files |= {"b/test_configured.py": test, "b/conftest.py": "import absent"}
    files |= {"c/test_skips.py": f"import pytest; pytest.importorskip('absent'){test}"}
    write(command.folder, files)
    command("run", *(name for name in files if "/test_" in name), "--mpi", MPICH, status=1)
    assert command.verdicts(lambda cell: cell["repro"]) == {
        "test_imports": "nobuild",
        "test_configured": "nobuild",
        "test_skips": "skip",
    }
    for cell in command.cells():
        assert "absent" in cell["reason"] + str(cell["runs"][0]["tests"])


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
    rerun = shlex.split(re.findall(r"\$ \S*mpi-matrix (.*)", said)[-1])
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


@pytest.mark.parametrize("build", [pytest.param(OPENMPI, marks=pytest.mark.slow), MPICH])
def test_a_deadlock_in_one_test_of_a_suite_leaves_the_others_their_rows(command, here, build):
    shutil.copy(PROGRAMS / "endings/main.c", here)
    (here / "input.xml").write_text("<input/>")
    (here / "CMakeLists.txt").write_text("""
cmake_minimum_required(VERSION 3.16)
project(suite C)
find_package(MPI REQUIRED)
enable_testing()
add_executable(app main.c)
target_link_libraries(app MPI::MPI_C)
foreach(ending ok hang abort talk)
  add_test(NAME ${ending} COMMAND ${MPIEXEC_EXECUTABLE} -n 2 $<TARGET_FILE:app> ${ending})
endforeach()
set_tests_properties(abort PROPERTIES WILL_FAIL TRUE)
add_test(NAME alone COMMAND app segfault)
add_test(NAME plain COMMAND sh -c "echo wrong sum; false")
""")
    suite = "test -e input.xml && cmake -B build && cd build && make"
    suite += " && ctest -j3 --output-junit all.xml"
    words = ["--command", suite, "--junit=**/*.xml", "--apt=cmake", "--timeout=6"]
    said = command("run", ".", *words, "--mpi", build, status=1)
    (run,) = command.cells()[0]["runs"]
    tests = {test["name"]: test for test in run["tests"]}
    assert {name: test["verdict"] for name, test in tests.items()} == {
        "ok": "pass",
        "hang": "hang",
        "abort": "pass",
        "talk": "pass",
        "alone": "crash",
        "plain": "wrong",
    }
    assert "rank 1 in MPI_Recv (main.c:39)" in " ".join(said.split())
    hung = run["launches"][tests["hang"]["launch"] - 1]
    assert "main.c:39" in (here / "results" / hung["stacks"]).read_text()
    assert tests["plain"]["reason"] == "wrong sum"


@pytest.mark.slow
def test_a_test_that_meson_killed_is_a_hang(command, here):
    shutil.copy(PROGRAMS / "mishaps/main.c", here)
    (here / "meson.build").write_text("""project('suite')
foreach how : ['ok', 'hang']
  test(how, find_program('mpiexec'), args: ['-n', '2', '../app', how], timeout: 10)
endforeach
test('unexpected', find_program('true'), should_fail: true)
""")
    suite = "mpicc main.c -o app\nmeson setup build && meson test -C build || true"
    words = ["--command", suite, "--junit=build/meson-logs/*.xml", "--apt=meson"]
    command("run", ".", *words, "--mpi", MPICH, status=1)
    tests = {test["name"]: test for test in command.cells()[0]["runs"][0]["tests"]}
    verdicts = {name: test["verdict"] for name, test in tests.items()}
    assert verdicts == {"suite.ok": "pass", "suite.hang": "hang", "suite.unexpected": "wrong"}
    assert "MPI_Recv" in tests["suite.hang"]["reason"]
