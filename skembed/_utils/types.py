"""The types of parameters and inputs that several estimators share."""

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame

Shape: TypeAlias = tuple[int, ...]
# One row, by column name.
Row: TypeAlias = Mapping[str, object]
TableLike: TypeAlias = IntoDataFrame | np.ndarray | Row | Sequence[Row | Iterable[object]]
TargetLike: TypeAlias = IntoDataFrame | Iterable[object]
# Columns by name or 0-based position.
ColumnList: TypeAlias = Iterable[str | int]
MissingValues: TypeAlias = Iterable[object] | Mapping[str, object] | Mapping[int, object]
RandomState: TypeAlias = int | np.random.RandomState
# A number of bins, or their edges.
ColumnBins: TypeAlias = int | Sequence[float] | np.ndarray
BinsLike: TypeAlias = (
    int | Sequence[ColumnBins] | Mapping[str, ColumnBins] | Mapping[int, ColumnBins]
)
Periods: TypeAlias = Sequence[float | dt.timedelta | np.timedelta64]
Orders: TypeAlias = Sequence[int] | int | str
Zone: TypeAlias = str | dt.tzinfo
