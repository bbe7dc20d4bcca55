"""What trials tell of a failure, how many runs that takes, and the cache that spares them."""

import contextlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from matrix.core.adapters import adapter_for
from matrix.core.model.build import Build
from matrix.core.model.result import Result, Run
from matrix.core.model.signature import Signature
from matrix.core.protocol.diagnosis import Verdict
from matrix.results.folder import ResultsWriter
from matrix.results.rates import CHANCE_OF_A_MISS, chance_of_a_miss, runs_to_be_sure

RUNS_TO_MEASURE = 5
RUNS_BESIDE_A_BOUNDARY = 4
RUNS_OF_A_COMMIT = 2
_MOST_RUNS = 50
_FILE = "trials.jsonl"


def runs_to_trust(rate: float, least: int = 1) -> int:
    """Return how many passes rule out a failure with this rate, as far as is affordable."""
    return runs_to_be_sure(rate, least, _MOST_RUNS)


class Reproduces(StrEnum):
    YES = "yes"
    NO = "no"  # it passed so often that the chance of having missed the failure is under 1%
    UNKNOWN = "unknown"  # it failed in another way, could not run, or passed too seldom to tell

    def __bool__(self) -> bool:
        return self is Reproduces.YES


@dataclass(frozen=True)
class Failure:
    """A failure whose rate has been measured."""

    signature: Signature
    build: Build
    rate: float

    @property
    def runs(self) -> int:
        return runs_to_trust(self.rate)

    def shows_in(self, runs: Sequence[Run], build: Build) -> bool:
        wanted = self.signature if build == self.build else replace(self.signature, frames=())
        return any(run.signature and run.signature.is_like(wanted) for run in runs)

    def reproduced_by(self, trial: Result) -> Reproduces:
        if self.shows_in(trial.runs, trial.build):
            return Reproduces.YES
        is_sure = chance_of_a_miss(self.rate, len(trial.runs)) <= CHANCE_OF_A_MISS
        return Reproduces.NO if is_sure and all(map(is_a_pass, trial.runs)) else Reproduces.UNKNOWN


def failure_in(runs: Sequence[Run], like: Result) -> Failure | None:
    """Return the result's failure, if these further runs show it too."""
    wanted = like.representative_run.signature
    if wanted and like.diagnosis.is_opaque:
        wanted = next((r.signature for r in runs if r.verdict is like.verdict), None)
    if wanted is None:
        return None
    bare = replace(wanted, frames=())

    def alike(some: Sequence[Run]) -> list[Signature]:
        return [run.signature for run in some if run.signature and run.signature.is_like(bare)]

    if not alike(runs):
        return None
    stored = () if like.diagnosis.is_opaque else like.runs
    pooled = list({run.identity: run for run in (*stored, *runs) if run.is_conclusive}.values())
    # The outer frames vary with the way through the MPI's progress loop, and all of them with a bug
    # that corrupts memory.
    columns = zip(*(each.frames for each in alike(pooled) if each.frames), strict=False)
    steady = itertools.takewhile(lambda names: len(set(names)) == 1, columns)
    signature = replace(bare, frames=tuple(names[0] for names in steady))
    return Failure(signature, like.build, len(alike(pooled)) / len(pooled))


def is_a_pass(run: Run) -> bool:
    return run.verdict is Verdict.PASS and run.is_conclusive


def is_worth_repeating(run: Run) -> bool:
    return run.is_conclusive and run.verdict not in (Verdict.NOBUILD, Verdict.SKIP)


class TrialCache:
    """Keeps the runs of trials in the results folder, so that a search can start again at once."""

    def __init__(self, folder: ResultsWriter) -> None:
        self._folder = folder

    def runs(self, key: str) -> list[Run]:
        return self._runs.get(key, [])

    def add(self, key: str, run: Run) -> None:
        if run.is_conclusive:
            self._runs.setdefault(key, []).append(run)
            line = json.dumps([key, adapter_for(Run).dump_python(run, warnings=False)])
            # The line before it may have been cut short.
            self._folder.append(_FILE, f"\n{line}".encode())

    @cached_property
    def _runs(self) -> dict[str, list[Run]]:
        runs: dict[str, list[Run]] = {}
        for line in self._folder.text(_FILE).split("\n"):
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                key, fields = json.loads(line)
                run = adapter_for(Run).validate_python(fields)
                runs.setdefault(key, []).append(run)
        return runs
