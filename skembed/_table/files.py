"""Warnings about the traces of a file that was read wrongly, or that holds more than its rows."""

import re

import numpy as np
import pandas as pd

from .._utils.messages import warn
from .cells import FEW_CELLS
from .table import Table

_NO_NAME = re.compile(r"Unnamed: \d+|column_\d+|_duplicated_\d+|\s*")
_TOTAL = re.compile(
    r"\W*(grand |sub)?(totals?|sum|all|totale|summe|gesamt|合计|合計)\b", re.IGNORECASE
)
_MIN_SUMMED = 4


def warn_of_file_faults(table: Table) -> None:
    if table.is_numeric and table.n_rows * table.n_columns > 2**20:
        # So large an array is no spreadsheet, and the search would slow its fit.
        return
    _warn_of_one_column(table)
    _warn_of_trailing_separator(table)
    _warn_of_empty_rows(table)
    _warn_of_totals(table)


def _warn_of_one_column(table: Table) -> None:
    if table.n_columns > 1:
        return
    name, head = table.names[0], table.rows(slice(FEW_CELLS))
    texts = head.texts(0)[0] if head.column(0).dtype.kind in "OUT" else []
    # Where decimal commas have split a line, pandas has made an index of its start.
    has_index = not isinstance(table.index, pd.RangeIndex | None)
    for separator in ";\t|,":
        # Without a header, it takes the same few separators in every cell.
        counts = {text.count(separator) for text in texts}
        is_regular = (
            len(texts) > 4 and len(counts) == 1 and min(counts) > 1 + 2 * (separator == ",")
        )
        if is_regular or (separator in name and (any(counts) or (has_index and separator != ","))):
            warn(
                f"The table has the one column {name!r:.80}. If it is a file read with the wrong "
                f"separator, read it with sep={separator!r}, and with decimal=',' if it has "
                "decimal commas."
            )
            return


def _warn_of_trailing_separator(table: Table) -> None:
    name, last = table.names[-1], table.n_columns - 1
    if not last or not all(
        pd.isna(some.column(last)).all() for some in (table.rows(slice(1)), table)
    ):
        return
    index = pd.RangeIndex(0) if table.index is None else table.index
    if _NO_NAME.fullmatch(name):
        warn(
            f"The last column, {name!r}, has no name and no values, as if each line of the file "
            "ended with a separator. Drop it."
        )
    elif index.names == [None] and index.dtype.kind not in "iuM":
        warn(
            f"The last column, {name!r}, is empty, and the index holds values such as "
            f"{index[0]!r:.80}. If each row of the file ends with a separator, the columns have "
            "shifted: read it with index_col=False."
        )


def _warn_of_empty_rows(table: Table) -> None:
    """Warn of rows with no value at all, if they are the only gaps of some column."""
    empty = np.ones(table.n_rows, dtype=bool)
    gaps = []
    for j in range(table.n_columns):
        missing = np.asarray(pd.isna(table.column(j)))
        empty &= missing
        if not empty.any():
            return
        gaps.append(missing.sum())
    if table.n_columns > 1 and min(gaps) == empty.sum() < table.n_rows:
        warn(
            f"{empty.sum()} row(s) are empty in every column, the first at position "
            f"{empty.argmax()}, and column {table.names[int(np.argmin(gaps))]!r} is missing "
            "nowhere else. If they are blank lines of a file, drop them: dropna(how='all')."
        )


def _warn_of_totals(table: Table) -> None:
    """Warn of a row that holds the sum of all others, or that is labelled as a total and holds the
    largest value."""
    head = table.rows(slice(1))
    numeric = [j for j in range(table.n_columns) if head.column(j).dtype.kind in "fiu"]
    # By row, the columns in which it is the largest, and those in which it is the sum.
    largest: dict[int, list[int]] = {}
    summed: dict[int, list[int]] = {}
    for j in numeric[:8]:
        values = pd.Series(table.column(j)).to_numpy(np.float64, na_value=0)
        with np.errstate(all="ignore"):
            total, top = values.sum(), int(values.argmax())
            largest.setdefault(top, []).append(j)
            for row in {top, table.n_rows - 1}:
                is_sum = abs(total - 2 * values[row]) < 1e-4 * abs(values[row])
                if is_sum and np.count_nonzero(values) > _MIN_SUMMED:
                    summed.setdefault(row, []).append(j)
    for row, columns in (largest | summed).items():
        one = table.rows(slice(row, row + 1))
        others = range(table.n_columns) if len(numeric) < table.n_columns else ()
        cells = [one.column(j)[0] for j in others]
        labels = (cell.strip(" :") for cell in cells if isinstance(cell, str))
        is_labelled = any(map(_TOTAL.fullmatch, labels))
        is_summed = row in summed and 2 * len(columns) >= len(numeric[:8]) and table.n_rows > 9
        if is_summed or (is_labelled and (row in summed or row == table.n_rows - 1)):
            j = columns[0]
            warn(
                f"The row at position {row} looks like a row of totals: column {table.names[j]!r} "
                f"holds {one.column(j)[0]:g} there. If it is one, drop it."
            )
            return
