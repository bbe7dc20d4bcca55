"""The HTML grid, in Chromium."""

import re
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from matrix.reports import html
from matrix.reports.view import View
from matrix.results.status import Shown
from tests.builders import (
    BUILDS,
    a_checked_result,
    a_finding,
    a_result,
    a_suite,
    hostile_suite,
    hostile_view,
)

pytestmark = pytest.mark.needs("chromium")
CRASH = a_result("crash", "openmpi-4.1.4", "rma", reason="rank 1 died")
RESULTS = [
    CRASH,
    a_result("pass", "openmpi-4.1.6", "rma"),
    a_result("pass", "openmpi-4.1.4", "view"),
    a_result("wrong", "openmpi-4.1.4", "view", "nfs3"),
]


def view_of(results):
    return View(results, lambda name: f"text of {name}", lambda result: f"rerun {result.repro}")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("requestfailed", lambda request: faults.append(request.url))

    def opened(view, fragment="", shown=None):
        (tmp_path / "grid.html").write_text(html.render(view, shown), "utf-8")
        page.goto((tmp_path / "grid.html").as_uri() + fragment)
        return page

    yield opened
    page.close()
    assert faults == []


def test_a_link_opens_a_cells_evidence(show):
    dialog = show(view_of(RESULTS), f"#{CRASH.id}").get_by_role("dialog")
    for text in (CRASH.id, "rank 1 died", "rerun rma", f"text of {CRASH.runs[0].log}"):
        expect(dialog).to_contain_text(text)


def test_the_keyboard_reaches_opens_and_closes_a_cell(show):
    page = show(view_of(RESULTS))
    for key in [*["Tab"] * 5, "ArrowRight", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#title")).to_have_text(RESULTS[1].id)
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.wait_for_url("**/grid.html")
    page.locator(f'td a[href="#{RESULTS[3].id}"]').focus()
    for key in ["ArrowUp", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#title")).to_have_text(RESULTS[2].id)


def test_a_reproducer_has_its_environments_and_reasons_in_one_place(show):
    failing = a_suite("openmpi-4.1.4", {"first": "wrong", "second": "wrong"})
    dated = replace(RESULTS[3], finished="2031-04-05T06:07:08+00:00", reason="zeros on NFS")
    page = show(view_of([a_result("pass", "mpich-5.0.2", "a"), failing, *RESULTS[:3], dated]))
    expect(page.locator("h1 time")).to_contain_text("2031-04-05 06:07")
    section = page.locator("section", has=page.get_by_role("heading", name="view"))
    expect(section.locator("tbody tr")).to_have_text(
        [re.compile("single.*pass", re.S), re.compile("nfs3.*wrong!", re.S)]
    )
    expect(section.locator(".reasons li:visible")).to_contain_text(["zeros on NFS"])
    expect(page.locator(".reasons p:visible").last).to_contain_text(
        re.compile("second gave wrong.*why second")
    )
    expect(page.locator("section h2").last).to_have_text("a")
    page.get_by_label("Environment").select_option("single")
    expect(section.locator(".reasons li")).to_be_hidden()


def test_earlier_cells_are_apart_and_open_like_the_others(show):
    old, new = a_suite("openmpi-4.1.4", {"io": "crash"}), a_suite("openmpi-4.1.6", {"p2p": "pass"})
    page = show(view_of([*RESULTS, old, new]), shown=Shown([new], []))
    expect(page.locator("h1")).to_contain_text("1 cell: 1 pass; all as expected")
    expect(page.locator("main td a")).to_have_text(["pass"])
    expect(page.locator("#notice")).to_contain_text("3 unexpected")
    expect(page.locator("#notice")).to_be_in_viewport()
    page.locator("#notice a").click()
    expect(page.locator("#earlier tr.test")).to_have_text(["iocrash!"])
    page.locator(f'#earlier td a[href="#{CRASH.id}"]').focus()
    for key in ["ArrowRight", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#title")).to_have_text(RESULTS[1].id)
    page.keyboard.press("Escape")
    page.get_by_label("Environment").select_option("nfs3")
    expect(page.locator("td a:visible")).to_have_text(["wrong!"])


def test_a_suites_tests_open_under_their_cell(show):
    tests = dict.fromkeys(["plain", "__proto__", "io::read all", "new"], "pass")
    failing = {"plain": "pass", "__proto__": "pass", "io::read all": "crash"}
    suite = [a_suite("openmpi-4.1.4", failing), a_suite("openmpi-4.1.6", tests)]
    page = show(view_of([*RESULTS, *suite]))
    rows = page.locator("tr.test:visible")
    expect(rows).to_have_text(["io::read allcrash!pass", "newabsentpass"])
    page.get_by_role("button", name="Show 2 more").click()
    expect(rows.locator("th")).to_have_text(["io::read all", "new", "plain", "__proto__"])
    page.get_by_role("button", name="Show fewer").click()
    expect(rows).to_have_count(2)

    dialog = page.get_by_role("dialog")
    page.locator(f'td a[href="#{suite[0].id}"]').focus()
    for key in ["ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#title")).to_have_text("io::read all")
    for text in ("why io::read all", "text of openmpi-4.1.4-1.launch-3.stacks", "mpiexec -n 3"):
        expect(dialog).to_contain_text(text)
    dialog.get_by_role("link", name=suite[0].id).click()
    expect(dialog).to_contain_text("mpiexec -n 3 plain")
    page.keyboard.press("Escape")

    page.get_by_label("Cell").fill("rma")
    expect(rows).to_have_count(0)


def test_a_tests_name_and_reason_stay_text(show):
    page = show(hostile_suite())
    for link in (page.locator("#findings a"), page.locator("tr.test a")):
        link.click()
        expect(page.locator("#evidence")).to_contain_text("<img src=x")
        page.keyboard.press("Escape")
        page.wait_for_url("**/grid.html")
    assert page.evaluate("window.hacked") is None
    expect(page.locator("img")).to_have_count(0)


def test_filters(show):
    page = show(view_of(RESULTS))
    cells = page.locator("td a:visible")
    page.get_by_label("Verdict").select_option("unexpected")
    expect(cells).to_have_text(["crash!", "wrong!"])
    page.get_by_label("Environment").select_option("nfs3")
    expect(cells).to_have_text(["wrong!"])
    page.get_by_role("searchbox").fill("RMA")
    expect(page.locator("#count")).to_have_text("0 of 4 cells")


def test_output_stays_text(show):
    page = show(hostile_view())
    page.locator("td a").click()
    expect(page.locator("pre").last).to_contain_text("<img src=x onerror='hacked=1'>")
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]


def test_it_follows_the_readers_light_or_dark(show):
    page, colours = show(view_of(RESULTS)), set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_the_last_of_5000_cells_can_be_found_and_opened(show):
    builds = list(BUILDS)[:40]
    results = [a_result("crash", builds[n % 40], f"bug{n // 40}") for n in range(5000)]
    page = show(view_of(results))
    page.get_by_role("searchbox").fill(results[-1].id)
    page.locator("td a:visible").click()
    expect(page.locator("#title")).to_have_text(results[-1].id)


def test_the_source_shows_the_line_of_a_finding(show):
    result = a_checked_result("mpi", a_finding(location="bug.c:2"))
    source = "first\n<script>hacked=1</script>\nthird\n"
    page = show(replace(view_of([result]), source=lambda *_: source), f"#{result.id}")
    expect(page.locator("pre.source mark")).to_have_text("<script>hacked=1</script>error: deadlock")
    expect(page.locator("pre.source code")).to_have_text(["first", "third"])
    expect(page.locator("body")).to_contain_text("The program is at fault: deadlock at bug.c:2.")
