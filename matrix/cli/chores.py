"""The commands that need no results folder and run no cell: `new` and `clean`."""

from pathlib import Path

import click

from matrix.core import paths
from matrix.core.errors import UsageError
from matrix.core.invocation import our_command
from matrix.core.text import plural, printable

_TEMPLATES = Path(__file__).with_name("templates")
# Language -> the file to make, and its template.
_SOURCES = {
    "c": ("main.c", "main.c"),
    "c++": ("main.cpp", "main.c"),
    "fortran": ("main.f90", "main.f90"),
    "python": ("main.py", "main.py.txt"),
}


@click.command("new")
@click.argument("name", type=click.Path(path_type=Path))
@click.option("--language", type=click.Choice(list(_SOURCES), case_sensitive=False), default="c")
def new(name: Path, language: str) -> None:
    """Make the folder NAME, with a program that checks itself and its repro.toml."""
    source, template = _SOURCES[language]
    description = (_TEMPLATES / "repro.toml").read_text("utf-8").replace("SOURCE", source)
    try:
        if name.exists() and (not name.is_dir() or any(name.iterdir())):
            raise UsageError(f"{name} already exists; it was left as it is")
        name.mkdir(parents=True, exist_ok=True)
        (name / source).write_bytes((_TEMPLATES / template).read_bytes())
        (name / "repro.toml").write_text(description, "utf-8")
    except OSError as error:
        raise UsageError(f"cannot make {name}: {error.strerror}") from None
    run = our_command("run", str(name))
    click.echo(printable(f"Made {name / source} and {name / 'repro.toml'}. Run it with:\n  {run}"))


@click.command("clean")
@click.option(
    "--older-than", type=click.FloatRange(0), metavar="DAYS", help="Only what was unused so long."
)
@click.option(
    "--keep-size",
    type=click.FloatRange(0),
    metavar="GB",
    help="Only the longest unused, until the rest fit.",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
def clean(older_than: float | None, keep_size: float | None, dry_run: bool) -> None:
    """Remove our images, our cache, and what killed runs left. Results and bundles stay."""
    # These are slow to load, and `new` has no use for them.
    from rich.filesize import decimal

    from matrix.images.daemon import Daemon, UnreachableDaemonError
    from matrix.images.housekeeping import Cleaning

    daemon = None
    try:
        daemon = Daemon()
    except UnreachableDaemonError as error:
        click.echo(f"No images were looked at: {error}")
    cleaning = Cleaning(daemon, older_than, None if keep_size is None else keep_size * 1e9)
    verb = "Would remove" if dry_run else "Removed"
    if daemon:
        in_use = [] if dry_run else cleaning.clean_daemon(daemon)
        click.echo(f"{verb} {plural(len(cleaning.images) - len(in_use), 'image')}.")
        for name in in_use:
            click.echo(f"Kept {name}, which is in use.")
    if not dry_run:
        cleaning.clean_cache()
    click.echo(f"{verb} {decimal(cleaning.cache_bytes)} from {paths.cache()}.")
