"""Reads what a Python package needs in order to be built and tested. None of its code is run."""

import ast
import configparser
import logging
import re
import tomllib
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from email.parser import HeaderParser
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from matrix.core.errors import UsageError
from matrix.core.model.build import MPI_WHEELS
from matrix.inputs import limits
from matrix.inputs.files import decode, read_bytes

_FOR_TESTS = re.compile(r"(.*-)?(unit|py)?test(s|ing)?(-.*)?|mpi")
_FOR_DEVELOPERS = re.compile(r"dev(el|elop|elopment)?|ci")
_REQUIREMENTS_FILES = ("*requirements*.txt", "requirements/*.txt", "test*/*requirements*.txt")
# A list for developers has these too. They are large, and no test imports them.
_OTHER_TOOLS = re.compile(
    r".*sphinx.*|(mkdocs|flake8|jupyter|types-|myst|ipy(?!parallel)|nb|tox|pre-commit).*|.*-stubs"
    r"|black|ruff|isort|mypy|pyright|pylint|yapf|autopep8|pycodestyle|pydocstyle|codespell|twine"
    r"|nox|furo|numpydoc|notebook|pandoc|bump.*|coveralls|codecov"
)
# With no isolation, a build gets the releases that its tests will run with.
_OF_EVERY_CELL = {"mpi4py": "mpi4py", "numpy": "numpy", "oldest-supported-numpy": "numpy"}
# What a back end asks for only once it runs.
_ASKED_BY_BACKENDS = {
    "setuptools": ("setuptools", "wheel"),
    "hatchling": ("editables",),
    "pdm": ("editables",),
    "mesonpy": ("ninja", "patchelf"),
    "scikit_build_core": ("cmake", "ninja"),
}
_log = logging.getLogger(__name__)


class Package:
    """The descriptions in a package's folder. What is not of the usual type counts as absent."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def exists(self) -> bool:
        is_declared = "project" in self._toml or "build-system" in self._toml
        is_declared = is_declared or bool(self._table("tool", "poetry", "dependencies"))
        is_only_an_environment = any(
            self._at("tool", *keys) is False
            for keys in (("poetry", "package-mode"), ("uv", "package"), ("pdm", "distribution"))
        )
        is_declared = is_declared or self._setup is not None or "name" in self._section("metadata")
        return is_declared and not is_only_an_environment

    @cached_property
    def name(self) -> str:
        names = [self._at("project", "name"), self._at("tool", "poetry", "name")]
        names += [(self._setup or {}).get("name"), self._section("metadata").get("name")]
        return canonicalize_name(next((each for each in names if isinstance(each, str)), ""))

    @property
    def pythons(self) -> SpecifierSet:
        """Return the releases of Python that it runs on."""
        poetrys = ",".join(_specifiers(self._at("tool", "poetry", "dependencies", "python")))
        said = [self._at("project", "requires-python"), (self._setup or {}).get("python_requires")]
        said += [self._section("options").get("python_requires"), poetrys]
        with suppress(InvalidSpecifier):
            return SpecifierSet(next(each for each in said if isinstance(each, str)))
        return SpecifierSet()

    def build_requirements(self) -> list[str]:
        backend = str(self._at("build-system", "build-backend") or "setuptools")
        lines = _texts(self._at("build-system", "requires"))
        lines += _texts((self._setup or {}).get("setup_requires"))
        lines += _texts(self._section("options").get("setup_requires"))
        lines += _ASKED_BY_BACKENDS.get(backend.partition(".")[0], ())
        # An old setup.py imports these without naming them.
        if re.search(r"(?m)^\s*(from|import) Cython", self._text("setup.py")):
            lines.append("cython")
        found = self._plain(lines)
        return ["pip", *(_OF_EVERY_CELL.get(each.name, str(each)) for each in found)]

    def requirements(self, extras: Collection[str] = ()) -> list[str]:
        """Return what the package, its tests and these further extras import."""
        lists = self._optional
        names = [name for name in lists if _FOR_TESTS.fullmatch(name) or name in extras]
        names += map(canonicalize_name, self._section_list("testenv", "extras"))
        lines = [*self._dependencies(), *(line for name in names for line in lists.get(name, ()))]
        found = self._plain(lines)
        if not any(each.name == "pytest" for each in found):
            more = [
                line for name in lists if _FOR_DEVELOPERS.fullmatch(name) for line in lists[name]
            ]
            found += [each for each in self._plain(more) if not _OTHER_TOOLS.fullmatch(each.name)]
        return list(dict.fromkeys(map(str, found)))

    def _dependencies(self) -> list[str]:
        lines = _texts(self._at("project", "dependencies"))
        lines += _of_poetry(self._table("tool", "poetry", "dependencies"))
        lines += self._in_files(self._at("tool", "setuptools", "dynamic", "dependencies", "file"))
        lines += self._in_files(self._hatch_files.get("files") or self._hatch_files.get("filename"))
        lines += _texts((self._setup or {}).get("install_requires"))
        lines += self._of_setup_cfg(self._section("options").get("install_requires", ""))
        if "project" in self._toml and "dependencies" not in _texts(self._at("project", "dynamic")):
            return lines
        return lines or self._published.get("", []) or self._in_files("requirements.txt")

    @cached_property
    def _optional(self) -> dict[str, list[str]]:
        """Return the extras, the groups and the files of requirements, by their names."""
        lists: defaultdict[str, list[str]] = defaultdict(list)
        for name, lines in self._named_lists():
            lists[canonicalize_name(name)] += lines
        return dict(lists)

    def _named_lists(self) -> Iterator[tuple[str, list[str]]]:
        setup = self._setup or {}
        for table in (
            self._table("project", "optional-dependencies"),
            self._table("tool", "pdm", "dev-dependencies"),
            _as_table(setup.get("extras_require")),
            self._published,
        ):
            yield from ((str(name), _texts(lines)) for name, lines in table.items() if name)
        for name, entries in self._table("dependency-groups").items():
            # As an extra of its own, a group is read once however often it is included.
            included = _texts([_as_table(each).get("include-group") for each in _as_list(entries)])
            yield f"group-{name}", [*_texts(entries), *(f".[group-{each}]" for each in included)]
            yield name, [f".[group-{name}]"]
        for name, text in self._section("options.extras_require").items():
            yield name, self._of_setup_cfg(text)
        dynamic = self._table("tool", "setuptools", "dynamic", "optional-dependencies")
        yield from ((n, self._in_files(_as_table(dynamic[n]).get("file"))) for n in dynamic)
        for name, files in _as_table(self._hatch_files.get("optional-dependencies")).items():
            yield name, self._in_files(files)
        for name in self._table("tool", "hatch", "envs"):
            keys = ("dependencies", "extra-dependencies")
            lines = [
                e for key in keys for e in _texts(self._at("tool", "hatch", "envs", name, key))
            ]
            yield "dev" if name == "default" else name, lines
        for name in self._table("tool", "poetry", "group"):
            yield name, _of_poetry(self._table("tool", "poetry", "group", name, "dependencies"))
        for name, members in self._table("tool", "poetry", "extras").items():
            known = self._table("tool", "poetry", "dependencies")
            yield name, _of_poetry({n: known.get(n, "*") for n in _texts(members)}, optional=True)
        yield "dev", _of_poetry(self._table("tool", "poetry", "dev-dependencies"))
        yield "dev", _texts(self._at("tool", "uv", "dev-dependencies"))
        yield "dev", self._with_includes(self._section_list("testenv", "deps"), "", set())
        yield "test", _texts(setup.get("tests_require"))
        yield "test", _texts(self._section("options").get("tests_require"))
        for path in sorted(p for each in _REQUIREMENTS_FILES for p in self.folder.glob(each)):
            name = str(path.relative_to(self.folder))
            purpose = re.sub(r"requirements|\.txt$", "", name).replace("/", "-").strip("-_.")
            yield purpose or "dev", self._in_files(name)

    def _plain(self, lines: list[str]) -> list[Requirement]:
        """Return what an index can give. An extra of the package itself gives its members."""
        found, seen, waiting = [], set(), lines[::-1]
        while waiting:
            line = re.sub(r"^(-e\s*)?\.(?=\[|$)", self.name or "self", waiting.pop().strip())
            if line in seen or not line:
                continue
            seen.add(line)
            try:
                each = Requirement(line)
            except InvalidRequirement:
                each = None
            if each and canonicalize_name(each.name) == (self.name or "self"):
                extras = sorted(map(canonicalize_name, each.extras))
                waiting += [line for name in extras for line in self._optional.get(name, ())]
            elif each is None or each.url or canonicalize_name(each.name) in self._from_elsewhere:
                said = "%s asks for %r, which is on no index; if it is needed, add it with --pip"
                _log.warning(said, self.folder.name, line)
            elif canonicalize_name(each.name) not in MPI_WHEELS:  # the cell has its own
                self._check_marker(each, line)
                each.name = canonicalize_name(each.name)
                found.append(each)
        return found

    def _check_marker(self, requirement: Requirement, line: str) -> None:
        try:
            if marker := Requirement(str(requirement)).marker:
                marker.evaluate({"platform_release": "6", "platform_version": "1"})
        except (ValueError, KeyError):
            said = f"{self.folder.name} asks for {line!r}, whose marker has no meaning; correct it"
            raise UsageError(said) from None

    def _of_setup_cfg(self, text: str) -> list[str]:
        if text.startswith("file:"):
            return self._in_files([name.strip() for name in text[5:].split(",")])
        return _texts(text)

    def _in_files(self, names: object) -> list[str]:
        return self._with_includes([f"-r {name}" for name in _texts(names)], "", set())

    def _with_includes(self, lines: list[str], beside: str, seen: set[Path]) -> list[str]:
        """Return the lines of a requirements file, with those that it includes and no options."""
        found = []
        for line in (re.sub(r"\s--hash.*", "", each) for each in lines):
            if included := re.fullmatch(r"(?:-r|--requirement)[\s=]*(?:\{\w+\}/)?(.+)", line):
                name = str(Path(beside, included[1]))
                if (path := (self.folder / name).resolve()) not in seen:
                    seen.add(path)
                    text = re.sub(r"\\\r?\n", " ", self._text(name))
                    found += self._with_includes(_texts(text), str(Path(name).parent), seen)
            elif not line.startswith("-") or line.startswith("-e"):
                found.append(line)
        return found

    @cached_property
    def _published(self) -> dict[str, list[str]]:
        """Return what the build of a source archive has recorded, by extra."""
        found: defaultdict[str, list[str]] = defaultdict(list)
        for line in HeaderParser().parsestr(self._text("PKG-INFO")).get_all("Requires-Dist", []):
            clause = re.search(r"""(\sand\s+|;\s*)extra\s*==\s*["']([\w.-]+)["']$""", line)
            if clause or not re.search(r"\bextra\s*==", line):
                found[clause[2] if clause else ""].append(
                    line[: clause.start() if clause else None]
                )
        return dict(found)

    @cached_property
    def _setup(self) -> dict[str, object] | None:
        """Return those arguments of setup.py's call that can be told without running it."""
        text = self._text("setup.py")
        if not re.search(r"setuptools|distutils|skbuild", text):
            return None
        arguments: dict[str, object] = {}
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            with warnings.catch_warnings(action="ignore"):
                nodes = list(ast.walk(ast.parse(text)))
            known: dict[str, object] = {}
            for node in nodes:
                if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                    known.setdefault(node.targets[0].id, _value_of(node.value, known))
            for node in nodes:
                if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
                    arguments |= _keywords_of(node, known)
        return arguments

    @cached_property
    def _toml(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self._text("pyproject.toml"))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{self.folder}/pyproject.toml is not valid TOML: {error}") from None

    @cached_property
    def _from_elsewhere(self) -> set[str]:
        """Return the names that uv takes from a folder or a repository, whatever an index has."""
        sources = self._table("tool", "uv", "sources")
        places = ("path", "workspace", "git", "url")
        return {canonicalize_name(n) for n in sources if _as_table(sources[n]).keys() & places}

    @property
    def _hatch_files(self) -> dict[str, Any]:
        return self._table("tool", "hatch", "metadata", "hooks", "requirements_txt")

    @cached_property
    def _ini(self) -> configparser.RawConfigParser:
        parser = configparser.RawConfigParser(strict=False)
        for name in ("setup.cfg", "tox.ini"):
            with suppress(configparser.Error):  # its own tool will say what is wrong
                parser.read_string(self._text(name))
        return parser

    def _section(self, name: str) -> dict[str, str]:
        return dict(self._ini[name]) if name in self._ini else {}

    def _section_list(self, section: str, key: str) -> list[str]:
        """Leave out the lines that tox keeps for some of its environments."""
        lines = _texts(self._section(section).get(key))
        return [each for each in lines if not re.match(r"[\w,!{}.-]+\s*:|\{", each)]

    def _at(self, *keys: str) -> object:
        value: object = self._toml
        for key in keys:
            value = _as_table(value).get(key)
        return value

    def _table(self, *keys: str) -> dict[str, Any]:
        return _as_table(self._at(*keys))

    def _text(self, name: str) -> str:
        """A file outside the folder is not read, since its lines would go to an index."""
        path = self.folder / name
        if (
            "\0" in name
            or not path.is_file()
            or not path.resolve().is_relative_to(self.folder.resolve())
        ):
            return ""
        return decode(read_bytes(path, limits.SOURCE_BYTES))


def _as_table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _texts(value: object) -> list[str]:
    """Return a list's texts, or a text's lines without their comments."""
    if isinstance(value, str):
        lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in value.splitlines())
        return list(filter(None, lines))
    return [each for each in _as_list(value) if isinstance(each, str)]


def _value_of(node: ast.expr, known: dict[str, object]) -> object:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name):
            return known.get(name)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value_of(each, known) for each in items]
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            joined = [*_as_list(_value_of(left, known)), *_as_list(_value_of(right, known))]
            return list(dict.fromkeys(_texts(joined)))
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return {k.value: _value_of(v, known) for k, v in pairs if isinstance(k, ast.Constant)}
        case ast.Call(func=ast.Name(id="dict")):
            return _keywords_of(node, known)
    return None


def _keywords_of(call: ast.Call, known: dict[str, object]) -> dict[str, object]:
    found: dict[str, object] = {}
    for keyword in call.keywords:
        value = _value_of(keyword.value, known)
        found |= {keyword.arg: value} if keyword.arg else _as_table(value)
    return found


def _of_poetry(table: dict[str, Any], optional: bool = False) -> list[str]:
    lines = []
    for name, given in table.items():
        for each in _as_list(given) or [given]:
            keys = each if isinstance(each, dict) else {"version": each}
            if name == "python" or (keys.get("optional") and not optional):
                continue
            if place := keys.get("git") or keys.get("url") or keys.get("path"):
                lines.append(f"{name} @ {place}")
                continue
            extras = ",".join(_texts(keys.get("extras")))
            pythons = (re.split(r"(?=\d)", e, maxsplit=1) for e in _specifiers(keys.get("python")))
            markers = [f"python_version {sign} '{release}'" for sign, release in pythons]
            markers += [f"({marker})" for marker in _texts(keys.get("markers"))]
            markers += [f"sys_platform == '{system}'" for system in _texts(keys.get("platform"))]
            line = f"{name}[{extras}]{','.join(_specifiers(keys.get('version')))}"
            lines.append(f"{line}; {' and '.join(markers)}" if markers else line)
    return lines


def _specifiers(constraint: object) -> list[str]:
    """Return Poetry's constraint in pip's terms. Of alternatives, the last is the newest."""
    found = []
    last = constraint.rpartition("|")[2] if isinstance(constraint, str) else ""
    for sign, version in re.findall(r"([\^~<>=!]*)\s*(\d[\w.*+]*)", last):
        if sign not in ("^", "~"):
            found.append(f"{'==' if sign in ('', '=') else sign}{version}")
            continue
        parts = [int(each) for each in re.findall(r"(?:^|\.)(\d{1,9})", version)]
        fixed = next((at for at, part in enumerate(parts) if part), len(parts) - 1)
        if sign == "~":
            fixed = min(1, len(parts) - 1)
        found += [f">={version}", f"<{'.'.join(map(str, [*parts[:fixed], parts[fixed] + 1]))}"]
    return found
