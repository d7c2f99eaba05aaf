"""Corrects a model of the mean, so that its predictions add up to the training targets' total.

Early stopping, dropout and the blend each move the total a little. Compressed outliers move it a
lot. What they add goes to the rows that are predicted to be outliers, and the rest to all rows.
"""

import math
from dataclasses import replace
from functools import partial
from operator import add, attrgetter

import numpy as np

from .._data.chunks import NO_FOLD, Chunk, ChunkList, ChunkSource
from .._data.dataset import Folds
from .._forecast.observations import ratio
from .._model.model import FittedModel, OutOfFold
from .._tasks.outliers import TotalCorrection, find_outliers, fit_tail_compression
from .._tasks.regression import SquaredError
from .._utils.messages import quietly
from .._utils.ops import NUMPY
from .chooser import choose

# Under a time limit, the total is that of a sample of this many rows.
_HURRIED_ROWS = 50_000


def with_right_total(model: FittedModel, folds: Folds, deadline: float) -> FittedModel:
    """The model with a correction of its total, if it predicts a mean."""
    task, rows = model.spec.task, folds.rows
    if not (isinstance(task, SquaredError) and task.is_mean and model.history):
        return model
    # A level holds each series to its own total, where a common shift would swamp the small ones.
    if (level := model.spec.level) and level.grid.series and not (task.tails or task.has_log_link):
        return model
    source: ChunkSource = rows
    sample = rows.sampled()
    if deadline < math.inf:
        source = sample = sample.thinned(_HURRIED_ROWS)
    y = sample.stacked(task.numbers)
    is_outlier = np.transpose([find_outliers(column) for column in y.T])
    tails, slopes = fit_tail_compression(y, is_outlier), np.ones((3, y.shape[1]))
    with np.errstate(over="ignore"):
        ends = np.nan_to_num([tails.low - tails.unit, tails.high + tails.unit])
    correction = TotalCorrection(ends, slopes, np.zeros(y.shape[1]))
    if task.tails:
        slopes[1] = _held_out_slopes(model, correction, folds, sample)
    correction = _balanced(correction, source.reduce(partial(_sums, model, correction), add), task)
    return model.with_tasks(lambda own: replace(own, correction=correction))  # type: ignore[type-var]


def _held_out_slopes(
    model: FittedModel, correction: TotalCorrection, folds: Folds, sample: ChunkList
) -> np.ndarray:
    """For each target, how much it rises with the ordinary predictions on held-out rows."""
    task, predict = model.spec.task, OutOfFold(model.each_fold(), model).predict
    assert isinstance(task, SquaredError)
    held = sample.mapped(lambda chunk: chunk.rows(np.flatnonzero(chunk.folds != NO_FOLD)))
    if not held.n_rows:
        return np.ones(task.n_outputs)
    below, within, above = correction.parts(NUMPY, held.stacked(predict))
    weights = held.stacked(Chunk.row_weights)[:, None] * (below == above)
    y = held.stacked(task.numbers)
    # In units of the largest, so that no square overflows.
    x, errors = (own / np.abs(y).max(axis=0).clip(1e-300) for own in (within, y - within))
    parts = folds.for_choices(held).stacked(attrgetter("folds"))
    excess = partial(_excess_slope, parts, held.stacked(Chunk.clusters))
    return 1 + np.array(list(map(excess, x.T, errors.T, weights.T)))


def _excess_slope(
    folds: np.ndarray, clusters: np.ndarray, x: np.ndarray, errors: np.ndarray, weights: np.ndarray
) -> float:
    """How much the ``errors`` rise with the predictions ``x``, if the slope that the other
    ``folds`` find holds in each fold; otherwise 0."""
    x, errors = (own - ratio(weights @ own, weights.sum(), 0) for own in (x, errors))
    products, squares = (np.bincount(folds, weights * x * own) for own in (errors, x))
    of_others = ratio(products.sum() - products, squares.sum() - squares, 0).clip(0)
    losses = [weights * errors**2, weights * (errors - of_others[folds] * x) ** 2]
    is_confirmed = choose("total's slope", losses, clusters)
    return max(products.sum() / squares.sum(), 0) if is_confirmed else 0


def _sums(model: FittedModel, correction: TotalCorrection, chunk: Chunk) -> np.ndarray:
    """Weighted sums of shape (3, 5, n_targets): over the rows that are predicted below the ordinary
    range, all rows, and those above it; of 1, the target, and the three parts of the prediction."""
    assert isinstance(model.spec.task, SquaredError)
    table, y = model.schema.view(chunk.table), model.spec.task.numbers(chunk)
    # The correction is made in each fold. That matters only where it is not one straight line.
    is_bent = (np.abs(correction.ends) < np.finfo(np.float64).max).any()
    with quietly():
        models = model.each_fold() if is_bent else [model]
        each = [own.infer(table, "predictions") for own in models]
    below, within, above = np.mean([correction.parts(NUMPY, own) for own in each], axis=0)
    weights = chunk.row_weights()[:, None] * np.array([below < 0, np.ones_like(y), above > 0])
    return np.einsum("git,kit->gkt", weights, np.array([np.ones_like(y), y, below, within, above]))


def _balanced(correction: TotalCorrection, sums: np.ndarray, task: SquaredError) -> TotalCorrection:
    """The correction under which the total is right in each tail, and over all rows."""
    slopes = correction.slopes.copy()
    for side in (0, 2):
        _, wanted, *parts = sums[side]
        np.divide(wanted - parts[1], parts[side], out=slopes[side], where=parts[side] != 0)
    slopes = slopes.clip(0)
    weight, wanted, *parts = sums[1]
    missing = wanted - (slopes * parts).sum(axis=0)
    if not task.has_log_link:
        return replace(correction, slopes=slopes, shift=missing / weight)
    # A factor keeps the predictions positive.
    slopes[1] = np.maximum(1 + missing / parts[1], 1e-6)
    return replace(correction, slopes=slopes)
