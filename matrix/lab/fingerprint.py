"""Names all that goes into a cell, so that a stored result is never taken for a new one."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from matrix.core.model.cell import Cell
from matrix.core.model.digest import digest
from matrix.core.model.host import Ability
from matrix.core.model.image import Installation
from matrix.core.model.reproducer import Expectation, ProjectOptions
from matrix.core.model.tree import Tree
from matrix.engines import ENGINES
from matrix.engines.engine import tools_digest
from matrix.platforms.families import FAMILIES

_ABSOLUTE_PATH = re.compile(r"(?:^|^-[A-Za-z]+|[=,:])(/[^,:]+)")
_READ_BY_EVERY_MPI = ("LD_", "UCX_", "FI_")
# Slurm sets these in a job, whose results must still count for the command that sent it.
_SET_BY_SLURM = re.compile("slurm|bootstrap|launcher_extra_args", re.IGNORECASE)


@dataclass(frozen=True)
class RunTarget:
    engine: str
    platform: str
    base_image: str | None

    def pins_the_installation(self, cell: Cell) -> bool:
        """Return whether the names of the build and the base image tell what gets installed."""
        build = cell.build
        return not (self.base_image or build.rolls or build.is_own_install)

    def hides_the_host(self, cell: Cell) -> bool:
        engine = ENGINES.get(self.engine)
        if engine is None or cell.build.is_own_install:
            return False
        return Ability.IMAGES in engine.abilities


def fingerprint(cell: Cell, target: RunTarget, installation: Installation | None) -> str:
    """Return a digest of all that can change what a run of the cell gives.

    A new field of a cell counts unless it is blanked here.
    """
    reproducer = replace(cell.reproducer, name="", origin="", files=Tree(), expectations=())
    # The reproducer's digest stands for its files, and the cell has the command.
    reproducer = replace(reproducer, loaded_with=ProjectOptions(), command="", place="")
    options = replace(cell.options, memory=float(cell.memory))
    if options.comparing.chosen_for:  # the results chose that reference, and not the user
        comparing = replace(options.comparing, reference=None, chosen_for="")
        options = replace(options, comparing=comparing)
    bare = replace(
        cell, reproducer=reproducer, options=options, repeat=1, expectation=Expectation()
    )
    bare = replace(bare, environment_is_named=False, expected_tests={})
    if cell.input:
        bare = replace(bare, input=replace(cell.input, origin="", mode=0, place=""))
    parts: list[object] = [asdict(bare), asdict(target), tools_digest()]
    parts += [cell.reproducer.digest, cell.reproducer.files.digest]
    if installation and not target.pins_the_installation(cell):
        parts.append(installation.key)
    if not target.hides_the_host(cell):
        parts.append(list(_states_of_named_files(cell)))
    if cell.build.is_own_install:
        parts.append(_inherited_variables(cell))
    return digest(parts)


def _states_of_named_files(cell: Cell) -> Iterator[tuple[str, int, int]]:
    """Yield the size and time of each file of the host that a flag or a variable points to."""
    for word in (*cell.cflags, *cell.variables.values()):
        for place in map(Path, _ABSOLUTE_PATH.findall(word)):
            # A folder that a variable names may be where the program writes.
            files = sorted(place.rglob("*")) if word in cell.cflags and _is_searched(word) else []
            for file in [place, *files]:
                with contextlib.suppress(OSError):
                    if file.is_file():
                        status = file.stat()
                        yield str(file), status.st_size, status.st_mtime_ns


def _is_searched(flag: str) -> bool:
    """Return whether a compiler flag could name a folder of headers or libraries."""
    return flag.startswith(("/", "-I", "-L", "-i"))


def _inherited_variables(cell: Cell) -> dict[str, str]:
    """Return those of the user's variables that choose or tune an own install."""
    prefixes = (*_READ_BY_EVERY_MPI, *FAMILIES[cell.build.family].parameter_prefixes)
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(prefixes) and not _SET_BY_SLURM.search(name)
    }
