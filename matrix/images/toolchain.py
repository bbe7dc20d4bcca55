"""`containers/toolchain.toml`: what surrounds every MPI build."""

import tomllib
from dataclasses import dataclass
from typing import Any

from matrix.errors import UnavailableError
from matrix.paths import CONTAINERS

_DATA = tomllib.loads((CONTAINERS / "toolchain.toml").read_text("utf-8"))
DEFAULT_BASE: str = _DATA["base"]
DEBIAN_TOOLS: tuple[str, ...] = tuple(_DATA["debian"])
PYTHON_PACKAGES: tuple[str, ...] = tuple(_DATA["python"])
SOURCE_TOOLS: tuple[str, ...] = tuple(_DATA["source_tools"])
FETCHING_TOOLS: tuple[str, ...] = tuple(_DATA["fetching_tools"])
REDUCER: tuple[str, ...] = tuple(_DATA["reducer"])
FOREIGN: dict[str, Any] = _DATA["foreign"]
LOCAL_GCC: str = _DATA["local_gcc"]


@dataclass(frozen=True)
class Platform:
    machine: str
    conda: str
    debian: str

    def compiler(self, prefix: str, name: str) -> str:
        """The path of one of conda-forge's compilers."""
        return f"{prefix}/bin/{self.machine}-conda-linux-gnu-{name}"

    def compiler_specs(self, version: str, *names: str) -> tuple[str, ...]:
        return tuple(f"{name}_impl_{self.conda} {version}.*" for name in names)


def platform_named(name: str) -> Platform:
    if name not in _DATA["platforms"]:
        raise UnavailableError(f"cells run on {' and '.join(_DATA['platforms'])}, not on {name}")
    return Platform(**_DATA["platforms"][name])
