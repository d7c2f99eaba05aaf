"""From the folds' specs and their rows to a fitted model."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from .._data.dataset import Folds
from .._data.encoded import Encoded, padded
from .._head.network import Network
from .._model.fold import BoundFolds, Fold
from .._model.linear import LinearModel
from .._model.model import FittedModel
from .._model.spec import ModelSpec, PackedSpecs
from .._stages.blend import best_constant, blend_losses, fit_linear_model, likely_blend, summed_loss
from .._stages.importances import permutation_importances, with_column_means
from .._tasks.base import Objective
from .._training.loop import FoldWeights, Steps, run_epochs
from .._training.masking import MaskedCells
from .._training.rounds import cluster_epoch
from .._training.rows import FitRows, without_fold_axis
from .._training.schedule import Schedule, WarmStart
from .._training.trainer import Trainer
from .._utils.limits import check_memory, memory_held
from .._utils.ops import NUMPY
from ..nn._ops import isolated_torch_settings

_MAX_LINEAR_OUTPUTS, _BLENDED_FLOATS = 32, 2**22
_PADDED_ROWS = 2048
# float32 weights, gradients, two Adam moments, the running average, its best copy and the result.
_BYTES_PER_PARAMETER = 28
# The linear models may take this share of the time that is left.
_LINEAR_TIME_SHARE = 0.25


def train_folds(
    specs: Sequence[ModelSpec],
    folds: Folds,
    rows: FitRows,
    schedule: Schedule,
    starts: Sequence[WarmStart],
) -> FittedModel:
    """Train the folds on their encoded ``rows``, each from its entry of ``starts``, and blend them
    with linear models."""
    # torch's threads wait for each other after every small operation. On a busy machine that makes
    # a fit much slower, so they must be asked for.
    with isolated_torch_settings(schedule.n_threads or 1), ExitStack() as stack:
        pack = PackedSpecs(tuple(specs))
        objective, constants = _objective(pack, rows)
        network = specs[0].network(objective.n_outputs)
        _check_size(network, len(specs), min(schedule.batch_size, rows.n_training))
        # Every member's outputs on these rows are held at once.
        n_held = max(_BLENDED_FLOATS // network.n_member_outputs, 16)
        held = [next(without_fold_axis(some).slices(n_held)) for some in rows.held]
        linear = _fit_linear_models(pack, objective, constants, rows, held, starts, schedule)

        trainer, epoch = stack.enter_context(
            _trainer(pack, objective, rows, [own.weights for own in starts], constants, schedule)
        )
        score = _scoring(trainer, specs, folds, schedule)
        weights, history = run_epochs(trainer, epoch, rows, schedule, score)
        model = FittedModel(_folds_of(trainer, specs, weights, linear), None, history)
        if isinstance(objective, MaskedCells):
            return model
        if linear:
            losses = sum(
                blend_losses(objective, linear[k], trainer.outputs(k, weights[k], some), some)
                for k, some in enumerate(held)
            )
            n_rows = sum(some.n_rows for some in held)
            blend = likely_blend(model.supervised, np.asarray(losses), n_rows, starts[0].blend)
            model = replace(model, blend=blend)
        if held:
            model = _with_calibrated_tasks(model, held)
            found = permutation_importances(model, held, rows.n_training, schedule)
            model = replace(model, importances=found)
        return with_column_means(model, map(rows.sample, range(len(specs))))


@contextmanager
def _trainer(
    pack: PackedSpecs,
    objective: Objective,
    rows: FitRows,
    starts: Sequence[Mapping[str, np.ndarray]],
    constants: Sequence[np.ndarray],
    schedule: Schedule,
) -> Iterator[tuple[Trainer, Callable[[bool], Steps]]]:
    """The trainer, and the function that takes it through an epoch: here, or on a cluster."""
    if callable(chunks := rows.epoch):
        trainer = Trainer(pack, objective, rows.n_training, starts, constants, schedule)
        yield trainer, lambda is_repeat: trainer.steps(chunks(), is_repeat)
        return
    with chunks as rounds:
        build = partial(Trainer, pack, objective, rows.n_training // rounds.n_workers)
        # The workers get their weights with each round.
        trainer, on_worker = (
            build(starts, constants, schedule),
            partial(build, [{}] * len(starts), constants),
        )
        yield trainer, partial(cluster_epoch, rounds, on_worker, trainer, schedule, rows.n_training)


def _objective(pack: PackedSpecs, rows: FitRows) -> tuple[Objective, list[np.ndarray]]:
    """The loss, and for each fold the constant outputs that do best under it."""
    task, samples = pack.specs[0].task, map(rows.sample, range(len(pack.specs)))
    if isinstance(task, Objective):
        return task, [
            best_constant(summed_loss(task, s), s.n_rows, task.n_outputs) for s in samples
        ]
    sample = next(samples)
    if sample.has_long_lists:
        sample = next(sample.slices(_PADDED_ROWS))
    objective = MaskedCells(pack.specs[0].active_groups, sample.map(padded).map(torch.as_tensor))
    return objective, [np.zeros(objective.n_outputs, np.float32)] * len(pack.specs)


def _fit_linear_models(
    pack: PackedSpecs,
    objective: Objective,
    constants: Sequence[np.ndarray],
    rows: FitRows,
    held: Sequence[Encoded[np.ndarray]],
    starts: Sequence[WarmStart],
    schedule: Schedule,
) -> list[LinearModel]:
    """One for each fold; or none, if there is no target to learn, there are no ``held`` rows to
    choose a blend, or they would take too much of the time."""
    learns_target = schedule.max_epochs and not isinstance(objective, MaskedCells)
    if not (held and learns_target) or objective.n_outputs > _MAX_LINEAR_OUTPUTS:
        return []
    start, fits = time.monotonic(), []
    seconds_each = _LINEAR_TIME_SHARE * (schedule.deadline - start) / len(pack.specs)
    for k, spec in enumerate(pack.specs):
        arguments = spec.linear_inputs, objective, constants[k], rows.sample(k), held[k]
        fit = fit_linear_model(*arguments, start + (k + 1) * seconds_each, starts[k])
        if fit is None:
            return []
        fits.append(fit)
    return fits


def _folds_of(
    trainer: Trainer,
    specs: Sequence[ModelSpec],
    weights: FoldWeights,
    linear: Sequence[LinearModel] = (),
) -> tuple[Fold, ...]:
    folds = []
    for k, (spec, network) in enumerate(zip(specs, trainer.packed.networks, strict=True)):
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in weights[k].items()}
        folds.append(Fold(spec, network.n_outputs, arrays, linear[k] if linear else None))
    return tuple(folds)


def _with_calibrated_tasks(model: FittedModel, held: Sequence[Encoded[np.ndarray]]) -> FittedModel:
    """Let each fold's task correct its predictions, by that fold's ``held`` rows."""

    def outputs(fold: Fold, rows: Encoded[np.ndarray]) -> np.ndarray:
        bound, blocks = (
            BoundFolds(NUMPY, [fold], model.blend),
            rows.slices(fold.network.block_rows()),
        )
        return np.concatenate([bound.outputs(block.inputs)[0] for block in blocks], axis=1)

    def calibrated(fold: Fold, rows: Encoded[np.ndarray]) -> Fold:
        task = fold.task.calibrated(partial(outputs, fold, rows), rows)
        return replace(fold, spec=replace(fold.spec, task=task))

    return replace(model, folds=tuple(map(calibrated, model.folds, held)))


def _scoring(
    trainer: Trainer, specs: Sequence[ModelSpec], folds: Folds, schedule: Schedule
) -> Callable[[FoldWeights], float] | None:
    """The function that scores each fold on its validation rows, and takes the mean."""
    if schedule.scorer is None or folds.method is None:
        return None
    held = list(map(folds.validation, range(folds.n_folds)))
    scorers = [schedule.scorer(chunks, specs[0].task) for chunks in held]
    sizes = [sum(chunk.table.n_rows for chunk in chunks) for chunks in held]

    def score(weights: FoldWeights) -> float:
        pairs = zip(scorers, _folds_of(trainer, specs, weights), strict=True)
        scores = np.array([scorer(FittedModel((fold,), None, [])) for scorer, fold in pairs])
        # A score such as the AUC is not defined on a fold that lacks a class.
        is_defined = ~np.isnan(scores)
        if not is_defined.any():
            return math.nan
        return float(np.average(scores[is_defined], weights=np.array(sizes)[is_defined]))

    return score


def _check_size(network: Network, n_folds: int, batch_rows: int) -> None:
    n_parameters = n_folds * network.count_parameters()
    n_bytes = _BYTES_PER_PARAMETER * n_parameters + 4 * n_folds * batch_rows * network.n_activations
    check_memory(
        n_bytes + memory_held(),
        f"Training a network of {n_parameters:,} parameters on batches of {batch_rows:,} rows",
        "Lower batch_size, d_embedding, bins, frequencies, max_categories, n_folds or the "
        "backbone's size.",
    )
