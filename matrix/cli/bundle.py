import re
import shlex
from collections import Counter
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from matrix.cli.options import base_option, cell_argument, results_option
from matrix.cli.output import print_lines, write_file
from matrix.cli.progress import Progress
from matrix.core.errors import Status, UsageError
from matrix.core.model.cell import Cell, Grid
from matrix.core.model.tree import Tree
from matrix.core.paths import scratch_folder
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.protocol.staging import bundle_command
from matrix.core.text import one_line, plural, printable
from matrix.engines.docker import DockerEngine, DockerInstaller
from matrix.images import transfer
from matrix.images.toolchain import DEFAULT_BASE
from matrix.investigate.bundle import (
    Trial,
    check_can_bundle,
    check_same_release,
    make_and_try,
    output_of,
    without_private_files,
)
from matrix.investigate.bundle_files import most_runs
from matrix.investigate.check import cells_to_clear, run_checks
from matrix.lab.lab import Lab, LabOptions
from matrix.lab.permissions import with_remembered_privileges
from matrix.lab.plan import plan_cell
from matrix.lab.rerun import baseline_as_it_ran, cell_as_it_ran, host_as_it_ran
from matrix.platforms.families import FAMILIES
from matrix.reports import conclusion, upstream
from matrix.reports.markup import clipped, code
from matrix.reports.view import View
from matrix.results.checks import CheckSummary
from matrix.results.folder import ResultsFolder, writing

_FILE = click.Path(dir_okay=False, path_type=Path)
_MOST_LISTED = 100


@click.command("bundle")
@cell_argument
@click.option("--tag", metavar="TAG", help="[HOST/]NAME[:TAG]. Without :TAG, ours is added.")
@click.option("--save", type=_FILE, metavar="FILE", help="Write an archive for `docker load`.")
@click.option("--push", is_flag=True, help="Push it to the registry that --tag names.")
@click.option("--report", type=_FILE, metavar="FILE", help="Write the bug report, in Markdown.")
@click.option("--no-check", is_flag=True, help="Write the report without checking the program.")
@base_option
@results_option
def command(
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

    --report also checks the program, as `check` does. Exits 1 if the image does not give the
    cell's verdict.
    """
    if push and not tag:
        raise UsageError("--push needs --tag, to say where: --tag REGISTRY/NAME")
    name = transfer.checked_reference(tag) if tag else ("", "")
    folder = ResultsFolder.existing(results)
    result = folder.find(cell)
    check_can_bundle(result)
    stored = with_remembered_privileges(cell_as_it_ran(result, folder), results, Grid())
    wanted = without_private_files(stored)
    if wanted.command or len(wanted.reproducer.files) > 1:
        archive = folder.path / result.source.archive
        _list_files(wanted.reproducer.files, stored.reproducer.files, archive)
        if wanted.input:
            click.echo(one_line(f"It also holds the input, as {wanted.stdin}."))
    check = None
    with DockerEngine() as engine, Progress() as progress:
        installer = DockerInstaller(engine, base_image or DEFAULT_BASE, progress.building)
        plan = plan_cell(wanted, host_as_it_ran(result, engine.host), installer.install)
        plan = plan.judged_by(baseline_as_it_ran(result, folder))
        check_same_release(result, plan)
        if result.provenance.image_id not in ("", plan.installation.image_id):
            progress.note("The MPI's image has been built anew since the cell ran.")
        trial = make_and_try(engine.daemon, result, plan, name, progress.note)
        bundle = trial.bundle
        done = {"image": bundle.tag, "run": bundle_command(bundle.tag, bundle.container)}
        context = folder.file(f"bundles/{re.sub(r'[^A-Za-z0-9_.-]', '-', bundle.tag)[-200:]}")
        bundle.write_context(installer.design(plan.image_request).layers, context)
        done["context"] = str(context)
        where = "The image is in no registry yet."
        if save:
            progress.note(f"Saving it to {save}")
            transfer.save(engine.daemon, bundle.tag, save)
            done["saved"] = str(save)
            where = (
                f"Load the image first: {code(shlex.join(['docker', 'load', '-i', save.name]))}."
            )
        if push and trial.shows_it:
            progress.note(f"Pushing {bundle.tag}")
            done["pushed"] = transfer.push(engine.daemon, bundle.tag)
            where = f"Its digest is {code(done['pushed'])}."
        if report:
            if not no_check and result.verdict is not Verdict.NOBUILD:
                check = _check(wanted, installer, progress)
            launcher_info = FAMILIES[result.build.family].launcher_info
            if launcher_info:
                launcher_info = output_of(engine.daemon, bundle, launcher_info)
            flags = bundle.container.flags()
            handover = upstream.Handover(
                command=done["run"],
                shell=" ".join(["docker run --rm -it", *flags, bundle.tag, "shell"]),
                verdict=trial.verdict,
                most_runs=most_runs(result),
                where=where,
                packages=list(plan.installation.packages),
                launcher_info=launcher_info,
                check=check,
            )
            write_file(report, upstream.render(result, wanted, View.of(folder), handover))
            done["report"] = str(report)
    status = _conclude(trial, done, push)
    if check:
        read_line = View.of(folder).line_reader(result)
        print_lines([Text(), *conclusion.for_a_terminal(check, read_line, Console().width)])
    return status


def _check(cell: Cell, installer: DockerInstaller, progress: Progress) -> CheckSummary:
    """Check the cell's program. The results folder stays as it is."""
    progress.note("Checking whether the program is at fault")
    with scratch_folder() as scratch, writing(scratch) as folder:
        lab = Lab(installer, folder, LabOptions(scratch), progress)
        return CheckSummary(run_checks(cells_to_clear(cell), lab))


def _list_files(published: Tree, stored: Tree, archive: Path) -> None:
    """Show what others will get, before anything is made or pushed."""
    names, hidden = list(published), [name for name in stored if name not in published]
    lines = [f"The bundle holds {plural(len(names), 'file')} of the folder:", *_listed(names)]
    if len(names) > _MOST_LISTED:
        lines.append(f"To see them all: {shlex.join(['tar', '-tf', str(archive)])}")
    if hidden:
        lines += ["These may be private, and so are left out:", *_listed(hidden)]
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


def _conclude(trial: Trial, done: dict[str, str], push: bool) -> Status:
    wanted = trial.bundle.result.verdict
    if not trial.shows_it:
        click.echo(clipped(trial.output, 4000), err=True)
    for name, text in done.items():
        click.echo(f"{name:9}{printable(text)}")
    if trial.shows_it:
        click.echo(f"The image was run, and gave `{wanted}`, as the cell did.")
        return Status.AS_EXPECTED
    lead = "The failure did not show" if wanted.is_failure else "The pass did not show"
    click.echo(f"{lead}: the cell gave `{wanted}` and the image `{trial.verdict}`.")
    if trial.bundle.tree.private:
        click.echo("If it needs a file that was left out, run the cell again first.")
    if push:
        click.echo("It was not pushed.")
    if trial.verdict is Verdict.PASS:
        click.echo("If it is a race, run the cell with --repeat, so that its bundle repeats too.")
    return Status.UNEXPECTED if trial.verdict.is_judged else Status.BROKEN
