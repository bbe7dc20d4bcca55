"""Compares the passing cells of each row: what they printed and wrote, their time and memory."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property

from matrix.core.comparing.noise import Change, Runs, changes
from matrix.core.comparing.usage import leaks
from matrix.core.model.result import Result
from matrix.core.protocol.comparison import FILES, MEMORY, OUTPUT, Usage
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import in_bytes
from matrix.platforms.environments import ENVIRONMENTS
from matrix.results.cases import Case, build_order, case_of, in_grid_order
from matrix.results.run_files import read_product

Read = Callable[[str], str]  # returns the text of a file of the results folder
_MOST_REPEATS_READ = 20  # of many, a few show the noise as well as all


class OutputGroup:
    """The cells of a row that agree."""

    def __init__(self, leader: Result, runs: Runs) -> None:
        self.leader, self.runs = leader, runs  # the cell that stands for the group
        self.results: list[Result] = []
        self._judges = [runs]

    def admits(self, runs: Runs) -> bool:
        """Return whether a cell agrees with the leader, or with another member that ran again."""
        if all(any(_changes(judge, runs)) for judge in self._judges):
            return False
        if runs.count > 1:
            self._judges.append(runs)
        return True

    def changes_to(self, other: "OutputGroup") -> list[Change]:
        """Return the certain differences, or all if none is certain."""
        found = [list(each) for each in _both_ways(self.runs, other.runs)]
        certain = [[change for change in each if change.is_certain] for each in found]
        return next(filter(None, [*certain, *found]), [])


class Row:
    """The passing cells of one case, on all builds and in all environments."""

    def __init__(self, results: list[Result], read: Read) -> None:
        self.results, self._read = results, read

    @property
    def case(self) -> Case:
        return case_of(self.results[0])

    @cached_property
    def groups(self) -> list[OutputGroup]:
        """Return the groups, with the largest first. It is empty if no output had to be read."""
        alike = _known_to_agree(self.results)
        if len(alike) == 1:
            return []
        read = [(runs, each) for each in alike if (runs := self.runs_of(most_run(each)))]
        # The steadiest lead, since a build whose result is garbage would admit any other.
        read.sort(key=lambda pair: -pair[0].steady_share if pair[0].count > 1 else 1)
        groups: list[OutputGroup] = []
        for runs, results in read:
            group = next((each for each in groups if each.admits(runs)), None)
            if group is None:
                group = OutputGroup(most_run(results), runs)
                groups.append(group)
            group.results += results
        for group in groups:
            group.results = _in_order(group.results)
        places = {result.id: place for place, result in enumerate(self.results)}
        return sorted(groups, key=lambda group: (-len(group.results), places[group.results[0].id]))

    @property
    def differs(self) -> bool:
        return len(self.groups) > 1

    @property
    def is_too_unsteady(self) -> bool:
        """Return whether the cells agree only because most of their output is noise."""
        return len(self.groups) == 1 and self.groups[0].runs.is_too_unsteady

    @property
    def unsteady_files(self) -> set[str]:
        return {name for group in self.groups for name in group.runs.noise.files}

    def runs_of(self, result: Result) -> Runs | None:
        """Return None if the cell's output cannot be read."""
        first = result.representative_run
        repeats = [run for run in result.runs if run is not first][:_MOST_REPEATS_READ]
        runs = [run for run in (first, *repeats, *result.noise_runs) if run.verdict is Verdict.PASS]
        outputs = [read_product(run, self._read) for run in runs]
        return Runs(list(filter(None, outputs)), result.tolerance) if outputs[0] else None


def rows(results: Iterable[Result], read: Read) -> list[Row]:
    """Return the rows that can be compared. A suite is left out, since its tests decide."""
    found: dict[Hashable, list[Result]] = {}
    for result in results:
        run, comparing = result.representative_run, result.options.comparing
        if (
            result.verdict is Verdict.PASS
            and run.product_digest
            and not (result.stale or run.tests)
        ):
            rules = (result.tolerance, comparing.ignore, FILES in comparing.aspects)
            found.setdefault((case_of(result), result.source.digest, rules), []).append(result)
    return sorted((Row(_in_order(each), read) for each in found.values()), key=lambda r: r.case)


def most_run(results: list[Result]) -> Result:
    """Return the cell whose noise is best known, or else the quickest in the first environment."""

    def key(result: Result) -> tuple[int, bool, float]:
        is_elsewhere = result.env != results[0].env
        return -len(result.noise_runs), is_elsewhere, result.representative_run.seconds

    return min(results, key=key)


def _both_ways(one: Runs, other: Runs) -> Iterator[Iterator[Change]]:
    """With no reference, a word must be noise on each build that ran again."""
    if one.count > 1 or other.count == 1:
        yield changes(one, other)
    if other.count > 1:
        yield (each._replace(what=each.what.swapped()) for each in changes(other, one))


def _changes(one: Runs, other: Runs) -> Iterator[Change]:
    return (change for way in _both_ways(one, other) for change in way)


def _in_order(results: list[Result]) -> list[Result]:
    if len(results) == 1:
        return results
    names = list(ENVIRONMENTS)
    return sorted(in_grid_order(results), key=lambda result: names.index(result.env))


def _known_to_agree(results: list[Result]) -> list[list[Result]]:
    """Join the cells whose products are equal, or that passed a comparison with one reference."""
    digests = {result.id: result.representative_run.product_digest for result in results}
    alike: dict[str, list[Result]] = {}
    for result in results:
        key, comparing = digests[result.id], result.options.comparing
        reference = result.representative_run.compared_with
        if reference and OUTPUT in comparing.judged:
            key = digests.get(reference, reference)
        alike.setdefault(key, []).append(result)
    return list(alike.values())


def rows_without_a_reference(results: Iterable[Result], aspect: str) -> list[list[Result]]:
    """Return the cells whose time or memory is compared with the best of their row."""
    found: dict[tuple[str, Case], list[Result]] = {}
    for result in results:
        comparing = result.options.comparing
        if aspect in comparing.aspects and (comparing.chosen_for or not comparing.reference):
            found.setdefault((result.env, case_of(result)), []).append(result)
    return list(found.values())


def amount_of(result: Result, aspect: str) -> float | None:
    run = result.representative_run
    return run.steady_growth if aspect == MEMORY else run.mpi_seconds


def best_first(row: list[Result], aspect: str) -> list[Result]:
    """Return the passing cells that were measured. Of equal builds, the newest comes first."""
    measured = [r for r in row if r.verdict is Verdict.PASS and amount_of(r, aspect) is not None]
    measured.sort(key=lambda result: build_order(result.build), reverse=True)
    return sorted(measured, key=lambda result: amount_of(result, aspect) or 0)


def growth_warnings(usage: Usage) -> list[str]:
    """Return a warning if the reference itself keeps growing, since that would hide a leak."""
    if not leaks(usage, 0):
        return []
    return [
        f"the reference's own memory kept growing, by {in_bytes(usage.steady_growth or 0)};"
        " the program may cause that, or a leak that these builds share"
    ]
