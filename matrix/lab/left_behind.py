"""Takes the verdict from a run that lacked a file which we did not take along."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from matrix.core.model.cell import Cell
from matrix.core.model.reproducer import DESCRIPTION, SUFFIXES, Language, language_of
from matrix.core.model.tree import LeftBehind, Why
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Verdict
from matrix.core.protocol.messages import Report
from matrix.inputs.gathering.compiler import modules_of

_LONGEST_LINE = 1000
_NAME = r"""[`'"\u2018]?([^\s:`'"\u2018\u2019]+)[`'"\u2019]?"""
_COMPLAINTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_NAME}:? (?:no such file|(?:was |is |file )?not found|does not exist|is missing)",
        rf"{_NAME}: cannot open shared object",
        rf"open (?:included|module) file {_NAME}",
        rf"(?:no such file or directory:|no rule to make target|no module named) {_NAME}",
        r"(?:can ?not|can't|could ?n[o']t|unable to|failed to|error) "
        rf"(?:open|find|read|stat|access|load)(?:ing)?(?: \w+)?? (?:file:? )?{_NAME}(?=[:,]|\s*$)",
    )
]
# These lack a file that they do not name.
_IMPLIED = {
    "makefile": re.compile(r"No rule to make target|No targets specified"),
    "CMakeCache.txt": re.compile(r"could not load cache|not a CMake build directory"),
}
_COMPILE_ERROR = re.compile(
    r":\d+: error: |^Error: .* at \(1\)|undefined reference to", re.MULTILINE
)
_BEFORE_A_RUN = (Cause.COMPILE_ERROR, Cause.MISSING_MODULE)


def explain_missing_file(report: Report, cell: Cell, sees_the_host: bool = False) -> Report:
    """Return the report, or a `broken` one that names the file and the remedy."""
    tree, verdict = cell.reproducer.files, report.verdict
    left = [e for e in tree.left_behind if not (sees_the_host and e.why is Why.ABSOLUTE)]
    missed = next(_asked_for(report, cell, left), None) if verdict is not Verdict.PASS else None
    if not missed and verdict.is_judged and verdict is not Verdict.NOBUILD:
        missed = next((e for e in left if e.read_as and e.read_as not in report.made), None)
    if missed:
        diagnosis = Diagnosis(Cause.SETUP, _message(missed, report, cell))
        return replace(report, diagnosis=diagnosis, product=None, tests=())
    if verdict.is_failure:
        return replace(report, warnings=(*report.warnings, *tree.warnings))
    return report


def _asked_for(report: Report, cell: Cell, left: list[LeftBehind]) -> Iterator[LeftBehind]:
    """Yield what the run said that it could not find."""
    diagnosis, tree = report.diagnosis, cell.reproducer.files
    if not diagnosis.verdict.is_failure and diagnosis.kind is not Cause.NOTHING_LAUNCHED:
        return
    # After a launch has failed, a script may miss what that launch was to write.
    is_of_a_launch = diagnosis.launch and diagnosis.verdict not in (Verdict.NOBUILD, Verdict.BROKEN)
    outputs = [each.output for each in report.outputs[1 if is_of_a_launch else 0 :]]
    said = "\n".join([diagnosis.message, *(outputs or [report.log])])
    names = list(diagnosis.missing)
    if diagnosis.kind is Cause.MISSING_PROGRAM:
        names.append(diagnosis.message)
    elif diagnosis.kind is Cause.MISSING_MODULE:
        names.append(diagnosis.message.replace(".", "/") + ".py")
    for line in said.splitlines()[-5000:]:
        names += [found[1] for each in _COMPLAINTS if (found := each.search(line[:_LONGEST_LINE]))]
    names += [name for name, complaint in _IMPLIED.items() if complaint.search(said)]
    if _COMPILE_ERROR.search(said):  # and so the program is missing, whatever we left
        left = [each for each in left if each.why is not Why.PREBUILT]
    # A source explains a missing object better than the object does.
    for name in (spelling for each in dict.fromkeys(names) for spelling in _spellings(each)):
        if not any(_means(name, each) for each in tree):
            yield from (each for each in left if _means(name, each.name))
    modules = {os.path.splitext(n)[0] for n in diagnosis.missing if n.endswith((".mod", ".smod"))}
    for name in tree if modules and not (cell.command or cell.reproducer.build) else ():
        is_spare = language_of(name) is Language.FORTRAN and name not in cell.reproducer.sources
        if is_spare and modules & modules_of(name, tree[name])[0]:
            yield LeftBehind(name, Why.NOT_COMPILED)


def _spellings(written: str) -> list[str]:
    name = re.sub(r"^(\.\.?/)+", "", written)
    if name.startswith("-l"):
        return [name[3:]] if name.startswith("-l:") else [f"lib{name[2:]}.{e}" for e in ("a", "so")]
    if name == "makefile":
        return ["Makefile", "makefile", "GNUmakefile"]
    if name.endswith(".o"):
        # make asks for an object when it lacks the source.
        return [*(name[:-2] + suffix for suffix in SUFFIXES), name]
    return [name, name.removesuffix(".py") + "/__init__.py"]


def _means(asked: str, name: str) -> bool:
    """Return whether they are one file, seen from different folders."""
    if os.path.isabs(asked) and asked.startswith(("/bin/", "/usr/", "/etc/", "/opt/")):
        return asked == name
    return f"/{name}".endswith(f"/{asked}") or asked.endswith(f"/{name}") or asked == name


def _message(left: LeftBehind, report: Report, cell: Cell) -> str:
    # A program's working folder gets its `data`, and such of its `files` as it names.
    is_data = not (cell.command or report.diagnosis.kind in _BEFORE_A_RUN)
    is_data = is_data and (not left.read_as or left.why is Why.OUTPUT)
    remedy = left.why.remedy("data" if is_data else "files")
    origin = cell.reproducer.origin
    if DESCRIPTION in remedy and os.path.isfile(origin.partition("::")[0]):
        source = cell.variant.source
        if source and os.path.basename(origin) == os.path.basename(source):
            remedy += f" with `source = {os.path.basename(source)!r}`, and run that folder"
        else:
            remedy += " that you write for these files, and run that folder"
    if left.read_as and left.why in (Why.HIDDEN, Why.OWNER_ONLY, Why.OUTPUT):
        remedy = f"if the run does not need it, say so with --exclude; otherwise {remedy}"
    elif left.read_as:
        remedy += "; if the run does not need it, say so with --exclude"
    return f"{left.name} is needed, but it {left.why.explanation}; {remedy}"
