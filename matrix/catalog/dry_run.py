"""Follows a shell command as far as its text tells, to foresee its launches. Nothing is run.

Every branch is taken. A launch that this misses or misreads is still placed rightly, or refused,
when the script comes to it: all that rests on a dry run is the cell's defaults.
"""

import itertools
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tree_sitter import Node

from matrix.catalog.shell import parse, text_of
from matrix.protocol.launcher_line import LAUNCHER_NAMES

UNKNOWN = "\0"  # marks a value that only a real run has
_SHELLS = ("bash", "sh", "dash", "ksh", "zsh", "source", ".")
_MOST_STEPS, _MOST_VALUES, _LONGEST_TEXT, _DEEPEST = 20_000, 4096, 2**16, 100
_GIVEN = {"HOSTNAME": "localhost", "PWD": ".", "SLURM_SUBMIT_DIR": "."}


@dataclass(frozen=True)
class ForeseenLaunch:
    words: tuple[str, ...]  # after the launcher's name
    variables: dict[str, str]
    folder: str
    written: dict[str, str]  # the files that the script has written by then


@dataclass
class DryRun:
    """`read` returns the text of one of the project's files, or nothing."""

    read: Callable[[str], str]
    variables: dict[str, str]
    launches: list[ForeseenLaunch] = field(default_factory=list)
    header: list[str] = field(default_factory=list)  # the comments before a batch script's commands
    _written: dict[str, str] = field(default_factory=dict)
    _folder: str = ""
    _steps: int = 0
    _depth: int = 0

    def follow(self, text: str) -> str:
        root = parse(text)
        comments = itertools.takewhile(lambda node: node.type == "comment", root.named_children)
        self.header += [said for said in map(text_of, comments) if said.startswith("#SBATCH")]
        return self._run(root)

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
                printed = self._loop(node)
            case _:
                printed = "".join(map(self._run, node.named_children))
        self._depth -= 1
        return printed[:_LONGEST_TEXT]

    def _assigned(self, node: Node) -> dict[str, str]:
        name = text_of(node.children[0])
        value = "".join(map(self._value, node.children_by_field_name("value")))
        before = self.variables.get(name, "") if node.children[1].type == "+=" else ""
        return {name: (before + value)[:_LONGEST_TEXT]}

    def _loop(self, node: Node) -> str:
        values = self._words(node.children_by_field_name("value")) or [UNKNOWN]
        printed = ""
        for value in values[:_MOST_VALUES]:
            self.variables |= {text_of(n): value for n in node.children_by_field_name("variable")}
            printed += "".join(map(self._run, node.children_by_field_name("body")))
        return printed

    def _redirected(self, node: Node) -> str:
        bodies, printed = node.children_by_field_name("body"), ""
        # The grammar gives the whole of `a && b > file` the redirection, which is only b's.
        if bodies and bodies[0].type == "list":
            *before, last = bodies[0].named_children
            printed, bodies = "".join(map(self._run, before)), [last]
        redirects = node.children_by_field_name("redirect")
        redirects += [each for one in redirects for each in one.children_by_field_name("redirect")]
        parts = [part for each in redirects for part in each.children]
        output = "".join(map(self._run, bodies))
        for document in (part for part in parts if part.type == "heredoc_body"):
            if bodies and text_of(bodies[0]) == "cat":
                output = self._spliced(document)
        for redirect in redirects:
            operator, *targets = redirect.children
            if operator.type in (">", ">>", ">|") and targets:
                path = path_in(self._folder, self._value(targets[0]))
                kept = self._content(path) if operator.type == ">>" else ""
                self._written[path], output = (kept + output)[:_LONGEST_TEXT], ""
        return printed + output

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
            case ["seq", *rest] if len(rest) in (1, 2):
                return "".join(f"{n}\n" for n in _numbers(*["1", *rest][-2:]))
            case ["cat", *names] if names:
                return "".join(self._content(path_in(self._folder, name)) for name in names)
            case ["hostname", *_]:
                return "localhost\n"
            case ["pwd"]:
                return ".\n"
            case ["cd", folder]:
                self._folder = path_in(self._folder, folder)
            case [":" | "which" | "type"] | []:
                pass
            case _:
                return self._start(words, own)
        return ""

    def _start(self, words: list[str], own: Mapping[str, str]) -> str:
        """The launcher may stand behind `time`, `timeout` and the like."""
        names = [os.path.basename(word) for word in words]
        launcher = next((at for at, name in enumerate(names) if name in LAUNCHER_NAMES), None)
        if launcher is not None:
            given, variables = tuple(words[launcher + 1 :]), self.variables | dict(own)
            launch = ForeseenLaunch(given, variables, self._folder, dict(self._written))
            self.launches.append(launch)
        elif names[0] in _SHELLS:
            self._call([word for word in words[1:] if not word.startswith("-")], own)
        elif "/" in words[0] and self._content(path_in(self._folder, words[0])).startswith("#!"):
            self._call(words, own)
        return f"{UNKNOWN}{self._steps}"

    def _call(self, words: list[str], own: Mapping[str, str]) -> None:
        if words:
            self.variables |= dict(own) | {str(at): word for at, word in enumerate(words)}
            self.variables |= dict.fromkeys("@*", " ".join(words[1:]))
            self.follow(self._content(path_in(self._folder, words[0])))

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


def _numbers(first: str, last: str) -> list[str]:
    if not all(re.fullmatch("[0-9]{1,9}", each) for each in (first, last)):
        return [UNKNOWN]
    return [str(number) for number in range(int(first), int(last) + 1)[:_MOST_VALUES]]


def _unescaped(text: str) -> str:
    return text.replace("\\n", "\n").replace("\\t", "\t").replace("\\r", "\r")


def _formatted(pattern: str, values: list[str]) -> str:
    """As printf does, use the pattern again until the values are used up."""
    first, *others = re.split("%[0-9]*[sd]", pattern)
    if not others:
        return pattern
    rounds = (values[at : at + len(others)] for at in range(0, len(values) or 1, len(others)))
    pairs = (itertools.zip_longest(each, others, fillvalue="") for each in rounds)
    return "".join(first + "".join(itertools.chain(*each)) for each in pairs)
