"""The manual, against the code."""

import re

import click
import pytest

from matrix.cli.main import SUMMARIES, cli
from matrix.platforms.environments import ENVIRONMENTS, all_settings
from tests.command import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
MANUAL = "\n".join(page.read_text() for page in PAGES)


def first_column(page, heading):
    """Return the code spans in the first column of the table with that heading."""
    text = (ROOT / "docs" / page).read_text()
    rows = text.partition(f"\n| {heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    return [span for row in rows for span in re.findall("`(.+?)`", row.split(" | ")[0])]


def flags_of(name):
    command = cli.get_command(click.Context(cli), name)
    options = [each for each in command.params if isinstance(each, click.Option)]
    return {flag for each in options if not each.hidden for flag in each.opts} - {"-v", "--verbose"}


def test_the_table_of_commands_has_each():
    assert {span.split()[0] for span in first_column("usage.md", "Command")} == set(SUMMARIES)


def test_the_table_of_options_has_those_of_run_and_no_other():
    spans = " ".join(first_column("usage.md", "Option"))
    assert set(re.findall(r"(?<!\S)--?[a-z][a-z-]*", spans)) == flags_of("run")


def test_the_tables_of_settings_and_environments_have_each():
    assert set(first_column("usage.md", "Setting")) == set(all_settings())
    assert set(first_column("environments.md", "Environment")) == set(ENVIRONMENTS)


@pytest.mark.parametrize("name", SUMMARIES)
def test_every_long_option_is_in_the_manual(name):
    flags = (flag for flag in flags_of(name) if flag.startswith("--"))
    assert [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", MANUAL)] == []


def test_every_example_uses_options_that_exist():
    examples = re.findall(r"^[ $]*mpi-matrix (\w+) ((?:.*\\\n)*.*)", MANUAL, re.MULTILINE)
    examples = [(name, rest) for name, rest in examples if name in SUMMARIES]
    assert len(examples) > 30
    for name, rest in examples:
        own_words = re.sub(r"'.*?'|\".*?\"| -- .*| #.*|\|.*", "", rest)
        used = set(re.findall(r"(?<!\S)--[a-z][a-z-]*", own_words))
        assert used <= flags_of(name), f"mpi-matrix {name} {rest}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"
