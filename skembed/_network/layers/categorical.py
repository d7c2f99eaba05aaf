"""The embedding of categories."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._utils.ops import Array, Ops
from .base import Declared, Layer, Weights, token_table, uniform


@dataclass(frozen=True)
class TokenVectors(Layer):
    """A learned vector for each token: (n_rows, n_columns) to (n_rows * n_columns, d_embedding)."""

    n_tokens: int
    d_embedding: int
    is_separable = True

    def weights(self) -> Declared:
        return {"weight": token_table(self.n_tokens, self.d_embedding)}

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        return lambda tokens: ops.take(weights["weight"], ops.reshape(tokens, -1))


@dataclass(frozen=True)
class Projection(Layer):
    """A linear map for each column: (n_rows, n_columns, d_input) to (..., d_embedding). Several
    inputs are first joined on their last axis."""

    n_columns: int
    d_input: int
    d_embedding: int
    is_separable = True

    def weights(self) -> Declared:
        shape = self.n_columns, self.d_input, self.d_embedding
        return {"projection": uniform(*shape, fan=self.d_input / 4)}

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        maps = weights["projection"]
        no_bias = ops.xp.zeros_like(maps[:, :1, :])

        def forward(*inputs: Array) -> Array:
            x = ops.concat(inputs, -1)
            by_column = ops.permute(ops.reshape(x, -1, self.n_columns, self.d_input), 1, 0, 2)
            return ops.permute(ops.affine(by_column, maps, no_bias), 1, 0, 2)

        return forward


@dataclass(frozen=True)
class TextTokens(TokenVectors):
    """Token vectors, to which each text column adds a learned map of its principal components."""

    # For each column, its index among the text columns, or n_text if it is not text.
    places: tuple[int, ...]
    n_text: int
    d_ngrams: int

    @property
    def _projection(self) -> Projection:
        return Projection(self.n_text, self.d_ngrams, self.d_embedding)

    def weights(self) -> Declared:
        return super().weights() | self._projection.weights()

    def constants(self) -> dict[str, np.ndarray]:
        return {"places": np.array(self.places, np.int64)}

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        look_up, project = super().bind(ops, weights), self._projection.bind(ops, weights)

        def forward(tokens: Array, ngrams: Array) -> Array:
            text = project(ngrams)
            padded = ops.concat([text, ops.xp.zeros_like(text[:, :1, :])], 1)
            spread = ops.take(padded, weights["places"], 1)
            return look_up(tokens) + ops.reshape(spread, -1, self.d_embedding)

        return forward
