"""Fetches wheels from PyPI with the user's pip settings."""

import hashlib
import logging
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from matrix.core import paths
from matrix.core.errors import BrokenError
from matrix.core.files import cache_lock, scratch_folder
from matrix.core.model.digest import digest
from matrix.core.text import with_last_line
from matrix.engines.children import Children
from matrix.images.packages import wheel_unpacker
from matrix.images.packages.locks import wheel_checksums

_MANYLINUX = ("manylinux_2_28", "manylinux2014", *(f"manylinux_2_{n}" for n in (27, 26, 24, 17)))
_UNPACKER = Path(wheel_unpacker.__file__)
_log = logging.getLogger(__name__)


def wheel_options(machine: str) -> list[str]:
    """Return the options with which pip takes only wheels, and only those for this machine."""
    options = ["--only-binary=:all:", "--no-cache-dir", "--no-input", "--disable-pip-version-check"]
    return [*options, *(f"--platform={tag}_{machine}" for tag in _MANYLINUX)]


def check_plain(requirements: Iterable[str]) -> None:
    """Refuse an option, a path or an address, from which pip would run a project's build code.

    A results folder names requirements too, and no reader of options has seen those.
    """
    for text in requirements:
        if not text[:1].isalnum() or not set(text).isdisjoint("/\\@:"):
            raise BrokenError(f"{text[:200]!r} does not name a package of an index")


def run_pip(words: list[str], children: Children) -> tuple[int, str, str]:
    """Run pip in an empty folder, since it builds a file there that is named as a requirement."""
    with scratch_folder() as empty:
        return children.run([sys.executable, "-P", "-m", "pip", *words], cwd=empty)


@dataclass(frozen=True)
class WheelPackages:
    """This record names pinned wheels that share a prefix, and the links that they lack."""

    requirements: tuple[str, ...]
    machine: str
    links: dict[str, str] = field(default_factory=dict)
    unpacker: bytes = field(default_factory=_UNPACKER.read_bytes, repr=False)

    @property
    def names(self) -> list[str]:
        return [requirement.replace("==", "=") for requirement in self.requirements]

    @property
    def pip_arguments(self) -> list[str]:
        """Return the arguments with which `pip download` fetches these wheels and no others."""
        return ["--no-deps", *wheel_options(self.machine), *self.requirements]

    def download(self, python_version: str, children: Children) -> Path:
        """Return the folder in our cache that holds these wheels and no others."""
        key = digest(self.pip_arguments, python_version)
        folder = paths.cache("wheels", key)
        with cache_lock(key):
            if not folder.exists():
                with scratch_folder() as scratch:
                    _check(self.fetch(scratch / "wheels", python_version, children))
                    folder.parent.mkdir(exist_ok=True)
                    (scratch / "wheels").rename(folder)
        return folder

    def fetch(self, folder: Path, python_version: str, children: Children) -> dict[str, str]:
        """Download the wheels into a folder, and return their checksums by their names."""
        wanted = " ".join(self.requirements)
        _log.info("downloading the wheels %s for Python %s", wanted, python_version)
        check_plain(self.requirements)
        words = ["download", "--dest", str(folder.absolute()), "--python-version", python_version]
        status, _, errors = run_pip([*words, *self.pip_arguments], children)
        if status:
            raise BrokenError(with_last_line(f"cannot download {wanted}", errors), errors)
        return {w.name: hashlib.sha256(w.read_bytes()).hexdigest() for w in folder.glob("*.whl")}


def _check(found: dict[str, str]) -> None:
    for name, locked in wheel_checksums().items():
        if found.get(name, locked) != locked:
            raise BrokenError(f"the index's {name} has the checksum {found[name]}, not {locked}")


@dataclass(frozen=True, kw_only=True)
class WheelsForPython(WheelPackages):
    """These wheels are for one release of Python, whichever Python unpacks them."""

    python: str

    @property
    def pip_arguments(self) -> list[str]:
        return [f"--python-version={self.python}", *super().pip_arguments]

    def download(self, python_version: str, children: Children) -> Path:
        return super().download(self.python, children)
