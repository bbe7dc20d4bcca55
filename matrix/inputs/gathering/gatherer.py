"""The one rule that finds a reproducer's files: take what a file that is already taken names."""

import itertools
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from matrix.core.errors import UsageError
from matrix.core.model.reproducer import SUFFIXES, Language, known_suffix, language_of
from matrix.core.model.tree import Tree, Why
from matrix.inputs import limits
from matrix.inputs.files import UTF16_MARKS, decode, folded, is_in, read_bytes, real_path
from matrix.inputs.gathering.access import FileAccessPolicy, Route
from matrix.inputs.gathering.compiler import Role, modules_of, values_of
from matrix.inputs.gathering.mentions import (
    BUILD_FILE,
    HEADER,
    made_by_launches,
    mentions_in,
    mentions_in_arguments,
    mentions_in_shell,
)
from matrix.inputs.gathering.sources import Mention, Mentions, Use, joined_mention
from matrix.inputs.gathering.walker import Walker
from matrix.inputs.shell import UNKNOWN, is_shell_text

_LARGEST_DATA_TO_SEARCH = 256 * 1024
_MOST_TO_SEARCH_IN_A_PROJECT = 1024 * 1024
_MOST_LEFT = 100
_GENERATED = re.compile(r"configure|ltmain\.sh|Makefile\.in|.*\.m4")
_MAKEFILE = re.compile(r"(GNU)?makefile(\..*)?|.*\.mk", re.IGNORECASE)
_USES_MPI = re.compile(rb"(?<![a-z])mpi|srun", re.IGNORECASE)
_SUPPLIED_MODULES = re.compile(r"(p?mpi|iso_|ieee_|omp_lib).*")
_OUTPUTS = (Use.WRITE, Use.READ_BACK)
_PATTERN = re.compile(r"[\0*?]|\[.+\]")


@dataclass(frozen=True)
class _Referrer:
    """The file, command or argument that mentions something."""

    folder: Path
    words: frozenset[str] = frozenset()
    is_the_user: bool = False  # whose command line may name private files
    surely_runs: bool = True  # unlike a helper that some rule of a Makefile names
    names_data: bool = False  # which a program's working folder needs


class Gatherer:
    def __init__(
        self,
        home: Path,
        is_bare: bool = False,
        is_script: bool = False,
        exclude: Sequence[str] = (),
        own: str = os.curdir,
    ) -> None:
        """A bare file may reach the code nearby. A script obeys `.gitignore`."""
        self.home, self._is_bare, self._is_script = real_path(home), is_bare, is_script
        self._policy = FileAccessPolicy(self.home, is_bare, is_script, exclude, own)
        self.walker = Walker(self._policy)
        self.data: dict[Path, None] = {}
        self._is_whole = self._is_built = False
        self._names: set[str] = set()  # of all in the folder, once that has been taken
        self._room = _MOST_TO_SEARCH_IN_A_PROJECT
        self._unread: deque[tuple[Route, _Referrer]] = deque()
        self._read: set[tuple[Path, bool, bool]] = set()
        # A name may start from any of the bases, also from one that is found later.
        self._bases: dict[Path, None] = {}
        self._holders: defaultdict[str, list[Path]] = defaultdict(list)  # bases, by their entries
        self._seen: defaultdict[str, list[tuple[Mention, _Referrer]]] = defaultdict(list)
        self._searched: set[Path] = set()  # bases in which code was found
        self._flag_paths: dict[str, list[Path]] = {}
        self._read_as: dict[Path, str] = {}
        self._written: set[Path] = set()
        self._listed: set[Path] = set()  # by their own names, in `repro.toml`
        self._results: set[Path] = set()  # with these in place, make would skip a launch
        self._files_near = cache(self._find_files_near)
        self._before_options: set[Path] | None = None

    @property
    def root(self) -> Path:
        """Return the deepest folder that holds all the files. The compiler runs there."""
        return Path(os.path.commonpath([self.home, *self.walker.files, *self._searched]))

    def flag_paths(self) -> dict[str, tuple[str, ...]]:
        """Return the paths in flags that must be spelt differently from the root."""
        root, moved = self.root, {}
        for written, paths in self._flag_paths.items():
            used = [path for path in paths if any(is_in(f, [path]) for f in self.walker.files)]
            names = tuple(os.path.relpath(path, root) for path in used if is_in(path, [root]))
            if names not in ((), (os.path.normpath(written),)):
                moved[written] = names
        return moved

    def take_source(self, path: Path) -> None:
        """Take a source and all that it names."""
        if not known_suffix(path.name):
            suffixes = " ".join(dict.fromkeys(suffix.lower() for suffix in SUFFIXES))
            raise UsageError(f"{path} is not a source file that we know ({suffixes})")
        route = self.walker.require(path)
        content = read_bytes(route.real)
        if content.startswith(UTF16_MARKS):
            raise UsageError(f"{path} is UTF-16, which compilers cannot read; save it as UTF-8")
        self._add_base(route.path.parent)
        self._unread.append((route, _Referrer(self.home)))
        self._search_unread()

    def take_flags(self, cflags: Sequence[str]) -> None:
        """Take the headers, further sources, objects and libraries that compiler flags name."""
        for folder in self._places(cflags, Role.INCLUDE_FOLDER):
            self._add_base(folder)
        inputs = [*self._places(cflags, Role.INCLUDE), *self._places(cflags, Role.INPUT)]
        for folder in self._places(cflags, Role.LIBRARY_FOLDER):
            for name in values_of(cflags, Role.LIBRARY):
                # The loader asks for a shared library by a name that ends in its version.
                names = [name[1:]] if name.startswith(":") else [f"lib{name}.a", f"lib{name}.so*"]
                inputs += [path for each in names for path in self.walker.glob(folder, each)]
        for path in (path for path in inputs if real_path(path).exists() and not path.is_dir()):
            route = self.walker.locate(path)
            if why := self._policy.why_denied(route, is_named=True):
                raise _refusal(path, why)
            self.walker.take_named(route)
            self._unread.append((route, _Referrer(self.home)))
        mentioned = [Mention(name, Use.CODE) for name in values_of(cflags, Role.INCLUDE)]
        for value in (each.partition("=")[2] for each in values_of(cflags, Role.DEFINITION)):
            mentioned += [Mention(value.strip("\"'<>")), Mention(f"{value}.h", Use.CODE)]
        self.take_mentioned(Mentions(tuple(mentioned)))

    def take_folder(self) -> None:
        if not self._is_whole:
            self._is_whole = True
            walker = self.walker
            walker.sweep(Route(self.home, self.home))
            self._names = {path.name for path in (*walker.files, *walker.links, *walker.left)}

    def start_in(self, folder: Path) -> None:
        """Let names start from the folder in which a script does."""
        self._add_base(folder)

    def take_listed(self, patterns: Sequence[str]) -> list[Path]:
        self._listed |= {self.home / pattern for pattern in patterns}
        return [path for pattern in patterns for path in self.walker.take_listed(pattern)]

    def take_mentioned(self, mentions: Mentions, names_data: bool = True) -> None:
        """Take what a command, a script or a list of arguments names."""
        self._take_mentioned(mentions, _Referrer(self.home, names_data=names_data))
        self._search_unread()

    def take_from_command_line(self, commands: Sequence[str], words: Sequence[str]) -> None:
        """Take what the command line names, which may be private. Call this last."""
        self._before_options = {*self.walker.files, *self.walker.links}
        arguments = mentions_in_arguments(words)
        for mentions in (*map(mentions_in_shell, commands), arguments):
            self._take_mentioned(mentions, _Referrer(self.home, is_the_user=True, names_data=True))
        self._search_unread()
        # The user's shell is in another folder than the ranks will be.
        for word in (each.text for each in arguments.names if each.use is Use.READ):
            is_a_path = re.search("[./]", word) and os.path.isfile(word)
            if is_a_path and not os.path.lexists(self.home / word):
                path = Path(os.path.normpath(self.home / word))
                if not self._policy.is_excluded(path):
                    self.walker.left[path], self._read_as[path] = Why.OUTSIDE, path.name

    def tree(self, normalizes: bool = False) -> Tree:
        """If it `normalizes`, each script is read as Linux can run it."""
        root, walker = self.root, self.walker
        for path in self._written:
            if walker.left.get(path) is not Why.OUTPUT:
                walker.left.pop(path, None)
        for path in (self._results & walker.files.keys()) - self._listed:
            walker.drop(path, Why.PREBUILT)
            self.data.pop(path, None)
        read_as = {
            path: glob
            for path, glob in self._read_as.items()
            if walker.left.get(path) is not Why.PREBUILT
        }
        tree = walker.tree(root, normalizes, read_as)
        before = self._before_options
        if before is None or before.issuperset([*walker.files, *walker.links]):
            return tree
        own = {each for path in before for each in (path, *path.parents)}
        return replace(tree, extras=tuple(n for n in tree.entries if root / n not in own))

    def note_neighbours(self) -> None:
        """Note what else lies here, which a run may ask for by a name that it computes."""
        walker = self.walker
        tops = {path: why for path, why in walker.left.items() if path.is_dir()}
        for top, why in tops.items() if self._is_whole else [(self.home, Why.UNNAMED)]:
            for path in self._policy.nearby(top) if why is not Why.LINK else ():
                is_taken = path in walker.files or path in walker.links
                if not is_taken and not self._policy.is_excluded(path):
                    walker.left.setdefault(path, why)

    def _places(self, cflags: Sequence[str], role: Role) -> list[Path]:
        """Return the relative paths of these flags that exist. An absolute one is the cell's."""
        starts = [Path.cwd(), self.home] if self._is_bare else [self.home]
        places = []
        for written in values_of(cflags, role):
            found = [s / written for s in dict.fromkeys(starts) if os.path.lexists(s / written)]
            if role in (Role.INPUT, Role.INCLUDE):
                found = found[:1]
            if os.path.isabs(written):
                for path in (each for top in found[:1] for each in self._policy.nearby(top)):
                    self.walker.left.setdefault(path, Why.ABSOLUTE)
                continue
            self._flag_paths[written] = [Path(os.path.normpath(path)) for path in found]
            for path in self._flag_paths[written]:
                self._policy.allow(path)
            places += found
        return places

    def _search_unread(self) -> None:
        while self._unread:
            route, referrer = self._unread.popleft()
            key = route.path, referrer.surely_runs, referrer.names_data and not self._is_script
            if key not in self._read:
                self._read.add(key)
                self._search(route, referrer)

    def _search(self, route: Route, named_by: _Referrer) -> None:
        name, size = route.path.name, route.real.stat().st_size
        language, is_build_file = language_of(name), bool(BUILD_FILE.fullmatch(name))
        is_code = bool(language or HEADER.fullmatch(name))
        if size > (limits.SOURCE_BYTES if is_code or is_build_file else _LARGEST_DATA_TO_SEARCH):
            return
        content = read_bytes(route.real)
        is_compiled = is_code and language is not Language.PYTHON
        surely_runs = named_by.surely_runs or is_compiled or bool(_USES_MPI.search(content))
        if self._is_whole:  # all has been taken, so we only learn what is missing
            if not (is_build_file or (surely_runs and (is_code or is_shell_text(name, content)))):
                return
            self._room -= size
            if _GENERATED.fullmatch(name) or (self._room < 0 and not self._speaks_of_left(content)):
                return
        mentions = mentions_in(name, content)
        if mentions.pieces:
            joined = self._joined(mentions, route.path.parent)
            mentions = replace(mentions, names=(*joined, *mentions.names))
        if _MAKEFILE.fullmatch(name):
            self._results.update(
                made_by_launches(decode(content), route.path.parent, self.walker.glob)
            )
        referrer = _Referrer(
            route.path.parent,
            surely_runs=surely_runs and not is_build_file,
            names_data=not self._is_script and (is_code or named_by.names_data),
        )
        if is_build_file:
            self._add_base(route.path.parent)
        if not surely_runs and not is_build_file:
            mentions = replace(_as_words(mentions, Use.READ), runs_build_tool=False)
        if language is Language.PYTHON and named_by.names_data and not self._is_script:
            # A program starts it, so it imports from the working folder.
            mentions = _as_words(mentions, Use.CODE)
        self._take_mentioned(mentions, referrer)

    def _joined(self, mentions: Mentions, folder: Path) -> list[Mention]:
        """Return the files nearby whose names a source can put together."""
        tops = dict.fromkeys([self.home, folder if is_in(folder, [self.home]) else self.home])
        names = (name for top in tops for name in self._files_near(top, self._is_whole))
        return [*filter(None, dict.fromkeys(joined_mention(n, mentions.pieces) for n in names))]

    def _find_files_near(self, top: Path, only_left: bool) -> list[str]:
        paths = (p for p in self._policy.nearby(top) if not (only_left and p in self.walker.files))
        return [str(path.relative_to(top)) for path in paths if os.path.isfile(path)]

    def _speaks_of_left(self, content: bytes) -> bool:
        names = (path.name for path, why in self.walker.left.items() if why is not Why.PREBUILT)
        return any(os.fsencode(name) in content for name in itertools.islice(names, _MOST_LEFT))

    def _take_mentioned(self, mentions: Mentions, referrer: _Referrer) -> None:
        referrer = replace(referrer, words=mentions.words)
        self._add_base(self.home)
        if mentions.runs_build_tool and self._is_script:
            self._start_a_build(any("pytest" in each.text for each in mentions.names))
        if mentions.looks_above and self._is_bare:
            for folder in self.home.parents[:2]:
                self._add_base(folder)
        self._take_makers({m for m in mentions.modules if not _SUPPLIED_MODULES.fullmatch(m)})
        names = mentions.names
        if self._is_whole and not referrer.is_the_user:
            names = tuple(each for each in names if self._may_be_in_the_project(each))
        for mention in (each for mentioned in names for each in self._spellings(mentioned)):
            first = mention.text.partition("/")[0]
            key = "" if first == os.pardir or _PATTERN.search(first) else folded(first)
            bases = list(self._holders.get(key, ()) if key else self._bases)
            if key or not self._is_whole:
                self._seen[key].append((mention, referrer))
            else:  # a project has too many folders to try each pattern in each
                bases = [self.home]
            if referrer.folder not in bases and not (key and referrer.folder in self._bases):
                bases.insert(0, referrer.folder)
            for base in bases:
                self._resolve(mention, referrer, base)

    def _start_a_build(self, runs_pytest: bool) -> None:
        if self._is_built:
            return
        self._is_built = True
        self.take_folder()
        for path, real in sorted(self.walker.files.items(), key=lambda each: len(each[0].parts)):
            is_a_test = runs_pytest and re.fullmatch(r"test_.*\.py|conftest\.py", path.name)
            if (is_a_test or BUILD_FILE.fullmatch(path.name)) and real.is_file():
                self._unread.append((Route(path, real), _Referrer(self.home, surely_runs=False)))

    def _may_be_in_the_project(self, mention: Mention) -> bool:
        parts = mention.text.split("/")
        if _PATTERN.search(parts[-1]):
            return mention.use is not Use.WORD
        return parts[0] in ("", os.pardir) or not self._names.isdisjoint(parts)

    def _spellings(self, mention: Mention) -> Iterator[Mention]:
        """Yield the relative paths that a mention may mean."""
        text = re.sub(r"^(\./+)+", "", mention.text)
        if len(text) > limits.PATH_CHARACTERS or not text.strip("./\0"):
            return
        if os.path.isabs(text):
            self._note_absolute(Path(text), mention.use)
            return
        # What `$DIR/` stands for is not known, nor which folder a script is in when it says `../`.
        short = re.sub(r"^(\0/|\.\./)+" if self._is_script else r"^(\0/)+", "", text)
        if short != text:
            yield replace(mention, text=short)
            if UNKNOWN not in short and os.path.lexists(self.home / short):
                return
        yield replace(mention, text=text)

    def _note_absolute(self, path: Path, use: Use) -> None:
        if UNKNOWN in str(path) or use in _OUTPUTS or not os.path.isfile(path):
            return
        is_ours = self.home != self.home.parent and real_path(path).is_relative_to(self.home)
        if is_ours or use in (Use.INCLUDE, Use.CODE):
            self.walker.left[path] = Why.ABSOLUTE
        if is_ours and use is Use.READ and not self._policy.is_excluded(path):
            self._read_as[path] = path.name

    def _add_base(self, folder: Path) -> None:
        folder = Path(os.path.normpath(folder))
        if folder in self._bases:
            return
        self._bases[folder] = None
        names = []
        with suppress(OSError):
            names = list(dict.fromkeys(map(folded, self.walker.children(folder))))
        for name in names:
            self._holders[name].append(folder)
        for name in ("", *names):
            for mention, referrer in list(self._seen.get(name, ())):
                self._resolve(mention, referrer, folder)

    def _resolve(self, mention: Mention, referrer: _Referrer, base: Path) -> None:
        is_data = mention.use in (Use.READ, Use.WORD)
        # Of the folders around a reproducer, only code may be asked for without saying so.
        if is_data and not base.is_relative_to(self.home) and not mention.text.endswith(".py"):
            if os.path.isdir(base / mention.text) and UNKNOWN not in mention.text:
                self._add_base(base / mention.text)
            return
        glob = re.sub(r"[\0*]*\0[\0*]*", "*", mention.text)
        found = [base / glob] if os.path.lexists(base / glob) else self.walker.glob(base, glob)
        for path in found:
            if _fits(mention.text, os.path.relpath(path, base), referrer.words):
                self._take(path, mention, referrer, base)
                if mention.use in (Use.READ, Use.READ_BACK) and path not in self.walker.files:
                    self._note_missed(self.walker.locate(path), mention.use, os.path.basename(glob))

    def _note_missed(self, route: Route, use: Use, glob: str) -> None:
        """Note the glob by which the reproducer reads a file that stays behind."""
        near, why = self._policy.near, self.walker.left.get(route.path)
        is_meant = is_in(route.path, [self.home, near] if near.name else [self.home])
        if why and (use is Use.READ or why is Why.OUTPUT) and is_meant and route.real.is_file():
            self._read_as.setdefault(route.path, glob)

    def _take(self, path: Path, mention: Mention, referrer: _Referrer, base: Path) -> None:
        walker, use = self.walker, mention.use
        if use is Use.INCLUDE and path not in walker.files:
            real_path(path)  # refuses a loop of links
        route = Route(path, walker.files[path]) if path in walker.files else walker.locate(path)
        if not route.real.exists():
            return
        if use in _OUTPUTS:
            self._written.add(route.path)
            # Of a project's many sources, few may run.
            is_awaited = use is Use.READ_BACK and referrer.surely_runs and not self._is_whole
            if is_awaited and route.real.is_file() and not self._policy.is_excluded(route.path):
                walker.left[route.path] = Why.OUTPUT
            return
        is_swept = "*" in mention.text
        is_of_a_program = use is Use.READ and not (self._is_script or referrer.is_the_user)
        if is_swept and is_of_a_program and route.path in self._written:
            return
        is_outright = not _PATTERN.search(mention.text) or mention.text.startswith(".")
        is_named = referrer.is_the_user and use is Use.READ and is_outright
        if route.real.is_dir():
            if self.home.is_relative_to(route.real):
                return
            if mention.takes_folder and route.path.is_relative_to(self.home):
                is_named = is_named and route.path.name.startswith(".")
                taken = [] if self._is_whole and not is_named else walker.sweep(route, is_named)
                self.data |= dict.fromkeys(taken if referrer.names_data else ())
            why = self._policy.why_denied(route)
            if why is Why.HIDDEN and is_outright and self._policy.is_placeholder(route.real):
                walker.offer(route, is_named=True)
            elif not why:
                self._add_base(path)
        elif walker.offer(route, is_named, is_swept):
            if use in (Use.INCLUDE, Use.CODE):
                self._searched.add(base)
                referrer = replace(referrer, names_data=False)
            elif referrer.names_data:
                self.data |= dict.fromkeys([*(link for link, _ in route.links), route.path])
            # A compiler looks beside a link, and not beside its target.
            beside = walker.locate(path.parent).path / path.name if route.links else route.path
            self._unread.append((replace(route, path=beside), referrer))
        elif use is Use.INCLUDE and route.path in walker.left and not self._is_script:
            raise _refusal(path, walker.left[route.path])

    def _take_makers(self, modules: set[str]) -> None:
        """Take the Fortran sources that make these modules. That does not compile them."""
        for base in list(self._bases) if modules and not self._is_whole else ():
            for path in self.walker.glob(base, "*.[Ff]*"):
                if language_of(path.name) is Language.FORTRAN:
                    with suppress(UsageError):
                        content = read_bytes(self.walker.locate(path).real)
                        if modules & modules_of(path.name, content)[0]:
                            self._take(path, Mention(path.name, Use.CODE), _Referrer(base), base)


def _as_words(mentions: Mentions, use: Use) -> Mentions:
    names = (replace(each, use=Use.WORD) if each.use is use else each for each in mentions.names)
    return replace(mentions, names=tuple(names))


def _fits(text: str, name: str, words: frozenset[str]) -> bool:
    """Return whether what a name has for each unknown part is a number, or a word of the file."""
    if UNKNOWN not in text:
        return True
    pattern = "".join({UNKNOWN: "([^/]*)", "*": ".*", "?": "."}.get(c, re.escape(c)) for c in text)
    found = re.fullmatch(pattern, name)
    return bool(
        found and all(not part or part.isdigit() or part in words for part in found.groups())
    )


def _refusal(path: Path, why: Why) -> UsageError:
    return UsageError(f"{path} cannot be taken along: it {why.explanation}; {why.remedy('files')}")
