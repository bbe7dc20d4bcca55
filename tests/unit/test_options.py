"""The table of options, and what follows from it."""

import shlex
from dataclasses import fields

import pytest

from matrix.core.errors import UsageError
from matrix.core.model.cell import Grid, Options
from matrix.core.model.reproducer import Reproducer, Variant
from matrix.core.options import ID_PARTS, OPTIONS
from matrix.inputs.expand import expand
from matrix.inputs.selection import parse_selection
from matrix.reports.rerun import rerun_command
from matrix.results.cases import case_of
from tests.builders import a_result

MPICH = "mpich-5.0.2"


def names_of(*records):
    return {each.name for record in records for each in fields(record)}


def cells_of(line):
    selection = parse_selection(shlex.split(line))
    return expand(selection.grids(), selection.matrix_file.builds, {})


@pytest.fixture(autouse=True)
def _files(here, monkeypatch):
    monkeypatch.chdir(here)
    (here / "p").mkdir()
    for name in ("bug.py", "in.txt", "p/in.txt"):
        (here / name).write_text("print(1)\n")


def test_every_field_has_an_entry_and_every_entry_a_field():
    entries = {each.field for each in OPTIONS}
    assert names_of(Grid) - {"piped", "expect"} == entries
    assert names_of(Options) - entries == {"comparing"}
    described = {each.field for each in OPTIONS if each.in_repro_toml}
    assert described - names_of(Reproducer, Variant) == {"env", "exclude"}


def test_an_option_of_a_cell_is_in_its_id_unless_two_values_can_be_joined():
    for option in (each for each in OPTIONS if each.field in names_of(Options)):
        assert (option.id_part in ID_PARTS) != bool(option.join), option.field


# Users' results folders hold these ids. The options are as the command to run a cell prints them.
@pytest.mark.parametrize(
    ("origin", "options", "end_of_id", "end_of_row"),
    [
        (
            "bug.py",
            "--var 'A=x y' --cflags '-O2 -g' -- -n 1",
            "n2/812775ff",
            "n2 A='x y' -O2 -g -- -n 1",
        ),
        ("bug.py", "--", "n2/55bce203", "n2 --"),
        (
            "bug.py",
            "--pip scipy --pip numpy -- 1",
            "n2/e35977f4",
            "n2 --pip numpy --pip scipy -- 1",
        ),
        (
            "bug.py",
            "--conda m4 --conda gsl --apt bc --stdin in.txt --launcher-args '-x A'",
            "n2/3e18fcb4/b7dae5c5",
            "n2 --conda gsl --conda m4 --apt bc --stdin in.txt --launcher-args '-x A'",
        ),
        (
            "p",
            "--command 'make test' --junit r.xml --apt bc --stdin p/in.txt",
            "n2/e77f3724/83be77cf/389564b7",
            "MPI_MATRIX_RANKS=2 'make test' --junit r.xml --apt bc --stdin p/in.txt",
        ),
        (
            "bug.py",
            "--keep '*.h5' --compare-on output,files --tolerance 0 --timeout 0.5 --memory 2",
            "n2",
            "n2",
        ),
    ],
)
def test_ids_rows_and_commands_stay_as_they_are(origin, options, end_of_id, end_of_row):
    (cell,) = cells_of(f"{origin} --mpi {MPICH} {options}")
    result = a_result(options=cell.options)
    assert cell.id.partition("/single/")[2] == end_of_id
    assert " ".join(case_of(result)[1:]) == end_of_row
    assert rerun_command(result, origin).partition(" -n 2 ")[2] == options


def test_two_grids_give_one_cell_the_larger_limit_and_all_kept_files(here):
    grids = ["timeout = 9\nkeep = 'a'", "timeout = 5\nmemory = 1\nkeep = ['b', 'a']"]
    (here / "matrix.toml").write_text("".join(f"[[grid]]\nrepro = 'bug.py'\n{g}\n" for g in grids))
    (cell,) = cells_of(f"--mpi {MPICH}")
    assert cell.options == Options(timeout=9, memory=1, keep=("a", "b"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--repeat", "0"], "not in the range 1<=x<=10000"),
        (["--help"], "No such option"),
        (["--timeout", "nan"], "--timeout takes a number"),
        (["--var", "1=2"], "not the name of an environment variable"),
    ],
)
def test_wrong_words_raise_and_print_nothing(capsys, words, message):
    with pytest.raises(UsageError, match=message):
        parse_selection(words)
    assert capsys.readouterr() == ("", "")
