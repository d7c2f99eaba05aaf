"""Puts the folds of a ``TabEmbedPipeline`` into one space, so that a training row can take its
vector from the fold that held it out, and a new row the folds' mean."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .._data.encoded import Encoded, Rows
from .._data.target import StandardScores
from .._head.packing import fold_suffix, own_entries
from .._model.fold import BoundFolds, Fold
from .._model.model import FittedModel
from .._model.outputs import RowVectors
from .._stages.linear import fit_linear_models
from .._tasks.regression import LogLinkSquaredError, SquaredError
from .._training.rows import FitRows, without_fold_axis
from .._utils.ops import NUMPY
from .._utils.tuned import TUNED
from .columns import align, shared_columns
from .effects import Effects, additive_effects, with_scored_effects

# The folds are aligned on a sample of this many rows, or fewer if it would have more numbers.
_SAMPLE_ROWS, _SAMPLE_FLOATS = (256, 2048), 2**24
# The softening of rows that are normalised, as a share of their mean squared length.
_SOFTENING = 0.1


def align_folds(
    model: FittedModel, rows: FitRows, deadline: float, earlier: RowVectors | None
) -> tuple[FittedModel, list[FittedModel]]:
    """The model with both outputs of ``transform``, and for each fold a model that gives that
    fold's own vectors in the same space. Without a hidden layer its row is its columns, unless it
    must be mapped apart from those, onto the ``earlier`` row of a refit's source."""
    folds, network = model.folds, model.network
    width = len(folds) * max(model.spec.embedding.width, network.n_member_outputs)
    sample = rows.common_sample(int(np.clip(_SAMPLE_FLOATS // width, *_SAMPLE_ROWS)))
    assert sample.weights is not None
    inputs = [own_entries(sample.inputs, fold_suffix(k)) for k in range(len(folds))]
    is_training = sample.weights > 0

    hidden, outputs = zip(*map(partial(_last_layers, model), folds, inputs), strict=True)
    directions = np.empty((network.n_outputs, 0), np.float32)
    if model.has_learned_target:
        directions = model.supervised.output_directions(np.mean(outputs, axis=0)[0])
        directions = directions[:, : max(network.d_hidden // 2, 1)].astype(np.float32)
    if directions.shape[1] > 1 and (kept := getattr(earlier, "directions", None)) is not None:
        # Principal axes turn from fit to fit.
        directions = kept if kept.shape == directions.shape else directions
    row = None
    if network.backbone.is_nonlinear or earlier:
        row = _row_vectors(model, hidden, directions, is_training, rows.n_training)

    effects = _effects(folds, rows, deadline) or [{} for _ in folds]
    if len(folds) == 1 and not model.has_learned_target:
        # There is nothing to align.
        columns, each = folds[0].columns, [folds[0].columns]
    else:
        columns, each = shared_columns(folds, inputs, is_training, effects, directions)
    columns, each = with_scored_effects(columns, each, folds, effects, directions)
    alone = [
        replace(model, folds=(fold,), column_vectors=own, row_vectors=row and row.of_fold(k))
        for k, (fold, own) in enumerate(zip(folds, each, strict=True))
    ]
    return replace(model, column_vectors=columns, row_vectors=row), alone


def _last_layers(
    model: FittedModel, fold: Fold, inputs: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """A fold's last hidden layer and its outputs, each of shape (1, n_rows, width)."""
    blocks = Encoded(dict(inputs), None, None).slices(fold.network.block_rows())
    last_layers = BoundFolds(NUMPY, [fold], model.blend).last_layers
    hidden, outputs = zip(*(last_layers(block.inputs) for block in blocks), strict=True)
    return np.concatenate(hidden, axis=1), np.concatenate(outputs, axis=1)


def _row_vectors(
    model: FittedModel,
    hidden: Sequence[np.ndarray],
    directions: np.ndarray,
    is_training: np.ndarray,
    n_rows: int,
) -> RowVectors:
    n_mapped = model.network.d_hidden - directions.shape[1]
    maps, shifts = (x[:, 0] for x in align(hidden, is_training, n_mapped))
    mean = (np.concatenate(hidden) @ maps + shifts).mean(axis=0, dtype=np.float64)
    if is_for_search := model.history and not model.has_learned_target:
        whitening = _half_whitening(mean)
        maps, shifts, mean = maps @ whitening, shifts @ whitening, mean @ whitening
    # Beside the outputs, the hidden layer gets as much variance as a linear model with a default
    # penalty can use on this many rows.
    variance = float(np.clip(n_rows / TUNED.rows_for_hidden_variance, *TUNED.hidden_variance))
    gain = math.sqrt(variance / max(mean.var(axis=0).sum(), 1e-6))
    shifts = (gain * (shifts - mean.mean(axis=0))).astype(np.float32)
    softening = _SOFTENING * variance if is_for_search else None
    row = RowVectors(directions, gain * maps, shifts, softening)
    if isinstance(task := model.spec.task, LogLinkSquaredError):
        # The next model learns the target itself, and not its logarithm.
        return replace(row, directions=directions / task.variation, max_logarithm=task.max_output)
    return row


def _half_whitening(rows: np.ndarray) -> np.ndarray:
    """The matrix that takes the square root of the variance along each principal axis of ``rows``.

    Otherwise a few axes would decide all distances. Full whitening would blur the clusters.
    """
    centred = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    shares = np.maximum(variances / max(variances[-1], 1e-30), 1e-4)
    return np.asarray(axes * shares**-0.25 @ axes.T, np.float32)


def _effects(folds: Sequence[Fold], rows: FitRows, deadline: float) -> list[Effects]:
    """Each fold's additive effects of its columns; none if the folds have no linear models."""
    if not (linear := [fold.linear for fold in folds if fold.linear]):
        return []
    first, task = folds[0], folds[0].task
    training = [_for_effects(first, rows.sample(k)) for k in range(len(folds))]
    if is_log := isinstance(task, LogLinkSquaredError):
        task = SquaredError(StandardScores(np.zeros(1), np.ones(1)))
    # The folds' own linear models leave to a level what tells the series apart. Under a chosen
    # link their effects multiply, where the next model can only add them.
    if is_log or first.spec.level is not None:
        held = [_for_effects(first, without_fold_axis(own)) for own in rows.held]
        specs = [fold.spec for fold in folds]
        linear = fit_linear_models(specs, task, training, held, rows.clusters(held), deadline)
    plain = (replace(fold, spec=replace(fold.spec, task=task)) for fold in folds)
    return list(map(additive_effects, plain, linear, training))


def _for_effects(fold: Fold, rows: Rows) -> Rows:
    """The rows without any level, and with their target as it would be without a chosen link."""
    if isinstance(fold.task, LogLinkSquaredError) and rows.target is not None:
        rows = replace(rows, target=(rows.target - 1) / fold.task.variation)
    return replace(rows, inputs={k: x for k, x in rows.inputs.items() if k != "centre"})
