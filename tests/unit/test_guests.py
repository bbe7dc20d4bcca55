"""Which back end the guests get, and what follows from that."""

from dataclasses import replace

import pytest

from matrix.core.errors import HostLacksError, UnavailableError
from matrix.core.model.cell import Options
from matrix.core.model.result import Provenance
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Movement, Place, RanksAt
from matrix.core.protocol.messages import Report
from matrix.lab.by_hand import plan_as_it_ran
from matrix.lab.fingerprint import RunTarget, fingerprint
from matrix.lab.resources import likely_memory
from matrix.runner.judge.judge import judge
from matrix.runner.launch.launch import Launch
from matrix.runner.launch.records import Event, Record
from matrix.runner.launch.running import RankId
from matrix.runner.launch.sampling import Hang
from matrix.runner.nodes.guests import Guest
from tests.builders import HOST, a_cell, a_plan, a_result
from tests.scripted import ScriptedLab
from tests.unit.test_schedule import Fake

ARM = replace(HOST, platform="linux/arm64")
EMULATED = replace(HOST, emulated=True)
UML, QEMU = {"guests": "uml"}, {"guests": "qemu"}


def backend_of(plan):
    return plan.session.cluster["setup"]["backend"]


@pytest.mark.parametrize(
    ("host", "settings", "backend", "package"),
    [
        (HOST, {}, "uml", "user-mode-linux"),
        (HOST, QEMU, "qemu", "qemu-system-x86"),
        (replace(HOST, guests="qemu"), {}, "qemu", "qemu-system-x86"),
        (replace(HOST, guests="qemu"), UML, "uml", "user-mode-linux"),
        (ARM, {}, "qemu", "qemu-system-arm"),
        (EMULATED, {}, "qemu", "qemu-system-x86"),
    ],
)
def test_the_setting_comes_before_the_variable_and_that_before_our_choice(
    host, settings, backend, package
):
    plan = a_plan(a_cell(env="nfs3", settings=settings), host)
    assert backend_of(plan) == backend
    assert (package,) in [part.packages for part in plan.image_request.parts]


@pytest.mark.parametrize("host", [ARM, EMULATED])
def test_user_mode_linux_is_a_skip_with_a_remedy_where_it_cannot_run(host):
    with pytest.raises(HostLacksError, match="--set guests=qemu"):
        a_plan(a_cell(env="glusterfs", settings=UML), host)


def test_qemu_lengthens_every_time_limit_and_has_its_own_proofs():
    cell = a_cell(env="nfs3", options=Options(timeout=7))
    uml, qemu = a_plan(cell).job, a_plan(cell, replace(HOST, guests="qemu")).job
    assert (uml["workload"]["timeout"], qemu["workload"]["timeout"]) == (7, 170)
    assert [job["probes"][0]["workload"]["timeout"] for job in (uml, qemu)] == [120, 1200]
    assert uml["probes"][0]["key"] != qemu["probes"][0]["key"]
    assert a_plan(cell, EMULATED).job["workload"]["timeout"] == 680


@pytest.mark.parametrize(
    ("call", "emulated", "verdict"),
    [("MPI_Init", True, "broken"), ("MPI_Recv", True, "hang"), ("MPI_Init", False, "hang")],
)
def test_emulated_nodes_that_start_too_slowly_are_our_fault(call, emulated, verdict):
    job, running = a_plan(a_cell()).job, Record({"started": Event(0, 1)})
    hang = Hang(Movement.MOVING, (RanksAt((0,), Place(call, "", "main.c:27"), 0),), "")
    ranks = {RankId(spawn=0, rank=0): running}
    ended = Launch(ranks, running, 80, 80, timed_out=True, hang=hang, emulated_nodes=emulated)
    assert judge(ended, job["patterns"], job["checks"], job["library"]).verdict == verdict


def test_the_scheduler_reserves_memory_for_qemu_itself():
    uml, qemu = (likely_memory(a_plan(a_cell(env="nfs3", settings=s)), 4) for s in (UML, QEMU))
    assert qemu - uml == 3 * 448 * 2**20


def test_a_bundle_gets_the_back_end_that_ran(tmp_path):
    result = a_result(env="nfs3", provenance=Provenance("docker", guests="qemu"))
    lab = ScriptedLab(tmp_path)
    assert (
        backend_of(plan_as_it_ran(a_cell(env="nfs3"), result, lab.folder, lab.installer)) == "qemu"
    )


@pytest.mark.parametrize(("named", "kept"), [("", 1), ("qemu", 1), ("uml", 0)])
def test_resume_keeps_no_run_of_another_back_end_than_the_one_named(named, kept, tmp_path):
    cell = a_cell(env="nfs3")
    result = a_result(env="nfs3", provenance=Provenance("docker", guests="qemu"))
    target = RunTarget("docker", HOST.platform, None)
    result = replace(result, fingerprint=fingerprint(cell, target, None))
    lab = ScriptedLab(tmp_path, host=replace(HOST, guests=named))
    assert len(lab.runs_that_count(result, cell)) == kept


def test_code_for_the_hosts_own_processor_is_not_run_on_qemus():
    cell = a_cell(env="nfs3", options=Options(cflags=("-march=native",)))
    assert backend_of(a_plan(cell)) == "uml"
    with pytest.raises(UnavailableError, match="-march=native"):
        a_plan(replace(cell, settings=QEMU))


class Refusing(Fake):
    """This engine's host refuses some back ends."""

    def __init__(self, *refused):
        super().__init__(self._answer)
        self.refused, self.tried = refused, []

    def open(self, spec):
        self.backend = spec.cluster["setup"]["backend"]
        return self

    def _answer(self, job):
        self.tried.append(self.backend)
        if self.backend in self.refused:
            return {"report": Report(Diagnosis(Cause.HOST_LACKS, "no ptrace"))}
        return {}


def test_a_refusal_is_met_once_and_told_in_each_cell():
    engine = Refusing("uml")
    found = engine.run_all([a_cell(env="nfs3"), a_cell(env="nfs3", ranks=3)])
    assert list(found.values()) == [["pass"], ["pass"]]
    assert engine.tried == ["uml", "qemu", "qemu"]
    assert all("no ptrace" in outcome.warnings[0] for outcome in engine.outcomes)


def test_a_named_back_end_stays_and_the_last_one_has_no_fallback():
    engine = Refusing("uml", "qemu")
    found = engine.run_all([a_cell(env="nfs3", settings=UML), a_cell(env="nfs3")])
    assert list(found.values()) == [["skip"], ["skip"]]
    assert sorted(engine.tried) == ["qemu", "uml", "uml"]


def test_an_unknown_back_end_in_the_variable_is_named(command):
    said = command(
        "run", "lock-check", "--engine=docker", env={"MPI_MATRIX_GUESTS": "kvm"}, status=2
    )
    assert "MPI_MATRIX_GUESTS" in said
    assert "kvm" in said


def test_a_guests_clock_is_set_by_the_quickest_reading(monkeypatch):
    ours, advanced = [100.0], []
    delays = iter([3.0, *[0.01] * 7])

    def call(method, *arguments):
        if method == "advance_clock":
            return advanced.extend(arguments)
        ours[0] += next(delays)
        return ours[0] - 0.7

    guest = Guest.__new__(Guest)
    guest._call = call
    monkeypatch.setattr("matrix.runner.nodes.guests.time.time", lambda: ours[0])
    guest.set_clock()
    assert advanced == [pytest.approx(0.7, abs=0.01)]
