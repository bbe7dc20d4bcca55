"""Loads a reproducer: a bare source file, a script, a folder, an archive or a shipped name."""

import itertools
import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from matrix.core.errors import UsageError, prefixed, unknown
from matrix.core.invocation import our_command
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
from matrix.inputs import python_projects, python_tests, testlist
from matrix.inputs.archives import Contents, refuse_a_context, reproducer_name, unpacked
from matrix.inputs.files import (
    decode,
    find_file,
    is_archive,
    is_renamed_source,
    plain_name,
    read_bytes,
    reading,
    real_path,
    renamed_with,
    split_member,
    without_txt,
)
from matrix.inputs.gathering.gatherer import Gatherer
from matrix.inputs.gathering.mentions import mentions_in, mentions_in_arguments, mentions_in_shell
from matrix.inputs.gathering.walker import executable
from matrix.inputs.job_folders import folders_of_job, is_project_of
from matrix.inputs.job_programs import build_before
from matrix.inputs.python_requirements import Package
from matrix.inputs.repro_toml import ReproTable, describes_scripts, reproducer_of, variants_of
from matrix.inputs.shell import command_for, is_any_script
from matrix.inputs.toml_file import load_toml, toml_of
from matrix.inputs.transcripts import Runnable, is_shell_script, runnable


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
        if real_path(path).exists():
            path = path.parent if path.name.lower() == DESCRIPTION else path
            return path.name if path.parent == SHIPPED and path.is_dir() else str(path)
        if os.sep in reference or path.suffix:
            beside = os.listdir(path.parent) if path.parent.is_dir() else []
            raise UsageError(f"{reference} does not exist: {unknown('file', path.name, beside)}")
        raise unknown("reproducer", reference, shipped.values())


@dataclass(frozen=True)
class _Found:
    """A description, whether the user wrote it or we inferred it, and the folder that it is of."""

    table: ReproTable
    folder: Path
    entry: str  # the file that the user named, if any
    name: str
    is_bare: bool = False  # it is one file, so the rest of the folder may be anything
    inferred: bytes = b""  # the description as text, if the files alone do not tell it
    start: str = os.curdir  # where in the folder a script starts
    own: str = os.curdir  # of the rest of the folder, only code may come

    @property
    def has_repro_toml(self) -> bool:
        return self.entry.lower() == DESCRIPTION and not self.inferred


def load_reproducers(origin: str, request: Request = _AS_IT_IS) -> list[Reproducer]:
    """Return the reproducers at an origin. Only a testlist has more than one."""
    with reading(origin):
        path = SHIPPED / origin
        if is_archive(str(path)):
            return [_load_archive(origin, request)]
        if testlist.names_a_list(origin) and not (path.is_dir() or request.options.command):
            return testlist.load(origin)
        return [_load(_find(path, request.options.command), origin, request)]


def load_reproducer(origin: str, request: Request = _AS_IT_IS) -> Reproducer:
    return load_reproducers(origin, request)[0]


def _find(path: Path, command: str, top: Path | None = None) -> _Found:
    refuse_a_context(path)
    if path.is_dir():
        if description := find_file(path, DESCRIPTION):
            return _Found(load_toml(description, ReproTable), path, description.name, path.name)
        if command:
            return _Found(ReproTable(), path, "", path.name)
    if not command and (tests := _python_tests_at(path)):
        return tests
    if path.is_dir():
        raise UsageError(
            f"{path} has no {DESCRIPTION}; name a source file or testlist, or a script;"
            f" or say what to run there with --command; or see `{our_command('new', '--help')}`"
        )
    if command:
        raise UsageError(f"--command runs in a folder, and {path.name} is a file; name its folder")
    name = without_txt(path.name) if is_renamed_source(path.name) else path.name
    stem = Path(without_txt(name) or name).stem
    folder = start = path.parent
    own = os.curdir
    if is_shell_script(path):
        folder, start = folders_of_job(path, top)
        own = own if top or is_project_of(path, folder) else os.path.relpath(path.parent, folder)
    entry, source = (os.path.relpath(path.parent / each, folder) for each in (path.name, name))
    table = ReproTable.model_construct(source=source)
    return _Found(table, folder, entry, stem, True, start=os.path.relpath(start, folder), own=own)


def _python_tests_at(path: Path) -> _Found | None:
    top = python_projects.top_of(path)
    if top is None:
        return None
    keys = {"command": python_projects.command_for(top, path), "junit": python_tests.JUNIT}
    table = ReproTable.model_validate(keys)
    if python_projects.is_whole(top, path):
        return _Found(table, top, "", top.name)
    name = path.name if path.is_dir() else path.stem
    return _Found(table, top, DESCRIPTION, name, inferred=toml_of(keys))


def _load_archive(origin: str, request: Request) -> Reproducer:
    """The origin stays the archive, which is unpacked anew each time."""
    archive, member = split_member(origin)
    with unpacked(archive) as contents:
        loaded = _load(_find_in_archive(contents, member, request.options.command), origin, request)
    files = loaded.files.no_more_readable_than(archive.stat().st_mode)
    return replace(loaded, name=reproducer_name(archive, member), files=files)


def _find_in_archive(contents: Contents, member: str, command: str) -> _Found:
    refuse_a_context(contents.top / member)
    if not (member or command) and (package := _package_in(contents)):
        return package
    chosen = contents.to_load(member, bool(command))
    refuse_a_context(chosen)
    if not command and chosen.is_file() and (tests := _python_tests_at(chosen)):
        return tests
    if command or not contents.is_among_others(chosen):
        found = _find(chosen, command, contents.top)
        return replace(found, is_bare=False) if is_shell_script(chosen) else found
    keys = contents.keys_for(chosen)
    table = ReproTable.model_construct(None, **keys)
    return _Found(table, contents.top, DESCRIPTION, "", inferred=toml_of(keys))


def _package_in(contents: Contents) -> _Found | None:
    """A bug report may have a package beside the one script or program that shows the bug."""
    top = contents.top
    if find_file(top, DESCRIPTION) or not Package(top).exists:
        return None
    with suppress(UsageError):
        if not (top / "PKG-INFO").exists() and contents.to_load("", False):
            return None
    return _python_tests_at(top)


def _load(found: _Found, origin: str, request: Request) -> Reproducer:
    with prefixed(found.folder / found.entry) if found.has_repro_toml else nullcontext():
        return _reproducer(found, origin, request)


def _reproducer(found: _Found, origin: str, request: Request) -> Reproducer:
    table, home = found.table, real_path(found.folder)
    renamed = renamed_with(home, found.entry)
    is_described = found.entry.lower() == DESCRIPTION
    variants = variants_of(table, home if is_described else None, request.options.command)
    texts = {
        name: read_bytes(renamed.get(home / name, home / name))
        for name in (each.source for each in variants.values() if each.source)
    }
    tests = [n for n in texts if not table.build and python_tests.only_defines_tests(n, texts[n])]
    are_tests = bool(tests) and len(tests) == len(texts)
    is_script = describes_scripts(table, [home / name for name in texts], are_tests)

    exclude = [*table.options.exclude, *request.options.exclude]
    gatherer = Gatherer(home, found.is_bare and not is_script, is_script, exclude, found.own)
    gatherer.walker.renamed = renamed
    if found.has_repro_toml:
        gatherer.walker.require(home / found.entry)
    stdin = _take_stdin(table.options.stdin, gatherer) if table.options.stdin else ""
    further = _take_listed(table, gatherer)
    if is_script:
        scripts = {name: runnable(home / name, content) for name, content in texts.items()}
        build = ""
        if found.is_bare:
            build = build_before(decode(scripts[found.entry].script), home, found.start)
            gatherer.take_mentioned(mentions_in_shell(build))
        _take_for_scripts(scripts, variants, found, gatherer)
    else:
        for variant, added in itertools.product(variants.values(), request.flag_sets):
            gatherer.take_flags((*variant.cflags, *added))
        for path in [*(home / name for name in texts), *further]:
            gatherer.take_source(path)
        if table.build:
            gatherer.take_mentioned(mentions_in_shell(table.build), names_data=False)
    for name in tests:
        python_tests.take_what_pytest_reads(home / name, gatherer)
    for variant in variants.values():
        words = [*variant.args, *variant.variables.values(), *table.options.launcher_args]
        gatherer.take_mentioned(mentions_in_arguments(words))
    gatherer.take_from_command_line(request.commands, request.words)
    gatherer.note_neighbours()

    root, tree = gatherer.root, gatherer.tree(normalizes=is_script or are_tests)
    testing = [name for name, variant in variants.items() if variant.source in tests]
    for name, variant in variants.items():
        if variant.source:
            variants[name] = replace(variant, source=os.path.relpath(home / variant.source, root))
    mains = [each.source for each in variants.values()]
    reproducer = replace(
        reproducer_of(table, plain_name(found.name), origin, tree, variants),
        entry=mains[0] if found.is_bare else found.entry,
        sources=tuple(name for name in _names(further, root) if name not in mains),
        stdin=stdin,
        flag_paths=gatherer.flag_paths(),
        loaded_with=request.options,
    )
    if is_script:
        script = _as_script(reproducer, scripts, found.start, build)
        if found.inferred:
            script = replace(
                script, files=script.files.with_files({DESCRIPTION: Entry(found.inferred)})
            )
        commands = request.commands or [each.command for each in script.variants.values()]
        return python_projects.with_requirements(script, home, commands)
    tree, data = _with_data(tree, _names(gatherer.data, root), os.path.dirname(mains[0]))
    if are_tests:
        described = python_tests.with_commands(replace(reproducer, files=tree), testing)
        return python_tests.as_command(described, not found.has_repro_toml)
    if tests:
        reproducer = python_tests.with_commands(reproducer, testing)
    if found.inferred:
        tree = tree.with_files({DESCRIPTION: Entry(found.inferred)})
    return replace(reproducer, files=tree, data=data)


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
    files = [path for path in further if path.is_file()]
    targets = {real_path(path) for path in files if path.is_symlink()}
    return [path for path in files if path not in targets]


def _take_for_scripts(
    scripts: dict[str, Runnable], variants: dict[str, Variant], found: _Found, gatherer: Gatherer
) -> None:
    for name in scripts:
        gatherer.walker.require(gatherer.home / name)
    if not found.is_bare:
        gatherer.take_folder()
    gatherer.start_in(gatherer.home / found.start)
    texts = {decode(each.script) for each in scripts.values()}
    for text in {*texts, *(each.command for each in variants.values())}:
        gatherer.take_mentioned(mentions_in_shell(text))
    for name, content in (file for each in scripts.values() for file in each.files.items()):
        gatherer.take_mentioned(mentions_in(os.path.basename(name), content))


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


def _as_script(
    described: Reproducer, scripts: dict[str, Runnable], start: str, build: str
) -> Reproducer:
    tree = described.files
    for name, script in scripts.items():
        tree = _with_script(tree, name, script)
    first = f"{build} && " if build else ""
    variants = {
        name: replace(each, command=first + command_for(each.source, tree[each.source], start))
        if each.source
        else each
        for name, each in described.variants.items()
    }
    return replace(
        described,
        files=tree,
        variants=variants,
        command=next(iter(variants.values())).command or described.loaded_with.command,
    )


def _with_script(tree: Tree, name: str, script: Runnable) -> Tree:
    """The files that a transcript shows are as old and as private as the transcript."""
    own = tree.entries[name]
    entries = {name: executable(replace(own, content=script.script))}
    for shown, content in script.files.items():
        entry = Entry(content, replace(own.attributes, mode=own.attributes.mode & 0o666))
        path = os.path.join(os.path.dirname(name), shown)
        if any(str(folder) in tree for folder in Path(path).parents):
            raise UsageError(f"{name} shows {shown}, whose folder is a file or a link here")
        entries[path] = executable(entry) if is_any_script(shown, content) else entry
    return replace(
        tree.with_files(entries),
        left_behind=tuple(each for each in tree.left_behind if each.name not in entries),
        warnings=(*tree.warnings, *script.warnings),
    )


def _names(paths: Iterable[Path], root: Path) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(path.relative_to(root)) for path in paths))
