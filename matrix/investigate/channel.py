"""Finds the releases that conda-forge has today and the catalogue lacks."""

import contextlib
import re
from collections.abc import Callable, Sequence

from matrix.core.errors import BrokenError
from matrix.core.model.build import Build, Conda, release_of
from matrix.engines.children import Children
from matrix.images.packages.conda import CondaForge, NotOnCondaForgeError
from matrix.images.toolchain import platform_named
from matrix.inputs.builds import catalogue, in_order, uncatalogued
from matrix.inputs.selectors import matcher, open_families
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION

_FINAL_VERSION = re.compile(r"\d+(\.\d+)+")


def releases_beyond_catalogue(
    selectors: Sequence[str], note: Callable[[str], None]
) -> tuple[Build, ...]:
    """Return those that the selectors match and that can be installed, or none if offline."""
    matchers = [matcher(selector) for selector in selectors if open_families(selector)]
    families = {family for selector in selectors for family in open_families(selector)}
    with contextlib.closing(Children()) as children:
        # The catalogue's platform. On another one, a release that is missing there is a `skip`.
        conda = CondaForge(platform_named("linux/amd64"), DEFAULT_DISTRIBUTION.glibc, children)
        try:
            listed = [build for name in sorted(families) for build in _uncatalogued(name, conda)]
            wanted = in_order(b for b in listed if any(matches(b) for matches in matchers))
            usable = tuple(build for build in wanted if _can_be_installed(build, conda))
        except BrokenError as error:
            note(f"conda-forge does not answer, so only the catalogue's releases run ({error}).")
            return ()
    if usable:
        note(f"These releases are not in the catalogue, and run unpinned: {_ids(usable)}.")
    if unusable := [build for build in wanted if build not in usable]:
        note(f"conda-forge lists {_ids(unusable)} too, but lacks what that depends on.")
    return usable


def _uncatalogued(family: str, conda: CondaForge) -> list[Build]:
    known = {b.release for b in catalogue() if b.family == family and isinstance(b.origin, Conda)}
    if not known:
        return []
    versions = filter(_FINAL_VERSION.fullmatch, conda.releases(family))
    new = {release_of(version): version for version in versions if release_of(version) not in known}
    return [build for version in new.values() if (build := uncatalogued(family, version))]


def _can_be_installed(build: Build, conda: CondaForge) -> bool:
    try:
        conda.resolve_build(build, Conda())
    except NotOnCondaForgeError:
        return False
    return True


def _ids(builds: Sequence[Build]) -> str:
    return ", ".join(build.id for build in builds)
