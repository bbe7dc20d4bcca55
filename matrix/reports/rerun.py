"""Writes the command that runs one cell again."""

import shlex
from collections.abc import Iterable
from dataclasses import replace

from matrix.core.model.build import Build, FromSource, OwnInstall
from matrix.core.model.cell import PIPED, Comparing
from matrix.core.model.reproducer import VARIANT
from matrix.core.model.result import Result
from matrix.core.protocol.placement import spelled
from matrix.platforms.settings import LAYOUT


def rerun_command(
    result: Result,
    reproducer: str,
    extra: Iterable[str] = (),
    stdin: str = "",
    checks: bool = False,
) -> str:
    """Return the command, quoted for a shell.

    `reproducer` is the reader's name for it, and `extra` holds options of the run as a whole.
    `stdin` is the reader's name for the cell's input, or for the copy of what was piped in.
    If it `checks`, it is the command that checks the cell's program, on the default builds.
    """
    if result.diagnosis and result.diagnosis.layout:  # as it was, it would only be skipped again
        layout = result.diagnosis.layout
        settings = result.settings | {LAYOUT: spelled(layout)}
        environment = result.diagnosis.environment or result.env
        result = replace(result, env=environment, ranks=sum(layout), settings=settings)
    options = result.options
    words = ["mpi-matrix", "run", reproducer, "--mpi", _selector(result.build)]
    words += ["--env", result.env, "-n", str(result.ranks)]
    settings = result.settings
    if checks:
        own = words[3:5] if isinstance(result.build.origin, OwnInstall) else []
        words = ["mpi-matrix", "check", reproducer, *own, "-n", str(result.ranks)]
        settings = {key: value for key, value in settings.items() if key in (VARIANT, LAYOUT)}
    if options.command:
        words += ["--command", options.command]
    if options.junit:
        words += ["--junit", options.junit]
    for glob in result.source.loaded_with.exclude:
        words += ["--exclude", glob]
    for key, value in settings.items():
        words += ["--set", f"{key}={value}"]
    for name, value in options.variables.items():
        words += ["--var", f"{name}={value}"]
    if options.cflags:
        words += ["--cflags", shlex.join(options.cflags)]
    for requirement in options.pip:
        words += ["--pip", requirement]
    for spec in options.conda:
        words += ["--conda", spec]
    for name in options.apt:
        words += ["--apt", name]
    is_piped = result.input is not None and result.input.origin == PIPED
    if options.stdin:
        words += ["--stdin", PIPED if is_piped else stdin or options.stdin]
    if options.launcher_args:
        words += ["--launcher-args", shlex.join(options.launcher_args)]
    for glob in options.keep:
        words += ["--keep", glob]
    words += _comparing_flags(options.comparing)
    if options.timeout:
        words += ["--timeout", f"{options.timeout:g}"]
    if options.command_timeout:
        words += ["--command-timeout", f"{options.command_timeout:g}"]
    if options.memory:
        words += ["--memory", f"{options.memory:g}"]
    if result.repeat > 1 and not checks:
        words += ["--repeat", str(result.repeat)]
    words += extra
    if options.args is not None:
        words += ["--", *options.args]
    if result.input and is_piped:
        return f"{shlex.join(words)} < {shlex.quote(stdin or f'results/{result.input.copy}')}"
    return shlex.join(words)


def _comparing_flags(comparing: Comparing) -> list[str]:
    words = []
    if comparing.reference:
        parts = [_selector(comparing.reference), comparing.environment]
        words += ["--compare", "/".join(filter(None, parts))]
    aspects = comparing.judged or comparing.aspects
    if aspects != Comparing.aspects:
        words += ["--compare-on", ",".join(aspects)]
    if comparing.tolerance is not None:
        words += ["--tolerance", f"{comparing.tolerance:g}"]
    for pattern in comparing.ignore:
        words += ["--ignore", pattern]
    if comparing.slowdown != Comparing.slowdown:
        words += ["--slowdown", f"{comparing.slowdown:g}"]
    return words


def _selector(build: Build) -> str:
    """Return the value of `--mpi`. It is NAME=PATH if a path alone defines the build."""
    origin = build.origin
    if isinstance(origin, OwnInstall):
        return f"{build.suffix}={origin.prefix}"
    if isinstance(origin, FromSource) and origin.form == "folder":
        customised = origin.configure or origin.patches or origin.packages or origin.debug
        if not customised:
            return f"{build.suffix}={origin.location}"
    return build.id
