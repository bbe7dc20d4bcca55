"""Writes the command that runs one cell again."""

import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from matrix.core import paths
from matrix.core.invocation import our_command, path_from
from matrix.core.model.build import Build, FromSource, OwnInstall
from matrix.core.model.cell import PIPED, Comparing
from matrix.core.model.host import DEFAULT_ENGINE
from matrix.core.model.result import Result
from matrix.core.options import OPTIONS
from matrix.core.protocol.placement import spelled
from matrix.platforms.environments import ENVIRONMENTS
from matrix.platforms.environments.plain import Single
from matrix.platforms.families import unrelated_family
from matrix.platforms.settings import LAYOUT
from matrix.results.folder import ResultsFolder

# What runs comes first, and its limits last. The other options are in the order of `--help`.
_PLACES = dict.fromkeys(["command", "junit", "exclude"], -1)
_PLACES |= dict.fromkeys(["timeout", "command_timeout", "memory", "repeat"], 1)
_IN_ORDER = sorted(
    (each for each in OPTIONS if each.field != "args"), key=lambda each: _PLACES.get(each.field, 0)
)
_Way = Callable[[str], str]  # from an absolute path to the reader's name for it


def local_rerun(
    result: Result, folder: ResultsFolder, extra: Sequence[str] = (), checks: bool = False
) -> str:
    """Return the command for the terminal, which runs from the current folder."""

    def way(path: str) -> str:
        if not Path(path).is_relative_to(Path.cwd()):
            return path
        near = os.path.relpath(path)
        # A bare word could be an option, or the name of a shipped reproducer.
        return near if "." in near and near[0] != "-" else f"./{near}"

    return _from_folder(result, folder, way, [*extra, *results_flag(folder)], checks)


def shared_rerun(result: Result, folder: ResultsFolder, is_stored: bool) -> str:
    """Return the command for a report. It runs from the current folder, and names no home folder.

    A report that `is_stored` in the results folder names no folder that the results do not. If
    that cannot be done from here, it is done from the folder that holds them.
    """
    results, origin = os.path.abspath(folder.path), folder.live_origin(result.source.origin)
    start = os.getcwd()
    is_far = os.path.isabs(origin) and not Path(start).is_relative_to(
        os.path.commonpath([results, origin])
    )
    if is_stored and is_far and not Path(origin).is_relative_to(start):
        start = os.path.dirname(results)

    def way(path: str) -> str:
        found = path_from(start, path)
        return os.path.relpath(path, start) if os.path.isabs(found) else found

    is_needed = result.build.is_from_source or Path(results).is_relative_to(start)
    place = os.path.relpath(results, start)
    flags = ["--results", place] if is_needed and place != "results" else []
    return _from_folder(result, folder, way, flags)


def results_flag(folder: ResultsFolder) -> list[str]:
    return [] if folder.path == Path("results") else ["--results", str(folder.path)]


def _from_folder(
    result: Result, folder: ResultsFolder, way: _Way, flags: Sequence[str], checks: bool = False
) -> str:
    origin, stdin = folder.live_origin(result.source.origin), ""
    if result.input and result.input.origin == PIPED:  # what was piped has only a copy
        stdin = os.path.relpath(folder.path / result.input.copy)
    elif result.input:
        stdin = way(folder.live_origin(result.input.origin))
    if result.grid_file:
        flags = ["--grid", way(folder.live_origin(result.grid_file)), *flags]
    if result.base_image:
        flags = ["--base-image", result.base_image, *flags]
    engine = result.provenance.engine
    if engine and engine != DEFAULT_ENGINE:
        flags = ["--engine", engine, *flags]
    reproducer = way(origin) if os.path.isabs(origin) else origin
    return rerun_command(result, reproducer, flags, stdin, checks, way)


def rerun_command(
    result: Result,
    reproducer: str,
    extra: Iterable[str] = (),
    stdin: str = "",
    checks: bool = False,
    way: _Way = str,
) -> str:
    """Return the command, quoted for a shell.

    `reproducer` is the reader's name for it, and `extra` holds options of the run as a whole.
    `stdin` is the reader's name for the cell's input, or for the copy of what was piped in.
    If it `checks`, it is the command that checks the cell's program.
    """
    if result.diagnosis.layout:  # as it was, it would only be skipped again
        layout = result.diagnosis.layout
        settings = result.settings | {LAYOUT: spelled(layout)}
        environment = result.diagnosis.environment or result.env
        result = replace(result, env=environment, ranks=sum(layout), settings=settings)
    options = result.options
    words = ["check" if checks else "run", reproducer, "--mpi", _selector(result.build, way)]
    words += ["--env", result.env, "-n", str(result.ranks)]
    if checks:
        words += _beside_a_checked(result)
    is_piped = result.input is not None and result.input.origin == PIPED
    given = vars(options) | _comparing_options(options.comparing, way)
    given |= {"settings": result.settings, "exclude": result.source.loaded_with.exclude}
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
        return f"{our_command(*words)} < {shlex.quote(stdin or f'results/{result.input.copy}')}"
    return our_command(*words)


def _beside_a_checked(result: Result) -> list[str]:
    """Add an MPI that can put a finding in doubt, and a place where checkers work."""
    words = [] if result.build.is_own_install else ["--mpi", unrelated_family(result.build.family)]
    environment = ENVIRONMENTS.get(result.env)
    if environment and not environment.takes_checkers:
        words += ["--env", Single.name]
    return words


def _comparing_options(comparing: Comparing, way: _Way) -> dict[str, object]:
    given: dict[str, object] = {"tolerance": comparing.tolerance, "ignore": comparing.ignore}
    if comparing.reference:
        parts = [_selector(comparing.reference, way), comparing.environment]
        given["compare"] = "/".join(filter(None, parts))
    aspects = comparing.judged or comparing.aspects
    if aspects != Comparing.aspects:
        given["compare_on"] = aspects
    if comparing.slowdown != Comparing.slowdown:
        given["slowdown"] = comparing.slowdown
    return given


def _selector(build: Build, way: _Way) -> str:
    """Return the value of `--mpi`. It is NAME=PATH if a path of the user's alone defines the build.

    Any other build from source is found by its id, in the results folder if nowhere else.
    """
    origin = build.origin
    if isinstance(origin, OwnInstall):
        return f"{build.suffix}={origin.prefix}"
    if isinstance(origin, FromSource) and origin.form == "folder":
        customised = origin.configure or origin.patches or origin.packages or origin.debug
        if not customised and not Path(origin.location).is_relative_to(paths.cache()):
            return f"{build.suffix}={way(origin.location)}"
    return build.id
