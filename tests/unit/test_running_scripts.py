"""Scripts in the real runner, on this machine. The launcher is a stand-in, and ranks use no MPI."""

import sys
from dataclasses import replace

import pytest

from matrix.core.model.cell import Options
from matrix.core.model.reproducer import Reproducer, Variant
from matrix.core.model.tree import tree_of
from matrix.core.protocol.diagnosis import Cause, Limit
from matrix.engines import connect
from matrix.lab.plan import plan_cell
from tests.builders import INSTALLATION, a_cell

pytestmark = [
    pytest.mark.needs("gcc"),
    pytest.mark.skipif(sys.platform != "linux", reason="the runner needs Linux"),
]
LAUNCHER = """#!/bin/bash
[ "$1" = --version ] && exec echo stand-in 1.0
count=$2; shift 2
for rank in $(seq 0 $((count - 1))); do PMI_RANK=$rank "$@" & ranks+=($!); done
for rank in "${ranks[@]}"; do wait "$rank" || status=$?; done
exit "${status:-0}"
"""
SECOND_FAILS = "mpiexec -n 2 sh -c 'exit $((PMI_RANK * 3))'"
JUNIT = "echo '<testsuite><testcase name=\"one\"/></testsuite>'"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Gives a function from a script to its report. One runner serves all the tests."""
    prefix = tmp_path_factory.mktemp("mpi")
    (prefix / "bin").mkdir()
    for name, text in {"mpiexec": LAUNCHER, "mpicc": '#!/bin/sh\nexec gcc "$@"\n'}.items():
        (prefix / "bin" / name).write_text(text)
        (prefix / "bin" / name).chmod(0o755)
    installation = replace(INSTALLATION, prefix=str(prefix), image="")
    sessions, binaries = [], {}

    def report_of(script, files=None, **options):
        project = Reproducer("project", "project", "", tree_of(files or {}), {"": Variant("")})
        cell = replace(a_cell(), reproducer=project, options=Options(command=script, **options))
        plan = plan_cell(cell, engine.host, lambda _: installation)
        if not sessions:
            sessions.append(engine.open(plan.session))
        sessions[0].send_tree(cell.reproducer.files)
        reply = sessions[0].run(plan.job | {"probes": [], "binaries": binaries})
        binaries.update(reply.learned.binaries)
        if not reply.reusable:
            sessions.pop().close()
        return reply.report

    with connect("local") as engine:
        yield report_of


def verdicts(report):
    return [launch.diagnosis.verdict for launch in report.launches]


def printed(report):
    return report.outputs[0].output


def test_a_launch_has_its_ranks_and_the_scripts_folder_variables_and_pipes(run):
    script = "export A=b; mpirun -np 3 sh -c 'echo $PMI_RANK$A$(ls)' | sort | xargs"
    report = run(script, {"notes": b""})
    assert printed(report).splitlines()[-1] == "0bnotes 1bnotes 2bnotes"
    assert (report.verdict, verdicts(report)) == ("pass", ["pass"])
    assert report.launches[0].typed.startswith("mpirun -np 3 sh -c")
    assert "no rank called MPI_Init, so only the launcher was tested" in report.warnings


def test_the_first_failed_launch_decides_though_the_script_goes_on(run):
    report = run(f"mpiexec -n 1 true; {SECOND_FAILS}; echo status $?; mpiexec -n 1 false; true")
    assert verdicts(report) == ["pass", "wrong", "wrong"]
    assert (report.diagnosis.launch, report.diagnosis.rank, report.diagnosis.status) == (2, 1, 3)
    assert "status 3\n" in printed(report)


@pytest.mark.parametrize("launcher", ["$MPI_MATRIX_PREFIX/bin/mpiexec", "sudo /absent/bin/mpirun"])
def test_a_launcher_in_any_folder_is_watched(run, launcher):
    report = run(f"set -e; module load mpi; {SECOND_FAILS.replace('mpiexec', launcher)} || true")
    assert (verdicts(report), report.diagnosis.rank) == (["wrong"], 1)


def test_a_question_to_the_launcher_is_no_launch(run):
    report = run("mpiexec --allow-run-as-root --version")
    assert (printed(report), report.launches, report.verdict) == ("stand-in 1.0\n", (), "broken")


@pytest.mark.parametrize(
    ("words", "verdict", "status"),
    [("./absent", "nobuild", 127), ("--mca pml ob1 true", "skip", 77), ("-n 2", "broken", 1)],
)
def test_a_refused_launch_is_recorded_and_the_script_is_told(run, words, verdict, status):
    report = run(f"mpiexec {words}; echo status $?")
    assert (report.verdict, verdicts(report)) == (verdict, [verdict])
    assert printed(report).endswith(f"\nstatus {status}\n")


def test_a_launch_that_runs_out_of_its_own_time_is_ended_and_the_script_goes_on(run):
    report = run("MPIEXEC_TIMEOUT=1 mpiexec -n 1 sleep 60; echo status $?; mpiexec -n 1 true")
    assert (verdicts(report), report.diagnosis.timeout) == (["hang", "pass"], 1)
    assert "status 124\n" in printed(report)


def test_a_launch_that_begins_after_the_script_has_ended_counts(run):
    report = run(f"mpiexec -n 1 true; (sleep 0.5; {SECOND_FAILS}) &")
    assert (report.verdict, verdicts(report)) == ("wrong", ["pass", "wrong"])


def test_what_might_still_launch_when_we_stop_waiting_costs_the_pass(run):
    report = run("mpiexec -n 1 true; (sleep 60; mpiexec -n 1 true) &", timeout=2.5)
    assert (report.verdict, verdicts(report)) == ("broken", ["pass"])
    assert "was left in the background and might launch" in report.reason


def test_the_commands_own_limit_is_ours_and_no_hang(run):
    found = run("sleep 60", command_timeout=0.2).diagnosis
    assert (found.kind, found.limit, found.verdict) == (Cause.LIMIT, Limit.TIME, "broken")


def test_only_a_junit_file_of_this_run_counts(run):
    stale = {"old.xml": b'<testsuite><testcase name="stale"/></testsuite>'}
    report = run("mpiexec -n 1 true", stale, junit="*.xml")
    assert (report.verdict, report.tests) == ("broken", ())
    report = run(f"mpiexec -n 1 true; {JUNIT} > new.xml", stale, junit="*.xml")
    assert (report.verdict, [test.name for test in report.tests]) == ("pass", ["one"])
