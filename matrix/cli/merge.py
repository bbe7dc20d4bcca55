import logging
from pathlib import Path

import click

from matrix.cli.options import results_option
from matrix.cli.output import print_grid, write_page
from matrix.core.errors import UsageError
from matrix.core.model.result import StoredSource
from matrix.inputs.naming import name_beside
from matrix.inputs.projects.options import Request
from matrix.inputs.reproducers import load_reproducer
from matrix.lab.rerun import names_taken
from matrix.results.folder import ResultsFolder, writing
from matrix.results.merge import cells_of, check_overlap, check_parts, origin_in, take_in

log = logging.getLogger(__name__)


@click.command("merge")
@click.argument(
    "folders", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="DIR..."
)
@results_option
def command(folders: tuple[Path, ...], results: Path) -> None:
    """Join the results folders of a grid's shards, with their logs, into --results."""
    if results.resolve() in {folder.resolve() for folder in folders}:
        raise UsageError(f"{results} is one of the folders to merge; name another with --results")
    parts = list(map(ResultsFolder.existing, folders))
    check_parts(parts)
    names = _new_names(parts, ResultsFolder(results))
    check_overlap(parts, names)
    merged = []
    with writing(results) as whole:
        whole.select(parts[0].selection if parts[0].shard else ())
        for part, new_names in zip(parts, names, strict=True):
            log.info("taking in %s", part.path)
            merged += take_in(part, whole, cells_of(part), new_names)
        write_page(whole)
    print_grid([whole.results[cell] for cell in merged], whole)


def _new_names(parts: list[ResultsFolder], whole: ResultsFolder) -> list[dict[str, str]]:
    """Return for each part what its reproducers are called in the whole."""
    taken = dict(names_taken(whole))
    replaceable = set(taken)
    found = []
    for part in parts:
        sources, new_names = part.current_sources(), {}
        for name in dict.fromkeys(result.repro for result in cells_of(part)):
            content = sources[name].digest
            origin = whole.live_origin(origin_in(whole, sources[name], part))
            # As with `run`, the source that a file now holds replaces that file's older one.
            if name in replaceable and taken[name][0] == origin and _holds(origin, sources[name]):
                del taken[name]
            new_names[name] = name_beside(name, origin, content, taken)
            taken[new_names[name]] = (origin, content)
            replaceable.discard(new_names[name])
        found.append(new_names)
    return found


def _holds(origin: str, source: StoredSource) -> bool:
    try:
        live = load_reproducer(origin, Request(source.loaded_with))
        return live.digest == source.digest
    except (UsageError, OSError):
        return False
