"""Green means green, for any history. The commands are real, and the engine is a fake."""

import contextlib
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import click
import junitparser
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from matrix.cli.run import parse_request
from matrix.core.errors import BrokenError
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.investigate.choosing import choose_cells
from matrix.lab import lab
from matrix.reports import ci, html, markdown
from matrix.reports.view import View
from matrix.results.folder import ResultsFolder
from tests.command import MPICH, OPENMPI, InProcessCommand
from tests.unit.test_reruns import Scripted

GRID = f'[[grid]]\nrepro = "bug.c"\nmpi = ["{OPENMPI}", "{MPICH}"]\n'
CAUSES = {"pass": Cause.PASSED, "wrong": Cause.EXIT_STATUS, "crash": Cause.SIGNAL}
FAILURES = {"wrong", "crash"}
SHARDS = {"whole": [], "one": ["--shard=1/2"], "two": ["--shard=2/2"]}
FOLDERS = st.sampled_from(list(SHARDS))
STEPS = st.lists(st.sampled_from(["pass"] * 4 + ["wrong", "crash", "broken", "stop"]), max_size=4)


@dataclass
class Known:
    """What has happened to one cell in one folder, since the last edit that it ran with."""

    source: int
    verdicts: set = field(default_factory=set)
    latest: str = ""


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack, self.engine = contextlib.ExitStack(), Scripted()
        self.here = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.stack.enter_context(contextlib.chdir(self.here))
        self.command = InProcessCommand(self.here)
        patch, record = self.stack.enter_context(pytest.MonkeyPatch.context()), lab.Lab._record
        patch.setattr(lab, "connect", lambda name: self.engine)
        patch.setattr(lab, "installer_for", lambda *_: self.engine)
        patch.setattr(lab.Lab, "_record", lambda own, run: record(own, self.witness(own, run)))
        self.source, self.accepted, self.known, self.cut_short = 0, {}, {}, set()
        Path("matrix.toml").write_text(GRID)

    def teardown(self):
        self.stack.close()

    def witness(self, own, outcome):
        if outcome.report.notes == "stop":
            raise click.Abort  # a worker passes this on, and the command ends as after Ctrl-C
        cells, name = self.known.setdefault(own.folder.path.name, {}), outcome.cell.id
        if name not in cells or cells[name].source != self.source:
            cells[name] = Known(self.source)
        cells[name].verdicts.add(outcome.report.verdict)
        cells[name].latest = outcome.report.verdict
        return outcome

    def execute(self, folder, steps, *words):
        self.engine.script = [
            BrokenError("no disk")
            if step == "broken"
            else Report(Diagnosis(CAUSES.get(step, Cause.PASSED), status=1), step)
            for step in steps
        ]
        status, said, _ = self.command.run(["run", "-j1", f"--results={folder}", *words], {}, "")
        (self.cut_short.add if status == 130 else self.cut_short.discard)(folder)
        page = Path(folder, html.PAGE)
        if "No cell" not in said and "cannot be run again" not in said:
            headline = re.search("<title>mpi-matrix: (.*)</title>", page.read_text())[1]
            assert ("all as expected" in headline) == (status == 0)
            assert status == 130 or headline in said.splitlines()
            is_warned = 'class="answer not-green"' in page.read_text()
            assert is_warned or status or not self.read(folder)
        if status != 130:
            is_outdated = any(r.stale for r in ResultsFolder(Path(folder)).results.values())
            assert self.read(folder) == (status or 3 * is_outdated)
            assert ("all as expected" in said or "No cell" in said) == (status == 0)
        else:
            assert self.read(folder) != 0

    def read(self, folder):
        """Return the folder's status, after seeing that every reader agrees with it."""
        words = ["report", "--exit-code", f"--results={folder}"]
        status, terminal, _ = self.command.run(words, {}, "")
        view, is_green = View.of(ResultsFolder(Path(folder))), status == 0
        junit = junitparser.JUnitXml.fromstring(ci.junit(view).encode())
        texts = [terminal, html.render(view), markdown.render(view)]
        again = choose_cells(parse_request(["--failed", f"--results={folder}"]), print).cells
        assert status in (0, 1, 3)
        assert ["; all as expected" in text for text in texts] == [is_green] * 3
        assert (junit.failures + junit.errors == 0) == is_green
        assert ("::error" not in ci.annotations(view)) == is_green
        assert (not again) == is_green
        if self.command.run(["diff", folder, folder], {}, "")[0] == 0:
            assert status != 3
        for name, known in self.known.get(folder, {}).items():
            (result,) = (each for each in view.results if each.id == name)
            for verdict in known.verdicts & FAILURES:
                assert all(verdict in text for text in [*texts, ci.junit(view)])
                assert verdict in self.accepted.get(name, ()) or name in {c.id for c in again}
                assert verdict in {each.verdict for each in result.sightings}
            assert known.latest != "broken" or not is_green
        sources = {known.source for known in self.known.get(folder, {}).values()}
        assert len(sources) == 1 or not is_green
        return status

    @initialize(steps=st.lists(STEPS, min_size=3, max_size=3))
    def start(self, steps):
        self.edit()
        for folder, own in zip(SHARDS, steps, strict=True):
            self.run(folder, own, 1)

    @rule()
    def edit(self):
        self.source += 1
        Path("bug.c").write_text(f"/* {self.source} */")

    @rule(folder=FOLDERS, steps=STEPS, repeat=st.integers(1, 2))
    def run(self, folder, steps, repeat):
        self.execute(
            folder, steps, *SHARDS[folder], f"--repeat={repeat if folder == 'whole' else 1}"
        )

    @rule(folder=FOLDERS, steps=STEPS, how=st.sampled_from(["--failed", "--resume"]))
    def retry(self, folder, steps, how):
        self.execute(folder, steps, how)

    @rule(folder=st.sampled_from(["one", "two"]))
    def mend_one_shard(self, folder):
        self.edit()
        self.retry(folder, [], "--failed")
        self.merge(("one", "two"), partial=False)

    @rule(folder=FOLDERS, steps=st.lists(st.sampled_from(sorted(FAILURES)), max_size=4))
    def accept_and_run(self, folder, steps):
        with Path("matrix.toml").open("a") as file:
            file.write(self.command("report", "--format=expect", f"--results={folder}"))
        for name, known in self.known.get(folder, {}).items():
            self.accepted[name] = self.accepted.get(name, set()) | known.verdicts
        self.run(folder, steps, 2)

    @rule(parts=st.sampled_from([("one", "two")] * 3 + [("one",)]), partial=st.booleans())
    def merge(self, parts, partial):
        shutil.rmtree("merged", ignore_errors=True)
        words = ["merge", *parts, "--results=merged", *["--partial"] * partial]
        status, said, _ = self.command.run(words, {}, "")
        if status == 2:
            assert not Path("merged").exists()
            return
        self.known["merged"] = {k: v for p in parts for k, v in self.known.get(p, {}).items()}
        whole, statuses = self.read("merged"), set(map(self.read, parts))
        assert ("all as expected" in said) == (whole == 0)
        assert (whole == 0) == (len(parts) == 2 and statuses == {0})
        assert partial or (len(parts) == 2 and self.cut_short.isdisjoint(parts))


TestHistories = Histories.TestCase
TestHistories.settings = settings(max_examples=20, stateful_step_count=8, phases=[Phase.generate])
