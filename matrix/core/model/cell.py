"""Grids as the user wrote them, and the cells that they expand to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import PurePath

from matrix.core.comparing.usage import DEFAULT_SLOWDOWN
from matrix.core.model.build import Build
from matrix.core.model.digest import digest
from matrix.core.model.reproducer import (
    RUN_TESTS,
    VARIANT,
    Expectation,
    Language,
    Reproducer,
    Variant,
    language_of,
    with_arguments,
)
from matrix.core.options import ID_PARTS, OPTIONS, Shape
from matrix.core.protocol.comparison import OUTPUT
from matrix.core.protocol.diagnosis import Verdict

PIPED = "-"
_BY_ID_PART = {
    part: sorted((each for each in OPTIONS if each.id_part == part), key=lambda o: o.is_late)
    for part in ID_PARTS
}
# The digest of any other part also covers its name, so that two parts never look alike.
_UNLABELLED = ("program", "launch", "packages")
_PLAIN = re.compile(r"[A-Za-z0-9_+][A-Za-z0-9_.+=-]{0,39}")


@dataclass(frozen=True)
class Comparing:
    """With which build a cell is compared, on what, and how strictly."""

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


@dataclass(frozen=True)
class Input:
    """What `--stdin` names. It is no part of the source, so it makes nothing stale."""

    origin: str  # an absolute path, or PIPED
    content: bytes
    mode: int = field(default=0o666, compare=False)
    place: str = field(default="", compare=False)  # as in Reproducer


@dataclass(frozen=True)
class StoredInput:
    origin: str  # relative to the results folder, or PIPED
    copy: str  # in the results folder
    place: str = ""  # as in StoredSource


@dataclass(frozen=True)
class Options:
    """What the user adds to, or changes in, what the reproducer asks for."""

    variables: dict[str, str] = field(default_factory=dict)
    cflags: tuple[str, ...] = ()
    args: tuple[str, ...] | None = None
    timeout: float | None = None
    memory: float | None = None
    pip: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    stdin: str = ""  # a name for the cell's input, which stays the same when that is edited
    launcher_args: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()  # globs
    command: str = ""
    junit: str = ""
    comparing: Comparing = field(default_factory=Comparing)
    command_timeout: float | None = None

    def id_parts(self) -> Iterator[str]:
        for part, options in _BY_ID_PART.items():
            given = [o.field for o in options if getattr(self, o.field) != getattr(_UNSET, o.field)]
            if given:
                counted = (o for o in options if o.field in given or not o.is_late)
                values = [each.canonical(getattr(self, each.field)) for each in counted]
                label = [] if part in _UNLABELLED else [part]
                yield digest(*label, *values, length=8)


_UNSET = Options()


@dataclass(frozen=True)
class Cell:
    """One reproducer on one build, with an environment, rank count and settings."""

    reproducer: Reproducer
    build: Build
    environment: str
    ranks: int
    settings: dict[str, str] = field(default_factory=dict)
    options: Options = field(default_factory=Options)
    repeat: int = 1
    expectation: Expectation = field(default_factory=Expectation)
    input: Input | None = None
    # By the user, and not by files that we were given.
    environment_is_named: bool = field(default=False, compare=False)
    experiment: str = ""  # it then runs only to show what varies in its output
    expected_tests: dict[str, tuple[Verdict, ...]] = field(default_factory=dict)  # by name

    @cached_property
    def id(self) -> str:
        parts = [self.reproducer.name, self.build.id, self.environment, f"n{self.ranks}"]
        for key, value in sorted(self.settings.items()):
            parts.append(f"{key}={value if _PLAIN.fullmatch(value) else digest(value, length=8)}")
        return "/".join([*parts, *self.options.id_parts()])

    @property
    def variant(self) -> Variant:
        return self.reproducer.variants[self.settings.get(VARIANT, "")]

    @property
    def language(self) -> Language:
        return Language.SHELL if self.command else self.variant.language

    @property
    def languages(self) -> frozenset[Language]:
        """Return the languages that its ranks may be written in."""
        if not self.command:
            return frozenset({self.language})
        suffixes = self.reproducer.files.suffixes
        return frozenset(filter(None, (language_of(f"x{each}") for each in suffixes)))

    @property
    def command(self) -> str:
        """Return the whole text for the shell, or nothing if the reproducer is a program."""
        command = self.options.command or self.variant.command or self.reproducer.command
        return with_arguments(command, self.args) if command else ""

    @property
    def is_pytest(self) -> bool:
        return self.command.partition(" ")[0] == RUN_TESTS

    @property
    def junit(self) -> str:
        return self.options.junit or self.reproducer.junit

    @property
    def args(self) -> tuple[str, ...]:
        return self.variant.args if self.options.args is None else self.options.args

    @property
    def variables(self) -> dict[str, str]:
        return self.variant.variables | self.options.variables

    @property
    def cflags(self) -> tuple[str, ...]:
        return self.variant.cflags + self.options.cflags

    @property
    def pip(self) -> tuple[str, ...]:
        """Return the requirements to install. Only Python ranks and scripts have any."""
        if self.language not in (Language.PYTHON, Language.SHELL):
            return ()
        return tuple(sorted({*self.reproducer.pip, *self.options.pip}))

    @property
    def conda(self) -> tuple[str, ...]:
        return tuple(sorted({*self.reproducer.conda, *self.options.conda}))

    @property
    def apt(self) -> tuple[str, ...]:
        return tuple(sorted({*self.reproducer.apt, *self.options.apt}))

    @property
    def stdin(self) -> str:
        """Return the name of what rank 0, or the command, reads. It may be empty."""
        if self.input is None:
            return self.reproducer.stdin
        origin = self.input.origin
        name = "piped.stdin" if origin == PIPED else f"{PurePath(origin).stem}.stdin"
        while name in self.reproducer.files:
            name = f"_{name}"
        return name

    @property
    def launcher_args(self) -> tuple[str, ...]:
        return self.reproducer.launcher_args + self.options.launcher_args

    @property
    def keep(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.reproducer.keep + self.options.keep))

    @property
    def ignore(self) -> tuple[str, ...]:
        return self.reproducer.ignore + self.options.comparing.ignore

    @property
    def tolerance(self) -> float | None:
        given = self.options.comparing.tolerance
        return self.reproducer.tolerance if given is None else given

    @property
    def timeout(self) -> float:
        return self.options.timeout or self.reproducer.timeout

    @property
    def command_timeout(self) -> float | None:
        return self.options.command_timeout or self.reproducer.command_timeout

    @property
    def memory(self) -> float:
        return self.options.memory or self.reproducer.memory


@dataclass(frozen=True)
class Grid:
    """A cross product as the user wrote it. An empty axis takes its defaults."""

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
    only: tuple[str, ...] = ()  # texts that a cell's id must hold
    expect: tuple[Expectation, ...] | None = None  # of the matrix file, if there is one

    def overridden_by(self, other: "Grid") -> "Grid":
        """Return this grid with each axis that the other one sets taken from there."""
        unset = Grid()
        names = [axis.name for axis in fields(other)]
        given = {n: getattr(other, n) for n in names if getattr(other, n) != getattr(unset, n)}
        for axes in (each.field for each in OPTIONS if each.shape is Shape.AXES):
            given[axes] = getattr(self, axes) | getattr(other, axes)
        return replace(self, **given)


@dataclass(frozen=True)
class Shard:
    """The part of a selection's cells that one machine runs."""

    index: int  # from 1
    count: int
    grid: str = ""  # a digest of all shards' cells
    cells: tuple[str, ...] = ()  # the ids of its own
    terms: tuple[str, ...] = ()  # a digest of each one's limits, comparison and expectations
    retried_with: str = ""  # a digest of what a later try has changed in those

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"
