"""Describes builds from source, and digests the content that identifies them."""

import hashlib
import os
import re
from dataclasses import replace
from pathlib import Path

from matrix.core.errors import UsageError
from matrix.core.git import tree_files
from matrix.core.model.build import Build, FromSource
from matrix.core.model.digest import digest
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.configure import lenient_arguments

_RELEASE_NAME = re.compile(
    r"([a-z]+)2?[-_](\d+\.\d+(?:\.\d+)?(?:[a-z]+\d+)?)(?![\d])", re.IGNORECASE
)


def source_build(
    name: str, family: str, version: str, source: FromSource, distribution: str = ""
) -> Build:
    mixed = "--enable-heterogeneous" in source.configure
    # Which Fortran modules it has depends on its flags, so the probe asks for none.
    build = Build(
        family, version, source, name, fortran=(), heterogeneous=mixed, distribution=distribution
    )
    return replace(build, origin=replace(source, lenient=lenient_arguments(build, source)))


def release_named(name: str) -> tuple[str, str]:
    """Return the family and version in `openmpi-4.1.6`, or in a tarball's name."""
    found = _RELEASE_NAME.match(name.strip())
    family = FAMILIES.get(found[1].lower()) if found else None
    if not found or not family or not family.version_file:
        raise UsageError(
            f"{name!r} does not begin with a release such as openmpi-4.1.6 or mpich-4.2.0"
        )
    return family.name, found[2]


def release_in(folder: Path) -> tuple[str, str] | None:
    """Return the family and version of a source tree, or None if the folder is not one."""
    for family in FAMILIES.values():
        if not family.version_file:
            continue
        file = folder / family.version_file[0]
        if file.is_file():
            text = file.read_text("utf-8", errors="replace")
            if found := re.search(family.version_file[1], text, re.DOTALL | re.MULTILINE):
                return family.name, ".".join(found.groups())
    return None


def with_content(build: Build) -> Build:
    """Return the build with the digest of its source, if it is built from source.

    Reading a source tree takes a moment, so this is left until the build is selected.
    """
    source = build.origin
    if not isinstance(source, FromSource):
        return build
    return replace(build, origin=replace(source, content=_content(source)))


def _content(source: FromSource) -> str:
    try:
        patches = [_file_digest(Path(patch)) for patch in source.patches]
        place = Path(source.location)
        if source.form == "folder":
            return digest(
                patches, [(name, _file_digest(place / name)) for name in tree_files(place)]
            )
        if source.form == "tarball":
            found = _file_digest(place)
            if source.sha256 not in ("", found):
                raise UsageError(f"{place} has the checksum {found}, not {source.sha256}")
            return digest(patches, found)
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    return digest(patches, source.sha256 or source.location)


def _file_digest(path: Path) -> str:
    if path.is_symlink() and not path.is_file():
        return os.readlink(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
