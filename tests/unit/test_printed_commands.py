"""Every command that we print runs as printed, and selects the cell that it is about."""

import html
import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

from matrix.core import paths
from matrix.core.model.build import FromSource
from matrix.core.model.cell import Grid
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.inputs.builds import catalogue, source_build, with_content
from matrix.inputs.expand import expand
from matrix.reports.html import write_page
from matrix.reports.rerun import local_rerun
from tests.command import MPICH, InProcessCommand
from tests.scripted import ScriptedLab

SCRIPTS = Path(sysconfig.get_path("scripts"))
CRASHED = Diagnosis(Cause.SIGNAL, rank=0)
FORMS = ["terminal", "html", "markdown", "junit", "annotations"]


def failed(source, results, build=None, **grid):
    """Store one failing cell, and return its result and its folder."""
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text("/* bug */")
    (cell,) = expand([Grid((str(source),), **({"mpi": (MPICH,)} | grid))], catalogue(), {})
    lab = ScriptedLab(results, lambda cell: CRASHED)
    (result,) = lab.run([replace(cell, build=build or cell.build)])
    write_page(lab.folder)
    return result, lab.folder


def rerun_in(text):
    if data := re.search(r'type="application/json">(.*)</script>', text):
        text = "\n".join(json.loads(data[1])["texts"])
    return re.search(r"mpi-matrix run [^\n<]*", html.unescape(text))[0]


def selected_by(line, folder):
    words = shlex.split(line)[2:]
    if "--engine" in words:
        del words[words.index("--engine") : words.index("--engine") + 2]
    return InProcessCommand(folder)("list", "cells", *words).split()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("standing", ["project", "project/tests/deep", "far/away"])
def test_a_reports_command_finds_the_source_from_where_it_was_made(here, form, standing):
    result, _ = failed(here / "project/tests/my bug.c", here / "out", env=("nfs3",))
    (here / standing).mkdir(parents=True, exist_ok=True)
    text = InProcessCommand(here / standing)("report", "--format", form, "--results", here / "out")
    assert selected_by(rerun_in(text), here / standing) == [result.id]


def test_the_stored_page_names_no_folder_that_the_results_do_not(here, monkeypatch):
    (here / "far").mkdir()
    monkeypatch.chdir(here / "far")
    result, folder = failed(here / "secret/src/bug.c", here / "secret/out")
    page = folder.text("grid.html")
    assert "secret" not in page
    assert selected_by(rerun_in(page), here / "secret") == [result.id]


def test_a_later_command_names_the_base_image_of_the_cell(command, here):
    lab = ScriptedLab(here / "results", lambda cell: CRASHED)
    lab.options = replace(lab.options, base_image="ours:12")
    lab.run(expand([Grid(("long-double",), (MPICH,))], catalogue(), {}))
    lab.folder.save()
    assert rerun_in(command("show", "long-double")).endswith("--base-image ours:12")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("configure", [(), ("--enable-g",)])
def test_a_commit_of_bisect_is_found_by_its_id(command, here, form, configure):
    tree = paths.cache("checkouts", "a-commit")
    tree.mkdir(parents=True)
    (tree / "configure").write_text("")
    source = FromSource("folder", str(tree), configure=configure)
    build = with_content(source_build("0123abcdef", "mpich", "4.2.0", source))
    result, _ = failed(here / "bug.c", here / "out", build)
    line = rerun_in(command("report", "--format", form, "--results", "out"))
    assert str(paths.cache()) not in line
    assert selected_by(line, here) == [result.id]
    assert result.mpi not in command("list", "cells", "bug.c", "--mpi=mpich-*", "--results=out")


@pytest.mark.parametrize(
    ("environment", "settings", "places"),
    [("nfs3", {"io": ("romio",)}, {"nfs3"}), ("big-endian", {}, {"big-endian", "single"})],
)
def test_the_suggested_check_keeps_the_cell(here, environment, settings, places):
    grid = {"mpi": ("mpich-4.0.2-debian12",), "env": (environment,), "settings": settings}
    result, folder = failed(here / "bug.c", here / "results", **grid)
    ids = selected_by(local_rerun(result, folder, checks=True), here)
    assert result.id in ids
    assert {each.split("/")[2] for each in ids} == places
    assert {each.split("/")[1].partition("-")[0] for each in ids} == {"mpich", "openmpi"}


@pytest.mark.parametrize(
    ("start", "variables", "is_plain"),
    [
        (["mpi-matrix"], {"VIRTUAL_ENV": sys.prefix, "VIRTUAL_ENV_PROMPT": "x"}, True),
        (["mpi-matrix"], {"VIRTUAL_ENV": sys.prefix}, False),
        (["mpi-matrix"], {"UV": "uv"}, False),
        (["mpi-matrix"], {"TOX_ENV_DIR": ".tox/matrix"}, False),
        ([sys.executable, "-m", "matrix"], {"PATH": os.defpath}, False),
    ],
)
def test_our_name_starts_us_from_the_users_shell(here, start, variables, is_plain):
    lent = {"PATH": f"{SCRIPTS}:{os.defpath}", "HOME": str(Path.home())} | variables
    said = subprocess.check_output([*start, "new", "case"], cwd=here, env=lent, text=True)
    line = said.splitlines()[-1].strip()
    assert line.startswith("mpi-matrix ") == is_plain
    own = lent if is_plain else {"PATH": os.defpath, "HOME": lent["HOME"]}
    usage = subprocess.check_output(f"{line} --help", shell=True, cwd=here, env=own, text=True)
    assert usage.startswith("Usage: mpi-matrix run")
