"""Tells a job that was seen to hang from one that only ran out of time."""

from matrix.core.model.result import LaunchResult, Run
from matrix.core.protocol.diagnosis import Movement, Verdict


def only_ran_out_of_time(run: Run | LaunchResult) -> bool:
    """Return whether the run is a `hang` that may have ended if it had been given longer.

    A run of the first release has no diagnosis, and keeps its plain verdict.
    """
    if run.verdict is not Verdict.HANG or run.diagnosis is None:
        return False
    return run.diagnosis.progress not in (Movement.STUCK, Movement.RANKS_EXITED)
