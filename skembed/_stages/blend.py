"""Blends each fold's network with a linear model, and calibrates the result, on held-out rows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial

import numpy as np

from .._data.encoded import Rows
from .._model.fold import BoundFolds, Fold
from .._model.linear import Blend, LinearModel
from .._model.model import FittedModel
from .._model.spec import ModelSpec
from .._tasks.base import Supervised
from .._training.rows import FitRows
from .._training.schedule import Schedule, WarmStart
from .._utils.ops import NUMPY
from .linear import fit_linear_models, linear_outputs, loss_on

_MAX_LINEAR_OUTPUTS = 32
# The linear models may take this share of the time that is left.
_LINEAR_TIME_SHARE = 0.25
# In a refit, the source's blend starts out this many times as likely as any other.
_EARLIER_ODDS = 1e5
BLENDS = [
    Blend(gain * share / 10, gain * (1 - share / 10))
    for gain in (1, 1.1, 0.9, 1.25, 0.75, 0.5, 0.25, 0)
    for share in range(10, -1, -1)
]


def linear_models(
    specs: Sequence[ModelSpec],
    rows: FitRows,
    held: Sequence[Rows],
    schedule: Schedule,
    starts: Sequence[WarmStart],
) -> list[LinearModel]:
    """One for each fold; or none, if there is no target to learn, there are no ``held`` rows to
    choose a blend, or they would take too much of the time."""
    task, now = specs[0].task, time.monotonic()
    if not (held and schedule.max_epochs and isinstance(task, Supervised)):
        return []
    if task.n_outputs > _MAX_LINEAR_OUTPUTS:
        return []
    # One fold at a time, so that its rows are freed once its design is made.
    training = map(rows.sample, range(len(specs)))
    deadline = now + _LINEAR_TIME_SHARE * (schedule.deadline - now)
    return fit_linear_models(specs, task, training, held, rows.clusters(held), deadline, starts)


def _outputs(fold: Fold, blend: Blend | None, rows: Rows) -> np.ndarray:
    """A fold's outputs, with any level, of shape (n_members, n_rows, n_outputs)."""
    bound, blocks = BoundFolds(NUMPY, [fold], blend), rows.slices(fold.network.block_rows())
    return np.concatenate([bound.outputs(block.inputs)[0] for block in blocks], axis=1)


def _dispersion(row_losses: Callable[[Blend], np.ndarray]) -> float:
    """``Supervised.loss_per_nat`` as the rows show it: the variance of the loss's slope along the
    blend's gain, over its curvature (a sandwich estimate).

    Where a few large targets decide the loss, it is far higher than the task assumes.
    """
    low, middle, high = (row_losses(Blend(half, half)) for half in (0.25, 0.5, 0.75))
    curvature = (low - 2 * middle + high).sum()
    return float(np.var((high - low) / 2) * len(low) / curvature) if curvature > 0 else 0


def with_blend(
    model: FittedModel, linear: Sequence[LinearModel], held: Sequence[Rows], earlier: Blend | None
) -> FittedModel:
    """The model with a ``linear`` model in each fold, and the blend that suits the ``held`` rows.

    It is the mean of BLENDS by their likelihood, since on few rows the best one is mostly lucky.
    An ``earlier`` blend was chosen on rows that the new ones may not cover. So it stays, unless the
    held-out rows clearly speak against it.
    """
    task, constants, terms, outputs = model.supervised, [], [], []
    for fold, own, rows in zip(model.folds, linear, held, strict=True):
        constants.append(np.tile(own.constant, (rows.n_rows, 1)))
        terms.append(linear_outputs(own, rows) - own.constant)
        # The loss adds the level, after the blend.
        outputs.append(_outputs(replace(fold, spec=replace(fold.spec, level=None)), None, rows))
    parts = np.concatenate(outputs, axis=1), np.concatenate(terms), np.concatenate(constants)
    loss, n_rows = loss_on(task.ensemble_loss, held), len(parts[1])

    def row_losses(blend: Blend) -> np.ndarray:
        return loss(blend.mix(NUMPY, *parts)).numpy().astype(np.float64)

    losses = np.array([row_losses(blend).sum() for blend in BLENDS])
    per_nat = np.maximum([task.loss_per_nat(x / n_rows) for x in losses], _dispersion(row_losses))
    odds = np.exp((losses.min() - losses) / per_nat)
    weights = np.array(list(map(astuple, BLENDS)))
    # That neither model has found anything starts out as likely as all other blends together.
    is_none = ~weights.any(axis=1)
    odds[is_none] *= np.sum(~is_none) / np.sum(is_none)
    if earlier:
        odds[np.square(weights - astuple(earlier)).sum(axis=1).argmin()] *= _EARLIER_ODDS
    folds = (replace(fold, linear=own) for fold, own in zip(model.folds, linear, strict=True))
    return replace(model, folds=tuple(folds), blend=Blend(*np.average(weights, 0, odds).tolist()))


def with_calibrated_tasks(model: FittedModel, held: Sequence[Rows]) -> FittedModel:
    """Let each fold's task correct its predictions, by that fold's ``held`` rows."""

    def calibrated(fold: Fold, rows: Rows) -> Fold:
        task = fold.task.calibrated(partial(_outputs, fold, model.blend, rows), rows)
        return replace(fold, spec=replace(fold.spec, task=task))

    return replace(model, folds=tuple(map(calibrated, model.folds, held)))
