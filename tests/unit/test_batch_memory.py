import pytest

from matrix.core import cgroup
from matrix.core.protocol.diagnosis import Limit
from matrix.engines.local import LocalEngine
from matrix.runner.nodes.limits import KernelLimits, SampledLimits

V1, V2 = "5:cpu:/\n4:memory:/job_7/step\n0::/\n", "0::/job_7/step\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroup, "ROOT", tmp_path)
    monkeypatch.setattr(cgroup, "_MEMBERSHIP", tmp_path / "membership")

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    return write


@pytest.mark.parametrize(
    ("membership", "counter"),
    [
        (V1, "memory/job_7/step/memory.oom_control"),
        (V2, "job_7/step/memory.events"),
        (V2, "job_7/memory.events"),  # the step has no memory controller of its own
    ],
)
def test_a_kill_by_a_batch_systems_cgroup_is_a_limit(write, membership, counter):
    write("membership", membership)
    write("job_7/step/cgroup.procs", "")
    write(counter, "oom_kill_disable 0\noom_kill 3\n")
    sampled = SampledLimits(memory=2**50)
    assert sampled.reached() is None
    write(counter, "oom_kill_disable 0\noom_kill 4\n")
    assert sampled.reached() is Limit.MEMORY


def test_a_kill_in_another_job_is_not_ours(write):
    write("membership", V2)
    write("job_7/step/memory.events", "oom_kill 0\n")
    write("memory.events", "oom_kill 5\n")
    assert cgroup.memory_kills() == 0


@pytest.mark.parametrize(
    ("membership", "file", "unlimited"),
    [(V1, "memory/{}/memory.limit_in_bytes", 2**63 - 4096), (V2, "{}/memory.max", "max")],
)
def test_the_host_has_only_the_memory_of_the_batch_job(write, membership, file, unlimited):
    assert LocalEngine().host.memory > 2**28
    write("membership", membership)
    write(file.format("job_7/step"), f"{unlimited}\n")
    write(file.format("job_7"), f"{2**28}\n")
    assert LocalEngine().host.memory == 2**28


@pytest.mark.parametrize("folder", ["outer/pod/ours", "pod/ours", ""])
@pytest.mark.parametrize(
    ("file", "key", "limit"),
    [
        ("memory/{}/memory.oom_control", "oom_kill", Limit.MEMORY),
        ("pids/{}/pids.events", "max", Limit.PROCESSES),
    ],
)
def test_a_containers_cgroup_is_found_wherever_it_is_mounted(write, folder, file, key, limit):
    write("membership", "8:pids:/outer/pod/ours\n4:memory:/outer/pod/ours\n")
    write(file.format(""), f"{key} 0\n")
    write(file.format(folder), f"{key} 0\n")
    limits = KernelLimits()
    write(file.format(folder), f"{key} 1\n")
    assert limits.reached() is limit
