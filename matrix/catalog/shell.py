"""Reads shell text with a real grammar. Nothing here runs it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from tree_sitter import Language, Node, Parser


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]  # unquoted. One that is known only when the script runs is as written
    line: int  # from 1


def parse(text: str) -> Node:
    return Parser(_bash()).parse(text.encode(errors="replace")).root_node


def nodes_of(root: Node, *kinds: str) -> Iterator[Node]:
    """Yield the nodes of these kinds, in the order of the text."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node.type in kinds:
            yield node
        waiting += reversed(node.children)


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def commands_in(text: str) -> list[Command]:
    """Return every simple command, whether or not a run would come to it."""
    commands = []
    for node in nodes_of(parse(text), "command"):
        words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        commands.append(Command(tuple(map(_unquoted, words)), node.start_point.row + 1))
    return commands


def _unquoted(word: Node) -> str:
    try:
        return " ".join(shlex.split(text_of(word)))
    except ValueError:
        return text_of(word)


@cache
def _bash() -> Language:
    import tree_sitter_bash

    return Language(tree_sitter_bash.language())
