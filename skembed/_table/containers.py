"""pandas and polars frames, Arrow tables, arrays, dicts and lists of rows, as one ``Table``."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils import check_array

from .._utils.rules import Row
from .cells import FEW_CELLS, Column, native
from .table import Table


def read_table(
    X: object,
    keys: Sequence[str] | None = None,
    *,
    roles_known: bool = False,
    list_keys: Collection[str] = (),
    by_name: bool = False,
) -> Table:
    """Wrap ``X`` without copying it.

    Dicts are read by ``keys``, which are empty after a fit without names, and None before a fit.
    A lone dict may hold lists only under ``list_keys``. With ``by_name``, the ``keys`` pick and
    order a frame's columns too, and any further columns or keys are ignored.
    With ``roles_known``, dtypes no longer matter, so a frame of a few rows is unpacked by a
    single call, which is much quicker than visiting its columns.
    """
    if isinstance(X, pd.DataFrame):
        return _from_pandas(X, keys if by_name else None, roles_known)
    if (dicts := as_dicts(X, list_keys, keys if by_name else None)) is not None:
        names = list(keys_of(dicts) if keys is None else keys)
        return Table(cells_by_key(dicts, names, by_name), len(dicts), names, list(names))
    if type(X).__module__.startswith("dask"):
        raise TypeError(
            "A Dask collection would have to be loaded whole. Pass a Dask DataFrame to "
            "skembed.dask.fit, transform or predict instead, or call .compute() on it first."
        )
    frame = X if isinstance(X, np.ndarray) else nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Call .collect() on it first.")
    if isinstance(frame, nw.DataFrame):
        if by_name and keys:
            frame = frame[:, _positions(keys, frame.columns)]
        labels = _checked_labels(list(frame.columns), len(frame))
        columns: list[Any] = [_without_views(frame.get_column(name)) for name in frame.columns]
        table = _framed(columns, len(frame), labels)
        table.convert = _from_narwhals
        return table
    cells = _as_array(X)
    return Table(cells, len(cells), [f"x{j}" for j in range(cells.shape[1])])


def _from_pandas(X: pd.DataFrame, wanted: Sequence[str] | None, roles_known: bool) -> Table:
    if wanted and (labels := X.columns.tolist()) != wanted:
        X = X.iloc[:, _positions(wanted, labels)]
    labels = _checked_labels(X.columns.tolist(), len(X))
    # Arrow's types need their own conversion, and so do categories, or large ids would be rounded.
    is_few = roles_known and len(X) <= FEW_CELLS
    if is_few and {pd.ArrowDtype, pd.CategoricalDtype}.isdisjoint(map(type, X.dtypes.values)):
        # A zone can put the last hours of 9999 beyond what a Python object holds.
        with suppress(OverflowError):
            return _framed(X.to_numpy(dtype=object), len(X), labels)
    table = _framed([pandas_array(column) for _, column in X.items()], len(X), labels)
    table.index = X.index
    return table


def _positions(names: Sequence[str], labels: Sequence[object]) -> list[int]:
    """Where a frame has these columns, in their order. A later check names any that it lacks."""
    ranks = {name: rank for rank, name in enumerate(names)}
    found = sorted((ranks[label], j) for j, label in enumerate(labels) if label in ranks)
    return [j for _, j in found] if ranks.keys() <= set(labels) else list(range(len(labels)))


def _without_views(series: "nw.Series[Any]") -> "nw.Series[Any]":
    """Convert Arrow's view and run-end encoded types, from which pyarrow cannot take rows."""
    arrow = series.to_native()
    if series.implementation.is_pyarrow() and re.search("_view|run_end", str(arrow.type)):
        return nw.new_series(series.name, series.to_list(), backend=series.implementation)
    return series


def _framed(cells: np.ndarray | list[Column], n_rows: int, labels: list[object]) -> Table:
    is_named = all(isinstance(label, str) for label in labels)
    names = [str(label) if is_named else f"x{j}" for j, label in enumerate(labels)]
    return Table(cells, n_rows, names, labels)


def _checked_labels(labels: list[object], n_rows: int) -> list[object]:
    if n_rows == 0 or not labels:
        raise ValueError(
            f"Found a table with {n_rows} sample(s) and {len(labels)} feature(s), while a minimum "
            "of 1 row and 1 column is required."
        )
    if len(set(labels)) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise ValueError(f"The column names {repeated} are repeated. Give each column its own.")
    return labels


def _as_array(X: object) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), None, X.data)  # type: ignore[call-overload]
    if isinstance(X, list | tuple):
        # Left to itself, NumPy would turn the numbers of a mixed row into text.
        rows = [row for row in X if isinstance(row, list | tuple | np.ndarray)]
        if len({len(row) for row in rows}) > 1:
            raise ValueError("The rows of X differ in length. Fill the gaps with None.")
        if len(rows) == len(X) and rows and len(rows[0]) and np.iterable(rows[0][0]):
            # Nor must it unpack the cells that hold lists.
            X = np.fromiter(chain.from_iterable(rows), object).reshape(len(rows), -1)
        X = np.array(X, dtype=object)
    is_ready = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiubOmM"
    X = X if is_ready else check_array(X, dtype=None, ensure_all_finite=False)
    return native(np.asarray(X))


def pandas_array(series: pd.Series) -> Column:
    """The array behind a Series."""
    if isinstance(series.dtype, np.dtype):
        return native(series.to_numpy())
    if isinstance(series.dtype, pd.SparseDtype):
        return series.sparse.to_dense().to_numpy()
    if isinstance(series.dtype, pd.ArrowDtype):
        arrow = nw.from_native(series.array.__arrow_array__(), series_only=True)
        return _from_narwhals(_without_views(arrow))
    return series.array


def _from_narwhals(series: "nw.Series[Any]") -> Column:
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.DatetimeIndex(utc).tz_localize("UTC").tz_convert(dtype.time_zone).array
    # Whole numbers with gaps would pass through float64, which merges large ids.
    is_narrow = dtype not in (nw.Int128, nw.UInt128)
    is_exact = dtype.is_integer() and is_narrow and not series.null_count()
    if is_exact or dtype.is_float() or dtype in (nw.Datetime, nw.Date, nw.Duration, nw.String):
        return series.to_numpy()
    # Vectors stay arrays, since Python's floats take several times the memory.
    is_vector = isinstance(dtype, nw.List | nw.Array) and dtype.inner in (nw.Float32, nw.Float64)
    cells = np.fromiter(series.to_numpy() if is_vector else series.to_list(), object, len(series))
    if isinstance(dtype, nw.Enum):
        return pd.Categorical(cells, dtype.categories, ordered=True)
    if dtype == nw.Categorical and series.implementation.is_pyarrow():
        # The dictionary itself may hold a null, which pandas refuses as a category.
        arrow = series.to_native().combine_chunks()
        categories = pd.unique(np.array(arrow.dictionary.drop_null().to_pylist(), object))
        return pd.Categorical(cells, categories, ordered=arrow.type.ordered)
    if dtype == nw.Categorical:
        return pd.Categorical.from_codes(*pd.factorize(cells))
    return cells


def as_dicts(
    X: object, list_keys: Collection[str], wanted: Collection[str] | None
) -> Sequence[Row] | None:
    """The rows of ``X``, if they are dicts. Only any ``wanted`` keys are looked at."""
    # One kind of sparse matrix is a dict too.
    if isinstance(X, Mapping) and not hasattr(X, "shape"):
        for key, value in X.items():
            if (
                key not in list_keys
                and isinstance(value, Iterable)
                and not isinstance(value, str | bytes)
                and (wanted is None or key in wanted)
            ):
                raise TypeError(
                    f"A dict is one row, but its key {key!r:.80} holds a {type(value).__name__}. "
                    "For a dict of columns, pass pd.DataFrame(X)."
                )
        return [X]
    if not isinstance(X, list | tuple) or not X or not isinstance(X[0], Mapping):
        return None
    for i, row in enumerate(X):
        if not isinstance(row, Mapping):
            raise TypeError(f"Row 0 of X is a dict, but row {i} is {row!r:.60}. Make them alike.")
    return X


def keys_of(rows: Sequence[Row]) -> list[str]:
    """The column names of a new fit: every key, in order of first appearance."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    if not keys or not all(isinstance(key, str) for key in keys):
        raise ValueError(
            f"A dict's keys name its columns, so they must be text. Got {keys!r:.200}."
        )
    return keys


def cells_by_key(rows: Sequence[Row], keys: list[str], ignores_others: bool) -> np.ndarray:
    """An object array of shape (n_rows, len(keys))."""
    if not keys:
        raise ValueError(
            "A dict is matched by key, but this estimator was fitted without column names. Pass "
            "a list of rows with the values in the fitted order, or fit on named columns."
        )
    wanted = set(keys)
    for i, row in enumerate(rows):
        if not (row.keys() >= wanted if ignores_others else row.keys() == wanted):
            raise ValueError(_describe_keys(row, keys, f"Row {i} of X" if rows[1:] else "X"))
    cells = (row[key] for row in rows for key in keys)
    return np.fromiter(cells, object, len(rows) * len(keys)).reshape(len(rows), -1)


def _describe_keys(row: Row, keys: list[str], subject: str) -> str:
    faults = []
    if missing := [key for key in keys if key not in row]:
        faults.append(f"lacks the key(s) {missing!r:.400}: give None for a gap")
    if unknown := [key for key in row if key not in keys]:
        faults.append(f"has the unknown key(s) {unknown!r:.400}: drop or correct them")
    return f"{subject} {'; and it '.join(faults)}."
