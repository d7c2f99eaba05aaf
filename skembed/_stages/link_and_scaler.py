"""Chooses the link of squared error, and what ``scaler="auto"`` means. For each candidate, a linear
model of one half of the rows is tested on the other half.

Effects on a price or a count tend to multiply, and its noise to grow with its size. A logarithmic
link suits such a target.

The robust scaler draws a long tail together. That is right where large values say nothing more.
It is wrong where each doubling counts, as that of a house's area does, and where what counts is
whether a value is above zero at all. Logarithms or ranks suit such columns.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from .._columns.base import FitContext
from .._columns.numbers import Numbers
from .._columns.reading import TableReader
from .._data.chunks import Chunk, ChunkList
from .._data.dataset import Dataset, Folds
from .._data.encoded import Encoded
from .._model.spec import ModelSpec
from .._tasks.base import Supervised, Task
from .._tasks.regression import LogLinkSquaredError, SquaredError
from .._utils.ops import NUMPY
from ..preprocessing.scaling._scalers import fit_scaler
from .chooser import choose
from .linear import loss_on, penalised_fits, with_intercept

# The linear models are fitted on a sample of at most so many rows, and need at least so many.
_N_ROWS, _MIN_ROWS = 4000, 100
_MAX_COLUMNS = 96
# Where a target varies by less than this share of its mean, the logarithm is nearly straight.
_MIN_VARIATION = 0.3

# A column has a long tail if this share of its robust scores lie beyond this size. A normal
# distribution has a fifteenth as many there.
_TAIL_SHARE, _TAIL_SCORE = 0.005, 2
# A flag or a grade has no more values than this.
_FEW_VALUES = 10


def _sample(folds: Folds) -> ChunkList | None:
    """Rows on which to compare linear models; None if they are too few to tell anything."""
    rows = folds.for_choices(folds.rows.sampled().thinned(_N_ROWS))
    can_test = rows.n_rows >= _MIN_ROWS and np.ptp(rows.stacked(lambda chunk: chunk.folds % 2))
    return rows if can_test else None


def _held_out_losses(
    task: Supervised, rows: ChunkList, x: np.ndarray, loss: Callable[..., Any]
) -> np.ndarray:
    """Each row's weighted ``loss`` under a linear model of ``x`` that is fitted on the other
    half."""
    weights = rows.stacked(Chunk.row_weights)
    encoded = Encoded({"x": x}, rows.stacked(task.encode), weights / weights.mean())
    is_even = rows.stacked(lambda chunk: chunk.folds % 2 == 0)
    halves = [encoded.map(itemgetter(half)) for half in (is_even, ~is_even)]
    designs = [with_intercept(half.inputs["x"]) for half in halves]
    # The penalty matters only where there are few rows for each column.
    offset, penalty = np.zeros((len(x), task.n_outputs)), x.shape[1] ** 2 / len(x)
    [found] = penalised_fits(designs, loss_on(task.member_loss, halves), offset, [penalty])
    outputs = np.zeros_like(offset)
    for half, coefficients in zip((is_even, ~is_even), found, strict=True):
        own = with_intercept(x).times(coefficients)
        # Otherwise one mistyped cell could decide, by an output far beyond all that were fitted.
        outputs[~half] = own[~half].clip(own[half].min(axis=0), own[half].max(axis=0))
    return loss_on(loss, [encoded])(outputs[None]).numpy()


def with_link(task: Task, spec: ModelSpec, folds: Folds) -> Task:
    """The ``task``, or its form with a logarithmic link if held-out rows confirm that."""
    if not (isinstance(task, SquaredError) and can_take_logarithm(task, folds.rows)):
        return task
    # A model of a few of the columns cannot confirm a link for all. With many, a logarithm also
    # turns their summed errors into a few huge ones.
    if len(spec.schema) > _MAX_COLUMNS or (rows := _sample(folds)) is None:
        return task
    tasks = task, with_log_link(task)
    plain, linked = tasks[0].fitted_on(rows), tasks[1].fitted_on(rows)
    x = rows.stacked(lambda chunk: spec.dense_design(chunk, _MAX_COLUMNS))
    if not x.shape[1] or linked.variation < _MIN_VARIATION:
        return task
    # Both are judged by squared error, though the logarithm is trained by the Poisson deviance.
    losses = [_held_out_losses(own, rows, x, own.ensemble_loss) for own in (plain, linked)]
    return tasks[choose("link", losses, rows.stacked(Chunk.clusters))]


def can_take_logarithm(task: SquaredError, data: Dataset) -> bool:
    """Whether the task is the plain squared error of one target, which is never negative."""
    each = data.sampled().gather(task.numbers)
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
    if (rows := _sample(folds)) is None:
        return spec
    if not (names := _candidates(rows.stacked(partial(_scaled, groups, spec)))):
        return spec
    candidates = [groups]
    for name in names:
        fit = partial(fit_scaler, name, context.data, spec.schema)
        candidates.append([replace(group, scaler=fit(group.positions)) for group in groups])
    rest = replace(spec, groups=tuple(g for g in spec.groups if id(g) not in map(id, groups)))
    others = rows.stacked(lambda chunk: rest.dense_design(chunk, _MAX_COLUMNS))
    numbers = (np.nan_to_num(rows.stacked(partial(_scaled, own, spec))) for own in candidates)
    designs = (np.hstack([x, others])[:, :_MAX_COLUMNS] for x in numbers)
    task = context.task.fitted_on(rows)
    losses = [_held_out_losses(task, rows, x, task.member_loss) for x in designs]
    chosen = candidates[choose("scaler", losses, rows.stacked(Chunk.clusters))]
    rescaled = dict(zip(map(id, groups), chosen, strict=True))
    return replace(spec, groups=tuple(rescaled.get(id(g), g) for g in spec.groups))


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
    reader = TableReader(spec.schema.view(chunk.table))
    each = [group.scaler.scale(NUMPY, group.read(reader)["prepared"]) for group in groups]
    return np.hstack(each)
