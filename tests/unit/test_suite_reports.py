"""A script's launches and a suite's tests, in every report."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from matrix import api
from matrix.core.model.result import Provenance
from matrix.core.model.signature import signature_of
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Movement, Verdict
from matrix.reports import ci, html, markdown, terminal
from matrix.reports.releases import describe
from matrix.reports.view import View, group_cells
from matrix.results.folder import writing
from matrix.results.releases import distinct_failures, histories
from matrix.results.suites import Standing, suites
from tests.builders import a_result, a_suite, hostile_suite
from tests.unit.test_report_claims import for_upstream, in_terminal, view_of
from tests.unit.test_reports import as_github_shows, tags_in

BUILDS = ["openmpi-4.1.6", "openmpi-5.0.8", "mpich-4.3.2", "mpich-5.0.2"]
OPENMPI, MPICH = BUILDS[0], BUILDS[-1]
PAIR = [
    a_suite(OPENMPI, {"fine": "pass", "always": "wrong", "odd": "crash"}),
    a_suite(MPICH, {"fine": "pass", "always": "wrong", "odd": "pass", "new": "pass"}),
]
FORMATS = [in_terminal, markdown.render, ci.annotations, ci.junit, html.render]


def large(count):
    """One test in ten fails on one MPI."""
    passes = {f"test_{number}": "pass" for number in range(count)}
    failures = dict.fromkeys(list(passes)[::10], "wrong")
    return [a_suite(OPENMPI, passes | failures), a_suite(MPICH, passes)]


def store(path, *results):
    with writing(path) as folder:
        for result in results:
            for name in result.files:
                folder.write(name, f"text of {name}\n".encode())
            folder.add(result)
    return path


def words_of(text):
    return [line.split() for line in text.splitlines()]


@pytest.mark.parametrize(
    ("verdicts", "standing"),
    [
        ("pass pass pass pass", Standing.PASSES),
        ("skip skip skip skip", Standing.SKIPPED),
        ("pass pass pass skip", Standing.DIFFERS),
        ("pass pass pass -", Standing.DIFFERS),
        ("pass pass pass broken", Standing.BROKEN),
        ("pass hang pass pass", Standing.FAILS_ON_ONE_MPI),
        ("wrong hang pass pass", Standing.FAILS_ON_ONE_MPI),
        ("wrong pass wrong pass", Standing.FAILS_ON_SOME),
        ("wrong skip - skip", Standing.NEVER_PASSES),
    ],
)
def test_a_tests_standing(verdicts, standing):
    cells = [
        a_suite(mpi, {"other": "pass"} | ({} if verdict == "-" else {"t": verdict}))
        for mpi, verdict in zip(BUILDS, verdicts.split(), strict=True)
    ]
    (suite,) = suites(cells).values()
    assert {row.name: row.standing for row in suite.rows}["t"] is standing


def test_the_terminal_has_the_telling_tests_under_their_cell():
    text = in_terminal(view_of(PAIR))
    lines = words_of(text)
    at = lines.index(["suite", "n2", "wrong!", "wrong!"])
    assert lines[at + 1 : at + 5] == [
        ["odd", "crash!", "pass"],
        ["always", "wrong!", "wrong!"],
        ["new", "absent", "pass"],
        [],
    ]
    assert "1 passes everywhere" in text
    assert text.endswith("1 test fails on one MPI only")


@pytest.mark.parametrize("render", FORMATS)
def test_a_test_that_fails_on_one_mpi_comes_first(render):
    text = render(view_of(PAIR))
    assert text.index("why odd") < text.index("always")


def test_a_cell_without_tests_and_a_stale_one_are_not_compared():
    stale = a_suite("mpich-4.3.2", {"t": "wrong"}, stale=True)
    cells = [a_result("nobuild", OPENMPI, "suite"), stale, a_suite(MPICH, {"t": "pass"})]
    text = "\n".join(map(str, terminal.render(view_of(cells), 200, all_tests=True)))
    assert ["t", "absent", "wrong?", "pass"] in words_of(text)
    assert "1 test in 1 of the 3 cells: 1 passes everywhere" in text


def test_a_repeated_test_has_its_rate():
    runs = [{"race": "pass", "late": "pass"}, {"race": "wrong"}, {"race": "pass"}]
    lines = words_of(in_terminal(view_of([a_suite(MPICH, *runs)])))
    assert ["race", "wrong", "1/3!"] in lines
    assert ["late", "pass", "1/3"] in lines


def test_a_test_that_only_ran_out_of_time_has_the_tilde():
    cell = a_suite(MPICH, {"slow": "hang"})
    (run,), diagnosis = cell.runs, Diagnosis(Cause.TIMEOUT, timeout=5, progress=Movement.MOVING)
    run = replace(run, launches=(replace(run.launches[0], diagnosis=diagnosis),))
    text = in_terminal(view_of([replace(cell, runs=(run,))]))
    assert ["slow", "hang~!"] in words_of(text)
    assert "not seen to be stuck" in text


@pytest.mark.parametrize("render", [in_terminal, markdown.render])
def test_a_large_suite_is_bounded_and_counted(render):
    text = render(view_of(large(3000)))
    assert len(text.splitlines()) < 80
    assert "300 fail on one MPI only, 2700 pass everywhere" in text
    assert "Not shown: 280 more" in text


@pytest.mark.parametrize("render", [ci.junit, html.render])
def test_a_full_report_has_every_test_and_grows_linearly(render):
    small, big = (render(view_of(large(count))) for count in (500, 2000))
    assert "test_1999" in big
    assert len(big) < 4.4 * len(small)


def test_all_tests_can_be_listed(command):
    store(command.folder / "results", *large(300))
    assert "test_299" not in command("report")
    assert ["test_299", "pass", "pass"] in words_of(command("report", "--all-tests"))
    assert ["pass", "test_299"] in words_of(command("show", OPENMPI, "--all-tests"))
    command("report", "--all-tests", "--format=markdown", status=2)


@pytest.mark.parametrize("render", [*FORMATS, for_upstream])
def test_no_format_passes_a_tests_control_characters_on(render):
    text = render(hostile_suite())
    assert not set(text) & set("\x00\x07\x1b\x9b\u202e\udcff")
    assert "x1b[2J" in text


@pytest.mark.parametrize("render", [markdown.render, for_upstream])
def test_a_tests_markup_stays_text_in_markdown(render):
    page = as_github_shows(render(hostile_suite()))
    assert not tags_in(page) & {"img", "script", "a", "h1", "em"}
    assert page.count("<td>") == 6


def test_a_tests_markup_stays_text_in_xml_and_annotations():
    root = ElementTree.fromstring(ci.junit(hostile_suite()))
    assert "<img src=x" in root.find(".//testcase").get("name")
    assert len(ci.annotations(hostile_suite()).splitlines()) == 1


@pytest.mark.parametrize("name", ["", " ", "x" * 100_000])
def test_a_name_may_be_empty_or_endless(name):
    lines = terminal.render(View([a_suite(MPICH, {name: "wrong"})], str, str), 40)
    assert ["wrong!"] in [words[-1:] for words in words_of("\n".join(map(str, lines)))]


def junit_cases(*results):
    root = ElementTree.fromstring(ci.junit(view_of(results)))
    kinds = {
        case.get("name"): next((child.tag for child in case if child.tag != "system-out"), "")
        for case in root[0]
    }
    return root, kinds


def test_junit_has_a_case_for_each_test():
    root, kinds = junit_cases(*PAIR)
    expected = {"odd": "failure", "always": "failure", "new": "skipped", "fine": ""}
    assert kinds == expected | {PAIR[0].id: "failure"}
    assert [root.get(name) for name in ("tests", "failures", "skipped")] == ["10", "5", "1"]
    assert root.find(".//*[@name='odd']/system-out").text.endswith("launch-3.stacks\n")


def test_junit_fails_a_cell_that_has_no_failed_test():
    tests = a_suite(MPICH, {"t": "pass"}).runs[0].tests
    cell = a_result(diagnosis=Diagnosis(Cause.COMMAND_FAILED, status=2))
    cell = replace(cell, runs=(replace(cell.runs[0], tests=tests),))
    assert junit_cases(cell)[1] == {"t": "", cell.id: "failure"}


def test_the_tests_of_an_expected_failure_break_no_build():
    cell = a_suite(MPICH, {"t": "wrong"}, allowed=(Verdict.WRONG,))
    assert set(junit_cases(cell)[1].values()) == {"skipped"}
    assert ci.annotations(view_of([cell])) == ""


def test_annotations_of_tests_leave_room_for_a_broken_cell():
    lines = ci.annotations(view_of([*large(300), a_result("broken")])).splitlines()
    assert len(lines) == 10
    assert lines[0].startswith(f"::error title=test_0 fails only on {OPENMPI}::")
    assert "21 more failing tests" in lines[8]
    assert "::broken" in lines[9]


@pytest.mark.parametrize(
    ("old", "new", "heading", "status"),
    [
        ("pass", "wrong", "newly failing", 1),
        ("skip", "wrong", "newly failing", 1),
        ("absent", "wrong", "added", 1),
        ("absent", "pass", "added", 0),
        ("wrong", "pass", "fixed", 0),
        ("wrong", "crash", "newly failing", 1),
        ("crash", "wrong", "changed", 0),
        ("wrong", "skip", "no longer judged", 0),
        ("wrong", "absent", "gone", 0),
    ],
)
def test_diff_compares_the_tests_of_a_cell_that_kept_its_verdict(
    command, old, new, heading, status
):
    for name, verdict in {"old": old, "new": new}.items():
        tests = {"first": "wrong"} | ({} if verdict == "absent" else {"t": verdict})
        store(command.folder / name, a_suite(MPICH, tests))
    text = command("diff", "old", "new", status=status)
    assert text.startswith(f"{heading}: tests\n")
    assert ["t", old, "->", new] in words_of(text.replace("!", ""))
    assert "1 changed in tests alone, 0 unchanged" in text


def test_diff_is_bounded_and_shows_what_decides_its_status(command):
    added = {f"t{number}": "pass" for number in range(50)} | {"last": "wrong"}
    store(command.folder / "old", a_suite(MPICH, {"first": "wrong"}))
    store(command.folder / "new", a_suite(MPICH, {"first": "wrong"} | added))
    text = command("diff", "old", "new", status=1)
    assert "why last" in text
    assert "31 more tests" in text
    assert "t49" in command("diff", "old", "new", "--all-tests", status=1)


def test_diff_names_no_test_that_only_ran_on_a_newer_source(command):
    store(command.folder / "old", a_suite(MPICH, {"t": "pass"}, stale=True))
    store(command.folder / "new", a_suite(MPICH, {"t": "pass"}))
    text = command("diff", "old", "new")
    assert "pass? -> pass" in text
    assert "tests:" not in text


def test_diff_lets_a_known_race_fall_either_way(command):
    race = (Verdict.PASS, Verdict.WRONG)
    for name, verdict in {"old": "pass", "new": "wrong"}.items():
        store(command.folder / name, a_suite(MPICH, {"t": verdict}, allowed=race))
    assert "tests: 1 changed" in command("diff", "old", "new")


def test_show_and_the_upstream_report_list_launches_and_failed_tests(command):
    store(command.folder / "results", *PAIR)
    shown, reported = command("show", OPENMPI), for_upstream(view_of(PAIR))
    for text in (shown, reported):
        assert "3. crash, after 0.0 s: why odd\n   ran:   mpiexec -n 3 odd" in text
        assert f"text of {OPENMPI}-1.launch-3.stacks" in text
        assert "2 ranks" not in text
    assert ["command", "make", "check"] in words_of(shown)
    assert "compile" not in shown
    assert "```console\nshell$ make check\n```" in reported


def test_a_scripts_row_claims_no_rank_count():
    cell = replace(PAIR[0], source=replace(PAIR[0].source, project="projects/p.tar"))
    assert ["suite", "wrong!"] in words_of(in_terminal(view_of([cell])))
    both = view_of([cell, replace(cell, id="other", ranks=4)])
    assert ["suite", "MPI_MATRIX_RANKS=4", "wrong!"] in words_of(in_terminal(both))


def test_a_long_list_of_launches_keeps_the_failures(command):
    tests = {f"t{number}": "pass" for number in range(99)} | {"last": "crash"}
    store(command.folder / "results", a_suite(MPICH, tests))
    text = command("show", MPICH)
    assert "100. crash" in text
    assert "and 80 more: 80 pass" in text


def test_a_command_that_launched_nothing_is_still_quoted_upstream():
    diagnosis = Diagnosis(Cause.FAILED_BEFORE_LAUNCH, status=2)
    cell = a_result(diagnosis=diagnosis, provenance=Provenance(command="make check"))
    text = for_upstream(view_of([cell]))
    assert "shell$ make check" in text
    assert "Hosts:" not in text


def test_versions_names_each_failing_tests_releases():
    old = a_suite("mpich-4.3.2", {"a": "crash", "b": "pass"})
    new = a_suite(MPICH, {"a": "pass", "b": "pass", "c": "wrong"})
    (history,) = histories([old, new])
    _, first, second, *_ = describe(history)
    assert first.startswith("Test a: crashes in 4.3.2; passes in 5.0.2")
    assert second.startswith("Test c: gives wrong results in 5.0.2;")


def test_the_api_gives_each_tests_verdict(tmp_path):
    suite, plain = api.load(store(tmp_path, PAIR[0], a_result()))
    assert suite.tests == {"fine": "pass", "always": "wrong", "odd": "crash"}
    assert plain.tests == {}


@pytest.mark.parametrize(
    ("other", "kinds"),
    [
        ({"b": "pass", "a": "crash"}, 1),
        ({"a": "pass", "b": "crash"}, 2),
        ({"a": "crash", "b": "crash"}, 2),
    ],
)
def test_another_failed_test_is_another_failure(other, kinds):
    cells = [a_suite(OPENMPI, {"a": "crash", "b": "pass"}), a_suite(MPICH, other)]
    assert len(group_cells(cells)) == len(distinct_failures(cells)) == kinds


@pytest.mark.parametrize("cause", [Cause.TIMEOUT, Cause.TEST_FAILED])
def test_a_signature_has_the_test(cause):
    assert signature_of(Diagnosis(cause, test="a")) != signature_of(Diagnosis(cause, test="b"))


def test_a_failed_command_is_not_a_failed_launch():
    diagnoses = [Diagnosis(Cause.EXIT_STATUS, launch=number) for number in (1, 2)]
    diagnoses.append(Diagnosis(Cause.COMMAND_FAILED))
    assert len(distinct_failures(a_result(diagnosis=each) for each in diagnoses)) == 3
