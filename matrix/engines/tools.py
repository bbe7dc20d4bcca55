"""The files that every session gets: the runner, and the scripts around it."""

from collections.abc import Mapping
from functools import cache

from matrix.core.model.digest import digest
from matrix.core.paths import CONTAINERS, PACKAGE
from matrix.core.protocol.archive import File, FileAttributes

# All that the runner imports. An import rule holds these to the standard library.
_MODULES = (
    "__init__.py",
    "core/__init__.py",
    "core/cgroup.py",
    "core/errors.py",
    "core/globs.py",
    "core/removal.py",
    "core/text.py",
    "core/comparing/*.py",
    "core/protocol/**/*.py",
    "runner/**/*.py",
)
_EXECUTABLE = FileAttributes(mode=0o755)


@cache
def tools() -> Mapping[str, File]:
    """Return the files by their names in a session's tools folder."""
    scripts = CONTAINERS / "tools"
    paths = {str(path.relative_to(scripts)): path for path in scripts.rglob("*") if path.is_file()}
    for pattern in _MODULES:
        paths |= {f"matrix/{path.relative_to(PACKAGE)}": path for path in PACKAGE.glob(pattern)}
    return {name: File(paths[name].read_bytes(), _EXECUTABLE) for name in sorted(paths)}


@cache
def tools_digest() -> str:
    return digest({name: file.content for name, file in tools().items()})
