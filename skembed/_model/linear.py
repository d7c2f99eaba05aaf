"""A linear model of the inputs, whose outputs are blended with the network's.

Some tables are simply linear, and on a few hundred rows no network finds that as exactly.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field

import numpy as np

from .._head.packing import fold_suffix, own_entries
from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as


@stored_as("blend")
class Blend:
    """The weights of the network and of the linear model in a fold's outputs."""

    network: float
    linear: float

    def mix(self, ops: Ops[Array], outputs: Array, terms: Array, constant: np.ndarray) -> Array:
        """Blend a network's ``outputs`` with a linear model's ``terms`` and ``constant``."""
        rest = ops.constant(constant * (1 - self.network)) + terms * self.linear
        return outputs * self.network + rest


@stored_as("linear_model")
class LinearModel:
    """One fold's linear model. Its outputs are ``constant`` plus ``terms``."""

    # The best constant outputs.
    constant: np.ndarray
    # What the linear model adds to them.
    bias: np.ndarray
    # For each input of numbers: their means, and slopes of shape (2 * n_columns, n_outputs), first
    # for the numbers and then for the flags of their gaps.
    means: dict[str, np.ndarray]
    slopes: dict[str, np.ndarray]
    soft_clips: dict[str, float]
    # For each input of tokens: their effects, of shape (n_tokens, n_outputs).
    effects: dict[str, np.ndarray]
    # For each input of vectors: the slopes of a row's numbers, of shape (n_numbers, n_outputs).
    projections: dict[str, np.ndarray] = field(default_factory=dict)
    # For each input of tokens that 0 pads: their effects.
    bags: dict[str, np.ndarray] = field(default_factory=dict)

    def terms(self, ops: Ops[Array], inputs: Mapping[str, Array]) -> Array:
        """What the linear model adds to the constant, of shape (n_rows, n_outputs)."""
        total = ops.constant(self.bias)[None, :]
        for name, slopes in self.slopes.items():
            x = number_features(ops, inputs[name], self.means[name], self.soft_clips[name])
            total = ops.affine(x, ops.constant(slopes), total)
        for name, slopes in self.projections.items():
            total = ops.affine(
                ops.reshape(inputs[name], -1, len(slopes)), ops.constant(slopes), total
            )
        for name, effects in self.bags.items():
            total = total + ops.bag_sums(ops.constant(effects), inputs[name])
        for name, effects in self.effects.items():
            found = ops.take(ops.constant(effects), ops.reshape(inputs[name], -1))
            by_cell = ops.reshape(found, -1, inputs[name].shape[1], len(self.bias))
            total = total + ops.xp.sum(by_cell, axis=1)
        return total

    def terms_by_column(self, name: str, x: np.ndarray, n_columns: int) -> np.ndarray:
        """What one input adds, as (n_rows, n_columns, n_outputs)."""
        if name in self.effects:
            return np.asarray(self.effects[name][x])
        if name in self.bags:
            return NUMPY.bag_sums(self.bags[name], x)[:, None]
        if name in self.projections:
            slopes = self.projections[name].reshape(n_columns, -1, len(self.bias))
            return np.asarray((x.reshape(len(x), n_columns, 1, -1) @ slopes)[:, :, 0])
        features = number_features(NUMPY, x, self.means[name], self.soft_clips[name])
        terms = features[..., None] * self.slopes[name]
        return np.asarray(terms[:, :n_columns] + terms[:, n_columns:])


def number_features(ops: Ops[Array], numbers: Array, means: np.ndarray, soft_clip: float) -> Array:
    """The centred numbers, with 0 for a gap, then a flag for each gap."""
    # The scaler's soft clip is undone, except for outliers.
    numbers = numbers * ops.rsqrt(1 - ops.clip(numbers * soft_clip * numbers, 0, 0.5))
    missing = ops.xp.isnan(numbers)
    centred = ops.fill(numbers - ops.constant(means), missing, 0)
    return ops.concat([centred, ops.cast(missing, np.float32)], 1)


def side_by_side(models: Sequence[LinearModel], input_names: Collection[str]) -> LinearModel:
    """One model that gives the outputs of all folds' models, one fold after another.

    ``input_names`` are the pack's, of which those that one fold owns end with its suffix.
    """
    n_outputs = len(models[0].bias)
    bias = np.concatenate([model.bias for model in models])
    joint = LinearModel(np.concatenate([m.constant for m in models]), bias, {}, {}, {}, {})

    def block_of(tables: dict[str, np.ndarray], key: str, own: np.ndarray, k: int) -> np.ndarray:
        table = tables.setdefault(key, np.zeros((len(own), len(bias)), np.float32))
        block = table[:, k * n_outputs : (k + 1) * n_outputs]
        block[:] = own
        return block

    for k, model in enumerate(models):
        keys = own_entries({name: name for name in input_names}, fold_suffix(k))
        for kind in ("effects", "projections", "bags"):
            for name, own in getattr(model, kind).items():
                block_of(getattr(joint, kind), keys[name], own, k)
        for name, slopes in model.slopes.items():
            joint.soft_clips[keys[name]] = model.soft_clips[name]
            # All folds' numbers are centred alike. The bias and the gaps' slopes make up for it.
            shift = joint.means.setdefault(keys[name], model.means[name]) - model.means[name]
            moved = shift[:, None] * slopes[: len(shift)]
            block_of(joint.slopes, keys[name], slopes, k)[len(shift) :] -= moved
            bias[k * n_outputs : (k + 1) * n_outputs] += moved.sum(axis=0)
    return joint
