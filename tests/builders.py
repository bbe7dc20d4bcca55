"""Cells and results for tests that run nothing."""

from dataclasses import replace

from matrix.core.model.answers import BundleAnswer
from matrix.core.model.cell import Cell, Options
from matrix.core.model.host import GIB, Host
from matrix.core.model.image import Installation, Toolchain
from matrix.core.model.reproducer import Reproducer, Variant
from matrix.core.model.result import LaunchResult, Provenance, Result, Run, StoredSource, SuiteTest
from matrix.core.model.tree import tree_of
from matrix.core.protocol.diagnosis import (
    Blame,
    Cause,
    Checked,
    Diagnosis,
    Finding,
    Severity,
    Verdict,
    opaque_diagnosis,
    overall,
)
from matrix.core.protocol.reason import reason_for
from matrix.engines.docker import DockerEngine
from matrix.inputs.builds import catalogue
from matrix.lab.plan import plan_cell
from matrix.reports.view import View

HOST = Host("docker", "linux/amd64", "6.1", 2, 16 * GIB, "test", DockerEngine.abilities)
INSTALLATION = Installation("key", "/opt/mpi", Toolchain(), ("mpich=5.0.2=h0",), "image:1")
BUILDS = {build.id: build for build in catalogue()}
HOSTILE = (
    "\x1b[2J\x00\x07\x9b\u202e\udcff\uffff ]]> </script><script>hacked=1</script> ` | *a*"
    " [b](c) \\|\n"
    "```\n# heading\n````\n</details><img src=x onerror='hacked=1'> {{ 7 * 7 }}"
)


def a_cell(mpi="mpich-5.0.2", env="single", ranks=2, source="bug.c", content=b"", **fields):
    reproducer = Reproducer("bug", "bug", source, tree_of({source: content}), {"": Variant(source)})
    return Cell(reproducer, BUILDS[mpi], env, ranks, environment_is_named=True, **fields)


def a_plan(cell, host=HOST):
    return plan_cell(cell, host, lambda request: INSTALLATION)


def a_run(verdict, seconds, log, reason="", diagnosis=None, **fields):
    diagnosis = diagnosis or opaque_diagnosis(Verdict(verdict), reason)
    return Run(Verdict(verdict), seconds, log, reason, diagnosis=diagnosis, **fields)


def a_result(
    verdict="pass",
    mpi="mpich-5.0.2",
    repro="bug",
    env="single",
    reason="",
    diagnosis=None,
    **fields,
):
    """Without a diagnosis, the result is like one that the first release stored."""
    if diagnosis:
        verdict, reason = diagnosis.verdict, reason_for(diagnosis)
    verdict, name = Verdict(verdict), f"{repro}/{mpi}/{env}/n2"
    plain = {
        "settings": {},
        "expected": Verdict.PASS,
        "runs": (a_run(verdict, 1.0, f"cells/{name}/run-1.log", reason, diagnosis),),
        "source": StoredSource(repro, "d1", "sources/d1/bug.c"),
    }
    return Result(
        name,
        repro,
        mpi,
        env,
        2,
        verdict=verdict,
        reason=reason,
        image="",
        build=BUILDS[mpi],
        **plain | fields,
    )


def a_suite(mpi, *runs, **fields):
    """Each run maps tests to their verdicts. Each test has a launch, with stacks if it failed."""
    made = tuple(_suite_run(f"{mpi}-{number}", tests) for number, tests in enumerate(runs, 1))
    verdict = overall([run.verdict for run in made])
    reason = next(run.reason for run in made if run.verdict is verdict)
    plain = {"runs": made, "repeat": len(made), "provenance": Provenance(command="make check")}
    return a_result(verdict, mpi, "suite", reason=reason, **plain | fields)


def _suite_run(stem, verdicts):
    launches, tests, diagnosis = [], [], Diagnosis(Cause.PASSED)
    for number, (name, word) in enumerate(verdicts.items(), 1):
        verdict = Verdict(word)
        reason = "" if verdict is Verdict.PASS else f"why {name}"
        stacks = f"{stem}.launch-{number}.stacks" if verdict.is_failure else None
        launches.append(LaunchResult(f"mpiexec -n 3 {name}", verdict, reason, stacks=stacks))
        tests.append(SuiteTest(name, verdict, reason, launch=number))
        if verdict.is_failure and not diagnosis.test:
            cause = Cause.SIGNAL if verdict is Verdict.CRASH else Cause.TEST_FAILED
            diagnosis = Diagnosis(cause, "it failed", launch=number, test=name)
    return Run(
        diagnosis.verdict,
        1.0,
        f"{stem}.log",
        reason_for(diagnosis),
        diagnosis=diagnosis,
        launches=tuple(launches),
        tests=tuple(tests),
    )


def hostile_suite():
    results = [
        a_suite("mpich-4.3.2", {HOSTILE: "wrong"}),
        a_suite("mpich-5.0.2", {HOSTILE: "pass"}),
    ]
    return View(results, lambda name: HOSTILE, lambda result: HOSTILE)


def hostile_view():
    options = Options(variables={"V": HOSTILE}, args=(HOSTILE,))
    result = a_result("wrong", reason=HOSTILE, options=options, expected_reason=HOSTILE)
    source = replace(result.source, title=HOSTILE, upstream="javascript:hacked=1")
    runs = (replace(result.runs[0], stacks="stacks"),)
    hostile = replace(result, source=source, runs=runs, warnings=(HOSTILE,))
    return View([hostile], lambda name: HOSTILE, lambda result: HOSTILE)


def a_finding(severity=Severity.ERROR, blame=Blame.PROGRAM, location="bug.c:8"):
    return Finding("deadlock", severity, blame, 0, location, "rank 0 waits", "mpi", ranks=(0,))


def a_checked_result(checker, *findings, **fields):
    diagnosis = Diagnosis(Cause.FINDING if findings else Cause.PASSED)
    result = a_result(diagnosis=diagnosis, settings={"check": checker}, **fields)
    run = replace(result.runs[0], checked=Checked(checker, findings))
    return replace(result, runs=(run,), findings=findings)


def a_bundle(verdict="wrong"):
    commands = {"command": "docker run --rm tag", "shell": "docker run -it tag shell"}
    return BundleAnswer(
        repro="bug", image="tag", verdict=verdict, context="bundles/tag", **commands
    )
