"""The one training loop: from a blueprint and its rows to a trained network."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from .._data.chunks import Chunk, Encoded, Split, concatenate
from .._model.blueprint import Blueprint
from .._model.encoder import encode_table
from .._model.fitted import FittedModel, History
from .._model.network import Network
from .._model.schedule import Schedule
from .._model.shown import with_shown_columns
from .._model.tasks import Objective
from .._utils.limits import check_memory
from .calibration import with_calibrated_rows
from .linear import best_constant, fit_linear_path, likely_blend, summed_loss
from .reconstruction import HiddenCells
from .trainer import Trainer

# The linear path and the row's scale are fitted on about this many numbers at most.
_SAMPLE_CELLS = 2**21
_MAX_LINEAR_OUTPUTS = 32
# At the full rate, a few labelled rows soon erase what was learned without a target.
_FINE_TUNING_PACE = 1 / 3
# float32 weights, gradients, two Adam moments, the running average and its best copy.
_BYTES_PER_PARAMETER = 24


def _encode(blueprint: Blueprint, mean_weight: float, chunk: Chunk) -> Encoded[np.ndarray]:
    inputs = encode_table(blueprint.encodings, blueprint.schema.view(chunk.table), quiet=True)
    weights = None if chunk.weights is None else (chunk.weights / mean_weight).astype(np.float32)
    if blueprint.level is not None:
        weights = blueprint.level.emphasis(inputs) * (1 if weights is None else weights)
    return Encoded(inputs, blueprint.task.encode(chunk), weights)


def _count(chunk: Chunk) -> np.ndarray:
    n_rows = chunk.table.n_rows
    return np.array([n_rows, n_rows if chunk.weights is None else chunk.weights.sum()])


@dataclass(frozen=True)
class _Rows:
    """The encoded rows of a fit."""

    n_training: int
    # Each call yields all training rows, in chunks.
    epoch: Callable[[], Iterable[Encoded[np.ndarray]]]
    # As many of them as is cheap, shuffled.
    sample: Encoded[np.ndarray]
    validation: Encoded[np.ndarray] | None


def _encode_rows(blueprint: Blueprint, split: Split, schedule: Schedule) -> _Rows:
    training, validation = split
    n_rows, total_weight = training.reduce(_count, lambda a, b: a + b)
    encode, seed = partial(_encode, blueprint, total_weight / n_rows), schedule.seed
    width = len(blueprint.schema) + getattr(blueprint.task, "n_outputs", 0)

    def encode_some(chunk: Chunk) -> Encoded[np.ndarray]:
        rows = np.random.default_rng(seed).permutation(chunk.table.n_rows)
        return encode(chunk.rows(rows[: max(_SAMPLE_CELLS // width, 1024)]))

    return _Rows(
        int(n_rows),
        training.epochs(encode, seed) if schedule.n_epochs(int(n_rows)) else list,
        concatenate(training.gather(encode_some)),
        None if validation is None else concatenate(validation.gather(encode)),
    )


def _run_epochs(trainer: Trainer, rows: _Rows, schedule: Schedule) -> History:
    """Leave the trainer with its best weights."""
    validation = (
        trainer.pose(trainer.to_device(rows.validation), is_training=False)
        if rows.validation
        else None
    )
    history = History()
    best_loss, best_epoch, best_weights = math.inf, 0, trainer.average
    epochs = range(1, schedule.n_epochs(rows.n_training) + 1)
    with tqdm(epochs, desc="skembed", unit="epoch", disable=not schedule.verbose) as progress:
        for number in progress:
            losses = {"train_loss": trainer.run_epoch(rows.epoch())}
            if validation is not None:
                losses["validation_loss"] = trainer.evaluate(validation)
            if not all(map(math.isfinite, losses.values())):
                raise ValueError(
                    f"The loss became NaN or infinite in epoch {number}. Lower learning_rate "
                    f"(now {schedule.learning_rate}), or use a scaler if the numbers are large."
                )
            history.append({"epoch": number, **losses})
            progress.set_postfix(losses, refresh=False)
            if validation is None:
                continue
            if losses["validation_loss"] < best_loss:
                best_loss, best_epoch = losses["validation_loss"], number
                best_weights = {name: tensor.clone() for name, tensor in trainer.average.items()}
            elif number - best_epoch >= schedule.n_idle_epochs(rows.n_training):
                break
    trainer.average = best_weights
    return history


class Trained(NamedTuple):
    model: FittedModel
    # With a linear path, the summed validation loss of each blend.
    blend_losses: np.ndarray | None
    n_held: int


# The caller may have turned gradients off.
@torch.inference_mode(False)
@torch.enable_grad()
def train(
    blueprint: Blueprint, split: Split, schedule: Schedule, source: FittedModel | None
) -> Trained:
    """Train a network, from the weights of a pretrained ``source`` if there is one."""
    rows, groups = _encode_rows(blueprint, split, schedule), blueprint.active_groups
    task, sample, held = blueprint.task, rows.sample, rows.validation
    if isinstance(task, Objective):
        objective: Objective = task
        constant = best_constant(summed_loss(task, sample), sample.n_rows, task.n_outputs)
    else:
        objective = HiddenCells(groups, sample.map(torch.as_tensor))
        constant = np.zeros(objective.n_outputs, np.float32)
    blends = schedule.blends and task.name is not None and len(constant) <= _MAX_LINEAR_OUTPUTS
    blends = blends and held is not None and schedule.n_epochs(rows.n_training) > 0
    network = blueprint.network_of(objective.n_outputs, blends)
    _check_size(network)
    start = {k: v for k, v in source.weights.items() if not k.startswith("head.")} if source else {}
    if source and source.task.name is None and task.name is not None:
        schedule = replace(schedule, learning_rate=schedule.learning_rate * _FINE_TUNING_PACE)
    trainer = Trainer(network, groups, objective, schedule, rows.n_training, start, constant)
    history = _run_epochs(trainer, rows, schedule)
    weights = {name: tensor.cpu().numpy().copy() for name, tensor in trainer.average.items()}
    weights |= blueprint.level_weights(network) if history else {}
    path, losses = None, None
    if blends and held is not None:
        inputs = {k: n for group in groups for k, n in group.linear_inputs().items()}
        outputs = trainer.head_outputs(trainer.to_device(held)).cpu().numpy()
        path, losses = fit_linear_path(inputs, objective, constant, sample, held, outputs)
        path = path.blended(likely_blend(task, losses, held.n_rows))
    model = FittedModel.of(blueprint, objective.n_outputs, weights, history, path)
    if source and not history:
        model = replace(model, row_softening=source.row_softening, shown=source.shown)
    elif schedule.calibrates:
        model = with_calibrated_rows(model, sample, rows.n_training)
        known = concatenate([sample, held]) if blends and held else sample
        model = with_shown_columns(model, known, rows.n_training)
    return Trained(model, losses, held.n_rows if held else 0)


def _check_size(network: Network) -> None:
    n_parameters = network.count_parameters()
    check_memory(
        _BYTES_PER_PARAMETER * n_parameters,
        f"Training a network of {n_parameters:,} parameters",
        "Lower d_embedding, bins, frequencies, max_categories or the backbone's size.",
    )
