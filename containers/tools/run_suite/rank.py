"""Starts pytest in one rank of a launch."""

import os
import sys
from pathlib import Path

CONFIGURATIONS = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
OLDEST_PYTEST = 7
SOURCE_IS_UNBUILT = "MPI_MATRIX_SOURCE_IS_UNBUILT"


def run(notes, arguments):
    import pytest

    if int(pytest.__version__.partition(".")[0]) < OLDEST_PYTEST:
        notes.add(0, fault=f"it is {pytest.__version__}; ask for --pip 'pytest>={OLDEST_PYTEST}'")
        return 0
    from run_suite.plugin import Rank

    # As under `python -m pytest`, modules are looked for in the working folder.
    del sys.path[0]
    sys.path.insert(len(sys.path) if SOURCE_IS_UNBUILT in os.environ else 0, os.getcwd())
    plugin = Rank(notes)
    options = ["--rootdir=.", "--confcutdir=.", f"-ocache_dir={notes.folder}/{plugin.rank}"]
    # No configuration in a folder above ours is the reproducer's.
    paths = [Path(), *(Path(each) for each in arguments if each.startswith("./"))]
    folders = {folder for path in paths for folder in (path, *path.parents)}
    names = [dot + name for name in CONFIGURATIONS for dot in ("", ".")]
    if not any(os.path.isfile(folder / name) for folder in folders for name in names):
        options += ["-c", os.devnull]
    # The output before a hang must reach the watcher.
    options += ["--capture=no", "-qq", "--color=no", "--no-header", "--no-summary"]
    options += ["-p", "no:mpi-matrix-failures"]
    status = pytest.main([*options, *arguments], plugins=[plugin])
    if plugin.fault:
        notes.add(plugin.rank, fault=plugin.fault)
    elif status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        plugin.leave(f"pytest exited {int(status)}")
    return 0
