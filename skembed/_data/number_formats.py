"""Finds, at fit, which columns hold durations, or numbers written as text such as ``$1,200``."""

from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from .._data.chunks import Chunk, Selection, Source
from .._table import NUMERICAL, Schema, Table
from .._table.cells import FEW_CELLS
from .._table.number_format import read_as_numbers, required_number_format


def _texts(table: Table, j: int, is_required: bool) -> list[str] | None:
    """A column's distinct texts; None if they are surely not numbers with a unit."""
    head = table.rows(slice(FEW_CELLS))
    dtype = head.column(j).dtype
    if dtype.kind not in "OUT" or (dtype.name == "category" and not is_required):
        # On Dask, a partition in which it is all missing may have any dtype.
        return [] if is_required or pd.isna(head.column(j)).all() else None
    if is_required:
        return table.texts(j)[0]
    # Most columns are ruled out by their first cells.
    for some in (head, table):
        texts, is_all_text = some.texts(j)
        readings = read_as_numbers(texts) if texts else None
        if not is_all_text or (texts and not (readings and readings.is_marked)):
            return None
    return texts


def _merge(a: list[str] | None, b: list[str] | None) -> list[str] | None:
    return None if a is None or b is None else list(dict.fromkeys(a + b))


def infer_number_formats(
    schema: Schema, source: Source, declared: Collection[str | None]
) -> Schema:
    """The schema with a number format for each column of text that has one reading as numbers.

    Unless a column's ``declared`` role is numerical, every cell must show the same sign or unit.
    """
    pairs = zip(schema.columns, declared, strict=True)
    required = {
        c.position: bool(role) for c, role in pairs if role in (None, NUMERICAL) and not c.layout
    }

    def summarise(chunk: Chunk) -> tuple[set[int], list[list[str] | None]]:
        table = chunk.table
        if table.is_numeric:
            return set(), [[] for _ in required]
        return table.durations(), [_texts(table, *pair) for pair in required.items()]

    durations, found = Selection(source, schema).reduce(
        summarise, lambda a, b: (a[0] | b[0], list(map(_merge, a[1], b[1])))
    )
    columns = [replace(c, is_duration=c.position in durations) for c in schema.columns]
    for (j, is_required), texts in zip(required.items(), found, strict=True):
        if texts and is_required:
            columns[j] = replace(
                columns[j], number_format=required_number_format(schema.names[j], texts)
            )
        elif texts and (readings := read_as_numbers(texts)) and readings.is_marked:
            columns[j] = replace(columns[j], number_format=readings.only)
    return replace(schema, columns=tuple(columns))
