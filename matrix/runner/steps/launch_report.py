"""Puts a launch that has been judged into a report."""

from matrix.core.protocol.diagnosis import Diagnosis, Limit, Movement
from matrix.core.protocol.report import Report
from matrix.core.protocol.verdict import Verdict
from matrix.runner.launch.launch import Launch
from matrix.runner.launch.running import stacks_as_text
from matrix.runner.launch.usage import usage_of


def report_of(ended: Launch, diagnosis: Diagnosis) -> Report:
    stacks, load_sensitive = "", diagnosis.limit is Limit.MEMORY
    if diagnosis.verdict is Verdict.CRASH:
        stacks = stacks_as_text(
            {n: crash.sample for n, crash in ended.crashes.items() if crash.sample}
        )
    if ended.timed_out and diagnosis.verdict in (Verdict.HANG, Verdict.BROKEN):
        stacks = ended.hang.stacks if ended.hang else ""
        load_sensitive = diagnosis.progress is not Movement.STUCK
    seconds, usage = round(ended.seconds, 3), usage_of(ended.ranks.values())
    return Report(diagnosis, "", ended.outputs, seconds, stacks, load_sensitive, usage=usage)
