"""The version and the supported Pythons are the same wherever they are named."""

import re
import tomllib

import yaml

from tests.command import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_changelogs_newest_release_is_this_version():
    newest = re.search("^## (?!Unreleased$)(.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)
    assert newest[1] == PROJECT["version"]


def test_the_wheel_is_tested_on_each_supported_python():
    workflow = yaml.safe_load((ROOT / ".github/workflows/wheel.yml").read_text())
    tested = workflow["jobs"]["test"]["strategy"]["matrix"]["python"]
    assert tested == [each.rpartition(" ")[2] for each in PROJECT["classifiers"]]
    assert PROJECT["requires-python"] == f">={tested[0]}"
