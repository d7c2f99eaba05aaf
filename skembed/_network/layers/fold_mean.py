"""The mean of several folds' embeddings, where their weights cannot be merged."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..._utils.ops import Array, Ops
from .base import Declared, Layer, Weights, filled


def member_prefix(i: int) -> str:
    """The start of the names of a member's weights. The first member's have their usual names."""
    return f"fold{i}_" if i else ""


@dataclass(frozen=True)
class FoldMean(Layer):
    """Runs its members on the same inputs, and maps each column's joined vectors to one vector.

    A member is one fold's layer, or one wide layer that holds all folds. A trend is passed on as it
    is, unless ``maps_trend``.
    """

    members: tuple[Layer, ...]
    n_columns: int
    d_embedding: int
    trend: bool = field()
    maps_trend: bool = False

    @property
    def d_widest(self) -> int:
        return max(self.d_embedding, sum(member.d_widest for member in self.members))

    def weights(self) -> Declared:
        d_joined = sum(member.d_embedding for member in self.members) + self.maps_trend
        d_output = self.d_embedding + self.maps_trend
        return {
            member_prefix(i) + name: weight
            for i, member in enumerate(self.members)
            for name, weight in member.weights().items()
        } | {
            "maps": filled(self.n_columns, d_joined, d_output, value=0),
            "shifts": filled(self.n_columns, 1, d_output, value=0),
        }

    def constants(self) -> dict[str, np.ndarray]:
        return {
            member_prefix(i) + name: array
            for i, member in enumerate(self.members)
            for name, array in member.constants().items()
        }

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        each = [
            (
                member.bind(ops, Weights(weights.arrays, weights.prefix + member_prefix(i))),
                member.d_embedding,
            )
            for i, member in enumerate(self.members)
        ]

        def forward(*inputs: Array) -> Array:
            parts = [ops.reshape(f(*inputs), -1, self.n_columns, d + self.trend) for f, d in each]
            vectors = [x[..., :d] for x, (_, d) in zip(parts, each, strict=True)]
            joined = ops.concat(vectors + [parts[0][..., -1:]] * self.maps_trend, -1)
            mapped = ops.affine(ops.permute(joined, 1, 0, 2), weights["maps"], weights["shifts"])
            mapped = ops.permute(mapped, 1, 0, 2)
            is_passed = self.trend and not self.maps_trend
            return ops.concat([mapped, parts[0][..., -1:]], -1) if is_passed else mapped

        return forward
