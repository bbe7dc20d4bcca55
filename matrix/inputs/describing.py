"""Knows the commands that only describe a machine, and keeps them from deciding a verdict."""

import os
import re
from collections.abc import Iterator

from tree_sitter import Node

from matrix.core.protocol.launcher_line import is_a_launch
from matrix.core.protocol.shebang import BOURNE_SHELLS, interpreter_of
from matrix.inputs.shell import nodes_of, parse, text_of, words_of

# Each matches a whole command, from the last part of its program's name.
_DESCRIBES = re.compile(
    r"""(?x) (?:
      (?:ompi|orte|prte|pmix|ucx|ucc|fi|impi|ofed|oshmem)[_-]info | mpichversion | mpich2version
    | mpiname | mpivars | uname | arch | hostname | hostnamectl | lsb_release | sw_vers | uptime
    | ls(?:cpu|pci|mem|mod|blk|hw|topo\S*)? | ll | la | dir | tree | pwd | whoami | id | groups
    | nproc | free | df | du | quota | getconf | printenv | locale | dmesg | ps | pstree | cpuinfo
    | which | whereis | type | ldd | otool | readelf | objdump | nm | file | stat
    | readlink | realpath | ifconfig
    | hwloc-(?:ls|info) | (?:nvidia|rocm|amd|xpu)-smi | rocminfo | clinfo | ibstat(?:us)?
    | ibv_dev(?:info|ices) | ibdev2netdev | numastat | neofetch | system_profiler
    | sinfo | squeue | sacct | sstat | seff | qstat | pbsnodes | bjobs | showq | checkjob
    | git\ (?:-C\ \S+\ )?(?:log|status|describe|rev-parse|show|branch|remote|diff(?!.*--(?:ex|q)))
    | (?:python\S*\ -m\ )?(?:pip3?|uv\ pip|conda|mamba|brew|apt|yum|dnf)\ (?:list|freeze|show|info)
    | (?:module|ml)\ (?:-\S+\ )*(?:li|list|av|avail|show|spider|whatis) | spack\ (?:find|spec)
    | dpkg\ -[lLsS] | dpkg-query | rpm\ -q\w* | apt-cache | scontrol\ show | command\ -[vV]
    | numactl\ (?:-H|-s|--hardware|--show) | ip\ (?:-\S+\ )*(?:a|addr|link|route) | ldconfig\ -p
    | sysctl\ (?:-[an]|[\w.]+$)
    ) (?:\ .*)?
    | python\S*\ -c\ (?:from\ \w+\ )?import\ [\w.]+;\ ?
      print\([\w.]+\.(?:__version__|__file__|(?:get_config|get_vendor|Get_library_version)\(\))\)
    | env | ml | mount | ulimit(?:\ -\w+)* | echo\ \$(?:\?|status|LASTEXITCODE)
    | (?:cat|head|tail|e?grep|sort|uniq|wc)\ (?:.*\ )?
      (?:/(?:etc|proc|sys)/\S+|\$\{?PBS_NODEFILE\}?)
    """,
    re.DOTALL,
)
_QUESTION = re.compile(r"--?(?:version|help|show\S*|info|(?:compile|link)[_-]info)|-dumpversion|-V")
_COMPILER = re.compile(r"mpi\S+|g?cc|[gc]\+\+|clang\S*|gfortran|i(?:cc|cx|fx|fort)|ftn|CC")
_FILTERS = {
    *("grep", "egrep", "head", "tail", "sort", "uniq", "wc", "cut", "tr", "awk", "sed"),
    *("less", "more", "cat", "column", "tee"),
}
_TESTS = re.compile(
    r"[ef]?grep (?:.* )?(?:-[a-zA-Z]*q|--quiet|--silent).*|awk .*\bexit[ (]*[^\s(;}0].*", re.DOTALL
)
_CHECKS = re.compile(r"(?:(?:h5|num|nc)?diff|cmp|test|\[\[?|python[\d.]*|(?:ba)?sh) |\.\.?/")
_LOOKS_AT_FILES = ("ls", "ll", "la", "dir", "tree", "stat", "file", "du")
_OF_THE_MACHINE = re.compile(
    r"(?<!\S)/(?:usr|opt|etc|proc|sys|dev|lib|s?bin)|/(?:lib(?:64)?|bin|include)\b|\$\{?\w*MPI"
)
VIEWERS = ("cat", "more", "less", "head", "tail", "nl", "type", "Get-Content")
_ASKS_WHETHER = ("which", "type", "command", "ls", "stat")
_BLOCKS = ("compound_statement", "do_group", "else_clause", "elif_clause", "case_item")
_BRANCHING = ("if_statement", "case_statement", "function_definition")
_LOOPS = ("for_statement", "c_style_for_statement", "while_statement")
_SIMPLE = ("command", "pipeline", "list", "redirected_statement", "variable_assignment")
_STATUS = "status_of_the_job"


def only_describes(statement: Node, viewers: tuple[str, ...] = ()) -> bool:
    """With `viewers`, so do these commands, whatever file they show."""
    commands = [_without_sudo(words_of(each)) for each in nodes_of(statement, "command")]
    if statement.has_error or any(nodes_of(statement, "!", "heredoc_redirect", "test_command")):
        return False
    if any(_TESTS.fullmatch(" ".join(words)) for words in commands):
        return False
    if not viewers and _checks_a_result(statement, commands):
        return False
    others = [words for words in commands if not _describes(words, viewers)]
    if len(others) == len(commands):
        return False
    # Outside a pipeline, `grep` may be the script's check of a result.
    piped = {words_of(e) for e in nodes_of(statement, "command") if _is_behind_a_pipe(e)}
    return all(words in piped and words[0] in _FILTERS for words in others)


def _checks_a_result(statement: Node, commands: list[tuple[str, ...]]) -> bool:
    """Say whether it searches or stores what `ls` or its like says of the job's own files."""
    names = {words[0] for words in commands if words}
    is_used = names & {"grep", "egrep"} or any(nodes_of(statement, "variable_assignment"))
    looks = [" ".join(words) for words in commands if words and words[0] in _LOOKS_AT_FILES]
    return bool(is_used) and not all(map(_OF_THE_MACHINE.search, looks))


def with_describing_harmless(script: str, viewers: tuple[str, ...] = ()) -> str:
    """Return a script that such commands cannot fail, line for line.

    `viewers` are for a session, which ends with the status of the command before them.
    """
    root = parse(script)
    if root.has_error:
        return script
    edits: list[tuple[int, int, str]] = []
    for statement in _statements(root):
        following = statement.next_named_sibling
        is_tested = following and "$?" in text_of(following) and not only_describes(following)
        if is_tested or _is_tolerated(statement):
            continue
        if only_describes(statement, viewers):
            edits.append((statement.end_byte, 0, " || true"))
            continue
        for step in _steps_that_guard_nothing(statement):
            if only_describes(step, viewers):
                edits += [(step.start_byte, 0, "{ "), (step.end_byte, 0, " || true; }")]
    content = bytearray(script.encode(errors="surrogateescape"))
    edits = [*_keeping_the_status(root, viewers), *edits]
    edits.sort(key=lambda edit: (edit[0], edit[2].startswith("; exit")))
    for at, length, text in reversed(edits):
        content[at : at + length] = text.encode()
    return content.decode(errors="surrogateescape")


def as_a_job(content: bytes) -> bytes:
    """Do the same for a script as it is stored, if it is for a shell that we can read."""
    if b"\0" in content or "".join(interpreter_of(content)[:1]) not in BOURNE_SHELLS:
        return content
    text = with_describing_harmless(content.decode(errors="surrogateescape"))
    return text.encode(errors="surrogateescape")


def _is_tolerated(statement: Node) -> bool:
    return _operator(statement) == "||" and text_of(statement.children[-1]) in ("true", ":")


def _keeping_the_status(root: Node, viewers: tuple[str, ...]) -> Iterator[tuple[int, int, str]]:
    """Yield the edits by which the descriptions at the end hide no status before them.

    In a script, only a check's status counts, since its author saw the script exit 0.
    """
    statements, ending = [each for each in root.children if each.is_named or each.type == "&"], []
    statements = [each for each in statements if each.type != "comment"]
    while statements and statements[-1].type in _SIMPLE and only_describes(statements[-1], viewers):
        ending.append(statements.pop())
    if ending and statements and (viewers or _is_a_check(statements[-1])):
        yield ending[-1].start_byte, 0, f"{_STATUS}=$?; "
        for status in nodes_of(ending[-1], "special_variable_name"):
            if text_of(status) == "?":
                yield status.start_byte, 1, _STATUS
        yield ending[0].end_byte, 0, f"; exit ${_STATUS}"


def _is_a_check(statement: Node) -> bool:
    last = statement.named_children[-1] if statement.type == "pipeline" else statement
    text = text_of(last)
    return last.type != "list" and bool(_CHECKS.match(text) or _TESTS.fullmatch(text))


def _statements(root: Node) -> Iterator[Node]:
    """Yield those whose status no condition, and no caller of a function, asks for."""
    waiting = [root]
    while waiting:
        block = waiting.pop()
        children = [each for each in block.children if each.type != "comment"]
        opening = next((at for at, e in enumerate(children) if e.type in ("then", "do_group")), 0)
        if block.parent and block.parent.type == "function_definition":
            children = [each for each in children if each.is_named][:-1]
        for child in children[opening:]:
            if child.type in (*_BLOCKS, *_BRANCHING, *_LOOPS):
                waiting.append(child)
            elif child.type in _SIMPLE and (child.next_sibling or child).type != "&":
                yield child


def _steps_that_guard_nothing(chain: Node) -> Iterator[Node]:
    """Yield the last step of `a && b && c`, and the others too if they only lead up to the job."""
    commands = [words for each in nodes_of(chain, "command") if (words := words_of(each))]
    is_the_job = any(is_a_launch(words) or _COMPILER.fullmatch(words[0]) for words in commands)
    steps = []
    while _operator(chain) == "&&":
        chain, last = chain.children[0], chain.children[-1]
        steps.append(last)
    yield from steps[:1]
    for step in [*steps[1:], chain] if steps and is_the_job else ():
        if not text_of(step).startswith(_ASKS_WHETHER):
            yield step


def _operator(statement: Node) -> str:
    return statement.children[1].type if statement.type == "list" else ""


def _is_behind_a_pipe(command: Node) -> bool:
    return (command.prev_sibling or command).type in ("|", "|&")


def _without_sudo(words: tuple[str, ...]) -> tuple[str, ...]:
    return words[1:] if words[:1] == ("sudo",) else words


def _describes(words: tuple[str, ...], viewers: tuple[str, ...]) -> bool:
    if not words or not re.match(r"[/~$]|[^/]+$", words[0]):  # `./id` is the user's own program
        return False
    name, *arguments = os.path.basename(words[0]), *words[1:]
    if arguments == ["-v"] and _COMPILER.fullmatch(name):
        return True
    if len(arguments) == 1 and _QUESTION.fullmatch(arguments[0]):
        return bool(_COMPILER.fullmatch(name)) or "/" not in words[0]
    is_the_systems = "/" not in words[0] or "/bin/" in words[0] or "/sbin/" in words[0]
    return is_the_systems and (
        name in viewers or bool(_DESCRIBES.fullmatch(" ".join([name, *arguments])))
    )
