"""The embedding of a time column, and how a backbone may use its trend."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._utils.ops import Array, Ops
from .base import Declared, DropoutSite, Layer, Weight, Weights, filled, uniform


@dataclass(frozen=True)
class Temporal(Layer):
    """relu(harmonics @ W + b), then the trend: (n_rows, n_waves + trend) to (n_rows, d + trend)."""

    n_waves: int
    d_embedding: int
    trend: bool

    def weights(self) -> Declared:
        fan = max(self.n_waves, 1)
        return {
            "weight": uniform(self.n_waves, self.d_embedding, fan=fan),
            "bias": uniform(self.d_embedding, fan=fan),
        }

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        def forward(features: Array) -> Array:
            mixed = ops.affine(features[:, : self.n_waves], weights["weight"], weights["bias"])
            return ops.concat([ops.activate(mixed, "relu"), features[:, self.n_waves :]], 1)

        return forward


@dataclass(frozen=True)
class TrendGate:
    """Keeps a network from carrying the quirks of its last training days into the future.

    A network that sees the trend learns what happened on particular days. That helps inside the
    training range and misleads beyond it. So the trend is hidden from the backbone for times
    beyond that range, as it is for half of the training rows, and all that it does there is
    to rescale and shift the last hidden layer, which carries growth and decline forward.
    """

    low: float
    high: float
    d_embedding: int

    def weights(self, d_hidden: int) -> Declared:
        d = self.d_embedding
        return {
            "unknown": Weight((d + 1,), lambda draws: np.pad(draws.normal((d,)) * 0.3, (0, 1))),
            "gain": filled(1, value=0),
            "shift": filled(d_hidden, value=0),
            "dropout": DropoutSite(),
        }

    def hide(self, ops: Ops[Array], weights: Weights[Array], part: Array) -> Array:
        """A time column's embedding, (n_rows, 1, d_embedding + 1), as the backbone sees it."""
        trend = part[..., -1:]
        if ops.is_training:
            is_hidden = ops.dropout(ops.xp.ones_like(trend), 0.5, weights.prefix + "dropout") == 0
        else:
            is_hidden = (trend < self.low) | (trend > self.high)
        without_trend = ops.concat([part[..., :-1], ops.xp.zeros_like(trend)], -1)
        return ops.xp.where(is_hidden, without_trend + weights["unknown"], part)

    def adjust(self, ops: Ops[Array], weights: Weights[Array], hidden: Array, part: Array) -> Array:
        """The last hidden layer, rescaled and shifted by the trend."""
        trend = ops.clip(part[:, 0, -1:] + 0, self.low, self.high)
        return ops.add_product(trend * weights["shift"], hidden, 1 + trend * weights["gain"])
