"""A Lab in which a function stands in for the containers. All else in it is real."""

from types import SimpleNamespace

from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.lab.lab import Lab, LabOptions, Observer
from matrix.lab.worker import Outcome
from matrix.results.folder import ResultsWriter
from tests.builders import HOST, INSTALLATION

PASSED = Diagnosis(Cause.PASSED)


class Notes(Observer):
    def __init__(self):
        self.notes = []

    def note(self, message):
        self.notes.append(message)


class ScriptedLab(Lab):
    """`script` takes a cell, and returns the report or the diagnosis of one run of it."""

    def __init__(self, results, script=lambda cell: PASSED, host=HOST, jobs=1):
        installer = SimpleNamespace(engine=SimpleNamespace(host=host))
        installer.install = lambda request: INSTALLATION
        results.mkdir(exist_ok=True)
        options = LabOptions(results, jobs=jobs)
        super().__init__(installer, ResultsWriter(results), options, Notes())
        self.script, self.ran = script, []

    def _execute(self, cells, on_outcome, revisits=False):
        for cell in cells:
            while on_outcome(Outcome(cell, self._report_of(cell))):
                pass

    def _report_of(self, cell):
        self.ran.append(cell)
        given = self.script(cell)
        return given if isinstance(given, Report) else Report(given, seconds=0.5)
