"""Frozen values as plain records of builtins and arrays, under type names that never change."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from .labels import from_plain, holds_pandas_scalars, to_plain

Class = TypeVar("Class", bound=type)

_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


def stored_as(name: str) -> Callable[[Class], Class]:
    """Store a dataclass as ``{"type": name, field: value, ...}``, wherever its code lives.

    A field that a record lacks takes its default.
    """

    def register(cls: Class) -> Class:
        if _CLASSES.setdefault(name, cls) is not cls:
            raise ValueError(f"The type name {name!r} is taken by {_CLASSES[name]}.")
        _NAMES[cls] = name
        return cls

    return register


def to_record(value: Any) -> Any:
    kind = type(value)
    if kind in _NAMES:
        entries = {field.name: to_record(getattr(value, field.name)) for field in fields(value)}
        return {"type": _NAMES[kind], **entries}
    if holds_pandas_scalars(value):
        return {"type": "pandas_scalars", "items": list(map(to_plain, value))}
    return _map_items(to_record, value)


def from_record(record: object) -> Any:
    value = _map_items(from_record, record)
    if type(value) is not dict or "type" not in value:
        return value
    name = value.pop("type")
    if name == "pandas_scalars":
        return np.fromiter(map(from_plain, value["items"]), object)
    if name not in _CLASSES:
        raise ValueError(f"it holds a part of type {name!r}, which this release does not know")
    try:
        return _CLASSES[name](**value)
    except TypeError as error:
        raise ValueError(f"its part of type {name!r} has the wrong entries ({error})") from None


def _map_items(function: Callable[[object], object], value: object) -> object:
    # Exact types only: an object of the user's, such as a scaler, is stored as it is.
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(map(function, value))
    return value
