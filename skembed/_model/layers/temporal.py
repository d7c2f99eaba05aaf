"""The embedding of a time column, and how a backbone may use its trend."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..._stats.locator import locate
from ..._utils.ops import Array, Ops
from .base import Declared, DropoutSite, Layer, Weight, Weights, filled, uniform
from .numerical import Piecewise


@dataclass(frozen=True)
class Temporal(Layer):
    """relu(harmonics @ W + b), then the trend: (n_rows, n_waves + trend) to (n_rows, d + trend)."""

    n_waves: int
    d_embedding: int
    trend: bool = field()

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
class DatedTemporal(Temporal):
    """``Temporal``, plus a piecewise-linear curve of the trend that is level beyond its edges.

    Given a second argument, of shape (n_rows, 1), the rows that it marks get a learned vector in
    place of the curve, and a trend of 0. That is how a backbone sees it. Without one, it also adds
    ``date_level``, which is given at the edges: there the next estimator finds the target's level.
    """

    edges: np.ndarray
    # 1 for each harmonic that is used, and 0 for one that the column's times do not resolve.
    heard: np.ndarray

    @cached_property
    def _curve(self) -> Piecewise:
        return Piecewise([self.edges], self.d_embedding, "identity", "B", extrapolate=False)

    def weights(self) -> Declared:
        if not self.trend:
            return super().weights()
        level = filled(self._curve.n_bins + 1, self.d_embedding, value=0, is_learned=False)
        curve = self._curve.weights() | {"level": level}
        return super().weights() | {f"date_{name}": weight for name, weight in curve.items()}

    def constants(self) -> dict[str, np.ndarray]:
        curve = self._curve.constants()
        del curve["edge_residuals"]
        curve["ends"] = self.edges[[0, -1]].astype(np.float32)
        return {"heard": self.heard[:, None].astype(np.float32)} | {
            f"date_{k}": v for k, v in curve.items()
        }

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        weight, date = (
            weights["weight"] * weights["heard"],
            Weights(weights.arrays, weights.prefix + "date_"),
        )
        curve = self._curve.bind(ops, date) if self.trend else None

        def forward(features: Array, is_veiled: Array | None = None) -> Array:
            mixed = ops.affine(features[:, : self.n_waves], weight, weights["bias"])
            embedded, trend = ops.activate(mixed, "relu"), features[:, self.n_waves :]
            if curve is None:
                return embedded
            held = ops.xp.minimum(ops.xp.maximum(trend, date["ends"][:1]), date["ends"][1:])
            bins, fractions = locate(ops, held, date["edges"], date["last_bin"])
            if is_veiled is None:
                low, high = (ops.take(date["level"], bins[:, 0] + step) for step in (0, 1))
                embedded = embedded + low + (high - low) * fractions
            dated = curve(ops.fill(held, is_veiled, math.nan), bins, fractions)[:, 0, :]
            return ops.concat([embedded + dated, ops.fill(trend, is_veiled, 0)], 1)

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
