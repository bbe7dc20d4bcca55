"""Reads and encodes `results.json`. What an earlier release stored is upgraded as it is read."""

import contextlib
import json
import math
import re
import reprlib
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from matrix.core.adapters import adapter_for
from matrix.core.errors import UsageError
from matrix.core.model.answers import AnyAnswer, ShrinkAnswer
from matrix.core.model.cell import Grid, Shard
from matrix.core.model.result import Provenance, Range, Result, Run, Scope
from matrix.core.protocol.archive import is_inside
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Verdict, opaque_diagnosis
from matrix.platforms.environments import ENVIRONMENTS
from matrix.platforms.families import FAMILIES

SCHEMA = 1
FILE_NAME = "results.json"
_MOST_DIGITS = 20
_MOST_SHARDS = 100_000
_ENDLESS_NUMBER = re.compile(r"(?<!\d)\d{4000,}")
_UNREADABLE = (ValueError, TypeError, RecursionError)


@dataclass(frozen=True)
class Document:
    """The content of `results.json`."""

    cells: tuple[Result, ...] = ()
    selection: tuple[Grid, ...] = ()  # the latest run's, for `--resume`
    shard: Shard | None = None  # the part of that selection which was run here
    ranges: tuple[Range, ...] = ()
    answers: tuple[Annotated[AnyAnswer, Field(discriminator="kind")], ...] = ()  # newest last
    scope: Scope = field(default_factory=Scope)


def read_document(path: Path) -> Document:
    try:
        content = _parsed(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise _foreign(path, "it is nested too deeply") from None
    except ValueError as error:
        raise _foreign(path, str(error)) from None
    if not isinstance(content, dict) or not {"schema", "cells"} <= content.keys():
        raise _foreign(path, "it has no schema and cells")
    if content["schema"] != SCHEMA:
        raise UsageError(
            f"{path} has schema {reprlib.repr(content['schema'])} and this release reads {SCHEMA};"
            " upgrade mpi-matrix, or name another folder with --results"
        )
    _add_diagnoses(content["cells"])
    try:
        document = adapter_for(Document).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise _foreign(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    if damage := next(_damage_in(document), None):
        raise _foreign(path, damage)
    return replace(document, cells=tuple(map(_with_every_failure, document.cells)))


def _with_every_failure(result: Result) -> Result:
    """Release 0.2.0 did not count a failed noise run, and let a known failure hide a new one."""
    failed = [run for run in result.noise_runs if run.verdict.is_failure and not run.is_altered]
    if not failed and len({run.verdict for run in result.runs if run.verdict.is_failure}) < 2:
        return result
    rest = tuple(run for run in result.noise_runs if run not in failed)
    return replace(result, noise_runs=rest).with_runs((*result.runs, *failed))


def _add_diagnoses(cells: Any) -> None:
    """Give an opaque diagnosis to each run of release 0.1.0, which stored none.

    Nothing has been validated yet. What is malformed stays so, for the validation to name it.
    """
    with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
        for cell in cells:
            others = [*cell.get("superseded", ()), cell.get("failed_attempt")]
            others += [failure["run"] for failure in cell.get("earlier_failures", ())]
            for run in filter(None, [*cell["runs"], *others]):
                if run.get("diagnosis") is None:
                    verdict = Verdict(run["verdict"])
                    run["diagnosis"] = opaque_diagnosis(verdict, run.get("reason", ""))


def encode_result(result: Result) -> tuple[Result, str]:
    """Return the result as it can be stored, and a text of it that has been read back.

    Other people's programs supply much of a result, and one bad value would close the whole file.
    """
    fields = adapter_for(Result).dump_python(result, warnings=False)
    with contextlib.suppress(*_UNREADABLE):
        text = json.dumps(fields)
        _read_result(text)
        return result, text
    try:
        text = json.dumps(_within_limits(fields))
        return _read_result(text), text
    except _UNREADABLE as error:
        diagnosis = Diagnosis(Cause.SETUP, f"its result could not be stored: {str(error)[:300]}")
    run = Run(Verdict.BROKEN, 0.0, result.runs[-1].log, diagnosis.message, diagnosis=diagnosis)
    bare = replace(result, provenance=Provenance(), warnings=(), earlier_runs=0)
    bare = replace(
        bare, superseded=(), noise_runs=(), failed_attempt=None, reference_failure=None
    ).with_runs((run,))
    text = json.dumps(_within_limits(adapter_for(Result).dump_python(bare)))
    return _read_result(text), text


def _read_result(text: str) -> Result:
    result = adapter_for(Result).validate_python(_parsed(text))
    if damage := next(_damage_in_result(result), None):
        raise ValueError(f"it {damage}")
    return result


def _parsed(text: str | bytes) -> object:
    return json.loads(text, parse_int=_integer, parse_float=_number, parse_constant=_number)


def _within_limits(value: object) -> object:
    """Return plain data with 0 for each number that is not finite, and huge numbers cut down."""
    match value:
        case dict():
            return {key: _within_limits(each) for key, each in value.items()}
        case list() | tuple():
            return [_within_limits(each) for each in value]
        case float() if not math.isfinite(value):
            return 0.0
        case int():
            return max(-sys.maxsize, min(value, sys.maxsize))
        case str():
            return _ENDLESS_NUMBER.sub(lambda number: f"{number[0][:_MOST_DIGITS]}...", value)
    return value


def encode_document(encoded_results: list[str], rest: Document) -> bytes:
    """Return the file, with one cell on each line.

    The cells come already encoded, since the whole file is written again as each one finishes.
    """
    fields = asdict(rest)
    del fields["cells"]
    fields["answers"] = _within_limits(fields["answers"])
    head = json.dumps({"schema": SCHEMA, **fields}, allow_nan=False)
    cells = ",\n".join(encoded_results)
    return f'{head[:-1]}, "cells": [\n{cells}\n]}}\n'.encode()


def _foreign(path: Path, cause: str) -> UsageError:
    return UsageError(
        f"{path} is not a results file of mpi-matrix ({cause}); it was left as it is."
        " Name another folder with --results"
    )


def _integer(text: str) -> int:
    if len(text) > _MOST_DIGITS:
        raise ValueError(f"it has a number of {len(text):,} digits")
    return int(text)


def _number(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"it has the number {reprlib.repr(text)}")
    return number


def _damage_in(document: Document) -> Iterator[str]:
    """Yield what is wrong with a document, beyond its types. Its readers rely on these rules."""
    for result in document.cells:
        for damage in _damage_in_result(result):
            yield f"the cell {result.id} {damage}"
    for grid in document.selection:
        for name in set(grid.env) - ENVIRONMENTS.keys():
            yield f"its selection has the unknown environment {name!r}"
        if "\0" in "".join([*grid.repro, grid.stdin]):
            yield "its selection has a null character in a path"
    for answer in document.answers:
        if isinstance(answer, ShrinkAnswer) and not is_inside(answer.source):
            yield f"the small program {answer.source!r} lies outside the folder"
    shard = document.shard
    if shard and not 1 <= shard.index <= shard.count <= _MOST_SHARDS:
        yield f"there is no shard {shard}"


def _damage_in_result(result: Result) -> Iterator[str]:
    if not result.runs:
        yield "has no runs"
    if all(run.verdict is not result.verdict for run in result.runs):
        yield f"has the verdict `{result.verdict}`, which none of its runs has"
    if not result.allowed:
        yield "allows no verdict"
    if result.build.family not in FAMILIES:
        yield f"has the unknown MPI family {result.build.family!r}"
    if result.env not in ENVIRONMENTS:
        yield f"has the unknown environment {result.env!r}"
    if min(result.ranks, result.repeat) < 1:
        yield "has a count of ranks or runs below 1"
    if "\0" in result.source.origin:
        yield "has a null character in the path of its source"
    if result.input and "\0" in result.input.origin:
        yield "has a null character in the path of its input"
    names = [result.id, result.repro, result.mpi, result.build.id, *result.settings.values()]
    if _ENDLESS_NUMBER.search(" ".join(names)):
        yield "has a number in its names that is too long to sort by"
