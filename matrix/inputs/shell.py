"""Reads shell scripts with a real grammar, and makes them fit to run."""

import codecs
import os
import shlex
from collections.abc import Iterator
from functools import cache

from tree_sitter import Language, Node, Parser

from matrix.core.errors import UsageError
from matrix.core.protocol.batch import (
    SUBMIT_FOLDERS,
    SUBMITTERS,
    directives_in,
    read_header,
    uses_its_log,
)
from matrix.core.protocol.shebang import INTERPRETER_LINE, interpreter_of, shell_in
from matrix.inputs.files import SHELL_SUFFIXES, UTF16_MARKS, decode, is_renamed_script

HEAD_BYTES, _HEADER_BYTES = 512, 8192
UNKNOWN = "\0"  # in a word, stands for what only a run fills in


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


def is_shell_text(name: str, content: bytes) -> bool:
    if _has_shell_suffix(name):
        return True
    head = content[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8)
    return head.lstrip().startswith(b"$ ") or shell_in(head) is not None or has_a_header(content)


def is_any_script(name: str, head: bytes) -> bool:
    """Return whether a file of a project is meant to be run, by a shell or by anything else."""
    head = head.removeprefix(codecs.BOM_UTF8)
    return _has_shell_suffix(name) or bool(INTERPRETER_LINE.match(head)) or has_a_header(head)


def normalize_script(content: bytes) -> bytes:
    """Return a script in UTF-8, with Unix line ends and no byte-order mark."""
    if content.startswith(UTF16_MARKS):
        content = decode(content).encode()
    # A self-extracting archive has a payload, in which every byte counts.
    if b"\0" in content:
        return content
    content = content.removeprefix(codecs.BOM_UTF8)
    if content.partition(b"\n")[0].endswith(b"\r"):
        content = content.replace(b"\r\n", b"\n")
    return content


def command_for(name: str, content: bytes, start: str = os.curdir) -> str:
    """Return the command that starts a runnable script, in the project's folder `start`."""
    if not content.strip():
        raise UsageError(f"the script {name} is empty")
    path = f"./{os.path.relpath(name, start)}"
    header = read_header(directives_in(content.decode(errors="replace")))
    submitter = next((each for each in SUBMITTERS if SUBMITTERS[each] == header.scheduler), "qsub")
    is_submitted = header.needs_submitting or (submitter == "sbatch" and uses_its_log(content))
    command = shlex.join([submitter, path] if is_submitted else [*interpreter_of(content), path])
    if start == os.curdir:
        return command
    folders = " ".join(f'{each}="$PWD"' for each in SUBMIT_FOLDERS[:2])
    return f"cd {shlex.quote(f'./{start}')} && {folders} {command}"


def has_a_header(content: bytes) -> bool:
    head = content[:_HEADER_BYTES].removeprefix(codecs.BOM_UTF8)
    return bool(directives_in(head.decode(errors="replace")))


def _has_shell_suffix(name: str) -> bool:
    return name.lower().endswith(SHELL_SUFFIXES) or is_renamed_script(name)
