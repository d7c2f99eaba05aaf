"""The one training loop: from a model spec and its rows to a trained network."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from .._data.chunks import Chunk
from .._data.dataset import Dataset, Split
from .._data.encoded import Encoded, concatenate
from .._ensemble.fold import Fold
from .._ensemble.model import FittedModel, History, best_epoch
from .._ensemble.spec import ModelSpec
from .._network.encoder import chunk_width, encode_table
from .._network.network import Network
from .._network.tasks.base import Objective
from .._utils.limits import check_memory, memory_held
from ..nn._settings import isolated_torch_settings
from .linear import best_constant, fit_linear_model, summed_loss
from .reconstruction import MaskedCells
from .schedule import Schedule
from .trainer import Trainer

# The linear model and the row's scale are fitted on about this many numbers at most.
_SAMPLE_CELLS = 2**21
_MAX_LINEAR_OUTPUTS, _BLENDED_FLOATS = 32, 2**22
# float32 weights, gradients, two Adam moments, the running average, its best copy and the result.
_BYTES_PER_PARAMETER = 28


def _encode(spec: ModelSpec, mean_weight: float, chunk: Chunk) -> Encoded[np.ndarray]:
    inputs = encode_table(spec.encodings, spec.schema.view(chunk.table), quiet=True)
    weights = None if chunk.weights is None else (chunk.weights / mean_weight).astype(np.float32)
    if spec.level is not None:
        weights = spec.level.row_weights(inputs) * (1 if weights is None else weights)
    return Encoded(inputs, spec.task.encode(chunk), weights)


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


def _encode_rows(spec: ModelSpec, split: Split, seed: int) -> _Rows:
    training, validation, _ = split
    encode = partial(_encode, spec, _mean_weight(training))
    width = len(spec.schema) + getattr(spec.task, "n_outputs", 0)
    width = max(width, chunk_width(spec.encodings))
    encoded = training.gather(encode)
    share = max(_SAMPLE_CELLS // width, 1024) / sum(piece.n_rows for piece in encoded)

    def some_of(piece: Encoded[np.ndarray]) -> Encoded[np.ndarray]:
        rows = np.random.default_rng(seed).permutation(piece.n_rows)
        return piece.map(itemgetter(rows[: math.ceil(share * len(rows))]))

    held = validation.gather(encode) if validation else []
    return _Rows(
        training.n_rows,
        training.epochs(encode, seed, encoded),
        concatenate(list(map(some_of, encoded))),
        concatenate(held) if held else None,
    )


def _run_epochs(
    trainer: Trainer, rows: _Rows, schedule: Schedule, score: Callable[[], float] | None
) -> History:
    """Leave the trainer with its best weights."""
    validation = (
        trainer.prepare(trainer.to_device(rows.validation), is_training=False)
        if rows.validation
        else None
    )
    history, best_weights = History(), trainer.average
    epochs = range(1, schedule.max_epochs + 1)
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
            elif n_idle >= schedule.patience:
                break
    trainer.average = best_weights
    return history


def _scoring(
    spec: ModelSpec, network: Network, split: Split, schedule: Schedule, trainer: Trainer
) -> Callable[[], float] | None:
    """The function that scores the trainer's network as it stands."""
    if schedule.scorer is None or split.validation is None:
        return None
    score = schedule.scorer(split.validation.gather(lambda c: c))
    return lambda: score(
        FittedModel((Fold.of(spec, network, trainer.arrays(network.stored())),), None, [])
    )


class Trained(NamedTuple):
    fold: Fold
    history: History
    n_rows: int
    # Some of the training rows.
    sample: Encoded[np.ndarray]
    # With a linear model: the validation rows, and the summed loss of each blend on them.
    held: Encoded[np.ndarray] | None
    blend_losses: np.ndarray | None


@isolated_torch_settings()
def train(
    spec: ModelSpec, split: Split, schedule: Schedule, start: Mapping[str, np.ndarray]
) -> Trained:
    """Train a network, from any weights that ``start`` gives."""
    rows, groups = _encode_rows(spec, split, schedule.seed), spec.active_groups
    task, sample, held = spec.task, rows.sample, rows.validation
    if isinstance(task, Objective):
        objective: Objective = task
        constant = best_constant(summed_loss(task, sample), sample.n_rows, task.n_outputs)
    else:
        objective = MaskedCells(groups, sample.map(torch.as_tensor))
        constant = np.zeros(objective.n_outputs, np.float32)
    network = spec.network(objective.n_outputs)
    _check_size(network, min(schedule.batch_size, rows.n_training))
    trainer = Trainer(network, groups, objective, schedule, rows.n_training, start, constant)
    history = _run_epochs(
        trainer, rows, schedule, _scoring(spec, network, split, schedule, trainer)
    )
    weights = trainer.arrays(network.stored())
    weights |= spec.level_weights(network) if history else {}
    if held is None or not schedule.blends or len(constant) > _MAX_LINEAR_OUTPUTS:
        return Trained(
            Fold.of(spec, network, weights), history, rows.n_training, sample, None, None
        )
    inputs = {k: n for group in groups for k, n in group.linear_inputs().items()}
    # Every member's outputs on these rows are held at once.
    held = next(held.slices(max(_BLENDED_FLOATS // network.n_member_outputs, 16)))
    outputs = trainer.head_outputs(trainer.to_device(held)).cpu().numpy()
    linear, losses = fit_linear_model(inputs, objective, constant, sample, held, outputs)
    fold = Fold.of(spec, network, weights, linear)
    return Trained(fold, history, rows.n_training, sample, held, losses)


def _check_size(network: Network, batch_rows: int) -> None:
    n_parameters = network.count_parameters()
    n_bytes = _BYTES_PER_PARAMETER * n_parameters + 4 * batch_rows * network.n_activations
    check_memory(
        n_bytes + memory_held(),
        f"Training a network of {n_parameters:,} parameters on batches of {batch_rows:,} rows",
        "Lower batch_size, d_embedding, bins, frequencies, max_categories or the backbone's size.",
    )
