"""Fitted values as records: plain dicts of builtins and arrays, which is what a pickle holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

import numpy as np
import pandas as pd

_KINDS = {kind.__name__: kind for kind in (pd.Interval, pd.Period, pd.Timestamp, pd.Timedelta)}

Class = TypeVar("Class", bound=type)
Record = dict[str, Any]
# By class, its type name and what gives a value's entries.
_WRITERS: dict[type, tuple[str, Callable[[Any], Record]]] = {}


def holds_pandas_scalars(value: object) -> bool:
    is_objects = isinstance(value, np.ndarray) and value.dtype == object and value.size > 0
    return is_objects and isinstance(value.flat[0], tuple(_KINDS.values()))  # type: ignore[attr-defined]


def to_plain(scalar: object) -> object:
    if isinstance(scalar, pd.Interval):
        return "Interval", to_plain(scalar.left), to_plain(scalar.right), scalar.closed
    if isinstance(scalar, pd.Period):
        return "Period", str(scalar.start_time), scalar.freqstr
    if isinstance(scalar, pd.Timestamp | pd.Timedelta):
        return type(scalar).__name__, scalar.isoformat()
    return scalar.item() if isinstance(scalar, np.generic) else scalar


def from_plain(plain: Any) -> object:
    return _KINDS[plain[0]](*map(from_plain, plain[1:])) if isinstance(plain, tuple) else plain


# By type name, what builds a value from its record's entries.
_BUILDERS: dict[str, Callable[..., object]] = {
    "dict": lambda items: dict(items),
    "pandas_scalars": lambda items: np.fromiter(map(from_plain, items), object),
}


def register(
    name: str, cls: type, entries_of: Callable[[Any], Record], build: Callable[..., object]
) -> None:
    """Store a value of ``cls`` as ``{"type": name, **entries_of(value)}``, and load it by
    ``build(**entries)``."""
    if name in _BUILDERS:
        raise ValueError(f"The type name {name!r} is taken by {_BUILDERS[name]}.")
    _BUILDERS[name], _WRITERS[cls] = build, (name, entries_of)


def _field_values(value: Any) -> Record:
    return {own.name: getattr(value, own.name) for own in fields(value)}


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def stored_as(name: str) -> Callable[[Class], Class]:
    """Make a class a frozen dataclass that is stored as ``{"type": name, field: value, ...}``,
    wherever its code lives. A field that a record lacks takes its default."""

    def decorate(cls: Class) -> Class:
        register(name, dataclass(frozen=True)(cls), _field_values, cls)
        # What it has cached does not travel to a cluster's workers.
        cls.__getstate__ = _field_values  # type: ignore[assignment]
        return cls

    return decorate


def stored_class(name: str) -> Any:
    """The class that is ``stored_as`` this name."""
    return _BUILDERS[name]


def map_tree(convert: Callable[[Any, Callable[[Any], Any]], Any], root: object) -> Any:
    """Apply ``convert(value, recurse)`` to a tree of values.

    A value that occurs several times is converted once, so its result is shared too. That is how
    the folds of a model store their preprocessors only once.
    """
    # The originals are kept, so that no other value can take their id.
    done: dict[int, tuple[object, object]] = {}

    def recurse(value: object) -> object:
        if value is None or type(value) in (str, int, float, bool):
            return value
        if id(value) not in done:
            done[id(value)] = value, convert(value, recurse)
        return done[id(value)][1]

    return recurse(root)


def map_items(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply ``function`` to the items of a dict, list or tuple. Other values stay as they are."""
    # Exact types only: an object of the user's, such as a scaler, is stored as it is.
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(map(function, value))
    return value


def _write(value: Any, recurse: Callable[[Any], Any]) -> Any:
    if type(value) in _WRITERS:
        name, entries_of = _WRITERS[type(value)]
        return {"type": name, **map_items(recurse, entries_of(value))}
    if holds_pandas_scalars(value):
        return {"type": "pandas_scalars", "items": list(map(to_plain, value))}
    if type(value) is dict and "type" in value:
        # Such as missing_values for a column named "type", which would be taken for a record.
        return {"type": "dict", "items": recurse(list(value.items()))}
    return map_items(recurse, value)


def _build(record: Any, recurse: Callable[[Any], Any]) -> Any:
    value = map_items(recurse, record)
    if type(value) is not dict or "type" not in value:
        return value
    name = value.pop("type")
    if name not in _BUILDERS:
        raise ValueError(f"it holds a part of type {name!r}, which this release does not know")
    try:
        return _BUILDERS[name](**value)
    except TypeError as error:
        raise ValueError(f"its part of type {name!r} has the wrong entries ({error})") from None


def check_shapes(weights: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse stored weights that are not just those of ``shapes``."""
    for name, wanted in shapes.items():
        if name not in weights:
            raise ValueError(f"it lacks the weight {name!r}")
        if (shape := np.shape(weights[name])) != wanted:
            raise ValueError(f"its weight {name!r} has shape {shape}, not {wanted}")
    for name in weights.keys() - shapes.keys():
        raise ValueError(f"it holds the weight {name!r}, for which its network has no place")


def to_record(value: object) -> Any:
    return map_tree(_write, value)


def from_record(record: object) -> Any:
    return map_tree(_build, record)


def map_records(converters: Mapping[str, Callable[[Record], Record]], root: object) -> Any:
    """Convert each record of a tree by the function that ``converters`` has for its type. The
    records within it are converted first."""

    def convert(value: Any, recurse: Callable[[Any], Any]) -> Any:
        value = map_items(recurse, value)
        is_converted = type(value) is dict and value.get("type") in converters
        return converters[value["type"]](value) if is_converted else value

    return map_tree(convert, root)


def with_keys(record: Record, names: Mapping[str, str | None]) -> Record:
    """The record with some keys renamed. A key whose new name is None is dropped."""
    return {new: value for key, value in record.items() if (new := names.get(key, key))}


def renaming(name: str, **names: str | None) -> Callable[[Record], Record]:
    """The converter that gives a record the type ``name``, and its fields new ``names``."""
    return lambda record: with_keys(record, names) | {"type": name}
