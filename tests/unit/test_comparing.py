"""What counts as a difference between two runs, and what is noise."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from matrix.core.comparing.baseline import changed_files, describe_file, unsteady_files
from matrix.core.comparing.output import ChangedLine, Noise, aligned, changed_lines, excerpts
from matrix.core.comparing.usage import is_beyond_the_spread, leaks, seems_slower, steady_growth
from matrix.core.protocol.comparison import BLOCK_BYTES, LEFT_OUT, CapturedOutput, Usage
from matrix.runner.launch.records import Calls
from matrix.runner.steps.capture import without_versions

MIB = 2**20
OPEN_MPI = "Open MPI v5.0.11, package: Open MPI conda@a1b2 Distribution, ident: 5.0.11, Jan 1, 2026"
MPICH = "MPICH Version:      5.0.2\nMPICH Release date: unreleased\nMPICH Device:\tch4:ucx\n"


def printed(text, pids=()):
    return CapturedOutput({"rank 0": text.split("\n")}, list(pids))


def changes(reference_runs, other, tolerance=None):
    runs = [printed(text) for text in reference_runs]
    noise = Noise(runs, tolerance)
    found = changed_lines(noise.without_it(runs[0]), noise.without_it(printed(other)), tolerance)
    return [(change.left, change.right) for change in found]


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
        ("took 0.00 s", "took 12.5 ms"),
        ("elapsed: 0.00", "elapsed: 1.25"),
        ("12.5 MB/s, 3 GFLOPS", "8000 MB/s, 4.5 GFLOPS"),
        ("Tue Dec 29 06:14:59 2026", "Wed Dec 30 00:00:01 2026"),
        ("buffer 0x7ffd5e8c1a2c", "buffer 0x55d0c0ffee00"),
        ("at 0x404060", "at 0x1c3e2a0"),
        ("pid=12", "pid=4567"),
    ],
)
def test_noise_and_rounding_are_no_difference(one, other):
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
    ],
)
def test_another_result_is_a_difference(one, other):
    assert changes([one], other) == [(one, other)]


def test_a_tolerance_replaces_the_default_for_whole_numbers_too():
    assert not changes(["7200"], "7190", tolerance=0.01)
    assert changes(["7200"], "7100", tolerance=0.01)
    assert changes(["0.30000000000000004"], "0.3", tolerance=0)


def test_a_number_is_a_process_id_only_if_it_is_one_in_both_runs():
    noise = Noise([], None)

    def differ(one, other):
        return any(changed_lines(noise.without_it(one), noise.without_it(other), None))

    assert not differ(printed("I am 47", ["47"]), printed("I am 52", ["52"]))
    assert differ(printed("sum 47", ["47"]), printed("sum 48", ["52"]))


def test_only_the_word_that_varies_is_masked():
    runs = ["0.123 45", "0.456 45"]
    assert not changes(runs, "9.9 45")
    assert changes(runs, "9.9 46") == [("0.123 45", "9.9 46")]


def test_a_timing_on_a_line_of_its_own_hides_no_other_such_line():
    assert changes(["0.1\n0.2\n45", "0.3\n0.4\n45"], "0.5\n0.6\n46") == [("45", "46")]


def test_a_column_of_timings_varies_even_where_one_came_out_equal():
    runs = ["1 0.21\n2 0.22\n4 0.30", "1 0.21\n2 0.25\n4 0.31"]
    assert not changes(runs, "1 0.9\n2 0.9\n4 0.9")
    assert changes(runs, "1 0.9\n3 0.9\n4 0.9")


def test_the_order_of_lines_counts_unless_it_varies_by_itself():
    one, swapped = "1 gave 10\n2 gave 20", "2 gave 20\n1 gave 10"
    assert changes([one, one], swapped)
    assert not changes([one, swapped], swapped)
    assert changes([one, swapped], "2 gave 21\n1 gave 10")


def test_messages_may_arrive_in_any_order_of_ranks_but_not_overtake():
    one = "a from 1\nb from 1\nc from 2"
    assert not changes([one], "a from 1\nc from 2\nb from 1")
    assert changes([one], "b from 1\na from 1\nc from 2")


def test_lines_that_come_and_go_hide_no_result():
    runs = ["waiting 1\nsum 45", "waiting 1\nwaiting 2\nsum 45"]
    assert not changes(runs, "sum 45")
    assert changes(runs, "waiting 1\nwaiting 2\nwaiting 3\nsum 46") == [("sum 45", "sum 46")]


def test_a_missing_line_is_one_difference():
    assert changes(["a 1\nb 2\nc 3"], "a 1\nc 3") == [("b 2", None)]


def test_an_output_that_is_mostly_chance_is_called_unsteady():
    chance = random.Random(1)
    runs = [printed("\n".join(str(chance.random()) for _ in range(n))) for n in (3, 5, 9)]
    assert Noise(runs, None).is_most_of_the_output
    assert not Noise([printed("0.1 45"), printed("0.2 45")], None).is_most_of_the_output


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


@given(st.lists(st.text(max_size=60), min_size=1, max_size=4))
def test_an_output_never_differs_from_itself(runs):
    assert not changes(runs, runs[0])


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


@pytest.mark.parametrize("offset", [0, 4095, 4096, BLOCK_BYTES, 2 * BLOCK_BYTES + 5])
def test_the_first_differing_offset_of_a_file(tmp_path, offset):
    content = bytearray(3 * BLOCK_BYTES)

    def described(with_content=True):
        (tmp_path / "f").write_bytes(content)
        return {"f": describe_file(tmp_path / "f", with_content)}

    before = described()
    content[offset] = content[-1] = 0xAB
    (change,) = changed_files(before, described(), set())
    assert (change.offset, change.is_exact, change.right[:2]) == (offset, True, "ab")
    (rough,) = changed_files(before, described(with_content=False), set())
    assert (rough.offset, rough.is_exact) == (offset - offset % BLOCK_BYTES, False)
    content = bytearray(offset)
    (short,) = changed_files(before, described(), set())
    assert (short.offset, short.right) == (offset, "")
    assert unsteady_files(
        [CapturedOutput({}, [], before), CapturedOutput({}, [], described())]
    ) == {"f"}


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
