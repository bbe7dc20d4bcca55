"""Solves the catalogue's conda packages anew, fetches its wheels, and rewrites `containers/locks`.

`python -m ci.refresh_locks [NAME...]` refreshes the named locks, or all of them.
"""

import json
import sys
from pathlib import Path

from matrix.core.children import Children
from matrix.core.errors import MatrixError, known_name
from matrix.core.model.build import Conda, Wheels
from matrix.core.paths import scratch_folder
from matrix.images.conda import CondaForge, build_specs
from matrix.images.resolver import fortran_lock, fortran_specs
from matrix.images.toolchain import (
    LOCKS,
    RATTLER,
    WHEEL_LOCK,
    CondaLock,
    lock_file,
    platform_named,
    python_pins,
)
from matrix.images.wheels import WheelPackages
from matrix.inputs.builds import catalogue
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION, DISTRIBUTIONS

PLATFORM = platform_named("linux/amd64")


def wanted_locks() -> dict[str, tuple[str, ...]]:
    """Return the specifications of each lock that the catalogue needs, by the lock's name."""
    wanted = {}
    for build in catalogue():
        if isinstance(build.origin, Conda):
            wanted[build.id] = build_specs(build, build.origin)
        if build.gfortran:
            wanted[fortran_lock(build)] = fortran_specs(build, PLATFORM)
    return wanted


def wanted_wheels() -> list[tuple[str, tuple[str, ...]]]:
    """Return each set of wheels that is fetched together, with its release of Python."""
    pythons = [each.python for each in DISTRIBUTIONS.values() if not each.rolls]
    wanted = [(python, (*python_pins(python), RATTLER)) for python in pythons]
    origins = [build.origin for build in catalogue() if isinstance(build.origin, Wheels)]
    return wanted + [(DEFAULT_DISTRIBUTION.python, each.requirements) for each in origins]


def lock_text(lock: CondaLock) -> str:
    head = f'specs = {json.dumps(lock.specs)}\nglibc = "{lock.glibc}"\n'
    return f"{head}\n[files]\n{checksum_lines(lock.files)}"


def checksum_lines(checksums: dict[str, str]) -> str:
    return "".join(f'"{name}" = "{sha256}"\n' for name, sha256 in sorted(checksums.items()))


def _write(file: Path, text: str) -> None:
    if not file.exists() or file.read_text("utf-8") != text:
        file.write_text(text, "utf-8")
        print(f"wrote {file.stem}")


def _refresh_wheels() -> None:
    checksums: dict[str, str] = {}
    for python, pins in wanted_wheels():
        with scratch_folder() as folder:
            checksums |= WheelPackages(pins, PLATFORM.machine).fetch(folder, python, Children())
    _write(WHEEL_LOCK, checksum_lines(checksums))


def refresh(names: list[str]) -> None:
    wanted = wanted_locks()
    every = [*wanted, WHEEL_LOCK.stem]
    conda = CondaForge(PLATFORM, DEFAULT_DISTRIBUTION.glibc, Children())
    for name in [known_name("lock", name, every) for name in names] or every:
        if name == WHEEL_LOCK.stem:
            _refresh_wheels()
        else:
            lock = CondaLock(wanted[name], conda.glibc, conda.solve(wanted[name]))
            _write(lock_file(PLATFORM.conda, name), lock_text(lock))
    for file in (LOCKS / PLATFORM.conda).iterdir():
        if file.stem not in wanted:
            file.unlink()
            print(f"removed {file.stem}")


if __name__ == "__main__":
    try:
        refresh(sys.argv[1:])
    except MatrixError as error:
        sys.exit(str(error))
