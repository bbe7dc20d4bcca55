"""The catalogue of MPI builds, and builds that the user brings."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from matrix.core.errors import UsageError
from matrix.core.model.build import Build, Conda, Debian, FromSource, OwnInstall, Wheels
from matrix.core.paths import CONTAINERS
from matrix.inputs.source_builds import release_in, source_build
from matrix.platforms.families import FAMILIES

_BUILD_NAME = re.compile(r"(?=.{1,40}$)[A-Za-z0-9]+([_.-][A-Za-z0-9]+)*")
_ORIGINS = {"conda": Conda, "debian": Debian, "wheels": Wheels, "source": FromSource}


@cache
def catalogue() -> tuple[Build, ...]:
    entries = tomllib.loads((CONTAINERS / "builds.toml").read_text("utf-8"))
    return in_order(_from_entry(name, entry) for name, entry in entries.items())


def in_order(builds: Iterable[Build]) -> tuple[Build, ...]:
    families = list(FAMILIES)
    return tuple(sorted(builds, key=lambda b: (families.index(b.family), b.release, b.suffix)))


def uncatalogued(family: str, version: str) -> Build | None:
    """Return a conda-forge release that we do not list, modelled on the nearest older one."""
    releases = [b for b in catalogue() if b.family == family and isinstance(b.origin, Conda)]
    if not releases:
        return None
    wanted = Build(family, version, Conda())
    like = ([b for b in releases if b.release <= wanted.release] or releases[:1])[-1]
    assert isinstance(like.origin, Conda)
    return replace(like, version=version, origin=Conda(links=like.origin.links))


def check_build_name(name: str) -> None:
    if not _BUILD_NAME.fullmatch(name):
        raise UsageError(f"the build name {name!r} may hold only letters, digits, '_', '.' and '-'")


def own_build(name: str, path: Path) -> Build:
    """Return the build at a path, which holds an install or a source tree."""
    check_build_name(name)
    prefix = path.expanduser().absolute()
    if release := release_in(prefix):
        return source_build(name, *release, FromSource("folder", str(prefix)))
    for tool in ("mpicc", "mpiexec"):
        if not (prefix / "bin" / tool).is_file():
            raise UsageError(
                f"{prefix} is neither an MPI source tree nor an install: it has no bin/{tool}"
            )
    headers = [*prefix.glob("include/mpi.h"), *prefix.glob("include/*/mpi.h")]
    headers += [*prefix.glob("include/*/*/mpi.h")]
    for header in headers:
        text = header.read_text("utf-8", errors="replace")
        # Derived families come last in the table, and their headers name MPICH too.
        for family in reversed(FAMILIES.values()):
            if version := family.version_in(text):
                # We cannot know which compiler reads its Fortran modules, so none is probed.
                return Build(family.name, version, OwnInstall(str(prefix)), name, fortran=())
    titles = ", ".join(family.title for family in FAMILIES.values())
    raise UsageError(f"{prefix} has no mpi.h of a family that we know ({titles})")


def _from_entry(name: str, entry: dict[str, Any]) -> Build:
    family, version, suffix = [*name.split("-", 2), ""][:3]
    (kind,) = entry.keys() & _ORIGINS.keys()
    origin = _ORIGINS[kind](**_frozen(entry.pop(kind)))
    return Build(family, version, origin, suffix, **_frozen(entry))


def _frozen(table: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in table.items()}
