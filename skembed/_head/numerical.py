"""Embeddings of numerical columns: (n_rows, n_features) to (n_rows, n_features, d_embedding)."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from .._utils.ops import NORM_EPSILON, Array, Ops
from .._utils.records import stored_as
from .._utils.tuned import TUNED
from ..preprocessing.binning._bins import count_bins, padded_edges
from .layer import Declared, Layer, Weight, Weights, filled, normal, uniform

_LARGEST = float(np.finfo(np.float32).max)
_MAX_BUILT_RAMPS = 64


class NumericalLayer(Layer):
    """Base of the numerical embeddings. A NaN gets its column's learned ``unknown`` vector."""

    n_features: int
    # What scaler="auto" means.
    scaler: ClassVar[str] = "robust"
    # A coordinate rises with its number if these weights are not negative. None if no signs of
    # the weights can make it do so.
    slope_weights: tuple[str, ...] | None = None

    def weights(self) -> Declared:
        return {"unknown": filled(self.n_features, self.d_embedding, value=0), **self._weights()}

    def _weights(self) -> Declared:
        """The weights of this type of layer, beside ``unknown``."""
        return {}

    @abstractmethod
    def _bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        """The function that embeds ``x``, in which the ``missing`` cells have been set to zero."""

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        """The function of the scaled numbers ``x``, of shape (n_rows, n_features), with NaN for
        gaps. A piecewise layer also takes the bins and the fractions, in the same shape."""
        embed, unit_wave = self._bind(ops, weights), self.unit_wave(ops, weights)
        unknown = weights["unknown"] if unit_wave is None else weights["unknown"] + unit_wave

        def forward(x: Array, *located: Array) -> Array:
            missing = ops.gaps(x)
            embedded = embed(ops.fill(x, missing, 0), missing, *located)
            return embedded if missing is None else ops.swap_vectors(embedded, missing, unknown)

        return forward

    def can_omit(self, i: int) -> bool:
        return True

    def with_columns(self, kept: Sequence[int]) -> Self:
        return replace(self, n_features=len(kept))  # type: ignore[type-var]

    def basis(self, ops: Ops[Array], weights: Weights[Array], x: Array) -> Array | None:
        """The sinusoids of ``x`` that the embedding mixes, if it has any."""
        return None


@stored_as("identity")
class Identity(NumericalLayer):
    """The scaled number itself, as a vector of width 1."""

    n_features: int
    d_embedding = 1
    slope_weights = ()
    has_fixed_coordinates = True

    def _bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        return lambda x, missing: x[..., None]


@stored_as("linear")
class Linear(NumericalLayer):
    """activation(weight * x + bias), where each column has its own two vectors."""

    n_features: int
    d_embedding: int
    activation: str
    is_separable = True
    slope_weights = ("weight",)

    def _weights(self) -> Declared:
        weight = uniform(self.n_features, self.d_embedding, fan=1)
        return {"weight": weight, "bias": weight}

    def _bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        def embed(x: Array, missing: Array | None) -> Array:
            lines = ops.add_product(weights["bias"], weights["weight"], x[..., None])
            return ops.activate(lines, self.activation)

        return embed


def _by_column(ops: Ops[Array], x: Array) -> Array:
    """The transpose of ``x``: (n_features, n_rows), with each column contiguous in memory."""
    return ops.contiguous(ops.permute(x, 1, 0))


@stored_as("periodic")
class Periodic(NumericalLayer):
    """activation([cos(2πfx), sin(2πfx)] @ weight + bias), with ``frequencies`` learned values of f
    for each column (Gorishniy et al., 2022). If ``lite``, the columns share the weight and the
    bias."""

    n_features: int
    d_embedding: int
    frequencies: int
    frequencies_init_scale: float
    activation: str
    lite: bool

    @property
    def d_widest(self) -> int:
        return max(self.d_embedding, 2 * self.frequencies)

    def _weights(self) -> Declared:
        n_maps, d_basis = 1 if self.lite else self.n_features, 2 * self.frequencies
        start = normal(self.n_features, self.frequencies, spread=self.frequencies_init_scale)
        weight = uniform(n_maps, d_basis, self.d_embedding, fan=d_basis)
        return {
            "frequencies": replace(start, lr_multiplier=TUNED.frequency_lr_multiplier),
            "weight": replace(weight, lr_multiplier=TUNED.periodic_lr_multiplier),
            "bias": uniform(n_maps, self.d_embedding, fan=d_basis),
        }

    def basis(self, ops: Ops[Array], weights: Weights[Array], x: Array) -> Array:
        waves = ops.waves(_by_column(ops, x), math.tau * weights["frequencies"])
        return ops.permute(ops.concat(waves, -1), 1, 0, 2)

    def _bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        n, rates = self.frequencies, math.tau * weights["frequencies"]
        maps = ops.xp.broadcast_to(weights["weight"], (self.n_features, 2 * n, self.d_embedding))
        for_cosines, for_sines, bias = maps[:, :n, :], maps[:, n:, :], weights["bias"][:, None, :]

        def embed(x: Array, missing: Array | None) -> Array:
            mixed = ops.wave_product(_by_column(ops, x), rates, for_cosines, for_sines, bias)
            return ops.permute(ops.activate(mixed, self.activation), 1, 0, 2)

        return embed


@stored_as("piecewise")
class Piecewise(NumericalLayer):
    """The piecewise-linear embedding: ramps @ weight + bias, and in version "B" also slope * x.

    A column has one ramp for each bin. It is 0 below that bin, rises to 1 across it, and stays 1
    above. The ramps need not be built: for a value a fraction t along bin i, their product with the
    weight is the sum of its rows before i, plus t times row i. So the layer takes each value's bin
    and fraction.
    """

    bin_edges: list[np.ndarray]
    d_embedding: int
    activation: str
    version: str
    extrapolate: bool
    is_separable = True
    n_cell_inputs = 3

    @property
    def n_features(self) -> int:  # type: ignore[override]
        return len(self.bin_edges)

    @property
    def slope_weights(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("weight", "slope") if self.version == "B" else ("weight",)

    @property
    def n_bins(self) -> int:
        return int(count_bins(self.bin_edges).max(initial=1))

    def with_columns(self, kept: Sequence[int]) -> Self:
        return replace(self, bin_edges=[self.bin_edges[i] for i in kept])

    def ramp_weight(self) -> Weight:
        """The weight that the ramps are multiplied by, of shape (n_features, n_bins,
        d_embedding)."""
        shape = (self.n_features, self.n_bins, self.d_embedding)
        bound = self.n_bins**-0.5 if self.version == "A" else 0
        return Weight(
            shape, lambda draws: draws.uniform(shape, bound), lr_multiplier=TUNED.ramp_lr_multiplier
        )

    def _weights(self) -> Declared:
        vectors = uniform(self.n_features, self.d_embedding, fan=self.d_embedding)
        slope: Declared = {"slope": vectors} if self.version == "B" else {}
        return {"weight": self.ramp_weight(), "bias": vectors, **slope}

    def ramp_means(self) -> np.ndarray:
        """The mean of each ramp if the bins hold equal counts, as (n_features, n_bins, 1)."""
        shares = (np.arange(self.n_bins) + 0.5) / count_bins(self.bin_edges)[:, None]
        return np.maximum(1 - shares, 0).astype(np.float32)[..., None]

    def constants(self) -> dict[str, np.ndarray]:
        # Apple's GPUs have no float64, so the edges are kept as a sum of float32 parts.
        exact, parts = padded_edges(self.bin_edges), []
        rest = np.where(np.isinf(exact), 0, exact).clip(-_LARGEST, _LARGEST)
        for _ in range(3):
            parts.append(rest.astype(np.float32))
            rest = rest - parts[-1]
        return {
            "edges": np.where(np.isinf(exact), np.float32(np.inf), parts[0]),
            "edge_residuals": np.stack(parts[1:]),
            "last_bin": count_bins(self.bin_edges) - 1,
            "first_row": np.arange(self.n_features, dtype=np.int64) * self.n_bins,
        }

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        """In training with few bins, one matrix product of the ramps is quicker than a lookup."""
        is_plain = self.activation == "identity" and self.version == "B"
        if not (ops.builds_ramps and is_plain and self.n_bins <= _MAX_BUILT_RAMPS):
            return super().bind(ops, weights)
        rows: list[Array] = [weights[name][:, None, :] for name in ("bias", "unknown", "slope")]
        rows.insert(0, weights["weight"])
        return partial(ops.ramp_product, ops.concat(rows, 1))

    def _bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        # A bin's right edge is reached by the running sum, so the fraction counts back from it.
        ends = ops.cumsum(weights["weight"], 1) + weights["bias"][:, None, :]
        slopes = weights["slope"] if self.version == "B" else None
        sums = ops.ramp_sums(ends, weights["weight"], slopes, weights["first_row"])
        return lambda x, missing, *located: ops.activate(sums(x, *located), self.activation)


def _statistics(
    ops: Ops[Array], x: Array, missing: Array | None, axis: int
) -> tuple[Array, Array, Array]:
    """The count, mean and biased variance of the present cells along ``axis``."""
    present = ops.fill(ops.xp.ones_like(x), missing, 0)
    count = ops.xp.sum(present, axis=axis, keepdims=True)
    divisor = ops.fill(count, count == 0, 1)
    mean = ops.xp.sum(x, axis=axis, keepdims=True) / divisor
    deviations = (x - mean) * present
    return count, mean, ops.xp.sum(deviations**2, axis=axis, keepdims=True) / divisor


class _Norm(NumericalLayer):
    """Standardises each number, then applies its column's learned scale and shift. Its width is
    1."""

    d_embedding = 1
    has_fixed_coordinates = True

    def _weights(self) -> Declared:
        n = self.n_features
        return {"weight": filled(n, value=1), "bias": filled(n, value=0)}

    @abstractmethod
    def _moments(
        self, ops: Ops[Array], weights: Weights[Array], x: Array, missing: Array | None
    ) -> tuple[Array, Array]:
        """The mean and the variance to normalise by."""

    def _bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        def embed(x: Array, missing: Array | None) -> Array:
            mean, variance = self._moments(ops, weights, x, missing)
            scores = (x - mean) * ops.rsqrt(variance + NORM_EPSILON)
            return (scores * weights["weight"] + weights["bias"])[..., None]

        return embed


@stored_as("batchnorm")
class BatchNorm(_Norm):
    """Standardises by each column's statistics: those of the batch in training, and afterwards
    their running averages."""

    n_features: int
    slope_weights = ("weight",)

    def _weights(self) -> Declared:
        return super()._weights() | {
            "running_mean": filled(self.n_features, value=0, is_learned=False),
            "running_var": filled(self.n_features, value=1, is_learned=False),
        }

    def _moments(
        self, ops: Ops[Array], weights: Weights[Array], x: Array, missing: Array | None
    ) -> tuple[Array, Array]:
        running_mean, running_var = weights["running_mean"], weights["running_var"]
        if not ops.is_training:
            return running_mean, running_var
        count, mean, variance = (part[0] for part in _statistics(ops, x, missing, axis=0))
        # One value has no spread: such a column goes by its running statistics.
        mean = ops.xp.where(count > 1, mean, running_mean)
        variance = ops.xp.where(count > 1, variance, running_var)
        ops.track(running_mean, mean, 0.1)
        ops.track(running_var, variance * count.clip(min=1) / (count - 1).clip(min=1), 0.1)
        return mean, variance


@stored_as("layernorm")
class LayerNorm(_Norm):
    """Standardises by the statistics of each row's own numbers."""

    n_features: int

    def can_omit(self, i: int) -> bool:
        return False

    def _moments(
        self, ops: Ops[Array], weights: Weights[Array], x: Array, missing: Array | None
    ) -> tuple[Array, Array]:
        return _statistics(ops, x, missing, axis=1)[1:]


@stored_as("sinusoidal")
class Sinusoidal(NumericalLayer):
    """A learned vector for the column, plus sines and cosines of the number at fixed frequencies,
    as in a Transformer's positional encoding."""

    n_features: int
    d_embedding: int
    base: float
    scaler = "power"
    has_fixed_coordinates = True

    def _weights(self) -> Declared:
        return {"token": uniform(self.n_features, self.d_embedding, fan=self.d_embedding)}

    def constants(self) -> dict[str, np.ndarray]:
        exponents = np.arange(0, self.d_embedding, 2) / self.d_embedding
        return {"frequencies": (float(self.base) ** exponents).astype(np.float32)}

    def _waves(self, ops: Ops[Array], angles: Array, *shape: int) -> Array:
        waves = ops.xp.stack([ops.xp.sin(angles), ops.xp.cos(angles)], axis=-1)
        n_waves = self.d_embedding + self.d_embedding % 2
        return ops.reshape(waves, *shape, n_waves)[..., : self.d_embedding]

    def basis(self, ops: Ops[Array], weights: Weights[Array], x: Array) -> Array:
        return self._waves(ops, x[..., None] * weights["frequencies"], -1, self.n_features)

    def unit_wave(self, ops: Ops[Array], weights: Weights[Array]) -> Array:
        return self._waves(ops, weights["frequencies"])

    def _bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        return lambda x, missing: weights["token"] + self.basis(ops, weights, x)
