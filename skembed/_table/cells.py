"""Single cells: what kind of value each holds, and which ones mean missing."""

import datetime as dt
import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd

# A one-dimensional NumPy array or pandas extension array.
Column: TypeAlias = np.ndarray | pd.api.extensions.ExtensionArray
Key: TypeAlias = str | int | float | bool | bytes | None
# Splits a column, whose name it is given, into codes and values, as ``distinct`` does.
Factorise: TypeAlias = Callable[[Column, str], tuple[np.ndarray, list[object]]]

BOOLS = (bool, np.bool_)
DURATIONS = (dt.timedelta, np.timedelta64)
INSTANTS = (dt.date, np.datetime64, pd.Period)
NUMBERS = (Real, Decimal)
ISO_DATE = re.compile(r"\s*\d{4}-\d{2}-\d{2}")
MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_GAP_WORDS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none"}
_NESTED = (list, tuple, dict, set, frozenset, np.ndarray)
# Below this many cells, a Python loop beats setting up a vectorised call.
FEW_CELLS = 32


def category_key(value: object, name: str = "") -> Key:
    """The builtin that stands for ``value``: equal values get equal keys, missing ones None."""
    if type(value) is str or type(value) is int or value is None:
        return value
    if isinstance(value, _NESTED):
        raise _nested_cell(value, name)
    if isinstance(value, complex | np.complexfloating):
        raise ValueError(f"Complex data not supported: column {name!r} holds {value!r:.80}.")
    if pd.isna(value):
        return None
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, BOOLS):
        return bool(value)
    if isinstance(value, DURATIONS):
        return pd.Timedelta(value) / pd.Timedelta(seconds=1)
    if isinstance(value, NUMBERS):
        is_whole = abs(value) != math.inf and value == int(value)  # type: ignore[arg-type]
        return int(value) if is_whole else float(value)  # type: ignore[arg-type]
    if isinstance(value, dt.date | np.datetime64):
        instant = pd.Timestamp(value)
        instant = instant if instant.tz is None else instant.tz_convert("UTC")
        return instant.isoformat().removesuffix("T00:00:00")
    return bytes(value) if isinstance(value, bytes) else str(value)


def _nested_cell(value: object, name: str) -> TypeError:
    return TypeError(
        f"Column {name!r} holds the {type(value).__name__} {value!r:.60}, but each cell of the "
        "argument must be a string, a number, a bool or a time, unless the column held flat lists "
        "at the fit of an estimator that takes them. Expand the column or drop it."
    )


def native(array: np.ndarray) -> np.ndarray:
    """The array in a dtype that pandas can hash: not half precision, nor of another byte order."""
    if array.dtype.char == "e":
        return array.astype(np.float32)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def distinct(column: Column, name: str) -> tuple[np.ndarray, list[object]]:
    """Split a column into codes and values, in order of first appearance.

    Code -1 is a missing cell. Values may repeat, and may be missing themselves.
    """
    if len(column) <= FEW_CELLS and isinstance(column, np.ndarray) and column.dtype == object:
        return np.arange(len(column)), column.tolist()
    try:
        codes, values = pd.factorize(column)
    except (TypeError, NotImplementedError):
        for cell in column:
            category_key(cell, name)
        raise
    return codes, list(values) if values.dtype.kind in "mM" else values.tolist()


def is_gap_word(text: str) -> bool:
    """Whether a text among numbers says that the number is missing."""
    return text.strip().lower() in _GAP_WORDS


def parse_number(text: str) -> float | None:
    """``text`` as a number, or None if it is not one."""
    try:
        number = float(text)
    except ValueError:
        return None
    return None if math.isnan(number) or "_" in text else number


class Markers:
    """The user's further ways of writing "missing", matched as text and as numbers alike."""

    def __init__(self, values: Iterable[object] = ()) -> None:
        keys = {category_key(value, "missing_values") for value in values} - {None}
        numbers = {float(key) for key in keys if isinstance(key, int | float)}
        parsed = {parse_number(key) for key in keys if isinstance(key, str)}
        numbers |= {number for number in parsed if number is not None}
        self._keys = keys | numbers | {str(key) for key in keys}
        with np.errstate(over="ignore"):
            # -999.9 in a float32 column is not quite the float64 -999.9.
            rounded = {float(np.float32(number)) for number in numbers if number % 1}
        self.numbers = np.array(sorted(numbers | rounded))
        self.has_dates = any(ISO_DATE.match(str(key)) for key in keys)

    def __bool__(self) -> bool:
        return bool(self._keys)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Markers) and self._keys == other._keys

    def __hash__(self) -> int:
        return hash(frozenset(self._keys))

    def __contains__(self, key: Key) -> bool:
        return key in self._keys or (isinstance(key, str) and key.strip() in self._keys)

    def keys(self, values: list[object], name: str) -> list[Key]:
        """The category key of each value; None where it is missing or marked so."""
        keys = [value if type(value) is str else category_key(value, name) for value in values]
        return [None if key in self else key for key in keys] if self else keys


NO_MARKERS = Markers()
