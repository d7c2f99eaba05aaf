"""Puts the folds of a ``TabEmbedPipeline`` into one space, so that a training row can take its
vector from the fold that held it out, and a new row the folds' mean."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._data.chunks import Chunk
from .._data.encoded import Encoded
from .._ensemble.alignment import align
from .._ensemble.effects import Effects, additive_effects
from .._ensemble.fold import BoundFolds, Fold
from .._ensemble.model import FittedModel
from .._ensemble.outputs import RowVectors
from .._ensemble.shared_columns import shared_columns
from .._network.encoder import encode_table
from .._utils.ops import NUMPY
from .._utils.tuned import TUNED
from ..nn._settings import isolated_torch_settings
from .linear import best_constant, fit_linear_model, summed_loss
from .rows import FitRows, without_fold_axis
from .schedule import Schedule

# The folds are aligned on a sample of this many rows, or fewer if it would have more numbers.
_SAMPLE_ROWS, _SAMPLE_FLOATS = (256, 2048), 2**24
# The most numbers in one fold's map of its hidden layer.
_MAX_MAP_SIZE = 2**22


@isolated_torch_settings()
def cross_fit(
    model: FittedModel, chunk: Chunk, rows: FitRows, schedule: Schedule
) -> tuple[FittedModel, list[FittedModel]]:
    """The model that transforms new rows, and for each fold a model of that fold alone.

    ``chunk`` and ``rows`` are the rows of the fit, as they were given and as they were encoded.
    """
    folds = model.folds
    width = len(folds) * max(model.network.embedding.width, model.network.n_member_outputs)
    size = np.clip(_SAMPLE_FLOATS // width, *_SAMPLE_ROWS)
    sample = chunk.rows(np.random.default_rng(schedule.seed).permutation(chunk.table.n_rows)[:size])
    table, is_training = model.schema.view(sample.table), sample.is_training(len(folds))
    inputs = [encode_table(fold.spec.encodings, table, quiet=True) for fold in folds]

    row = _shared_row(model, inputs, is_training, chunk.table.n_rows)
    effects = [_effects(fold, k, rows, schedule.deadline) for k, fold in enumerate(folds)]
    effects = effects if all(effects) else [{} for _ in folds]
    columns, each = shared_columns(folds, inputs, is_training, effects, row.directions)
    alone = [
        replace(model, folds=(fold,), shared_columns=own, shared_row=row.of_fold(k))
        for k, (fold, own) in enumerate(zip(folds, each, strict=True))
    ]
    return replace(model, shared_columns=columns, shared_row=row), alone


def _effects(fold: Fold, k: int, rows: FitRows, deadline: float) -> Effects:
    if fold.linear is None:
        return {}
    training, linear = _without_level(rows.sample(k)), fold.linear
    if fold.spec.level is not None:
        # The fold's own linear model leaves to the level what tells the series apart.
        held, task = _without_level(without_fold_axis(rows.validation[k])), fold.task
        constant = best_constant(summed_loss(task, training), training.n_rows, task.n_outputs)
        fit = fit_linear_model(fold.spec.linear_inputs, task, constant, training, held, deadline)
        if fit is None:
            return {}
        linear = fit.model
    return additive_effects(fold, linear, training)


def _without_level(rows: Encoded[np.ndarray]) -> Encoded[np.ndarray]:
    return replace(rows, inputs={k: x for k, x in rows.inputs.items() if k != "centre"})


def _shared_row(
    model: FittedModel,
    inputs: Sequence[Mapping[str, np.ndarray]],
    is_training: np.ndarray,
    n_rows: int,
) -> RowVectors:
    hidden: list[np.ndarray] = []
    outputs: list[np.ndarray] = []
    for fold, own in zip(model.folds, inputs, strict=True):
        blocks = Encoded(dict(own), None, None).slices(fold.network.block_rows())
        last_layers = BoundFolds(NUMPY, [fold], model.blend).last_layers
        found = zip(*(last_layers(block.inputs) for block in blocks), strict=True)
        for kind, parts in zip((hidden, outputs), found, strict=True):
            kind.append(np.concatenate(parts, axis=1))

    width = model.full_width_fold.network.d_hidden
    directions = model.supervised.output_directions(np.mean(outputs, axis=0)[0])
    directions = directions[:, : max(width // 2, 1)].astype(np.float32)
    n_mapped = min(width - directions.shape[1], _MAX_MAP_SIZE // model.network.d_hidden)
    maps, shifts = (x[:, 0] for x in align(hidden, is_training, n_mapped))

    # Beside the outputs, the hidden layer gets as much variance as a linear model with a default
    # penalty can use on this many rows.
    mean = (np.concatenate(hidden) @ maps + shifts).mean(axis=0, dtype=np.float64)
    wanted = np.clip(n_rows / TUNED.rows_for_hidden_variance, *TUNED.hidden_variance)
    gain = math.sqrt(wanted / max(mean.var(axis=0).sum(), 1e-6))
    shifts = (gain * (shifts - mean.mean(axis=0))).astype(np.float32)
    return RowVectors(directions, gain * maps, shifts, width)
