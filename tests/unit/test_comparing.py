"""What counts as a difference between two runs, and what is noise."""

import json
import random
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from matrix.core.comparing import noise
from matrix.core.comparing.baseline import compare_to_baseline, for_a_bundle
from matrix.core.comparing.noise import Runs
from matrix.core.comparing.output import (
    ChangedLine,
    aligned,
    changed_files,
    describe_file,
    excerpts,
)
from matrix.core.comparing.usage import is_beyond_the_spread, leaks, seems_slower, steady_growth
from matrix.core.protocol.comparison import (
    ALTERED,
    BLOCK_BYTES,
    LEFT_OUT,
    Baseline,
    CapturedOutput,
    Usage,
    WrittenFile,
)
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.results.run_files import read_baseline
from matrix.runner.launch.records import Calls
from matrix.runner.steps.capture import without_versions

MIB = 2**20
OPEN_MPI = "Open MPI v5.0.11, package: Open MPI conda@a1b2 Distribution, ident: 5.0.11, Jan 1, 2026"
MPICH = "MPICH Version:      5.0.2\nMPICH Release date: unreleased\nMPICH Device:\tch4:ucx\n"


def printed(text, experiment="", pids=()):
    return CapturedOutput({"rank 0": text.split("\n")}, list(pids), experiment=experiment)


def runs_of(texts):
    """The plain run comes first, then slow, reversed and fast. None failed, and one text is all."""
    texts = [texts] * 4 if isinstance(texts, str) else texts
    return [printed(t, name) for t, name in zip(texts, ("", *ALTERED), strict=False) if t]


def found_between(reference, own, tolerance=None):
    return list(noise.changes(*(Runs(runs_of(x), tolerance) for x in (reference, own))))


def changes(reference, own, tolerance=None):
    if isinstance(reference, list) and len(reference) == 1:
        reference = reference[0]
    return [(each.what.left, each.what.right) for each in found_between(reference, own, tolerance)]


def decision(reference, own):
    found = found_between(reference, own)
    return "wrong" if any(x.is_certain for x in found) else "undecided" if found else "noise"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("sum 0.30000000000000004", "sum 0.29999999999999999"),
        ("sum 4999.99951172", "sum 5000.00048828"),
        ("1.23456e+06", "1.23457e+06"),
        ("x=1.0D+00", "x=1.0"),
        ("error 0", "error 2.2e-16"),
        ("-0.000 -nan", "0.000 NaN"),
        ("a   1", "a 1"),
        ("1.50ms", "1.5ms"),
    ],
)
def test_rounding_is_no_difference(one, other):
    assert not changes([one], other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("energy = 7200", "energy = 3600"),
        ("1000000000001", "1000000000002"),
        ("sum 1000000.0", "sum 1000001.0"),
        ("0.1", "0.2"),
        ("3.14159265358979", "3.14159275358979"),
        ("x 0", "x 6.9e-310"),
        ("x 1.5", "x nan"),
        ("x -1", "x 1"),
        ("crc 0xdeadbeef", "crc 0xdeadbee0"),
        ("hash 0x9e3779b97f4a7c15", "hash 0x9e3779b97f4a7c16"),
        ("took 0.10 s, sum 45", "took 0.25 s, sum 46"),
        ("n=45 s=3", "n=46 s=3"),
        ("3 times", "4 times"),
        ("ok", "ok ok"),
        ("1e999", "2e999"),
        ("sum 3600 min 1 max 9", "sum 7200 min 1 max 9"),
        ("heat flux at the wall = 312.500", "heat flux at the wall = 0.000"),
        ("velocity = 12.500 m/s", "velocity = 4711.000 m/s"),
        ("checksum 0x5f3a9c01e2", "checksum 0x3badbadbad"),
        ("simulated until 06:14:59", "simulated until 06:15:00"),
        ("pid=12", "pid=4567"),
    ],
)
def test_a_steady_difference_is_one_whatever_words_stand_beside_it(one, other):
    assert changes([one], other) == [(one, other)] and decision(one, other) == "wrong"


def test_a_tolerance_replaces_the_default_for_whole_numbers_too():
    assert not changes(["7200"], "7190", tolerance=0.01)
    assert changes(["7200"], "7100", tolerance=0.01)
    assert changes(["0.30000000000000004"], "0.3", tolerance=0)


def test_a_process_id_that_every_container_gives_again_is_noise():
    def differ(*reference, own):
        runs = Runs([printed("it is 47", pids=[pid]) for pid in reference], None)
        return any(noise.changes(runs, Runs([printed("it is 52", pids=[own])], None)))

    assert not differ("47", "47", own="52")
    assert differ("47", "47", own="53") and differ("47", "60", own="52") and differ("47", own="52")


ZERO_TIMER = ["t 0.0", "t 0.0", "t 0.0", "t 1.4"]
RATES = ["1 0.0\n2 0.1\n4 0.2", "1 0.0\n2 0.7\n4 1.5", None, "1 0.0\n2 0.0\n4 0.0"]
NO_FAST_RUN = ["t 2.5", "t 2.5", "t 2.5", None]


@pytest.mark.parametrize(
    ("reference", "own", "expected"),
    [
        pytest.param(ZERO_TIMER, ["t 0.3", "t 0.1"], "noise", id="a timer at zero"),
        pytest.param(["t 0.3", "t 0.1"], ["t 0.0"], "noise", id="the same, swapped"),
        pytest.param(ZERO_TIMER, ["t 0.3"], "undecided", id="the cell has not run again"),
        pytest.param(ZERO_TIMER, ["t 0.3", "t 0.3"], "undecided", id="steady only once"),
        pytest.param(ZERO_TIMER, ["t 0.3"] * 3, "wrong", id="a constant for a timer"),
        pytest.param(["n 40"] * 3 + ["n 1"], ["n 55"] * 3 + ["n 1"], "wrong", id="a deadline"),
        pytest.param(["n 40", None, None, "n 1"], ["n 55"] * 3, "undecided", id="no slow run"),
        pytest.param("sum 45", ["sum 9132", "sum 17", "sum 5", "sum 4e6"], "wrong", id="garbage"),
        pytest.param("sum 45", ["sum 46", "sum 45", "sum 45"], "wrong", id="a race"),
        pytest.param("sum 45", ["sum 46"], "wrong", id="the reference alone decides"),
        pytest.param("t 0.0", ["t 0.3", "t 0.1", None, "t 9.9"], "noise", id="a wait not begun"),
        pytest.param("t 0", ["t 3", "t 9", "t 5", "t 99"], "wrong", id="garbage that grows"),
        pytest.param("t 0", ["t 9", "t 1", "t 2", "t 7"], "wrong", id="garbage that shrinks"),
        pytest.param(
            "r 0.0", ["r 3.5", "r 24.1", None, "r 0.0"], "undecided", id="a rate or a race"
        ),
        pytest.param("r 0", ["r 3", "r 0", "r 2", "r 0"], "wrong", id="a race at zero"),
        pytest.param(RATES, ["1 3.5\n2 9.0\n4 9.9", "1 0.0\n2 1.0\n4 2.0"], "noise", id="rates"),
        pytest.param(RATES, "1 3.5\n2 9.0\n4 9.9", "wrong", id="a constant among rates"),
        pytest.param("t 0", ["t 9"], "undecided", id="zero may be a wait"),
        pytest.param("t 0", ["t 9", "t 9"], "wrong", id="but this is none"),
        pytest.param(NO_FAST_RUN, ["t 2.6"] * 3, "wrong", id="a watchdog, and steady"),
        pytest.param(NO_FAST_RUN, ["t 2.6", "t 0.4"], "undecided", id="a watchdog, and varying"),
        pytest.param(["sum 45"], ["sum 46"], "undecided", id="no experiment"),
        pytest.param(
            ["ok"] * 3 + ["late by 2\nok"], ["late by 1\nok", "ok"], "noise", id="a line if late"
        ),
        pytest.param(["ok"] * 3 + ["late\nok"], "late\nok", "wrong", id="a line always"),
        pytest.param("ok", ["bad block\nok", "ok"], "wrong", id="a line by a race"),
    ],
)
def test_experiments_decide_what_is_noise(reference, own, expected):
    assert decision(reference, own) == expected


def test_only_the_word_that_varies_is_masked():
    runs = ["0.123 45", "0.456 45"]
    assert not changes(runs, "9.9 45")
    assert changes(runs, "9.9 46") == [("0.123 45", "9.9 46")]


def test_a_timing_on_a_line_of_its_own_hides_no_other_such_line():
    assert changes(["0.1\n0.2\n45", "0.3\n0.4\n45"], "0.5\n0.6\n46") == [("45", "46")]


def test_a_steady_result_in_a_column_of_timings_counts():
    runs = ["1 0.21\n2 0.22\n3 0.30\n4 45", "1 0.03\n2 0.05\n3 0.04\n4 45"]
    assert changes(runs, "1 0.9\n2 0.9\n3 0.9\n4 46") == [("4 45", "4 46")]


def test_a_column_of_few_values_varies_even_where_one_came_out_equal():
    def table(*workers):
        return "\n".join(f"task {task} on {worker}" for task, worker in enumerate(workers))

    runs = [table(1, 1, 1, 2, 1), table(2, 2, 2, 1, 1)]
    assert not changes(runs, table(1, 2, 1, 2, 2))
    assert changes(runs, table(1, 2, 1, 2, -1))
    few = [table(1, 2, *[1] * 10), table(2, 2, *[1] * 9, 2)]
    assert changes(few, table(*[2] * 12))


def test_lines_in_any_order_are_paired_by_the_column_that_names_them():
    def farm(*done):
        return "\n".join(f"worker {worker} did {task}: {result}" for worker, task, result in done)

    runs = [farm((1, 1, 5), (2, 2, 6), (1, 3, 7)), farm((1, 2, 6), (1, 3, 7), (2, 1, 5))]
    assert not changes(runs, farm((2, 3, 7), (1, 1, 5), (1, 2, 6)))
    assert changes(runs, farm((1, 1, 8), (2, 2, 6), (1, 3, 7)))


def test_a_line_that_grows_hides_no_word_at_its_ends():
    runs = ["rank 0 ... sum 45", "rank 0 ..... sum 45"]
    assert not changes(runs, "rank 0 . sum 45")
    assert changes(runs, "rank 0 . sum 46") and changes(runs, "rank 1 ... sum 45")


def test_the_order_of_lines_counts_unless_it_varies_by_itself():
    one, swapped = "1 gave 10\n2 gave 20", "2 gave 20\n1 gave 10"
    assert changes([one, one], swapped)
    assert not changes([one, swapped], swapped)
    assert changes([one, swapped], "2 gave 21\n1 gave 10")


def test_lines_that_arrive_in_any_order_free_no_other_line_of_its_order():
    def output(arrivals, slots):
        lines = [f"[{random.random()}] got {10 * rank} from {rank}" for rank in arrivals]
        return "\n".join([*lines, *(f"slot holds rank {rank}" for rank in slots)])

    runs = [output((1, 2, 3), (0, 1)), output((3, 2, 1), (0, 1))]
    assert not changes(runs, output((2, 1, 3), (0, 1)))
    assert len(changes(runs, output((2, 1, 3), (1, 0)))) == 2
    assert len(changes(runs, output((2, 1, 3), (0, 1)).replace("got 20", "got 21"))) == 1
    assert not changes(["a\nb\nend", "b\na\nend"], "b\na\nend")


def test_lines_that_come_and_go_hide_no_result():
    runs = ["waiting 1\nsum 45", "waiting 1\nwaiting 2\nsum 45"]
    assert not changes(runs, "sum 45")
    assert changes(runs, "waiting 1\nwaiting 2\nwaiting 3\nsum 46") == [("sum 45", "sum 46")]


@pytest.mark.parametrize(
    ("runs", "right", "wrong"),
    [
        (["poll\nn 8", "poll\npoll\nn 8"], "n 8", "poll\nmismatch in block 3\nn 8"),
        (["poll\nsum 45", "sum 45\nidle"], "sum 45", "poll\nsum 46"),
        (["1\n2\n3\n45", "1\n2\n45"], "1\n2\n3\n4\n45", "1\n2\n3\n4\n46"),
        (["step 1 is 7\nstep 2 is 9", "step 1 is 7"], "step 1 is 7\nstep 2 is 9", "step 1 is 8"),
        (["try 1: 0\ntry 2: 1", "try 1: 0\ntry 2: 0\ntry 3: 1"], "try 1: 1", "try 2: 0"),
        (
            ["Sat Jan 2: sum 45", "poll\nSun Feb 6: sum 45"],
            "Sun Jan 3: sum 45",
            "Sat Jan 2: sum 46",
        ),
    ],
)
def test_a_line_whose_count_varies_excuses_only_itself(runs, right, wrong):
    assert not changes(runs, right) and changes(runs, wrong)


def test_a_missing_line_is_one_difference():
    assert changes(["a 1\nb 2\nc 3"], "a 1\nc 3") == [("b 2", None)]


def test_an_output_that_is_mostly_chance_is_called_unsteady():
    chance = random.Random(1)
    runs = [printed("\n".join(str(chance.random()) for _ in range(n))) for n in (3, 5, 9)]
    assert Runs(runs, None).is_too_unsteady
    assert not Runs([printed("0.1 45"), printed("0.2 45")], None).is_too_unsteady


def test_only_the_ends_of_a_cut_output_are_compared():
    one = f"1\n2\n3\n{LEFT_OUT}\n8\n9"
    assert not changes([one], f"1\n2\n{LEFT_OUT}\n7\n8\n9")
    assert changes([one], f"1\n2\n{LEFT_OUT}\n7\n8\n0") == [("9", "0")]


_LINES = st.lists(st.text("ab 01.e-x:", max_size=12), max_size=12)


@given(_LINES, _LINES)
def test_each_line_is_paired_once_and_in_order(left, right):
    pairs = list(aligned(left, right))
    assert [a for a, _ in pairs if a is not None] == list(range(len(left)))
    assert [b for _, b in pairs if b is not None] == list(range(len(right)))


@given(st.lists(_LINES, min_size=1, max_size=4), _LINES)
def test_no_output_upsets_a_comparison_or_differs_from_itself(runs, other):
    texts = ["\n".join(["start", *lines]) for lines in runs]
    assert not changes(texts, texts[0])
    for change in found_between(texts, ["\n".join(["start", *other]), *texts[1:]]):
        assert change.what.left != change.what.right or change.what.left


def passed(text):
    return Report(Diagnosis(Cause.PASSED), product=printed(text))


def test_a_bundle_tells_a_timer_from_a_result_by_the_runs_that_it_carries():
    reference = runs_of(["45 0.0"] * 3 + ["45 1.4"])
    baseline = Baseline("mpich", ["output"], None, reference, None, is_measured=True)
    wrong = compare_to_baseline(passed("46 0.0"), baseline)
    carried = Baseline.from_json(json.loads(json.dumps(asdict(for_a_bundle(baseline, wrong)))))
    assert compare_to_baseline(passed("46 0.2"), carried).verdict == "wrong"
    assert compare_to_baseline(passed("45 0.2"), carried).verdict == "pass"
    assert "not compared" in compare_to_baseline(passed("45 0.2"), baseline).reason


def test_a_baseline_from_before_experiments_still_judges():
    runs = [{"lines": {"rank 0": [f"{time} 45"]}, "pids": [], "files": None} for time in (0.1, 0.2)]
    rules = {"reference": "mpich", "aspects": ["output"], "tolerance": None, "steady_growth": None}
    baseline = read_baseline("old", lambda name: json.dumps({**rules, "products": runs}))
    assert compare_to_baseline(passed("0.3 46"), baseline).verdict == "wrong"
    assert compare_to_baseline(passed("0.3 45"), baseline).verdict == "pass"


def test_a_file_is_noise_only_if_it_varies_on_the_reference():
    def differ(reference, own):
        def runs(digests):
            files = ({"f": WrittenFile([digest])} for digest in digests)
            outputs = zip(files, ("", *ALTERED), strict=False)
            return Runs([CapturedOutput({}, [], *each) for each in outputs], None)

        return [change.is_certain for change in noise.changes(runs(reference), runs(own))]

    assert differ("aaaa", "bc") == [True] and differ("aaax", "b") == [False]
    assert not differ("ab", "c") and not differ("aaax", "bc")


def test_an_excerpt_shows_the_word_that_differs():
    change = ChangedLine("rank 0", "a " * 200 + "1", "a " * 200 + "2", ((400, 401),), ((400, 401),))
    left, right = excerpts(change, 20)
    assert left.endswith("a 1") and right.endswith("a 2") and len(left) <= 22


@pytest.mark.parametrize(
    "line", ["{0}: sum 45", "with {0:.20}\nMy sum 45", "{1}\nsum 45", "MPI version {2}, sum 45"]
)
def test_the_librarys_version_is_no_difference_and_hides_no_sum(line):
    def cleaned(library, standard):
        calls = Calls(
            library=library.replace("\n", " ").strip(),
            library_ends_a_line=library.endswith("\n"),
            standard=standard,
        )
        text = without_versions(line.format(library, library.split("\n")[0], standard), calls)
        return [each.rstrip() for each in text.split("\n")]

    assert cleaned(OPEN_MPI, "3.1") == cleaned(MPICH, "5.0")
    assert cleaned(MPICH, "5.0")[-1].endswith("sum 45")


def test_a_number_after_the_librarys_name_stays_unless_it_is_the_release():
    calls = Calls(library=MPICH)
    assert without_versions("MPICH 5.0, MPICH: 12.5", calls) == "<library>, <library>: 12.5"


@pytest.mark.parametrize("offset", [0, 4095, 4096, BLOCK_BYTES, 2 * BLOCK_BYTES + 5])
def test_the_first_differing_offset_of_a_file(tmp_path, offset):
    content = bytearray(3 * BLOCK_BYTES)

    def described(with_content=True):
        (tmp_path / "f").write_bytes(content)
        return {"f": describe_file(tmp_path / "f", with_content)}

    before = described()
    content[offset] = content[-1] = 0xAB
    (change,) = changed_files(before, described())
    assert (change.offset, change.is_exact, change.right[:2]) == (offset, True, "ab")
    (rough,) = changed_files(before, described(with_content=False))
    assert (rough.offset, rough.is_exact) == (offset - offset % BLOCK_BYTES, False)
    content = bytearray(offset)
    (short,) = changed_files(before, described())
    assert (short.offset, short.right) == (offset, "")


@pytest.mark.parametrize(
    ("memory", "is_a_leak"),
    [
        (lambda t: 3 * MIB * t, True),
        (lambda t: 3 * MIB * t + (500 * MIB if 0.01 < t < 0.99 else 0), True),
        (lambda t: 3 * MIB * t + 50 * MIB * (t * 37 % 1 > 0.5), True),
        (lambda t: 100 * MIB * min(t * 10, 1), False),
        (lambda t: 100 * MIB * (t > 0.9), False),
        (lambda t: 50 * MIB * (t * 37 % 1), False),
    ],
    ids=["leak", "beside arrays", "beside buffers", "start", "one step", "saw"],
)
def test_a_leak_is_growth_that_keeps_coming(memory, is_a_leak):
    growth = steady_growth([(n / 500, int(memory(n / 500))) for n in range(501)])
    assert leaks(Usage(mpi_seconds=1, steady_growth=growth), 0) is is_a_leak


def test_growth_that_the_reference_shares_or_a_short_run_explains_is_no_leak():
    assert not leaks(Usage(1, steady_growth=102 * MIB), 100 * MIB)
    assert not leaks(Usage(0.05, steady_growth=3 * MIB), 0)


def test_slower_needs_the_factor_the_spread_and_more_than_a_moment():
    assert seems_slower([2.1, 2.0, 2.2], [1.0, 1.0, 1.1], 2)
    assert not seems_slower([1.9, 1.9, 9.0], [1.0, 1.0, 1.1], 2)
    assert not seems_slower([0.01] * 3, [0.001] * 3, 2)
    assert not is_beyond_the_spread([2.1, 2.0, 2.2], [1.0, 1.0, 2.05])
