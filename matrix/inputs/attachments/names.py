"""Tells from a file's name what was attached."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from matrix.core.model.reproducer import known_suffix

MEMBER = "::"  # in `bug.zip::src/main.c`, which chooses what to run
# A browser numbers a second download, as in `bug (1).zip` and `bug.c (1).txt`.
_NUMBER = r"(?: ?\(\d+\))?"
_ARCHIVE = re.compile(
    rf"(.+?){_NUMBER}\.(?:zip|tar|tgz|tbz2?|txz|(?:tar{_NUMBER}\.)?(?:gz|bz2|xz))(?:\.txt)?", re.I
)
_TEXT = re.compile(rf"(.+?){_NUMBER}\.txt", re.I)


def split_member(origin: str) -> tuple[Path, str]:
    """Return the file that an origin names, and the part of it that was chosen, if any."""
    file, _, member = origin.partition(MEMBER)
    if os.path.lexists(origin) or not archive_stem(os.path.basename(file)):
        return Path(origin), ""
    return Path(file), member


def archive_stem(name: str) -> str:
    """Return the name without the suffixes of an archive, or nothing if it has none."""
    found = _ARCHIVE.fullmatch(name)
    return found[1] if found else ""


def without_txt(name: str) -> str:
    """Return the name that a file had before `.txt` was added, or nothing if it has none."""
    found = _TEXT.fullmatch(name)
    return found[1] if found else ""


def names_before_txt(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Return the folder's own renamed files, by the names that they had if these are free."""
    found = {}
    for name in names:
        before, path = without_txt(name), folder / name
        is_renamed = "/" not in name and "." in before and not name.startswith(".")
        is_plain = is_renamed and path.is_file() and not path.is_symlink()
        if is_plain and not os.path.lexists(folder / before):
            found[before] = name
    return found


def is_renamed_source(name: str) -> bool:
    return known_suffix(without_txt(name)) is not None


def is_renamed_script(name: str) -> bool:
    return without_txt(name).lower().endswith((".sh", ".bash"))


def is_archive(origin: str) -> bool:
    file, _ = split_member(origin)
    return bool(archive_stem(file.name)) and file.is_file()
