"""Backbones: from the parts of an ``EmbedderLayer`` to (n_members, n_rows, d_hidden)."""

import math

import torch
from torch import Tensor, nn

from ._layer import join
from ._numerical import uniform

Shapes = list[tuple[int, int]]
_MIN_D_MODEL = 32


class PooledDropout(nn.Module):
    """Dropout whose masks are windows on one random sequence.

    On a CPU, drawing a new mask costs more than the layer that it follows. It also has its own
    generator, so that training leaves torch's global one alone.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self._seed = int(torch.randint(2**31, (), device="cpu"))
        self._generator: torch.Generator | None = None
        self._pool = torch.empty(0)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        if self._generator is None:
            self._generator = torch.Generator().manual_seed(self._seed)
        if len(self._pool) < 2 * x.numel():
            kept = torch.rand(2 * x.numel(), generator=self._generator) >= self.rate
            self._pool = kept.to(x) / (1 - self.rate)
        start = int(torch.randint(len(self._pool) - x.numel(), (), generator=self._generator))
        return x * self._pool[start : start + x.numel()].view(x.shape)


class Encoder(nn.Module):
    n_members = 1
    d_hidden: int


class LinearEncoder(Encoder):
    """No layer at all, so the model is linear in the embeddings."""

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self.d_hidden = sum(n_columns * width for n_columns, width in shapes)

    def forward(self, parts: list[Tensor]) -> Tensor:
        return join(parts)[None]


class _MembersLinear(nn.Module):
    """One weight matrix, whose rows and columns each member rescales (BatchEnsemble)."""

    def __init__(self, n_members: int, d_in: int, d_out: int) -> None:
        super().__init__()
        self.weight = uniform(d_in, d_out, fan=d_in)
        self.input_scale = nn.Parameter(torch.ones(n_members, d_in, 1))
        self.output_scale = nn.Parameter(torch.ones(n_members, 1, d_out))
        self.bias = uniform(n_members, 1, d_out, fan=d_in)

    def forward(self, x: Tensor) -> Tensor:
        # Scaling the weights is cheaper than scaling a batch before and after.
        weights = self.weight * self.input_scale * self.output_scale
        return torch.baddbmm(self.bias, x.expand(len(weights), -1, -1), weights)


class MLPEncoder(Encoder):
    """An ensemble of MLPs that share their weights (TabM; Gorishniy et al., 2025)."""

    def __init__(
        self, shapes: Shapes, n_layers: int, d_hidden: int, dropout: float, n_members: int
    ) -> None:
        super().__init__()
        self.n_members, self.d_hidden = n_members, d_hidden
        widths = torch.tensor([width for n, width in shapes for _ in range(n)], device="cpu")
        d_inputs = [int(widths.sum())] + [d_hidden] * (n_layers - 1)
        layers = [_MembersLinear(n_members, d_in, d_hidden) for d_in in d_inputs]
        if n_members > 1:
            # The members differ at first by how they weigh each column.
            weights = torch.randn(n_members, len(widths), 1, device="cpu")
            layers[0].input_scale = nn.Parameter(weights.repeat_interleave(widths, dim=1))
        self.layers = nn.ModuleList(layers)
        self.dropout = PooledDropout(dropout)

    def forward(self, parts: list[Tensor]) -> Tensor:
        hidden = join(parts)
        for layer in self.layers:
            hidden = self.dropout(layer(hidden).relu_())
        return hidden


class _Block(nn.Module):
    def __init__(self, d_model: int, n_heads: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(d_model), nn.LayerNorm(d_model)
        self.attention = nn.MultiheadAttention(d_model, n_heads, batch_first=True)
        self.mlp = nn.Sequential(
            nn.Linear(d_model, 2 * d_model),
            nn.ReLU(),
            PooledDropout(dropout),
            nn.Linear(2 * d_model, d_model),
        )

    def forward(self, tokens: Tensor, n_queries: int) -> Tensor:
        """Update the first ``n_queries`` tokens from all of them."""
        normed = self.attention_norm(tokens)
        queries = normed if n_queries == tokens.shape[1] else normed[:, :n_queries]
        tokens = (
            tokens[:, :n_queries] + self.attention(queries, normed, normed, need_weights=False)[0]
        )
        updated: Tensor = tokens + self.mlp(self.mlp_norm(tokens))
        return updated


class TransformerEncoder(Encoder):
    """Self-attention over the column tokens, read out through a learned summary token.

    Each column has its own projection to the model's width, so any embedding will do.
    """

    def __init__(self, shapes: Shapes, n_layers: int, n_heads: int, dropout: float) -> None:
        super().__init__()
        widest = max([_MIN_D_MODEL] + [width for _, width in shapes])
        self.d_hidden = d_model = n_heads * math.ceil(widest / n_heads)
        self.weights = nn.ParameterList(uniform(n, d, d_model, fan=d) for n, d in shapes)
        self.biases = nn.ParameterList(uniform(n, 1, d_model, fan=d_model) for n, _ in shapes)
        self.summary = uniform(1, 1, d_model, fan=d_model)
        self.blocks = nn.ModuleList(_Block(d_model, n_heads, dropout) for _ in range(n_layers))
        self.norm = nn.LayerNorm(d_model)

    def forward(self, parts: list[Tensor]) -> Tensor:
        projected = [
            torch.baddbmm(bias, part.transpose(0, 1), weight).transpose(0, 1)
            for part, weight, bias in zip(parts, self.weights, self.biases, strict=True)
        ]
        tokens = torch.cat([self.summary.expand(len(parts[0]), -1, -1), *projected], dim=1)
        for i, block in enumerate(self.blocks, start=1):
            tokens = block(tokens, 1 if i == len(self.blocks) else tokens.shape[1])
        hidden: Tensor = self.norm(tokens).transpose(0, 1)
        return hidden
