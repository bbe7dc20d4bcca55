"""The keys of `repro.toml`, and the reproducer that they describe."""

from typing import Annotated

from pydantic import AfterValidator, Field

from matrix.core.errors import known_name
from matrix.core.model.reproducer import VARIANT, Expectation, Libraries, Reproducer, Variant
from matrix.core.model.tree import Tree
from matrix.core.protocol.diagnosis import Verdict
from matrix.inputs.builds import catalogue, check_selector
from matrix.inputs.files import plain_name
from matrix.inputs.toml_file import (
    AptName,
    Command,
    CondaSpec,
    Gibibytes,
    JUnitGlob,
    KeptGlob,
    Pattern,
    PipRequirement,
    Ranks,
    Reason,
    Seconds,
    Some,
    Table,
    Text,
    Tolerance,
    VariableName,
    Words,
)
from matrix.inputs.values import checked_settings, environment_names

_EXPECTABLE = [verdict.value for verdict in Verdict if verdict.is_judged]


def _variant_name(name: str) -> str:
    if name != plain_name(name):
        raise ValueError("a variant's name may hold only letters, digits, '_', '.' and '-'")
    return name


class VariantTable(Table):
    """A variant table is one `[variant.NAME]` of the file."""

    source: Text | None = None
    command: Command = ""
    args: Words | None = None
    vars: dict[VariableName, Text] = {}
    cflags: Words = []


class _ExpectTable(Table):
    """An expect table is one `[[expect]]` of the file."""

    verdict: Some[str]
    reason: Reason
    mpi: Some[str] = []
    env: Some[str] = []
    ranks: Some[Ranks] = []
    set: dict[str, Some[Text]] = {}


# A leading "-" would make it an option of apt.
_Package = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][^\x00-\x1f]*$")]


class _LibrariesTable(Table):
    """This table names the packages that the reproducer needs beside the MPI."""

    conda: Some[_Package] = []
    debian: Some[_Package] = []


class ReproTable(Table):
    """This table is the whole of `repro.toml`."""

    source: Text | None = None
    command: Command = ""
    junit: JUnitGlob = ""
    exclude: Some[Text] = []
    sources: Some[Text] = []
    build: Text = ""
    files: Some[Text] = []
    data: Some[Text] = []
    libraries: _LibrariesTable = _LibrariesTable()
    pip: Some[PipRequirement] = []
    conda: Some[CondaSpec] = []
    apt: Some[AptName] = []
    stdin: Text = ""
    launcher_args: Words = []
    keep: Some[KeptGlob] = []
    title: str = ""
    upstream: str = ""
    ranks: Some[Ranks] = list(Reproducer.ranks)
    args: Words = []
    vars: dict[VariableName, Text] = {}
    cflags: Words = []
    timeout: Seconds = Reproducer.timeout
    command_timeout: Seconds | None = None
    memory: Gibibytes = Reproducer.memory
    env: Some[str] = list(Reproducer.environments)
    set: dict[str, Some[Text]] = {}
    require: Some[Pattern] = []
    forbid: Some[Pattern] = []
    ignore: Some[Pattern] = []
    tolerance: Tolerance | None = None
    variant: dict[Annotated[str, AfterValidator(_variant_name)], VariantTable] = {}
    expect: list[_ExpectTable] = []


def reproducer_of(
    table: ReproTable, name: str, origin: str, tree: Tree, variants: dict[str, Variant]
) -> Reproducer:
    return Reproducer(
        name=name,
        origin=origin,
        entry="",
        files=tree,
        variants=variants,
        title=table.title,
        upstream=table.upstream,
        ranks=tuple(table.ranks),
        environments=environment_names(table.env),
        settings=_settings(table.set, table),
        timeout=table.timeout,
        command_timeout=table.command_timeout,
        memory=table.memory,
        require=tuple(table.require),
        forbid=tuple(table.forbid),
        ignore=tuple(table.ignore),
        tolerance=table.tolerance,
        expectations=tuple(_expectation(entry, table) for entry in table.expect),
        build=table.build.replace("\r\n", "\n").strip(),
        libraries=Libraries(tuple(table.libraries.conda), tuple(table.libraries.debian)),
        pip=tuple(table.pip),
        junit=table.junit,
        conda=tuple(table.conda),
        apt=tuple(table.apt),
        launcher_args=tuple(table.launcher_args),
        keep=tuple(table.keep),
    )


def _settings(given: dict[str, list[str]], table: ReproTable) -> dict[str, tuple[str, ...]]:
    settings = checked_settings(given)
    if VARIANT in settings:
        settings[VARIANT] = tuple(known_name(VARIANT, v, table.variant) for v in settings[VARIANT])
    return settings


def _expectation(entry: _ExpectTable, table: ReproTable) -> Expectation:
    for selector in entry.mpi:
        check_selector(selector, catalogue())
    return Expectation(
        verdicts=tuple(Verdict(known_name("verdict", v, _EXPECTABLE)) for v in entry.verdict),
        reason=entry.reason,
        mpi=tuple(entry.mpi),
        environments=environment_names(entry.env),
        ranks=tuple(entry.ranks),
        settings=_settings(entry.set, table),
    )
