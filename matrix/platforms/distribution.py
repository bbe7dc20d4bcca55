"""Reads `containers/distributions.toml`."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field

from matrix.core.errors import known_name
from matrix.core.model.build import Build
from matrix.core.paths import CONTAINERS


@dataclass(frozen=True)
class Distribution:
    """The release of Debian that an image is built on."""

    name: str  # as in the ids of its builds
    title: str  # as a reader knows it
    codename: str  # as its package archive knows it
    image: str  # its official base image
    glibc: str = ""  # conda packages and wheels are chosen to run on this version
    python: str = ""
    gcc: str = ""  # the local engine takes the same version from conda-forge
    rolls: bool = False  # it changes from day to day, so its index gives those three
    numpy: str = ""  # its own package, which ranks of another architecture get
    lacks: Sequence[str] = field(default=(), hash=False)  # the image parts that it cannot have


_DATA = tomllib.loads((CONTAINERS / "distributions.toml").read_text("utf-8"))
DISTRIBUTIONS = {
    name: Distribution(name, **entry) for name, entry in _DATA["distributions"].items()
}
DEFAULT_DISTRIBUTION = DISTRIBUTIONS[_DATA["default"]]


def distribution_of(build: Build) -> Distribution:
    if not build.distribution:
        return DEFAULT_DISTRIBUTION
    return DISTRIBUTIONS[known_name("distribution", build.distribution, DISTRIBUTIONS)]
