import logging
import re
import subprocess
import sys

import click
import pytest

from matrix.cli import output
from matrix.cli.main import SUMMARIES, cli, execute
from matrix.cli.progress import Progress
from matrix.engines import ENGINES


@pytest.fixture
def logging_on():
    output.start_logging()
    yield
    output.stop_logging()


@pytest.mark.parametrize(
    "line", ["-v list cells bug.c", "list --verbose cells bug.c", "-v list cells bug.c -v"]
)
def test_it_is_taken_anywhere_and_logs_once_to_standard_error(here, capsys, line):
    (here / "bug.c").touch()
    assert execute(line.split()) == 0
    loud = capsys.readouterr()
    assert execute(["list", "cells", "bug.c"]) == 0
    assert capsys.readouterr() == (loud.out, "")
    assert loud.err.count("matrix.inputs.expand: the selection has 2 cells\n") == 1


def test_after_two_dashes_it_is_the_programs(here, capsys):
    (here / "bug.c").touch()
    assert execute(["list", "cells", "bug.c", "--", "-v"]) == 0
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", [*SUMMARIES, "list builds", "list envs", "list repros"])
def test_every_command_has_it(capsys, name):
    assert execute([*name.split(), "--help"]) == 0
    assert "-v, --verbose" in capsys.readouterr().out


def test_only_our_records_show_and_they_stay_text(logging_on, capsys, monkeypatch):
    # pytest would put the raw record in its report, which a parallel worker could not send.
    monkeypatch.setattr(logging.getLogger("matrix"), "propagate", False)
    logging.getLogger("urllib3").debug("theirs")
    logging.getLogger("matrix.any").debug("%s", "\x1b[2J\udcff\nmore")
    assert capsys.readouterr().err.partition(" ")[2] == "matrix.any: \\x1b[2J\\udcff\n    more\n"


def test_a_record_is_printed_above_the_live_display(logging_on, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with Progress():
        logging.getLogger("matrix.any").info("[bold]first")
        logging.getLogger("matrix.any").info("second")
    # The display's line is erased, the record takes its place, and the display is drawn again.
    shown = capsys.readouterr().err
    assert re.search(r"\x1b\[2K[\d:.]+ matrix.any: second\n\x1b\[1m\d+:\d\d", shown), shown
    assert "[bold]first" in shown


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", {"logging", "pydantic", "docker"}),
        ("list builds", {"pydantic", "docker"}),
        ("list cells", {"docker"}),
        ("report", {"docker"}),
        ("show cell", {"docker"}),
    ],
)
def test_quick_commands_import_nothing_slow(here, line, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "matrix", *line.split()]
    times = subprocess.run(command, capture_output=True, text=True).stderr
    imported = {row.rpartition("|")[2].strip() for row in times.splitlines()}
    assert "matrix.cli.main" in imported
    assert not imported & unwanted


def test_the_engines_to_choose_from_are_those_of_the_table():
    run = cli.get_command(click.Context(cli), "run")
    (option,) = (each for each in run.params if each.name == "engine")
    assert list(option.type.choices) == list(ENGINES)
