"""Finds, at fit, the ``strptime`` layout in which text or whole numbers are read as times."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._data.chunks import Chunk, Selection, Source
from .._table import Schema, Table
from .._table.cells import FEW_CELLS
from .._table.layouts import describe_readings, fitting_layouts, parse, readings
from .._table.lists import holds_lists
from .._utils.messages import warn

_N_KEPT = 2000
# A date that is written as a whole number has at least six digits.
_LEAST_DATE = 100_000


class _Evidence(NamedTuple):
    layouts: list[str]
    # Some of the distinct texts. There are none if the column is all missing so far.
    texts: list[str]


def _thinned(texts: list[str]) -> list[str]:
    return texts[:: len(texts) // _N_KEPT + 1]


def _texts(table: Table, j: int) -> list[str] | None:
    """A column's distinct texts and whole numbers, as text. None if it holds anything else."""
    if holds_lists(table.column(j)):
        return None
    keys = [key for key in table.categories(j)[1] if key is not None]
    if not all(type(key) in (str, int) for key in keys):
        return None
    return list(dict.fromkeys(filter(None, (str(key).strip() for key in keys))))


def _evidence(table: Table, j: int) -> _Evidence:
    column = table.column(j)
    if column.dtype.kind not in "OUTfiu" or column.dtype.name == "category":
        return _Evidence([], [])
    # Most columns are ruled out by their first cells.
    if column.dtype.kind in "fiu":
        first = pd.Series(column).head(FEW_CELLS).dropna().astype(float)
        if ((first < _LEAST_DATE) | (first % 1 != 0)).any():
            return _Evidence([], ["not a time"])
    for some in (table.rows(slice(FEW_CELLS)), table):
        texts = _texts(some, j)
        layouts = fitting_layouts(texts) if texts else []
        if texts is None or (texts and not layouts):
            return _Evidence([], ["not a time"])
    return _Evidence(layouts, _thinned(texts or []))


def _merge(a: _Evidence, b: _Evidence) -> _Evidence:
    if not a.texts or not b.texts:
        return a if a.texts else b
    texts = _thinned(list(dict.fromkeys(a.texts + b.texts)))
    return _Evidence([layout for layout in a.layouts if layout in b.layouts], texts)


def infer_layouts(
    schema: Schema, source: Source, positions: Collection[int], *, required: Collection[int] = ()
) -> Schema:
    """The schema with a layout for each of these columns whose text has exactly one reading.

    A ``required`` column is known to hold times, so two readings are an error.
    """

    def summarise(chunk: Chunk) -> list[_Evidence]:
        return [_evidence(chunk.table, j) for j in positions]

    layouts = {}
    evidence = Selection(source, schema).reduce(summarise, lambda a, b: list(map(_merge, a, b)))
    for j, column in zip(positions, evidence, strict=True):
        found = readings(*column)
        if len(found) == 1:
            layouts[j] = found[0]
            _warn_of_centuries(schema.names[j], found[0], column.texts)
        elif found and j in required:
            raise ValueError(
                f"Column {schema.names[j]!r} is a time column, but text such as "
                f"{column.texts[0]!r} can be read as {describe_readings(found)}. Give the layout "
                f"that is meant, as format={found[0]!r}; for an estimator that trains, as in "
                f"embedding_config={{'temporal': {{'format': {found[0]!r}}}, ...}}."
            )
    return schema.with_layouts(layouts)


def _warn_of_centuries(name: str, layout: str, texts: list[str]) -> None:
    years = parse(texts, layout).year if "%y" in layout else [0]
    if np.max(years) > 2040:
        warn(
            f"Column {name!r} has years of two digits, and {texts[np.argmax(years)]!r:.80} is read "
            f"as {np.max(years)}. If that is a century off, write the years in full."
        )
