"""Grids that compare builds, from the command line. A function stands in for each run."""

import itertools
import json
import shlex
from collections import Counter
from dataclasses import replace

import pytest

from matrix.core.errors import UnavailableError
from matrix.core.protocol.comparison import ALTERED, FAST_CLOCK, CapturedOutput, Usage
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.investigate.compare import compare
from matrix.lab.worker import Outcome, Worker
from tests.builders import HOSTILE, a_cell, a_plan
from tests.command import MPICH, OPENMPI
from tests.scripted import ScriptedLab

MIB = 2**20
OLDER = "openmpi-5.0.10"


def passing(*lines, seconds=1.0, growth=0):
    usage = Usage(seconds, 30 * MIB, growth, growth)
    product = CapturedOutput({"rank 0": list(lines)} if lines else {}, [])
    return Report(Diagnosis(Cause.PASSED), usage=usage, product=product)


class Program:
    """This gives the report of each run, and notes the builds in the order in which they ran."""

    def __init__(self, command):
        self._command, self.ran, self.gives = command, [], None
        self._numbers = itertools.count(1)

    def outcomes(self, cell):
        while True:
            self.ran.append(cell.build.id)
            try:
                yield Outcome(cell, self.gives(cell, next(self._numbers)))
            except UnavailableError as error:
                yield Outcome(cell, Report(Diagnosis(Cause.UNAVAILABLE, str(error))))

    def __call__(self, line, status=0):
        verb, *words = shlex.split(line)
        said = self._command(verb, "bug.c", "--engine=local", *words, status=status)
        return " ".join(said.split())

    @property
    def verdicts(self):
        return self._command.verdicts(key=lambda cell: cell["mpi"])


@pytest.fixture
def program(command, monkeypatch):
    (command.folder / "bug.c").write_text("")
    fake = Program(command)
    monkeypatch.setattr(Worker, "outcomes", lambda worker, cell: fake.outcomes(cell))
    return fake


def wrong_sum_beside_a_timing(cell, number):
    return passing(f"{number / 7} {46 if cell.build.id == OPENMPI else 45}")


def test_outputs_that_agree_take_no_extra_run(program):
    program.gives = lambda cell, number: passing("sum 4.5 in 3 ms")
    assert "differ" not in program("run")
    assert "differ" not in program(f"run --compare {MPICH}")
    assert Counter(program.ran) == {OPENMPI: 2, MPICH: 2}


def test_a_timing_is_learned_from_one_more_run_of_two_builds(program):
    program.gives = lambda cell, number: passing(f"{number / 7} 45")
    assert "differ" not in program(f"run --mpi {OLDER} --mpi openmpi --mpi mpich")
    assert len(program.ran) == 5 and program.ran.count(MPICH) == 2


def a_timer_at_zero_on_mpich(cell, number):
    seconds = 0.0 if cell.build.id == MPICH else 0.3
    if cell.experiment:
        seconds = 30 * seconds + 1 if cell.experiment == FAST_CLOCK else seconds / 8
    return passing("energy -3.46", f"position 2 {seconds:.1f}")


def garbage_on_open_mpi(cell, number):
    return passing(f"sum {1000 + number if cell.build.id == OPENMPI else 45} of 9")


def fails_when_altered(cell, number):
    if cell.experiment in ALTERED:
        return Report(Diagnosis(Cause.SIGNAL, signal="SIGSEGV"))
    return wrong_sum_beside_a_timing(cell, number)


@pytest.mark.parametrize("flags", ["", "--compare mpich", "--compare openmpi"])
def test_a_timer_that_prints_zero_is_no_difference(program, flags):
    program.gives = a_timer_at_zero_on_mpich
    said = program(f"run {flags}")
    assert "differ" not in said and "warning" not in said


def test_garbage_on_one_build_is_a_difference(program):
    program.gives = garbage_on_open_mpi
    assert "pass A pass B pass A" in program(f"run --mpi {OLDER} --mpi openmpi --mpi mpich")
    program("run --compare mpich", status=1)


def test_a_build_with_garbage_takes_in_no_steady_one(program):
    def gives(cell, number):
        return passing(f"{number / 7} sum {1000 + number if cell.build.id == MPICH else 45} of 9")

    program.gives = gives
    assert "pass A pass A pass B" in program(f"run --mpi {OLDER} --mpi openmpi --mpi mpich")


def test_garbage_is_a_difference_even_on_the_build_that_varies_less(program):
    def gives(cell, number):
        is_timed = cell.build.id == MPICH or cell.experiment == FAST_CLOCK
        return passing(*[f"{number * is_timed} s"] * 2, *garbage(cell, number))

    def garbage(cell, number):
        return garbage_on_open_mpi(cell, number).product.lines["rank 0"]

    program.gives = gives
    assert "outputs differ" in program("run")


def test_a_long_cell_is_spared_an_experiment(program):
    program.gives = lambda cell, n: replace(wrong_sum_beside_a_timing(cell, n), seconds=31)
    assert "may be noise" not in program("run")
    assert Counter(program.ran) == {MPICH: 3, OPENMPI: 3}


def test_a_run_that_we_altered_blames_nobody(program):
    program.gives = fails_when_altered
    said = program("run")
    assert "this may be noise" in said and "warning" not in said
    said = program("run --compare mpich", status=3)
    assert "not compared" in said and "SIGSEGV" not in said
    assert set(program.verdicts.values()) == {"pass"}


def test_a_plain_rerun_stands_in_for_a_slow_clock_that_fails(program):
    program.gives = fails_when_altered
    assert "warning" not in program(f"run --mpi {OLDER} --compare mpich")


def test_a_reference_that_fails_when_it_runs_again_is_no_reference(program):
    crash = Report(Diagnosis(Cause.SIGNAL, signal="SIGSEGV"))
    program.gives = lambda cell, n: crash if cell.experiment else wrong_sum_beside_a_timing(cell, n)
    said = program("run --compare mpich", status=1)
    assert "since the reference gave `crash`" in said and "crash 1/2!" in said


def test_a_failure_in_a_noise_run_counts_unless_we_altered_that_run(program):
    crash = Report(Diagnosis(Cause.SIGNAL, signal="SIGSEGV"))
    failing = {"slow-clock", "fast-clock"}
    program.gives = lambda c, n: (
        crash if c.experiment in failing else wrong_sum_beside_a_timing(c, n)
    )
    assert "crash" not in program("run")
    failing.add("rerun")
    assert "crash 1/2!" in program("run --results=other", status=1)


def test_compare_answers_for_each_row_and_stores_a_difference(tmp_path):
    numbers = itertools.count()
    lab = ScriptedLab(tmp_path, lambda cell: wrong_sum_beside_a_timing(cell, next(numbers)))
    cells = [a_cell(mpi) for mpi in (OLDER, OPENMPI, MPICH)]
    before = lab.run(cells)
    (answer,) = compare(lab, cells)
    assert answer.groups == ((cells[0].id, cells[2].id), (cells[1].id,)) and answer.certain
    assert lab.folder.answers == [answer]
    assert [replace(result, noise_runs=()) for result in lab.results_of(cells)] == before
    runs = len(lab.ran)
    assert compare(lab, cells) == [answer] and len(lab.ran) == runs


def test_an_experiment_alters_the_ranks_and_no_probe():
    plain, rerun, slow = (a_plan(a_cell(experiment=x)).job for x in ("", "rerun", "slow-clock"))
    (group,) = slow["workload"]["groups"]
    assert group["preloads"][-1]["source"] == "experiment.c"
    assert group["variables"]["MPI_MATRIX_EXPERIMENT"] == "slow-clock"
    assert slow["probes"] == plain["probes"] and rerun == plain


def test_a_difference_is_marked_in_every_report_and_changes_no_verdict(program, command):
    program.gives = wrong_sum_beside_a_timing
    said = program(f"run --mpi {OLDER} --mpi openmpi --mpi mpich")
    assert "pass A pass B pass A" in said and "outputs differ: bug n2" in said
    assert set(program.verdicts.values()) == {"pass"}
    assert [len(cell["runs"]) for cell in command.cells()] == [1, 1, 1]
    assert "<mark>46</mark>" in (command.folder / "results/grid.html").read_text()
    for form in ("terminal", "markdown", "annotations"):
        assert "outputs differ" in command("report", "--format", form)


def test_output_stays_text_on_the_page_and_in_the_terminal(program, command):
    lines = HOSTILE.replace("\udcff", "").split("\n")
    program.gives = lambda cell, _: passing(*lines) if cell.build.id == MPICH else passing("1")
    assert "\x1b" not in program("run")
    page = (command.folder / "results/grid.html").read_text()
    assert "<script>hacked" not in page and "&lt;script&gt;hacked" in page


@pytest.mark.parametrize(
    ("gives", "differs", "runs"),
    [
        (lambda cell, number: passing("done"), False, 2),
        (lambda cell, number: passing("sum 45"), False, 4),
        (lambda cell, number: passing(f"sum {int(cell.build.id == MPICH)}"), True, 4),
        (a_timer_at_zero_on_mpich, False, 8),
        (wrong_sum_beside_a_timing, True, 8),
        (garbage_on_open_mpi, True, 6),
    ],
)
def test_merged_shards_know_their_noise(program, command, gives, differs, runs):
    program.gives = gives
    for index in (1, 2):
        program(f"run --shard {index}/2 --results part{index}")
    said = command("merge", "part1", "part2")
    assert ("outputs differ" in said) is differs and "may be noise" not in said
    assert len(program.ran) == runs


def test_a_reference_makes_a_difference_wrong(program, command):
    program.gives = wrong_sum_beside_a_timing
    said = program(f"run --mpi {OLDER} --mpi openmpi --compare mpich", status=1)
    assert program.verdicts == {MPICH: "pass", OLDER: "pass", OPENMPI: "wrong"}
    assert f'46" where {MPICH} printed' in said and f"--compare {MPICH}" in said
    assert Counter(program.ran) == {MPICH: 4, OLDER: 1, OPENMPI: 1}
    assert "expected: " in command("show", OPENMPI)


def test_a_wider_tolerance_mends_the_failed_cells(program, command):
    program.gives = wrong_sum_beside_a_timing
    program("run --compare mpich", status=1)
    command("run", "--failed", "--tolerance", "0.1", "--engine=local")
    assert set(program.verdicts.values()) == {"pass"}


def test_resume_does_not_take_a_plain_pass_for_a_compared_one(program):
    program.gives = wrong_sum_beside_a_timing
    program("run")
    program("run --resume --compare mpich", status=1)


def test_each_shard_compares_with_the_reference_by_itself(program, command):
    program.gives = wrong_sum_beside_a_timing
    for index, status in ((1, 0), (2, 1)):
        program(f"run --compare mpich --shard {index}/2 --results part{index}", status=status)
    command("merge", "part1", "part2")
    assert program.verdicts == {MPICH: "pass", OPENMPI: "wrong"}


@pytest.mark.parametrize(("cause", "status"), [(Cause.SIGNAL, 1), (Cause.SKIP_STATUS, 3)])
def test_nothing_is_compared_with_a_reference_that_does_not_pass(program, cause, status):
    failure = Report(Diagnosis(cause, signal="SIGSEGV"))
    program.gives = lambda cell, _: failure if cell.build.id == MPICH else passing("1")
    said = program(f"versions --mpi {OPENMPI} --compare mpich", status=status)
    assert "nothing was compared, since the reference gave" in said
    assert "Open MPI: no release could be judged" in said and "all as expected" not in said


def test_a_reference_that_cannot_exist_in_an_environment_comes_from_one_node(program, command):
    def gives(cell, number):
        if (cell.build.id, cell.environment) == (MPICH, "big-endian"):
            raise UnavailableError("it has no such package")
        return passing(cell.environment)

    program.gives = gives
    said = program(f"run --mpi {OPENMPI} --env big-endian --compare mpich", status=1)
    assert f'printed "big-endian" where {MPICH} in single printed "single"' in said


def test_a_reference_can_be_pinned_to_an_environment(program, command):
    program.gives = lambda cell, number: passing(cell.environment)
    assert "outputs differ" in program("run --mpi mpich --env single,nfs3 --compare mpich")
    program("run --mpi mpich --env nfs3 --compare mpich/single", status=1)
    assert command.verdicts(key=lambda cell: cell["env"]) == {"single": "pass", "nfs3": "wrong"}


@pytest.mark.parametrize("flags", ["", "--compare mpich"])
def test_an_unsteady_output_is_called_so(program, flags):
    program.gives = lambda cell, number: passing(
        *(f"draw {n * number}" for n in range(1, number + 3))
    )
    said = program(f"run {flags}")
    assert "too unsteady to compare" in said and "outputs differ" not in said


@pytest.mark.parametrize("reference", ["", "--compare mpich"])
def test_versions_names_the_releases_that_leak(program, command, reference):
    program.gives = lambda cell, _: passing(growth=30 * MIB if cell.build.id == OPENMPI else 0)
    builds = f"--mpi {OLDER} --mpi {OPENMPI} --mpi {MPICH}"
    said = program(f"versions {builds} --compare-on memory {reference}", status=1)
    assert "Open MPI: leaks memory in 5.0.11" in said and "+30 MiB" in said
    assert program.verdicts == {MPICH: "pass", OLDER: "pass", OPENMPI: "wrong"}
    assert '<rect width="100.0%"' in (command.folder / "results/grid.html").read_text()


def test_a_leak_that_all_builds_share_draws_a_warning(program):
    program.gives = lambda cell, _: passing(growth=30 * MIB)
    assert "own memory kept growing" in program("run --compare-on memory")
    assert "own memory kept growing" in program(f"versions --mpi {MPICH} --compare-on memory")


def test_time_is_not_compared_on_one_build_alone(program):
    program.gives = lambda cell, _: passing()
    assert "no other build passed" in program("run --mpi mpich --compare-on time")
    assert "no other build passed" not in program("run --compare-on time")


@pytest.mark.parametrize(
    ("seconds", "flags", "status"),
    [(2.5, "", 1), (1.9, "", 0), (2.5, "--slowdown 3", 0), (2.5, "--compare mpich", 1)],
)
def test_a_slowdown_is_timed_in_turn(program, seconds, flags, status):
    program.gives = lambda cell, _: passing(seconds=seconds if cell.build.id == OPENMPI else 1)
    said = program(f"run --compare-on time -j1 {flags}", status=status)
    if status:
        assert "it takes 2.50 s, against 1.00 s" in said
        assert program.ran[-8:] == [OPENMPI, MPICH] * 4


def test_times_within_each_others_spread_decide_nothing(program):
    theirs = itertools.cycle([1, 1, 3])
    program.gives = lambda cell, _: passing(seconds=2.5 if cell.build.id != MPICH else next(theirs))
    assert "too unsteady" in program("run --compare mpich --compare-on time -j1", status=3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--compare-on time --env big-endian", "time cannot be compared in big-endian"),
        ("--compare-on speed", "speed"),
        ("--compare 'mpich-4.*'", "--compare takes one build"),
        ("--compare mpich/nfs9", "nfs9"),
        ("--compare mpich/single --compare-on time", "within one environment"),
        ("--compare-on memory --shard 1/2", "needs --compare BUILD"),
        ("--ignore '('", "not a regular expression"),
        ("--tolerance nan", "takes a number"),
        ("--show colour", "colour"),
    ],
)
def test_bad_options_are_refused(program, flags, message):
    assert message in program(f"run {flags}", status=2)


def test_the_keys_of_the_files_reach_the_cells(program, command):
    program.gives = wrong_sum_beside_a_timing
    (command.folder / "case").mkdir()
    (command.folder / "case/bug.c").write_text("")
    (command.folder / "case/repro.toml").write_text('source = "bug.c"\ntolerance = 0.1\n')
    grid = '[[grid]]\nrepro = ["case", "bug.c"]\ncompare = "mpich"\ncompare_on = "output"\n'
    (command.folder / "matrix.toml").write_text(grid)
    command("run", "--engine=local", status=1)
    assert [c["id"] for c in command.cells() if c["verdict"] == "wrong"] == [
        f"bug/{OPENMPI}/single/n2"
    ]


def test_a_damaged_product_costs_no_report(program, command):
    program.gives = wrong_sum_beside_a_timing
    program("run")
    for cell in command.cells():
        (command.folder / "results" / cell["runs"][0]["product"]).write_text(json.dumps([1]))
    assert "2 pass" in command("report")
