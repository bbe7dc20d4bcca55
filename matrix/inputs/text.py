"""Small readers of what users give us, shared by files and the command line."""

import contextlib
import os
import re
import shlex
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from matrix.core.errors import UsageError
from matrix.core.protocol.archive import is_inside


@contextlib.contextmanager
def reading(what: object) -> Iterator[None]:
    """Turn the ways in which the user's files and names can defeat the system into UsageError."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {error.filename or what}: {error.strerror}") from None
    except RecursionError:
        raise UsageError(f"cannot read {what}: its folders or links nest too deeply") from None


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if not path.is_file():
            raise UsageError(f"{path} " + ("is not a file" if path.exists() else "does not exist"))
        if path.stat().st_size > limit:
            raise UsageError(f"{path} is larger than the limit of {limit // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def find_file(folder: Path, name: str) -> Path | None:
    """Return the file of that name in any letter case, as macOS and Windows would."""
    if "\0" in name:
        raise UsageError(f"{name!r} cannot be the name of a file")
    if os.path.lexists(folder / name):
        return folder / name
    parent, wanted = (folder / name).parent, folded(Path(name).name)
    alike = [p for p in parent.iterdir() if folded(p.name) == wanted] if parent.is_dir() else []
    if len(alike) > 1:
        raise UsageError(f"{name} could be {alike[0]} or {alike[1]}")
    return alike[0] if alike else None


def split_words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise ValueError(f"cannot split {text!r} as a shell would: {error}") from None


def split_option(text: str) -> tuple[str, ...]:
    """Split an option's value as a shell would. Raise UsageError if that cannot be done."""
    try:
        return split_words(text)
    except ValueError as error:
        raise UsageError(str(error)) from None


def variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{name!r} is not the name of an environment variable")
    return name


def kept_glob(text: str) -> str:
    if not text or text.startswith("~") or not is_inside(text):
        raise ValueError(f"cannot keep {text!r}: a pattern names files inside the working folder")
    return text


def plain_name(text: str) -> str:
    """Make a name safe for a shell, a path and a compiler's wrapper script."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", letters).strip("-.")[:60] or "program"


def folded(name: str) -> str:
    """Return a name as a disk that ignores case compares it."""
    return unicodedata.normalize("NFC", name).casefold()
