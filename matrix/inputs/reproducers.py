"""Loads a reproducer: a bare source file, a script, a folder, an archive or a shipped name."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from matrix.core.errors import UsageError, unknown
from matrix.core.model.cell import Grid, Options
from matrix.core.model.reproducer import (
    DESCRIPTION,
    ProjectOptions,
    Reproducer,
    Variant,
    known_suffix,
)
from matrix.core.model.tree import Entry, Tree
from matrix.core.paths import SHIPPED
from matrix.inputs import python_tests, testlist
from matrix.inputs.archives import Contents, load_archive, refuse_a_context
from matrix.inputs.files import (
    decode,
    find_file,
    is_archive,
    is_renamed_script,
    is_renamed_source,
    names_before_txt,
    plain_name,
    read_bytes,
    reading,
    real_path,
    stays_in,
    without_txt,
)
from matrix.inputs.gathering.gatherer import Gatherer
from matrix.inputs.gathering.mentions import mentions_in_arguments, mentions_in_shell
from matrix.inputs.gathering.walker import executable
from matrix.inputs.repro_toml import ReproTable, VariantTable, reproducer_of
from matrix.inputs.shell import command_for, is_shell_script, runnable
from matrix.inputs.toml_file import load_toml, toml_of


@dataclass(frozen=True)
class Request:
    """What the grids that run a reproducer ask for. Any of it may name more of its files."""

    options: ProjectOptions = field(default_factory=ProjectOptions)
    asking: Sequence[Grid | Options] = ()

    @property
    def flag_sets(self) -> list[tuple[str, ...]]:
        return list(dict.fromkeys(each.cflags for each in self.asking)) or [()]

    @property
    def commands(self) -> list[str]:
        return list(dict.fromkeys(each.command for each in self.asking if each.command))

    @property
    def words(self) -> list[str]:
        """Return the arguments, and the values of variables."""
        words: list[str] = []
        for each in self.asking:
            words += [*(each.args or ()), *each.launcher_args]
            for values in each.variables.values():
                words += [values] if isinstance(values, str) else values
        return list(dict.fromkeys(words))


_AS_IT_IS = Request()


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


@dataclass(frozen=True)
class _Found:
    """A description, whether the user wrote it or we inferred it, and the folder that it is of."""

    table: ReproTable
    folder: Path
    entry: str  # the file that the user named, if any
    name: str
    is_bare: bool = False  # it is one file, so the rest of the folder may be anything
    inferred: bytes = b""  # the description as text, if the files alone do not tell it


def load_reproducers(origin: str, request: Request = _AS_IT_IS) -> list[Reproducer]:
    """Return the reproducers at an origin. Only a testlist has more than one."""

    def load_member(contents: Contents, member: str) -> Reproducer:
        return _load(_in_archive(contents, member, request), origin, request)

    with reading(origin):
        path = SHIPPED / origin
        if is_archive(str(path)):
            return [load_archive(origin, load_member)]
        if testlist.names_a_list(origin) and not (path.is_dir() or request.options.command):
            return testlist.load(origin)
        return [_load(_find(path, request), origin, request)]


def load_reproducer(origin: str, request: Request = _AS_IT_IS) -> Reproducer:
    return load_reproducers(origin, request)[0]


def _find(path: Path, request: Request) -> _Found:
    refuse_a_context(path)
    if path.is_dir():
        if description := find_file(path, DESCRIPTION):
            return _Found(load_toml(description, ReproTable), path, description.name, path.name)
        if request.options.command:
            return _Found(ReproTable(), path, "", path.name)
        raise UsageError(
            f"{path} has no {DESCRIPTION}; name a source file or testlist, or a script;"
            " or say what to run there with --command; or see `mpi-matrix new`"
        )
    if request.options.command:
        raise UsageError(f"--command runs in a folder, and {path.name} is a file; name its folder")
    name = without_txt(path.name) if is_renamed_source(path.name) else path.name
    stem = Path(without_txt(name) or name).stem
    return _Found(ReproTable.model_construct(source=name), path.parent, path.name, stem, True)


def _in_archive(contents: Contents, member: str, request: Request) -> _Found:
    refuse_a_context(contents.top / member)
    chosen = contents.to_load(member, bool(request.options.command))
    refuse_a_context(chosen)
    if request.options.command or not contents.is_among_others(chosen):
        found = _find(chosen, request)
        return replace(found, is_bare=False) if is_shell_script(chosen) else found
    keys = contents.keys_for(chosen)
    table = ReproTable.model_construct(None, **keys)
    return _Found(table, contents.top, DESCRIPTION, "", inferred=toml_of(keys))


def _load(found: _Found, origin: str, request: Request) -> Reproducer:
    try:
        return _reproducer(found, origin, request)
    except UsageError as error:
        if found.entry.lower() != DESCRIPTION or found.inferred:
            raise
        raise UsageError(f"{found.folder / found.entry}: {error}") from None


def _reproducer(found: _Found, origin: str, request: Request) -> Reproducer:
    table, home = found.table, real_path(found.folder)
    renamed = _renamed(found, home)
    variants = _variants(found, home, request.options.command)
    texts = {
        name: read_bytes(renamed.get(home / name, home / name))
        for name in (each.source for each in variants.values() if each.source)
    }
    is_script = _is_script(table, [home / name for name in texts])
    are_tests = bool(texts) and not table.build
    are_tests = are_tests and all(python_tests.only_defines_tests(*each) for each in texts.items())
    exclude = [*table.options.exclude, *request.options.exclude]
    is_bare_program = found.is_bare and not is_script
    gatherer = Gatherer(home, is_bare_program, is_script, exclude)
    gatherer.walker.renamed = renamed
    if found.entry.lower() == DESCRIPTION and not found.inferred:
        gatherer.walker.require(home / found.entry)
    stdin = _take_stdin(table.options.stdin, gatherer) if table.options.stdin else ""
    further = _take_listed(table, gatherer)
    if is_script:
        texts = {name: runnable(content) for name, content in texts.items()}
        _take_for_scripts(texts, variants, found.is_bare, gatherer)
    else:
        sources = [*(home / name for name in texts), *further]
        _take_for_programs(sources, variants, table.build, request, gatherer)
    for name in texts if are_tests else ():
        python_tests.take_what_pytest_reads(home / name, gatherer)
    for variant in variants.values():
        words = [*variant.args, *variant.variables.values(), *table.options.launcher_args]
        gatherer.take_mentioned(mentions_in_arguments(words))
    gatherer.take_from_command_line([*map(mentions_in_shell, request.commands)], request.words)
    gatherer.note_neighbours()

    root, tree = gatherer.root, gatherer.tree(normalizes=is_script or are_tests)
    for name, variant in variants.items():
        source = os.path.relpath(home / variant.source, root) if variant.source else ""
        variants[name] = replace(variant, source=source)
    first = next(iter(variants.values()))
    beside = "" if is_script else os.path.dirname(first.source)
    tree, data = _with_data(tree, _names([*gatherer.data], root), beside)
    entry = first.source if found.is_bare else found.entry
    reproducer = replace(
        reproducer_of(table, plain_name(found.name), origin, tree, variants),
        entry=entry,
        sources=tuple(
            n for n in _names(further, root) if all(v.source != n for v in variants.values())
        ),
        data=data,
        stdin=stdin,
        flag_paths=gatherer.flag_paths(),
        loaded_with=request.options,
    )
    if is_script:
        return _as_script(reproducer, texts)
    if are_tests:
        return _as_tests(reproducer, is_inferred=found.is_bare or bool(found.inferred))
    if found.inferred:
        return replace(reproducer, files=tree.with_files({DESCRIPTION: Entry(found.inferred)}))
    return reproducer


def _renamed(found: _Found, home: Path) -> dict[Path, Path]:
    """A file that was attached as .txt knows those attached with it by their own names."""
    names = {}
    if is_renamed_source(found.entry) or is_renamed_script(found.entry):
        names = names_before_txt(home, sorted(os.listdir(home)))
    if is_renamed_source(found.entry):
        names[without_txt(found.entry)] = found.entry
    return {home / before: real_path(home / name) for before, name in names.items()}


def _variants(found: _Found, home: Path, given_command: str) -> dict[str, Variant]:
    table = found.table
    owns = table.variant or {"": VariantTable()}
    keys = table.model_fields_set.union(*(each.model_fields_set for each in owns.values()))
    if "source" in keys and "command" in keys:
        raise UsageError("`command` and `source` do not go together; keep one")
    if "source" in keys and given_command:
        raise UsageError("its `source` and --command do not go together; take `source` out")
    variants = {}
    for name, own in owns.items():
        source, command = own.source or table.source, own.command or table.options.command
        if source is None and not (command or given_command):
            raise UsageError("source is missing; name a file with it, or give a `command`")
        if source is not None and found.entry.lower() == DESCRIPTION:
            source = _source_name(home, source)
        args = (table.options.args or ()) if own.args is None else own.args
        cflags = (*table.options.cflags, *own.cflags)
        variants[name] = Variant(source or "", tuple(args), table.vars | own.vars, cflags, command)
    return variants


def _is_script(table: ReproTable, sources: list[Path]) -> bool:
    """Return whether the table describes scripts or commands. Refuse the keys of the other kind."""
    keys = table.model_fields_set.union(*(v.model_fields_set for v in table.variant.values()))
    scripts = [is_shell_script(source) for source in sources]
    if all(scripts):
        for key in sorted(keys & {"sources", "build", "cflags", "data"}):
            raise UsageError(
                f"`{key}` does nothing for a script or a command, which gets the whole folder"
                " and compiles by itself"
            )
        return True
    if any(scripts):
        raise UsageError("the variants' sources must be all scripts, or all programs")
    for key in sorted(keys & {"junit", "command_timeout"}):
        raise UsageError(f"`{key}` is for a script or a `command`, and the source is a program")
    return False


def _take_stdin(written: str, gatherer: Gatherer) -> str:
    """Take the file that `stdin` names, and return its name."""
    found = [path for path in gatherer.take_listed([written]) if path in gatherer.walker.files]
    if len(found) != 1 or (gatherer.home / written).is_dir():
        raise UsageError(f"stdin takes one file, and {written!r} is not one")
    return str(found[0].relative_to(gatherer.home))


def _take_listed(table: ReproTable, gatherer: Gatherer) -> list[Path]:
    """Take what `sources`, `files` and `data` name. Return the further sources."""
    further = gatherer.take_listed(table.sources)
    gatherer.take_listed(table.files)
    gatherer.data |= dict.fromkeys(gatherer.take_listed(table.data))
    links = [path for path in further if path.is_symlink() and path.is_file()]
    targets = set(map(real_path, links))
    return [path for path in further if path.is_file() and path not in targets]


def _take_for_scripts(
    texts: dict[str, bytes], variants: dict[str, Variant], is_bare: bool, gatherer: Gatherer
) -> None:
    for name in texts:
        gatherer.walker.require(gatherer.home / name)
    if not is_bare:
        gatherer.take_folder()
    for text in {*map(decode, texts.values()), *(each.command for each in variants.values())}:
        gatherer.take_mentioned(mentions_in_shell(text))


def _take_for_programs(
    sources: list[Path],
    variants: dict[str, Variant],
    build: str,
    request: Request,
    gatherer: Gatherer,
) -> None:
    for variant in variants.values():
        for added in request.flag_sets:
            gatherer.take_flags((*variant.cflags, *added))
    for source in sources:
        gatherer.take_source(source)
    if build:
        gatherer.take_mentioned(mentions_in_shell(build), names_data=False)


def _with_data(tree: Tree, taken: Sequence[str], beside: str) -> tuple[Tree, tuple[str, ...]]:
    """Return the working folder's files. One that lay `beside` the source is also at its top."""
    data = [name for name in taken if name in tree]
    copies = {
        short: tree.entries[name]
        for name in data
        if beside
        and name.startswith(f"{beside}/")
        and tree.entries[name].is_file
        and not known_suffix(name.removesuffix(".py"))
        and (short := name.removeprefix(f"{beside}/")).partition("/")[0] not in tree.entries
    }
    extras = [short for short in copies if f"{beside}/{short}" in tree.extras]
    return replace(tree.with_files(copies), extras=(*tree.extras, *extras)), (*data, *copies)


def _as_script(described: Reproducer, texts: dict[str, bytes]) -> Reproducer:
    tree = described.files.with_files(texts)
    variants = {
        name: replace(each, command=command_for(each.source, texts[each.source]))
        if each.source
        else each
        for name, each in described.variants.items()
    }
    return replace(
        described,
        files=tree.with_files({name: executable(tree.entries[name]) for name in texts}),
        variants=variants,
        command=next(iter(variants.values())).command or described.loaded_with.command,
        data=(),
    )


def _as_tests(described: Reproducer, is_inferred: bool) -> Reproducer:
    """Make a command of pytest or unittest files, which would test nothing as a program."""
    variants = {
        name: replace(each, source="", command=python_tests.command_for_tests(each.source))
        for name, each in described.variants.items()
    }
    command, tree = next(iter(variants.values())).command, described.files
    has_pytest = any(
        re.match(r"(python3-)?pytest(?![\w.-])", each, re.IGNORECASE)
        for each in (*described.pip, *described.conda, *described.apt)
    )
    pip = described.pip if has_pytest else (*described.pip, python_tests.PYTEST)
    if is_inferred:
        text = toml_of({"command": command, "junit": python_tests.JUNIT, "pip": pip[-1]})
        tree = tree.with_files({DESCRIPTION: Entry(text)})
    return replace(
        described,
        entry=DESCRIPTION if is_inferred else described.entry,
        files=tree,
        variants=variants,
        command=command,
        junit=python_tests.JUNIT,
        pip=pip,
        data=(),
    )


def _names(paths: Sequence[Path], root: Path) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(path.relative_to(root)) for path in paths))


def _source_name(folder: Path, written: str) -> str:
    name = os.path.normpath(written.strip().replace("\\", "/"))
    found = find_file(folder, name) if stays_in(folder, name) else None
    if found and found.is_dir():
        raise UsageError(f"the source {written!r} is a folder; name the file with the main program")
    if found:
        name = str(found.relative_to(folder))
        if stays_in(folder, name):
            return str(real_path(found.parent).relative_to(folder) / found.name)
    if found or not stays_in(folder, name):
        raise UsageError(f"the source {written!r} lies outside the reproducer's folder")
    raise unknown("source file", written, os.listdir(folder))
