"""Collects the texts of each column from all chunks, to find those that hold dates or numbers."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._table import NUMERICAL, Schema, Table, dates
from .._table.cells import BOOLS, DURATIONS, FEW_CELLS, NUMBERS, is_gap_word
from .._table.lists import holds_lists
from .._table.numbers import DurationFormat, Texts, inferred_format, required_format
from .._utils.messages import quietly
from .chunks import Chunk, ChunkSource, ColumnSubset

_N_KEPT = 2000
# A date that is written as a whole number has at least six digits.
_LEAST_DATE = 100_000
_STARTS_AS_NUMBER = re.compile(r"\D{0,5}\d")


class DateEvidence(NamedTuple):
    layouts: list[str]
    # Some of the distinct texts. There are none if the column is all missing so far.
    texts: list[str]


def _thinned(texts: list[str]) -> list[str]:
    return texts[:: len(texts) // _N_KEPT + 1]


def _date_texts(table: Table, j: int) -> list[str] | None:
    """A column's distinct texts and whole numbers, as text. None if it holds anything else."""
    if holds_lists(table.column(j)):
        return None
    keys = [key for key in table.categories(j)[1] if key is not None]
    if not all(type(key) in (str, int) for key in keys):
        return None
    texts = dict.fromkeys(str(key).strip() for key in keys)
    return [text for text in texts if not dates.is_gap_among_times(text)]


def _evidence(table: Table, j: int) -> DateEvidence:
    column = table.column(j)
    if column.dtype.kind not in "OUTfiu" or column.dtype.name == "category":
        return DateEvidence([], [])
    # Most columns are ruled out by their first cells.
    if column.dtype.kind in "fiu":
        first = pd.Series(column).head(FEW_CELLS).dropna().astype(float)
        if ((first < _LEAST_DATE) | (first % 1 != 0)).any():
            return DateEvidence([], ["not a time"])
    for some in (table.rows(slice(FEW_CELLS)), table):
        texts = _date_texts(some, j)
        layouts = dates.fitting_layouts(texts) if texts else []
        if texts is None or (texts and not layouts):
            return DateEvidence([], ["not a time"])
    return DateEvidence(layouts, _thinned(texts or []))


def _merge_evidence(a: DateEvidence, b: DateEvidence) -> DateEvidence:
    if not a.texts or not b.texts:
        return a if a.texts else b
    texts = _thinned(list(dict.fromkeys(a.texts + b.texts)))
    return DateEvidence([layout for layout in a.layouts if layout in b.layouts], texts)


def infer_layouts(
    schema: Schema,
    source: ChunkSource,
    positions: Collection[int],
    *,
    required: Collection[int] = (),
) -> Schema:
    """The schema with a layout for each of these columns whose text has exactly one reading.

    A ``required`` column is known to hold times, so two readings are an error.
    """

    def summarise(chunk: Chunk) -> list[DateEvidence]:
        return [_evidence(chunk.table, j) for j in positions]

    viewed = ColumnSubset(source, schema)
    evidence = viewed.reduce(summarise, lambda a, b: list(map(_merge_evidence, a, b)))
    for j, column in zip(positions, evidence, strict=True):
        found = dates.readings(*column)
        if len(found) == 1:
            schema = schema.with_column(j, layout=found[0])
            dates.warn_of_centuries(schema.names[j], found[0], column.texts)
        elif found and j in required:
            raise ValueError(
                f"Column {schema.names[j]!r} is a time column, but text such as "
                f"{column.texts[0]!r} can be read as {dates.describe_readings(found)}. Give the "
                f"layout that is meant, as format={found[0]!r}; for an estimator that trains, as "
                f"in embedding_config={{'temporal': {{'format': {found[0]!r}}}, ...}}."
            )
    return schema


def _count(table: Table, j: int) -> Texts | None:
    """Count a column's texts and numbers. None if it holds anything else."""
    if holds_lists(table.column(j)):
        return None
    (codes, values), texts = table.distinct(j), Texts()
    keys = table.markers_of(j).keys(values, table.names[j])
    counts = np.bincount(codes + 1, minlength=len(keys) + 1)[1:].tolist()
    for value, key, count in zip(values, keys, counts, strict=True):
        if isinstance(value, str) and key is not None:
            texts[value.strip()] += count
        elif key is not None:
            if isinstance(value, BOOLS) or not isinstance(value, NUMBERS + DURATIONS):
                return None
            texts[None] += count
    del texts[""]
    return texts


def _texts(table: Table, j: int, is_required: bool) -> Texts | None:
    """A column's texts; None if they are surely not numbers."""
    some = table.rows(slice(None, None, max(table.n_rows // FEW_CELLS, 1)))
    dtype = some.column(j).dtype
    if dtype.kind not in "OUT" or (dtype.name == "category" and not is_required):
        # On Dask, a partition in which it is all missing may have any dtype.
        return Texts() if is_required or pd.isna(some.column(j)).all() else None
    if is_required:
        return Texts(table.texts(j)[0])
    # Most columns are ruled out by a few cells.
    if (texts := _count(some, j)) is None:
        return None
    likely = [not t or _STARTS_AS_NUMBER.match(t) or is_gap_word(t) for t in texts]
    return None if sum(map(bool, likely)) < len(texts) / 3 else _count(table, j)


def _merge(a: Texts | None, b: Texts | None) -> Texts | None:
    return None if a is None or b is None else a + b


def infer_number_formats(
    schema: Schema, source: ChunkSource, declared: Sequence[str | None], min_rows: float = 2
) -> Schema:
    """The schema with a number format for each column of text that has one reading as numbers.
    Other text among them is remembered if ``min_rows`` rows hold it."""
    unread = (c.position for c in schema.columns if not (c.layout or c.number_format))
    required = {j: bool(declared[j]) for j in unread if declared[j] in (None, NUMERICAL)}

    def summarise(chunk: Chunk) -> tuple[set[int], list[Texts | None]]:
        table = chunk.table
        if table.is_numeric:
            return set(), [Texts() for _ in required]
        return table.durations(), [_texts(table, *pair) for pair in required.items()]

    durations, found = ColumnSubset(source, schema).reduce(
        summarise, lambda a, b: (a[0] | b[0], list(map(_merge, a[1], b[1])))
    )
    columns = [replace(c, is_duration=c.position in durations) for c in schema.columns]
    for (j, is_required), texts in zip(required.items(), found, strict=True):
        if not texts:
            continue
        name = schema.names[j]
        if is_required:
            columns[j] = replace(columns[j], number_format=required_format(name, texts))
        else:
            columns[j] = replace(columns[j], number_format=inferred_format(name, texts, min_rows))
        if isinstance(columns[j].number_format, DurationFormat):
            # Later cells may be durations of any type.
            columns[j] = replace(columns[j], is_duration=None)
    schema = replace(schema, columns=tuple(columns))
    # A fit converts a column once, and so will not warn of the same odd cells again.
    with quietly():
        formatted = [c.position for c in columns if c.number_format]
        ColumnSubset(source, schema).reduce(lambda c: len(c.table.numbers(formatted)), max)
    return schema
