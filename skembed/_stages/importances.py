"""What a fit records of its columns, since a stored model holds no rows: how much each matters, and
its mean part in the network."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np
import torch

from .._data.encoded import Rows
from .._forecast.level import add_level
from .._model.explaining import ColumnTerms
from .._model.fold import Fold
from .._model.model import FittedModel
from .._training.schedule import Schedule
from .._utils.ops import NUMPY

_BLOCK_FLOATS, _MEAN_FLOATS = 2**20, 2**22
# For each fold.
_MEAN_ROWS, _SHUFFLED_ROWS = (256, 4096), (32, 4096)
# The shuffles may take about this share of the arithmetic of training's forward passes.
_SHARE_OF_TRAINING = 0.06
# A smaller change in the loss may be no more than float32's rounding.
_ROUNDING = 1e-6


def _block_rows(fold: Fold, column_terms: ColumnTerms) -> int:
    return max(_BLOCK_FLOATS // (len(fold.spec.schema) * column_terms.d_widest), 8)


def with_column_means(model: FittedModel, samples: Iterable[Rows]) -> FittedModel:
    """The model that ``explain`` needs, from a shuffled sample of each fold's training rows."""
    folds = []
    for fold, sample in zip(model.folds, samples, strict=True):
        width = max(fold.network.d_widest, len(model.schema) * fold.n_outputs * bool(fold.linear))
        rows = next(sample.slices(int(np.clip(_MEAN_FLOATS // width, *_MEAN_ROWS))))
        folds.append(replace(fold, means=ColumnTerms(fold, model.blend).means(rows)))
    return replace(model, folds=tuple(folds))


def permutation_importances(
    model: FittedModel, held: Sequence[Rows], n_training: int, schedule: Schedule
) -> np.ndarray:
    """Each column's share of the rise in the loss on the ``held`` rows when it is shuffled."""
    rng, n_columns = np.random.default_rng(schedule.seed), len(model.schema)
    rises = np.zeros(n_columns)
    for fold, rows in zip(model.folds, held, strict=True):
        column_terms = ColumnTerms(fold, model.blend)
        n_trained = len(model.history) * n_training * (time.monotonic() < schedule.deadline)
        affordable = _SHARE_OF_TRAINING * n_trained * column_terms.saving / n_columns
        # On a small table, each row is used several times.
        n_rows = int(np.clip(min(affordable, 5 * rows.n_rows), *_SHUFFLED_ROWS))
        n_rounds = n_rows // rows.n_rows + 1
        order = np.concatenate([rng.permutation(rows.n_rows) for _ in range(n_rounds)])
        for some in np.array_split(
            order[:n_rows], math.ceil(n_rows / _block_rows(fold, column_terms))
        ):
            rises += _rises(fold, column_terms, rows.map(itemgetter(some))) / n_rows
    rises = rises.clip(0)
    return rises / rises.sum() if rises.any() else rises


def _rises(fold: Fold, column_terms: ColumnTerms, rows: Rows) -> np.ndarray:
    """For each column, the summed rise in the loss when each row takes the next row's cell."""
    assert rows.target is not None and rows.weights is not None
    terms = column_terms.of(rows.inputs).swapaxes(0, 1)
    # One more case than there are columns: the last, in which nothing is shuffled.
    sums = np.pad(np.roll(terms, 1, axis=1) - terms, [(0, 1), (0, 0), (0, 0)]) + terms.sum(axis=0)
    outputs = column_terms.finish(sums.reshape(-1, column_terms.width))
    if level := fold.spec.level:
        series, cells = (np.tile(rows.inputs[k].T, (len(sums), 1)) for k in ("series", "cell"))
        cells[level.grid.position] = np.roll(cells[-1], 1)
        for j in level.grid.key_positions:
            series[j] = level.grid.with_key_of(series[-1], j, np.roll(series[-1], 1))
        outputs = add_level(outputs, level.at(NUMPY, series.ravel(), cells.ravel()))
    target = torch.as_tensor(np.concatenate([rows.target] * len(sums)))
    losses = fold.task.ensemble_loss(torch.as_tensor(outputs), target).numpy()
    losses = losses.reshape(len(sums), -1)
    rises = (losses[:-1] - losses[-1]) @ rows.weights
    return np.where(np.abs(rises) > _ROUNDING * np.abs(losses[-1]) @ rows.weights, rises, 0)
