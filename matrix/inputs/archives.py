"""Finds what is to run in an archive, as a bug tracker hands it out."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from matrix.core.errors import UsageError, unknown
from matrix.core.model.reproducer import DESCRIPTION, Language, known_suffix, language_of
from matrix.core.paths import scratch_folder
from matrix.core.protocol import staging
from matrix.inputs.files import MEMBER, archive_stem, find_file, plain_name, read_head, stays_in
from matrix.inputs.gathering.mentions import mentions_in
from matrix.inputs.gathering.sources import Use
from matrix.inputs.shell import is_shell_text
from matrix.inputs.unpacking import unpack

_C_MAIN = re.compile(rb"^[ \t]*(?:(?:int|void|auto)\s+)?main\s*\(", re.MULTILINE)
_FORTRAN_MAIN = re.compile(rb"^[ \t]*program[ \t]+\w", re.MULTILINE | re.IGNORECASE)
_INCLUDE = re.compile(rb"""^[ \t#]*include\s*["']([^"'\n]+)""", re.MULTILINE | re.IGNORECASE)
_NEVER_THE_MAIN = ("setup.py", "conftest.py", "__init__.py")
# Autotools leaves these in a source package.
_NEVER_THE_SCRIPT = re.compile(
    r"(configure|config\.\w+|install-sh|ltmain\.sh|autogen\.sh|depcomp|compile|missing|test-driver)"
)
_MOST_NAMED = 8


class Contents:
    """An archive's files, seen through any folder that holds all the others."""

    def __init__(self, folder: Path, archive: Path) -> None:
        self._root, self._archive, self.top = folder, archive, folder
        while len(entries := list(self.top.iterdir())) == 1 and _is_folder(entries[0]):
            self.top = entries[0]
        if not entries:
            raise UsageError(f"{archive} holds no file")
        self._files = sorted(
            path
            for path in self.top.rglob("*")
            if path.is_file() and not path.is_symlink() and "/." not in f"/{self._name(path)}"
        )

    def to_load(self, member: str, has_command: bool) -> Path:
        """Return the folder or the file that is to run."""
        if member:
            chosen = self._chosen(member)
        elif has_command or find_file(self.top, DESCRIPTION):
            chosen = self.top
        else:
            chosen = self._only_choice()
        return chosen.parent if chosen.name.lower() == DESCRIPTION else chosen

    def is_among_others(self, chosen: Path) -> bool:
        """Return whether it is a main source, which runs among the archive's other files."""
        return chosen.is_file() and bool(language_of(chosen.name)) and self._files != [chosen]

    def _chosen(self, member: str) -> Path:
        for folder in (self.top, self._root):
            if stays_in(folder, member) and (folder / member).exists():
                path = (folder / member).resolve()
                return path if path.is_relative_to(self.top) else self.top
        names = [self._name(path) for path in self._files[:1000]]
        raise UsageError(f"in {self._archive}: {unknown('file', member, names)}")

    def _only_choice(self) -> Path:
        files = self._files
        if len(files) == 1 and not archive_stem(files[0].name):
            return files[0]
        found = [path for path in files if path.name.lower() == DESCRIPTION]
        found = found or [path for path in files if path.parent == self.top and _is_script(path)]
        found = found or self._mains()
        if len(found) == 1:
            return found[0]
        what = "several things to run" if found else "no repro.toml, script or main program, but"
        names = [self._name(path) for path in found or files]
        listed = ", ".join(names[:_MOST_NAMED]) or "only hidden files and links"
        if len(names) > _MOST_NAMED:
            listed += f" and {len(names) - _MOST_NAMED:,} more"
        example = shlex.quote(f"{self._archive.name}{MEMBER}{names[0] if found else 'FILE'}")
        raise UsageError(
            f"{self._archive} holds {what}: {listed}. Choose one, as in {example},"
            " or say what to run there with --command"
        )

    def _mains(self) -> list[Path]:
        sources = [path for path in self._files if language_of(path.name)]
        if len(sources) == 1:
            return sources
        python = [path for path in sources if language_of(path.name) is Language.PYTHON]
        imported = {
            each.text
            for path in python
            for each in mentions_in(path.name, read_head(path)).names
            if each.use is Use.CODE and each.text != path.name
        }
        python = [p for p in python if p.name not in imported and p.name not in _NEVER_THE_MAIN]
        # Beside a file that uses MPI, a Python file that does not is there to plot or make input.
        mains = [*filter(_has_main, sources), *(p for p in python if b"mpi4py" in read_head(p))]
        return sorted(mains) or python

    def keys_for(self, main: Path) -> dict[str, str | list[str]]:
        """Return the keys of `repro.toml` that build a program, and run it among the files."""
        keys: dict[str, str | list[str]] = {"source": self._name(main), "data": ["."]}
        if language_of(main.name) is not Language.PYTHON:
            if further := self._further_sources(main):
                keys["sources"] = further
            folders = {path.parent for path in self._files if path.parent.name == "include"}
            if folders:
                keys["cflags"] = [f"-I{self._name(folder)}" for folder in sorted(folders)]
        return keys

    def _further_sources(self, main: Path) -> list[str]:
        """Return the sources that are neither programs themselves nor included by another."""
        languages = {language_of(main.name), Language.C}
        sources = [path for path in self._files if language_of(path.name) in languages]
        included = {os.fsdecode(name) for p in sources for name in _INCLUDE.findall(read_head(p))}
        included = set(map(os.path.basename, included))
        return [
            self._name(path)
            for path in sources
            if path != main and path.name not in included and not _has_main(path)
        ]

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.top))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_script(path: Path) -> bool:
    """A log that merely has prompts in it is not taken for what the archive is to run."""
    if known_suffix(path.name) or _NEVER_THE_SCRIPT.fullmatch(path.name):
        return False
    return is_shell_text(path.name, read_head(path))


def _has_main(path: Path) -> bool:
    language = language_of(path.name)
    pattern = _FORTRAN_MAIN if language is Language.FORTRAN else _C_MAIN
    return language is not Language.PYTHON and bool(pattern.search(read_head(path)))


@contextmanager
def unpacked(archive: Path) -> Iterator[Contents]:
    """A UsageError raised meanwhile names the archive, in place of the temporary folder."""
    with scratch_folder() as scratch:
        # A bare source may reach two folders up, where it must find nothing.
        folder = scratch.resolve() / "two/up/unpacked"
        folder.mkdir(parents=True)
        unpack(archive, folder)
        try:
            yield Contents(folder, archive)
        except UsageError as error:
            message = str(error).replace(f"{folder}/", f"{archive}{MEMBER}")
            raise UsageError(message.replace(str(folder), str(archive))) from None


def reproducer_name(archive: Path, member: str) -> str:
    name = archive_stem(archive.name)
    if known_suffix(name) or name.endswith(".sh"):
        name = Path(name).stem
    return plain_name(f"{name}-{Path(member).stem}" if member else name)


def refuse_a_context(path: Path) -> None:
    """Refuse any part of a bundle's build context, whose sources are not the whole of its cell."""
    for cell in (path / "cell", path, *path.parents):
        about = cell.parent / "tools" / staging.ABOUT
        # Some tools that carry a folder drop its hidden files.
        if os.path.isfile(cell / staging.DESCRIPTION) or (
            cell.name == "cell" and os.path.isfile(about)
        ):
            raise UsageError(
                f"{cell} is part of a bundle's context, and its files alone would run without the"
                " cell's ranks, arguments, variables, settings and environment. To see the cell,"
                " run `docker build` on the context. To try another MPI, copy the files to a folder"
                f" of their own, without {staging.OURS}, and run them with {_how_it_ran(about)}"
            )


def _how_it_ran(about: Path) -> str:
    with suppress(OSError, ValueError, LookupError, TypeError):
        facts = json.loads(about.read_bytes())["facts"]
        lines = [f"{key}: {facts[key]}" for key in ("compile", "launch", "command") if key in facts]
        return "; ".join([f"the options of {facts['cell']}", *lines])
    return "the cell's options"
