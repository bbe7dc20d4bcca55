"""Describes the build that the suffix `-debug` names."""

import tomllib
from collections.abc import Sequence
from dataclasses import replace

from matrix.core.errors import UsageError
from matrix.core.model.build import Build, Debian, FromSource
from matrix.core.paths import CONTAINERS
from matrix.inputs.source_builds import source_build
from matrix.platforms.families import FAMILIES

DEBUG = "debug"


def debug_build(release: Build, known: Sequence[Build]) -> Build:
    """Return a prebuilt release as compiled by us, with symbols and its own checks."""
    family = FAMILIES[release.family]
    if not family.version_file:
        raise UsageError(f"{family.title} has no debug builds: we cannot build it from source")
    if release.rolls:
        raise UsageError(f"{release.id} has no debug build, since it is not a fixed release")
    if release.origin.kind in ("source", "install"):
        raise UsageError(
            f"{release.id} is not a prebuilt release; for a debug build of your own source,"
            " put `debug = true` in its table in matrix.toml"
        )
    in_debian = _packaged_by_debian(release, known)
    if in_debian:
        packages, configure = family.debian_libraries(release)
        source = FromSource("debian", release.family, configure=configure, packages=packages)
    else:
        source = _upstream_source(release)
    if release.device:
        source = replace(source, configure=(f"--with-device={release.device}", *source.configure))
    name = f"{release.suffix}-{DEBUG}" if release.suffix else DEBUG
    distribution = in_debian.distribution if in_debian else ""
    source = replace(source, debug=True)
    build = source_build(name, release.family, release.version, source, distribution)
    return replace(build, device=release.device)


def _packaged_by_debian(release: Build, known: Sequence[Build]) -> Build | None:
    for build in known:
        is_same = (build.family, build.version) == (release.family, release.version)
        if is_same and isinstance(build.origin, Debian):
            return build
    return None


def _upstream_source(release: Build) -> FromSource:
    name = f"{release.family}-{release.version}"
    checksums = tomllib.loads((CONTAINERS / "tarballs.toml").read_text("utf-8"))
    if name not in checksums:
        raise UsageError(
            f"we have no checksum for the source of {name}; define the build in matrix.toml,"
            " with release, sha256 and `debug = true`"
        )
    address = FAMILIES[release.family].download_address(release.version)
    return FromSource("download", address, checksums[name])
