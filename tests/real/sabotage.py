"""Runs a real job after making its set-up differ from what its name claims."""

from matrix.engines import connect, installer_for
from matrix.lab.plan import plan_cell
from tests.builders import a_cell
from tests.command import HELLO


def reply_to(sabotage, source=HELLO, **cell):
    """`sabotage` takes the plan, and returns the session spec and the job to run."""
    wanted = a_cell(source=source.name, content=source.read_bytes(), **cell)
    with connect("docker") as engine:
        installer = installer_for(engine, None, lambda *_: None)
        session, job = sabotage(plan_cell(wanted, engine.host, installer.install))
        opened = engine.open(session)
        opened.send_tree(wanted.reproducer.files)
        return opened.run(job)


def report_of(sabotage, **cell):
    return reply_to(sabotage, **cell).report


def probe_groups(plan):
    return plan.job["probes"][0]["workload"]["groups"]


def launched_by(plan, *command):
    return plan.job | {"launcher": plan.job["launcher"] | {"command": list(command)}}
