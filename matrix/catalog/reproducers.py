"""Loads a reproducer: a bare source file, a script, a folder, or a shipped name."""

import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from matrix.catalog import python_tests, testlist
from matrix.catalog.attachments.loading import load_archive
from matrix.catalog.attachments.names import is_archive, is_renamed_source
from matrix.catalog.attachments.renamed import take_renamed
from matrix.catalog.builds import catalogue
from matrix.catalog.gathering.file_tree import is_inside, real_path
from matrix.catalog.gathering.gatherer import Gatherer
from matrix.catalog.gathering.globs import matching
from matrix.catalog.projects.loading import AS_IT_IS, ProjectLoader
from matrix.catalog.projects.scripts import is_shell_script
from matrix.catalog.selectors import check_selector
from matrix.catalog.settings import checked_settings, environment_names
from matrix.catalog.text import find_file, plain_name, reading
from matrix.catalog.toml_file import (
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
    load_toml,
)
from matrix.errors import UsageError, known_name, unknown
from matrix.model.reproducer import (
    DESCRIPTION,
    VARIANT,
    Expectation,
    Libraries,
    Reproducer,
    Variant,
)
from matrix.paths import SHIPPED
from matrix.protocol.verdict import Verdict

# The compiler flags of each grid that runs a reproducer. They may name more of its files.
FlagSets = Sequence[Sequence[str]]

_EXPECTABLE = [verdict.value for verdict in Verdict if verdict.is_judged]


def _variant_name(name: str) -> str:
    if name != plain_name(name):
        raise ValueError("a variant's name may hold only letters, digits, '_', '.' and '-'")
    return name


class _VariantTable(Table):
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


class _ReproTable(Table):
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
    variant: dict[Annotated[str, AfterValidator(_variant_name)], _VariantTable] = {}
    expect: list[_ExpectTable] = []


def shipped_names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{DESCRIPTION}"))


def locate(reference: str, folder: Path) -> str:
    """Return the absolute path that a reference means, or a shipped reproducer's name."""
    with reading(reference):
        return _located(reference, folder)


def _located(reference: str, folder: Path) -> str:
    path = Path(os.path.abspath(folder / os.path.expanduser(reference)))
    shipped = {name.casefold(): name for name in shipped_names()}
    name = shipped.get(reference.strip().casefold())
    # A program that the user compiled may have the same name as the reproducer.
    if name and not (path.is_dir() and find_file(path, DESCRIPTION)):
        return name
    if is_archive(str(path)):
        return str(path)
    if testlist.names_a_list(str(path)):
        return testlist.locate(path)
    if not real_path(path).exists():
        if os.sep in reference or path.suffix:
            beside = os.listdir(path.parent) if path.parent.is_dir() else []
            raise UsageError(f"{reference} does not exist: {unknown('file', path.name, beside)}")
        raise unknown("reproducer", reference, shipped.values())
    path = path.parent if path.name.lower() == DESCRIPTION else path
    return path.name if path.parent == SHIPPED and path.is_dir() else str(path)


def load_reproducers(
    origin: str, flag_sets: FlagSets = ((),), loader: ProjectLoader = AS_IT_IS
) -> list[Reproducer]:
    """Return the reproducers at an origin. Only a testlist has more than one."""

    def load(path: Path) -> Reproducer:
        return load_reproducer(str(path), flag_sets, loader)

    with reading(origin):
        path = SHIPPED / origin
        if is_archive(str(path)):
            return [load_archive(origin, bool(loader.options.command), load)]
        if path.is_dir():
            return [_folder(path, origin, flag_sets, loader)]
        if loader.options.command:
            raise UsageError(
                f"--command runs in a folder, and {path.name} is a file; name its folder"
            )
        if testlist.names_a_list(origin):
            return testlist.load(origin)
        return [loader.script(path) if is_shell_script(path) else _bare(path, flag_sets, load)]


def load_reproducer(
    origin: str, flag_sets: FlagSets = ((),), loader: ProjectLoader = AS_IT_IS
) -> Reproducer:
    return load_reproducers(origin, flag_sets, loader)[0]


def _bare(origin: Path, flag_sets: FlagSets, load: Callable[[Path], Reproducer]) -> Reproducer:
    gatherer = Gatherer(origin.parent, is_bare=True)
    path = take_renamed(origin, gatherer) if is_renamed_source(origin.name) else origin
    for cflags in flag_sets:
        gatherer.take_source(path, cflags)
        gatherer.take_inputs(cflags)
    main = gatherer.home / path.name
    is_tests = python_tests.only_defines_tests(main.name, gatherer.tree.take_content(main))
    if is_tests:
        python_tests.take_what_pytest_reads(gatherer)
    root = gatherer.root
    source = str(main.relative_to(root))
    bare = Reproducer(
        name=plain_name(path.stem),
        origin=str(origin),
        entry=source,
        files=gatherer.tree.contents(root),
        variants={"": Variant(source)},
        data=_names(gatherer.scripts, root),
        attributes=gatherer.tree.attributes(root),
        flag_paths=gatherer.flag_paths(),
    )
    return python_tests.as_command(bare, load) if is_tests else bare


def _folder(path: Path, origin: str, flag_sets: FlagSets, loader: ProjectLoader) -> Reproducer:
    description = find_file(path, DESCRIPTION)
    if description is None:
        if loader.options.command:
            return loader.folder(path, origin)
        raise UsageError(
            f"{path} has no {DESCRIPTION}; name a source file or testlist, or a script;"
            " or say what to run there with --command; or see `mpi-matrix new`"
        )
    table = load_toml(description, _ReproTable)
    try:
        is_project = _is_project(table, path, loader.options.command)
        described = _described(table, description, origin, () if is_project else flag_sets)
        return loader.with_project(described, path, table.exclude) if is_project else described
    except UsageError as error:
        raise UsageError(f"{description}: {error}") from None


def _is_project(table: _ReproTable, folder: Path, given_command: str) -> bool:
    """Return whether the file describes scripts or commands. Refuse the keys of the other kind."""
    variants = table.variant.values() or [_VariantTable()]
    keys = table.model_fields_set.union(*(each.model_fields_set for each in variants))
    if "source" in keys and "command" in keys:
        raise UsageError("`command` and `source` do not go together; keep one")
    if "source" in keys and given_command:
        raise UsageError("its `source` and --command do not go together; take `source` out")
    if (
        table.source is None
        and not (table.command or given_command)
        and not all(own.source or own.command for own in variants)
    ):
        raise UsageError("source is missing; name a file with it, or give a `command`")
    sources = [own.source or table.source or "" for own in variants if "source" in keys]
    scripts = [is_shell_script(folder / _source_name(folder, source)) for source in sources]
    if all(scripts):
        for key in sorted(keys & {"sources", "build", "cflags", "files", "data"}):
            raise UsageError(
                f"`{key}` does nothing for a script or a command, which gets the whole folder"
                " and compiles by itself"
            )
        return True
    if any(scripts):
        raise UsageError("the variants' sources must be all scripts, or all programs")
    for key in sorted(keys & {"junit", "exclude", "command_timeout"}):
        raise UsageError(f"`{key}` is for a script or a `command`, and the source is a program")
    return False


def _described(
    table: _ReproTable, description: Path, origin: str, flag_sets: FlagSets
) -> Reproducer:
    gatherer = Gatherer(description.parent, has_own_build=bool(table.build))
    folder, variants = gatherer.home, {}
    gatherer.tree.take_content(folder / description.name)
    for name, own in (table.variant or {"": _VariantTable()}).items():
        source = own.source or table.source or ""
        if source:
            source = _source_name(folder, source)
            gatherer.tree.take_content(folder / source)
        args = table.args if own.args is None else own.args
        cflags = (*table.cflags, *own.cflags)
        variants[name] = Variant(
            source, tuple(args), table.vars | own.vars, cflags, own.command or table.command
        )
    stdin = _take_stdin(table.stdin, gatherer) if table.stdin else ""
    further, data = _take_listed(table, gatherer)
    for variant, added in itertools.product(variants.values(), flag_sets):
        for path in (folder / variant.source, *further):
            gatherer.take_source(path, (*variant.cflags, *added))
        gatherer.take_inputs((*variant.cflags, *added))
    sources = _names(further, folder)
    return Reproducer(
        name=plain_name(description.parent.name),
        origin=origin,
        entry=description.name,
        files=gatherer.tree.contents(folder),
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
        sources=tuple(name for name in sources if all(v.source != name for v in variants.values())),
        build=table.build.replace("\r\n", "\n").strip(),
        data=_names([*data, *gatherer.scripts], folder),
        attributes=gatherer.tree.attributes(folder),
        libraries=Libraries(tuple(table.libraries.conda), tuple(table.libraries.debian)),
        pip=tuple(table.pip),
        junit=table.junit,
        conda=tuple(table.conda),
        apt=tuple(table.apt),
        stdin=stdin,
        launcher_args=tuple(table.launcher_args),
        keep=tuple(table.keep),
    )


def _take_stdin(written: str, gatherer: Gatherer) -> str:
    """Take the file that `stdin` names, and return its name."""
    found = matching(gatherer.home, [written])
    if len(found) != 1 or not found[0].path.is_file():
        raise UsageError(f"stdin takes one file, and {written!r} is not one")
    return str(gatherer.take_file(found[0].path)[-1].relative_to(gatherer.home))


def _take_listed(table: _ReproTable, gatherer: Gatherer) -> tuple[list[Path], list[Path]]:
    """Take what `files` and `data` name. Return the further sources, and the data."""
    sources, files, data = (
        matching(gatherer.home, patterns) for patterns in (table.sources, table.files, table.data)
    )
    kept = gatherer.without_build_products([*sources, *files, *data])
    taken = {m: gatherer.take_file(m.path) for m in (*sources, *files, *data) if m in kept}
    further = [m.path for m in sources if m in kept and m.path.is_file()]
    return (
        [real_path(path.parent) / path.name for path in further],
        [path for match in data for path in taken.get(match, ())],
    )


def _names(paths: Sequence[Path], root: Path) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(path.relative_to(root)) for path in paths))


def _source_name(folder: Path, written: str) -> str:
    name = os.path.normpath(written.strip().replace("\\", "/"))
    found = find_file(folder, name) if is_inside(folder, name) else None
    if found and found.is_dir():
        raise UsageError(f"the source {written!r} is a folder; name the file with the main program")
    if found:
        name = str(found.relative_to(folder))
        if is_inside(folder, name):
            return str(real_path(found.parent).relative_to(folder) / found.name)
    if found or not is_inside(folder, name):
        raise UsageError(f"the source {written!r} lies outside the reproducer's folder")
    raise unknown("source file", written, os.listdir(folder))


def _settings(given: dict[str, list[str]], table: _ReproTable) -> dict[str, tuple[str, ...]]:
    settings = checked_settings(given)
    if VARIANT in settings:
        settings[VARIANT] = tuple(known_name(VARIANT, v, table.variant) for v in settings[VARIANT])
    return settings


def _expectation(entry: _ExpectTable, table: _ReproTable) -> Expectation:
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
