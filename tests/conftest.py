import functools
import os
import shutil

import pytest
from hypothesis import settings

from matrix.images.daemon import Daemon, UnreachableDaemonError
from tests.command import Command
from tests.parts import PARTS, part_of

# Without bytecode, each start of the command would compile it and its libraries anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@functools.cache
def _why_no_daemon():
    try:
        Daemon()
    except UnreachableDaemonError as error:
        return str(error)
    return ""


def pytest_addoption(parser):
    parser.addoption("--part", choices=PARTS, help="run only the slow tests of this part")


def pytest_collection_modifyitems(config, items):
    slow = [item for item in items if item.get_closest_marker("slow")]
    if homeless := {item.path.name for item in slow if not part_of(item.path.stem)}:
        raise pytest.UsageError(f"give these files a part in tests/parts.py: {sorted(homeless)}")
    if part := config.getoption("part"):
        items[:] = [item for item in slow if part_of(item.path.stem) == part]


def pytest_runtest_setup(item):
    cannot = pytest.fail if os.environ.get("CI") else pytest.skip
    if item.get_closest_marker("docker") and (reason := _why_no_daemon()):
        cannot(reason)
    for program in (name for marker in item.iter_markers("needs") for name in marker.args):
        if not shutil.which(program):
            cannot(f"{program} is not installed")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(here):
    return Command(here)
