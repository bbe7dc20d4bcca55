"""What a grid shows beside each verdict: the letter of its output, its time and its memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from matrix.core.model.result import Result
from matrix.reports.measures import compared_measures, key_to, measures_of
from matrix.reports.outputs import KEY, Outputs, no_outputs


@dataclass(frozen=True)
class Extras:
    """Extras are the additions to one grid. By default there are none."""

    outputs: Outputs = field(default_factory=no_outputs)
    measures: tuple[str, ...] = ()

    @classmethod
    def of(cls, results: list[Result], outputs: Outputs, measures: Sequence[str] = ()) -> "Extras":
        """What was compared is always shown."""
        return cls(outputs, (*measures, *compared_measures(results)))

    def beside(self, result: Result) -> str:
        """Return the text that follows the cell's mark, with a space before it."""
        parts = [self.outputs.letters.get(result.id, ""), measures_of(result, self.measures)]
        return "".join(f" {part}" for part in parts if part)

    @property
    def keys(self) -> list[str]:
        letters = [KEY] if self.outputs.letters else []
        return [*letters, *key_to(self.measures)]


NO_EXTRAS = Extras()
