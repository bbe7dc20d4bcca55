"""Tells the runner what to measure, and what to leave out of the output that is compared."""

from matrix.core.errors import HostLacksError
from matrix.core.model.contribution import CellContext, Contribution
from matrix.core.protocol.comparison import FILES, MEMORY, SAMPLE_MEMORY, TIME
from matrix.core.protocol.job import Job
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.family import FABRIC_NOTICE, UCX_NOTICE


def contribution_of_comparing(context: CellContext) -> Contribution:
    if MEMORY in context.cell.options.comparing.aspects:
        return Contribution(variables={SAMPLE_MEMORY: "1"})
    return Contribution()


def check_timings_mean_something(context: CellContext, total: Contribution) -> None:
    is_emulated = context.host.emulated or total.node_slowdown > 1
    if is_emulated and TIME in context.cell.options.comparing.aspects:
        raise HostLacksError("time cannot be compared here, since the processor is emulated")


def ask_for_the_product(job: Job, context: CellContext) -> None:
    cell = context.cell
    # Every family's notices go from every output. A program's line may look like one of them.
    notices = [each for family in FAMILIES.values() for each in family.certain_notices()]
    job["ignore"] = list(dict.fromkeys([UCX_NOTICE, FABRIC_NOTICE, *notices, *cell.ignore]))
    if FILES in cell.options.comparing.aspects:
        job["reads_files"] = True
