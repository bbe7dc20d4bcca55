from dataclasses import dataclass, field, fields, replace


@dataclass(frozen=True)
class Grid:
    """A grid is a cross product as the user wrote it. An empty axis takes its defaults."""

    repro: tuple[str, ...] = ()
    mpi: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    settings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    variables: dict[str, tuple[str, ...]] = field(default_factory=dict)
    cflags: tuple[str, ...] = ()
    args: tuple[str, ...] | None = None
    timeout: float | None = None
    memory: float | None = None
    repeat: int | None = None
    pip: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    stdin: str = ""  # an absolute path, or "-" for `piped`
    piped: str = ""  # in base64. It cannot be read again, so `--resume` needs it here
    launcher_args: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    command: str = ""
    junit: str = ""
    exclude: tuple[str, ...] = ()
    compare: str = ""  # a selector of one build, and perhaps /ENVIRONMENT
    compare_on: tuple[str, ...] = ()
    tolerance: float | None = None
    ignore: tuple[str, ...] = ()
    slowdown: float | None = None
    command_timeout: float | None = None

    def overridden_by(self, other: "Grid") -> "Grid":
        """Return this grid with each axis that the other one sets taken from there."""
        unset = Grid()
        names = [axis.name for axis in fields(other)]
        given = {n: getattr(other, n) for n in names if getattr(other, n) != getattr(unset, n)}
        given["settings"] = self.settings | other.settings
        given["variables"] = self.variables | other.variables
        return replace(self, **given)


@dataclass(frozen=True)
class Shard:
    """A shard is the part of a selection's cells that one machine runs."""

    index: int  # from 1
    count: int
    grid: str = ""  # a digest of all shards' cells
    cells: tuple[str, ...] = ()  # the ids of its own

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"
