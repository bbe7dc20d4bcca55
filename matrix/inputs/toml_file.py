"""Reads a user's TOML file into a validated table, or says what is wrong with it."""

import json
import tomllib
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
)

from matrix.core.errors import UsageError, unknown
from matrix.core.options import OPTIONS, Option, Shape, split_words
from matrix.inputs import limits
from matrix.inputs.files import decode, read_bytes

T = TypeVar("T")


class Table(BaseModel):
    """Refuses unknown keys and wrong types."""

    listed_first: ClassVar[tuple[str, ...]] = ()  # where a message has room for only some keys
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
TableT = TypeVar("TableT", bound=Table)


def with_options(takes: Callable[[Option], bool]) -> Callable[[type[TableT]], type[TableT]]:
    """Return a decorator that gives a table the keys of these options, unless it has them."""

    def extended(table: type[TableT]) -> type[TableT]:
        options = (each for each in OPTIONS if takes(each) and each.key not in table.model_fields)
        keys: dict[str, Any] = {each.key: (_annotation(each), None) for each in options}
        return create_model(table.__name__, __base__=table, **keys)

    return extended


def options_in(table: Table) -> dict[str, Any]:
    """Return the options that a table sets, by their fields."""
    given = (each for each in OPTIONS if each.key in table.model_fields_set)
    return {each.field: getattr(table, each.key) for each in given}


def _annotation(option: Option) -> Any:
    text: Any = Text if option.takes_numbers else str
    checked, frozen = AfterValidator(option.check), AfterValidator(tuple)
    value: Any = Annotated[text, checked]
    if bounds := option.bounds:
        least: dict[str, Any] = {"gt" if bounds.excludes_least else "ge": bounds.least}
        value = Annotated[int if bounds.is_whole else float, Field(le=bounds.most, **least)]
    match option.shape:
        case Shape.ONE:
            return value
        case Shape.MANY:
            return Annotated[Some[value], frozen]
        case Shape.WORDS:
            return Annotated[Words, frozen]
        case Shape.AXES:
            return dict[Annotated[str, checked], Annotated[Some[text], frozen]]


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
    return "".join(lines).replace("\x7f", r"\u007f").encode(errors="replace")


def _explain(error: ValidationError, shape: type[Table]) -> str:
    # A misspelt key also shows as a missing one; the misspelling is the cause.
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    if first["type"] == "extra_forbidden":
        *parents, last = first["loc"]
        where = f"in {_place(parents)}: " if parents else ""
        table = _table_at(shape, parents)
        return where + str(unknown("key", str(last), [*table.listed_first, *table.model_fields]))
    if first["type"] == "missing":
        return f"{_place(first['loc'])} is missing"
    message = first["msg"].removeprefix("Value error, ")
    if first["type"] == "string_pattern_mismatch":
        message = "it is blank or holds a character that cannot stand there"
    return f"{_place(first['loc'])}: {message}"


def _place(path: Sequence[int | str]) -> str:
    return "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")


def _table_at(shape: type[Table], path: list[int | str]) -> type[Table]:
    if not path:
        return shape
    # Tables nest as lists or as mappings, so a step is a key and then an index or a name.
    annotation: Any = shape.model_fields[str(path[0])].annotation
    inner = typing.get_args(annotation)
    return _table_at(inner[-1], path[2:]) if inner else _table_at(annotation, path[1:])
