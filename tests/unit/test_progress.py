"""What long work says about itself. The clock is a fake."""

from types import SimpleNamespace

import pytest

from matrix.cli import progress
from matrix.core import time_to_go
from matrix.core.time_to_go import counting_down, roughly
from tests.builders import a_cell, a_result
from tests.command import eventually


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    fake = SimpleNamespace(monotonic=lambda: now[0])
    for module in (progress, time_to_go):
        monkeypatch.setattr(module, "time", fake)
    return now


@pytest.fixture
def shown(clock, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_REMIND_EVERY_SECONDS", 0.01)
    shown = progress.Progress()
    shown.total = 12
    return shown


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0.2, "10 s"), (44, "40 s"), (56, "1 min"), (3000, "50 min"), (9000, "2.5 h")],
)
def test_a_guess_has_few_digits(seconds, words):
    assert roughly(seconds) == words


def test_work_is_expected_to_take_as_long_as_it_last_did(clock):
    with counting_down("layer base", guess=60) as countdown:
        assert str(countdown) == "about 1 min to go"
        clock[0] += 300
        assert str(countdown) == "taking longer than usual"
    with pytest.raises(KeyError), counting_down("layer base", guess=60):
        raise KeyError("work that fails says nothing about the time that it takes")
    with counting_down("layer base", guess=60) as countdown:
        clock[0] += 60
        assert str(countdown) == "about 4 min to go"


def test_a_log_is_told_the_pace_and_what_is_running(clock, shown, capsys):
    for _ in range(4):
        shown.finished(a_result())
    shown.running(a_cell())
    clock[0] = 120
    said = "4/12 cells, 2:00 so far, about 4 min to go; bug/mpich-5.0.2/single/n2\n"
    with shown:
        assert eventually(lambda: said in capsys.readouterr().err, seconds=30)


def test_a_grid_takes_at_least_as_long_as_the_build_that_it_waits_for(clock, shown, capsys):
    for _ in range(10):
        shown.finished(a_result())
    clock[0] = 300
    with shown:
        with counting_down("source openmpi", 600):
            assert eventually(lambda: "about 10 min to go" in capsys.readouterr().err, seconds=30)
        assert eventually(lambda: "about 1 min to go" in capsys.readouterr().err, seconds=30)
