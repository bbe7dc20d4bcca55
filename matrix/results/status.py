"""Decides what results mean. Every exit status and every format reads this, and nothing else."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from matrix.core.errors import Status
from matrix.core.model.result import Result, Scope
from matrix.core.protocol.diagnosis import Cause, Verdict
from matrix.results.cases import grouped
from matrix.results.folder import ResultsFolder
from matrix.results.suites import Score


class Doubt(StrEnum):
    """Why a cell's verdict is no answer to what was asked."""

    STALE = "stale"
    UNFINISHED = "unfinished"
    NOT_COMPARED = "not compared"


def doubt_about(result: Result) -> Doubt | None:
    if result.stale:
        return Doubt.STALE
    if result.pending or result.is_partial:
        return Doubt.UNFINISHED
    return Doubt.NOT_COMPARED if result.lacks_its_comparison else None


def is_broken(result: Result) -> bool:
    return not result.stale and any(each.verdict is Verdict.BROKEN for each in result.sightings)


def has_a_surprise(subject: Result | Score) -> bool:
    """Return whether today's source gave a verdict of its own that was not expected."""
    return not subject.stale and any(each.verdict.is_judged for each in subject.surprises)


def is_green(result: Result) -> bool:
    return result.as_expected and not doubt_about(result)


class Lack(StrEnum):
    """What a grid lacks, though none of its cells shows it."""

    CELL = "cell"  # it was selected, and has no run
    PART = "part"  # a shard or a folder that `merge --partial` did without
    ANY_RUN = "any-run"
    BUILD = "build"  # these two were named, and ran nothing
    ENVIRONMENT = "environment"
    HOST = "host"  # under `--strict`


@dataclass(frozen=True)
class Gap:
    lack: Lack
    name: str = ""
    skipped: Sequence[Result] = ()


@dataclass(frozen=True)
class Shown:
    """The cells that a command presents as its own, of all that its folder holds."""

    results: list[Result]
    gaps: Sequence[Gap]


@dataclass(frozen=True)
class GridStatus:
    results: Sequence[Result]
    scope: Scope = field(default_factory=Scope)
    is_a_shard: bool = False  # then the other shards may have run what this one could not

    @classmethod
    def of(cls, folder: ResultsFolder) -> "GridStatus":
        return cls(list(folder.results.values()), folder.scope, folder.is_a_shard)

    @classmethod
    def of_cells(
        cls, folder: ResultsFolder, ids: Iterable[str], scope: Scope, is_a_shard: bool = False
    ) -> "GridStatus":
        """Return the status of one command's cells. If it was interrupted, some have no result."""
        found = {name: folder.results.get(name) for name in ids}
        absent = tuple(name for name, result in found.items() if result is None)
        results = list(filter(None, found.values()))
        return cls(results, replace(scope, pending=absent, lost=()), is_a_shard)

    @property
    def shown(self) -> Shown:
        return Shown(list(self.results), self.gaps)

    @cached_property
    def gaps(self) -> list[Gap]:
        gaps = [Gap(Lack.PART, name) for name in self.scope.lost]
        gaps += [Gap(Lack.CELL, name) for name in self.scope.pending]
        if self.scope.strict and (lacking := list(filter(_is_beyond_the_host, self.results))):
            gaps.append(Gap(Lack.HOST, skipped=lacking))
        if gaps or self.is_a_shard:
            return gaps
        if all(result.verdict is Verdict.SKIP for result in self.results):
            return [Gap(Lack.ANY_RUN, skipped=self.results)]
        return list(self._named_in_vain())

    @property
    def not_green(self) -> list[Result]:
        in_a_gap = {result.id for gap in self.gaps for result in gap.skipped}
        return [each for each in self.results if each.id in in_a_gap or not is_green(each)]

    @property
    def exit_status(self) -> Status:
        if any(map(is_broken, self.results)) or any(gap.lack is Lack.HOST for gap in self.gaps):
            return Status.BROKEN
        if any(map(has_a_surprise, self.results)):
            return Status.UNEXPECTED
        return Status.BROKEN if self.gaps or self.not_green else Status.AS_EXPECTED

    def _named_in_vain(self) -> Iterator[Gap]:
        """A build that merely lacks what the cells ask for is no gap, since no host has that."""
        for name, cells in grouped(self.results, lambda result: result.env).items():
            if name in self.scope.environments and all(map(_never_started, cells)):
                yield Gap(Lack.ENVIRONMENT, name, cells)
        for name, cells in grouped(self.results, lambda result: result.mpi).items():
            ran_nothing = name in self.scope.builds and all(map(_never_started, cells))
            if ran_nothing and any(map(_is_beyond_the_host, cells)):
                yield Gap(Lack.BUILD, name, cells)


def _is_beyond_the_host(result: Result) -> bool:
    return result.diagnosis.kind is Cause.HOST_LACKS


def _never_started(result: Result) -> bool:
    return result.verdict is Verdict.SKIP and not any(run.is_conclusive for run in result.runs)
