import json
from dataclasses import replace

import pytest

from matrix.core.model.result import Provenance
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Movement, Verdict
from matrix.reports.releases import describe
from matrix.results.folder import ResultsFolder, writing
from matrix.results.releases import histories
from tests.builders import BUILDS, a_result


def results_of(text):
    """`4.0.1=crash,pass` is a release that ran twice."""
    results = []
    for version, _, verdicts in (word.partition("=") for word in text.split()):
        first, *more = map(Verdict, verdicts.split(","))
        result = a_result(first, f"openmpi-{version}")
        runs = tuple(replace(result.runs[0], verdict=each) for each in (first, *more))
        results.append(replace(result, runs=runs))
    return results


def said_of(text):
    (history,) = histories(results_of(text))
    return describe(history)


def whole_catalogue(family, verdict_of):
    builds = [b for b in BUILDS.values() if b.family == family]
    builds = [build for build in builds if build.origin.kind in ("conda", "wheels")]
    (history,) = histories(a_result(verdict_of(build.release), build.id) for build in builds)
    return describe(history)


def test_a_bug_that_returns_forms_two_ranges():
    def verdict_of(release):
        bad = (4, 0, 1) <= release <= (4, 0, 4) or (4, 1, 1) <= release <= (4, 1, 4)
        return "crash" if bad else "pass"

    assert whole_catalogue("openmpi", verdict_of)[:2] == [
        "Open MPI: crashes in 4.0.1 to 4.0.4 and 4.1.1 to 4.1.4; fixed in 4.0.5 and 4.1.5",
        "Not run between 3.1.0 and 5.0.11: 3.1.1, 4.0.0, 4.1.0, 5.0.1 and 5.0.4",
    ]


def test_the_line_for_a_whole_catalogue_stays_short():
    assert whole_catalogue("mpich", lambda release: "pass")[0] == (
        "MPICH: passes in 3.2.1 to 5.0.2 (not run: at least 8 releases in between)"
    )
    assert whole_catalogue("openmpi", lambda r: "hang" if r >= (5, 0, 0) else "pass")[0] == (
        "Open MPI: hangs in 5.0.0 to 5.0.11 (not run: 5.0.1 and 5.0.4);"
        " not fixed in 5.0.11, the newest that was judged"
    )


@pytest.mark.parametrize(
    ("ran", "headline"),
    [
        ("4.1.6=hang 5.0.11=hang", "hangs in 4.1.6 and 5.0.11; no newer release was judged"),
        ("5.0.0=hang 5.0.11=pass", "hangs in 5.0.0; passes in 5.0.11 (not run: 5.0.1 to 5.0.10)"),
        ("4.1.6=pass 5.0.11=pass", "passes in 4.1.6 and 5.0.11"),
        ("4.1.8-pypi=hang 5.0.0=pass", "hangs in 4.1.8-pypi; fixed in 5.0.0"),
        ("4.1.6=hang 5.0.0=pass", "hangs in 4.1.6; passes in 5.0.0 (not run: 4.1.7 and 4.1.8)"),
        ("5.0.11=hang next=pass", "hangs in 5.0.11; fixed in next"),
        ("5.0.10=hang next=pass", "hangs in 5.0.10; passes in next (not run: 5.0.11)"),
        ("3.1.4=hang 4.0.1=pass", "hangs in 3.1.4; passes in 4.0.1 (not run: 4.0.0)"),
        ("4.1.1=pass 4.1.2=pass 4.1.5=pass", "passes in 4.1.1 to 4.1.2 and 4.1.5"),
        ("4.1.1=hang 4.1.2=skip 4.1.3=pass", "hangs in 4.1.1; passes in 4.1.3 (not judged: 4.1.2)"),
        ("4.1.3=hang 4.1.4-hetero=pass", "hangs in 4.1.3; fixed in 4.1.4-hetero"),
        (
            "5.0.5=hang 5.0.3=hang 5.0.0=pass",
            "hangs in 5.0.3 and 5.0.5; not fixed in 5.0.5, the newest that was judged",
        ),
    ],
)
def test_a_headline_claims_only_the_releases_that_ran(ran, headline):
    assert said_of(ran)[0] == f"Open MPI: {headline}"


def test_a_new_major_release_implies_its_earlier_series():
    old, new = results_of("5.0.10=hang 5.0.11=pass")
    new = replace(new, build=replace(new.build, version="7.1.1"))
    (history,) = histories([old, new])
    assert history.gap(old, new).not_run == ["5.0.11", "6.x", "7.0.x", "7.1.0"]


def test_a_release_without_a_verdict_is_neither_a_fix_nor_a_failure():
    ran = "4.0.1=nobuild 4.0.2=nobuild 4.0.3=wrong 4.0.4=broken 4.0.5=wrong 4.1.1=skip 4.1.4=skip"
    said = said_of(ran)
    assert said[0].startswith("Open MPI: gives wrong results in 4.0.3 and 4.0.5;")
    assert "Neither good nor bad, since the program does not build: 4.0.1 to 4.0.2" in said
    assert "Neither good nor bad, since we could not run it: 4.0.4" in said
    assert "Neither good nor bad, since skipped: 4.1.1 and 4.1.4" in said
    assert said_of("4.0.1=nobuild")[0] == "Open MPI: no release could be judged"
    (stored,) = histories(results_of(ran))[0].ranges
    assert (stored.first, stored.last, stored.without_verdict) == ("4.0.3", "4.0.5", ("4.0.4",))


def test_a_job_that_only_ran_out_of_time_is_not_said_to_hang():
    slow, stuck = (
        a_result(mpi=mpi, diagnosis=Diagnosis(Cause.TIMEOUT, timeout=5, progress=progress))
        for mpi, progress in [("mpich-5.0.1", Movement.MOVING), ("mpich-5.0.2", Movement.STUCK)]
    )
    assert describe(histories([slow])[0])[0].startswith("MPICH: runs out of time in 5.0.1;")
    both = describe(histories([slow, stuck])[0])
    assert both[0].startswith("MPICH: hangs or runs out of time in 5.0.1 to 5.0.2;")
    assert "Not seen to be stuck, so it may only be slow: 5.0.1" in both


def test_a_different_failure_and_a_change_of_device_are_named():
    old, crash, hang = results_of("4.0.2=pass 4.0.3=crash 4.0.4=hang")
    old, crash = (
        replace(r, provenance=Provenance(device=d)) for r, d in [(old, "a"), (crash, "b")]
    )
    said = "\n".join(describe(histories([old, crash, hang])[0]))
    assert "fails in 4.0.3 to 4.0.4" in said
    assert "the device changes from a to b" in said
    assert "may be different bugs: crash in 4.0.3; hang in 4.0.4" in said


def test_a_flaky_boundary_says_how_sure_it_is():
    flaky, sure = said_of("4.0.3=hang,pass 4.0.4=pass,pass,pass")[1:]
    assert flaky == "Flaky: 4.0.3 (hang 1/2)"
    assert sure.startswith("4.0.4 passed 3 of 3 runs") and sure.endswith("12.5%")


def test_ranges_are_stored_until_a_verdict_contradicts_them(tmp_path):
    results = results_of("4.0.3=crash 4.0.4=crash 4.0.5=pass")
    with writing(tmp_path) as folder:
        for result in results:
            folder.add(result)
        folder.set_ranges(histories(results)[0].ranges, set())
    with writing(tmp_path) as folder:
        folder.add(results[0])
    (stored,) = json.loads((tmp_path / "results.json").read_text())["ranges"]
    assert [*stored.values()][:4] == ["bug", "openmpi", "4.0.3", "4.0.4"]
    with writing(tmp_path) as folder:
        folder.add(a_result("pass", "openmpi-4.0.4"))
    assert ResultsFolder(tmp_path).ranges == ()
