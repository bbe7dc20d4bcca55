"""The keys of `repro.toml`, and the reproducer that they describe."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from matrix.core.errors import UsageError, known_name, unknown
from matrix.core.model.cell import Grid
from matrix.core.model.reproducer import VARIANT, Expectation, Libraries, Reproducer, Variant
from matrix.core.model.tree import Tree
from matrix.core.options import checked_pattern, shell_command, variable_name
from matrix.inputs.builds import catalogue
from matrix.inputs.expectations import ExpectTable
from matrix.inputs.files import find_file, plain_name, real_path, stays_in
from matrix.inputs.toml_file import Some, Table, Text, Words, options_in, with_options
from matrix.inputs.transcripts import is_shell_script
from matrix.platforms.environments import checked_settings, environment_names

_OF_A_REPRODUCER = {each.name for each in fields(Reproducer)}
_Pattern = Annotated[str, AfterValidator(checked_pattern)]
_Variables = dict[Annotated[str, AfterValidator(variable_name)], Text]
# A leading "-" would make it an option of apt.
_Package = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][^\x00-\x1f]*$")]


def _variant_name(name: str) -> str:
    if name != plain_name(name):
        raise ValueError("a variant's name may hold only letters, digits, '_', '.' and '-'")
    return name


class _VariantTable(Table):
    source: Text | None = None
    command: Annotated[Text, AfterValidator(shell_command)] = ""
    args: Words | None = None
    vars: _Variables = {}
    cflags: Words = []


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
    variant: dict[Annotated[str, AfterValidator(_variant_name)], _VariantTable] = {}
    expect: list[ExpectTable] = []

    @cached_property
    def options(self) -> Grid:
        return replace(Grid(**options_in(self)), variables={})

    @property
    def given_keys(self) -> set[str]:
        """Return the keys that it sets, at its top or in a variant."""
        return self.model_fields_set.union(*(v.model_fields_set for v in self.variant.values()))


def variants_of(table: ReproTable, folder: Path | None, given_command: str) -> dict[str, Variant]:
    """Each source is looked up in `folder`. With no folder, it is a file that we have found."""
    if {"source", "command"} <= table.given_keys:
        raise UsageError("`command` and `source` do not go together; keep one")
    if "source" in table.given_keys and given_command:
        raise UsageError("its `source` and --command do not go together; take `source` out")
    variants = {}
    for name, own in (table.variant or {"": _VariantTable()}).items():
        source, command = own.source or table.source, own.command or table.options.command
        if source is None and not (command or given_command):
            raise UsageError("source is missing; name a file with it, or give a `command`")
        if source is not None and folder:
            source = _source_name(folder, source)
        args = (table.options.args or ()) if own.args is None else own.args
        cflags = (*table.options.cflags, *own.cflags)
        variants[name] = Variant(source or "", tuple(args), table.vars | own.vars, cflags, command)
    return variants


def _source_name(folder: Path, written: str) -> str:
    name = os.path.normpath(written.strip().replace("\\", "/"))
    outside = UsageError(f"the source {written!r} lies outside the reproducer's folder")
    if not stays_in(folder, name):
        raise outside
    found = find_file(folder, name)
    if not found:
        raise unknown("source file", written, os.listdir(folder))
    if found.is_dir():
        raise UsageError(f"the source {written!r} is a folder; name the file with the main program")
    # In another letter case, it may be a link.
    if not stays_in(folder, str(found.relative_to(folder))):
        raise outside
    return str(real_path(found.parent).relative_to(folder) / found.name)


def describes_scripts(table: ReproTable, sources: list[Path], are_tests: bool) -> bool:
    """Return whether it describes scripts or commands. Refuse the keys of the other kind."""
    scripts = [is_shell_script(source) for source in sources]
    if all(scripts):
        for key in sorted(table.given_keys & {"sources", "build", "cflags", "data"}):
            raise UsageError(
                f"`{key}` does nothing for a script or a command, which gets the whole folder"
                " and compiles by itself"
            )
        return True
    if any(scripts):
        raise UsageError("the variants' sources must be all scripts, or all programs")
    for key in sorted(
        table.given_keys & ({"junit"} if are_tests else {"junit", "command_timeout"})
    ):
        raise UsageError(f"`{key}` is for a script or a `command`, and the source is a program")
    return False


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


def _expectation(entry: ExpectTable, table: ReproTable) -> Expectation:
    expectation = entry.expectation(catalogue())
    return replace(expectation, settings=_settings(expectation.settings, table))
