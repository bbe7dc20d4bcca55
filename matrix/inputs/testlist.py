"""Reads a `testlist` of MPICH's suite, and its `Makefile.am` files.

Each line is a reproducer, whose origin is LIST::NAME.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from matrix.core.errors import UsageError, unknown
from matrix.core.model.reproducer import SUFFIXES, Expectation, Reproducer, Variant
from matrix.core.model.tree import Tree
from matrix.core.options import GIBIBYTES, RANKS, SECONDS, variable_name
from matrix.core.protocol.diagnosis import Verdict
from matrix.inputs import limits
from matrix.inputs.files import decode, find_file, plain_name, read_bytes, stays_in
from matrix.inputs.gathering.gatherer import Gatherer
from matrix.platforms.families.openmpi import HARMLESS_NOTICES

_LIST = re.compile(r"testlist(\.(?!c$|py$|f\d*$|cpp$)\w+)?", re.IGNORECASE)
_DEFAULT_SECONDS = 180
_MARKER = r"^[ \t]*No [Ee]rrors\s*$"
_HARMLESS = rf"[ \t]*(?:No [Ee]rrors|Test Passed)\s*$|.*FORTRAN STOP|{HARMLESS_NOTICES}"
_WARNINGS = r"|.*(?i:warn|abort)"
_MUST_FAIL = Expectation(
    (Verdict.ERROR, Verdict.WRONG, Verdict.CRASH), "the suite wants it to end with a failure"
)
_MARK, _CONFIGURED = "include/mpitest.h", "include/mpitestconf.h"
_INCLUDES = ("-Iinclude", "-Idtpools/include")
_COMMON = ("util/mtest.c", "util/mtest_common.c")
# By the `Makefile_KIND.mtest` that a folder includes.
_SUPPORT = {
    "single": ("util/mtest_single.c", *_COMMON),
    "threads": ("util/mtest_thread.c", *_COMMON),
    "cxx": ("util/mtest_cxx.cxx", "util/mtest_common.c"),
    "f77": ("util/mtest_f77.f",),
    "f90": ("util/mtest_f90.f90",),
    "f08": ("util/mtest_f08.f90",),
}
# Parts that are compiled in only where a program includes their header.
_BY_HEADER = {"dtpools/include/dtpools.h": "dtpools/src/*.c", "include/dtypes.h": "util/dtypes.c"}


def names_a_list(origin: str) -> bool:
    return os.path.isabs(origin) and bool(_LIST.fullmatch(Path(origin).name.partition("::")[0]))


def locate(path: Path) -> str:
    name, colons, test = path.name.partition("::")
    _root_of(path)
    if name.lower().endswith(".in"):
        raise UsageError(f"{path} is configure's template; name the testlist beside it")
    found = find_file(path.parent, name)
    if not found:
        raise UsageError(f"{path.with_name(name)} does not exist")
    return f"{found}{colons}{test}"


def load(origin: str) -> list[Reproducer]:
    name, _, wanted = Path(origin).name.partition("::")
    path = Path(origin).with_name(name)
    tests = list(_tests(path, _root_of(path), wanted))
    if not tests:
        known = [each.name for each in load(str(path))] if wanted else []
        raise unknown("test", wanted, known) if wanted else UsageError(f"{path} lists no test")
    return tests


def _tests(path: Path, root: Path, wanted: str) -> Iterator[Reproducer]:
    lines = decode(read_bytes(path, limits.TOML_BYTES)).splitlines()
    seen: Counter[str] = Counter()
    for number, line in enumerate(lines, 1):
        # `!folder:target` is a command for make, which we do not obey.
        words = line.partition("#")[0].split()
        if not words or words[0].startswith("!"):
            continue
        program = os.path.relpath(path.parent / words[0], root)
        try:
            if not stays_in(root, program) or root / program in path.parents:
                raise ValueError(f"{words[0]} lies outside this folder of the suite")
            if (root / program).is_dir():
                inner = None if wanted else find_file(root / program, path.name)
                if inner:
                    yield from _tests(inner, root, "")
                continue
            name = plain_name(program.replace("/", "."))
            seen[name] += 1
            if seen[name] > 1:
                name += f"-{seen[name]}"
            if wanted in ("", name):
                yield _test(name, program, words, path, root)
        except ValueError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None


def _test(name: str, program: str, words: list[str], path: Path, root: Path) -> Reproducer:
    keys: dict[str, list[str]] = {}
    for key, _, value in (word.partition("=") for word in words[2:]):
        keys.setdefault(key, []).append(value)
    last = {key: values[-1] for key, values in keys.items()}
    recipe, entry = _recipe_of(root, program), str(path.relative_to(root))
    if recipe is None:
        raise ValueError(f"{words[0]} has no source")
    (source, *further), cflags, files = recipe
    pairs = (each.partition("=") for each in keys.get("env", []))
    variables = {variable_name(variable): value for variable, _, value in pairs}
    check = last.get("resultTest", "")
    must_fail = check.startswith(("TestStatus", "TestErrFatal"))
    reads_output = not must_fail and check != "TestBench"
    allowed = _HARMLESS + _WARNINGS if check == "TestAllowWarnings" else _HARMLESS
    stray = rf"^(?!{allowed}).*\S"
    return Reproducer(
        name=name,
        origin=f"{path}::{name}",
        entry=entry,
        files=files.with_files({entry: " ".join(words).encode() + b"\n"}),
        variants={"": Variant(source, tuple(keys.get("arg", [])), variables, cflags)},
        ranks=(int(_number("the rank count", [*words, "2"][1], 1, RANKS.most)),),
        timeout=_number("timeLimit", last.get("timeLimit", str(_DEFAULT_SECONDS)), 1, SECONDS.most),
        require=(_MARKER,) if reads_output else (),
        forbid=(stray, rf"{_MARKER}[\s\S]*{_MARKER}") if reads_output else (),
        expectations=(_MUST_FAIL,) if must_fail else (),
        sources=tuple(dict.fromkeys(further)),
        skip_if=(r"^\s*Test Skipped",),
        skip=_why_skipped(last),
        least_memory=_number("mem", last.get("mem", "0"), 0, GIBIBYTES.most),
    )


def _why_skipped(keys: dict[str, str]) -> str:
    if "xfail" in keys:
        return "the suite marks it xfail"
    if "mpiexecarg" in keys:
        return "it needs arguments that only MPICH's own launcher takes"
    if "hasgpu" in keys:
        return "it needs a GPU"
    return ""


def _number(what: str, text: str, least: int, most: float) -> float:
    if not re.fullmatch(r"\d+(\.\d*)?", text) or not least <= float(text) <= most:
        raise ValueError(f"{what} must be a number from {least} to {most}, not {text!r}")
    return float(text)


def _root_of(testlist: Path) -> Path:
    root = next((folder for folder in testlist.parents if (folder / _MARK).is_file()), None)
    if root is None:
        raise UsageError(f"{testlist} is not in MPICH's test suite: no folder above has {_MARK}")
    if not (root / _CONFIGURED).is_file():
        raise UsageError(f"the suite has not been configured; run ./configure in {root} first")
    return root


def _recipe_of(root: Path, program: str) -> tuple[list[str], tuple[str, ...], Tree] | None:
    """Return a program's sources, flags and files, or None if it has no source."""
    folder, name = os.path.split(program)
    makefile = os.path.join(folder, "Makefile.am")
    kept = [each for each in (makefile, _MARK, _CONFIGURED) if (root / each).is_file()]
    gatherer = Gatherer(root)
    root = gatherer.home
    for each in kept:
        gatherer.walker.require(root / each)
    text = decode(read_bytes(root / makefile)) if makefile in kept else ""
    rules = re.sub(r"\\\r?\n", " ", text)
    target = re.sub(r"\W", "_", name)
    named = _words(rules, f"{target}_SOURCES") or [name + suffix for suffix in SUFFIXES]
    paths = (os.path.normpath(os.path.join(folder, each)) for each in named)
    own = [p for p in paths if Path(p).suffix in SUFFIXES and stays_in(root, p)]
    own = [path for path in own if (root / path).is_file()]
    if not own:
        return None
    kind = next(iter(re.findall(r"Makefile_(\w+)\.mtest", rules)), "single")
    flags = _words(rules, f"(?:{target}|AM)_(?:CPP|C|CXX)FLAGS")
    cflags = (*_INCLUDES, *(flag for flag in flags if flag.startswith("-D")), "-pthread")
    sources = [*own, *_SUPPORT.get(kind, _SUPPORT["single"])]
    gatherer.take_flags(cflags)
    for source in own:
        gatherer.take_source(root / source)
    files = gatherer.tree()
    for header, pattern in _BY_HEADER.items():
        if header in files:
            sources += sorted(str(path.relative_to(root)) for path in root.glob(pattern))
    # From MPICH 5 on, some programs take their `main` from the suite.
    has_main = any(re.search(rb"\bmain\s*\(", content) for content in files.values())
    if not has_main and kind == "single" and (root / "util/run_mpitests.c").is_file():
        sources.append("util/run_mpitests.c")
    for source in sources[len(own) :]:
        gatherer.take_source(root / source)
    return sources, cflags, gatherer.tree()


def _words(rules: str, variable: str) -> list[str]:
    return " ".join(re.findall(rf"^{variable}\s*\+?=(.*)", rules, re.MULTILINE)).split()
