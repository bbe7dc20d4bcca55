"""Foresees a script's launches from its text. Nothing is run."""

import getopt
import glob
import itertools
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from tree_sitter import Node

from matrix.core.protocol.batch import (
    SUBMITTERS,
    directives_in,
    read_submission,
    schedulers_used_in,
)
from matrix.core.protocol.job import ShellFacts
from matrix.core.protocol.launcher_line import LAUNCHER_NAMES, is_a_launch
from matrix.core.protocol.shebang import BOURNE_SHELLS
from matrix.inputs.shell import UNKNOWN, nodes_of, parse, text_of, words_of

_SHELLS = (*BOURNE_SHELLS, "csh", "tcsh", "source", ".")
_STARTS_OTHERS = (*_SHELLS, "eval", "make", "ctest", "xargs")
_ALWAYS = {"while": ("true", ":", "[ 1 ]", "[ true ]", "((1))", "(( 1 ))"), "until": ("false",)}
_EXPANSION = re.compile(r"\$\{[^}]*\}|\$\([^)]*\)|\$[\w@*]+")
_COMPILER = re.compile(
    r"(.*/)?(mpi(cc|CC|cxx|c\+\+|[fgi]\w+)(\.\w+)?|g?cc|CC|ftn|[gc]\+\+|gfortran)|\$.*(CC|CXX|FC)\}?"
)
_MOST_STEPS, _MOST_VALUES, _LONGEST_TEXT, _DEEPEST = 20_000, 4096, 2**16, 100
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda left, right: left // (right or 1),
}
_GIVEN = {"HOSTNAME": "localhost", "PWD": "."}


def shell_facts(name: str, text: str, other_scripts: Mapping[str, str]) -> ShellFacts:
    """Return what the runner cannot see of the launches. The shell's errors call `text` `name`."""
    root = parse(text)
    names = (node.child_by_field_name("name") for node in nodes_of(root, "function_definition"))
    functions = {text_of(name) for name in names if name}

    def may_launch(statement: Node) -> bool:
        return any(_may_launch(each, functions) for each in nodes_of(statement, "command"))

    background = (node.prev_sibling for node in nodes_of(root, "&"))
    loops = nodes_of(root, "while_statement", "c_style_for_statement")
    facts = ShellFacts(
        needs={},
        guarded_programs=[],
        launches_in_the_background=any(may_launch(each) for each in background if each),
        has_an_endless_loop=any(_is_endless(loop) and may_launch(loop) for loop in loops),
    )
    scripts = {path: parse(each) for path, each in other_scripts.items()} | {name: root}
    for path, script in scripts.items():
        for command in nodes_of(script, "command"):
            if is_a_launch(words_of(command)):
                _add_launch(facts, os.path.basename(path), command)
    return facts


def _add_launch(facts: ShellFacts, script: str, command: Node) -> None:
    needed, whole = [_pattern_of(words_of(command)[0])], command
    while whole.parent and whole.parent.type in ("list", "pipeline", "redirected_statement"):
        whole = whole.parent
    # The grammar gives the whole of `a && b < file` the redirection, which is only b's.
    redirects = nodes_of(whole, "file_redirect")
    needed += [_pattern_of(text_of(each.children[-1])) for each in redirects]
    for words in _guards_of(command, whole):
        if words[0] == "cd":
            needed += [f"cd: {_pattern_of(word)}" for word in words[1:]]
        elif _COMPILER.fullmatch(words[0]):
            output = words[words.index("-o") + 1] if "-o" in words[:-1] else "a.out"
            facts["guarded_programs"].append(_pattern_of(os.path.basename(output)))
    for row in range(whole.start_point.row, whole.end_point.row + 1):
        facts["needs"].setdefault(f"{script}:{row + 1}", []).extend(needed)


def _guards_of(launch: Node, chain: Node) -> Iterator[tuple[str, ...]]:
    """Yield the steps that `&&` puts before a launch, unless the script expects them to fail."""
    tests = chain.parent.children_by_field_name("condition") if chain.parent else []
    if chain not in tests and not any(nodes_of(chain, "||")):
        steps = (each for each in nodes_of(chain, "command") if each.end_byte <= launch.start_byte)
        yield from filter(None, map(words_of, steps))


def _pattern_of(word: str) -> str:
    return "*".join(map(glob.escape, _EXPANSION.split(re.sub("[\"']", "", word))))


def _may_launch(command: Node, functions: set[str]) -> bool:
    words = words_of(command)
    name = next((word for word in words if word not in ("time", "exec", "nohup")), "")
    is_unknown = "/" in name or "$" in name or name.startswith("python")
    return is_unknown or name in (*functions, *_STARTS_OTHERS) or is_a_launch(words)


def _is_endless(loop: Node) -> bool:
    condition = [each for each in loop.children_by_field_name("condition") if each.is_named]
    return not condition or text_of(condition[-1]) in _ALWAYS.get(loop.children[0].type, ())


@dataclass(frozen=True)
class ForeseenLaunch:
    words: tuple[str, ...]  # from the launcher's name on
    variables: dict[str, str]
    folder: str
    written: dict[str, str]  # the files that the script has written by then


@dataclass(frozen=True)
class Loaded:
    module: str  # or a package of Spack's
    place: str  # the script and the line that load it


@dataclass
class DryRun:
    """Follows a command as far as its text tells, and takes every branch.

    A launch that this misses or misreads is still placed rightly, or refused, when the script comes
    to it: all that rests on a dry run is the cell's defaults.
    """

    read: Callable[[str], str]  # returns the text of one of the project's files, or nothing
    variables: dict[str, str]
    launches: list[ForeseenLaunch] = field(default_factory=list)
    header: list[str] = field(default_factory=list)  # the comments before a batch script's commands
    schedulers: set[str] = field(default_factory=set)  # whose commands or variables it uses
    loaded: list[Loaded] = field(default_factory=list)
    _in_use: int = 0  # so many of those have served a launch, and count though they are unloaded
    _script: str = ""
    _written: dict[str, str] = field(default_factory=dict)
    _functions: dict[str, Node] = field(default_factory=dict)
    _input: str = ""  # of the command in hand
    _folder: str = ""
    _steps: int = 0
    _depth: int = 0

    def follow(self, text: str) -> str:
        self.header += directives_in(text)
        self.schedulers.update(schedulers_used_in(text))
        return self._run(parse(text))

    def _run(self, node: Node) -> str:
        """Return what the statement prints."""
        self._steps += 1
        if self._steps > _MOST_STEPS or self._depth > _DEEPEST:
            return UNKNOWN
        self._depth += 1
        match node.type:
            case "command":
                printed = self._command(node)
            case "redirected_statement":
                printed = self._redirected(node)
            case "variable_assignment":
                self.variables |= self._assigned(node)
                printed = ""
            case "for_statement":
                values = self._words(node.children_by_field_name("value"))
                printed = self._loop(node, node.children_by_field_name("variable"), values)
            case "c_style_for_statement":
                printed = self._counted_loop(node)
            case "function_definition":
                self._functions[text_of(node.named_children[0])] = node.named_children[-1]
                printed = ""
            case "subshell":
                folder = self._folder
                printed, self._folder = "".join(map(self._run, node.named_children)), folder
            case "pipeline":
                for stage in node.named_children:
                    self._input = self._run(stage)
                printed, self._input = self._input, ""
            case _:
                printed = "".join(map(self._run, node.named_children))
        self._depth -= 1
        return printed[:_LONGEST_TEXT]

    def _assigned(self, node: Node) -> dict[str, str]:
        name = text_of(node.children[0])
        value = "".join(map(self._value, node.children_by_field_name("value")))
        before = self.variables.get(name, "") if node.children[1].type == "+=" else ""
        return {name: (before + value)[:_LONGEST_TEXT]}

    def _loop(self, node: Node, names: list[Node], values: list[str]) -> str:
        printed = ""
        for value in values[:_MOST_VALUES] or [UNKNOWN]:
            self.variables |= {text_of(name): value for name in names}
            printed += "".join(map(self._run, node.children_by_field_name("body")))
        return printed

    def _counted_loop(self, node: Node) -> str:
        """Only `for ((i = FIRST; i < LAST; i++))` has its values."""
        start, test, step = map(node.child_by_field_name, ("initializer", "condition", "update"))
        counts_up = step is not None and "++" in text_of(step)
        if not (counts_up and start and start.children and test and test.child_count == 3):
            return self._loop(node, [], [])
        values = _numbers(self._number(start.children[-1]), self._number(test.children[2]))
        is_short = test.children[1].type == "<"
        return self._loop(node, start.children[:1], values[:-1] if is_short else values)

    def _number(self, node: Node, depth: int = 0) -> str:
        parts = node.named_children
        if node.type in ("word", "variable_name"):
            return self.variables.get(text_of(node), UNKNOWN)
        if not node.type.endswith("_expression") or depth > _DEEPEST:
            return self._value(node)
        values = [self._number(part, depth + 1) for part in parts]
        if node.type == "parenthesized_expression":
            return values[0]
        apply = _OPERATORS.get(node.children[1].type) if len(values) == 2 else None
        return str(apply(*map(int, values))) if apply and _are_numbers(values) else UNKNOWN

    def _redirected(self, node: Node) -> str:
        bodies, printed = node.children_by_field_name("body"), ""
        # The grammar gives the whole of `a && b > file` the redirection, which is only b's.
        if bodies and bodies[0].type == "list":
            *before, last = bodies[0].named_children
            printed, bodies = "".join(map(self._run, before)), [last]
        redirects = node.children_by_field_name("redirect")
        redirects += [each for one in redirects for each in one.children_by_field_name("redirect")]
        parts = [part for each in redirects for part in each.children]
        documents = [self._spliced(part) for part in parts if part.type == "heredoc_body"]
        for arrow, *sources in (redirect.children for redirect in redirects):
            if arrow.type == "<" and sources:
                documents.append(self._content(path_in(self._folder, self._value(sources[0]))))
        self._input = "".join(documents) or self._input
        output, self._input = "".join(map(self._run, bodies)), ""
        for pipeline in (part for part in parts if part.type == "pipeline"):  # `cat <<END | tee`
            self._input = output
            output = self._run(pipeline)
        for arrow, *targets in (redirect.children for redirect in redirects):
            if arrow.type in (">", ">>", ">|") and targets:
                self._write(self._value(targets[0]), output, appends=arrow.type == ">>")
                output = ""
        return printed + output

    def _write(self, name: str, text: str, appends: bool) -> None:
        path = path_in(self._folder, name)
        self._written[path] = ((self._content(path) if appends else "") + text)[:_LONGEST_TEXT]

    def _command(self, node: Node) -> str:
        own: dict[str, str] = {}
        for child in node.named_children:
            if child.type == "variable_assignment":
                own |= self._assigned(child)
        name = [part for each in node.children_by_field_name("name") for part in each.children]
        words = self._words([*name, *node.children_by_field_name("argument")])
        match words:
            case ["echo", "-e", *rest]:
                return _unescaped(" ".join(rest)) + "\n"
            case ["echo", *rest]:
                return " ".join(rest) + "\n"
            case ["printf", pattern, *rest]:
                return _formatted(_unescaped(pattern), rest)
            case ["seq", *rest]:
                return _sequence(rest)
            case ["cat"]:
                return self._input
            case ["tee", *flags, file]:
                self._write(file, self._input, appends="-a" in flags)
            case ["cat", *names]:
                return "".join(self._content(path_in(self._folder, name)) for name in names)
            case ["hostname", *_]:
                return "localhost\n"
            case ["pwd"]:
                return ".\n"
            case ["cd", folder]:
                self._folder = path_in(self._folder, folder)
            case ["module" | "ml" | "spack" as tool, *rest]:
                line = f"{self._script}:{node.start_point.row + 1}"
                self._load(tool, rest, line if self._script else "the command")
            case [submitter, *rest] if submitter in SUBMITTERS:
                self._submit(submitter, rest, own)
            case [":" | "which" | "type"] | []:
                pass
            case ["source" | ".", *_]:
                return self._start(words, own)
            case _:
                folder, printed = self._folder, self._start(words, own)
                if words[0] not in self._functions:
                    self._folder = folder
                return printed
        return ""

    def _start(self, words: list[str], own: Mapping[str, str]) -> str:
        """The launcher may stand behind `time`, `timeout` and the like."""
        names = [os.path.basename(word) for word in words]
        launcher = next((at for at, name in enumerate(names) if name in LAUNCHER_NAMES), None)
        if launcher is not None:
            typed, variables = (names[launcher], *words[launcher + 1 :]), self.variables | dict(own)
            launch = ForeseenLaunch(typed, variables, self._folder, dict(self._written))
            self.launches.append(launch)
            self._in_use = len(self.loaded)
        elif words[0] in self._functions:
            self._take_arguments(words, own)
            return self._run(self._functions[words[0]])
        elif names[0] in _SHELLS and words[1:2] == ["-c"]:
            self.follow("".join(words[2:3]))
        elif names[0] in _SHELLS:
            self._call([word for word in words[1:] if not word.startswith("-")], own)
        elif "/" in words[0] and self._content(path_in(self._folder, words[0])).startswith("#!"):
            self._call(words, own)
        return f"{UNKNOWN}{self._steps}"

    def _call(self, words: list[str], own: Mapping[str, str]) -> None:
        if words:
            self._take_arguments(words, own)
            caller, self._script = self._script, os.path.basename(words[0])
            self.follow(self._content(path_in(self._folder, words[0])))
            self._script = caller

    def _submit(self, submitter: str, words: list[str], own: Mapping[str, str]) -> None:
        flags, command = read_submission(submitter, words)
        self.schedulers.add(SUBMITTERS[submitter])
        if not command:
            script, self._input = self._input, ""
            self.follow(script)
        elif submitter == "salloc" or command[0] == "sh":
            self._start(command, own)
        else:
            self._call(command, own)
        self.header.append(flags)  # they outrank the script's lines

    def _load(self, tool: str, words: list[str], place: str) -> None:
        verb, *names = [word for word in words if not word.startswith("-")] or [""]
        gone = [word[1:] for word in words if tool == "ml" and word.startswith("-")]
        if verb in ("purge", "reset"):
            gone, names = [each.module for each in self.loaded], []
        elif verb in ("unload", "rm", "del"):
            gone, names = names, []
        elif verb in ("swap", "switch", "sw"):
            gone, names = [name.partition("/")[0] for name in names[:1]], names[-1:]
        elif verb not in ("load", "add", "try-load"):
            is_a_module = tool == "ml" and verb not in ("av", "avail", "spider", "show", "whatis")
            names = [verb, *names] if is_a_module else []
        starts = tuple(f"{name}/" for name in gone)
        unused = self.loaded[self._in_use :]
        self.loaded[self._in_use :] = [e for e in unused if not f"{e.module}/".startswith(starts)]
        if (
            tool == "spack"
        ):  # `openmpi @4.1.6` is one package, and `^openmpi` one that another needs
            names = " ".join(names).replace(" @", "@").replace("^", " ").split()
        self.loaded += [Loaded(name, place) for name in names if UNKNOWN not in name]

    def _take_arguments(self, words: list[str], own: Mapping[str, str]) -> None:
        self.variables |= dict(own) | {str(at): word for at, word in enumerate(words)}
        self.variables |= dict.fromkeys("@*", " ".join(words[1:]))

    def _content(self, path: str) -> str:
        return self._written[path] if path in self._written else self.read(path)

    def _words(self, nodes: list[Node]) -> list[str]:
        words = []
        for node in nodes:
            parts = node.children if node.type == "concatenation" else [node]
            choices = [self._choices(part) for part in parts]
            is_quoted = any(part.type in ("string", "raw_string") for part in parts)
            for each in itertools.islice(itertools.product(*choices), _MOST_VALUES):
                is_one = is_quoted and not text_of(node).endswith(('@"', '[@]}"'))
                words += ["".join(each)] if is_one else "".join(each).split()
        return words

    def _choices(self, node: Node) -> list[str]:
        if node.type == "brace_expression":
            return _numbers(*map(text_of, node.named_children))
        return [self._value(node)]

    def _value(self, node: Node) -> str:
        text = text_of(node)
        match node.type:
            case "word" | "number" | "string_content" | "heredoc_content":
                return text
            case "raw_string":
                return text[1:-1]
            case "string":
                return self._spliced(node)[1:-1]
            case "concatenation":
                return "".join(map(self._value, node.children))
            case "array":
                return " ".join(self._words(node.named_children))
            case "command_substitution":
                return self._run(node).rstrip("\n")
            case "arithmetic_expansion":
                return "".join(map(self._number, node.named_children))
            case "simple_expansion" | "expansion":
                return self._expanded(node)
        return f"{UNKNOWN}{self._steps}"

    def _expanded(self, node: Node) -> str:
        parts = [each for each in node.children if each.type not in ("$", "${", "}")]
        name, *rest = parts or [node]
        key = text_of(name).removesuffix("[@]")
        value = self.variables.get(key, _GIVEN.get(key, ""))
        if rest and rest[0].type in (":-", ":=", "-", "="):
            return value or "".join(map(self._value, rest[1:]))
        return f"{UNKNOWN}{self._steps}" if rest else value

    def _spliced(self, node: Node) -> str:
        """Return a string or a here-document, with the values of its expansions put in."""
        content, pieces, at = node.text or b"", [], 0
        for child in node.named_children:
            pieces.append(content[at : child.start_byte - node.start_byte].decode(errors="replace"))
            pieces.append(self._value(child))
            at = child.end_byte - node.start_byte
        return "".join(pieces) + content[at:].decode(errors="replace")


def path_in(folder: str, name: str) -> str:
    """A folder that is not known, such as that of `$(dirname "$0")`, is taken for this one."""
    known = [part for part in name.split("/") if UNKNOWN not in part]
    return os.path.normpath(os.path.join(folder, "/".join(known) or name))


def _sequence(words: list[str]) -> str:
    try:
        options, bounds = getopt.getopt(words, "f:s:w")
    except getopt.GetoptError:
        return UNKNOWN
    if len(bounds) not in (1, 2):
        return UNKNOWN
    pattern, between = dict(options).get("-f", "%g"), dict(options).get("-s", "\n")
    return between.join(_formatted(pattern, [n]) for n in _numbers(*["1", *bounds][-2:])) + "\n"


def _are_numbers(words: list[str]) -> bool:
    return all(re.fullmatch("[0-9]{1,9}", word) for word in words)


def _numbers(first: str, last: str) -> list[str]:
    if not _are_numbers([first, last]):
        return [UNKNOWN]
    return [str(number) for number in range(int(first), int(last) + 1)[:_MOST_VALUES]]


def _unescaped(text: str) -> str:
    return text.replace("\\n", "\n").replace("\\t", "\t").replace("\\r", "\r")


def _formatted(pattern: str, values: list[str]) -> str:
    """As printf does, use the pattern again until the values are used up."""
    first, *others = re.split("%[0-9]*[sdg]", pattern)
    if not others:
        return pattern
    rounds = (values[at : at + len(others)] for at in range(0, len(values) or 1, len(others)))
    pairs = (itertools.zip_longest(each, others, fillvalue="") for each in rounds)
    return "".join(first + "".join(itertools.chain(*each)) for each in pairs)
