"""Trains the networks of all folds: what they minimise, where they train, and how they are
scored."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from .._data.dataset import Folds
from .._data.encoded import padded
from .._head.network import Network
from .._model.fold import Fold
from .._model.model import FittedModel
from .._model.spec import ModelSpec, PackedSpecs
from .._tasks.base import Objective
from .._utils.limits import check_memory, memory_held
from .loop import FoldWeights, run_epochs
from .masking import MaskedCells
from .rounds import cluster_epoch
from .rows import FitRows
from .schedule import Schedule, WarmStart
from .trainer import Trainer

_PADDED_ROWS = 2048
# float32 weights, gradients, two Adam moments, the running average, its best copy and the result.
_BYTES_PER_PARAMETER = 28


def train_networks(
    specs: Sequence[ModelSpec],
    objective: Objective,
    folds: Folds,
    rows: FitRows,
    schedule: Schedule,
    starts: Sequence[WarmStart],
    constants: Sequence[np.ndarray],
) -> FittedModel:
    """Train each fold's network on the encoded ``rows``: here, or on a cluster's workers.

    A fold starts from any weights in its entry of ``starts``, and otherwise with outputs near its
    entry of ``constants``.
    """
    batch_rows = min(schedule.batch_size, rows.n_training)
    _check_memory(specs[0].network(objective.n_outputs), len(specs), batch_rows)
    build = partial(Trainer, PackedSpecs(tuple(specs)), objective)
    score = _scoring(specs, objective.n_outputs, folds, schedule)
    first = [own.weights for own in starts]
    if callable(chunks := rows.epoch):
        trainer = build(rows.n_training, first, constants, schedule)
        weights, history = run_epochs(
            trainer, lambda is_repeat: trainer.steps(chunks(), is_repeat), rows, schedule, score
        )
    else:
        with chunks as rounds:
            n_rows = rows.n_training // rounds.n_workers
            trainer = build(n_rows, first, constants, schedule)
            # The workers get their weights with each round.
            on_worker = partial(build, n_rows, [{}] * len(specs), constants)
            on_cluster = partial(
                cluster_epoch, rounds, on_worker, trainer, schedule, rows.n_training
            )
            weights, history = run_epochs(trainer, on_cluster, rows, schedule, score)
    return FittedModel(_folds_of(specs, objective.n_outputs, weights), None, history)


def objective_of(spec: ModelSpec, rows: FitRows) -> Objective:
    """What training minimises: the task's loss, or without a target that of masked cells."""
    if isinstance(spec.task, Objective):
        return spec.task
    sample = rows.sample(0)
    if sample.has_long_lists:
        sample = next(sample.slices(_PADDED_ROWS))
    return MaskedCells(spec.active_groups, sample.map(padded).map(torch.as_tensor))


def _folds_of(specs: Sequence[ModelSpec], n_outputs: int, weights: FoldWeights) -> tuple[Fold, ...]:
    arrays = ({name: x.cpu().numpy().copy() for name, x in own.items()} for own in weights)
    return tuple(Fold(spec, n_outputs, own) for spec, own in zip(specs, arrays, strict=True))


def _scoring(
    specs: Sequence[ModelSpec], n_outputs: int, folds: Folds, schedule: Schedule
) -> Callable[[FoldWeights], float] | None:
    """The function that scores each fold on its validation rows, and takes the mean."""
    if schedule.scorer is None or folds.method is None:
        return None
    held = list(map(folds.validation, range(folds.n_folds)))
    scorers = [schedule.scorer(chunks, specs[0].task) for chunks in held]
    sizes = [sum(chunk.table.n_rows for chunk in chunks) for chunks in held]

    def score(weights: FoldWeights) -> float:
        pairs = zip(scorers, _folds_of(specs, n_outputs, weights), strict=True)
        scores = np.array([scorer(FittedModel((fold,), None, [])) for scorer, fold in pairs])
        # A score such as the AUC is not defined on a fold that lacks a class.
        is_defined = ~np.isnan(scores)
        if not is_defined.any():
            return math.nan
        return float(np.average(scores[is_defined], weights=np.array(sizes)[is_defined]))

    return score


def _check_memory(network: Network, n_folds: int, batch_rows: int) -> None:
    """Refuse at once a network whose training could not fit in memory."""
    n_parameters = n_folds * network.count_parameters()
    n_bytes = _BYTES_PER_PARAMETER * n_parameters + 4 * n_folds * batch_rows * network.n_activations
    check_memory(
        n_bytes + memory_held(),
        f"Training a network of {n_parameters:,} parameters on batches of {batch_rows:,} rows",
        "Lower batch_size, d_embedding, bins, frequencies, max_categories, n_folds or the "
        "backbone's size.",
    )
