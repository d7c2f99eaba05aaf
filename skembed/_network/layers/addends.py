"""Adds to some columns' vectors what else is known of their cells, such as their tags."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..._utils.ops import Array, Ops
from .base import Declared, Layer, Weights, token_table


class Addend(NamedTuple):
    """A linear map of one further input, whose result is added to one column's vector."""

    # The name of the input, and of the weight, which has shape (size, d_embedding).
    name: str
    # The column's index among those of the layer.
    column: int
    size: int
    # If so, the input lists tokens, whose vectors are summed. Otherwise it has ``size`` numbers.
    is_bag: bool

    def apply(self, ops: Ops[Array], weight: Array, x: Array) -> Array:
        if self.is_bag:
            return ops.bag_sums(weight, x)
        return ops.affine(x, weight, ops.xp.zeros_like(weight[0, :]))


@dataclass(frozen=True)
class WithAddends(Layer):
    """A layer and its addends. It takes that layer's inputs and then one for each addend, and
    gives (n_rows, n_columns, d_embedding)."""

    inner: Layer
    n_columns: int
    addends: tuple[Addend, ...]

    @property
    def core(self) -> Layer:
        return self.inner

    @property
    def d_embedding(self) -> int:  # type: ignore[override]
        return self.inner.d_embedding

    @property
    def d_widest(self) -> int:
        return self.inner.d_widest

    @property
    def is_separable(self) -> bool:  # type: ignore[override]
        return self.inner.is_separable

    def with_width(self, d_embedding: int) -> Self:
        return replace(self, inner=self.inner.with_width(d_embedding))

    def weights(self) -> Declared:
        own = {
            a.name: replace(token_table(a.size, self.d_embedding), is_penalised=a.is_bag)
            for a in self.addends
        }
        return self.inner.weights() | own

    def constants(self) -> dict[str, np.ndarray]:
        columns = list(dict.fromkeys(addend.column for addend in self.addends))
        places = np.full(self.n_columns, len(columns), np.int64)
        places[columns] = np.arange(len(columns))
        return self.inner.constants() | {"addend_places": places}

    def unit_wave(self, ops: Ops[Array], weights: Weights[Array]) -> Array | None:
        return self.inner.unit_wave(ops, weights)

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        embed, n = self.inner.bind(ops, weights), len(self.addends)

        def forward(*inputs: Array) -> Array:
            sums: dict[int, Array] = {}
            for addend, x in zip(self.addends, inputs[-n:], strict=True):
                own, i = addend.apply(ops, weights[addend.name], x), addend.column
                sums[i] = sums[i] + own if i in sums else own
            added = [x[:, None, :] for x in sums.values()]
            added.append(ops.xp.zeros_like(added[0]))
            plain = ops.reshape(embed(*inputs[:-n]), -1, self.n_columns, self.d_embedding)
            return plain + ops.take(ops.concat(added, 1), weights["addend_places"], 1)

        return forward
