"""One run of training: the only part of a fit that loads torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._limits import check_memory
from .._source import Chunk, Dataset, Encoded, concatenate
from .._training import (
    Classification,
    Objective,
    Reconstruction,
    Regression,
    Schedule,
    TokenTable,
    TrainingRows,
    build_network,
    count_floats,
    export_weights,
    train,
)
from ..preprocessing._target import TargetCoding, encode_target
from .encoder import Encoder

_SAMPLE_ROWS = 4096
# max_epochs="auto" shows the network about this many rows at most.
_ROW_BUDGET = 1_400_000
# float32 weights, gradients, two Adam moments, the running average and its best copy.
_BYTES_PER_PARAMETER = 24


def _encode(encoder: Encoder, coding: TargetCoding | None, unit: float, chunk: Chunk) -> Encoded:
    inputs = encoder.encode(encoder.vocabulary._view(chunk.table), quiet=True)
    target = encode_target(chunk.target, coding)
    if target is not None and target.dtype.kind == "f":
        target = target.clip(-1e15, 1e15).astype(np.float32)
    return (
        inputs,
        target,
        None if chunk.weights is None else (chunk.weights / unit).astype(np.float32),
    )


def _token_table(encoder: Encoder) -> TokenTable:
    vocabulary = encoder.vocabulary
    owners, _ = vocabulary._entries(None)
    counts = np.zeros(len(owners), dtype=np.float32)
    for start, column in zip(vocabulary._offsets, vocabulary._summary, strict=False):
        counts[start : start + len(column["counts"])] = column["counts"]
    return TokenTable(owners, counts, encoder.time_widths)


def _objective(coding: TargetCoding | None, sample: TrainingRows, tokens: TokenTable) -> Objective:
    if coding is None:
        return Reconstruction(sample.inputs, tokens)
    if coding["classes"] is None:
        return Regression(len(coding["mean"]))
    return Classification(len(coding["classes"]))


def _count(chunk: Chunk) -> np.ndarray:
    n_rows = chunk.table.n_rows
    return np.array([n_rows, n_rows if chunk.weights is None else chunk.weights.sum()])


def _schedule(params: dict[str, Any], n_rows: int, seed: int) -> Schedule:
    batch_size, max_epochs = params["batch_size"], params["max_epochs"]
    if batch_size == "auto":
        batch_size = np.clip(n_rows // 32, 32, 256 if n_rows < 1_000_000 else 1024)
    if max_epochs == "auto":
        max_epochs = np.clip(_ROW_BUDGET // n_rows, 8, 150)
    return Schedule(
        n_rows=n_rows,
        max_epochs=int(max_epochs),
        patience=int(params["patience"]),
        batch_size=int(batch_size),
        learning_rate=float(params["learning_rate"]),
        weight_decay=float(params["weight_decay"]),
        token_dropout=float(params["token_dropout"]),
        device=str(params["device"]),
        seed=seed,
        verbose=bool(params["verbose"]),
        is_pretrained=params["pretrained"] is not None,
    )


def run_training(
    architecture: dict[str, Any],
    initial_weights: dict[str, np.ndarray] | None,
    encoder: Encoder,
    coding: TargetCoding | None,
    training: Dataset,
    validation: Dataset | None,
    params: dict[str, Any],
    seed: int,
) -> tuple[dict[str, Any], dict[str, np.ndarray], list[dict[str, Any]]]:
    """The complete architecture, the trained weights and the history."""
    n_rows, total_weight = training.reduce(_count, lambda a, b: a + b)
    if not total_weight:
        raise ValueError(
            "Every training row has a sample_weight of zero, after validation rows are set aside."
        )
    encode: Callable[[Chunk], Encoded] = partial(_encode, encoder, coding, total_weight / n_rows)
    schedule, tokens = _schedule(params, int(n_rows), seed), _token_table(encoder)

    def encode_some(chunk: Chunk) -> Encoded:
        rows = np.random.default_rng(seed).permutation(chunk.table.n_rows)[:_SAMPLE_ROWS]
        return encode(chunk.rows(rows))

    sample = TrainingRows(*concatenate(training.gather(encode_some)))
    objective = _objective(coding, sample, tokens)
    architecture = {**architecture, "n_outputs": objective.n_outputs}
    n_parameters = count_floats(architecture)
    check_memory(
        _BYTES_PER_PARAMETER * n_parameters,
        f"Training a network of {n_parameters:,} parameters",
        "Lower d_embedding, bins, frequencies, max_categories or the backbone's size.",
    )
    network = build_network(architecture, seed, initial_weights)
    held = None if validation is None else TrainingRows(*concatenate(validation.gather(encode)))
    if held is not None and held.weights is not None and not held.weights.any():
        held = None
    epoch = training.epochs(encode, seed) if schedule.max_epochs else lambda: iter(())
    history = train(
        network,
        objective,
        lambda: (TrainingRows(*c) for c in epoch()),
        held,
        sample,
        tokens,
        schedule,
    )
    return architecture, export_weights(network), history
