"""Tells a Python program from a file that would test nothing if it were run as one."""

import ast
import os
import re
import shlex
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from matrix.core.model.reproducer import DESCRIPTION, RUN_TESTS, Language, Reproducer, language_of
from matrix.core.model.tree import Entry
from matrix.inputs.files import read_head
from matrix.inputs.gathering.gatherer import Gatherer
from matrix.inputs.toml_file import toml_of

PYTEST = "pytest==9.2.0"
_PYTEST_PACKAGE = re.compile(r"(python3-)?pytest(?![\w.-])", re.IGNORECASE)
JUNIT = "run-tests.xml"  # as containers/tools/run_tests.py names it
_INSTALLING = "pip install --no-deps --no-build-isolation --break-system-packages -e ."
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef
# As in unittest.main() and pytest.main(), or a loop over all names.
_RUNS_THE_TESTS = {"main", "TextTestRunner", "globals", "locals", "vars", "getmembers"}
# Calls that prepare for tests, or announce them.
_TESTS_NOTHING = re.compile(
    r"print|flush|[bB]arrier|Get_\w+|Init|Init_thread|Finalize|rc|insert|append|seed|setdefault"
    r"|filterwarnings|simplefilter|basicConfig|getLogger|set_printoptions|exit|format|join|dirname"
    r"|abspath|resolve|Path|str|int|float|len|list|range|get|getenv|arange|zeros|ones|empty|array"
)
_RUNS_A_FILE = re.compile(
    r"(?:\bpython[\d.]*(?: -[BEIOsu]+| -m mpi4py(?:\.run)?)*| -np? \d+)"
    r" (?:'([^']+\.py)'|(\S+\.py)(?!\S))"
)
_MARKS_OF_A_TOP = ("pytest.ini", "pyproject.toml", "setup.py", "setup.cfg", "tox.ini", ".git")


def only_defines_tests(name: str, content: bytes) -> bool:
    """Return whether pytest would find tests in a file that does not run them by itself."""
    defined, statements = _parts_of(name, content)
    tests = {each for each, node in defined.items() if _is_test(node)}
    used = _words_in(statements)
    for _ in range(3):
        used |= _words_in(defined[each] for each in used & defined.keys())
    if not tests or used & (tests | _RUNS_THE_TESTS):
        return False
    calls = [
        node.value.func
        for node in _nodes_in(statements)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    ]
    # A program that does its own work may have a `test_` function that it no longer calls.
    if _words_in(calls) & defined.keys():
        return False
    if _does_work([each for each in statements if "__main__" in _words_in([each])]):
        return False
    is_named_so = re.fullmatch(r"test_.*\.py|.*_test\.py", os.path.basename(name)) is not None
    imports_a_runner = re.search(rb"(?m)^(import|from)\s.*\b(pytest|unittest)\b", content)
    work = [each for each in statements if calls or isinstance(each, ast.Assert)]
    return is_named_so or bool(imports_a_runner) or not _does_work(work)


def is_for_a_runner(path: Path) -> bool:
    """Return whether a file has tests for pytest or unittest, even if it can start these itself."""
    content = (
        read_head(path) if language_of(path.name) is Language.PYTHON and path.is_file() else b""
    )
    if re.search(rb"\b(unittest|pytest)\.main\b", content):
        return any(map(_is_test, _parts_of(path.name, content)[0].values()))
    return only_defines_tests(path.name, content)


def why_idle(name: str, content: bytes) -> str:
    """Say why running a file would test nothing, if that is so."""
    defined, statements = _parts_of(name, content)
    if only_defines_tests(name, content):
        test = next(each for each, node in defined.items() if _is_test(node))
        return f"{name} defines {test}, and never calls it"
    if _words_in(statements) & defined.keys() or _does_work(statements):
        return ""
    # A decorator may register a function, to be called at exit.
    if any(node.decorator_list for node in defined.values()):
        return ""
    if any(isinstance(each, ast.If) and _is_never_true(each.test) for each in statements):
        return f"{name} compares __name__ with something other than '__main__'"
    return f"{name} defines {next(iter(defined))}, and never calls it" if defined else ""


def why_launch_is_idle(line: str, files: Mapping[str, bytes]) -> str:
    """Say why a launcher's line tests nothing, if it runs one of these files as a program."""
    for found in _RUNS_A_FILE.finditer(line):
        asked = os.path.basename(found[1] or found[2])
        # Which folder the launch was made in is not known.
        reasons = [why_idle(each, files[each]) for each in files if os.path.basename(each) == asked]
        if reasons and all(reasons):
            return reasons[0]
    return ""


def take_what_pytest_reads(source: Path, gatherer: Gatherer) -> None:
    """Take the `conftest.py` beside the file, and those above it if its project's top is near."""
    folders = source.parents[:3]
    tops = [f for f in folders if any(os.path.lexists(f / m) for m in _MARKS_OF_A_TOP)]
    if source.parent != gatherer.home:
        folders = [f for f in source.parents if f.is_relative_to(gatherer.home)]
        tops = [gatherer.home]
    for folder in folders[: folders.index(tops[0]) + 1 if tops else 1]:
        for path in (folder / "conftest.py", folder / "__init__.py"):
            if path.is_file() and gatherer.walker.offer(gatherer.walker.locate(path)):
                gatherer.take_source(path)


def with_commands(described: Reproducer, testing: Iterable[str]) -> Reproducer:
    """Give these variants a command, since their files would test nothing as programs."""
    variants, pip = dict(described.variants), described.pip
    for name in testing:
        command = shlex.join([RUN_TESTS, f"./{variants[name].source}"])
        variants[name] = replace(variants[name], source="", command=command)
    if not any(map(_PYTEST_PACKAGE.match, (*pip, *described.conda, *described.apt))):
        pip = (*pip, PYTEST)
    return replace(described, variants=variants, junit=JUNIT, pip=pip)


def as_command(described: Reproducer, needs_description: bool) -> Reproducer:
    """Make a command of a reproducer whose variants all have theirs from `with_commands`."""
    command = next(iter(described.variants.values())).command
    if needs_description:
        text = toml_of({"command": command, "junit": JUNIT, "pip": described.pip[-1]})
        files = described.files.with_files({DESCRIPTION: Entry(text)})
        described = replace(described, entry=DESCRIPTION, files=files)
    return replace(described, command=command)


def pytest_line(command: str, ranks: int, test: str, pip: Iterable[str] = ()) -> str:
    """Return the launch of one test with no tool of ours, if the command is `run-tests`."""
    if command.partition(" ")[0] != RUN_TESTS:
        return ""
    _, *given = shlex.split(command)
    options = [each for each in given if each not in ("--install", "--launch-each")]
    path = options.pop(0) if options and options[0].startswith("./") else ""
    if re.match(r"[^\[]*\.py(::|$)", test):
        path = test
    elif path.endswith(".py") and test and not test.startswith("("):
        path = f"{path}::{test}"
    if any(re.match(r"pytest[-_]mpi(?![\w.-])", each, re.IGNORECASE) for each in pip):
        options.append("--with-mpi")
    # Under mpi4py, one rank's failure ends the others, which may be waiting for it.
    words = ["mpiexec", "-n", str(ranks), "python3", "-m", "mpi4py", "-m", "pytest"]
    line = shlex.join([*words, *filter(None, [path]), *options])
    return f"{_INSTALLING} && {line}" if "--install" in given else line


def _parts_of(name: str, content: bytes) -> tuple[dict[str, _Definition], list[ast.stmt]]:
    """Return a file's definitions by name, and its other statements."""
    if language_of(name) is not Language.PYTHON:
        return {}, []
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(content).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}, []  # the cell's own Python will say what is wrong
    defined = {node.name: node for node in body if isinstance(node, _Definition)}
    statements = [node for node in body if not isinstance(node, _Definition)]
    for node in _nodes_in(statements):
        if isinstance(node, ast.If) and _is_never_true(node.test):
            node.body = []
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Name):
            node.value = ast.Constant(None)  # `main` without brackets calls nothing
    return defined, statements


def _is_never_true(test: ast.expr) -> bool:
    match test:
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
            sides = [left, right]
            texts = [each.value for each in sides if isinstance(each, ast.Constant)]
            is_about_it = "__name__" in texts or any(ast.unparse(e) == "__name__" for e in sides)
            return is_about_it and texts not in ([], ["__main__"])
    return False


def _does_work(statements: Iterable[ast.stmt]) -> bool:
    for node in _nodes_in(statements):
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                if not _TESTS_NOTHING.fullmatch(name):
                    return True
            case ast.Call() | ast.Assert() | ast.Raise():
                return True
    return False


def _is_test(node: ast.stmt) -> bool:
    if not isinstance(node, ast.ClassDef):
        return isinstance(node, _Function) and node.name.startswith("test")
    if any(word.endswith("TestCase") for word in _words_in(node.bases)):
        return True
    has_tests = any(map(_is_test, node.body))
    # A base that we cannot see may have the tests, or may be a kind of TestCase.
    if node.name.startswith("Test"):
        return has_tests or bool(node.bases)
    return has_tests and bool(node.bases)


def _words_in(trees: Iterable[ast.AST]) -> set[str]:
    words = set()
    for node in _nodes_in(trees):
        match node:
            case ast.Name(id=word) | ast.Attribute(attr=word):
                words.add(word)
            case ast.Constant(value="__main__"):
                words.add("__main__")
    return words


def _nodes_in(trees: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for tree in trees for node in ast.walk(tree))
