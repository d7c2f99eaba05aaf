"""The embedding of categories, and what is added to it for their text, tags or rank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from .._utils.ops import Array, Ops
from .layer import Declared, Layer, Weight, Weights, Wrapper, token_table, uniform


@dataclass(frozen=True)
class TokenVectors(Layer):
    """Looks up a learned vector for each token. It takes integer tokens of shape (n_rows,
    n_columns), and gives (n_rows * n_columns, d_embedding)."""

    n_tokens: int
    d_embedding: int
    is_separable = True

    def weights(self) -> Declared:
        return {"weight": token_table(self.n_tokens, self.d_embedding)}

    def can_omit(self, i: int) -> bool:
        return True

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
class Passthrough(Layer):
    """Passes on the first ``d_embedding`` numbers of each cell's vector. It has no weights."""

    d_embedding: int

    def weights(self) -> Declared:
        return {}

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        return lambda x: x[..., : self.d_embedding]


@dataclass(frozen=True)
class TextTokens(TokenVectors):
    """``TokenVectors`` for categorical columns of which some are text.

    It also takes the texts' principal components, of shape (n_rows, n_text, d_ngrams), and adds a
    learned linear map of them to each text's vector.
    """

    # For each column, its index among the text columns, or n_text if it is not text.
    places: tuple[int, ...]
    n_text: int
    d_ngrams: int

    @property
    def _projection(self) -> Projection:
        return Projection(self.n_text, self.d_ngrams, self.d_embedding)

    def weights(self) -> Declared:
        # The map starts by picking the leading components, after the first, which is the length. So
        # texts that share words lie close together, and in the same way in every fold.
        leading = np.eye(self.d_ngrams, self.d_embedding, -1, np.float32)
        start = np.tile(leading, (self.n_text, 1, 1))
        return super().weights() | {"projection": Weight(start.shape, lambda _: start.copy())}

    def can_omit(self, i: int) -> bool:
        return self.places[i] == self.n_text

    def with_columns(self, kept: Sequence[int]) -> Self:
        return replace(self, places=tuple(self.places[i] for i in kept))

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


class Addend(NamedTuple):
    """A further input of one column, such as its tags. A learned linear map of it is added to that
    column's vector."""

    # The name of the input, and of the weight, which has shape (size, d_embedding).
    name: str
    # The column's index among those of the layer.
    column: int
    size: int
    # If so, the input lists tokens, whose vectors are summed. Otherwise it has ``size`` numbers.
    is_bag: bool

    def apply(self, ops: Ops[Array], weight: Array, x: Array) -> Array:
        """What is added, of shape (n_rows, d_embedding)."""
        if self.is_bag:
            return ops.bag_sums(weight, x)
        return ops.affine(x, weight, ops.xp.zeros_like(weight[0, :]))


@dataclass(frozen=True)
class WithAddends(Wrapper):
    """A layer, plus the ``Addend``s of some of its columns.

    It takes the inputs of the ``inner`` layer and then one for each addend, and gives (n_rows,
    n_columns, d_embedding).
    """

    n_columns: int
    addends: tuple[Addend, ...]

    def can_omit(self, i: int) -> bool:
        return self.inner.can_omit(i) and all(addend.column != i for addend in self.addends)

    def with_columns(self, kept: Sequence[int]) -> Self:
        addends = tuple(own._replace(column=kept.index(own.column)) for own in self.addends)
        return type(self)(self.inner.with_columns(kept), len(kept), addends)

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
