"""Fit, transform and predict on Dask DataFrames, in bounded memory.

The functions use whichever Dask scheduler is current. A fitted estimator is an ordinary one:
its pickle needs no Dask.
"""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.utils import get_tags

from ._base import TableEstimator
from ._partitions import Partitions

__all__ = ["fit", "predict", "transform"]

Estimator = TypeVar("Estimator", bound=TableEstimator)


def _check(estimator: Any, X: Any, method: str) -> None:
    if not isinstance(estimator, TableEstimator) or not hasattr(estimator, method):
        raise TypeError(f"Expected a skembed estimator that has {method}, got {estimator!r}.")
    if not isinstance(X, dd.DataFrame):
        raise TypeError(
            f"X must be a Dask DataFrame, got {type(X).__name__}. For a table in memory, call "
            f"estimator.{method}(X)."
        )


def fit(estimator: Estimator, X: dd.DataFrame, y: Any = None) -> Estimator:
    """Fit a skembed estimator in place, and return it.

    The workers summarise and encode the partitions. A network is trained in this process, on a
    stream of shuffled pieces of them.

    Parameters
    ----------
    estimator : a skembed estimator
    X : dask.dataframe.DataFrame
    y : dask.dataframe.Series or DataFrame, optional
        Partitioned as ``X`` is; a column of the same frame, for instance.
    """
    _check(estimator, X, "fit")
    if y is None and get_tags(estimator).target_tags.required:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but y is None.")
    return estimator._fit_data(Partitions.of(X, y if estimator._uses_target() else None))


def transform(estimator: Any, X: dd.DataFrame) -> dd.DataFrame:
    """A lazy frame of ``estimator.transform``, with ``X``'s index and the output's names."""
    _check(estimator, X, "transform")
    names = estimator.get_feature_names_out()
    meta = pd.DataFrame(np.empty((0, len(names)), estimator._output_dtype()), columns=names)
    return _map(_transform_partition, estimator, X, meta)


def predict(estimator: Any, X: dd.DataFrame) -> dd.Series | dd.DataFrame:
    """A lazy series of ``estimator.predict`` (a frame for several targets) with ``X``'s index."""
    _check(estimator, X, "predict")
    estimator._check_fitted()
    if hasattr(estimator, "classes_"):
        meta = pd.Series(estimator.classes_, name="prediction")[:0]
    elif (n_targets := estimator._architecture["n_outputs"]) > 1:
        meta = pd.DataFrame(np.empty((0, n_targets))).add_prefix("prediction")
    else:
        meta = pd.Series([], dtype=np.float64, name="prediction")
    return _map(_predict_partition, estimator, X, meta)


def _map(function: Callable[..., Any], estimator: Any, X: dd.DataFrame, meta: Any) -> Any:
    estimator._check_columns(Partitions.header_of(X))
    meta = meta.set_axis(X._meta.index)
    # As one task of the graph, the estimator reaches each worker once. The copy keeps a later
    # fit from changing a result that has not been computed yet.
    shared = dask.delayed(copy.copy(estimator), traverse=False)
    return X.map_partitions(function, shared, _Empty(meta), meta=meta, enforce_metadata=False)


class _Empty:
    """An output with no rows, wrapped so that Dask does not align it with the partitions."""

    def __init__(self, output: Any) -> None:
        self.output = output


def _transform_partition(partition: pd.DataFrame, estimator: Any, empty: _Empty) -> pd.DataFrame:
    if not len(partition):
        return empty.output
    values = np.asarray(estimator.transform(partition))
    return pd.DataFrame(values, partition.index, empty.output.columns, copy=False)


def _predict_partition(partition: pd.DataFrame, estimator: Any, empty: _Empty) -> Any:
    if not len(partition):
        return empty.output
    values = estimator.predict(partition)
    if values.ndim == 2:
        return pd.DataFrame(values, partition.index, empty.output.columns)
    return pd.Series(values, partition.index, empty.output.dtype, empty.output.name)
