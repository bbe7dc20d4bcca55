"""Reads our pins: `containers/toolchain.toml`, the locks, and the solutions in our cache."""

import json
import logging
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matrix.core import paths
from matrix.core.errors import HostLacksError
from matrix.core.files import write_atomically
from matrix.core.model.build import release_of
from matrix.core.paths import CONTAINERS, cache_lock

LOCKS = CONTAINERS / "locks"
WHEEL_LOCK = LOCKS / "wheels.toml"
_log = logging.getLogger(__name__)
_DATA = tomllib.loads((CONTAINERS / "toolchain.toml").read_text("utf-8"))
DEBIAN_TOOLS: tuple[str, ...] = tuple(_DATA["debian"])
SOURCE_TOOLS: tuple[str, ...] = tuple(_DATA["source_tools"])
FETCHING_TOOLS: tuple[str, ...] = tuple(_DATA["fetching_tools"])
RATTLER: str = _DATA["rattler"]
REDUCER: tuple[str, ...] = tuple(_DATA["reducer"])
DEBUGGERS: tuple[str, ...] = tuple(_DATA["debuggers"])
FOREIGN: dict[str, Any] = _DATA["foreign"]


@dataclass(frozen=True)
class Platform:
    """A host's architecture, as the kernel, conda and Debian name it."""

    machine: str
    conda: str
    debian: str

    def compiler(self, prefix: str, name: str) -> str:
        """Return the path of one of conda-forge's compilers."""
        return f"{prefix}/bin/{self.machine}-conda-linux-gnu-{name}"

    def compiler_specs(self, version: str, *names: str) -> tuple[str, ...]:
        return tuple(f"{name}_impl_{self.conda} {version}.*" for name in names)


def platform_named(name: str) -> Platform:
    if name not in _DATA["platforms"]:
        raise HostLacksError(f"cells run on {' and '.join(_DATA['platforms'])}, not on {name}")
    return Platform(**_DATA["platforms"][name])


def python_pins(python: str) -> tuple[str, ...]:
    """Return the packages that we give every Python rank, for that release of Python."""
    pins = list(_DATA["python"])
    for since, newer in _DATA["pins_from_python"].items():
        if release_of(python) >= release_of(since):
            pins += newer
    return tuple({pin.partition("==")[0]: pin for pin in pins}.values())


@dataclass(frozen=True)
class CondaLock:
    specs: tuple[str, ...]
    glibc: str  # the packages run on this version and on later ones
    files: dict[str, str]  # each package's checksum, by its path in the channel


def wheel_checksums() -> dict[str, str]:
    """Return the checksums of the wheels that we pin, by their file names."""
    return tomllib.loads(WHEEL_LOCK.read_text("utf-8"))


def lock_file(subdir: str, name: str) -> Path:
    return LOCKS / subdir / f"{name}.toml"


def read_lock(subdir: str, name: str) -> CondaLock | None:
    file = lock_file(subdir, name)
    if not file.is_file():
        return None
    entry = tomllib.loads(file.read_text("utf-8"))
    return CondaLock(tuple(entry["specs"]), entry["glibc"], entry["files"])


def solution_file(name: str) -> Path:
    return paths.cache("solved", f"{name}.json")


def cached_solution(name: str, solve: Callable[[], object]) -> Any:
    """Solve once and keep the answer, so an image stays the same and a warm run is offline."""
    file = solution_file(name)
    with cache_lock(name):
        if file.exists():
            _log.debug("reusing the solution %s", name)
        else:
            write_atomically(file, json.dumps(solve()).encode())
    return json.loads(file.read_bytes())
