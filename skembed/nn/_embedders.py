"""torch modules that each own the weights of one layer of the head, and run its arithmetic."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from .._head import numerical
from .._head.layer import Layer, Weight, Weights
from .._utils.reference import with_shared_text
from ..preprocessing.binning._bins import locate
from ._ops import ACTIVATION_MODULES, TorchOps, TorchRandomNumbers


class _Attributes:
    """A module's parameters and buffers, looked up as they are needed."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module

    def __getitem__(self, name: str) -> Tensor:
        return getattr(self._module, name)


class LayerModule(nn.Module):
    """A module that has each weight of a layer as an attribute."""

    def __init__(self, layer: Layer, activation: str | None = None) -> None:
        super().__init__()
        self._layer, self._activation, self.d_embedding = layer, activation, layer.d_embedding
        draws = TorchRandomNumbers()
        for name, weight in layer.weights().items():
            if isinstance(weight, Weight):
                start = torch.tensor(weight.start(draws), dtype=torch.get_default_dtype())
                if weight.is_learned:
                    self.register_parameter(name, nn.Parameter(start))
                else:
                    self.register_buffer(name, start)
        for name, array in layer.constants().items():
            self.register_buffer(name, torch.tensor(array))
        if activation is not None:
            if activation not in ACTIVATION_MODULES:
                raise ValueError(
                    f"activation must be one of {list(ACTIVATION_MODULES)}. Got {activation!r}."
                )
            self.activation = ACTIVATION_MODULES[activation]()

    def _bound(self) -> tuple[TorchOps, Weights[Tensor]]:
        own = None if self._activation is None else {self._activation: self.activation}
        weights = Weights(cast(Mapping[str, Tensor], _Attributes(self)))
        return TorchOps(self.training, activations=own), weights

    def _unit_wave(self) -> Tensor | None:
        return self._layer.unit_wave(*self._bound())

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._layer.bind(*self._bound())(*inputs)


class NumericalEmbedder(LayerModule):
    """Base class: a NaN gets its column's learned ``unknown`` vector."""

    def __init__(self, layer: numerical.NumericalLayer, activation: str | None = None) -> None:
        super().__init__(layer, activation)
        self.n_features = layer.n_features

    def forward(self, x: Tensor, *located: Tensor) -> Tensor:  # type: ignore[override]
        """Embed ``x`` of shape (n_rows, n_features), as (n_rows, n_features, d_embedding)."""
        return super().forward(x, *located)


@with_shared_text
class IdentityEmbedder(NumericalEmbedder):
    """x itself: (n_rows, n_features) to (n_rows, n_features, 1).

    Parameters
    ----------
    {n_features}

    Examples
    --------
    >>> import torch, skembed.nn
    >>> skembed.nn.IdentityEmbedder(3)(torch.zeros(5, 3)).shape
    torch.Size([5, 3, 1])
    """

    def __init__(self, n_features: int) -> None:
        super().__init__(numerical.Identity(n_features))


@with_shared_text
class LinearEmbedder(NumericalEmbedder):
    """activation(w * x + b): (n_rows, n_features) to (n_rows, n_features, d_embedding).

    Parameters
    ----------
    {n_features}
    {d_embedding}
    {relu}

    Examples
    --------
    >>> import torch, skembed.nn
    >>> skembed.nn.LinearEmbedder(3, 4)(torch.zeros(5, 3)).shape
    torch.Size([5, 3, 4])
    """

    def __init__(self, n_features: int, d_embedding: int = 16, activation: str = "relu") -> None:
        super().__init__(numerical.Linear(n_features, d_embedding, activation), activation)


@with_shared_text
class PeriodicEmbedder(NumericalEmbedder):
    """activation([cos(2πfx), sin(2πfx)] @ W + b), with learned frequencies f.

    (n_rows, n_features) to (n_rows, n_features, d_embedding). ``weight`` has shape
    (n_features, 2 * frequencies, d_embedding), with 1 in place of n_features if ``lite``.

    Parameters
    ----------
    {n_features}
    {d_embedding}
    frequencies : int, default=32
        How many each column has.
    frequencies_init_scale : float, default=0.01
        The spread of the Gaussian that they start from.
    {relu}
    lite : bool, default=False
        Share W and b between the columns.

    Examples
    --------
    >>> import torch, skembed.nn
    >>> skembed.nn.PeriodicEmbedder(3, 4)(torch.zeros(5, 3)).shape
    torch.Size([5, 3, 4])
    """

    def __init__(
        self,
        n_features: int,
        d_embedding: int = 16,
        frequencies: int = 32,
        frequencies_init_scale: float = 0.01,
        activation: str = "relu",
        lite: bool = False,
    ) -> None:
        layer = numerical.Periodic(
            n_features, d_embedding, frequencies, frequencies_init_scale, activation, lite
        )
        super().__init__(layer, activation)


@with_shared_text
class PiecewiseLinearEmbedder(NumericalEmbedder):
    """activation(ramps @ W + b), plus w * x inside for version "B", where W starts at zero.

    (n_rows, n_features) to (n_rows, n_features, d_embedding). The ramps are never built: for a
    value a fraction t along bin i, their product is the sum of W's rows before i, plus t * W[i].

    ``module(x)`` finds the bins of ``x``. To find them once, or on unscaled values, call
    ``module(x, *module.locate(raw))``.

    Parameters
    ----------
    bin_edges : sequence of 1-D arrays
        Each column's rising edges, such as ``PiecewiseBinner.bin_edges_``.
    {d_embedding}
    activation : str, default="identity"
        Applied last; see ``LinearEmbeddings``.
    version : {"A", "B"}, default="B"
        Whether to add w * x, and start W at zero.
    extrapolate : bool, default=False
        Let the two outer ramps run on.

    Examples
    --------
    >>> import torch, skembed.nn
    >>> skembed.nn.PiecewiseLinearEmbedder([[0, 1, 2]] * 3, 4)(torch.zeros(5, 3)).shape
    torch.Size([5, 3, 4])
    """

    edges: Tensor
    edge_residuals: Tensor
    last_bin: Tensor
    weight: Tensor

    def __init__(
        self,
        bin_edges: Sequence[ArrayLike | Tensor],
        d_embedding: int = 16,
        activation: str = "identity",
        version: str = "B",
        extrapolate: bool = False,
    ) -> None:
        if version not in ("A", "B"):
            raise ValueError(f"version must be 'A' or 'B'. Got {version!r}.")
        edges = [
            torch.asarray(column, dtype=torch.float64, device="cpu", copy=True).numpy(force=True)
            for column in bin_edges
        ]
        layer = numerical.Piecewise(edges, d_embedding, activation, version, extrapolate)
        super().__init__(layer, activation)
        self.extrapolate = extrapolate
        if version == "A":
            self.register_parameter("slope", None)

    def locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each value's bin and its fraction along it, both of shape (n_rows, n_features)."""
        dtype = torch.float32 if x.device.type == "mps" else torch.float64
        edges = self.edges.to(dtype) + self.edge_residuals.to(dtype).sum(dim=0)
        bins, fractions = locate(TorchOps(), x.to(dtype).nan_to_num(), edges, self.last_bin)
        fractions = fractions.to(self.weight.dtype)
        return bins, fractions if self.extrapolate else fractions.clamp(0, 1)

    def forward(self, x: Tensor, *located: Tensor) -> Tensor:  # type: ignore[override]
        """Embed ``x`` of shape (n_rows, n_features), as (n_rows, n_features, d_embedding)."""
        return super().forward(x, *(located or self.locate(x)))


@with_shared_text
class BatchNormEmbedder(NumericalEmbedder):
    """Batch normalisation that skips gaps: (n_rows, n_features) to (n_rows, n_features, 1).

    Parameters
    ----------
    {n_features}

    Examples
    --------
    >>> import torch, skembed.nn
    >>> skembed.nn.BatchNormEmbedder(3)(torch.zeros(5, 3)).shape
    torch.Size([5, 3, 1])
    """

    def __init__(self, n_features: int) -> None:
        super().__init__(numerical.BatchNorm(n_features))


@with_shared_text
class LayerNormEmbedder(NumericalEmbedder):
    """Normalisation across each row's values: (n_rows, n_features) to (n_rows, n_features, 1).

    Parameters
    ----------
    {n_features}

    Examples
    --------
    >>> import torch, skembed.nn
    >>> skembed.nn.LayerNormEmbedder(3)(torch.zeros(5, 3)).shape
    torch.Size([5, 3, 1])
    """

    def __init__(self, n_features: int) -> None:
        super().__init__(numerical.LayerNorm(n_features))


@with_shared_text
class SinusoidalEmbedder(NumericalEmbedder):
    """A token vector plus v, where v[2i] = sin(x * base**(2i/d)) and v[2i+1] is its cosine.

    (n_rows, n_features) to (n_rows, n_features, d_embedding). A NaN gets ``unknown`` plus v at 1.

    Parameters
    ----------
    {n_features}
    {d_embedding}
    base : float, default=10_000
        Near the highest frequency.

    Examples
    --------
    >>> import torch, skembed.nn
    >>> skembed.nn.SinusoidalEmbedder(3, 4)(torch.zeros(5, 3)).shape
    torch.Size([5, 3, 4])
    """

    def __init__(self, n_features: int, d_embedding: int = 16, base: float = 10_000) -> None:
        super().__init__(numerical.Sinusoidal(n_features, d_embedding, base))


# Each takes its layer's fields as arguments.
NUMERICAL_MODULES: dict[type, type[NumericalEmbedder]] = {
    numerical.Identity: IdentityEmbedder,
    numerical.Linear: LinearEmbedder,
    numerical.Periodic: PeriodicEmbedder,
    numerical.Piecewise: PiecewiseLinearEmbedder,
    numerical.BatchNorm: BatchNormEmbedder,
    numerical.LayerNorm: LayerNormEmbedder,
    numerical.Sinusoidal: SinusoidalEmbedder,
}
