"""Chooses whether squared error is learned through a logarithmic link.

Effects on a price or a count tend to multiply, and its noise to grow with its size. Two additive
models, one for each link, show on held-out rows whether that holds for a table.
"""

import numpy as np

from .._data.chunks import Chunk
from .._data.folds import Folds
from .._data.target import target_of
from .._model.spec import ModelSpec
from .._network.tasks.base import Task
from .._network.tasks.regression import LogLinkSquaredError, SquaredError
from .._utils.ridge import ridge

_N_ROWS, _MIN_ROWS, _MAX_REGRESSORS, _NEWTON_STEPS = 4000, 100, 96, 5
# Where a target varies by less than this share of its mean, the logarithm is nearly straight.
_MIN_VARIATION = 0.3
# The link must cut the held-out errors by this many standard errors.
_MIN_T = 2


def with_link(task: Task, spec: ModelSpec, folds: Folds) -> Task:
    """The ``task``, or its form with a logarithmic link if held-out rows confirm that."""
    sample = folds.rows.sampled()
    if not (isinstance(task, SquaredError) and can_take_logarithm(task, sample.chunks)):
        return task
    sample = sample.thinned(_N_ROWS)
    y = np.concatenate(sample.gather(lambda c: task.as_at_fit(target_of(c)).numbers()))[:, 0]
    if len(y) < _MIN_ROWS or not y.any():
        return task
    weights = np.concatenate(sample.gather(Chunk.row_weights))
    y = y / y.max()
    y /= np.average(y, weights=weights)
    if np.average((y - 1) ** 2, weights=weights) < _MIN_VARIATION**2:
        return task
    x = np.concatenate(sample.gather(lambda chunk: spec.regressors(chunk, _MAX_REGRESSORS)))
    # A single network holds out too few rows, so those are dealt again.
    parts = np.concatenate(sample.gather(lambda chunk: chunk.folds))
    parts = np.arange(len(y)) if folds.n_folds == 1 else parts
    gains = np.zeros(len(y))
    for is_held in (parts % 2 == 0, parts % 2 == 1):
        own = x[~is_held].astype(np.float64), y[~is_held], weights[~is_held]
        if not (x.shape[1] and own[1].any()):
            return task
        for sign, is_log in ((1, False), (-1, True)):
            gains[is_held] += sign * (_predict(*own, x[is_held], is_log) - y[is_held]) ** 2
    gains *= weights
    return with_log_link(task) if gains.mean() * len(y) ** 0.5 > _MIN_T * gains.std() else task


def can_take_logarithm(task: SquaredError, chunks: list[Chunk]) -> bool:
    """Whether the task is the plain squared error of one target, which is never negative."""
    each = (task.as_at_fit(target_of(chunk)).numbers() for chunk in chunks)
    is_plain = type(task) is SquaredError and task.tails is None
    return is_plain and all(y.shape[1] == 1 and y.min() >= 0 for y in each)


def with_log_link(task: SquaredError) -> LogLinkSquaredError:
    return LogLinkSquaredError(number_formats=task.number_formats)


def _predict(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, new: np.ndarray, is_log: bool
) -> np.ndarray:
    """The predictions for ``new`` rows of a ridge regression, or with ``is_log`` of a Poisson
    regression by iteratively reweighted least squares. They stay within the range of ``y``."""
    means = (y + y.mean()) / 2
    for _ in range(_NEWTON_STEPS if is_log else 1):
        values, shares = (
            (np.log(means) + y / means - 1, weights * means) if is_log else (y, weights)
        )
        centre, level = np.average(x, 0, shares), np.average(values, 0, shares)
        slopes = ridge(x - centre, (values - level)[:, None], shares)[:, 0]
        means = np.exp((level + (x - centre) @ slopes).clip(-10, 10))
    found = level + (new - centre) @ slopes
    return np.asarray((np.exp(found.clip(-10, 10)) if is_log else found).clip(y.min(), y.max()))
