"""pydantic's adapters, each made on its first use, since that takes up to 50 ms."""

from typing import Any, TypeVar

from pydantic import TypeAdapter

_T = TypeVar("_T")
_made: dict[object, TypeAdapter[Any]] = {}


def adapter_for(kind: type[_T]) -> TypeAdapter[_T]:
    if kind not in _made:
        _made[kind] = TypeAdapter(kind)
    return _made[kind]
