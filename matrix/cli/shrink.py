import os
import shlex
from dataclasses import replace
from pathlib import Path

import click

from matrix.cli.options import base_option, cell_argument, results_option
from matrix.cli.progress import Progress
from matrix.core.errors import Status, UsageError
from matrix.core.files import write_atomically
from matrix.core.model.build import Build
from matrix.core.model.cell import Cell, Grid
from matrix.core.model.reproducer import VARIANT
from matrix.core.model.result import Result
from matrix.core.paths import SHIPPED
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.text import plural, printable
from matrix.core.time_to_go import roughly
from matrix.engines.docker import DockerEngine, DockerInstaller
from matrix.images.toolchain import DEFAULT_BASE
from matrix.inputs.builds import select, with_content
from matrix.inputs.grids import load_matrix_file
from matrix.investigate.shrink import (
    Shrinker,
    SoundnessGuard,
    can_reduce_source,
    context_for,
    flattened,
    oracle_for,
    source_of,
)
from matrix.lab.permissions import with_remembered_privileges
from matrix.lab.plan import check_available
from matrix.lab.rerun import cell_as_it_ran
from matrix.platforms.families import DEFAULT_FAMILIES
from matrix.reports.facts import finding_heading
from matrix.reports.rerun import rerun_command
from matrix.reports.view import input_path
from matrix.results.cases import case_of
from matrix.results.folder import ResultsFolder


@click.command("shrink")
@cell_argument
@click.option(
    "--output",
    "-o",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where the smallest source so far is kept.",
)
@click.option("--good", metavar="SEL", help="A build that passes. Default: one from the results.")
@click.option(
    "--budget",
    type=click.IntRange(1),
    default=900,
    show_default=True,
    metavar="SECONDS",
    help="Stop after this long, not counting the building of images.",
)
@base_option
@results_option
def command(
    cell: str, output: Path, good: str | None, budget: int, base_image: str | None, results: Path
) -> Status:
    """Lower a failing cell's ranks, drop its needless settings, and reduce its C or C++ source.

    Each step must fail the same way, still pass on a good build, and add no error that the
    checkers of `check` can find.
    """
    folder = ResultsFolder.existing(results)
    result = folder.find(cell)
    if result.source.project:
        raise UsageError(
            f"{result.id} is a script or a command, which compiles and launches by itself, so there"
            " is no one source or rank count to reduce. Run the program of its failing launch as"
            " a bare file, with --launcher-args, --stdin and `-- ARGS`, and shrink that cell"
        )
    if not result.verdict.is_failure or result.verdict is Verdict.NOBUILD:
        raise UsageError(f"{result.id} is `{result.verdict}`; shrink takes a failure at run time")
    stored = with_remembered_privileges(cell_as_it_ran(result, folder), results, Grid())
    original = flattened(stored)
    _check_output(output, original, result, folder)
    good_builds = _good_builds(good, result, folder)
    written = b""
    status = Status.AS_EXPECTED

    def on_try(best: Cell, tried: int, seconds_left: float) -> None:
        nonlocal written
        source = source_of(best)
        left = f"; at most {roughly(seconds_left)} to go" if seconds_left > 0 else ""
        progress.status(f"{_size(best)}; {tried} tried{left}", changed=source != written)
        if source != written:
            write_atomically(output, source)
            written = source

    with DockerEngine() as engine, Progress() as progress:
        check_available(original, engine.host)
        installer = DockerInstaller(engine, base_image or DEFAULT_BASE, progress.building)
        context = context_for(installer)
        oracle, start = oracle_for(original, result, good_builds, context)
        progress.note(f"It fails on {result.mpi} and passes on {oracle.good.id}.")
        guard = SoundnessGuard(original, oracle.good, context)
        progress.note(_about(guard))
        shrinker = Shrinker(start, oracle, guard, budget, on_try)
        on_try(start, 0, budget)
        try:
            shrinker.lower_ranks()
            shrinker.drop_what_does_not_matter()
            if can_reduce_source(start):
                shrinker.reduce_source(installer)
                shrinker.lower_ranks()
                shrinker.drop_what_does_not_matter()
            else:
                progress.note(
                    "The source stays whole: only C and C++ with no build command can be reduced."
                )
        except KeyboardInterrupt:
            status = Status.INTERRUPTED
        on_try(shrinker.best, shrinker.tried, 0)
    if status or shrinker.out_of_time:
        click.echo(f"{'Interrupted' if status else 'The budget ran out'}; this is the best so far.")
    _conclude(original, shrinker.best, result, oracle.good, output, input_path(result, folder))
    return status


def _about(guard: SoundnessGuard) -> str:
    if not guard.checkers:
        return "No checker can follow this program, so a step may add an error of its own."
    said = f"Each step is checked by: {', '.join(guard.checkers)}."
    if guard.errors:
        said += f" The program is at fault already ({finding_heading(guard.errors[0])})."
    return said


def _check_output(output: Path, cell: Cell, result: Result, folder: ResultsFolder) -> None:
    origin = SHIPPED / folder.live_origin(result.source.origin)
    homes = [origin, *origin.parents, folder.file(result.source.copy).parent]
    theirs = (home / name for home in homes for name in cell.reproducer.files)
    if output.exists() and any(path.is_file() and output.samefile(path) for path in theirs):
        raise UsageError(f"{output} is the original, which is never changed; name another file")


def _good_builds(selector: str | None, result: Result, folder: ResultsFolder) -> list[Build]:
    """Return builds that may pass, best first. A near release of one family differs least."""
    builds = load_matrix_file().builds
    if selector:
        return [with_content(build) for build in reversed(select(selector, builds))]
    if reference := result.options.comparing.reference:
        return [reference]
    passing = [
        other.build
        for other in folder.results.values()
        if other.verdict is Verdict.PASS
        and (other.env, case_of(other)) == (result.env, case_of(result))
    ]
    own = result.build
    passing.sort(key=lambda b: (b.family != own.family, b.release < own.release, b.release))
    newest = [b for name in (own.family, *DEFAULT_FAMILIES) for b in select(name, builds)]
    return list({b.id: b for b in [*passing[:2], *newest] if b.id != own.id}.values())


def _size(cell: Cell) -> str:
    return f"{plural(len(source_of(cell).splitlines()), 'line')}, {plural(cell.ranks, 'rank')}"


def _conclude(
    original: Cell, best: Cell, result: Result, good: Build, output: Path, stdin: str
) -> None:
    options = replace(best.options, args=best.args or None, timeout=original.options.timeout)
    options = replace(options, stdin=best.stdin, launcher_args=best.launcher_args, keep=best.keep)
    settings = {key: value for key, value in best.settings.items() if key != VARIANT}
    small = replace(result, ranks=best.ranks, settings=settings, options=options)
    name = os.path.join(os.curdir, output) if str(output).startswith("-") else str(output)
    lines = [f"From {_size(original)} to {_size(best)}, in {output}."]
    if len(original.reproducer.files) > 1 or original.reproducer.entry != original.variant.source:
        lines += [f"It stands for {shlex.quote(original.variant.source)}; nothing else was copied."]
    lines += [f"  $ {rerun_command(small, name, ['--mpi', good.id], stdin)}"]
    click.echo(printable("\n".join(lines)))
