"""Corrects a trained network's results: a task's predictions, and the size of its rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from .._data.encoded import Encoded, concatenate
from .._ensemble.column_output import with_column_output
from .._ensemble.fold import BoundFolds, Fold
from .._ensemble.model import FittedModel
from .._network.tasks.base import Supervised
from .._utils.ops import NUMPY
from ..nn._settings import isolated_torch_settings
from .linear import summed_loss
from .rows import FitRows, without_fold_axis

_MAX_ROWS = 4096
# A next step may enlarge the outputs this much, since dropout leaves them a little small.
_SLACK = 1.05
# As a share of the mean squared length of an unsupervised row.
_SOFTENING = 0.1


def _in_blocks(
    model: FittedModel,
    function: Callable[[Mapping[str, np.ndarray]], np.ndarray],
    rows: Encoded[np.ndarray],
    axis: int = 0,
) -> np.ndarray:
    size = model.network.block_rows()
    return np.concatenate([function(block.inputs) for block in rows.slices(size)], axis)


@isolated_torch_settings()
def with_adapted_outputs(model: FittedModel, rows: FitRows) -> FittedModel:
    """A single network whose embeddings are suited to the estimator that comes next."""
    sample = rows.sample(0)
    model = _with_calibrated_rows(model, sample, rows.n_training)
    # Validation rows that chose a blend may be learned from.
    known = concatenate([sample, *map(without_fold_axis, rows.validation if model.blend else ())])
    return with_column_output(model, known, rows.n_training)


def _with_calibrated_rows(
    model: FittedModel, sample: Encoded[np.ndarray], n_rows: int
) -> FittedModel:
    """``output="row"`` centred, and scaled for a linear model's default penalty.

    ``sample`` is drawn from the ``n_rows`` that were trained on.
    """
    [fold] = model.folds
    head, weights = fold.weights["head.weight"], dict(fold.weights)
    if fold.is_adjusted:
        # Moves that the head can hardly see would have to be huge, and are left out.
        weights["head.inverse"] = inverse = np.linalg.pinv(head.T, 1e-3)
        model = replace(model, folds=(replace(fold, weights=dict(weights)),))
    rows = next(
        sample.slices(
            min(
                _MAX_ROWS,
                max(2**23 // max(model.network.d_hidden, model.network.n_member_outputs), 64),
            )
        )
    )
    hidden = _in_blocks(model, BoundFolds(NUMPY, model.folds, model.blend).mean_hidden, rows)
    centre = hidden.mean(axis=0, dtype=np.float64)
    spread, wanted = (
        float(np.sqrt(x.var(axis=0, dtype=np.float64).sum())) for x in (hidden, hidden @ head.T)
    )
    # It gets the spread of the network's own outputs. Faint ones do not shrink it below a spread
    # of 1, and rounding noise is never blown up.
    scale = min(spread / wanted, max(spread, 1)) if wanted > 0 and spread > 0 else 1
    softening = None
    if model.history and isinstance(fold.spec.task, Supervised):
        loss = min(epoch.get("validation_loss", epoch["train_loss"]) for epoch in model.history)
        usual = fold.task.row_gain(loss)
        # A penalty that held back what was memorised would shrink the level too.
        gain = usual if fold.spec.level else min(usual, _trust(model, rows, n_rows, head * scale))
        scale /= gain
        if fold.is_adjusted:
            # The more is memorised, the less of the row is left beside the outputs themselves.
            emphasis = usual / gain
            weights["head.emphasis"] = np.array(emphasis, np.float32)
            mean_outputs = centre @ head.T + weights["head.bias"]
            centre, scale = centre + (emphasis - 1) * mean_outputs @ inverse, scale * emphasis
    elif model.history and spread > 0:
        softening = _SOFTENING * (spread / scale) ** 2
    weights |= {"row_centre": centre.astype(np.float32), "row_scale": np.array(scale, np.float32)}
    return replace(model, folds=(replace(fold, weights=weights),), row_softening=softening)


def _outputs_of(model: FittedModel, fold: Fold, rows: Encoded[np.ndarray]) -> np.ndarray:
    return _in_blocks(model, BoundFolds(NUMPY, [fold], model.blend).outputs, rows, 2)[0]


def with_calibrated_tasks(model: FittedModel, held: Sequence[Encoded[np.ndarray]]) -> FittedModel:
    """Let each fold's task correct its predictions, by that fold's ``held`` rows."""
    folds = []
    for fold, rows in zip(model.folds, held, strict=True):
        outputs = partial(_outputs_of, model, fold, rows)
        folds.append(
            replace(fold, spec=replace(fold.spec, task=fold.task.calibrated(outputs, rows)))
        )
    return replace(model, folds=tuple(folds))


def _trust(model: FittedModel, rows: Encoded[np.ndarray], n_rows: int, head: np.ndarray) -> float:
    """The factor on the row at which a default linear model is as sure as the network.

    That model is fitted on rows that the network has partly memorised, where larger outputs would
    lower the loss. Its penalty must pull back just as hard.
    """
    task = model.supervised
    outputs = torch.as_tensor(
        _in_blocks(model, BoundFolds(NUMPY, model.folds, model.blend).blended, rows, 2)[0]
    )
    gain, centre = outputs.new_tensor(_SLACK, requires_grad=True), outputs.mean(dim=1, keepdim=True)
    [slope] = torch.autograd.grad(summed_loss(task, rows)(centre + gain * (outputs - centre)), gain)
    pull, penalty = -float(slope) * n_rows / rows.n_rows, task.default_penalty(head)
    return math.sqrt(2 * penalty / pull) if pull > 0 and penalty > 0 else math.inf
