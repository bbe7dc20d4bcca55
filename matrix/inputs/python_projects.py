"""Makes a command of a Python package or a folder of tests, with what its cell must have."""

import os
import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix.core.errors import UsageError
from matrix.core.git import GitError, git
from matrix.core.model.reproducer import RUN_TESTS, Reproducer
from matrix.core.model.tree import Tree
from matrix.core.paths import CONTAINERS
from matrix.inputs import python_tests
from matrix.inputs.files import decode, is_public, read_head
from matrix.inputs.python_requirements import Package
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION

_DESCRIPTIONS = ("pyproject.toml", "setup.py", "setup.cfg")
_INSTALL = "--install"  # as containers/tools/run_tests.py names it
_LEVELS_UP, _MOST_FOLDERS = 4, 2000
_TEST_FOLDER = re.compile(r"(.*[_-]|py|unit)?test(s|ing)?([_-].*)?", re.IGNORECASE)
# Any folder may be named `test_case` or `mpi_test`. These are the names of a project's own.
_PROJECTS_TESTS = re.compile(
    r"((py|unit|integration|regression|functional)[_-]?)?test(s|ing|[_-]?suite)?", re.IGNORECASE
)
_IMPORT = re.compile(r"(?m)^[ \t]*(?:from(?= \S+ import)|import) (.*?)(?: import\b.*)?$")
_CONFIGURES_PYTEST = re.compile(rb"(?m)^\[(tool[.:])?pytest\b")
_CONFIGURATIONS = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
_INSTALLS_THE_FOLDER = re.compile(
    r"""\bpip[\d.]*\s+(?:-\S+\s+)*install\s(?:[^\n;&|]*\s)?(?:-e)?["']?(?:\./?|\$PWD|\$\(pwd\))"""
    r"""(?:\[([\w,. -]*)\])?["']?(?![^\s;&|)])"""
)
# A cell has no .git. These tell the tools that would read it which version to build.
_VERSION_VARIABLES = {
    "setuptools-scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "hatch-vcs": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "flit-scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "pdm-backend": "PDM_BUILD_SCM_VERSION",
    "poetry-dynamic-versioning": "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "uv-dynamic-versioning": "UV_DYNAMIC_VERSIONING_BYPASS",
    "pbr": "PBR_VERSION",
}
_OTHER_PYTHONS = ("3.12", "3.13", "3.14", "3.10")  # the nearest first
_UNTAGGED = "0.0.1"
# pip reads the last as "build with no isolation".
_PIP_IN_A_CELL = {
    "PIP_NO_INDEX": "1",
    "PIP_NO_DEPS": "1",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_NO_BUILD_ISOLATION": "0",
}


def top_of(path: Path) -> Path | None:
    """Return the project's folder, if the path names a Python project's tests or some of them."""
    if not path.is_dir():
        if path.name in _DESCRIPTIONS and (path.suffix != ".py" or Package(path.parent).exists):
            return _with_tests(path.parent)
        folders = _folders_from(path.parent) if python_tests.is_for_a_runner(path) else []
        owners = [each for each in folders if _belongs_to(path.parent, [path], each)]
        return next((each for each in owners if Package(each).exists), None)
    if Package(path).exists:
        return _with_tests(path)
    tests, above = list(_test_files(path)), _folders_from(path)[1:]
    if not (tests or _configures_pytest(path)):
        return None
    importing = [path / "conftest.py", *tests]
    owners = [each for each in above if _belongs_to(path, importing, each)]
    package = next((each for each in owners if Package(each).exists), None)
    if not (package or _TEST_FOLDER.fullmatch(path.name) or any(map(_configures_pytest, owners))):
        near = (each for within in ("", "tests", "test") for each in (path / within).glob("*.py"))
        tests = list(filter(_is_a_test_file, near))
    if not (_configures_pytest(path) or any(map(python_tests.is_for_a_runner, tests))):
        return None
    if top := package or next(filter(_configures_pytest, [path, *owners]), None):
        return top
    marks = ["conftest.py", ".git"]
    if path.parent in owners and _TEST_FOLDER.fullmatch(path.name):
        if _belongs_to(path, importing, path.parent, by_name=False):
            marks.append("requirements.txt")
        if any((path.parent / each).exists() for each in marks):
            return path.parent
    return path


def command_for(top: Path, chosen: Path) -> str:
    words = [RUN_TESTS, _INSTALL] if Package(top).exists else [RUN_TESTS]
    if not is_whole(top, chosen):
        words.append(f"./{chosen.relative_to(top)}")
    return shlex.join(words)


def is_whole(top: Path, chosen: Path) -> bool:
    return chosen == top or chosen.name in _DESCRIPTIONS


def with_requirements(described: Reproducer, home: Path, commands: Iterable[str]) -> Reproducer:
    """Give the cells what they need, if a command runs the folder's tests or installs it."""
    commands = list(commands)
    ours = [each for each in commands if each.partition(" ")[0] == RUN_TESTS]
    text = "\n".join([*commands, *_scripts_named(commands, described.files)])
    installs = _INSTALLS_THE_FOLDER.findall(text)
    package = Package(home)
    if not (ours or (installs and package.exists)):
        return described
    pip = package.requirements(
        {canonicalize_name(e.strip()) for e in ",".join(installs).split(",")}
    )
    conda = tuple(dict.fromkeys([*described.conda, *_from_conda(package, pip)]))
    variables = {}
    if ours:
        pip = [*(each for each in pip if not _is_too_old_a_pytest(Requirement(each))), "pytest"]
    if installs or any(_INSTALL in each for each in ours):
        building = package.build_requirements()
        pip += building
        variables = _version_variables(home, building)
    if installs:
        variables |= _PIP_IN_A_CELL
        # Under the local engine, pip must not install into the Python that runs us.
        if not re.search(r"--(target|prefix|root)\b|\s-t\s|venv|virtualenv", text):
            variables["PIP_USER"] = "1"
    variants = {
        name: replace(each, variables=variables | each.variables)
        for name, each in described.variants.items()
    }
    pip = list(dict.fromkeys([*described.pip, *pip]))
    return replace(described, pip=tuple(pip), conda=conda, variants=variants)


def _is_too_old_a_pytest(requirement: Requirement) -> bool:
    """Our plugin needs pytest 7. Poetry's template of a project has long asked for 5."""
    limits = (each for each in requirement.specifier if each.operator in ("<", "<=", "==", "~="))
    return requirement.name == "pytest" and any(
        re.match(r"[1-6](\.|$)", each.version) or re.fullmatch(r"<7(\.0)*", str(each))
        for each in limits
    )


def _from_conda(package: Package, requirements: list[str]) -> Iterator[str]:
    """Yield a Python, numpy or mpi4py for a package that refuses the one in our images."""
    python = DEFAULT_DISTRIBUTION.python
    taken = [each for each in (python, *_OTHER_PYTHONS) if f"{each}.99" in package.pythons]
    if taken and taken[0] != python:
        python = taken[0]
        yield f"python {python}.*"
    pins = tomllib.loads((CONTAINERS / "toolchain.toml").read_text("utf-8"))["python"]
    ours = dict(pin.split("==") for pin in pins)
    linux = {"python_version": python, "sys_platform": "linux", "platform_system": "Linux"}
    linux |= {"python_full_version": f"{python}.99", "extra": ""}
    for each in map(Requirement, requirements):
        is_refused = each.name in ours and ours[each.name] not in each.specifier
        if is_refused and (not each.marker or each.marker.evaluate(linux)):
            yield f"{each.name} {each.specifier}"


def is_own_module(name: str, reproducer: Reproducer) -> bool:
    """Return whether a module is of the reproducer's project, and so of no index."""
    top = name.partition(".")[0]
    module = re.compile(rf"(.*/)?{re.escape(top)}(/__init__)?\.py")
    found = filter(None, map(module.fullmatch, reproducer.files))
    # Within a package, a module may be named for the library that it wraps.
    if any(f"{each[1] or ''}__init__.py" not in reproducer.files for each in found):
        return True
    origin = Path(reproducer.origin)
    with suppress(OSError, UsageError):
        home = _package_around(origin) if origin.is_absolute() else None
        return bool(
            home and (_has_module(home, top) or Package(home).name == canonicalize_name(top))
        )
    return False


def _with_tests(folder: Path) -> Path:
    if not (_configures_pytest(folder) or any(_test_files(folder))):
        raise UsageError(
            f"{folder} has no test_*.py, so there is no test to run; name a program in it, or say"
            " what to run, as in --command 'pip install . && mpiexec python example.py'"
        )
    return folder


def _test_files(top: Path) -> Iterator[Path]:
    for folder, folders, names in islice(os.walk(top), _MOST_FOLDERS):
        folders[:] = sorted(each for each in folders if not re.match(r"\.|venv$|results$", each))
        yield from filter(_is_a_test_file, (Path(folder, name) for name in names))


def _is_a_test_file(path: Path) -> bool:
    return bool(re.fullmatch(r"test.*\.py|.*_test\.py", path.name))


def _belongs_to(place: Path, tests: list[Path], top: Path, by_name: bool = True) -> bool:
    """Return whether the tests in a folder are plainly those of `top`.

    A bug's reproducer may merely lie in a package's folder, or below a stray setup.py.
    """
    parts, own = place.relative_to(top).parts, ""
    with suppress(UsageError, OSError):
        own = Package(top).name
    if parts and by_name:
        is_a_package = (top / parts[0] / "__init__.py").is_file()
        if any(map(_PROJECTS_TESTS.fullmatch, parts if is_a_package else parts[:1])):
            return True
        if canonicalize_name(parts[0]) in ("src", own) or parts[0] in _test_paths(top):
            return True
    for test in tests:
        lines = _IMPORT.findall(decode(read_head(test))) if test.is_file() else []
        for name in re.findall(r"(?:^|,)\s*(\w+)", ",".join(lines)):
            is_nearer = parts and (_has_module(place, name) or _has_module(test.parent, name))
            if not is_nearer and (canonicalize_name(name) == own or _has_module(top, name)):
                return True
    return False


def _test_paths(top: Path) -> list[str]:
    """Return the first folder of each of pytest's `testpaths`."""
    texts = (decode(read_head(top / name)) for name in _CONFIGURATIONS if (top / name).is_file())
    values = re.findall(r"(?m)^testpaths\s*=(.*(?:\n[ \t].*)*)", "\n".join(texts))
    return re.findall(r"(?:\./)?([\w.-]+)[\w./*-]*", " ".join(values))


def _has_module(top: Path, name: str) -> bool:
    files = (f"{name}/__init__.py", f"{name}.py")
    return any((top / within / file).is_file() for within in ("", "src") for file in files)


def _package_around(folder: Path) -> Path | None:
    return next((each for each in _folders_from(folder) if Package(each).exists), None)


def _folders_from(folder: Path) -> list[Path]:
    """Return a folder and those above it that may be of one project."""
    found = [folder]
    for each in folder.parents[:_LEVELS_UP]:
        if os.path.lexists(found[-1] / ".git") or Path.home().is_relative_to(each):
            break
        if is_public(each):  # anybody may have left a setup.py there
            break
        found.append(each)
    return found


def _configures_pytest(folder: Path) -> bool:
    paths = (folder / name for name in _CONFIGURATIONS)
    return any(p.is_file() and _CONFIGURES_PYTEST.search(read_head(p)) for p in paths)


def _scripts_named(commands: list[str], files: Tree) -> list[str]:
    words = {word for each in commands for word in re.findall(r"[\w./-]+", each)}
    names = {"Makefile" if word == "make" else os.path.normpath(word) for word in words}
    named = (name for name in sorted(names) if name in files and files.entries[name].is_file)
    return [decode(files.head(name, 64 * 1024) or b"").replace("\\\n", " ") for name in named]


def _version_variables(home: Path, building: list[str]) -> dict[str, str]:
    names = {re.split(r"[^\w.-]", each)[0] for each in building}
    variables = [_VERSION_VARIABLES[name] for name in sorted(names & _VERSION_VARIABLES.keys())]
    if not variables or (home / "PKG-INFO").is_file():
        return {}
    tag = ""
    with suppress(GitError):
        tag = git(home, "describe", "--tags", "--abbrev=0").stdout
    version = re.search(r"\d+(\.\d+)+", tag)
    return dict.fromkeys(variables, version[0] if version else _UNTAGGED)
