"""Reads and writes the locks in `containers/locks`, which `make locks` refreshes."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path

from matrix.core.paths import CONTAINERS

LOCKS = CONTAINERS / "locks"
WHEEL_LOCK = LOCKS / "wheels.toml"


@dataclass(frozen=True)
class CondaLock:
    """A conda lock is the solution of some specifications, as it was on the day of its making."""

    specs: tuple[str, ...]
    glibc: str  # the packages run on this version and on later ones
    files: dict[str, str]  # each package's checksum, by its path in the channel

    def as_text(self) -> str:
        head = f'specs = {json.dumps(self.specs)}\nglibc = "{self.glibc}"\n'
        return f"{head}\n[files]\n{checksum_lines(self.files)}"


def wheel_checksums() -> dict[str, str]:
    """Return the checksums of the wheels that we pin, by their file names."""
    return tomllib.loads(WHEEL_LOCK.read_text("utf-8"))


def checksum_lines(checksums: dict[str, str]) -> str:
    return "".join(f'"{name}" = "{sha256}"\n' for name, sha256 in sorted(checksums.items()))


def lock_file(subdir: str, name: str) -> Path:
    return LOCKS / subdir / f"{name}.toml"


def read_lock(subdir: str, name: str) -> CondaLock | None:
    file = lock_file(subdir, name)
    if not file.is_file():
        return None
    entry = tomllib.loads(file.read_text("utf-8"))
    return CondaLock(tuple(entry["specs"]), entry["glibc"], entry["files"])
