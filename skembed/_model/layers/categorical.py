"""The embedding of categories."""

from collections.abc import Callable
from dataclasses import dataclass

from ..._utils.ops import Array, Ops
from .base import Declared, Layer, Weights, normal


@dataclass(frozen=True)
class TokenVectors(Layer):
    """A learned vector for each token: (n_rows, n_columns) to (n_rows * n_columns, d_embedding)."""

    n_tokens: int
    d_embedding: int

    def weights(self) -> Declared:
        # Small, so that a rare category starts out as an ordinary one.
        return {"weight": normal(self.n_tokens, self.d_embedding, spread=0.03)}

    def shown_gains(self) -> dict[str, float]:
        return {"weight": 2}

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        return lambda tokens: ops.take(weights["weight"], ops.reshape(tokens, -1))
