"""What `run-tests` makes of a suite, under a launcher that only starts processes."""

import json
import os
import runpy
import subprocess
import sys

import pytest

from matrix.core.model.build import MPI_WHEELS
from matrix.core.paths import CONTAINERS
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.reason import reason_for
from matrix.runner.judge.script import JunitError, cases_in, judge_tests
from tests.unit.test_projects import write
from tests.unit.test_script_verdicts import PASSES, PATTERNS, judged_tests, told

MPIEXEC = """#!/bin/bash
echo {} > "$(mktemp -d "$LAUNCHES/XXXXXX")/launch.json"
n=$2; shift 2; while [ "$1" = -x ]; do shift 2; done
for rank in $(seq 0 $((n - 1))); do MPI_MATRIX_RANK=$rank "$@" & ranks="$ranks $!"; done
for each in $ranks; do wait $each || status=$?; done; exit ${status:-0}
"""
IMPORTS = "import functools, os, subprocess, sys, types, pytest\n"
FAILS_ON_RANK_1 = "def test_a(): assert os.environ.get('MPI_MATRIX_RANK') != '1'\n"
LAUNCH = "subprocess.run(['mpiexec', '-n', '1', 'true'])"
MPI4PY = "world = type('Comm', (), {'__module__': 'mpi4py.MPI'})()\n"
MPI4PY += "sys.modules['mpi4py.MPI'] = types.SimpleNamespace(COMM_WORLD=world,"
MPI4PY += " Is_initialized=bool, Is_finalized=bool)\n"


@pytest.fixture
def run(tmp_path):
    def rows(files, *words):
        home, work = tmp_path / "home", tmp_path / "work"
        write(home, {"mpiexec": MPIEXEC, "context.json": json.dumps({"launches": f"{home}/all"})})
        (home / "mpiexec").chmod(0o755)
        (home / "all").mkdir()
        write(work, {name: IMPORTS + text for name, text in files.items()})
        variables = {"PATH": f"{home}:{os.environ['PATH']}", "LAUNCHES": f"{home}/all"}
        variables |= {"MPI_MATRIX_RANKS": "2", "MPI_MATRIX_ANNOUNCER": f"{home}/announcer"}
        variables |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, CONTAINERS / "tools/run_tests.py", *words]
        subprocess.run(command, cwd=work, env=variables, check=False)
        tests = judge_tests(cases_in(work / "run-tests.xml"), {}, PATTERNS)
        return {test.name.rpartition("::")[2]: test.diagnosis for test in tests}

    return rows


def verdicts(rows):
    return {name: each.verdict for name, each in rows.items()}


@pytest.mark.parametrize(
    ("line", "launches"),
    [
        ("command -v mpirun >/dev/null", False),
        ("which mpiexec mpirun srun", False),
        ("echo 'no; mpiexec was found'", False),
        ("env | grep mpirun -c", False),
        ("mpirun >/dev/null 2>&1 && echo yes", False),
        ("mpiexec --oversubscribe --version | head -n 1", False),
        ("mpirun --help all", False),
        ("/usr/bin/mpiexec.hydra -n 2 ./a --version", True),
        ("cd a&&A='b c' timeout -s KILL 9 mpirun ./a", True),
        ("cd a # it's there\nif ! srun ./a; then exit 1; fi", True),
        ("bash -ec 'echo $(mpiexec ./a)'", True),
        ('said="$(mpiexec ./a)"', True),
    ],
)
def test_a_launch_is_a_launcher_that_is_given_a_program(line, launches):
    tool = runpy.run_path(str(CONTAINERS / "tools/run_suite/launches.py"))
    assert tool["is_a_launch"](["/bin/sh", "-c", line]) == launches


@pytest.mark.parametrize(
    ("probe", "verdict"),
    [
        ("os.system('command -v mpirun >/dev/null')", "wrong"),
        ("os.system('false && mpiexec -n 1 true')", "broken"),
        (LAUNCH, "broken"),
    ],
)
def test_a_look_for_the_launcher_hides_no_failure_of_a_rank(run, probe, verdict):
    conftest = f"{MPI4PY}@pytest.fixture(autouse=True)\ndef has_mpi(): {probe}"
    rows = run({"conftest.py": conftest, "test_a.py": FAILS_ON_RANK_1})
    assert verdicts(rows) == {"test_a": verdict}


def test_tests_may_share_a_launch(run):
    tests = f"""{MPI4PY}
@pytest.fixture(scope="session")
def job(): {LAUNCH}
@pytest.fixture
def output(job): pass
@functools.cache
def once(): {LAUNCH}
def test_a(job): pass
def test_b(output): pass
def test_c(): once()
def test_d(): once()
def test_e(): {LAUNCH}; import absent
"""
    rows = run({"test_a.py": tests})
    assert list(verdicts(rows).values()) == [*["pass"] * 4, "nobuild"]
    assert rows["test_e"] == Diagnosis(Cause.MISSING_MODULE, "absent")


def test_what_pytest_passes_over_has_a_row(run):
    files = {"sub/conftest.py": "pytest.importorskip('absent')", "sub/test_b.py": FAILS_ON_RANK_1}
    files["test_halo.py"] = "def main(): assert 0\nif __name__ == '__main__': main()"
    files["test_a.py"] = "def test_a(): pass\nif __name__ == '__main__': test_a()"
    rows = run(files | {"test_utils.py": ""})
    assert verdicts(rows) == {"test_a": "pass", "sub": "skip", "test_halo.py": "skip"}
    assert "'absent'" in rows["sub"].message and "as a program" in rows["test_halo.py"].message


def test_a_first_conftest_that_skips_is_named(run):
    with pytest.raises(JunitError, match=r"conftest.py skips them all: .*'absent'"):
        run({"conftest.py": "pytest.importorskip('absent')", "test_a.py": FAILS_ON_RANK_1})


def test_a_missing_plugin_is_no_failure(run):
    tests = "def test_a(mocker): pass\nasync def test_b(): pass\ndef test_c(odd): pass\n"
    marked = "@pytest.mark.timeout(1)\ndef test_e(): pass"
    rows = run({"test_a.py": f"{tests}def test_d(): pass", "test_b.py": marked}, "--strict-markers")
    assert verdicts(rows).pop("test_d") == "pass"
    assert {n: reason_for(e).partition("--pip")[2] for n, e in rows.items() if n != "test_d"} == {
        "test_a": " pytest-mock",
        "test_b": " pytest-asyncio",
        "test_c": "",
        "test_b.py": " pytest-timeout",
    }
    assert list(verdicts(rows).values()).count("broken") == 4


def test_a_cell_with_a_test_that_we_could_not_run_is_no_pass(tmp_path):
    unrun = '<testcase name="b" nodeid="b"><error message="add --pip x"/></testcase>'
    said = told(0, "pass", judged_tests(tmp_path, PASSES + unrun))
    assert said.startswith("broken: ") and "--pip x" in said


def test_the_cell_and_the_host_know_the_same_mpi_wheels(monkeypatch):
    monkeypatch.syspath_prepend(CONTAINERS / "tools")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert runpy.run_module("run_suite.install")["MPI_WHEELS"] == MPI_WHEELS
