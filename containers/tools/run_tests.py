"""Runs each test of a pytest or unittest file in a launch of its own, and writes JUnit.

usage: run-tests FILE [PYTEST'S OPTIONS]

So one test's deadlock or crash loses no other. The ranks run this file too, as pytest's plugin.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import time
import traceback
from pathlib import Path
from xml.etree import ElementTree

JUNIT = "run-tests.xml"
NOTES = Path(".run-tests").absolute()  # a file for each rank, in the folder that all nodes share
COLLECT, RUN = "--collect", "--run"
OUTPUT_BYTES = 64 * 1024
NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def cached_pytest():
    """Where pytest was installed with no bytecode, each rank of each launch would compile it."""
    found = importlib.util.find_spec("pytest")
    if found and not os.path.exists(found.cached):
        sys.pycache_prefix, sys.dont_write_bytecode = f"{NOTES}-bytecode", False
    import pytest

    return pytest


def run_all(arguments):
    cached_pytest()
    # Importing the file may need all ranks, and its tests may depend on their number.
    status, _, notes = launch([COLLECT, *arguments])
    if status or not notes:
        return status or 1
    first = notes[min(notes)]
    suite = ElementTree.Element("testsuite", name=arguments[0])
    for index, name in enumerate(first["tests"]):
        print(f"--- {name}", flush=True)
        began = time.monotonic()
        status, output, notes = launch([RUN, str(index), name, *arguments])
        add_case(suite, name, *outcome_of(status, notes), output, time.monotonic() - began)
    if not first["tests"]:
        add_case(suite, arguments[0], "skipped", first["message"] or "pytest selected no test")
    return 1 if suite.find("testcase/failure") is not None else 0


def launch(words):
    """Return the launch's status, the end of its output, and the ranks' notes by their ranks."""
    shutil.rmtree(NOTES, ignore_errors=True)
    NOTES.mkdir()
    python = "python3" if "MPI_MATRIX_STARTER" in os.environ else sys.executable
    command = ["mpiexec", "-n", os.environ["MPI_MATRIX_RANKS"], python, __file__, *words]
    output = b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        while piece := process.stdout.read1():
            sys.stdout.buffer.write(piece)
            sys.stdout.flush()
            output = (output + piece)[-OUTPUT_BYTES:]
    notes = {int(path.stem): json.loads(path.read_text()) for path in NOTES.glob("*.json")}
    return process.returncode, output.decode(errors="replace"), notes


def outcome_of(status, notes):
    """Return the element that marks the test in JUnit, or nothing for a pass, and a message."""
    for rank, note in sorted(notes.items()):
        if note["outcome"] == "failed":
            return "failure", f"rank {rank}: {note['message']}"
    if status:
        return "failure", f"mpiexec exited {status}"
    for rank in range(int(os.environ["MPI_MATRIX_RANKS"])):
        if rank not in notes or not notes[rank]["outcome"]:
            return "failure", f"rank {rank} exited before the test's end"
    if all(note["outcome"] == "skipped" for note in notes.values()):
        return "skipped", notes[0]["message"]
    return "", ""


def add_case(suite, name, mark, message, output="", seconds=0.0):
    """Add a test and write the file, which then has it even if the command runs out of time."""
    short = NOT_XML.sub("?", name.partition("::")[2] or name)
    case = ElementTree.SubElement(suite, "testcase", name=short, time=f"{seconds:.3f}")
    if mark:
        ElementTree.SubElement(case, mark, message=NOT_XML.sub("?", message))
    ElementTree.SubElement(case, "system-out").text = NOT_XML.sub("?", output)
    ElementTree.ElementTree(suite).write(JUNIT, "utf-8", xml_declaration=True)


def summary_of(error):
    return "".join(traceback.format_exception_only(error)).strip()[:1000]


class Rank:
    """This plugin lists the tests, or runs one, and notes what came of it."""

    def __init__(self, index=None, name=""):
        self.index, self.name = index, name
        self.note = {"tests": [], "outcome": "", "message": ""}

    def run(self, arguments):
        pytest = cached_pytest()
        # As under `python -m pytest`, modules are looked for in the working folder.
        sys.path[0] = os.getcwd()
        # No configuration in a folder above ours is the reproducer's.
        options = ["-c", os.devnull, "--rootdir=.", "--confcutdir=.", "-p", "no:cacheprovider"]
        # A crash must reach the watcher as it is, and so must the output before a hang.
        options += ["-p", "no:faulthandler", "--capture=no", "-qq", "--color=no"]
        status = pytest.main([*options, *arguments], plugins=[self])
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            self.fail(self.note["message"] or f"pytest exited {int(status)}")
        self.save()

    def pytest_load_initial_conftests(self):
        """pytest would word a conftest.py's missing module so that it looks like a failure."""
        try:
            return (yield)
        except Exception as error:
            self.fail_with(error.__cause__ or error)

    # pytest, which has a decorator for this, is not yet imported.
    pytest_load_initial_conftests.pytest_impl = {"wrapper": True}  # noqa: RUF012

    def pytest_collectreport(self, report):
        if report.skipped:
            self.note["message"] = report.longrepr[2]

    def pytest_collection_finish(self, session):
        names = [item.nodeid for item in session.items]
        if self.index is None:
            self.note["tests"] = names
            session.items.clear()
        elif self.name in names:
            session.items[:] = [session.items[names.index(self.name)]]
        else:  # its parameters, and so its name, depend on the rank
            session.items[:] = session.items[self.index : self.index + 1]

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.note["message"] = report.longreprtext
        elif report.skipped and not self.note["outcome"]:
            expected = getattr(report, "wasxfail", None)
            why = report.longrepr[2] if expected is None else f"it is expected to fail {expected}"
            self.note.update(outcome="skipped", message=why.removeprefix("Skipped: ").strip())
        elif report.when == "call":
            self.note["outcome"] = "passed"

    def pytest_report_teststatus(self):
        """Print no letter for each test, which would stand before the first line of a failure."""
        return "", "", ""

    def pytest_exception_interact(self, call, report):
        error = call.excinfo.value
        if report.when == "collect":
            error = error.__cause__ or error
        else:
            print(report.longreprtext, flush=True)
            if isinstance(error, AssertionError):  # a traceback would only say it again
                self.fail(summary_of(error))
        self.fail_with(error)

    def fail_with(self, error):
        traceback.print_exception(error, limit=-1, chain=False)
        self.fail(summary_of(error))

    def save(self):
        draft = NOTES / f"{os.environ['MPI_MATRIX_RANK']}.part"
        draft.write_text(json.dumps(self.note))
        draft.replace(draft.with_suffix(".json"))

    def fail(self, message):
        """Leave at once, with no teardown or MPI_Finalize: other ranks may wait for this one."""
        self.note.update(outcome="failed", message=message)
        self.save()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)


def main(words):
    if not words:
        return __doc__
    if words[0] == COLLECT:
        return Rank().run(words[1:])
    if words[0] == RUN:
        return Rank(int(words[1]), words[2]).run(words[3:])
    return run_all(words)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
