"""Python packages and folders of tests, which run with no command."""

import pytest

from tests.command import MPICH, OPENMPI
from tests.unit.test_projects import write

pytestmark = pytest.mark.docker
WORLD = "import pytest\nfrom mpi4py import MPI\nworld = MPI.COMM_WORLD\n"
ONE_RANK_FAILS = f"""{WORLD}
def test_fine():
    assert world.allreduce(1) == world.size

def test_fails_on_rank_1():
    world.isend("stray", 1 - world.rank)
    assert world.rank != 1, "the reason"
    world.Barrier()

def test_next():
    assert world.sendrecv("fresh", 1 - world.rank) == "fresh"
"""
NAMES = f"""{WORLD}
import os, random, tempfile

@pytest.mark.parametrize("n", range(200))
def test_many(n):
    assert world.allgather(n) == [n, n]

@pytest.mark.parametrize("word", list({{"one", "two", "three", "four", "five"}}))
def test_words(word):
    assert world.bcast(word) == word

@pytest.mark.parametrize("kind", {{random.Random, os.PathLike, MPI.Op, MPI.Win}})
def test_types(kind):
    assert world.bcast(kind) is kind

@pytest.mark.parametrize("thing", [object(), object(), tempfile.mkdtemp(), os.getcwd()], ids=str)
def test_things(thing):
    pass

@pytest.mark.parametrize("number", [random.random(), random.random()])
def test_random(number):
    pass
"""
OTHER_KINDS = f"""{WORLD}
import atexit, subprocess, sys, unittest

def test_launches_itself():
    program = "from mpi4py import MPI; assert MPI.COMM_WORLD.size == 3"
    subprocess.run(["mpiexec", "-n", "3", sys.executable, "-c", program], check=True)

def test_its_launch_crashes():
    program = "from mpi4py import MPI; import ctypes; ctypes.string_at(0)"
    subprocess.run(["mpiexec", sys.executable, "-c", program], check=True, capture_output=True)

def test_only_seems_to_launch():
    subprocess.run("false && mpiexec ./a", shell=True)

def test_needs_a_plugin(mocker):
    pass

def test_needs_a_package():
    import absent

@pytest.mark.xfail(strict=True)
def test_must_fail():
    pass

def test_serves_until_the_other_exits():
    if world.rank == 0:
        atexit.register(world.send, "stop", 1)
    else:
        assert world.recv() == "stop"

def test_finalizes():
    MPI.Finalize()

class Case(unittest.TestCase):
    def tearDown(self):
        world.Barrier()

    def test_fails_on_rank_0(self):
        self.assertEqual(world.rank, 1)
        world.bcast(1)
"""
PYPROJECT = """
[build-system]
requires = ["setuptools>=64", "setuptools_scm"]

[project]
name = "halo"
dynamic = ["version"]
dependencies = ["mpi4py", "openmpi"]

[dependency-groups]
test = ["pytest-mpi", "pytest-cov"]

[tool.setuptools]
ext-modules = [{ name = "halo._size", sources = ["src/halo/size.c"] }]

[tool.setuptools_scm]

[tool.pytest.ini_options]
testpaths = ["checks"]
addopts = "--strict-markers -m 'not slow' --cov halo --cov-fail-under 100"
markers = ["slow"]
"""
EXTENSION = """
#include <Python.h>
#include <mpi.h>
static PyObject *size(PyObject *self, PyObject *none)
{
    int count;
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    return PyLong_FromLong(count);
}
static PyMethodDef methods[] = {{"size", size, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_size", 0, -1, methods};
PyMODINIT_FUNC PyInit__size(void) { return PyModule_Create(&module); }
"""
PACKAGE = {
    "pyproject.toml": PYPROJECT,
    "src/halo/__init__.py": "from mpi4py import MPI\nfrom halo._size import size",
    "src/halo/size.c": EXTENSION,
    "elsewhere/test_not_in_testpaths.py": "def test_it(): assert False",
    "checks/test_size.py": """
import importlib.metadata, pytest, halo

@pytest.mark.mpi
def test_size():
    assert (halo.size(), importlib.metadata.version("halo")) == (2, "0.0.1")

@pytest.mark.slow
def test_left_out():
    assert False
""",
}


def by_name(cell):
    return {test["name"]: test for test in cell["runs"][0]["tests"]}


def verdicts_in(cell):
    return {name: test["verdict"] for name, test in by_name(cell).items()}


@pytest.mark.parametrize("mpi", [MPICH, pytest.param(OPENMPI, marks=pytest.mark.slow)])
def test_a_folder_of_tests_shares_launches_and_keeps_its_failures_apart(command, mpi):
    files = {"test_a.py": ONE_RANK_FAILS, "test_b.py": NAMES, "test_c.py": OTHER_KINDS}
    files |= {"test_d.py": "import absent", "testold.py": OTHER_KINDS.replace("def test_", "def _")}
    files["testold.py"] += "    def test_found(self): pass\n"
    files |= {"sub/conftest.py": "import absent", "sub/test_e.py": ONE_RANK_FAILS}
    write(command.folder / "tests", files)
    command("run", "tests", "--mpi", mpi, status=3)
    (cell,) = command.cells()
    tests, verdicts = by_name(cell), verdicts_in(cell)
    assert {name: verdict for name, verdict in verdicts.items() if verdict != "pass"} == {
        "test_a.py::test_fails_on_rank_1": "wrong",
        "test_c.py::test_its_launch_crashes": "crash",
        "test_c.py::test_only_seems_to_launch": "broken",
        "test_c.py::test_needs_a_plugin": "broken",
        "test_c.py::test_needs_a_package": "nobuild",
        "test_c.py::test_must_fail": "wrong",
        "test_c.py::Case::test_fails_on_rank_0": "wrong",
        "test_d.py": "nobuild",
        "sub": "nobuild",
    }
    assert len(tests) == 230 and len(cell["runs"][0]["launches"]) <= 16
    assert [n.partition("::")[2] for n in tests if "things" in n or "random" in n] == [
        "test_things[<object object at 0x...>]",
        "test_things[<object object at 0x...>]#1",
        "test_things[TMP/tmp...]",
        "test_things[.]",
        "test_random[#0]",
        "test_random[#1]",
    ]
    assert tests["test_a.py::test_fails_on_rank_1"]["traceback"].startswith("rank 1:\n")
    page = (command.folder / "results/grid.html").read_text()
    for shown in (command("report", "--format=junit"), page):
        assert "self.assertEqual(world.rank, 1)" in shown
    assert "Failed test 1" in command("show", cell["id"])


def test_what_pytest_cannot_run_is_no_failure_of_the_mpi(command):
    write(command.folder, {"test_a.py": ONE_RANK_FAILS, "pytest.ini": "[pytest]\naddopts = --mpl"})
    command("run", ".", "--mpi", MPICH, status=3)
    assert "unrecognized arguments: --mpl; if a plugin" in command.cells()[0]["reason"]


@pytest.mark.slow
def test_ranks_may_serve_the_one_that_tests(command):
    serves = "import os\nwhile world.rank and world.recv(): world.send(1, 0)\n"
    serves += "if world.rank: MPI.Finalize(); os._exit(0)\n"
    serves += "def pytest_unconfigure(): world.send(False, 1)\n"
    tests = (
        "def test_a(): assert world.sendrecv(True, 1)\ndef test_b(): assert world.sendrecv(0.5, 1)"
    )
    write(command.folder, {"conftest.py": WORLD + serves, "test_a.py": WORLD + tests})
    command("run", ".", "--mpi", MPICH)
    assert list(verdicts_in(command.cells()[0]).values()) == ["pass", "pass"]


@pytest.mark.slow
def test_each_test_has_the_time_limit_to_itself(command):
    naps = (
        "@pytest.mark.parametrize('n', range(10))\ndef test_nap(n): __import__('time').sleep(3)\n"
    )
    hangs = "def test_hangs():\n  if world.rank: world.recv()\ndef test_last(): world.bcast(1)\n"
    write(command.folder, {"test_a.py": WORLD + naps + hangs})
    command("run", ".", "--mpi", MPICH, "--timeout=20", status=1)
    tests = by_name(command.cells()[0])
    assert [test["verdict"] for test in tests.values()] == [*["pass"] * 10, "hang", "pass"]
    assert "test_a.py:7" in tests["test_a.py::test_hangs"]["reason"]


def test_a_package_is_built_with_the_cells_mpi_and_tested_as_it_says(command):
    write(command.folder, PACKAGE)
    command("run", ".", "checks/test_size.py", "--mpi", MPICH)
    assert sorted(map(verdicts_in, command.cells()), key=str) == [
        {"checks/test_size.py::test_size": "pass"},
        {"test_size": "pass"},
    ]
    launch = "mpiexec python -c 'import halo; assert halo.size() == 2'"
    command("run", ".", "--mpi", MPICH, "--command", f"CC=mpicc pip install -e . && {launch}")
    said = command("run", ".", "--mpi", MPICH, "--command", launch, status=1)
    assert "project's own" in " ".join(said.split())
    logs = (command.folder / "results").rglob("*.log")
    assert "--pip halo" not in said + "".join(log.read_text() for log in logs)
    write(command.folder, {"src/halo/size.c": EXTENSION.replace("int count", "no_type count")})
    said = command("run", ".", "--mpi", MPICH, status=1)
    assert "nobuild" in said and "size.c:6" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    "backend", ["hatchling.build", "flit_core.buildapi", "poetry.core.masonry.api"]
)
def test_other_back_ends_install_on_two_nodes(command, backend):
    tool = backend.replace("poetry.", "poetry-").partition(".")[0]
    text = f'[build-system]\nrequires = ["{tool}"]\nbuild-backend = "{backend}"\n'
    text += '[project]\nname = "halo"\nversion = "1"\ndescription = ""\n'
    tests = f"{WORLD}import halo\ndef test_it(tmp_path):\n"
    tests += "  assert world.allreduce(halo.ONE) == 2 and world.bcast(tmp_path).exists()"
    files = {"pyproject.toml": text, "src/halo/__init__.py": "ONE = 1", "tests/test_a.py": tests}
    write(command.folder, files)
    command("run", "tests", "--mpi", OPENMPI, "--env", "two-node")
    assert verdicts_in(command.cells()[0]) == {"tests/test_a.py::test_it": "pass"}


@pytest.mark.slow
def test_a_parallel_marker_chooses_the_number_of_ranks(command):
    tests = f"{WORLD}@pytest.mark.parallel([1, 3])\ndef test_it(request):\n"
    tests += "  assert f'={world.size}]' in request.node.name\n"
    tests += "def test_serial(): assert world.size == 1\n"
    write(command.folder, {"test_a.py": tests, "requirements-test.txt": "mpi-pytest"})
    command("run", ".", "--mpi", MPICH)
    assert list(verdicts_in(command.cells()[0]).values()) == ["pass"] * 3


def test_a_launched_pytest_keeps_the_assertion_that_it_hangs_after(command):
    write(command.folder, {"test_a.py": ONE_RANK_FAILS.replace("isend", "iprobe #")})
    launch = "mpiexec python -m pytest --junitxml='junit-$MPI_MATRIX_RANK.xml'"
    words = ["--pip=pytest", "--junit=junit-*.xml", "--timeout=20", "--command", launch]
    command("run", ".", "--mpi", MPICH, *words, status=1)
    (cell,) = command.cells()
    test = by_name(cell)["test_a.test_fails_on_rank_1"]
    assert (cell["verdict"], test["reason"]) == ("hang", "AssertionError: the reason")
    assert "rank 1 failed" in test["traceback"]
