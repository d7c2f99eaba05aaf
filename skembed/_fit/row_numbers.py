"""Columns that number the rows. In a file that is sorted by its target, they give it away."""

import re
from collections.abc import Iterable

import numpy as np

from .._data.dataset import Dataset, sampled_numbers
from .._model.model import FittedModel
from .._table import NUMERICAL, Schema
from .._utils.messages import warn
from .._utils.types import ColumnList

# What pandas, polars, Arrow and R call an index that they have saved or reset.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_0__|index|level_0|rownames|")
# Fewer distinct whole numbers may well be ages or years.
_MIN_ROWS = 200


def _distinct_whole_numbers(schema: Schema, data: Dataset, j: int) -> tuple[np.ndarray, float]:
    """Those in a sample of a column, and their share of the sample's rows."""
    values = sampled_numbers(data.sampled(), schema, [j])[:, 0]
    distinct = np.unique(values[values % 1 == 0])
    return distinct, len(distinct) / len(values)


def saved_indices(schema: Schema, data: Dataset, positions: Iterable[int]) -> list[int]:
    """Those of these numerical columns that hold a frame's index. Joined files repeat theirs."""
    named = (j for j in positions if _INDEX_NAME.fullmatch(schema.names[j]))
    return [
        j
        for j in named
        if _distinct_whole_numbers(schema, data, j)[1] > (0.9 if schema.names[j] == "index" else 0)
    ]


def warn_of_row_counters(model: FittedModel, data: Dataset, declared: ColumnList | None) -> None:
    """Warn if an undeclared column that counts the rows has most of the importance."""
    schema, shares = model.schema, model.importances
    if shares is None or len(schema) < 2 or data.n_rows < _MIN_ROWS or shares.max() <= 0.5:
        return
    listed = [schema.position(own, "numerical") for own in (() if declared is None else declared)]
    if schema.columns[j := int(shares.argmax())].role != NUMERICAL or j in listed:
        return
    distinct, share = _distinct_whole_numbers(schema, data, j)
    # A split may have left out some of the rows.
    if share == 1 and distinct[-1] - distinct[0] < 3 * data.n_rows:
        warn(
            f"Column {schema.names[j]!r} counts the rows, and has {shares[j]:.0%} of the "
            "importance. If the table was sorted by its target, that will not hold for new rows, "
            "so drop the column. If it is a real quantity, such as a day, list it in numerical=."
        )
