"""Fit, transform and predict on Dask DataFrames, in bounded memory.

The functions use whichever Dask scheduler is current. A fitted estimator is an ordinary one:
its pickle needs no Dask.
"""

import copy
from functools import partial
from typing import Any, TypeAlias

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from ._data.cluster import outside_worker_threads
from ._data.partitions import Frames, Partitions, Step, by_name, read_partition
from ._estimator import Estimator, TableEstimator, fitted_state
from ._fit.plan import Fit
from ._model.model import OutOfFold
from ._model.model import Output as OutputName
from ._refit.parameters import source_order
from ._utils.ops import NUMPY
from .pipeline import checked_output, refuse_inherited_leak

__all__ = ["fit", "fit_transform", "predict", "transform"]

Output: TypeAlias = pd.Series | pd.DataFrame


def _check(estimator: object, X: object, method: str) -> None:
    if not isinstance(estimator, TableEstimator) or not hasattr(estimator, method):
        raise TypeError(f"Expected a skembed estimator that has {method}, got {estimator!r}.")
    if not isinstance(X, dd.DataFrame):
        raise TypeError(
            f"X must be a Dask DataFrame, got {type(X).__name__}. For a table in memory, call "
            f"estimator.{method}(X)."
        )


def fit(
    estimator: Estimator,
    X: dd.DataFrame,
    y: dd.Series | dd.DataFrame | None = None,
    *,
    sample_weight: dd.Series | None = None,
) -> Estimator:
    """Fit a skembed estimator in place, and return it.

    The workers summarise and encode the partitions. Under a ``distributed.Client`` they also
    train the network, if they have torch. Otherwise it is trained in this process, on a stream of
    shuffled pieces of the table.

    Parameters
    ----------
    estimator : a skembed estimator
    X : dask.dataframe.DataFrame
    y : dask.dataframe.Series or DataFrame, optional
        Partitioned as ``X`` is; a column of the same frame, for instance.
    sample_weight : dask.dataframe.Series, optional
        Partitioned as ``X`` is. It weights the loss of an estimator that trains.
    """
    _fit(estimator, X, y, sample_weight)
    return estimator


def _fit(
    estimator: TableEstimator[Any],
    X: dd.DataFrame,
    y: dd.Series | dd.DataFrame | None,
    sample_weight: dd.Series | None,
) -> object:
    _check(estimator, X, "fit")
    if y is None and get_tags(estimator).target_tags.required:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but y is None.")
    if sample_weight is not None and not has_fit_parameter(estimator, "sample_weight"):
        raise TypeError(f"{type(estimator).__name__} takes no sample_weight. Leave it out.")
    X = X[names] if (names := source_order(estimator, X.columns)) else X
    with outside_worker_threads():
        return estimator._fit_dataset(
            lambda uses_y: Partitions.of(X, y if uses_y else None, sample_weight)
        )


def fit_transform(
    estimator: BaseEstimator,
    X: dd.DataFrame,
    y: dd.Series | dd.DataFrame | None = None,
    *,
    sample_weight: dd.Series | None = None,
) -> dd.DataFrame:
    """Fit a skembed transformer in place, and return a lazy frame of its output for ``X``.

    The arguments are those of ``fit``. A ``TabEmbedPipeline`` gives each row its vector from the
    fold that held it out, so train the next model on this frame, and not on that of ``transform``.
    """
    _check(estimator, X, "transform")
    refuse_inherited_leak(estimator, y is not None)
    steps = {type(step).__name__ for step in X.optimize(fuse=False).expr.walk()}
    if steps & {"DiskShuffle", "P2PShuffle"}:
        raise ValueError(
            "X comes from a merge or a shuffle, whose rows Dask gives in another order each time. "
            "The vectors would then be paired with other rows' targets. Call persist() on the "
            "frame, or write it to Parquet and read it back, before you take X and y from it."
        )
    fit = _fit(estimator, X, y, sample_weight)
    if not (isinstance(fit, Fit) and fit.out_of_fold and fit.out_of_fold.by_fold):
        return transform(estimator, X)
    X = X[names] if (names := source_order(estimator, X.columns)) else X
    rows, empty = fit.folds.rows, _Empty(_empty_output(estimator, X), X.columns)
    assert isinstance(rows, Partitions)
    embed = partial(_embed_partition, fit.out_of_fold, checked_output(estimator), rows.steps, empty)
    shared = dask.delayed(embed, traverse=False)
    parts = [shared(part.frames, part.start) for part in rows.parts]
    divisions = X.divisions if X.known_divisions else None
    return dd.from_delayed(parts, meta=empty.output, divisions=divisions, verify_meta=False)


def _empty_output(estimator: BaseEstimator, X: dd.DataFrame) -> pd.DataFrame:
    names = estimator.get_feature_names_out()
    values = np.empty((0, len(names)), estimator._output_dtype())
    return pd.DataFrame(values, X._meta.index, names)


def transform(estimator: BaseEstimator, X: dd.DataFrame) -> dd.DataFrame:
    """A lazy frame of ``estimator.transform``, with ``X``'s index and the output's names."""
    _check(estimator, X, "transform")
    return _map("transform", estimator, X, _empty_output(estimator, X))


def predict(estimator: BaseEstimator, X: dd.DataFrame) -> dd.Series | dd.DataFrame:
    """A lazy series of ``estimator.predict`` (a frame for several targets) with ``X``'s index."""
    _check(estimator, X, "predict")
    model = fitted_state(estimator)
    # One row, since pandas infers no type from an empty array of labels.
    answer = model.supervised.decide(NUMPY, np.zeros((1, model.network.n_outputs)))
    if answer.ndim == 2:
        meta = pd.DataFrame(answer).add_prefix("prediction")[:0]
    else:
        meta = pd.Series(answer, name="prediction")[:0]
    return _map("predict", estimator, X, meta)


def _map(
    method: str, estimator: BaseEstimator, X: dd.DataFrame, meta: Output
) -> dd.Series | dd.DataFrame:
    schema = fitted_state(estimator).schema
    if estimator._reads_by_name and schema.is_named and set(schema.names) <= set(X.columns):
        X = X[schema.names]
    schema.check(Partitions.header_of(X), type(estimator).__name__)
    meta = meta.set_axis(X._meta.index)
    # As one task of the graph, the estimator reaches each worker once. The copy keeps a later
    # fit from changing a result that has not been computed yet.
    shared = dask.delayed(copy.copy(estimator), traverse=False)
    empty = _Empty(meta, X.columns)
    return X.map_partitions(_apply, shared, method, empty, meta=meta, enforce_metadata=False)


class _Empty:
    """An output with no rows, and the input's columns, wrapped so that Dask leaves them alone."""

    def __init__(self, output: Output, columns: pd.Index) -> None:
        self.output, self.columns = output, columns


def _embed_partition(
    models: OutOfFold,
    output: OutputName,
    steps: tuple[Step, ...],
    empty: _Empty,
    frames: Frames,
    start: int,
) -> pd.DataFrame:
    """The cross-fitted vectors of a partition. ``steps`` assign its rows as they did in the fit."""
    if not len(partition := frames[0]):
        return empty.output
    positions = folds = np.empty(0, np.intp)
    for assigned in read_partition(frames, start + np.arange(len(partition)), steps):
        positions, folds = assigned.positions - start, assigned.folds
    table = models.mean.schema.read(partition, "TabEmbedPipeline")
    values = models.infer(table, positions, folds, output)
    return pd.DataFrame(values, partition.index, empty.output.columns, copy=False)


def _apply(partition: pd.DataFrame, estimator: BaseEstimator, method: str, empty: _Empty) -> Output:
    """The result of the estimator's ``method`` on one partition."""
    if not len(partition):
        return empty.output
    values = np.asarray(getattr(estimator, method)(by_name(partition, empty.columns)))
    if values.ndim == 2:
        return pd.DataFrame(values, partition.index, empty.output.columns, copy=False)
    return pd.Series(values, partition.index, empty.output.dtype, empty.output.name)
