from dataclasses import dataclass

from matrix.core.comparing.usage import DEFAULT_SLOWDOWN
from matrix.core.model.build import Build
from matrix.core.protocol.comparison import OUTPUT


@dataclass(frozen=True)
class Comparing:
    """This says with which build a cell is compared, on what, and how strictly."""

    reference: Build | None = None
    environment: str = ""  # the reference's, if that is not the cell's own
    aspects: tuple[str, ...] = (OUTPUT,)
    tolerance: float | None = None
    ignore: tuple[str, ...] = ()
    slowdown: float = DEFAULT_SLOWDOWN
    chosen_for: str = ""  # if the user named no reference, the aspect in which this one is best

    @property
    def judged(self) -> tuple[str, ...]:
        """Return the aspects in which a difference from the reference makes the cell `wrong`."""
        if self.reference is None:
            return ()
        return (self.chosen_for,) if self.chosen_for else self.aspects
