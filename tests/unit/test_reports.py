import json
from dataclasses import replace
from html.parser import HTMLParser

import junitparser
import pytest
from markdown_it import MarkdownIt

from matrix.core.model.cell import Options
from matrix.core.protocol.diagnosis import Verdict
from matrix.reports import ci, html, markdown, upstream
from matrix.reports.view import View
from matrix.results.folder import writing
from tests.builders import BUILDS, HOSTILE, a_bundle, a_cell, a_result, hostile_view

BUNDLE = a_bundle()


def tags_in(page):
    found, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.add(tag)
    parser.feed(page)
    return found


def as_github_shows(text):
    return MarkdownIt("commonmark").enable("table").render(text)


def upstream_report(view, content=b"int main;"):
    cell = a_cell(source="<img src=x>`.c", content=content)
    return upstream.render(view.results[0], cell, view, BUNDLE)


def plain(results):
    return View(results, lambda name: "output", lambda result: "mpi-matrix run")


def many(count):
    builds = list(BUILDS)[:40]
    return [
        a_result("crash", builds[n % 40], f"bug{n // 40}", reason=f"at main.c:{n}")
        for n in range(count)
    ]


@pytest.mark.parametrize("render", [html.render, ci.junit, markdown.render, upstream_report])
def test_no_format_passes_a_control_character_on(render):
    text = render(hostile_view())
    assert not set(text) & set("\x00\x07\x1b\x9b\u202e\udcff")
    assert "x1b[2J" in text


@pytest.mark.parametrize("render", [markdown.render, upstream_report])
def test_markup_in_output_and_names_stays_text_in_markdown(render):
    page = as_github_shows(render(hostile_view()))
    assert not tags_in(page) & {"img", "script", "a", "h1", "em"}
    assert "&lt;img src=x onerror=" in page
    assert page.count("<td>") == 2


def test_junit_gives_each_kind_of_cell_its_element():
    results = [
        a_result("pass", repro="a"),
        a_result("crash", repro="b", reason=HOSTILE),
        a_result("broken", repro="c"),
        a_result("skip", repro="d"),
        a_result("wrong", repro="e", allowed=(Verdict.WRONG,)),
        a_result("pass", repro="f", allowed=(Verdict.WRONG,)),
        a_result("pass", repro="g", stale=True),
    ]
    (suite,) = junitparser.JUnitXml.fromstring(ci.junit(plain(results)).encode())
    kinds = ["".join(type(each).__name__ for each in case.result) for case in suite]
    assert kinds == ["", "Failure", "Error", "Skipped", "Skipped", "Failure", "Error"]
    assert (suite.tests, suite.failures, suite.errors, suite.skipped) == (7, 2, 2, 2)
    crash = list(suite)[1]
    assert (crash.name, crash.system_out) == (results[1].id, "output")
    assert "<img src=x" in crash.result[0].text


def test_markdown_keeps_the_failures_of_a_grid_that_is_too_large():
    results = [a_result("pass", r.mpi, r.repro) for r in many(12_000)]
    results[-1] = a_result("hang", results[-1].mpi, results[-1].repro, reason="stuck")
    text = markdown.render(plain(results))
    assert len(text) <= markdown.LIMIT
    assert "**hang!**" in text
    assert "are left out" in text


def test_markdown_says_how_much_it_left_out():
    text = markdown.render(plain(many(8000)))
    assert len(text) <= markdown.LIMIT
    assert text.count("Left out for length") == 2


def test_the_upstream_report_fits_an_issue_and_starts_with_the_command():
    results = [
        replace(result, repro="bug", options=Options(args=(result.id,))) for result in many(2000)
    ]
    view = View(results, lambda name: "first\n" + "\x1b`" * 200_000 + "\nlast", str)
    text = upstream_report(view, content=b"int x;\n" * 100_000)
    assert len(text) <= markdown.LIMIT
    assert text.splitlines()[1] == "docker run --rm tag"
    assert "first" in text and "last" in text and "int x;" in text


def save(folder, *results):
    with writing(folder) as writer:
        for result in results:
            writer.add(result)


@pytest.mark.parametrize("form", ["terminal", "html", "markdown", "junit"])
def test_a_report_needs_the_results_folder_alone(command, form):
    save(command.folder / "results", a_result("crash", reason="died \u00e9"))
    command("report", "--format", form, "-o", "new folder/r\u00e9port")
    written = (command.folder / "new folder/r\u00e9port").read_text()
    assert written == command("report", "--format", form)
    assert ("died \u00e9" if form != "html" else json.dumps("died \u00e9")) in written


RACE = {"allowed": (Verdict.HANG, Verdict.PASS)}


@pytest.mark.parametrize(
    ("old", "new", "fields", "heading", "status"),
    [
        ("pass", "crash", {}, "newly failing", 1),
        ("broken", "crash", {}, "newly failing", 1),
        (None, "crash", {}, "added", 1),
        (None, "pass", {}, "added", 0),
        ("crash", None, {}, "gone", 0),
        ("crash", "pass", {}, "fixed", 0),
        ("crash", "wrong", {}, "changed", 0),
        ("wrong", "crash", {}, "newly failing", 1),
        ("crash", "hang", {}, "newly failing", 1),
        ("broken", "broken", {}, "no longer judged", 3),
        ("hang", "pass", RACE, "changed", 0),
        ("pass", "hang", RACE, "changed", 0),
        ("crash", "skip", {}, "no longer judged", 0),
        ("crash", "broken", {}, "no longer judged", 3),
    ],
)
def test_diff(command, old, new, fields, heading, status):
    for name, verdict in {"old": old, "new": new}.items():
        cells = [a_result(verdict, **fields)] if verdict else []
        save(command.folder / name, a_result("wrong", repro="same"), *cells)
    said = command("diff", "old", "new", status=status)
    assert said.splitlines()[0] == heading
    assert said.endswith(f"2 cells: 1 {heading}, 1 unchanged\n")


@pytest.mark.parametrize(
    ("verdict", "options", "message"),
    [
        ("broken", [], "nothing to show"),
        ("crash", [], "--engine docker"),
        ("crash", ["--push"], "--push needs --tag"),
        ("crash", ["--tag", "My Bug"], "not an image name"),
    ],
)
def test_what_cannot_be_bundled_is_refused(command, verdict, options, message):
    save(command.folder / "results", a_result(verdict))
    assert message in command("bundle", "bug", *options, status=2)
