"""Reads a user's TOML file into a validated table, or says what is wrong with it."""

import json
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from matrix.core.errors import UsageError, unknown
from matrix.inputs import limits
from matrix.inputs.files import decode, read_bytes
from matrix.inputs.values import (
    apt_name,
    checked_pattern,
    conda_spec,
    junit_glob,
    kept_glob,
    pip_requirement,
    shell_command,
    split_words,
    variable_name,
)

T = TypeVar("T")


class Table(BaseModel):
    """A table is a part of a user's TOML file. It refuses unknown keys and wrong types."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True
    )


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _as_text(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


def _as_words(value: object) -> object:
    return list(split_words(value)) if isinstance(value, str) else value


Some = Annotated[list[T], BeforeValidator(_as_list), Field(min_length=1)]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$"), BeforeValidator(_as_text)]
Words = Annotated[list[Text], BeforeValidator(_as_words)]
Reason = Annotated[str, Field(pattern=r"\S")]
Pattern = Annotated[str, AfterValidator(checked_pattern)]
Tolerance = Annotated[float, Field(ge=0, le=1)]
PipRequirement = Annotated[str, AfterValidator(pip_requirement)]
KeptGlob = Annotated[Text, AfterValidator(kept_glob)]
Command = Annotated[Text, AfterValidator(shell_command)]
JUnitGlob = Annotated[Text, AfterValidator(junit_glob)]
CondaSpec = Annotated[str, AfterValidator(conda_spec)]
AptName = Annotated[str, AfterValidator(apt_name)]
VariableName = Annotated[str, AfterValidator(variable_name)]
Ranks = Annotated[int, Field(ge=1, le=limits.RANKS)]
Seconds = Annotated[float, Field(gt=0, le=limits.TIMEOUT_SECONDS)]
Gibibytes = Annotated[float, Field(ge=limits.LEAST_MEMORY_GIB, le=limits.MEMORY_GIB)]

TableT = TypeVar("TableT", bound=Table)


def load_toml(path: Path, shape: type[TableT]) -> TableT:
    try:
        document = tomllib.loads(decode(read_bytes(path, limits.TOML_BYTES)))
        return shape.model_validate(document)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
        raise UsageError(f"{path} nests its values too deeply") from None
    except ValidationError as error:
        raise UsageError(f"{path}: {_explain(error, shape)}") from None
    except ValueError:
        raise UsageError(f"{path} holds a number with too many digits") from None


def toml_of(keys: Mapping[str, str | list[str]]) -> bytes:
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items())
    return "".join(lines).encode(errors="replace")


def _explain(error: ValidationError, shape: type[Table]) -> str:
    # A misspelt key also shows as a missing one; the misspelling is the cause.
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    *parents, last = first["loc"]
    if first["type"] == "extra_forbidden":
        where = f"in {_place(parents)}: " if parents else ""
        return where + str(unknown("key", str(last), _table_at(shape, parents).model_fields))
    if first["type"] == "missing":
        return f"{_place([*parents, last])} is missing"
    message = first["msg"].removeprefix("Value error, ")
    if first["type"] == "string_pattern_mismatch":
        message = "it is blank or holds a character that cannot stand there"
    return f"{_place([*parents, last])}: {message}"


def _place(path: list[int | str]) -> str:
    return "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")


def _table_at(shape: type[Table], path: list[int | str]) -> type[Table]:
    if not path:
        return shape
    # Tables nest as lists or as mappings, so a step is a key and then an index or a name.
    annotation: typing.Any = shape.model_fields[str(path[0])].annotation
    inner = typing.get_args(annotation)
    return _table_at(inner[-1], path[2:]) if inner else _table_at(annotation, path[1:])
