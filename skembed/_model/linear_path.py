"""A linear model of the inputs, whose outputs are blended with the network's.

Some tables are simply linear, and on a few hundred rows no network finds that as exactly.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._utils.ops import Array, Ops
from .._utils.records import stored_as


class LinearInput(NamedTuple):
    """An input of tokens, or with none, of numbers that a scaler may have bent."""

    n_tokens: int = 0
    bend: float = 0.0


class Blend(NamedTuple):
    """What the network and the linear model each count for. The rest goes to a constant."""

    network: float
    linear: float


@stored_as("linear_path")
@dataclass(frozen=True)
class LinearPath:
    # The best constant outputs.
    constant: np.ndarray
    # What the linear model adds to them.
    bias: np.ndarray
    # By input of numbers: their means, and (2 * n_columns, n_outputs) for them and for their gaps.
    means: dict[str, np.ndarray]
    slopes: dict[str, np.ndarray]
    bends: dict[str, float]
    # By input of tokens: (n_tokens, n_outputs).
    effects: dict[str, np.ndarray]
    network_share: float = 0.0
    linear_share: float = 1.0

    def blended(self, blend: Blend) -> "LinearPath":
        return replace(self, network_share=blend.network, linear_share=blend.linear)

    def terms(self, ops: Ops[Array], inputs: Mapping[str, Array]) -> Array:
        """What the linear model adds to the constant, of shape (n_rows, n_outputs)."""
        total = ops.constant(self.bias)[None, :]
        for name, slopes in self.slopes.items():
            x = number_features(ops, inputs[name], self.means[name], self.bends[name])
            total = ops.affine(x, ops.constant(slopes), total)
        for name, effects in self.effects.items():
            found = ops.take(ops.constant(effects), ops.reshape(inputs[name], -1))
            by_cell = ops.reshape(found, -1, inputs[name].shape[1], len(self.bias))
            total = total + ops.xp.sum(by_cell, axis=1)
        return total

    def mix(self, ops: Ops[Array], outputs: Array, terms: Array) -> Array:
        """The members' ``outputs``, blended with the linear model's ``terms``."""
        rest = ops.constant(self.constant * (1 - self.network_share)) + terms * self.linear_share
        return outputs * self.network_share + rest


def number_features(ops: Ops[Array], numbers: Array, means: np.ndarray, bend: float) -> Array:
    """The centred numbers, with 0 for a gap, then a flag for each gap."""
    # The bend is undone, except for outliers.
    numbers = numbers * ops.rsqrt(1 - ops.clip(numbers * bend * numbers, 0, 0.5))
    missing = ops.xp.isnan(numbers)
    centred = ops.fill(numbers - ops.constant(means), missing, 0)
    return ops.concat([centred, ops.cast(missing, np.float32)], 1)
