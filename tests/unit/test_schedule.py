"""The scheduler against a fake engine, with faults injected."""

import threading

import pytest

from matrix.core.errors import BrokenError
from matrix.core.model.cell import Options
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import CacheUpdates, Report, RunReply
from matrix.engines.engine import Engine, Session
from matrix.lab.lab import Lab, LabOptions, Observer
from matrix.lab.resources import SessionPool
from matrix.lab.schedule import Backlog, run_cells
from matrix.lab.worker import WorkerContext, broken
from matrix.results.folder import ResultsWriter
from tests.builders import HOST, INSTALLATION, a_cell


class Fake(Engine, Session):
    """An engine, its one session and its installer."""

    name, host = "docker", HOST

    def __init__(self, answer, unbuildable=""):
        super().__init__()
        self.engine = self
        self.answer, self.unbuildable, self.opened = answer, unbuildable, 0

    def install(self, request):
        if request.build.id == self.unbuildable:
            raise BrokenError("no such package")
        return INSTALLATION

    def open(self, spec):
        self.opened += 1
        return self

    def _ask(self, request, reply, timeout):
        answer = self.answer(request["job"])
        report = answer.pop("report", Report(Diagnosis(Cause.PASSED)))
        return RunReply(report, CacheUpdates(**answer), reusable=True)

    def send_tree(self, tree):
        pass

    exchange = shell = None

    def close(self):
        pass

    def run_all(self, cells, jobs=1):
        self.outcomes, found = [], {}

        def take(outcome):
            self.outcomes.append(outcome)
            verdicts = found.setdefault(outcome.cell.id, [])
            verdicts.append(outcome.report.verdict)
            return outcome.report.verdict.is_judged and len(verdicts) < outcome.cell.repeat

        run_cells(
            cells,
            WorkerContext(self, SessionPool(self), jobs),
            lambda cell: None,
            take,
            lambda: None,
        )
        return found


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MPI_MATRIX_CACHE", str(tmp_path))


def test_a_failed_image_breaks_its_own_cells_alone():
    cells = [a_cell("mpich-3.2.1"), a_cell("mpich-3.2.1", ranks=3), a_cell(repeat=2)]
    found = Fake(lambda job: {}, unbuildable="mpich-3.2.1").run_all(cells)
    assert list(found.values()) == [["broken"], ["broken"], ["pass", "pass"]]


def test_a_session_stays_open_until_it_is_lost():
    def answer(job):
        if len(job["launcher"]["nodes"]) == 3:
            raise BrokenError("the container was stopped")
        return {}

    engine = Fake(answer)
    found = engine.run_all([a_cell(ranks=ranks) for ranks in range(1, 6)])
    assert [runs[0] for runs in found.values()] == ["pass", "pass", "broken", "pass", "pass"]
    assert engine.opened == 2


def test_a_cell_that_timed_out_in_company_is_judged_alone():
    together, asked = threading.Barrier(2), []

    def answer(job):
        asked.append(job)
        if len(asked) > 2:
            return {}
        together.wait(30)
        return {"report": Report(Diagnosis(Cause.TIMEOUT, timeout=1), load_sensitive=True)}

    found = Fake(answer).run_all([a_cell(ranks=1), a_cell(ranks=2)], jobs=2)
    assert list(found.values()) == [["pass"], ["pass"]]


def test_a_proof_is_remembered_only_if_it_held():
    probes = []

    def answer(job):
        probes.append(len(job["probes"]))
        if len(job["launcher"]["nodes"]) == 3:
            return {"report": broken("refuted"), "failed_probe": job["probes"][0]["key"]}
        return {"proofs": {probe["key"]: [{"size": "2"}] for probe in job["probes"]}}

    for _ in range(2):
        Fake(answer).run_all([a_cell(ranks=2), a_cell(ranks=3)])
    assert probes == [1, 1, 0, 1]


def test_a_cell_that_cannot_exist_opens_nothing():
    engine = Fake(lambda job: {})
    module = a_cell("openmpi-3.1.0", source="a.f90", content=b"program a\n  USE MPI\n")
    assert (
        list(engine.run_all([a_cell(env="two-node", ranks=1), module]).values()) == [["skip"]] * 2
    )
    assert engine.opened == 0


def test_a_bug_of_ours_breaks_one_cell_and_leaves_its_traceback():
    def answer(job):
        if len(job["launcher"]["nodes"]) == 2:
            raise KeyError("planted")
        return {}

    engine = Fake(answer)
    found = engine.run_all([a_cell(ranks=ranks) for ranks in (1, 2, 3)])
    assert list(found.values()) == [["pass"], ["broken"], ["pass"]]
    report = engine.outcomes[1].report
    assert report.reason == "mpi-matrix has a bug: KeyError: 'planted'"
    assert 'raise KeyError("planted")' in report.log


def test_a_session_that_fails_to_close_costs_no_cell(monkeypatch):
    engine = Fake(lambda job: {})
    monkeypatch.setattr(engine, "close", lambda: 1 / 0)
    found = engine.run_all([a_cell(), a_cell(env="two-node")])
    assert list(found.values()) == [["pass"], ["pass"]]


@pytest.mark.parametrize(
    ("env", "cores", "helps"), [("single", 2, True), ("roce", 2, False), ("roce", 16, True)]
)
def test_a_second_worker_boots_guests_only_with_cores_to_spare(env, cores, helps):
    backlog = Backlog([a_cell(env=env, ranks=ranks) for ranks in range(2, 6)], cores)
    first, second = backlog.cells_for_a_worker(), backlog.cells_for_a_worker()
    next(first)
    assert (next(second, None) is not None) == helps


def test_trials_find_their_containers_running_and_hold_only_a_few(tmp_path, monkeypatch):
    engine, closed = Fake(lambda job: {}), []
    monkeypatch.setattr(engine, "close", lambda: closed.append(1))
    lab = Lab(engine, ResultsWriter(tmp_path), LabOptions(tmp_path, jobs=1), Observer())
    for number in range(3):
        lab.trials([a_cell(content=b"%d" % number, options=Options(memory=m)) for m in (1, 2, 3)])
    assert (engine.opened, len(closed)) == (3, 0)
    lab.trials([a_cell(options=Options(memory=4 + tenths / 10)) for tenths in range(10)])
    assert (engine.opened, len(closed)) == (13, 6)
    lab.close()
    assert len(closed) == 13
