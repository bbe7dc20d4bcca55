"""The `[build.NAME]` tables of `matrix.toml`."""

import re
from dataclasses import replace
from pathlib import Path

from matrix.core.errors import UsageError, known_name
from matrix.core.model.build import Build, Debian, FromSource
from matrix.inputs.builds import catalogue, check_build_name, own_build
from matrix.inputs.source_builds import release_in, release_named, source_build
from matrix.inputs.toml_file import Some, Table, Text, Words
from matrix.platforms.families import FAMILIES


class BuildTable(Table):
    """A build table says where a user's own build comes from, and how it is compiled."""

    install: Text | None = None
    source: Text | None = None
    tarball: Text | None = None
    debian: Text | None = None
    release: Text | None = None
    url: Text | None = None
    sha256: Text = ""
    configure: Words = []
    patches: Some[Text] = []
    packages: Some[Text] = []
    debug: bool = False


def defined_build(name: str, table: BuildTable, folder: Path) -> Build:
    """Return the build that a table defines. Its paths are relative to `folder`."""
    check_build_name(name)
    try:
        return _defined(name, table, folder)
    except UsageError as error:
        raise UsageError(f"in build.{name}: {error}") from None


def _defined(name: str, table: BuildTable, folder: Path) -> Build:
    places = table.model_fields_set & {"install", "source", "tarball", "debian", "url"}
    if len(places) > 1 or not (places or table.release):
        raise UsageError("give one of release, tarball, source, debian and install")
    if table.install is not None:
        if others := table.model_fields_set - {"install"}:
            raise UsageError(f"an install is used as it is, so it takes no {min(others)}")
        return own_build(name, _existing(folder, table.install))
    sha256 = table.sha256.strip().lower()
    if sha256 and not re.fullmatch(r"[0-9a-f]{64}", sha256):
        raise UsageError("sha256 must be 64 hexadecimal digits")
    if odd := [p for p in table.packages if not re.fullmatch(r"[a-z0-9][a-z0-9.+-]+", p)]:
        raise UsageError(f"{odd[0]!r} is not the name of a Debian package")
    family, version, source = _located(table, folder)
    source = replace(
        source,
        sha256=sha256,
        configure=tuple(table.configure),
        patches=tuple(str(_existing(folder, patch)) for patch in table.patches),
        packages=tuple(table.packages),
        debug=table.debug,
    )
    return source_build(name, family, version, source)


def _located(table: BuildTable, folder: Path) -> tuple[str, str, FromSource]:
    """Return the build's family, its version and the place of its source."""
    named = release_named(table.release) if table.release else None
    if table.source is not None:
        tree = _existing(folder, table.source)
        release = named or release_in(tree)
        if not release:
            raise UsageError(f'cannot tell which MPI {tree} holds; add release = "FAMILY-VERSION"')
        return *release, FromSource("folder", str(tree))
    if table.tarball is not None:
        file = _existing(folder, table.tarball)
        return *(named or release_named(file.name)), FromSource("tarball", str(file))
    if table.debian is not None:
        versions = {
            build.family: build.version
            for build in catalogue()
            if isinstance(build.origin, Debian)
            and not build.distribution
            and FAMILIES[build.family].version_file
        }
        family = known_name("Debian source package", table.debian, versions)
        return family, versions[family], FromSource("debian", family)
    if not named or not table.sha256:
        raise UsageError("a download needs both release and sha256")
    return *named, FromSource(
        "download", table.url or FAMILIES[named[0]].download_address(named[1])
    )


def _existing(folder: Path, written: str) -> Path:
    path = (folder / Path(written.strip()).expanduser()).absolute()
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    return path
