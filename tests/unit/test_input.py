import json
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from matrix.cli.main import execute
from matrix.core.model.cell import Options
from matrix.core.paths import SHIPPED
from matrix.inputs.reproducers import load_reproducer, shipped_names
from matrix.platforms.environments import ENVIRONMENTS
from tests.builders import a_cell


@pytest.fixture
def cells(here, capsys):
    (here / "bug.c").write_text("int main;")

    def listed(line):
        status = execute(["list", "cells", "--json", *shlex.split(line)])
        out, errors = capsys.readouterr()
        return json.loads(out) if status == 0 else (status, errors)

    return listed


def folder(here, toml, name="bug", source="main.c"):
    (here / name).mkdir()
    (here / name / source).write_text("int main;")
    (here / name / "repro.toml").write_bytes(toml if isinstance(toml, bytes) else toml.encode())


def test_a_bare_file_takes_the_newest_of_both_families(cells):
    assert [cell["id"] for cell in cells("bug.c -n 4")] == [
        "bug/openmpi-5.0.11/single/n4",
        "bug/mpich-5.0.2/single/n4",
    ]


def test_axes_multiply_and_ids_stay_distinct(cells):
    found = cells("bug.c -n 2,3 -n 2 --env single --env Two-Node --var A=1 --var A=2 --var B=,")
    assert len({cell["id"] for cell in found}) == len(found) == 2 * 2 * 2 * 2


def test_two_files_of_one_name_are_kept_apart(cells, here):
    (here / "other").mkdir()
    (here / "other/bug.c").write_text("int main;")
    names = {cell["repro"] for cell in cells("bug.c other/bug.c ./bug.c")}
    assert len(names) == 2
    assert all(re.fullmatch("bug-[0-9a-f]{6}", name) for name in names)


@given(st.text(), st.lists(st.text(), max_size=3))
def test_an_id_is_safe_in_a_shell_and_as_a_path(value, args):
    name = a_cell(settings={"key": value}, options=Options({"A": value}, args=tuple(args))).id
    assert shlex.quote(name) == name
    assert name.count("/") == 5
    assert ".." not in name.split("/")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bgu.c", "nearest is 'bug.c'"),
        ("file-veiw", "nearest is 'file-view'"),
        ("bug.c --env two-nodes", "nearest is 'two-node'"),
        ("bug.c --set varient=a", "nearest is 'variant'"),
        ("issend-flood --set variant=isend", "nearest is 'issend'"),
        ("bug.c --set variant=a", "unknown variant"),
        ("bug.c -n 0", "from 1 to 512"),
        ("bug.c -n 2,x", "not 'x'"),
        ("bug.c --var 1A=2", "not the name of an environment variable"),
        ("bug.c --var A", "NAME=VALUE"),
        ('bug.c --cflags "\'"', "cannot split"),
        ("bug.c --timeout nan", "takes a number"),
        ("bug.c --repeat 10001", "--repeat"),
        (".", "has no repro.toml"),
        ("bug.c " + " ".join(f"--var V{n}=a --var V{n}=b" for n in range(40)), "100,000 cells"),
    ],
)
def test_bad_usage_exits_2_with_its_cause(cells, line, message):
    status, errors = cells(line)
    assert status == 2
    assert message in errors


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('sorce = "main.c"', "unknown key 'sorce'; the nearest is 'source'"),
        ("", "source is missing"),
        ("source = main.c", "not valid TOML"),
        ('source = "mian.c"', "nearest is 'main.c'"),
        ('source = "../bug.c"', "outside the reproducer's folder"),
        ('source = "main.c"\nranks = true', "ranks[1]: Input should be a valid integer"),
        ('source = "main.c"\nrequire = "("', "not a regular expression"),
        ('source = "main.c"\n[[expect]]\nverdict = "hang"', "expect[1].reason is missing"),
        ('source = "main.c"\n[[expect]]\nverdict = "hung"\nreason = "r"', "nearest is 'hang'"),
        ('source = "main.c"\n[[expect]]\nverdict = "hang"\nreason = " "', "blank"),
        ('source = "main.c"\n[[expect]]\nverdict="hang"\nreason="r"\nmpi="opnmpi"', "'openmpi'"),
        ('source = "main.c"\n[variant.a]\narg = []', "in variant.a: unknown key 'arg'"),
        ("#" * 2**21, "larger than the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_description_exits_2_and_names_the_file(cells, here, toml, message):
    folder(here, toml)
    status, errors = cells("bug")
    assert status == 2
    assert message in errors
    assert "repro.toml" in errors


def test_a_description_as_windows_saves_it_reads_the_same(cells, here):
    text = '\ufeffsource = " MAIN.C "\r\nranks = 3\r\nenv = "Single"\r\n'
    folder(here, text, name="mon bogue é")
    (here / "mon bogue é/repro.toml").rename(here / "mon bogue é/Repro.TOML")
    assert cells("'mon bogue é'")[0]["id"] == "mon-bogue-e/openmpi-5.0.11/single/n3"


def test_the_first_expectation_that_selects_a_cell_holds(cells, here):
    entry = '[[expect]]\nmpi = "{}"\nverdict = "{}"\nreason = "known"\n'.format
    folder(here, 'source = "main.c"\n' + entry("mpich<4", "nobuild") + entry("mpich", "hang"))
    found = cells("bug --mpi mpich-3.4.3 --mpi mpich-4.0.2 --mpi openmpi")
    assert [cell["expected"] for cell in found] == ["nobuild", "hang", "pass"]


def test_matrix_toml_is_used_and_options_override_its_axes(cells, here):
    (here / "matrix.toml").write_text('[[grid]]\nrepro = ["bug.c"]\nmpi = "mpich-3.*"\nranks = 3')
    assert len(cells("")) == 4
    assert [cell["id"] for cell in cells("--mpi mvapich")] == ["bug/mvapich-4.1/single/n3"]
    (here / "matrix.toml").write_text('[[grid]]\nrepro = ["bug.c"]\nmpis = "all"')
    assert "in grid[1]: unknown key 'mpis'; the nearest is 'mpi'" in cells("")[1]


def test_the_full_grid_holds_every_shipped_reproducer(cells):
    held = {cell["repro"] for cell in cells(f"--grid '{SHIPPED / 'matrix-full.toml'}'")}
    assert sorted(held) == shipped_names()


def test_the_shipped_grids_hold_every_environment(cells):
    usual = {cell["env"] for cell in cells("")}
    assert set(ENVIRONMENTS) - usual == {"site", "aarch64", "ppc64le", "many-node"}
    full = {cell["env"] for cell in cells(f"--grid '{SHIPPED / 'matrix-full.toml'}'")}
    assert set(ENVIRONMENTS) - full == {"site"}


@pytest.mark.parametrize(
    ("name", "language"),
    [("a.c", "c"), ("a.C", "c++"), ("a.CPP", "c++"), ("a.F90", "fortran"), ("a.PY", "python")],
)
def test_the_suffix_gives_the_language(here, name, language):
    (here / name).touch()
    assert load_reproducer(str(here / name)).variants[""].language == language
