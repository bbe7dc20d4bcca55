"""Reads a `testlist` of MPICH's suite. Each line is a reproducer, whose origin is LIST::NAME."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from matrix.core.decoding import decode
from matrix.core.errors import UsageError, unknown
from matrix.core.model.reproducer import Expectation, Reproducer, Variant
from matrix.core.protocol.diagnosis import Verdict
from matrix.inputs import limits, suite
from matrix.inputs.gathering.reach import stays_in
from matrix.inputs.text import find_file, plain_name, read_bytes, variable_name
from matrix.platforms.families.openmpi import HARMLESS_NOTICES

_LIST = re.compile(r"testlist(\.(?!c$|py$|f\d*$|cpp$)\w+)?", re.IGNORECASE)
_SECONDS = 180
_MARKER = r"^[ \t]*No [Ee]rrors\s*$"
_HARMLESS = rf"[ \t]*(?:No [Ee]rrors|Test Passed)\s*$|.*FORTRAN STOP|{HARMLESS_NOTICES}"
_WARNINGS = r"|.*(?i:warn|abort)"
_MUST_FAIL = Expectation(
    (Verdict.ERROR, Verdict.WRONG, Verdict.CRASH), "the suite wants it to end with a failure"
)


def names_a_list(origin: str) -> bool:
    return os.path.isabs(origin) and bool(_LIST.fullmatch(Path(origin).name.partition("::")[0]))


def locate(path: Path) -> str:
    name, colons, test = path.name.partition("::")
    suite.root_of(path)
    if name.lower().endswith(".in"):
        raise UsageError(f"{path} is configure's template; name the testlist beside it")
    found = find_file(path.parent, name)
    if not found:
        raise UsageError(f"{path.with_name(name)} does not exist")
    return f"{found}{colons}{test}"


def load(origin: str) -> list[Reproducer]:
    name, _, wanted = Path(origin).name.partition("::")
    path = Path(origin).with_name(name)
    tests = list(_tests(path, suite.root_of(path), wanted))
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
    recipe, entry = suite.recipe_of(root, program), str(path.relative_to(root))
    if recipe is None:
        raise ValueError(f"{words[0]} has no source")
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
        files=recipe.files.with_files({entry: " ".join(words).encode() + b"\n"}),
        variants={"": Variant(recipe.source, tuple(keys.get("arg", [])), variables, recipe.cflags)},
        ranks=(int(_number("the rank count", [*words, "2"][1], 1, limits.RANKS)),),
        timeout=_number(
            "timeLimit", last.get("timeLimit", str(_SECONDS)), 1, limits.TIMEOUT_SECONDS
        ),
        require=(_MARKER,) if reads_output else (),
        forbid=(stray, rf"{_MARKER}[\s\S]*{_MARKER}") if reads_output else (),
        expectations=(_MUST_FAIL,) if must_fail else (),
        sources=recipe.sources,
        skip_if=(r"^\s*Test Skipped",),
        skip=_why_skipped(last),
        least_memory=_number("mem", last.get("mem", "0"), 0, limits.MEMORY_GIB),
    )


def _why_skipped(keys: dict[str, str]) -> str:
    if "xfail" in keys:
        return "the suite marks it xfail"
    if "mpiexecarg" in keys:
        return "it needs arguments that only MPICH's own launcher takes"
    if "hasgpu" in keys:
        return "it needs a GPU"
    return ""


def _number(what: str, text: str, least: int, most: int) -> float:
    if not re.fullmatch(r"\d+(\.\d*)?", text) or not least <= float(text) <= most:
        raise ValueError(f"{what} must be a number from {least} to {most}, not {text!r}")
    return float(text)
