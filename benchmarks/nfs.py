"""What NFS guests cost: their boot, a further cell, and memory.

.venv/bin/python benchmarks/nfs.py [BUILD...]
"""

import statistics
import sys
import time

from matrix.core.model.cell import Grid
from matrix.core.protocol.job import Job
from matrix.engines import installer_for
from matrix.engines.docker import DockerEngine
from matrix.inputs.builds import catalogue
from matrix.inputs.expand import expand
from matrix.lab.plan import Plan, plan_cell

BOOTS = 3
FURTHER_CELLS = 3
MIB = 2**20


def memory_in_use(engine: DockerEngine) -> float:
    """As `docker stats` counts it: all but the page cache that the host can drop at once."""
    api = engine.daemon.api
    (container,) = api.containers(filters={"label": engine.daemon.run_label})
    memory = api.stats(container["Id"], stream=False)["memory_stats"]
    return float(memory["usage"] - memory["stats"].get("inactive_file", 0)) / MIB


def measure(engine: DockerEngine, plan: Plan, job: Job) -> tuple[float, float, float]:
    start = time.monotonic()
    session = engine.open(plan.session)
    session.send_tree(plan.cell.reproducer.files)
    seconds = []
    for _ in range(1 + FURTHER_CELLS):
        reply = session.run(job)
        report = reply.report
        if report.verdict != "pass":
            sys.exit(f"{plan.cell.id}: {report.verdict}: {report.reason}")
        job["binaries"] |= reply.learned.binaries
        seconds.append(time.monotonic() - start)
        start = time.monotonic()
    memory = memory_in_use(engine)
    session.close()
    further = statistics.median(seconds[1:])
    return seconds[0] - further, further, memory


def main() -> None:
    builds = tuple(sys.argv[1:]) or ("openmpi-4.1.6", "mpich-5.0.2")
    grid = Grid(repro=("file-view",), mpi=builds, env=("nfs3",), settings={"variant": ("view",)})
    print(f"{'build':16}{'boot':>8}{'further cell':>15}{'memory':>11}")
    with DockerEngine() as engine:
        installer = installer_for(engine, None, lambda name, detail: None)
        for cell in expand([grid], catalogue(), {}):
            plan = plan_cell(cell, engine.host, installer.install)
            job: Job = {**plan.job, "probes": []}
            rounds = [measure(engine, plan, job) for _ in range(BOOTS)]
            boot, further, memory = map(statistics.median, zip(*rounds, strict=True))
            print(f"{cell.build.id:16}{boot:6.1f} s{further:13.1f} s{memory:7.0f} MiB")


if __name__ == "__main__":
    main()
