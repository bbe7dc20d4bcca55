"""Groups the passing cells of each row by what they printed and wrote."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from matrix.core.comparing.baseline import ChangedFile, changed_files, unsteady_files
from matrix.core.comparing.output import ChangedLine, Lines, Noise, changed_lines
from matrix.core.model.result import Result, Run
from matrix.core.protocol.comparison import FILES, OUTPUT, CapturedOutput
from matrix.core.protocol.diagnosis import Verdict
from matrix.platforms.environments import ENVIRONMENTS
from matrix.results.cases import Case, case_of, in_grid_order
from matrix.results.run_files import read_product

Read = Callable[[str], str]  # returns the text of a file of the results folder


@dataclass
class OutputGroup:
    """An output group holds the cells of a row that agree."""

    product: CapturedOutput  # its first cell's
    lines: Lines
    results: list[Result] = field(default_factory=list)


class Row:
    """A row holds the passing cells of one case, on all builds and in all environments."""

    def __init__(self, results: list[Result], read: Read) -> None:
        self.results, self._read = results, read
        self._tolerance = results[0].tolerance

    @property
    def case(self) -> Case:
        return case_of(self.results[0])

    @cached_property
    def repeated(self) -> Result:
        """Return the cell that has run most often. What varies between its runs is noise."""
        return max(self.results, key=lambda result: len(passing_runs(result)))

    @property
    def knows_its_noise(self) -> bool:
        return len(passing_runs(self.repeated)) > 1

    @cached_property
    def groups(self) -> list[OutputGroup]:
        """Return the groups, with the largest first. It is empty if no output had to be read."""
        alike = _known_to_agree(self.results)
        if len(alike) == 1:
            return []
        groups: list[OutputGroup] = []
        for results in alike:
            product = self.product_of(results[0].representative_run)
            if product is None:
                continue
            own = OutputGroup(product, self._noise.without_it(product))
            group = next((each for each in groups if self._agree(each, own)), own)
            if group is own:
                groups.append(own)
            group.results += results
        for group in groups:
            group.results = _in_order(group.results)
        return sorted(groups, key=lambda group: -len(group.results))

    @property
    def differs(self) -> bool:
        return len(self.groups) > 1

    @property
    def is_too_unsteady(self) -> bool:
        """Return whether the cells agree only because most of their output is noise."""
        return len(self.groups) == 1 and self._noise.is_most_of_the_output

    @cached_property
    def unsteady_files(self) -> set[str]:
        return unsteady_files(self._samples) if self.groups else set()

    def changed_lines(self, one: OutputGroup, other: OutputGroup) -> Iterator[ChangedLine]:
        return changed_lines(one.lines, other.lines, self._tolerance)

    def changed_files(self, one: OutputGroup, other: OutputGroup) -> Iterator[ChangedFile]:
        left, right = (group.product.files or {} for group in (one, other))
        return changed_files(left, right, unsteady_files(self._samples))

    def product_of(self, run: Run) -> CapturedOutput | None:
        return read_product(run, self._read)

    def _agree(self, one: OutputGroup, other: OutputGroup) -> bool:
        return not any(self.changed_lines(one, other)) and not any(self.changed_files(one, other))

    @cached_property
    def _samples(self) -> list[CapturedOutput]:
        # Of many repeats, a few show the noise as well as all.
        runs = passing_runs(self.repeated)[:20]
        return [product for product in map(self.product_of, runs) if product]

    @cached_property
    def _noise(self) -> Noise:
        return Noise(self._samples, self._tolerance)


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


def passing_runs(result: Result) -> list[Run]:
    return [run for run in (*result.runs, *result.noise_runs) if run.verdict is Verdict.PASS]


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
