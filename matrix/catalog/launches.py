"""Reads from a script's text what the runner cannot see of its launches while it runs."""

from collections import Counter

from tree_sitter import Node

from matrix.catalog.shell import nodes_of, parse, text_of, words_of
from matrix.protocol.job import ShellFacts
from matrix.protocol.launcher_line import is_a_launch

_STARTS_OTHERS = ("bash", "sh", "source", ".", "eval", "make", "ctest", "xargs")
_ALWAYS = {"while": ("true", ":", "[ 1 ]", "[ true ]", "((1))", "(( 1 ))"), "until": ("false",)}


def shell_facts(text: str) -> ShellFacts:
    root = parse(text)
    names = (node.child_by_field_name("name") for node in nodes_of(root, "function_definition"))
    functions = {text_of(name) for name in names if name}

    def may_launch(statement: Node) -> bool:
        return any(_may_launch(each, functions) for each in nodes_of(statement, "command"))

    background = (node.prev_sibling for node in nodes_of(root, "&"))
    loops = nodes_of(root, "while_statement", "c_style_for_statement")
    return ShellFacts(
        launch_lines=_launch_lines(root),
        launches_in_the_background=any(may_launch(each) for each in background if each),
        has_an_endless_loop=any(_is_endless(loop) and may_launch(loop) for loop in loops),
    )


def _launch_lines(root: Node) -> dict[str, list[str]]:
    commands = list(nodes_of(root, "command"))
    on_line = Counter(command.start_point.row for command in commands)
    lines = {}
    for command in commands:
        if is_a_launch(words_of(command)):
            is_redirected = command.parent and command.parent.type == "redirected_statement"
            whole = command.parent if command.parent and is_redirected else command
            words = [text_of(word) for word in nodes_of(whole, "word", "string_content")]
            for row in range(whole.start_point.row, whole.end_point.row + 1):
                lines[str(row + 1)] = words if on_line[row] > 1 else []
    return lines


def _may_launch(command: Node, functions: set[str]) -> bool:
    words = words_of(command)
    name = next((word for word in words if word not in ("time", "exec", "nohup")), "")
    is_unknown = "/" in name or "$" in name or name.startswith("python")
    return is_unknown or name in (*functions, *_STARTS_OTHERS) or is_a_launch(words)


def _is_endless(loop: Node) -> bool:
    condition = [each for each in loop.children_by_field_name("condition") if each.is_named]
    return not condition or text_of(condition[-1]) in _ALWAYS.get(loop.children[0].type, ())
