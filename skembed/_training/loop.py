"""The one training loop: from fitted column groups and rows to a fitted model."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from tqdm.auto import tqdm

from .._data.chunks import Chunk, Dataset, Encoded, concatenate
from .._model.blueprint import Blueprint
from .._model.encoder import encode_table
from .._model.fitted import FittedModel, History
from .._model.schedule import Schedule
from .._model.tasks import Objective
from .._utils.limits import check_memory
from .reconstruction import HiddenCells
from .trainer import Trainer

_SAMPLE_ROWS = 4096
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
    # A few of them.
    sample: Encoded[np.ndarray]
    validation: Encoded[np.ndarray] | None


def _encode_rows(
    blueprint: Blueprint, training: Dataset, validation: Dataset | None, schedule: Schedule
) -> _Rows:
    n_rows, total_weight = training.reduce(_count, lambda a, b: a + b)
    if not total_weight:
        raise ValueError(
            "Every training row has a sample_weight of zero, after validation rows are set aside."
        )
    encode, seed = partial(_encode, blueprint, total_weight / n_rows), schedule.seed

    def encode_some(chunk: Chunk) -> Encoded[np.ndarray]:
        rows = np.random.default_rng(seed).permutation(chunk.table.n_rows)[:_SAMPLE_ROWS]
        return encode(chunk.rows(rows))

    held = None if validation is None else concatenate(validation.gather(encode))
    return _Rows(
        int(n_rows),
        training.epochs(encode, seed) if schedule.n_epochs(int(n_rows)) else list,
        concatenate(training.gather(encode_some)),
        held if held is None or held.weights is None or held.weights.any() else None,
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
            elif number - best_epoch >= schedule.patience:
                break
    trainer.average = best_weights
    return history


# The caller may have turned gradients off.
@torch.inference_mode(False)
@torch.enable_grad()
def train(
    blueprint: Blueprint,
    training: Dataset,
    validation: Dataset | None,
    schedule: Schedule,
    pretrained: dict[str, np.ndarray],
) -> FittedModel:
    """Train a network, starting from whichever ``pretrained`` weights are given."""
    rows, groups = _encode_rows(blueprint, training, validation, schedule), blueprint.active_groups
    task = blueprint.task
    objective = (
        task
        if isinstance(task, Objective)
        else HiddenCells(groups, rows.sample.map(torch.as_tensor))
    )
    network = blueprint.network_of(objective.n_outputs)
    n_parameters = network.count_parameters()
    check_memory(
        _BYTES_PER_PARAMETER * n_parameters,
        f"Training a network of {n_parameters:,} parameters",
        "Lower d_embedding, bins, frequencies, max_categories or the backbone's size.",
    )
    trainer = Trainer(network, groups, objective, schedule, rows.n_training, pretrained)
    history = _run_epochs(trainer, rows, schedule)
    if history or not pretrained:
        trainer.calibrate_rows(trainer.to_device(rows.sample))
    weights = {name: tensor.cpu().numpy().copy() for name, tensor in trainer.average.items()}
    weights |= blueprint.level_weights(network) if history else {}
    return FittedModel.of(blueprint, objective.n_outputs, weights, history)
