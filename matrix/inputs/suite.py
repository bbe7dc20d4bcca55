"""How the programs of MPICH's test suite are built, from its `Makefile.am` files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from matrix.core.decoding import decode
from matrix.core.errors import UsageError
from matrix.core.model.reproducer import SUFFIXES
from matrix.core.model.tree import Tree
from matrix.inputs import limits
from matrix.inputs.gathering.gatherer import Gatherer
from matrix.inputs.gathering.reach import stays_in
from matrix.inputs.text import read_bytes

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


@dataclass(frozen=True)
class Recipe:
    """A recipe has the sources, flags and files that make one program of the suite."""

    source: str
    sources: tuple[str, ...]
    cflags: tuple[str, ...]
    files: Tree


def root_of(testlist: Path) -> Path:
    root = next((folder for folder in testlist.parents if (folder / _MARK).is_file()), None)
    if root is None:
        raise UsageError(f"{testlist} is not in MPICH's test suite: no folder above has {_MARK}")
    if not (root / _CONFIGURED).is_file():
        raise UsageError(f"the suite has not been configured; run ./configure in {root} first")
    return root


def recipe_of(root: Path, program: str) -> Recipe | None:
    """Return the recipe of a program, named from the root, or None if it has no source."""
    folder, name = os.path.split(program)
    makefile = os.path.join(folder, "Makefile.am")
    kept = [each for each in (makefile, _MARK, _CONFIGURED) if (root / each).is_file()]
    gatherer = Gatherer(root)
    root = gatherer.home
    for each in kept:
        gatherer.walker.insist(root / each)
    text = decode(read_bytes(root / makefile, limits.SOURCE_BYTES)) if makefile in kept else ""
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
    further = tuple(dict.fromkeys(sources[1:]))
    return Recipe(sources[0], further, cflags, gatherer.tree())


def _words(rules: str, variable: str) -> list[str]:
    return " ".join(re.findall(rf"^{variable}\s*\+?=(.*)", rules, re.MULTILINE)).split()
