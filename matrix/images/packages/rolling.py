"""Finds out what a distribution that rolls has today."""

import re
from dataclasses import replace
from functools import cache

from matrix.core.errors import BrokenError
from matrix.core.model.build import Build, Debian, upstream_version
from matrix.platforms.distribution import Distribution


def as_of_today(
    distribution: Distribution, build: Build, architecture: str
) -> tuple[Distribution, Build]:
    """Return both with today's versions, so that an image of an earlier day has another tag."""
    assert isinstance(build.origin, Debian)
    versions = _versions(distribution.codename, architecture)
    for name in ("libc6", "python3", "gcc", *build.origin.packages):
        if name not in versions:
            raise BrokenError(f"{distribution.title} has no {name} for {architecture} today")

    def numbers(name: str, count: int) -> str:
        return ".".join(upstream_version(versions[name]).split(".")[:count])

    today = replace(
        distribution, glibc=numbers("libc6", 2), python=numbers("python3", 2), gcc=numbers("gcc", 1)
    )
    pinned = tuple(f"{name}={versions[name]}" for name in build.origin.packages)
    return today, replace(build, origin=replace(build.origin, packages=pinned))


@cache
def _versions(codename: str, architecture: str) -> dict[str, str]:
    """Return each package's version. An index that lists several has the newest last."""
    from matrix.images.packages.debian_index import current_index  # slow to import

    index = current_index(codename, architecture)
    return dict(re.findall(r"^Package: (\S+)\n(?:.+\n)*?Version: (\S+)$", index, re.MULTILINE))
