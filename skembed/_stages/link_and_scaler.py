"""Chooses the link of squared error, and what ``scaler="auto"`` means. For each candidate, a linear
model of one half of the rows is tested on the other half.

Effects on a price or a count tend to multiply, and its noise to grow with its size. A logarithmic
link suits such a target.

The robust scaler draws a long tail together. That is right where large values say nothing more.
It is wrong where each doubling counts, as that of a house's area does, and where what counts is
whether a value is above zero at all. Logarithms or ranks suit such columns.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from .._columns.base import FitContext
from .._columns.numbers import Numbers
from .._columns.reading import TableReader
from .._data.chunks import Chunk
from .._data.dataset import Folds
from .._data.target import CLASSIFICATION, target_of
from .._model.spec import ModelSpec
from .._tasks.base import Supervised, Task
from .._tasks.classification import LogLoss
from .._tasks.regression import LogLinkSquaredError, SquaredError
from .._utils.ops import NUMPY
from ..preprocessing.scaling._scalers import fit_scaler
from .chooser import BINOMIAL, MAX_REGRESSORS, NORMAL, POISSON, Halves

# Where a target varies by less than this share of its mean, the logarithm is nearly straight.
_MIN_VARIATION = 0.3
# The link must cut the held-out errors by this many standard errors.
_LINK_T = 2

# A scaler must cut the held-out deviance of the best one so far by this many standard errors.
_SCALER_T = 1
_MAX_OUTPUTS = 4
# A column has a long tail if this share of its robust scores lie beyond this size. A normal
# distribution has a fifteenth as many there.
_TAIL_SHARE, _TAIL_SCORE = 0.005, 2
# A flag or a grade has no more values than this.
_FEW_VALUES = 10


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
    x = halves.gather(lambda chunk: spec.dense_design(chunk, MAX_REGRESSORS))
    if not x.shape[1]:
        return task
    plain, linked = ((halves.predict(x, y, family) - y) ** 2 for family in (NORMAL, POISSON))
    return with_log_link(task) if halves.confirms(plain - linked, _LINK_T) else task


def can_take_logarithm(task: SquaredError, chunks: list[Chunk]) -> bool:
    """Whether the task is the plain squared error of one target, which is never negative."""
    each = (task.as_at_fit(target_of(chunk)).numbers() for chunk in chunks)
    is_plain = type(task) is SquaredError and task.tails is None
    return is_plain and all(y.shape[1] == 1 and y.min() >= 0 for y in each)


def with_log_link(task: SquaredError) -> LogLinkSquaredError:
    return LogLinkSquaredError(number_formats=task.number_formats)


def with_scaler(spec: ModelSpec, context: FitContext, folds: Folds) -> ModelSpec:
    """The ``spec``, with another scaler for the robust one if held-out rows confirm that."""
    is_auto = isinstance(context.scaler, str) and context.scaler == "auto"
    groups = [g for g in spec.groups if isinstance(g, Numbers) and g.scaler.name == "robust"]
    if not (is_auto and groups and isinstance(context.task, Supervised)):
        return spec
    if (halves := Halves.of(folds)) is None:
        return spec
    robust = halves.gather(partial(_scaled, groups, spec))
    if not (names := _candidates(robust)):
        return spec
    task = context.task.fitted_on(halves.rows)
    family = BINOMIAL if task.name == CLASSIFICATION else POISSON if task.has_log_link else NORMAL
    # Several quantiles have one target, and so do two classes.
    is_binary = isinstance(task, LogLoss) and task.n_outputs == 2
    values = halves.gather(task.level_values)[:, : 1 if is_binary else _MAX_OUTPUTS]
    targets = list(filter(halves.can_test, np.unique(values.T, axis=0)))
    rest = replace(spec, groups=tuple(g for g in spec.groups if id(g) not in map(id, groups)))
    others = halves.gather(lambda chunk: rest.dense_design(chunk, MAX_REGRESSORS))

    def deviances(numbers: np.ndarray) -> np.ndarray:
        x = np.hstack([np.nan_to_num(numbers), others])[:, :MAX_REGRESSORS]
        each = (family.deviance(y, halves.predict(x, y, family)) for y in targets)
        return sum(each, np.zeros(len(x)))

    best, lowest = spec, deviances(robust)
    for name in names:
        rescaled = {
            id(g): replace(g, scaler=fit_scaler(name, context.data, spec.schema, g.positions))
            for g in groups
        }
        found = deviances(halves.gather(partial(_scaled, [*rescaled.values()], spec)))
        if halves.confirms(lowest - found, _SCALER_T):
            lowest = found
            best = replace(spec, groups=tuple(rescaled.get(id(g), g) for g in spec.groups))
    return best


def _candidates(robust: np.ndarray) -> tuple[str, ...]:
    """The scalers that are worth trying, in turn, on columns with these robust scores."""
    is_sparse = [(x == 0).mean() > 0.5 and len(np.unique(x)) > _FEW_VALUES for x in robust.T]
    # On other tables, ranks often help a linear model but not the network, which has its bins.
    if np.mean(is_sparse) > 0.5:
        return "rank", "power"
    has_long_tail = (np.abs(robust) > _TAIL_SCORE).mean(axis=0).max() >= _TAIL_SHARE
    return ("power",) if has_long_tail else ()


def _scaled(groups: list[Numbers], spec: ModelSpec, chunk: Chunk) -> np.ndarray:
    """The scaled numbers of these groups."""
    reader = TableReader(spec.schema.view(chunk.table), quiet=True)
    each = [group.scaler.scale(NUMPY, group.read(reader)["prepared"]) for group in groups]
    return np.hstack(each)
