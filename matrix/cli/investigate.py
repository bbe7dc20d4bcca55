"""The commands that put one question to a Lab, and print its answer."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from matrix.cli.executing import executing, run_options, selected_cells
from matrix.cli.options import base_option, cell_argument, results_option, show_option
from matrix.cli.output import print_grid, print_lines, suggest_a_check, write_file
from matrix.cli.progress import Progress
from matrix.cli.selection import (
    WithProgramArguments,
    read_selection,
    selection_options,
    split_option,
)
from matrix.core.errors import Status, UsageError
from matrix.core.files import write_atomically
from matrix.core.invocation import our_command
from matrix.core.model.answers import BundleAnswer, ShrinkAnswer
from matrix.core.model.cell import Cell
from matrix.core.model.host import DEFAULT_ENGINE
from matrix.core.model.reproducer import VARIANT
from matrix.core.model.result import Result, Scope
from matrix.core.model.tree import Tree
from matrix.core.paths import SHIPPED
from matrix.core.protocol.diagnosis import Cause, Verdict
from matrix.core.text import one_line, plural, printable
from matrix.core.time_to_go import roughly
from matrix.inputs.selection import SelectionOptions
from matrix.investigate.bisect import bisect as find_commit
from matrix.investigate.bisect import cell_to_bisect, ends_of
from matrix.investigate.bundle import bundle as make_bundle
from matrix.investigate.bundle import check_can_bundle, checked_name, without_private_files
from matrix.investigate.check import check as find_blame
from matrix.investigate.check import check_failure
from matrix.investigate.shrink import (
    DEFAULT_BUDGET,
    ShrinkInterrupt,
    check_can_shrink,
    good_builds,
    source_of,
)
from matrix.investigate.shrink import shrink as find_smallest
from matrix.investigate.versions import versions as find_releases
from matrix.investigate.versions import with_every_release
from matrix.lab.lab import LabOptions
from matrix.lab.rerun import cell_as_it_ran
from matrix.platforms.families import DEFAULT_FAMILIES
from matrix.platforms.settings import CHECK
from matrix.reports import terminal, upstream
from matrix.reports.answers import size_of
from matrix.reports.html import PAGE
from matrix.reports.rerun import local_rerun
from matrix.reports.view import View
from matrix.results.folder import ResultsFolder
from matrix.results.status import GridStatus

_FILE = click.Path(dir_okay=False, path_type=Path)
_MOST_LISTED = 100
_GOES_ON = "Stopping. The same command goes on from here."


@click.command("check", cls=WithProgramArguments)
@selection_options
@click.option(
    "--strict", is_flag=True, help="Exit 3 if a checker is skipped because of this host or engine."
)
@run_options
def check(strict: bool, selected: SelectionOptions, options: LabOptions) -> Status:
    """Say whether a program is itself at fault, by running it under checkers.

    The checkers are mpi, asan and valgrind; --set check=NAME[,NAME] chooses among them. Exits 1 if
    the program has an error, and 0 if none was found, whatever the MPI did.
    """
    selection = read_selection(selected)
    grid = selection.asked
    if not grid.repro:
        raise UsageError(f"name a program: {our_command('check', 'bug.c', '-n', '4')}")
    cells = selected_cells([grid], selection, options)
    with executing(options, cells, selection) as lab:
        checkers = grid.settings.get(CHECK, ("mpi", "asan"))
        checked = replace(grid, settings=grid.settings | {CHECK: checkers})
        lab.folder.select_to_investigate(checked, Scope())
        answers = find_blame(lab, cells)
    results = [lab.folder.results[each.cell].latest for a in answers for each in a.checks]
    print_lines(terminal.tables(results, Console().width))
    click.echo(f"The grid as a page: {printable(str(lab.folder.path / PAGE))}\n", err=True)
    print_lines(terminal.conclusions(answers, View.of(lab.folder), Console().width))
    if any(answer.errors for answer in answers):
        return Status.UNEXPECTED
    is_partial = any(
        r.verdict is Verdict.BROKEN or (strict and r.diagnosis.kind is Cause.HOST_LACKS)
        for r in results
    )
    if is_partial or not all(answer.was_checked for answer in answers):
        return Status.BROKEN
    return Status.AS_EXPECTED


@click.command("versions", cls=WithProgramArguments)
@selection_options
@click.option("--resume", is_flag=True, help="Reuse finished cells outside images too.")
@show_option
@run_options
def versions(
    show: tuple[str, ...], resume: bool, selected: SelectionOptions, options: LabOptions
) -> Status:
    """Run a reproducer on every release, and say which releases fail.

    A family's name stands for all its releases here. The default is Open MPI and MPICH.
    """
    selection = read_selection(selected)
    if not selection.asked.repro:
        raise UsageError(f"name a reproducer: {our_command('versions', 'bug.c')}")
    grid = with_every_release(selection.asked, selection.matrix_file.builds, Progress().note)
    cells = selected_cells([grid], selection, options)
    scope = Scope(environments=grid.env)
    status_of = partial(GridStatus.of_cells, ids=[cell.id for cell in cells], scope=scope)
    with executing(options, cells, selection, shown=lambda folder: status_of(folder).shown) as lab:
        lab.folder.select_to_investigate(grid, scope)
        answers = find_releases(lab, cells, resume)
    status = status_of(lab.folder)
    shown = list(status.results)
    view = replace(View.local(shown, lab.folder, show), gaps=status.gaps)
    print_grid(view)
    suggest_a_check(shown, lab.folder)
    print_lines([Text(), *terminal.statements(answers, view)])
    return status.exit_status


@click.command("bisect", cls=WithProgramArguments)
@click.option(
    "--source",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="A git checkout of Open MPI or MPICH. It is only read.",
)
@click.option("--good", required=True, metavar="REV", help="A commit that passes.")
@click.option("--bad", required=True, metavar="REV", help="A commit that fails.")
@click.option("--configure", default="", metavar="TEXT", help="Flags for the MPI's configure.")
@selection_options
@run_options
def bisect(
    source: Path,
    good: str,
    bad: str,
    configure: str,
    selected: SelectionOptions,
    options: LabOptions,
) -> Status:
    """Find the commit that broke a reproducer, or the one that fixed it.

    The two ends may be on different branches. After an interruption, the same command goes on where
    it stopped.
    """
    selection = read_selection(selected)
    if len(selection.asked.repro) != 1 or selection.asked.mpi:
        raise UsageError("name one reproducer and no --mpi: the builds come from --source")
    flags, ends = split_option(configure), ends_of(source, good, bad)
    # The cell needs some build until each commit's build takes its place.
    grid = replace(selection.asked, mpi=DEFAULT_FAMILIES[:1])
    cell = cell_to_bisect(selected_cells([grid], selection, options))
    with executing(_in_images(options), [cell], selection) as lab:
        try:
            answer = find_commit(lab, cell, source, *ends, flags)
        except KeyboardInterrupt:
            lab.observer.note(_GOES_ON)
            raise
    print_lines(terminal.statements([answer], View.of(lab.folder)))
    click.echo(printable(f"{options.results} has the cell of each commit."))
    return Status.AS_EXPECTED if answer.commit else Status.UNEXPECTED


@click.command("shrink")
@cell_argument
@click.option(
    "--output", "-o", type=_FILE, metavar="FILE", help="Keep the smallest source so far here too."
)
@click.option("--good", metavar="SEL", help="A build that passes. Default: one from the results.")
@click.option(
    "--budget",
    type=click.IntRange(1),
    default=DEFAULT_BUDGET,
    show_default=True,
    metavar="SECONDS",
    help="Search for this long, after building images and trying the original.",
)
@run_options
def shrink(
    cell: str, output: Path | None, good: str | None, budget: int, options: LabOptions
) -> Status:
    """Lower a failing cell's ranks, drop its needless settings, and reduce its C or C++ source.

    Each step must fail the same way, still pass on a good build, and add no error that the
    checkers of `check` can find. The same command goes on where it stopped.
    """
    folder = ResultsFolder.existing(options.results)
    result = folder.find(cell)
    check_can_shrink(result)
    original = cell_as_it_ran(result, folder)
    if output:
        _check_output(output, original, result, folder)
    builds, progress = good_builds(result, folder, good), Progress()
    written, status = b"", Status.AS_EXPECTED

    def on_try(best: Cell, tried: int, seconds_left: float) -> None:
        nonlocal written
        source = source_of(best)
        size = size_of(len(source.splitlines()), best.ranks)
        left = f"; at most {roughly(seconds_left)} to go" if seconds_left > 0 else ""
        progress.status(f"{size}; {tried} tried{left}", changed=source != written)
        if output and source != written:
            write_atomically(output, source)
        written = source

    with executing(_in_images(options), progress=progress) as lab:
        try:
            answer = find_smallest(lab, result, builds, budget, on_try)
        except ShrinkInterrupt as interrupt:
            answer, status = replace(interrupt.answer, stopped_by="interrupt"), Status.INTERRUPTED
        except KeyboardInterrupt:
            progress.note(_GOES_ON)
            raise
    file = output or folder.path / answer.source
    if output:
        write_atomically(output, folder.content(answer.source))
    click.echo(printable("\n".join(_about_the_smallest(answer, result, original, file, folder))))
    return status


@click.command("bundle")
@cell_argument
@click.option("--tag", metavar="TAG", help="[HOST/]NAME[:TAG]. Without :TAG, ours is added.")
@click.option("--save", type=_FILE, metavar="FILE", help="Write an archive for `docker load`.")
@click.option("--push", is_flag=True, help="Push it to the registry that --tag names.")
@click.option("--report", type=_FILE, metavar="FILE", help="Write the bug report, in Markdown.")
@click.option("--no-check", is_flag=True, help="Write the report without checking the program.")
@base_option
@results_option
def bundle(
    cell: str,
    tag: str | None,
    save: Path | None,
    push: bool,
    report: Path | None,
    no_check: bool,
    base_image: str | None,
    results: Path,
) -> Status:
    """Make an image that shows a cell with one `docker run`, and try it.

    --report also checks the program, as `check` does. Exits 1 if the image does not show the
    cell's failure.
    """
    checked_name(tag, push)
    folder = ResultsFolder.existing(results)
    result = folder.find(cell)
    check_can_bundle(result)
    stored = cell_as_it_ran(result, folder)
    published = without_private_files(stored)
    if published.command or len(published.reproducer.files) > 1:
        _list_files(published, stored.reproducer.files, folder.path / result.source.archive)
    with executing(LabOptions(results, DEFAULT_ENGINE, base_image=base_image)) as lab:
        answer = make_bundle(lab, result, tag, save, push, for_a_report=bool(report))
        blame = check_failure(lab, result) if report and not no_check else None
    view = View.of(lab.folder)
    if report:
        write_file(report, upstream.render(result, published, view, answer, blame))
    if not answer.reproduced:
        click.echo(printable(answer.output), err=True)
    done = {"image": answer.image, "run": answer.command, "shell": answer.shell}
    done |= {"context": str(results / answer.context)}
    done |= {"saved": str(save or ""), "pushed": answer.pushed, "report": str(report or "")}
    lines = [f"{name:9}{text}" for name, text in done.items() if text]
    click.echo(printable("\n".join([*lines, *_about_the_try(answer, published, push)])))
    if blame:
        print_lines([Text(), *terminal.conclusions([blame], view, Console().width)])
    if answer.reproduced:
        return Status.AS_EXPECTED
    return Status.UNEXPECTED if answer.verdict.is_judged else Status.BROKEN


def _in_images(options: LabOptions) -> LabOptions:
    """With no daemon, these commands do not fall back on the local engine."""
    return replace(options, engine=options.engine or DEFAULT_ENGINE)


def _check_output(output: Path, cell: Cell, result: Result, folder: ResultsFolder) -> None:
    origin = SHIPPED / folder.live_origin(result.source.origin)
    homes = [origin, *origin.parents, folder.file(result.source.copy).parent]
    theirs = (home / name for home in homes for name in cell.reproducer.files)
    if output.exists() and any(path.is_file() and output.samefile(path) for path in theirs):
        raise UsageError(f"{output} is the original, which is never changed; name another file")


def _about_the_smallest(
    answer: ShrinkAnswer, result: Result, original: Cell, file: Path, folder: ResultsFolder
) -> Iterator[str]:
    if answer.stopped_by:
        why = "Interrupted" if answer.stopped_by == "interrupt" else "The budget ran out"
        yield f"{why}; this is the best so far."
    sizes = size_of(answer.original_lines, result.ranks), size_of(answer.lines, answer.ranks)
    yield f"From {sizes[0]} to {sizes[1]}, in {file}."
    main = original.variant.source
    if len(original.reproducer.files) > 1 or original.reproducer.entry != main:
        yield f"It stands for {shlex.quote(main)}; nothing else was copied."
    # A bare file has no repro.toml, so the command line must say what that did.
    options = replace(answer.options, stdin=original.stdin, keep=original.keep)
    options = replace(options, launcher_args=original.launcher_args)
    settings = {key: value for key, value in answer.settings.items() if key != VARIANT}
    small = replace(result, ranks=answer.ranks, settings=settings, options=options)
    small = replace(small, source=replace(result.source, origin=os.path.abspath(file)))
    yield f"  $ {local_rerun(small, folder, ['--mpi', answer.good])}"


def _list_files(cell: Cell, stored: Tree, archive: Path) -> None:
    """Show what others will get, before anything is made or pushed."""
    published = cell.reproducer.files
    names, hidden = list(published), [name for name in stored if name not in published]
    lines = [f"The bundle holds {plural(len(names), 'file')} of the folder:", *_listed(names)]
    if len(names) > _MOST_LISTED:
        lines.append(f"To see them all: {shlex.join(['tar', '-tf', str(archive)])}")
    if hidden:
        lines += ["These may be private, and so are left out:", *_listed(hidden)]
    if cell.input:
        lines.append(one_line(f"It also holds the input, as {cell.stdin}."))
    click.echo("\n".join(map(printable, lines)))


def _listed(names: list[str]) -> list[str]:
    """Return a line for each name. In a long list, a line stands for a whole top folder."""
    if len(names) > _MOST_LISTED:
        counts = Counter("".join(name.partition("/")[:2]) for name in names)
        names = [f"{top} ({plural(n, 'file')})" if "/" in top else top for top, n in counts.items()]
    lines = [f"  {one_line(name)}" for name in names[:_MOST_LISTED]]
    if len(names) > _MOST_LISTED:
        lines.append(f"  and {len(names) - _MOST_LISTED:,} more")
    return lines


def _about_the_try(answer: BundleAnswer, cell: Cell, push: bool) -> Iterator[str]:
    wanted = answer.cells[0].verdict
    if answer.reproduced:
        yield f"The image was run, and gave `{wanted}`, as the cell did."
        return
    lead = "The failure did not show" if wanted.is_failure else "The pass did not show"
    if answer.other_failure:
        yield one_line(f"{lead}: the image fails in another way: {answer.other_failure}")
    else:
        yield f"{lead}: the cell gave `{wanted}` and the image `{answer.verdict}`."
    if cell.reproducer.files.private:
        yield "If it needs a file that was left out, run the cell again first."
    if push:
        yield "It was not pushed."
    if answer.verdict is Verdict.PASS:
        yield "If it is a race, run the cell with --repeat, so that its bundle repeats too."
