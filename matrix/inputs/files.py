"""Finds and reads a user's files, and tells what one is from its name. Errors are UsageErrors."""

import codecs
import contextlib
import errno
import os
import re
import stat
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from matrix.core.errors import UsageError
from matrix.core.model.reproducer import known_suffix
from matrix.core.protocol.archive import is_inside
from matrix.inputs import limits

SHELL_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm", ".pbs")
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
MEMBER = "::"  # in `bug.zip::src/main.c`, which chooses what to run
# A browser numbers a second download, as in `bug (1).zip` and `bug.c (1).txt`.
_NUMBER = r"(?: ?\(\d+\))?"
_ARCHIVE = re.compile(
    rf"(.+?){_NUMBER}\.(?:zip|tar|tgz|tbz2?|txz|(?:tar{_NUMBER}\.)?(?:gz|bz2|xz))(?:\.txt)?", re.I
)
_TEXT = re.compile(rf"(.+?){_NUMBER}\.txt", re.I)
# Latin-1 fits any bytes, so there is always an answer.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


@contextlib.contextmanager
def reading(what: object) -> Iterator[None]:
    """Turn the ways in which the user's files and names can defeat the system into UsageError."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {error.filename or what}: {error.strerror}") from None
    except RecursionError:
        raise UsageError(f"cannot read {what}: its folders or links nest too deeply") from None


def read_bytes(path: Path, limit: int = limits.SOURCE_BYTES) -> bytes:
    with reading(path):
        if not path.is_file():
            raise not_a_file(path)
        if path.stat().st_size > limit:
            raise UsageError(f"{path} is larger than the limit of {limit // 2**20} MiB")
        return path.read_bytes()


def read_head(path: Path, size: int = limits.SOURCE_BYTES) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def is_public(folder: Path) -> bool:
    """Say whether anybody may write there, as in /tmp."""
    return bool(folder.stat().st_mode & stat.S_IWOTH)


def not_a_file(path: Path) -> UsageError:
    return UsageError(f"{path} " + ("is not a file" if path.exists() else "does not exist"))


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


def plain_name(text: str) -> str:
    """Make a name safe for a shell, a path and a compiler's wrapper script."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", letters).strip("-.")[:60] or "program"


def compiled_name(source: str) -> str:
    """Return a plain name for the file, since MPI's wrappers are scripts that mangle odd ones."""
    path = PurePosixPath(source)
    return str(path.with_name(plain_name(path.stem) + (known_suffix(path.name) or "")))


def folded(name: str) -> str:
    """Return a name as a disk that ignores case compares it."""
    return unicodedata.normalize("NFC", name).casefold()


def is_in(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.parts[: len(folder.parts)] == folder.parts for folder in folders)


def real_path(path: Path) -> Path:
    """Return the path with its links resolved. It need not exist."""
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise UsageError(f"{path} is a loop of links") from None
        if error.errno == errno.EACCES:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
    return Path(os.path.realpath(path))


def stays_in(folder: Path, name: str) -> bool:
    """Return whether a name leads to a place in the folder, even with its links followed."""
    return is_inside(name) and real_path(folder / name).is_relative_to(real_path(folder))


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


def renamed_with(folder: Path, entry: str) -> dict[Path, Path]:
    """If `entry` was attached as .txt, return the files attached with it, by their former paths."""
    if not (is_renamed_source(entry) or is_renamed_script(entry)):
        return {}
    found = {}
    for path in sorted(folder.iterdir()):
        before = without_txt(path.name)
        is_renamed = "." in before and not before.startswith(".")
        is_plain = is_renamed and path.is_file() and not path.is_symlink()
        if is_plain and not os.path.lexists(folder / before):
            found[folder / before] = real_path(path)
    if is_renamed_source(entry):
        found[folder / without_txt(entry)] = real_path(folder / entry)
    return found


def is_renamed_source(name: str) -> bool:
    return known_suffix(without_txt(name)) is not None


def is_renamed_script(name: str) -> bool:
    return without_txt(name).lower().endswith(SHELL_SUFFIXES)


def is_archive(origin: str) -> bool:
    file, _ = split_member(origin)
    return bool(archive_stem(file.name)) and file.is_file()


def decode(content: bytes) -> str:
    """Return the text without its byte-order mark. Line ends stay as they are."""
    from charset_normalizer import from_bytes  # slow to import

    # Left to weigh how much a text looks like prose, it takes short scripts in UTF-8 for Chinese or
    # Kazakh. With a sample of one byte, the first encoding that fits the whole file wins.
    matches = from_bytes(
        content,
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=1,
        threshold=100,
        preemptive_behaviour=False,
    )
    return str(matches.best())
