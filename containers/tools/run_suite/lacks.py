"""Tells a test that needs a plugin which the cell lacks from one that fails."""

import re

import pytest

# By the fixtures and markers that they bring.
PLUGINS = {
    "pytest-mock": r"(\w+_)?mocker",
    "pytest-asyncio": r"asyncio|event_loop",
    "pytest-benchmark": r"benchmark",
    "pytest-mpi": r"mpi|mpi_(tmpdir|tmp_path|file_name|skip|xfail)",
    "mpi-pytest": r"parallel",
    "pytest-timeout": r"timeout",
    "pytest-datadir": r"(shared_)?datadir",
    "pytest-regressions": r"\w+_regression",
    "pytest-xdist": r"worker_id",
}
IS_ASYNC = re.compile(r"async def functions are not natively|requested an async fixture")
UNKNOWN_MARKER = re.compile(r"'(\w+)' not found in `markers`")


def lack_behind(error):
    """Say what the cell lacks, if that is the cause of an error."""
    if isinstance(error, pytest.FixtureLookupError) and not error.msg:
        kind, name = "fixture", error.argname
    elif not isinstance(error, (pytest.fail.Exception, pytest.PytestWarning)):
        return ""
    elif IS_ASYNC.search(str(error)):
        return "pytest needs a plugin for async tests; add one, as with --pip pytest-asyncio"
    elif found := UNKNOWN_MARKER.match(str(error)):
        kind, name = "marker", found[1]
    else:
        return ""
    plugin = next((each for each, names in PLUGINS.items() if re.fullmatch(names, name)), "")
    return f"pytest has no {kind} {name}; add its plugin with --pip {plugin}".rstrip()
