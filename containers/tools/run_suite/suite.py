"""Makes the launches of a suite, and tells from the ranks' notes what came of each test."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

from run_suite import install, rank
from run_suite.notes import ALONE, Notes

JUNIT = "run-tests.xml"
# By this word the runner knows a launch that runs tests, and that no test expects to fail.
RANK = "--pytest"
AFTER_THE_TESTS = "(after the last test)"
FEW_TESTS = 30  # so many of one file get a launch each
OUTPUT_BYTES = 64 * 1024
NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Suite:
    def __init__(self, folder, arguments, isolates, passed_on):
        """`passed_on` names the variables that ranks on other nodes need too."""
        self.folder, self.arguments, self.passed_on = folder, arguments, passed_on
        self.is_one_file = bool(arguments and re.fullmatch(r"\./.*\.py", arguments[0]))
        self.isolates_up_to = sys.maxsize if isolates else FEW_TESTS * self.is_one_file
        self.plan = None  # every test, once a launch has listed them
        self.cases = {}  # by name

    def run(self):
        size = int(os.environ["MPI_MATRIX_RANKS"])
        while True:
            known, began = self.progress(), time.monotonic()
            status, output, notes = self.launch(size)
            if fault := next((each.fault for each in notes.read() if each.fault), ""):
                self.write(fault=NOT_XML.sub("?", f"pytest could not run them: {fault}"))
                return 0  # and so the judge reads the file
            self.read(size, status, output, notes, time.monotonic() - began)
            if self.progress() == known:
                for test in self.waiting(size):
                    self.add(test["name"], "failure", f"not run: mpiexec exited {status}", output)
            self.write()
            if self.plan is None and self.progress() == known:
                return status or 1
            if self.plan is not None:
                sizes = [test["size"] for test in self.plan if test["name"] not in self.cases]
                if not sizes:
                    return int(any(c.find("failure") is not None for c in self.cases.values()))
                size = sizes[0]

    def progress(self):
        return len(self.cases), self.plan and [test["size"] for test in self.plan]

    def waiting(self, size):
        return [t for t in self.plan or () if t["size"] == size and t["name"] not in self.cases]

    def launch(self, size):
        """Return the launch's status, the end of its output, and the ranks' notes."""
        shutil.rmtree(self.folder, ignore_errors=True)
        notes = Notes(self.folder)
        notes.begin(size, self.plan, list(self.cases), self.isolates_up_to)
        python = "python3" if "MPI_MATRIX_STARTER" in os.environ else sys.executable
        command = [python, os.path.abspath(sys.argv[0]), RANK, str(self.folder), *self.arguments]
        if size != ALONE:
            passing = [word for name in self.passed_on for word in ("-x", name)]
            command = ["mpiexec", "-n", str(size), *passing, *command]
        output = b""
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            while piece := process.stdout.read1():
                sys.stdout.buffer.write(piece)
                sys.stdout.flush()
                output = (output + piece)[-OUTPUT_BYTES:]
        return process.returncode, output.decode(errors="replace"), notes

    def read(self, size, status, output, notes, seconds):
        """Add the tests that a launch ended, and the one in which it was cut short."""
        ranks = notes.read()
        if self.plan is None and (plan := notes.plan()) is not None:
            self.plan = plan
            self.add_unrun_files(ranks[0].unrun_files)
        tests = {test["name"]: test for test in self.plan or ()}
        begun = list(dict.fromkeys(name for each in ranks for name in each.begun))
        ran = [name for name in begun if name in tests]
        testing = [each for each in ranks if each.listing is not None]
        culprits = [name for name in begun if any(each.has_failed(name) for each in ranks)]
        if not culprits:
            busy = {each.current for each in (ranks if status else testing or ranks)}
            # Ranks import files at their own pace, and the first to crash is the one ahead.
            files = [name for name in begun if name in busy and name not in tests][-1:]
            culprits = files or [name for name in ran if name in busy][:1]
        if not tests.keys() >= set(culprits):  # it is a file, so not all ranks got to the tests
            ran = []
        if status and not culprits and ran:
            is_the_end = len(ran) == len(self.waiting(size)) > 1
            culprits = [AFTER_THE_TESTS] if is_the_end else ran[-1:]
        for name in dict.fromkeys([*ran, *culprits]):
            ends = {number: e.ends[name] for number, e in enumerate(ranks) if name in e.ends}
            took = max((end["seconds"] for end in ends.values()), default=seconds)
            if name in culprits:
                message, traceback = failure_in(ends, status, size)
                self.add(name, "failure", message, output, traceback, took)
            elif not all(name in each.ends for each in testing):
                continue
            elif any(end["outcome"] == "launches" for end in ends.values()):
                tests[name]["size"] = ALONE
            elif lacks := [end["message"] for end in ends.values() if end["outcome"] == "error"]:
                self.add(name, "error", lacks[0], seconds=took)  # the judge takes it for ours
            elif all(end["outcome"] == "skipped" for end in ends.values()):
                self.add(name, "skipped", ends[min(ends)]["message"], seconds=took)
            else:
                self.add(name, seconds=took)

    def add_unrun_files(self, unrun):
        for name, (mark, reason) in unrun.items():
            self.add(name, mark, reason)
        if self.is_one_file and not self.plan and not self.cases:
            self.add(self.arguments[0], "skipped", "pytest selected no test")

    def add(self, name, mark="", message="", output="", traceback="", seconds=0.0):
        shown = (self.is_one_file and name.partition("::")[2]) or name
        print(f"--- {shown}: {mark or 'passed'}", flush=True)
        names = {"name": NOT_XML.sub("?", shown), "nodeid": NOT_XML.sub("?", name)}
        case = self.cases[name] = ElementTree.Element("testcase", names, time=f"{seconds:.3f}")
        if mark:
            marking = ElementTree.SubElement(case, mark, message=NOT_XML.sub("?", message))
            marking.text = NOT_XML.sub("?", traceback)
        if output:
            ElementTree.SubElement(case, "system-out").text = NOT_XML.sub("?", output)

    def write(self, **fault):
        """Write the file, which then has these tests even if the command runs out of time."""
        places = {test["name"]: place for place, test in enumerate(self.plan or ())}
        suite = ElementTree.Element("testsuite", name="run-tests", **fault)
        suite.extend(
            self.cases[n] for n in sorted(self.cases, key=lambda n: places.get(n, len(places)))
        )
        ElementTree.ElementTree(suite).write(JUNIT, "utf-8", xml_declaration=True)


def failure_in(ends, status, size):
    """Return a failed test's message, and the traceback of the lowest rank on which it failed."""
    for number, end in ends.items():
        if end["outcome"] == "failed":
            who = "" if size == ALONE else f"rank {number}: "
            return who + end["message"], f"{who.rstrip()}\n{end['traceback']}".strip()
    if status:
        return f"{'pytest' if size == ALONE else 'mpiexec'} exited {status}", ""
    return f"rank {min(set(range(size or 1)) - set(ends))} exited before the test's end", ""


def main(words):
    if words[:1] == [RANK]:
        return rank.run(Notes(Path(words[1])), words[2:])
    # All nodes share the announcer's folder, and it is not on the file system under test.
    folder = Path(os.environ.get("MPI_MATRIX_ANNOUNCER", ".run-tests/x")).absolute().parent
    # Tests that are drawn from a set of strings must come in one order on all ranks.
    os.environ.setdefault("PYTHONHASHSEED", "0")
    passed_on = ["PYTHONHASHSEED"]
    if "--install" in words:
        passed_on += install.install(folder / "site")
    arguments = [word for word in words if word not in ("--install", "--launch-each")]
    return Suite(folder / "tests", arguments, "--launch-each" in words, passed_on).run()
