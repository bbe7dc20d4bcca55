"""The catalogue of MPI builds, those that the user brings, and the language of `--mpi`."""

import hashlib
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from matrix.core.errors import UsageError, unknown
from matrix.core.git import tree_files
from matrix.core.invocation import our_command
from matrix.core.model.build import (
    NEXT,
    Build,
    Conda,
    Debian,
    FromSource,
    OwnInstall,
    Wheels,
    release_of,
)
from matrix.core.model.digest import digest
from matrix.core.paths import CONTAINERS
from matrix.inputs.files import reading
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.source import RECIPES, lenient_arguments

_BUILD_NAME = re.compile(r"(?=.{1,40}$)[A-Za-z0-9]+([_.-][A-Za-z0-9]+)*")
_ORIGINS = {"conda": Conda, "debian": Debian, "wheels": Wheels, "source": FromSource}
_RELEASE_NAME = re.compile(
    r"([a-z]+)2?[-_](\d+\.\d+(?:\.\d+)?(?:[a-z]+\d+)?)(?![\d])", re.IGNORECASE
)
DEBUG = "debug"
_RANGE = re.compile(r"([a-z0-9]+)\s*((?:[<>]|[=!~]=).*)")
_RELEASE = re.compile(r"([a-z0-9]+)-(\d+(?:\.\d+)+)")
_OWN = re.compile(r"([^=<>!~]+)=([^=].*)")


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
    origin = _ORIGINS[kind](**_with_tuples(entry.pop(kind)))
    return Build(family, version, origin, suffix, **_with_tuples(entry))


def _with_tuples(table: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(each) if isinstance(each, list) else each for key, each in table.items()}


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
    if not found or not family or family.name not in RECIPES:
        raise UsageError(
            f"{name!r} does not begin with a release such as openmpi-4.1.6 or mpich-4.2.0"
        )
    return family.name, found[2]


def release_in(folder: Path) -> tuple[str, str] | None:
    """Return the family and version of a source tree, or None if the folder is not one."""
    for family, recipe in RECIPES.items():
        file = folder / recipe.version_file[0]
        if file.is_file():
            text = file.read_text("utf-8", errors="replace")
            if found := re.search(recipe.version_file[1], text, re.DOTALL | re.MULTILINE):
                return family, ".".join(found.groups())
    return None


def with_content(build: Build) -> Build:
    """Return the build with the digest of its source, if it is built from source.

    Reading a source tree takes a moment, so this is left until the build is selected.
    """
    source = build.origin
    if not isinstance(source, FromSource):
        return build
    with reading(source.location):
        return replace(build, origin=replace(source, content=_content(source)))


def _content(source: FromSource) -> str:
    patches = [_file_digest(Path(patch)) for patch in source.patches]
    place = Path(source.location)
    if source.form == "folder":
        return digest(patches, [(name, _file_digest(place / name)) for name in tree_files(place)])
    if source.form == "tarball":
        found = _file_digest(place)
        if source.sha256 not in ("", found):
            raise UsageError(f"{place} has the checksum {found}, not {source.sha256}")
        return digest(patches, found)
    return digest(patches, source.sha256 or source.location)


def _file_digest(path: Path) -> str:
    if path.is_symlink() and not path.is_file():
        return os.readlink(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _debug_build(release: Build, known: Sequence[Build]) -> Build:
    """Return a prebuilt release as compiled by us, with symbols and its own checks."""
    family = FAMILIES[release.family]
    if family.name not in RECIPES:
        raise UsageError(f"{family.title} has no debug builds: we cannot build it from source")
    if release.rolls:
        raise UsageError(f"{release.id} has no debug build, since it is not a fixed release")
    if release.is_from_source or release.is_own_install:
        raise UsageError(
            f"{release.id} is not a prebuilt release; for a debug build of your own source,"
            " put `debug = true` in its table in matrix.toml"
        )
    in_debian = _packaged_by_debian(release, known)
    if in_debian:
        packages, configure = RECIPES[release.family].debian_libraries(release)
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
    address = RECIPES[release.family].download_address(release.version)
    return FromSource("download", address, checksums[name])


@cache
def matcher(selector: str) -> Callable[[Build], bool]:
    """Return a test of whether a build matches. A family's name matches all its builds."""
    text = selector.strip().lower()
    if text == "all":
        return lambda build: True
    if text in FAMILIES:
        return lambda build: build.family == text
    if ranged := _RANGE.fullmatch(text):
        if ranged[1] not in FAMILIES:
            raise unknown("MPI family", ranged[1], FAMILIES)
        try:
            versions = SpecifierSet(ranged[2])
        except InvalidSpecifier:
            raise UsageError(f"{selector!r} is not a range such as 'openmpi>=4,<5'") from None
        return lambda b: b.family == ranged[1] and ".".join(map(str, b.release)) in versions
    if named := _RELEASE.fullmatch(text):
        wanted = (named[1], release_of(named[2]), "")
        return lambda build: (build.family, build.release, build.suffix) == wanted
    return lambda b: fnmatchcase(b.id.lower(), text) or b.suffix.lower() == text


def open_families(selector: str) -> list[str]:
    """Return the families in which a selector could match releases that we do not know yet."""
    text = selector.strip().lower()
    if text in FAMILIES:
        return [text]
    if ranged := _RANGE.fullmatch(text):
        return [ranged[1]]
    if own_path(selector) or not (text == "all" or re.search(r"[*?\[]", text)):
        return []
    start = re.split(r"[-*?\[]", text)[0]
    return [name for name in FAMILIES if text == "all" or name.startswith(start)]


def own_path(selector: str) -> tuple[str, Path] | None:
    """Return the name and the path of a NAME=PATH selector, or None for any other."""
    own = _OWN.fullmatch(selector)
    return (own[1], Path(own[2])) if own else None


def select(selector: str, builds: Sequence[Build]) -> list[Build]:
    """Return the builds that a selector names. A family's name selects its newest release."""
    if own := own_path(selector):
        return [own_build(*own)]
    text = selector.strip().lower()
    found = [build for build in filter(matcher(selector), builds) if _is_meant(build, text)]
    if text in FAMILIES:
        return ([build for build in found if isinstance(build.origin, Conda)] or found)[-1:]
    if found:
        return found
    if text.endswith(f"-{DEBUG}"):
        releases = select(text.removesuffix(f"-{DEBUG}"), builds)
        if len(releases) > 1:
            raise UsageError(f"{selector!r} would compile {len(releases)} builds; name each")
        return [_debug_build(releases[0], builds)]
    named = _RELEASE.fullmatch(text)
    release = _only_on_pypi(text, builds) or (uncatalogued(named[1], named[2]) if named else None)
    if release:
        return [release]
    if is_a_pattern(text):
        listing = our_command("list", "builds")
        raise UsageError(f"no build matches {selector!r}; `{listing}` shows them all")
    raise unknown_build(selector, builds)


def is_a_pattern(selector: str) -> bool:
    text = selector.strip().lower()
    return not own_path(selector) and (text == "all" or bool(re.search(r"[*?\[<>=]", text)))


def _is_meant(build: Build, selector: str) -> bool:
    """Keep a wide selector from builds that change by the day, or that take long to compile."""
    if build.rolls:
        return selector.endswith(NEXT)
    if build.is_from_source and build in catalogue():
        return selector == build.id
    return True


def _only_on_pypi(release: str, builds: Sequence[Build]) -> Build | None:
    wheels = (build for build in builds if isinstance(build.origin, Wheels))
    return next((build for build in wheels if f"{build.family}-{build.version}" == release), None)


def unknown_build(name: str, builds: Sequence[Build]) -> UsageError:
    return unknown("build", name, [*FAMILIES, *(build.id for build in builds)])


def check_selector(selector: str, builds: Sequence[Build]) -> None:
    """Check an expectation's selector. It may name an absent build, but no unknown family."""
    family = re.match(r"[a-z0-9]*", selector.strip().lower())
    if not any(map(matcher(selector), builds)) and not (family and family[0] in FAMILIES):
        raise unknown_build(selector, builds)
