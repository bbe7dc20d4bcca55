"""Writes the command that runs one cell again."""

import shlex
from collections.abc import Iterable
from dataclasses import replace

from matrix.core.model.build import Build, FromSource, OwnInstall
from matrix.core.model.cell import PIPED, Comparing
from matrix.core.model.reproducer import VARIANT
from matrix.core.model.result import Result
from matrix.core.options import OPTIONS
from matrix.core.protocol.placement import spelled
from matrix.platforms.settings import LAYOUT

# What runs comes first, and its limits last. The other options are in the order of `--help`.
_PLACES = dict.fromkeys(["command", "junit", "exclude"], -1)
_PLACES |= dict.fromkeys(["timeout", "command_timeout", "memory", "repeat"], 1)
_IN_ORDER = sorted(
    (each for each in OPTIONS if each.field != "args"), key=lambda each: _PLACES.get(each.field, 0)
)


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
    if result.diagnosis.layout:  # as it was, it would only be skipped again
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
    is_piped = result.input is not None and result.input.origin == PIPED
    given = vars(options) | _comparing_options(options.comparing)
    given |= {"settings": settings, "exclude": result.source.loaded_with.exclude}
    if options.stdin:
        given["stdin"] = PIPED if is_piped else stdin or options.stdin
    if result.repeat > 1 and not checks:
        given["repeat"] = result.repeat
    for option in _IN_ORDER:
        for text in option.texts(given.get(option.field)):
            words += [option.flag, text]
    words += extra
    if options.args is not None:
        words += ["--", *options.args]
    if result.input and is_piped:
        return f"{shlex.join(words)} < {shlex.quote(stdin or f'results/{result.input.copy}')}"
    return shlex.join(words)


def _comparing_options(comparing: Comparing) -> dict[str, object]:
    given: dict[str, object] = {"tolerance": comparing.tolerance, "ignore": comparing.ignore}
    if comparing.reference:
        parts = [_selector(comparing.reference), comparing.environment]
        given["compare"] = "/".join(filter(None, parts))
    aspects = comparing.judged or comparing.aspects
    if aspects != Comparing.aspects:
        given["compare_on"] = aspects
    if comparing.slowdown != Comparing.slowdown:
        given["slowdown"] = comparing.slowdown
    return given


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
