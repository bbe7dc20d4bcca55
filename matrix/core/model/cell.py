import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

from matrix.core.model.build import Build
from matrix.core.model.comparing import Comparing
from matrix.core.model.digest import digest
from matrix.core.model.project import with_arguments
from matrix.core.model.reproducer import (
    VARIANT,
    Expectation,
    Language,
    Reproducer,
    Variant,
    language_of,
)
from matrix.core.model.stdin import PIPED, Input

_PLAIN = re.compile(r"[A-Za-z0-9_+][A-Za-z0-9_.+=-]{0,39}")


@dataclass(frozen=True)
class Options:
    """Options are what the user adds to, or changes in, what the reproducer asks for."""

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
    keep: tuple[str, ...] = ()  # globs; they change nothing that runs, so the id leaves them out
    command: str = ""
    junit: str = ""
    comparing: Comparing = field(default_factory=Comparing)  # the id leaves this out too
    command_timeout: float | None = None


@dataclass(frozen=True)
class Cell:
    """A cell is one reproducer on one build, with an environment, rank count and settings."""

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

    @cached_property
    def id(self) -> str:
        parts = [self.reproducer.name, self.build.id, self.environment, f"n{self.ranks}"]
        for key, value in sorted(self.settings.items()):
            parts.append(f"{key}={value if _PLAIN.fullmatch(value) else digest(value, length=8)}")
        options = self.options
        if options.pip:
            added = (options.variables, options.cflags, options.args, sorted(set(options.pip)))
            parts.append(digest(*added, length=8))
        elif options.variables or options.cflags or options.args is not None:
            parts.append(digest(options.variables, options.cflags, options.args, length=8))
        if options.stdin or options.launcher_args:
            parts.append(digest(options.stdin, options.launcher_args, length=8))
        if options.command or options.junit:
            parts.append(digest("command", options.command, options.junit, length=8))
        if options.conda or options.apt:
            parts.append(digest(sorted(set(options.conda)), sorted(set(options.apt)), length=8))
        return "/".join(parts)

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
