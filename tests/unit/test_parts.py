"""Which slow tests the workflow runs for a change."""

import os
import subprocess
from fnmatch import fnmatch

import pytest
import yaml

from tests.command import ROOT
from tests.parts import PARTS, SOURCES, parts_for
from tests.repository import commit, git


@pytest.mark.parametrize(
    ("paths", "parts"),
    [
        (["README.md", "docs/storage.md", "tests/unit/test_guests.py"], []),
        (["tests/real/test_guests.py"], ["storage"]),
        (["containers/tools/guests/init"], ["storage", "networks"]),
        (["containers/locks/a", "containers/checker/call.c"], ["releases", "checkers"]),
    ],
)
def test_a_change_calls_for_the_parts_that_test_it(paths, parts):
    assert parts_for(paths) == parts


def test_the_tables_name_only_what_exists():
    files = [*ROOT.glob("*"), *ROOT.glob("docs/*"), *ROOT.glob("examples/*")]
    files += [*ROOT.glob("matrix/**/*.*"), *ROOT.glob("containers/**/*")]
    files += [*ROOT.glob("ci/*"), *ROOT.glob(".github/*/*")]
    paths = [str(file.relative_to(ROOT)) for file in files]
    globs = {glob for each in SOURCES.values() for glob in each}
    assert [glob for glob in globs if not any(fnmatch(path, glob) for path in paths)] == []
    assert list(SOURCES) == list(PARTS)
    tests = {f"test_{file}.py" for each in PARTS.values() for file in each}
    assert tests <= set(os.listdir(ROOT / "tests/real"))


@pytest.mark.parametrize(("base", "parts"), [("HEAD~", "[]"), ("0" * 40, '["programs"]')])
def test_the_workflow_compares_with_the_last_push_or_else_the_trunk(here, base, parts):
    workflow = yaml.safe_load((ROOT / ".github/workflows/ci.yml").read_text())
    git(here, "init")
    trunk = commit(here, "trunk")
    commit(here, "pushed before", **{"pyproject.toml": ""})
    commit(here, "pushed now", NOTES="")
    given = {"BASE": base, "TRUNK": trunk, "GITHUB_OUTPUT": "output", "PYTHONPATH": str(ROOT)}
    script = workflow["jobs"]["changes"]["steps"][-1]["run"]
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=os.environ | given, check=True)
    assert (here / "output").read_text() == f"parts={parts}\n"
