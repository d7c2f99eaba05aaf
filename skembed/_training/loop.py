"""The one training loop: from a blueprint and its rows to a trained network."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from .._data.chunks import Chunk, Dataset, Encoded, Split, concatenate
from .._model.blueprint import Blueprint
from .._model.encoder import chunk_width, encode_table
from .._model.fitted import FittedModel, History, best_epoch
from .._model.network import Network
from .._model.schedule import Schedule
from .._model.shown import with_shown_columns
from .._model.tasks import Objective
from .._utils.limits import check_memory, memory_held
from ..nn._settings import own_torch_settings
from .calibration import with_calibrated_rows
from .linear import best_constant, fit_linear_path, likely_blend, summed_loss
from .reconstruction import HiddenCells
from .trainer import Trainer

# The linear path and the row's scale are fitted on about this many numbers at most.
_SAMPLE_CELLS = 2**21
_MAX_LINEAR_OUTPUTS, _BLENDED_FLOATS = 32, 2**22
# float32 weights, gradients, two Adam moments, the running average, its best copy and the result.
_BYTES_PER_PARAMETER = 28


def _encode(blueprint: Blueprint, mean_weight: float, chunk: Chunk) -> Encoded[np.ndarray]:
    inputs = encode_table(blueprint.encodings, blueprint.schema.view(chunk.table), quiet=True)
    weights = None if chunk.weights is None else (chunk.weights / mean_weight).astype(np.float32)
    if blueprint.level is not None:
        weights = blueprint.level.emphasis(inputs) * (1 if weights is None else weights)
    return Encoded(inputs, blueprint.task.encode(chunk), weights)


def _mean_weight(training: Dataset) -> float:
    weights = [some for some in training.gather(attrgetter("weights")) if some is not None]
    return float(np.concatenate(weights).mean()) if weights else 1.0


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
    n_rows, seed = training.n_rows, schedule.seed
    encode = partial(_encode, blueprint, _mean_weight(training))
    width = len(blueprint.schema) + getattr(blueprint.task, "n_outputs", 0)
    width = max(width, chunk_width(blueprint.encodings))
    share = max(_SAMPLE_CELLS // width, 1024) / sum(training.gather(attrgetter("table.n_rows")))

    def encode_some(chunk: Chunk) -> Encoded[np.ndarray]:
        rows = np.random.default_rng(seed).permutation(chunk.table.n_rows)
        return encode(chunk.rows(rows[: math.ceil(share * len(rows))]))

    sample = concatenate(training.gather(encode_some))
    held = validation.gather(encode) if validation else []
    epoch = training.epochs(encode, seed, sample.width) if schedule.n_epochs(n_rows) else list
    return _Rows(n_rows, epoch, sample, concatenate(held) if held else None)


def _run_epochs(
    trainer: Trainer, rows: _Rows, schedule: Schedule, score: Callable[[], float] | None
) -> History:
    """Leave the trainer with its best weights."""
    validation = (
        trainer.pose(trainer.to_device(rows.validation), is_training=False)
        if rows.validation
        else None
    )
    history, best_weights = History(), trainer.average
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
            losses |= {"validation_score": score()} if score else {}
            history.append({"epoch": number, **losses})
            progress.set_postfix(losses, refresh=False)
            if validation is None:
                continue
            n_idle = number - best_epoch(history)
            if not n_idle:
                best_weights = {name: tensor.clone() for name, tensor in trainer.average.items()}
            elif n_idle >= schedule.n_idle_epochs(rows.n_training, "centre" in rows.sample.inputs):
                break
    trainer.average = best_weights
    return history


def _scoring(
    blueprint: Blueprint, split: Split, schedule: Schedule, trainer: Trainer
) -> Callable[[], float] | None:
    """What scores the trainer's network as it stands."""
    if schedule.judge is None or split.validation is None:
        return None
    assert isinstance(blueprint.task, Objective)
    score, n_outputs = (
        schedule.judge(split.validation.gather(lambda c: c)),
        blueprint.task.n_outputs,
    )
    names = blueprint.network_of(n_outputs, has_linear_path=False).stored()
    return lambda: score(FittedModel.of(blueprint, n_outputs, trainer.arrays(names), [], None))


class Trained(NamedTuple):
    model: FittedModel
    # With a linear path, the summed validation loss of each blend, and those rows.
    blend_losses: np.ndarray | None
    held: Encoded[np.ndarray] | None


@own_torch_settings()
def train(
    blueprint: Blueprint, split: Split, schedule: Schedule, start: Mapping[str, np.ndarray]
) -> Trained:
    """Train a network, from any weights that ``start`` gives."""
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
    _check_size(network, min(schedule.batch_rows(rows.n_training), rows.n_training))
    trainer = Trainer(network, groups, objective, schedule, rows.n_training, start, constant)
    history = _run_epochs(trainer, rows, schedule, _scoring(blueprint, split, schedule, trainer))
    weights = trainer.arrays(network.stored())
    weights |= blueprint.level_weights(network) if history else {}
    path, losses = None, None
    if blends and held is not None:
        inputs = {k: n for group in groups for k, n in group.linear_inputs().items()}
        # Every member's outputs on these rows are held at once.
        held = next(held.slices(max(_BLENDED_FLOATS // network.n_member_outputs, 16)))
        outputs = trainer.head_outputs(trainer.to_device(held)).cpu().numpy()
        path, losses = fit_linear_path(inputs, objective, constant, sample, held, outputs)
        path = path.blended(likely_blend(task, losses, held.n_rows))
    model = FittedModel.of(blueprint, objective.n_outputs, weights, history, path)
    if schedule.calibrates:
        model = with_calibrated_rows(model, sample, rows.n_training)
        known = concatenate([sample, held]) if blends and held else sample
        model = with_shown_columns(model, known, rows.n_training)
    return Trained(model, losses, held if blends else None)


def _check_size(network: Network, batch_rows: int) -> None:
    n_parameters = network.count_parameters()
    n_bytes = _BYTES_PER_PARAMETER * n_parameters + 4 * batch_rows * network.n_activations
    check_memory(
        n_bytes + memory_held(),
        f"Training a network of {n_parameters:,} parameters on batches of {batch_rows:,} rows",
        "Lower batch_size, d_embedding, bins, frequencies, max_categories or the backbone's size.",
    )
