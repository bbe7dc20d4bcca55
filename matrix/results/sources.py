"""The copies of reproducers and inputs that a results folder keeps.

A reproducer's is a tar file and a description. The files of a small one also lie there plainly, for
people to read. Tools that carry a folder drop their modes, times and links, so these are never read
back.
"""

import base64
import json
import os
import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath

from matrix.core.adapters import adapter_for
from matrix.core.errors import UsageError
from matrix.core.files import write_atomically
from matrix.core.model.cell import Input, StoredInput
from matrix.core.model.digest import digest
from matrix.core.model.reproducer import DESCRIPTION, Reproducer, Variant, known_suffix
from matrix.core.model.result import Result, StoredSource
from matrix.core.model.tree import Entry, Tree, Why, checked_tree, read_tar
from matrix.core.paths import scratch_folder
from matrix.core.protocol.archive import FileAttributes
from matrix.inputs.files import compiled_name, decode
from matrix.results.document import FILE_NAME
from matrix.results.folder import PROJECTS, ResultsFolder, ResultsWriter

_MOST_PLAIN_FILES, _MOST_PLAIN_BYTES = 200, 16 * 1024 * 1024
_HIDDEN_OR_UNPORTABLE = re.compile(r'(^|/)\.|[":<>|*?\r\n]')
_LARGEST_SHOWN_BYTES = 1024 * 1024


def store_source(reproducer: Reproducer, folder: ResultsWriter) -> StoredSource:
    """Put a copy of the reproducer into the folder, unless it is there, and describe it."""
    tree, copy = reproducer.files, f"sources/{reproducer.digest}"
    archive = store_tree(tree, folder)
    source = StoredSource(
        origin=folder.stored_origin(reproducer.origin),
        digest=reproducer.digest,
        copy=f"{copy}/{reproducer.entry}",
        title=reproducer.title,
        upstream=reproducer.upstream,
        flag_paths=reproducer.flag_paths,
        project=archive if reproducer.command else "",
        loaded_with=reproducer.loaded_with,
        tree=archive,
        same_as=_earlier_digest(reproducer, folder),
        place=reproducer.place or place_of(reproducer.origin),
    )
    is_small = len(tree.entries) <= _MOST_PLAIN_FILES and tree.size <= _MOST_PLAIN_BYTES
    plain = [n for n in tree if not _HIDDEN_OR_UNPORTABLE.search(n)] if is_small else []
    for name in {reproducer.entry, *(each.source for each in reproducer.variants.values()), *plain}:
        if (
            name in tree
            and tree.entries[name].is_file
            and name not in (*tree.extras, *tree.private)
        ):
            folder.write_shared(f"{copy}/{name}", tree.entries[name].pieces(), tree.mode_of(name))
    # The names of the files that merely lay beside it are nobody else's business.
    needed = tuple(each for each in tree.left_behind if each.read_as)
    bare = replace(tree, entries={}, left_behind=needed, warnings=())
    nameless = replace(reproducer, name="", origin="", place="", files=bare)
    described = json.dumps(asdict(nameless), indent=1)
    if folder.text(_description_of(source)) != described:
        write_atomically(folder.file(_description_of(source)), described.encode(), tree.mode)
    return source


def place_of(origin: str) -> str:
    """Name the place of a file without giving its path away. A shipped reproducer has none."""
    return digest(os.path.realpath(origin), length=8) if os.path.isabs(origin) else ""


def has_moved(stored: StoredSource | StoredInput, folder: ResultsFolder) -> bool:
    """Return whether the stored origin now leads to another place, as in a downloaded folder."""
    return bool(stored.place) and stored.place != place_of(folder.live_origin(stored.origin))


def store_tree(tree: Tree, folder: ResultsWriter) -> str:
    return folder.write_shared(f"{PROJECTS}/{tree.digest}.tar", tree.tar(), tree.mode)


def store_input(given: Input, folder: ResultsWriter) -> StoredInput:
    copy = folder.write_shared(_input_name(given.content), [given.content], given.mode)
    return StoredInput(
        folder.stored_origin(given.origin), copy, given.place or place_of(given.origin)
    )


def stored_reproducer(
    source: StoredSource, folder: ResultsFolder, load: Callable[[str], Reproducer]
) -> Reproducer:
    """Return the reproducer as it ran. `load` reads a path, if no description was stored."""
    origin, name = folder.live_origin(source.origin), PurePosixPath(source.copy).stem
    if not source.tree:
        return replace(_of_earlier_release(source, folder, load), name=name, origin=origin)
    entries = stored_tree(source, folder).entries
    with _reading(source, folder):
        described = json.loads(folder.content(_description_of(source)))
        stored = adapter_for(Reproducer).validate_python(described)
        stored = replace(stored, files=replace(stored.files, entries=entries))
        _check_digest(stored.digest, source, folder)
        named = [*stored.sources, *stored.data, *(v.source for v in stored.variants.values())]
        if not stored.variants or not {*named, stored.stdin} <= {"", *stored.files}:
            raise ValueError("its description names a file that it lacks")
    return replace(stored, name=name, origin=origin, place=source.place)


def stored_tree(source: StoredSource, folder: ResultsFolder, hashes: bool = True) -> Tree:
    """The folder may be somebody else's, so every name is checked."""
    with _reading(source, folder):
        if not source.archive:
            return _plain_copy(source, folder)[0]
        tree = read_tar(folder.file(source.archive).absolute(), hashes)
    if hashes and tree.digest != PurePosixPath(source.archive).stem:
        _check_digest("", source, folder)
    return tree


def stored_input(stored: StoredInput, folder: ResultsFolder) -> Input:
    """Return the input as it was when the cell ran."""
    path = folder.file(stored.copy)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the stored {path}: {error.strerror}") from None
    if _input_name(content) != stored.copy:
        raise UsageError(f"the copy of the input in {path} has been changed since the run")
    return Input(folder.live_origin(stored.origin), content, path.stat().st_mode, stored.place)


class SourceTexts:
    """Reads stored sources by the bare names that stacks and findings give them, each once."""

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder = folder
        self._entries: dict[str, dict[str, list[Entry]]] = {}  # by digest, and then by bare name
        self._decoded = cache(lambda entry: decode(b"".join(entry.pieces())))

    def names(self, result: Result) -> list[str]:
        """Return the names, without folders, that just one file of the reproducer has."""
        return [name for name, entries in self._listing(result.source).items() if len(entries) == 1]

    def text(self, result: Result, name: str) -> str:
        """Return nothing for a file that is unknown, ambiguous or too large.

        Nor is there any for one that some reader of the results may not read, since a page in the
        folder would show it to them.
        """
        # A main file with an odd name is compiled under a plain one.
        renamed = (each for each in self.names(result) if compiled_name(each) == name)
        return self._text(result.source, name) or self._text(result.source, next(renamed, ""))

    def _text(self, source: StoredSource, name: str) -> str:
        entries = self._listing(source).get(name, [])
        return self._decoded(entries[0]) if len(entries) == 1 else ""

    def _listing(self, source: StoredSource) -> dict[str, list[Entry]]:
        if source.digest not in self._entries:
            found = self._entries[source.digest] = {}
            with suppress(UsageError):
                tree = stored_tree(source, self._folder, hashes=False)
                file = self._folder.file(FILE_NAME)
                readers = file.stat().st_mode & 0o044 if file.exists() else 0o044
                for name, entry in tree.entries.items():
                    is_text = entry.is_file and entry.size <= _LARGEST_SHOWN_BYTES
                    if is_text and not readers & ~tree.mode_of(name):
                        found.setdefault(os.path.basename(name), []).append(entry)
        return self._entries[source.digest]


def _input_name(content: bytes) -> str:
    return f"inputs/{digest(content)}"


def _description_of(source: StoredSource) -> str:
    # The digest covers the names of the reproducer's own files, so none of them has this one.
    key = digest(source.copy, source.tree, source.flag_paths, asdict(source.loaded_with), length=8)
    return f"sources/{source.digest}/reproducer-{key}.json"


def _check_digest(found: str, source: StoredSource, folder: ResultsFolder) -> None:
    if found != source.digest:
        copy = folder.file(source.archive or source.copy).absolute()
        raise UsageError(f"the copy of the source in {copy.parent} has been changed since the run")


@contextmanager
def _reading(source: StoredSource, folder: ResultsFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read the stored {error.filename}: {error.strerror}") from None
    except (ValueError, RecursionError, tarfile.TarError) as error:
        copy, cause = folder.path / (source.archive or source.copy), str(error).partition("\n")[0]
        raise UsageError(f"the stored copy {copy} is damaged: {cause}") from None


# The rest reads the copies of releases 0.1.0 and 0.2.0, which stored no description.


@dataclass(frozen=True)
class _Manifest:
    """What release 0.2.0 stored beside the plain files, which were a program's only copy."""

    attributes: dict[str, FileAttributes]
    hidden: dict[str, str] = field(default_factory=dict)  # contents, in base64
    data: tuple[str, ...] = ()


def _earlier_digest(reproducer: Reproducer, folder: ResultsWriter) -> str:
    """Return the digest under which an earlier release stored these files, among others."""
    for source in folder.earlier_sources[reproducer.name].values():
        tree = reproducer.files.without(reproducer.files.extras)
        # What was built elsewhere may have decided the earlier verdicts.
        left = {each.name for each in tree.left_behind if each.why is not Why.PREBUILT}
        left |= {*reproducer.files.extras}
        with suppress(UsageError):
            old = stored_tree(source, folder).without(left)
            old = old.without(name for name in old if name not in tree and "/." in f"/{name}")
            if source.digest != reproducer.digest and _contents(old) == _contents(tree):
                return source.digest
    return ""


def _contents(tree: Tree) -> dict[str, tuple[str, str]]:
    return {name: (tree.entries[name].sha256, tree.entries[name].attributes.link) for name in tree}


def _of_earlier_release(
    source: StoredSource, folder: ResultsFolder, load: Callable[[str], Reproducer]
) -> Reproducer:
    entry = source.copy.split("/", 2)[2]
    with _reading(source, folder):
        plain, data = _plain_copy(source, folder)
    stored = Reproducer("", "", entry, plain, {"": Variant(entry)})
    if source.project:
        tree = stored_tree(source, folder)
        described = dict(plain) if entry.lower() == DESCRIPTION else {}
        _check_digest(digest(tree.digest, entry, described), source, folder)
        tree = tree.with_files({name: plain.entries[name] for name in plain if name not in tree})
    else:
        _check_digest(stored.digest, source, folder)
        tree = plain
    if not known_suffix(entry):
        with scratch_folder() as scratch:
            top = scratch / "two/up/copy"
            top.mkdir(parents=True)
            tree.write_to(top)
            stored = load(str(top if entry.lower() in (DESCRIPTION, "") else top / entry))
        tree = replace(tree, private=tuple(name for name in tree if name not in stored.files))
    return replace(stored, files=tree, data=data, flag_paths=source.flag_paths)


def _plain_copy(source: StoredSource, folder: ResultsFolder) -> tuple[Tree, tuple[str, ...]]:
    """Return the plain files, and those of them that are data."""
    top, content, entry = source.copy.split("/", 2)
    copy = folder.file(f"{top}/{content}")
    listing = copy / f"files-{digest(source.digest, entry, length=8)}.json"
    if listing.exists():
        manifest = adapter_for(_Manifest).validate_python(json.loads(listing.read_bytes()))
    else:  # release 0.1.0 kept nothing but contents
        paths = (path for path in sorted(copy.rglob("*")) if _is_a_copy(path))
        manifest = _Manifest({str(path.relative_to(copy)): FileAttributes() for path in paths})
    tree = checked_tree({name: Entry(b"", each) for name, each in manifest.attributes.items()})
    contents = {
        name: base64.b64decode(manifest.hidden[name])
        if name in manifest.hidden
        else folder.content(f"{top}/{content}/{name}")
        for name in tree
        if tree.entries[name].is_file
    }
    return tree.with_files(contents), manifest.data


def _is_a_copy(path: Path) -> bool:
    """A later run of the same source adds its description to the folder."""
    return path.is_file() and not re.fullmatch(r"reproducer-[0-9a-f]{8}\.json", path.name)
