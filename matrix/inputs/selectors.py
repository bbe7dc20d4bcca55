"""The language of `--mpi`."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from matrix.core.errors import UsageError, unknown
from matrix.core.model.build import NEXT, Build, Conda, Wheels, release_of
from matrix.inputs.builds import catalogue, own_build, uncatalogued
from matrix.inputs.debug_builds import DEBUG, debug_build
from matrix.platforms.families import FAMILIES

_RANGE = re.compile(r"([a-z0-9]+)\s*((?:[<>]|[=!~]=).*)")
_RELEASE = re.compile(r"([a-z0-9]+)-(\d+(?:\.\d+)+)")
_OWN = re.compile(r"([^=<>!~]+)=([^=].*)")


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
        return [debug_build(releases[0], builds)]
    named = _RELEASE.fullmatch(text)
    release = _only_on_pypi(text, builds) or (uncatalogued(named[1], named[2]) if named else None)
    if release:
        return [release]
    if re.search(r"[*?\[<>=]", text):
        raise UsageError(f"no build matches {selector!r}; `mpi-matrix list builds` shows them all")
    raise unknown_build(selector, builds)


def _is_meant(build: Build, selector: str) -> bool:
    """Keep a wide selector from builds that change by the day, or that take long to compile."""
    if build.rolls:
        return selector.endswith(NEXT)
    if build.origin.kind == "source" and build in catalogue():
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
