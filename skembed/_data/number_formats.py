"""Finds, at fit, which columns hold durations, or numbers written as text such as ``$1,200``."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from .._data.chunks import Chunk, Selection, Source
from .._table import NUMERICAL, Schema, Table
from .._table.cells import BOOLS, DURATIONS, FEW_CELLS, NUMBERS
from .._table.lists import holds_lists
from .._table.number_format import (
    DurationFormat,
    NumberFormat,
    read_as_numbers,
    required_number_format,
)
from .._utils.messages import quietly, warn

# A column of text is numerical if this share of its cells is.
_MIN_SHARE = 0.8
_MAX_ODD_TEXTS = 1000
_STARTS_AS_NUMBER = re.compile(r"\D{0,5}\d")
# The units that show "m" to mean minutes, and not months or metres.
_CLOCK_UNIT = re.compile(r"\d ?(h|s|min)", re.IGNORECASE)

# How many cells hold each stripped text. Those that hold a number as it is count under None.
Texts = Counter[str | None]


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
    n_likely = sum(n for text, n in texts.items() if text is None or _STARTS_AS_NUMBER.match(text))
    return None if n_likely < texts.total() / 3 else _count(table, j)


def _merge(a: Texts | None, b: Texts | None) -> Texts | None:
    return None if a is None or b is None else a + b


def _inferred_format(name: str, cells: Texts, min_rows: float) -> NumberFormat | None:
    """The format of an undeclared column, if its text is numbers or durations."""
    texts = [text for text in cells if text is not None]
    # A stand-in for the cells that need no reading.
    plain = ["0"] * (None in cells)
    counts = [cells[text] for text in texts] + [cells[None]] * len(plain)
    readings = read_as_numbers(texts + plain, counts) if texts else None
    if readings and not readings.odd:
        # Bare numbers that a file reader has left as text are more often codes.
        readings.warn_of_doubt(name)
        return readings.only if readings.is_marked else None

    candidates: list[tuple[NumberFormat, list[str]]] = []
    if readings and len(readings.number_formats) == 1:
        has_codes = any(re.fullmatch(r"0\d+", text) for text in texts)
        candidates += [] if has_codes else [(readings.number_formats[0], readings.odd)]
    if any(map(_CLOCK_UNIT.search, texts)):
        durations = DurationFormat()
        candidates.append((durations, [text for text in texts if durations.parse(text) is None]))
    if not candidates:
        return None
    number_format, odd = min(candidates, key=lambda pair: sum(cells[text] for text in pair[1]))
    if (n_odd := sum(cells[text] for text in odd)) > (1 - _MIN_SHARE) * cells.total() + 1e-9:
        return None
    odd.sort(key=lambda text: -cells[text])
    if odd:
        warn(
            f"Column {name!r} is read as numbers, but {n_odd} of its {cells.total()} cells are "
            f"not, such as {odd[0]!r}. They count as missing, except that the estimators that "
            "train learn a vector for each that recurs. Correct them or list them in "
            "missing_values, or to treat the column as categories, list it in categorical=."
        )
    recurring = [text for text in odd if cells[text] >= max(min_rows, 2)]
    return replace(number_format, odd_texts=tuple(recurring[:_MAX_ODD_TEXTS]))


def infer_number_formats(
    schema: Schema, source: Source, declared: Collection[str | None], min_rows: float = 2
) -> Schema:
    """The schema with a number format for each column of text that has one reading as numbers.
    Other text among them is remembered if ``min_rows`` rows hold it."""
    pairs = zip(schema.columns, declared, strict=True)
    required = {
        c.position: bool(role) for c, role in pairs if role in (None, NUMERICAL) and not c.layout
    }

    def summarise(chunk: Chunk) -> tuple[set[int], list[Texts | None]]:
        table = chunk.table
        if table.is_numeric:
            return set(), [Texts() for _ in required]
        return table.durations(), [_texts(table, *pair) for pair in required.items()]

    durations, found = Selection(source, schema).reduce(
        summarise, lambda a, b: (a[0] | b[0], list(map(_merge, a[1], b[1])))
    )
    columns = [replace(c, is_duration=c.position in durations) for c in schema.columns]
    for (j, is_required), texts in zip(required.items(), found, strict=True):
        if not texts:
            continue
        name = schema.names[j]
        if is_required:
            columns[j] = replace(columns[j], number_format=_required_format(name, texts))
        else:
            columns[j] = replace(columns[j], number_format=_inferred_format(name, texts, min_rows))
        if isinstance(columns[j].number_format, DurationFormat):
            # Later cells may be durations of any type.
            columns[j] = replace(columns[j], is_duration=None)
    schema = replace(schema, columns=tuple(columns))
    # A fit converts a column once, and so will not warn of the same odd cells again.
    with quietly():
        formatted = [c.position for c in columns if c.number_format]
        Selection(source, schema).reduce(lambda c: len(c.table.numbers(formatted)), max)
    return schema


def _required_format(name: str, cells: Texts) -> NumberFormat | None:
    texts, durations = [text for text in cells if text is not None], DurationFormat()
    readings = read_as_numbers(texts)
    if not (readings and readings.only) and all(durations.parse(t) is not None for t in texts):
        return durations
    return required_number_format(name, texts)
