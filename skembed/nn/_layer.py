"""Embeddings of categories and times, and the layer that joins all kinds of column."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ._numerical import NumericalEmbedder, uniform


class CategoryEmbedder(nn.Module):
    """A learned vector for each token: (n_rows, n_columns) to (n_rows, n_columns, d_embedding)."""

    def __init__(self, n_tokens: int, d_embedding: int = 16) -> None:
        super().__init__()
        self.d_embedding = d_embedding
        # Small, so that a rare category starts out as an ordinary one.
        self.weight = nn.Parameter(torch.randn(n_tokens, d_embedding) * 0.03)

    def forward(self, tokens: Tensor) -> Tensor:
        vectors = self.weight.index_select(0, tokens.flatten())
        return vectors.view(*tokens.shape, self.d_embedding)


class TemporalEmbedder(nn.Module):
    """relu(harmonics @ W + b), then the trend.

    Takes one column's ``TemporalFeaturizer`` output, (n_rows, n_waves + trend), to
    (n_rows, d_embedding + trend). ``n_waves`` counts both sines and cosines.
    """

    def __init__(self, n_waves: int, d_embedding: int = 16, trend: bool = True) -> None:
        super().__init__()
        self.n_waves, self.d_embedding, self.trend = n_waves, d_embedding, trend
        self.weight = uniform(n_waves, d_embedding, fan=max(n_waves, 1))
        self.bias = uniform(d_embedding, fan=max(n_waves, 1))

    def forward(self, features: Tensor) -> Tensor:
        embedded = torch.addmm(self.bias, features[:, : self.n_waves], self.weight).relu()
        return torch.cat([embedded, features[:, self.n_waves :]], dim=1)


class EmbedderLayer(nn.Module):
    """The embeddings of a whole table, side by side, with the time columns last.

    Parameters
    ----------
    numerical : a numerical embedder
    categorical : CategoryEmbedder, optional
    temporal : sequence of TemporalEmbedder
        One for each time column.
    is_categorical : sequence of bool, optional
        For each of the other columns, in output order, whether it is categorical. By default
        there are only numerical ones.
    """

    order: Tensor

    def __init__(
        self,
        numerical: NumericalEmbedder,
        categorical: CategoryEmbedder | None = None,
        temporal: Sequence[TemporalEmbedder] = (),
        is_categorical: Sequence[bool] | None = None,
    ) -> None:
        super().__init__()
        flags = [False] * numerical.n_features if is_categorical is None else list(is_categorical)
        if flags.count(False) != numerical.n_features or any(flags) != (categorical is not None):
            raise ValueError(
                "is_categorical needs a False for each numerical column, and a True for each "
                "column that categorical embeds."
            )
        self.numerical, self.categorical = numerical, categorical
        self.temporal = nn.ModuleList(temporal)
        self._time_inputs = [branch.n_waves + branch.trend for branch in temporal]
        d_category = categorical.d_embedding if categorical else 0
        # (n_columns, width) of each tensor that _parts returns.
        shapes = [(numerical.n_features, numerical.d_embedding), (sum(flags), d_category)]
        shapes += [(1, branch.d_embedding + branch.trend) for branch in temporal]
        self._shapes = [shape for shape in shapes if shape[0]]
        self._token_widths = {d for n, d in shapes[:2] if n} | {b.d_embedding for b in temporal}

        columns = sorted(range(len(flags)), key=flags.__getitem__)
        columns += range(len(flags), len(flags) + len(temporal))
        widths = [width for n_columns, width in self._shapes for _ in range(n_columns)]
        owners = [
            column for column, width in zip(columns, widths, strict=True) for _ in range(width)
        ]
        self._is_in_order = columns == sorted(columns)
        order = torch.tensor(sorted(range(len(owners)), key=owners.__getitem__))
        self.register_buffer("order", order, persistent=False)

    def _embed_tokens(self, tokens: Tensor | None) -> Tensor:
        assert self.categorical is not None
        vectors: Tensor = self.categorical(tokens)
        offset = self.numerical._valueless()
        return vectors if offset is None else vectors + offset

    def _parts(
        self, numbers: Tensor, tokens: Tensor | None, times: Tensor | None, *located: Tensor
    ) -> list[Tensor]:
        """Numerical, categorical, then time embeddings, each (n_rows, n_columns, width)."""
        numerical = self.numerical
        parts = [numerical(numbers, *located)] if numerical.n_features else []
        if self.categorical is not None:
            parts.append(self._embed_tokens(tokens))
        if self._time_inputs:
            assert times is not None, "This layer has time columns, so it needs times."
            features = times.split(self._time_inputs, dim=1)
            parts += [branch(f)[:, None] for branch, f in zip(self.temporal, features, strict=True)]
        return parts

    def forward(
        self,
        numbers: Tensor,
        tokens: Tensor | None = None,
        times: Tensor | None = None,
        *located: Tensor,
    ) -> Tensor:
        """Embed a batch as (n_rows, width); ``TabEmbedPipeline.to_tensors`` gives the arguments.

        ``numbers`` is (n_rows, n_numerical), with NaN for gaps; ``tokens`` is (n_rows,
        n_categorical); ``times`` holds the time columns' features side by side; ``located`` is
        the bins and fractions, for a piecewise embedder.
        """
        joined = join(self._parts(numbers, tokens, times, *located))
        return joined if self._is_in_order else joined.gather(1, self.order.expand_as(joined))

    def tokens(
        self,
        numbers: Tensor,
        tokens: Tensor | None = None,
        times: Tensor | None = None,
        *located: Tensor,
    ) -> Tensor:
        """Embed a batch as (n_rows, n_columns, d); a trend is added to its token's last entry."""
        d = self._token_width()
        parts = self._parts(numbers, tokens, times, *located)
        for i, part in enumerate(parts):
            if part.shape[-1] > d:
                parts[i] = part[..., :d] + nn.functional.pad(part[..., d:], (d - 1, 0))
        stacked = torch.cat(parts, dim=1)
        if self._is_in_order:
            return stacked
        n_plain = stacked.shape[1] - len(self.temporal)
        order = self.order[: n_plain * d : d] // d
        return torch.cat([stacked.index_select(1, order), stacked[:, n_plain:]], dim=1)

    def _token_width(self) -> int:
        if len(self._token_widths) > 1:
            raise ValueError(
                f"Tokens need one width, but the columns have widths {sorted(self._token_widths)}. "
                "Use an embedding_type that has d_embedding, and set the same d_embedding for "
                "time columns: {'embedding_type': 'linear', 'd_embedding': 8, "
                "'temporal': {'d_embedding': 8}}."
            )
        return min(self._token_widths)


def join(parts: list[Tensor]) -> Tensor:
    """Parts of shape (n_rows, n_columns, width), as one (n_rows, total width)."""
    return parts[0].flatten(1) if len(parts) == 1 else torch.cat([p.flatten(1) for p in parts], 1)
