"""The embedding of a time column."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._utils.ops import Array, Ops
from .._utils.tuned import TUNED
from ..preprocessing.binning._bins import locate
from .layer import Declared, Layer, Weights, filled, uniform
from .numerical import Piecewise


@dataclass(frozen=True)
class Temporal(Layer):
    """Mixes a time's sines and cosines as relu(harmonics @ weight + bias), and passes on its trend.

    It takes (n_rows, n_waves + trend), and gives (n_rows, d_embedding + trend).
    """

    n_waves: int
    d_embedding: int
    trend: bool = field()
    is_separable = True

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
    """``Temporal``, plus a learned piecewise-linear curve of the date, which is flat beyond the
    dates of the fit.

    When it feeds the backbone, it takes a second argument: a mask of shape (n_rows, 1) of the rows
    whose date is hidden. Those get one learned vector in place of the curve, and a trend of 0.

    For ``transform`` it takes no mask, and adds the weight ``date_level``. That holds the target's
    level at each edge of the curve, for the next estimator to use.
    """

    edges: np.ndarray
    # 1 for each harmonic that is used, and 0 for one that the column's times do not resolve.
    active_harmonics: np.ndarray

    @cached_property
    def _curve(self) -> Piecewise:
        return Piecewise([self.edges], self.d_embedding, "identity", "B", extrapolate=False)

    def weights(self) -> Declared:
        if not self.trend:
            return super().weights()
        level = filled(self._curve.n_bins + 1, self.d_embedding, value=0, is_learned=False)
        curve = self._curve.weights() | {"level": level}
        curve["weight"] = replace(self._curve.ramp_weight(), lr_multiplier=TUNED.date_lr_multiplier)
        return super().weights() | {f"date_{name}": weight for name, weight in curve.items()}

    def constants(self) -> dict[str, np.ndarray]:
        curve = self._curve.constants()
        del curve["edge_residuals"]
        curve["ends"] = self.edges[[0, -1]].astype(np.float32)
        is_active = self.active_harmonics[:, None].astype(np.float32)
        return {"is_active": is_active} | {f"date_{k}": v for k, v in curve.items()}

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        weight = weights["weight"] * weights["is_active"]
        date = Weights(weights.arrays, weights.prefix + "date_")
        curve = self._curve.bind(ops, date) if self.trend else None

        def forward(features: Array, is_masked: Array | None = None) -> Array:
            mixed = ops.affine(features[:, : self.n_waves], weight, weights["bias"])
            embedded, trend = ops.activate(mixed, "relu"), features[:, self.n_waves :]
            if curve is None:
                return embedded
            held = ops.xp.minimum(ops.xp.maximum(trend, date["ends"][:1]), date["ends"][1:])
            bins, fractions = locate(ops, held, date["edges"], date["last_bin"])
            if is_masked is None:
                low, high = (ops.take(date["level"], bins[:, 0] + step) for step in (0, 1))
                embedded = embedded + low + (high - low) * fractions
            dated = curve(ops.fill(held, is_masked, math.nan), bins, fractions)[:, 0, :]
            return ops.concat([embedded + dated, ops.fill(trend, is_masked, 0)], 1)

        return forward
