"""The scheduler against a fake engine, with faults injected."""

import threading

import pytest

from matrix.engines.engine import Engine, Session
from matrix.errors import BrokenError
from matrix.run.schedule import run_cells
from tests.builders import HOST, INSTALLATION, a_cell


class Fake(Engine, Session):
    """An engine, its one session and its installer."""

    host = HOST

    def __init__(self, answer, unbuildable=""):
        super().__init__()
        self.answer, self.unbuildable, self.opened = answer, unbuildable, 0

    def install(self, cell):
        if cell.build.id == self.unbuildable:
            raise BrokenError("no such package")
        return INSTALLATION

    def open(self, site):
        self.opened += 1
        return self

    def ask(self, request, patience):
        report = {"verdict": "pass", "reason": "", "seconds": 0, "log": "", "starvable": False}
        report |= {"proofs": {}, "failed_probe": "", "stacks": "", "binaries": {}}
        return {"report": report | self.answer(request["run"]), "reusable": True}

    exchange = shell = None

    def close(self):
        pass

    def run(self, cells, jobs=1):
        outcomes = []
        run_cells(cells, self, self, jobs, lambda cell: None, outcomes.append, lambda: None)
        return {o.cell.id: [attempt.verdict for attempt in o.attempts] for o in outcomes}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MPI_MATRIX_CACHE", str(tmp_path))


def test_a_failed_image_breaks_its_own_cells_alone():
    cells = [a_cell("mpich-3.2.1"), a_cell("mpich-3.2.1", ranks=3), a_cell(repeat=2)]
    found = Fake(lambda job: {}, unbuildable="mpich-3.2.1").run(cells)
    assert list(found.values()) == [["broken"], ["broken"], ["pass", "pass"]]


def test_a_site_stays_warm_until_it_is_lost():
    def answer(job):
        if job["ranks"] == 3:
            raise BrokenError("the container was stopped")
        return {}

    engine = Fake(answer)
    found = engine.run([a_cell(ranks=ranks) for ranks in range(1, 6)])
    assert [runs[0] for runs in found.values()] == ["pass", "pass", "broken", "pass", "pass"]
    assert engine.opened == 2


def test_a_cell_that_timed_out_in_company_is_judged_alone():
    together, asked = threading.Barrier(2), []

    def answer(job):
        asked.append(job)
        if len(asked) > 2:
            return {}
        together.wait(30)
        return {"verdict": "hang", "starvable": True}

    found = Fake(answer).run([a_cell(ranks=1), a_cell(ranks=2)], jobs=2)
    assert list(found.values()) == [["pass"], ["pass"]]


def test_a_proof_is_remembered_only_if_it_held():
    probes = []

    def answer(job):
        probes.append(len(job["probes"]))
        if job["ranks"] == 3:
            return {"verdict": "broken", "failed_probe": job["probes"][0]["key"]}
        return {"proofs": {probe["key"]: [{"size": "2"}] for probe in job["probes"]}}

    for _ in range(2):
        Fake(answer).run([a_cell(ranks=2), a_cell(ranks=3)])
    assert probes == [1, 1, 0, 1]


def test_a_cell_that_cannot_exist_opens_nothing():
    engine = Fake(lambda job: {})
    module = a_cell("openmpi-3.1.0", source="a.f90", content=b"program a\n  USE MPI\n")
    assert list(engine.run([a_cell(env="two-node", ranks=1), module]).values()) == [["skip"]] * 2
    assert engine.opened == 0
