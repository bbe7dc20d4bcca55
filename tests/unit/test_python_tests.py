"""Which bare Python files are run as tests, and what comes along with them."""

from dataclasses import replace

import pytest

from matrix.core.errors import UnavailableError
from matrix.inputs.python_tests import PYTEST, only_defines_tests
from matrix.inputs.reproducers import load_reproducer
from matrix.lab.plan import check_available
from tests.builders import BUILDS, HOST
from tests.unit.test_attachments import pack, project_files
from tests.unit.test_projects import cells_of

TEST = "def test_sum():\n  pass\n"
CASE = "import unittest\nclass Sum(unittest.TestCase):\n  def test(self): pass\n"


@pytest.mark.parametrize(
    ("name", "source", "is_tests"),
    [
        ("a.py", TEST, True),
        ("a.py", CASE, True),
        ("a.py", "class TestSum:\n  def test_one(self): pass", True),
        ("a.py", f"def cases(): return [1]\nCASES = cases()\n{TEST}", True),
        ("test_a.py", f"sys.path.insert(0, '.')\n{TEST}", True),
        ("a.py", f"{TEST}comm.Bcast(data)", False),
        ("a.py", f"{TEST}comm.Barrier()\nprint('done')", True),
        ("a.py", f"{TEST}if __name__ == '__main__':\n  print('use pytest')", True),
        ("test_a.py", f"{TEST}test_sum()", False),
        ("test_a.py", f"{TEST}def go(): test_sum()\nsys.exit(go())", False),
        ("test_a.py", f"{CASE}unittest.main()", False),
        ("test_a.py", f"{TEST}if __name__ == '__main__':\n  runner.go()", False),
        ("test_a.py", f"def go(): pass\n@registered\n{TEST}go()", False),
        ("test_a.py", "class Tester:\n  pass", False),
        ("test_a.py", "def test_sum(", False),
    ],
)
def test_a_file_that_runs_by_itself_stays_a_program(name, source, is_tests):
    assert only_defines_tests(name, source.encode()) == is_tests


def test_the_project_has_only_what_the_tests_need(here):
    files = {
        "conftest.py": "",
        "top/conftest.py": "",
        "top/pyproject.toml": "",
        "top/tests/conftest.py": "import fixtures",
        "top/tests/fixtures.py": "",
        "top/tests/helper.py": "",
        "top/tests/test_other.py": TEST,
        "top/tests/test_sum.py": f"import helper\n{TEST}",
    }
    for name, text in files.items():
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(text)
    loaded = load_reproducer(str(here / "top/tests/test_sum.py"))
    own = {f"tests/{name}.py" for name in ("conftest", "fixtures", "helper", "test_sum")}
    assert project_files(loaded).keys() == {"conftest.py", "repro.toml", *own}
    assert (loaded.name, loaded.origin) == ("test_sum", str(here / "top/tests/test_sum.py"))
    assert (loaded.command, loaded.pip) == ("run-tests ./tests/test_sum.py", (PYTEST,))


def test_tests_in_an_archive_run_among_its_files(here):
    archive = pack(here / "bug.zip", {"test_sum.py": TEST, "conftest.py": "", "deck": ""})
    loaded = load_reproducer(str(archive))
    assert loaded.command == "run-tests ./test_sum.py" and "deck" in project_files(loaded)


def test_a_pytest_variant_stands_beside_a_program(here):
    (here / "test_sum.py").write_text(TEST)
    (here / "main.c").write_text("int main;")
    variants = '[variant.tests]\nargs = "-k sum"\n[variant.control]\nsource = "main.c"\n'
    (here / "repro.toml").write_text(f'source = "test_sum.py"\n{variants}')
    tests, control = cells_of(here)
    assert (tests.command, tests.pip) == ("run-tests ./test_sum.py -k sum", (PYTEST,))
    assert (control.command, control.pip) == ("", ())


def test_a_pytest_file_takes_a_limit_for_all_its_launches(here):
    (here / "test_sum.py").write_text(TEST)
    (here / "repro.toml").write_text('source = "test_sum.py"\ncommand_timeout = 9')
    assert cells_of(here)[0].command_timeout == 9


def test_a_build_with_no_python_skips_a_pytest_file(here):
    (here / "test_sum.py").write_text(TEST)
    (cell,) = cells_of(here / "test_sum.py")
    with pytest.raises(UnavailableError, match="no support for python"):
        check_available(replace(cell, build=BUILDS["lam-7.1.4-debian12"]), HOST)
