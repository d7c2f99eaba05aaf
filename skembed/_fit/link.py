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
from .glm import MAX_REGRESSORS, NORMAL, POISSON, Halves

# Where a target varies by less than this share of its mean, the logarithm is nearly straight.
_MIN_VARIATION = 0.3
# The link must cut the held-out errors by this many standard errors.
_MIN_T = 2


def with_link(task: Task, spec: ModelSpec, folds: Folds) -> Task:
    """The ``task``, or its form with a logarithmic link if held-out rows confirm that."""
    sample = folds.rows.sampled()
    if not (isinstance(task, SquaredError) and can_take_logarithm(task, sample.chunks)):
        return task
    if (halves := Halves.of(folds)) is None:
        return task
    y = halves.gather(lambda chunk: task.as_at_fit(target_of(chunk)).numbers())[:, 0]
    if not halves.can_test(y):
        return task
    y = y / y.max()
    y /= np.average(y, weights=halves.weights)
    if np.average((y - 1) ** 2, weights=halves.weights) < _MIN_VARIATION**2:
        return task
    x = halves.gather(lambda chunk: spec.regressors(chunk, MAX_REGRESSORS))
    if not x.shape[1]:
        return task
    plain, linked = ((halves.predict(x, y, family) - y) ** 2 for family in (NORMAL, POISSON))
    return with_log_link(task) if halves.confirms(plain - linked, _MIN_T) else task


def can_take_logarithm(task: SquaredError, chunks: list[Chunk]) -> bool:
    """Whether the task is the plain squared error of one target, which is never negative."""
    each = (task.as_at_fit(target_of(chunk)).numbers() for chunk in chunks)
    is_plain = type(task) is SquaredError and task.tails is None
    return is_plain and all(y.shape[1] == 1 and y.min() >= 0 for y in each)


def with_log_link(task: SquaredError) -> LogLinkSquaredError:
    return LogLinkSquaredError(number_formats=task.number_formats)
