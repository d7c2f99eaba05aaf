"""Columns as float64, with NaN for missing cells."""

import math

import numpy as np
import pandas as pd

from .._utils.messages import warn
from .cells import INSTANTS, Column, Factorise, Key, Markers, distinct, is_gap_word, parse_number
from .number_format import NumberFormat

_PLAIN_TYPES = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32}


def plain_numbers(cells: np.ndarray) -> np.ndarray | None:
    """``cells`` as float64 if a cast alone is right, else None."""
    if cells.dtype.kind in "fiub":
        return cells.astype(np.float64, copy=False)
    if cells.dtype == object and set(map(type, cells.flat)) <= _PLAIN_TYPES:
        try:
            return cells.astype(np.float64)
        except OverflowError:
            return None
    return None


def to_numbers(
    column: Column,
    name: str,
    markers: Markers,
    number_format: NumberFormat | None = None,
    factorise: Factorise = distinct,
) -> np.ndarray:
    """Convert one column. Durations become seconds, and text is parsed."""
    numbers = plain_numbers(column) if isinstance(column, np.ndarray) else None
    if numbers is None:
        if column.dtype.kind in "fiub":
            numbers = pd.array(column, copy=False).to_numpy(dtype=np.float64, na_value=np.nan)
        elif column.dtype.kind == "m":
            numbers = np.asarray(pd.TimedeltaIndex(column) / pd.Timedelta(seconds=1))
        else:
            codes, values = factorise(column, name)
            keys = markers.keys(values, name)
            if number_format is not None:
                keys = _parsed_by(number_format, keys, name)
            parsed = [_number(value, key, name) for value, key in zip(values, keys, strict=True)]
            numbers = np.array([*parsed, np.nan])[codes]
    if len(markers.numbers):
        numbers = np.where(np.isin(numbers, markers.numbers), np.nan, numbers)
    return numbers


def _parsed_by(number_format: NumberFormat, keys: list[Key], name: str) -> list[Key]:
    parsed: list[Key] = [number_format.parse(key) if isinstance(key, str) else key for key in keys]
    known, odd, ambiguous = set(number_format.odd_texts), [], []
    for i, key in enumerate(keys):
        if isinstance(key, str) and parsed[i] is None:
            odd += [key] * (key.strip() not in known and not is_gap_word(key))
        elif isinstance(key, str) and not number_format.has_bare_thousands:
            ambiguous += [key] * number_format.is_ambiguous(key)
    for text in odd[:1]:
        warn(
            f"Column {name!r} holds {text!r:.80}, which is not written like its numbers at fit "
            f"({number_format.example!r}), and counts as missing. Write it so, pass a plain "
            "number, or list it in missing_values."
        )
    for text in ambiguous[:1]:
        warn(
            f"Column {name!r} had decimal commas at fit, so {text!r:.80} is read as "
            f"{number_format.parse(text):g}. If its point is a decimal point, write a comma, or "
            "pass a number in place of text."
        )
    return parsed


def _number(value: object, key: Key, name: str) -> float:
    if key is None or (isinstance(key, str) and is_gap_word(key)):
        return math.nan
    number = None if isinstance(value, INSTANTS) else parse_number(str(key))
    if isinstance(key, bool):
        number = float(key)
    if number is None:
        raise ValueError(
            f"Column {name!r} is numerical but holds {value!r:.80}, which is not a number. Write "
            "it as a plain number, list it in missing_values, or treat the column as categorical."
        )
    return number


def refuse_infinite(numbers: np.ndarray, names: list[str]) -> None:
    """Raise on the first infinity in a block of shape (n_rows, len(names))."""
    infinite = np.isinf(numbers)
    if infinite.any():
        row, column = np.argwhere(infinite)[0]
        raise ValueError(
            f"Column {names[column]!r} holds {numbers[row, column]}, and infinity cannot be "
            "encoded. Replace it, or pass missing_values=[np.inf, -np.inf] to treat it as missing."
        )
