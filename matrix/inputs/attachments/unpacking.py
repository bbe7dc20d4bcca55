"""Unpacks somebody else's archive. Nothing is written until all of its names and sizes are good."""

import contextlib
import os
import re
import shutil
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from matrix.core.errors import UsageError
from matrix.core.model.tree import PIECE_BYTES
from matrix.core.protocol.archive import check_names, is_inside
from matrix.inputs import limits
from matrix.inputs.attachments.members import DAMAGE, Member, MemberKind, members_of

# Git would obey the configuration in `.git` when we ask it what it ignores.
_LITTER = {"__macosx", ".ds_store", "thumbs.db", "desktop.ini", "__pycache__", ".git"}
_DEEPEST = 100


def unpack(archive: Path, folder: Path) -> None:
    """Unpack into an empty folder, or raise UsageError."""
    try:
        with members_of(archive) as members:
            wanted = _checked(members)
            folders = _folders_of(wanted)
            _check_names(wanted)
            if _ignores_case(folder):
                _check_cases([*folders, *wanted])
            _write(wanted, folders, folder)
    except UsageError as error:
        raise UsageError(f"cannot unpack {archive}: {error}") from None
    except (*DAMAGE, OSError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged ({error})"
        raise UsageError(f"cannot unpack {archive}: {cause}") from None


def _checked(members: Iterable[Member]) -> dict[str, Member]:
    """Return the members by their plain names. As with tar, the last of one name counts."""
    wanted: dict[str, Member] = {}
    size = files = 0
    for count, listed in enumerate(members, 1):
        name, member = _plain(listed.name), listed
        is_litter = any(p.lower() in _LITTER or p.startswith("._") for p in name.split("/"))
        if member.kind is MemberKind.COPY and not is_litter:
            original = wanted.get(_plain(member.target))
            if original is None or original.kind is not MemberKind.FILE:
                raise UsageError(
                    f"{name!r} is a link to {member.target!r}, which is not in the archive"
                )
            member = replace(original, name=member.name)
        size += member.size
        if member.kind is not MemberKind.FOLDER:
            files += 1
        if member.size < 0 or size > limits.PROJECT_BYTES:
            limit = f"{limits.PROJECT_BYTES / 2**30:g} GiB"
            raise UsageError(f"with {name!r}, it passes a project's limit of {limit}")
        _check_count(max(files, count - files), name)
        if name and not is_litter:
            wanted[name] = member
    return wanted


def _check_count(count: int, name: str) -> None:
    if count > limits.PROJECT_FILES:
        limit = f"{limits.PROJECT_FILES:,} files"
        raise UsageError(f"with {name!r}, it passes a project's limit of {limit}")


def _plain(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", os.curdir)]
    if len(name) > limits.PATH_CHARACTERS or len(parts) > _DEEPEST or "\0" in name:
        raise UsageError(f"{name[:100]!r} is too long or too odd for the name of a file")
    if name.startswith("/") or re.match(r"[A-Za-z]:/", name):
        raise UsageError(f"{name!r} is an absolute path")
    if not is_inside(name):
        raise UsageError(f"{name!r} climbs out of its folder")
    return "/".join(parts)


def _folders_of(members: dict[str, Member]) -> list[str]:
    """Return all folders, each after the one that holds it. An archive need not list them."""
    folders: set[str] = set()
    for name, member in members.items():
        folder = name if member.kind is MemberKind.FOLDER else os.path.dirname(name)
        while folder and folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
        _check_count(len(folders), name)
    return sorted(folders)


def _check_names(members: dict[str, Member]) -> None:
    folders = [name for name, each in members.items() if each.kind is MemberKind.FOLDER]
    files = {n: each.target for n, each in members.items() if each.kind is not MemberKind.FOLDER}
    try:
        check_names(folders, files)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _ignores_case(folder: Path) -> bool:
    return folder.with_name(folder.name.swapcase()).exists()


def _check_cases(names: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        twin = seen.setdefault(unicodedata.normalize("NFC", name).casefold(), name)
        if twin != name:
            raise UsageError(f"{twin!r} and {name!r} are one name on this disk, which ignores case")


def _write(members: dict[str, Member], folders: list[str], top: Path) -> None:
    for name in folders:
        (top / name).mkdir()
        (top / name).chmod(0o755)
    written: dict[object, Path] = {}  # a compressed stream goes back only by starting again
    for name, member in members.items():
        if member.kind is MemberKind.FILE:
            first = written.setdefault(member.open, top / name)
            _write_file(member, top / name, first)
    # Links come last, so that nothing is written through one.
    links = {name: each.target for name, each in members.items() if each.kind is MemberKind.LINK}
    for name, target in links.items():
        (top / name).symlink_to(target)


def _write_file(member: Member, path: Path, first: Path) -> None:
    content = member.open() if first == path else first.open("rb")
    assert content is not None
    with content, path.open("xb") as out:
        shutil.copyfileobj(content, out, PIECE_BYTES)
    path.chmod(member.mode & 0o755 | 0o600 if member.mode & 0o777 else 0o644)
    # make compares these times.
    if member.modified > 0:
        with contextlib.suppress(OverflowError, OSError):
            os.utime(path, (member.modified, member.modified))
