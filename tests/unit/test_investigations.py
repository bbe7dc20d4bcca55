"""The decisions of the Lab and of the investigations, with a script in place of the containers."""

import itertools
import json
from dataclasses import replace

import pytest

from matrix.core.errors import UsageError
from matrix.core.model.cell import Options
from matrix.core.protocol.diagnosis import Cause, Checked, Diagnosis, Place, Severity
from matrix.core.protocol.messages import Report
from matrix.investigate import shrink as shrinking
from matrix.investigate.check import check, check_failure
from matrix.investigate.shrink import run_small_cell, shrink, source_of
from matrix.investigate.versions import versions
from matrix.results.checks import blame_answers, current_blames
from matrix.results.folder import ResultsFolder
from tests.builders import BUILDS, HOST, a_cell, a_finding
from tests.scripted import PASSED, ScriptedLab

BAD, GOOD, OTHER = "mpich-4.3.1", "mpich-5.0.2", "openmpi-5.0.11"
IN_WAIT = Place("MPI_Wait", "unpack", "bug.c:9", frames=("unpack", "progress"))
CRASH = Diagnosis(Cause.SIGNAL, rank=1, signal="SIGSEGV", place=IN_WAIT)
OTHER_CRASH = replace(CRASH, place=replace(IN_WAIT, frames=("free_request", "progress")))
BROKEN = Diagnosis(Cause.SETUP, "the container was stopped")


@pytest.fixture
def lab(tmp_path):
    return ScriptedLab(tmp_path / "results")


def stored(lab):
    lab.folder.save()
    return json.loads((lab.folder.path / "results.json").read_text())


def in_turn(*diagnoses):
    turns = itertools.cycle(diagnoses)
    return lambda cell: next(turns)


def failure_of(lab, *diagnoses):
    lab.script = in_turn(*diagnoses)
    cell = a_cell(BAD, repeat=len(diagnoses))
    return lab.measure(cell, like=lab.run([cell])[0])


def test_run_makes_new_runs_and_resume_does_not(lab):
    cells = [a_cell(repeat=2)]
    counts = [(call(cells), len(lab.ran))[1] for call in (lab.run, lab.resume, lab.run)]
    assert counts == [2, 2, 4]


def test_a_failing_run_stores_its_signature(lab):
    lab.script = in_turn(CRASH, OTHER_CRASH, replace(CRASH, rank=0), PASSED)
    lab.run([a_cell(repeat=4)])
    first, other, again, passed = (run["signature"] for run in stored(lab)["cells"][0]["runs"])
    assert (first["signal"], first["calls"]) == ("SIGSEGV", ["MPI_Wait"])
    assert (first != other, first == again, passed) == (True, True, None)


@pytest.mark.parametrize(
    ("mpi", "gives", "answer"),
    [
        (BAD, CRASH, "yes"),
        (BAD, PASSED, "no"),
        (BAD, OTHER_CRASH, "unknown"),
        (GOOD, OTHER_CRASH, "yes"),
        (GOOD, replace(CRASH, signal="SIGABRT"), "unknown"),
        (BAD, BROKEN, "unknown"),
        (BAD, Diagnosis(Cause.COMPILE_ERROR), "unknown"),
        (BAD, Diagnosis(Cause.SKIP_STATUS), "unknown"),
    ],
)
def test_a_trial_fails_alike_or_not_or_nobody_knows(lab, mpi, gives, answer):
    failure = failure_of(lab, CRASH)
    lab.script = lambda cell: gives
    assert lab.reproduces([a_cell(mpi, ranks=3)], failure) == [answer]


def test_one_failed_run_is_not_taken_for_a_rate(lab):
    lab.script = in_turn(CRASH, PASSED, PASSED, PASSED, PASSED)
    assert lab.measure(a_cell(BAD), like=lab.run([a_cell(BAD)])[0]).rate == 0.2


def test_a_flaky_failure_takes_more_runs_to_rule_out(lab):
    failure = failure_of(lab, CRASH, PASSED, CRASH, PASSED, CRASH, PASSED)
    lab.ran, lab.script = [], in_turn(PASSED)
    assert (lab.reproduces([a_cell(ranks=3)], failure), len(lab.ran)) == (["no"], 7)
    lab.ran, lab.script = [], in_turn(PASSED, PASSED, CRASH)
    assert (lab.reproduces([a_cell(ranks=4)], failure), len(lab.ran)) == (["yes"], 3)


def test_a_failure_that_is_too_rare_is_never_ruled_out(lab):
    failure = failure_of(lab, CRASH, *[PASSED] * 99)
    lab.script = in_turn(PASSED)
    assert lab.reproduces([a_cell(ranks=3)], failure) == ["unknown"]


def test_frames_that_vary_by_themselves_tell_nothing(lab):
    failure = failure_of(lab, CRASH, OTHER_CRASH)
    assert (failure.signature.frames, failure.rate) == ((), 1)


def test_the_frames_that_are_steady_still_count(lab):
    def by_way_of(caller):
        return replace(CRASH, place=replace(IN_WAIT, frames=("unpack", caller)))

    failure = failure_of(lab, CRASH, by_way_of("poll"))
    lab.script = lambda cell: by_way_of("test") if cell.ranks == 3 else OTHER_CRASH
    assert lab.reproduces([a_cell(BAD, ranks=n) for n in (3, 4)], failure) == ["yes", "unknown"]


def test_trials_stay_out_of_the_grid_and_are_made_once(lab):
    cells = [a_cell(content=b"one"), a_cell(content=b"two"), a_cell(content=b"one")]
    lab.script = lambda cell: CRASH if source_of(cell) == b"two" else PASSED
    assert [trial.verdict for trial in lab.trials(cells)] == ["pass", "crash", "pass"]
    assert (len(lab.ran), lab.folder.results) == (2, {})
    with (lab.folder.path / "trials.jsonl").open("a") as file:
        file.write('\n["cut short", {"verd')
    later = ScriptedLab(lab.folder.path)
    found = later.trials([*cells, a_cell(content=b"one", options=Options(timeout=3))])
    assert ([each.verdict for each in found], len(later.ran)) == (
        ["pass", "crash", *["pass"] * 2],
        1,
    )
    assert ScriptedLab(lab.folder.path, in_turn(CRASH)).trials(later.ran)[0].verdict == "pass"


def test_a_broken_trial_is_made_again(lab):
    lab.script = in_turn(PASSED, BROKEN, PASSED, PASSED)
    assert [lab.trials([a_cell(repeat=3)])[0].rate for _ in range(2)] == ["broken 1/2", "pass 3/3"]


def releases(*numbers):
    return [a_cell(f"mpich-{number}") for number in numbers]


def test_versions_names_the_builds_that_ran_and_repeats_each_boundary(lab):
    gives = {"mpich-4.3.0": CRASH, BAD: CRASH, "mpich-5.0.1": BROKEN}
    lab.script = lambda cell: gives.get(cell.build.id, PASSED)
    cells = releases("4.3.0", "4.3.1", "4.3.2", "5.0.1", "5.0.2")
    (answer,) = versions(lab, cells)
    assert (answer.failing, answer.passing) == (("mpich-4.3.0", BAD), ("mpich-4.3.2", GOOD))
    assert [len(each.runs) for each in lab.results_of(cells)] == [1, 4, 4, 1, 1]
    assert stored(lab)["answers"][-1]["failing"] == list(answer.failing)


def test_versions_trusts_a_pass_only_as_far_as_the_failure_rate_allows(lab):
    runs = {BAD: in_turn(CRASH, *[PASSED] * 3), "mpich-4.3.2": in_turn(*[PASSED] * 7, CRASH)}
    lab.script = lambda cell: runs.get(cell.build.id, in_turn(PASSED))(cell)
    (answer,) = versions(lab, releases("4.3.1", "4.3.2", "5.0.2"))
    assert (answer.failing, answer.passing) == ((BAD, "mpich-4.3.2"), (GOOD,))
    assert len(lab.folder.find(GOOD).runs) > 16


def test_an_answer_lasts_for_as_long_as_its_cells_are_unchanged(lab):
    def kinds():
        lab.folder.save()
        return [answer.kind for answer in ResultsFolder(lab.folder.path).answers]

    lab.script = lambda cell: CRASH if cell.build.id == BAD else PASSED
    cells = releases("4.3.1", "5.0.2")
    for _ in range(2):
        versions(lab, cells)
    lab.run([*cells, a_cell(ranks=5)])
    assert kinds() == ["versions"]
    lab.script = in_turn(BROKEN)
    lab.run(cells)
    assert kinds() == ["versions"]
    lab.script = in_turn(CRASH)
    lab.run(cells)
    assert kinds() == []
    versions(lab, cells)
    lab.run([a_cell(OTHER, content=b"edited")])
    assert kinds() == []


def checked(cell, *findings):
    diagnosis = Diagnosis(Cause.FINDING) if any(f.accuses_the_program for f in findings) else PASSED
    return Report(diagnosis, checked=Checked(cell.settings["check"], findings))


def overflow_on(*builds):
    def script(cell):
        overflows = cell.settings["check"] == "asan" and cell.build.id in builds
        return checked(cell, a_finding()) if overflows else checked(cell)

    return script


@pytest.mark.parametrize(
    ("builds", "blame"), [((GOOD, OTHER), "program"), ((OTHER,), "undecided"), ((), "undecided")]
)
def test_check_and_run_draw_one_conclusion_and_rewrite_no_result(lab, builds, blame):
    lab.script = overflow_on(*builds)
    cells = [a_cell(mpi, settings={"check": "asan"}) for mpi in (GOOD, OTHER)]
    results = lab.run(cells)
    (answer,) = check(lab, cells)
    assert ([answer], len(lab.ran)) == (blame_answers(results), 2)
    assert (answer.blame, answer.certain) == (blame, blame == "program")
    assert lab.results_of(cells) == results


def test_the_check_of_a_failure_stays_out_of_the_grid_and_reuses_what_is_in_it(lab):
    lab.script = in_turn(CRASH)
    (result,) = lab.run([a_cell(GOOD)])
    lab.script = overflow_on(GOOD, OTHER)
    lab.run([a_cell(GOOD, settings={"check": "mpi"})])
    lab.ran = []
    answer = check_failure(lab, result)
    assert (answer.blame, len(lab.folder.results)) == ("program", 2)
    assert (GOOD, "mpi") not in {(each.build.id, each.settings["check"]) for each in lab.ran}
    assert lab.folder.answers == [answer]


def drop_each_word(lab, cell):
    """Stands in for C-Vise."""

    def candidates():
        kept = source_of(cell).split()
        for word in list(kept):
            if (yield b"\n".join(each for each in kept if each != word)):
                kept.remove(word)

    return candidates()


def program(cell):
    """Each word of the source is needed for one reason, but for those that are `idle`."""
    words = source_of(cell).split()
    if "check" in cell.settings:
        is_unset = b"initial" not in words and cell.settings["check"] == "valgrind"
        leak = replace(a_finding(Severity.WARNING), kind="leak")
        findings = [a_finding(Severity.WARNING)] * is_unset + [leak] * (b"idle-free" not in words)
        return checked(cell, *findings)
    if b"portable" not in words:
        return CRASH
    if cell.build.id != BAD or b"bug" not in words or "NEEDED" not in cell.variables:
        return PASSED
    if cell.ranks < 3:
        return PASSED
    return CRASH if b"alike" in words else OTHER_CRASH


@pytest.fixture
def failed(lab, monkeypatch):
    monkeypatch.setattr(shrinking, "cvise", drop_each_word)
    lab.script = program
    source = b"idle-1\nbug\nalike\nportable\ninitial\nidle-free\n"
    options = Options(variables={"IDLE": "1", "NEEDED": "1"}, cflags=("-O3",))
    return lab.run([a_cell(BAD, ranks=8, content=source, options=options)])[0]


@pytest.mark.parametrize("needed", [b"bug", b"alike", b"portable", b"initial"])
def test_shrink_keeps_the_failure_the_pass_and_the_soundness(lab, failed, needed):
    answer = shrink(lab, failed, [BUILDS[GOOD]])
    assert needed in lab.folder.content(answer.source).split()


@pytest.mark.parametrize("jobs", [1, 3])
def test_shrink_drops_the_rest_and_its_answer_is_a_cell(lab, failed, jobs):
    lab.jobs = jobs
    answer = shrink(lab, failed, [BUILDS[GOOD]])
    assert (answer.ranks, answer.lines, answer.original_lines, answer.good) == (3, 4, 6, GOOD)
    assert list(lab.folder.results.values()) == [failed]
    assert stored(lab)["answers"][-1]["source"] == answer.source
    later = ScriptedLab(lab.folder.path, program)
    small = run_small_cell(later, later.folder.answers[-1])
    assert (small.repro, small.ranks, small.verdict) == ("bug-small", 3, "crash")
    assert (small.options.variables, small.options.cflags) == ({"NEEDED": "1"}, ())
    assert (later.folder.answers, later.folder.find(f"small/{GOOD}").verdict) == ([answer], "pass")


def test_a_source_that_was_only_formatted_stays_as_it_was(lab, failed, monkeypatch):
    def spread(lab, cell):
        yield source_of(cell).replace(b"\n", b"\n\n")

    monkeypatch.setattr(shrinking, "cvise", spread)
    assert shrink(lab, failed, [BUILDS[GOOD]]).lines == 6


def test_an_interrupted_shrink_stores_its_best_and_goes_on_from_there(lab, failed):
    def stop_at_the_source(best, tried, left):
        if b"idle-1" not in source_of(best):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        shrink(lab, failed, [BUILDS[GOOD]], on_try=stop_at_the_source)
    (answer,) = stored(lab)["answers"]
    assert (answer["stopped_by"], answer["lines"]) == ("interrupt", 5)
    later = ScriptedLab(lab.folder.path, program)
    assert shrink(later, failed, [BUILDS[GOOD]]).lines == 4
    assert later.ran and not any(b"idle-1" in source_of(cell) for cell in later.ran[:3])


def test_shrink_needs_a_build_that_passes_and_a_failure_that_comes_back(lab, failed):
    lab.script = in_turn(CRASH)
    with pytest.raises(UsageError, match=f"{OTHER} gives `crash`"):
        shrink(lab, failed, [BUILDS[OTHER]])
    lab.script = in_turn(PASSED)
    with pytest.raises(UsageError, match="no longer fails"):
        shrink(lab, failed, [BUILDS[GOOD]])


def test_nothing_is_reused_of_a_cell_that_sees_the_host(tmp_path):
    lab = ScriptedLab(tmp_path, overflow_on(), replace(HOST, engine="local"))
    cells = [a_cell(settings={"check": "asan"})]
    assert (check(lab, cells)[0].blame, lab.trials(cells)[0].verdict) == ("undecided", "pass")
    lab.script = overflow_on(GOOD)
    assert (lab.trials(cells)[0].verdict, check(lab, cells)[0].blame) == ("wrong", "program")


def test_neither_a_broken_check_nor_a_weaker_one_hides_an_error(lab):
    lab.script = in_turn(CRASH, BROKEN)
    result, _ = lab.run([a_cell(GOOD), a_cell(GOOD, settings={"check": "asan"})])
    lab.script = overflow_on(GOOD, OTHER)
    answer = check_failure(lab, result)
    assert GOOD in [each.mpi for each in answer.checks_with(answer.errors[0])]
    check(lab, [a_cell(BAD, settings={"check": "mpi"})])
    assert current_blames(lab.folder.answers, lab.folder.results.values()) == [answer]


def test_an_answer_goes_when_its_cell_fails_in_another_way(lab, failed):
    shrink(lab, failed, [BUILDS[GOOD]])
    cell = lab.cell_of(failed)
    for seconds, gives, kept in [(7, CRASH, 1), (8, replace(CRASH, signal="SIGFPE"), 0)]:
        lab.script = in_turn(gives)
        lab.run([replace(cell, options=replace(cell.options, timeout=seconds))])
        assert len(lab.folder.answers) == kept


def test_a_worse_answer_does_not_replace_a_better_one(lab, failed):
    finished = shrink(lab, failed, [BUILDS[GOOD]])
    assert shrink(lab, failed, [BUILDS[GOOD]], budget=0) == finished
    cells = [lab.cell_of(failed)]
    versions(lab, cells)
    lab.script = in_turn(BROKEN)
    versions(lab, [replace(cells[0], repeat=9)])
    assert (lab.folder.answers[0], lab.folder.answers[-1].failing) == (finished, (BAD,))


def test_the_small_cell_does_not_take_the_name_of_another_reproducer(lab, failed):
    theirs = a_cell(BAD, ranks=3)
    lab.run([replace(theirs, reproducer=replace(theirs.reproducer, name="bug-small"))])
    small = run_small_cell(lab, shrink(lab, failed, [BUILDS[GOOD]]))
    assert small.repro.startswith("bug-small-")
    assert not any(each.stale for each in lab.folder.results.values())
