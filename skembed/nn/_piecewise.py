"""The piecewise-linear embedding, computed by lookup."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ._numerical import NumericalEmbedder, make_activation, uniform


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
    """

    # The bins' weights are summed, so at the full rate the embedding moves too fast, and jags.
    _weight_pace = 0.2
    edges: Tensor
    last_bin: Tensor
    first_row: Tensor

    def __init__(
        self,
        bin_edges: Sequence[Any],
        d_embedding: int = 16,
        activation: str = "identity",
        version: str = "B",
        extrapolate: bool = False,
    ) -> None:
        if version not in ("A", "B"):
            raise ValueError(f"version must be 'A' or 'B'. Got {version!r}.")
        n_features = len(bin_edges)
        super().__init__(n_features, d_embedding)
        n_bins = max([len(edges) - 1 for edges in bin_edges] + [1])
        padded = torch.full((n_features, n_bins + 1), torch.inf, dtype=torch.float64)
        for j, edges in enumerate(bin_edges):
            padded[j, : len(edges)] = torch.asarray(edges, dtype=torch.float64, copy=True)
        last_bin = torch.tensor([max(len(edges) - 2, 0) for edges in bin_edges])
        self.register_buffer("edges", padded, persistent=False)
        self.register_buffer("last_bin", last_bin, persistent=False)
        self.register_buffer("first_row", torch.arange(n_features) * n_bins, persistent=False)

        self.weight = uniform(n_features, n_bins, d_embedding, fan=n_bins)
        self.bias = uniform(n_features, d_embedding, fan=d_embedding)
        self.slope = uniform(n_features, d_embedding, fan=d_embedding) if version == "B" else None
        if version == "B":
            nn.init.zeros_(self.weight)
        self.activation = make_activation(activation)
        self.extrapolate = extrapolate

    def locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each value's bin and its fraction along it, both of shape (n_rows, n_features)."""
        values = x.T.contiguous().to(self.edges.dtype).nan_to_num()
        bins = torch.searchsorted(self.edges, values, right=True) - 1
        bins = torch.minimum(bins.clamp(min=0), self.last_bin[:, None])
        left, right = self.edges.gather(1, bins), self.edges.gather(1, bins + 1)
        fractions = ((values - left) / (right - left)).to(self.weight.dtype)
        return bins.T, fractions.T if self.extrapolate else fractions.T.clamp(0, 1)

    def _embed(self, x: Tensor, missing: Tensor | None, *located: Tensor) -> Tensor:
        bins, fractions = located or self.locate(x)
        rows, shape = (bins + self.first_row).flatten(), (*x.shape, self.d_embedding)
        # A bin's right edge is reached by the running sum, so the fraction counts back from it.
        at_right_edges = self.weight.cumsum(dim=1).add_(self.bias[:, None])
        remaining = (fractions - 1).reshape(-1, 1)
        if torch.is_grad_enabled():
            # One lookup for both, since its backward pass costs more than all the rest.
            table = torch.cat([at_right_edges, self.weight], dim=2).flatten(0, 1)
            ends, rises = table.index_select(0, rows).chunk(2, dim=1)
            add_product = Tensor.addcmul
        else:
            ends = at_right_edges.flatten(0, 1).index_select(0, rows)
            rises = self.weight.flatten(0, 1).index_select(0, rows)
            add_product = Tensor.addcmul_
        embedded = add_product(ends, rises, remaining).view(shape)
        if self.slope is not None:
            embedded = add_product(embedded, self.slope, x[..., None])
        activated: Tensor = self.activation(embedded)
        return activated
