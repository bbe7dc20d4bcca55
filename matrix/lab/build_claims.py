"""What must be proved of a build, beyond the name of its library."""

import re
from dataclasses import replace

from matrix.core.errors import BrokenError
from matrix.core.model.build import Build, Debian, FromSource, upstream_version
from matrix.core.model.contribution import Contribution, ProbeStep, fold
from matrix.core.model.image import Installation
from matrix.core.protocol.job import Claim
from matrix.platforms.distribution import distribution_of
from matrix.platforms.families import FAMILIES


def contribution_of_build(build: Build) -> Contribution:
    return fold([_of_distribution(build), _of_debugging(build)])


def contribution_of_installation(build: Build, installation: Installation) -> Contribution:
    """Return the claim that names a rolling build's release, which only its image knows."""
    if not build.rolls:
        return Contribution()
    version = _installed_version(build, installation)
    today = replace(build, version=upstream_version(version))
    pattern = FAMILIES[build.family].library_pattern(today)
    says = f"the library is that of {distribution_of(build).title}'s package {version}"
    return Contribution(claims=(Claim(says=says, fact="library", match=[pattern]),))


def _installed_version(build: Build, installation: Installation) -> str:
    assert isinstance(build.origin, Debian)
    wanted = build.origin.packages[0]
    for package in installation.packages:
        name, _, version = package.partition("=")
        if name == wanted:
            return version
    raise BrokenError(f"the image of {build.id} does not say which {wanted} it has")


def _of_distribution(build: Build) -> Contribution:
    distribution = distribution_of(build)
    if not build.distribution or distribution.rolls:
        return Contribution()
    says = f"the ranks have the C library of {distribution.title}"
    claim = Claim(says=says, fact="glibc", match=[f"^{re.escape(distribution.glibc)}$"])
    return Contribution(probe_steps=(ProbeStep.shipped("distribution"),), claims=(claim,))


def _of_debugging(build: Build) -> Contribution:
    if not isinstance(build.origin, FromSource) or not build.origin.debug:
        return Contribution()
    fact, pattern = FAMILIES[build.family].debug_fact
    says = "a debugger finds the library's source lines"
    claims = (
        Claim(says=says, fact="library_source", match=["^/"]),
        Claim(says="the library's own checks are on", fact=fact, match=[pattern]),
    )
    return Contribution(probe_steps=(ProbeStep.shipped("debug"),), claims=claims)
