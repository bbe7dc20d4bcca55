import click
from rich.text import Text

from matrix.cli.executing import executing, run_options, status_of
from matrix.cli.options import show_option
from matrix.cli.output import print_grid, print_lines, suggest_a_check
from matrix.cli.progress import Progress
from matrix.cli.selection import (
    SelectionOptions,
    WithProgramArguments,
    announce_projects,
    read_selection,
    selection_options,
)
from matrix.core.errors import Status, UsageError
from matrix.core.text import one_line
from matrix.inputs.expand import expand
from matrix.investigate.compare import compare_with_the_best, learn_noise
from matrix.investigate.versions import settle, with_every_release
from matrix.lab import rerun
from matrix.lab.lab import LabOptions
from matrix.reports.releases import describe
from matrix.results.cases import case_of
from matrix.results.folder import ResultsFolder
from matrix.results.releases import History


@click.command("versions", cls=WithProgramArguments)
@selection_options
@click.option("--resume", is_flag=True, help="Leave out the cells that have finished.")
@show_option
@run_options
def command(
    show: tuple[str, ...], resume: bool, selected: SelectionOptions, options: LabOptions
) -> Status:
    """Run a reproducer on every release, and say which releases fail.

    A family's name stands for all its releases here. The default is Open MPI and MPICH.
    """
    selection = read_selection(selected)
    if not selection.asked.repro:
        raise UsageError("name a reproducer: mpi-matrix versions bug.c")
    builds, earlier = selection.matrix_file.builds, ResultsFolder(options.results)
    grids = (with_every_release(selection.asked, builds, Progress().note),)
    cells = expand(grids, builds, rerun.names_taken(earlier))
    announce_projects(cells, options.results)
    with executing(options, cells, selection) as lab:
        lab.folder.select(grids)
        lab.run(lab.unfinished(cells) if resume else cells)
        found = settle(compare_with_the_best(cells, lab), lab)
        learn_noise(cells, lab)
    shown = lab.results_of(cells)
    print_grid(shown, lab.folder, measures=show)
    suggest_a_check(shown, lab.folder)
    print_lines(_conclusions(found))
    return status_of(shown)


def _conclusions(found: list[History]) -> list[Text]:
    by_case: dict[str, list[History]] = {}
    for history in found:
        one = history.cells[0]
        by_case.setdefault(one_line(f"{' '.join(case_of(one))}, {one.env}"), []).append(history)
    lines = []
    for case, group in by_case.items():
        lines.append(Text())
        if len(by_case) > 1:
            lines.append(Text(case, "dim"))
        for headline, *notes in map(describe, group):
            lines += [Text(headline, "bold"), *(Text(f"  {one_line(note)}") for note in notes)]
    return lines
