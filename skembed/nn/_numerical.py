"""Embeddings of numerical columns: (n_rows, n_features) to (n_rows, n_features, d_embedding)."""

import math

import torch
from torch import Tensor, nn

_ACTIVATIONS = {
    "identity": nn.Identity,
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "softplus": nn.Softplus,
    "hardtanh": nn.Hardtanh,
    "tanhshrink": nn.Tanhshrink,
}
_EPSILON = 1e-5


def make_activation(name: str) -> nn.Module:
    if name not in _ACTIVATIONS:
        raise ValueError(f"activation must be one of {list(_ACTIVATIONS)}. Got {name!r}.")
    return _ACTIVATIONS[name]()


def uniform(*shape: int, fan: float) -> nn.Parameter:
    """A parameter drawn from ±1 / sqrt(fan)."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan**-0.5), fan**-0.5))


class NumericalEmbedder(nn.Module):
    """Base class: a NaN gets its column's learned ``unknown`` vector, other values ``_embed``."""

    # How many basis functions are computed for each cell.
    _d_basis = 0
    # The share of the learning rate at which ``weight`` trains.
    _weight_pace = 1.0

    def __init__(self, n_features: int, d_embedding: int) -> None:
        super().__init__()
        self.n_features, self.d_embedding = n_features, d_embedding
        self.unknown = nn.Parameter(torch.zeros(n_features, d_embedding))

    def _embed(self, x: Tensor, missing: Tensor | None, *located: Tensor) -> Tensor:
        """Embed ``x``, which holds zeros where ``missing``."""
        raise NotImplementedError

    def _valueless(self) -> Tensor | None:
        """A vector to add to categorical and missing cells, if the type has one."""
        return None

    def _basis(self, x: Tensor) -> Tensor | None:
        """The functions of ``x`` that the embedding mixes, if the type has any; for plots."""
        return None

    def forward(self, x: Tensor, *located: Tensor) -> Tensor:
        """Embed ``x`` of shape (n_rows, n_features), as (n_rows, n_features, d_embedding)."""
        # A sum finds out quickest whether there is any NaN.
        if not x.detach().sum().isnan():
            return self._embed(x, None, *located)
        missing = x.isnan()
        offset = self._valueless()
        unknown = self.unknown if offset is None else self.unknown + offset
        embedded = self._embed(x.masked_fill(missing, 0), missing, *located)
        return torch.where(missing[..., None], unknown, embedded)


class IdentityEmbedder(NumericalEmbedder):
    """x itself: (n_rows, n_features) to (n_rows, n_features, 1)."""

    def __init__(self, n_features: int) -> None:
        super().__init__(n_features, 1)

    def _embed(self, x: Tensor, missing: Tensor | None, *located: Tensor) -> Tensor:
        return x[..., None]


class LinearEmbedder(NumericalEmbedder):
    """activation(w * x + b): (n_rows, n_features) to (n_rows, n_features, d_embedding)."""

    def __init__(self, n_features: int, d_embedding: int = 16, activation: str = "relu") -> None:
        super().__init__(n_features, d_embedding)
        self.weight = uniform(n_features, d_embedding, fan=1)
        self.bias = uniform(n_features, d_embedding, fan=1)
        self.activation = make_activation(activation)

    def _embed(self, x: Tensor, missing: Tensor | None, *located: Tensor) -> Tensor:
        embedded: Tensor = self.activation(torch.addcmul(self.bias, self.weight, x[..., None]))
        return embedded


class PeriodicEmbedder(NumericalEmbedder):
    """activation([cos(2πfx), sin(2πfx)] @ W + b), with learned frequencies f.

    (n_rows, n_features) to (n_rows, n_features, d_embedding). ``weight`` has shape
    (n_features, 2 * frequencies, d_embedding), with 1 in place of n_features if ``lite``.
    """

    # The cosines all start near 1, so their weights' steps add up, and would overshoot.
    _weight_pace = 0.05

    def __init__(
        self,
        n_features: int,
        d_embedding: int = 16,
        frequencies: int = 32,
        frequencies_init_scale: float = 0.01,
        activation: str = "relu",
        lite: bool = False,
    ) -> None:
        super().__init__(n_features, d_embedding)
        self._d_basis = 2 * frequencies
        n_maps = 1 if lite else n_features
        self.frequencies = nn.Parameter(
            torch.randn(n_features, frequencies) * frequencies_init_scale
        )
        self.weight = uniform(n_maps, 2 * frequencies, d_embedding, fan=2 * frequencies)
        self.bias = uniform(n_maps, d_embedding, fan=2 * frequencies)
        self.activation = make_activation(activation)

    def _angles(self, x: Tensor) -> Tensor:
        """Shape (n_features, n_rows, frequencies), as the batched product wants it."""
        return x.T.contiguous()[..., None] * (2 * math.pi * self.frequencies)[:, None]

    def _basis(self, x: Tensor) -> Tensor:
        angles = self._angles(x).transpose(0, 1)
        return torch.cat([angles.cos(), angles.sin()], dim=-1)

    def _embed(self, x: Tensor, missing: Tensor | None, *located: Tensor) -> Tensor:
        angles = self._angles(x)
        # Two products spare joining the cosines to the sines, the largest tensor here.
        for_cosines, for_sines = self.weight.expand(self.n_features, -1, -1).chunk(2, dim=1)
        mixed = torch.baddbmm(self.bias[:, None], angles.cos(), for_cosines)
        embedded: Tensor = self.activation(mixed.baddbmm(angles.sin(), for_sines))
        return embedded.transpose(0, 1)


def _statistics(x: Tensor, missing: Tensor | None, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """The count, mean and biased variance of the present cells along ``dim``."""
    present = torch.ones_like(x) if missing is None else (~missing).to(x.dtype)
    count = present.sum(dim, keepdim=True)
    mean = x.sum(dim, keepdim=True) / count.clamp(min=1)
    variance = ((x - mean) * present).square().sum(dim, keepdim=True) / count.clamp(min=1)
    return count, mean, variance


class _NormEmbedder(NumericalEmbedder):
    def __init__(self, n_features: int) -> None:
        super().__init__(n_features, 1)
        self.weight = nn.Parameter(torch.ones(n_features))
        self.bias = nn.Parameter(torch.zeros(n_features))

    def _normalise(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return ((x - mean) * (variance + _EPSILON).rsqrt() * self.weight + self.bias)[..., None]


class BatchNormEmbedder(_NormEmbedder):
    """Batch normalisation that skips gaps: (n_rows, n_features) to (n_rows, n_features, 1)."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, n_features: int) -> None:
        super().__init__(n_features)
        self.register_buffer("running_mean", torch.zeros(n_features))
        self.register_buffer("running_var", torch.ones(n_features))

    def _embed(self, x: Tensor, missing: Tensor | None, *located: Tensor) -> Tensor:
        if not self.training:
            return self._normalise(x, self.running_mean, self.running_var)
        count, mean, variance = (part[0] for part in _statistics(x, missing, dim=0))
        # One value has no spread: such a column goes by its running statistics.
        mean = torch.where(count > 1, mean, self.running_mean)
        variance = torch.where(count > 1, variance, self.running_var)
        with torch.no_grad():
            self.running_mean.lerp_(mean, 0.1)
            self.running_var.lerp_(variance * count.clamp(min=1) / (count - 1).clamp(min=1), 0.1)
        return self._normalise(x, mean, variance)


class LayerNormEmbedder(_NormEmbedder):
    """Normalisation across each row's values: (n_rows, n_features) to (n_rows, n_features, 1)."""

    def _embed(self, x: Tensor, missing: Tensor | None, *located: Tensor) -> Tensor:
        return self._normalise(x, *_statistics(x, missing, dim=1)[1:])


class SinusoidalEmbedder(NumericalEmbedder):
    """A token vector plus v, where v[2i] = sin(x * base**(2i/d)) and v[2i+1] is its cosine.

    (n_rows, n_features) to (n_rows, n_features, d_embedding). A NaN gets ``unknown`` plus v at 1.
    """

    frequencies: Tensor

    def __init__(self, n_features: int, d_embedding: int = 16, base: float = 10_000) -> None:
        super().__init__(n_features, d_embedding)
        self.token = uniform(n_features, d_embedding, fan=d_embedding)
        exponents = torch.arange(0, d_embedding, 2, dtype=torch.float64) / d_embedding
        self.register_buffer("frequencies", (base**exponents).float(), persistent=False)

    def _basis(self, x: Tensor) -> Tensor:
        angles = x[..., None] * self.frequencies
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1)
        return waves.flatten(-2)[..., : self.d_embedding]

    def _valueless(self) -> Tensor:
        return self._basis(self.frequencies.new_ones(()))

    def _embed(self, x: Tensor, missing: Tensor | None, *located: Tensor) -> Tensor:
        return self.token + self._basis(x)
