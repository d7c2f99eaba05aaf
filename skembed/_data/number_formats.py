"""Finds, at fit, which columns hold durations, or numbers written as text such as ``$1,200``."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from .._data.chunks import Chunk, Selection, Source
from .._table import NUMERICAL, Schema, Table
from .._table.cells import BOOLS, DURATIONS, FEW_CELLS, NUMBERS, is_gap_word, parse_number
from .._table.lists import holds_lists
from .._table.number_format import DurationFormat, NumberFormat, Reading, read_as_numbers
from .._utils.messages import quietly, warn

# A column of text is numerical if this share of its cells is, or of its distinct texts.
_MIN_SHARE = 0.8
_MAX_ODD_TEXTS = 1000
_STARTS_AS_NUMBER = re.compile(r"\D{0,5}\d")
_ZERO_PADDED = re.compile(r"0\d[\d.]*")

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
    likely = [not t or _STARTS_AS_NUMBER.match(t) or is_gap_word(t) for t in texts]
    return None if sum(map(bool, likely)) < len(texts) / 3 else _count(table, j)


def _merge(a: Texts | None, b: Texts | None) -> Texts | None:
    return None if a is None or b is None else a + b


def _may_be_codes(reading: Reading, has_other_text: bool) -> bool:
    """Whether the numbers are zero-padded, or are bare digits that a file reader was told to leave
    as text. Digits in groups are telephone numbers if they all have one length."""
    if not reading.number_format.unit and any(map(_ZERO_PADDED.fullmatch, reading.numbers)):
        return True
    joined = "".join(reading.numbers)
    is_grouped = " " in joined and len(set(map(len, reading.numbers))) > 1
    return not (has_other_text or is_grouped or re.search(r"[^-+ 0-9]", joined))


def _inferred_format(name: str, cells: Texts, min_rows: float) -> NumberFormat | None:
    """The format of an undeclared column, if its text is numbers or durations."""
    # 0 stands in for the cells that need no reading.
    texts = Counter({text or "0": n for text, n in cells.items()})
    if cells.keys() == {None} or (reading := read_as_numbers(texts)) is None:
        return None
    odd, n_odd = sorted(reading.odd, key=lambda t: -texts[t]), sum(texts[t] for t in reading.odd)
    share = max(1 - n_odd / cells.total(), 1 - len(odd) / len(texts))
    if share < _MIN_SHARE - 1e-9 or _may_be_codes(reading, len(reading.numbers) < len(texts)):
        return None
    reading.warn_of_doubt(name)
    if odd:
        warn(
            f"Column {name!r} is read as numbers, but {n_odd} of its {cells.total()} cells are "
            f"not, such as {odd[0]!r:.80}. They count as missing, except that the estimators that "
            "train learn a vector for each that recurs. Correct them or list them in "
            "missing_values, or to treat the column as categories, list it in categorical=."
        )
    recurring = [text for text in odd if cells[text] >= max(min_rows, 2)]
    return replace(reading.number_format, odd_texts=tuple(recurring[:_MAX_ODD_TEXTS]))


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
    """The format of a column that must hold numbers. None if its texts are plain numbers, or fit no
    format."""
    texts = {text: n for text, n in cells.items() if text is not None}
    if all(parse_number(text) is not None for text in texts):
        return None
    if (reading := read_as_numbers(texts)) is None:
        return None
    for text in reading.odd[:1]:
        raise ValueError(
            f"Column {name!r} is numerical, but {text!r:.80} is not written like its other cells. "
            "Correct it, or if it marks a gap, list it in missing_values."
        )
    reading.warn_of_doubt(name)
    return reading.number_format
