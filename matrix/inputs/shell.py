"""Reads shell text with a real grammar. Nothing here runs it."""

import shlex
from collections.abc import Iterator
from functools import cache

from tree_sitter import Language, Node, Parser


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


def commands_in(text: str) -> list[tuple[str, ...]]:
    """Return the words of every simple command, whether or not a run would come to it."""
    return [words_of(command) for command in nodes_of(parse(text), "command")]


def words_of(command: Node) -> tuple[str, ...]:
    """Return them unquoted. One that is known only when the script runs is as written."""
    words = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    return tuple(map(_unquoted, words))


def _unquoted(word: Node) -> str:
    try:
        return " ".join(shlex.split(text_of(word)))
    except ValueError:
        return text_of(word)


@cache
def _bash() -> Language:
    import tree_sitter_bash

    return Language(tree_sitter_bash.language())
