"""Reads from a reproducer's shell text what the runner cannot see of its launches."""

import glob
import os
import re
from collections.abc import Iterator, Mapping

from tree_sitter import Node

from matrix.core.protocol.job import ShellFacts
from matrix.core.protocol.launcher_line import is_a_launch
from matrix.inputs.shell import nodes_of, parse, text_of, words_of

_STARTS_OTHERS = ("bash", "sh", "source", ".", "eval", "make", "ctest", "xargs")
_ALWAYS = {"while": ("true", ":", "[ 1 ]", "[ true ]", "((1))", "(( 1 ))"), "until": ("false",)}
_EXPANSION = re.compile(r"\$\{[^}]*\}|\$\([^)]*\)|\$[\w@*]+")
_COMPILER = re.compile(r"mpi(cc|cxx|c\+\+|f\w+)|g?cc|[gc]\+\+|gfortran|\$.*(CC|CXX|FC)\}?")


def shell_facts(name: str, text: str, other_scripts: Mapping[str, str]) -> ShellFacts:
    """`name` is what the shell calls the first text in its complaints."""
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
