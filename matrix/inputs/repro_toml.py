"""The keys of `repro.toml`, and the reproducer that they describe."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Annotated

from pydantic import AfterValidator, Field

from matrix.core.errors import known_name
from matrix.core.model.cell import Grid
from matrix.core.model.reproducer import VARIANT, Expectation, Libraries, Reproducer, Variant
from matrix.core.model.tree import Tree
from matrix.core.options import checked_pattern, shell_command, variable_name
from matrix.core.protocol.diagnosis import Verdict
from matrix.inputs.builds import catalogue, check_selector
from matrix.inputs.files import plain_name
from matrix.inputs.toml_file import Some, Table, Text, Words, options_in, with_options
from matrix.platforms.environments import checked_settings, environment_names

_EXPECTABLE = [verdict.value for verdict in Verdict if verdict.is_judged]
_OF_A_REPRODUCER = {each.name for each in fields(Reproducer)}
_Pattern = Annotated[str, AfterValidator(checked_pattern)]
_Variables = dict[Annotated[str, AfterValidator(variable_name)], Text]
# A leading "-" would make it an option of apt.
_Package = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][^\x00-\x1f]*$")]


def _variant_name(name: str) -> str:
    if name != plain_name(name):
        raise ValueError("a variant's name may hold only letters, digits, '_', '.' and '-'")
    return name


class VariantTable(Table):
    source: Text | None = None
    command: Annotated[Text, AfterValidator(shell_command)] = ""
    args: Words | None = None
    vars: _Variables = {}
    cflags: Words = []


@with_options(lambda option: option.field in ("env", "ranks", "settings"))
class _ExpectTable(Table):
    verdict: Some[str]
    reason: Annotated[str, Field(pattern=r"\S")]
    mpi: Some[str] = []


class _LibrariesTable(Table):
    conda: Some[_Package] = []
    debian: Some[_Package] = []


@with_options(lambda option: option.in_repro_toml)
class ReproTable(Table):
    listed_first = (
        *("source", "command", "junit", "exclude", "sources", "build", "files", "data"),
        *("libraries", "pip", "conda", "apt", "stdin", "launcher_args", "keep", "title"),
        *("upstream", "ranks", "args", "vars"),
    )
    source: Text | None = None
    sources: Some[Text] = []
    build: Text = ""
    files: Some[Text] = []
    data: Some[Text] = []
    libraries: _LibrariesTable = _LibrariesTable()
    title: str = ""
    upstream: str = ""
    vars: _Variables = {}  # with one value each, unlike a grid's
    require: Some[_Pattern] = []
    forbid: Some[_Pattern] = []
    variant: dict[Annotated[str, AfterValidator(_variant_name)], VariantTable] = {}
    expect: list[_ExpectTable] = []

    @property
    def options(self) -> Grid:
        return replace(Grid(**options_in(self)), variables={})


def reproducer_of(
    table: ReproTable, name: str, origin: str, tree: Tree, variants: dict[str, Variant]
) -> Reproducer:
    options = {key: value for key, value in options_in(table).items() if key in _OF_A_REPRODUCER}
    options["environments"] = environment_names(table.options.env or Reproducer.environments)
    options["settings"] = _settings(table.options.settings, table)
    return Reproducer(
        name=name,
        origin=origin,
        entry="",
        files=tree,
        variants=variants,
        title=table.title,
        upstream=table.upstream,
        require=tuple(table.require),
        forbid=tuple(table.forbid),
        expectations=tuple(_expectation(entry, table) for entry in table.expect),
        build=table.build.replace("\r\n", "\n").strip(),
        libraries=Libraries(tuple(table.libraries.conda), tuple(table.libraries.debian)),
        **options,
    )


def _settings(given: Mapping[str, Sequence[str]], table: ReproTable) -> dict[str, tuple[str, ...]]:
    settings = checked_settings(given)
    if VARIANT in settings:
        settings[VARIANT] = tuple(known_name(VARIANT, v, table.variant) for v in settings[VARIANT])
    return settings


def _expectation(entry: _ExpectTable, table: ReproTable) -> Expectation:
    for selector in entry.mpi:
        check_selector(selector, catalogue())
    selects = Grid(**options_in(entry))
    return Expectation(
        verdicts=tuple(Verdict(known_name("verdict", v, _EXPECTABLE)) for v in entry.verdict),
        reason=entry.reason,
        mpi=tuple(entry.mpi),
        environments=environment_names(selects.env),
        ranks=selects.ranks,
        settings=_settings(selects.settings, table),
    )
