import shlex
from pathlib import Path

import click

from matrix.core.errors import UsageError
from matrix.core.text import printable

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
def command(name: Path, language: str) -> None:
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
    run = shlex.join(["mpi-matrix", "run", str(name)])
    click.echo(printable(f"Made {name / source} and {name / 'repro.toml'}. Run it with:\n  {run}"))
