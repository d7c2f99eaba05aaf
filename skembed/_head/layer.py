"""What every layer of the head is: a frozen description that holds no numbers of its own.

A layer declares its weights by name and shape, in ``weights``. Given arrays under those names, in
NumPy, torch or ONNX, its ``bind`` returns the function that computes its output.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from .._utils.ops import Array, Ops
from .._utils.rules import Shape

Item = TypeVar("Item")


class RandomNumbers(Protocol):
    """A seeded source of float32 arrays, from which the first weights are drawn."""

    def uniform(self, shape: Shape, bound: float) -> np.ndarray: ...

    def normal(self, shape: Shape) -> np.ndarray: ...


@dataclass(frozen=True)
class Weight:
    """The declaration of one array that a model stores: its shape, how it is initialised, and how
    it is trained. Weights are drawn in the order in which they are declared."""

    shape: Shape
    start: Callable[[RandomNumbers], np.ndarray]
    # It trains at the learning rate times this.
    lr_multiplier: float = 1.0
    # If not, it is a statistic that training keeps.
    is_learned: bool = True
    # Muon trains the matrices of hidden layers, and AdamW all else.
    is_hidden_matrix: bool = False
    # Whether a penalty draws it towards its start.
    is_penalised: bool = False


class DropoutSite:
    """Marks a place where dropout acts. It is declared among the weights, to get a seed of its
    own."""


Declared = dict[str, Weight | DropoutSite]


def uniform(*shape: int, fan: float, lr_multiplier: float = 1.0) -> Weight:
    """A weight that starts uniformly within ±1 / sqrt(fan)."""
    return Weight(shape, lambda draws: draws.uniform(shape, fan**-0.5), lr_multiplier)


def hidden_matrix(d_in: int, d_out: int) -> Weight:
    """The (d_in, d_out) matrix of a hidden layer, which Muon trains."""
    return replace(uniform(d_in, d_out, fan=d_in), is_hidden_matrix=True)


def normal(*shape: int, spread: float) -> Weight:
    """A weight that starts from a normal distribution with standard deviation ``spread``."""
    return Weight(shape, lambda draws: draws.normal(shape) * spread)


def token_table(n_tokens: int, width: int) -> Weight:
    """A table of shape (n_tokens, width), with a vector for each token.

    The vectors start small, so at first a rare token hardly differs from any other. An L2 penalty
    keeps it so, unless that token's rows clearly say otherwise.
    """
    return replace(normal(n_tokens, width, spread=0.03), is_penalised=True)


def filled(*shape: int, value: float, is_learned: bool = True) -> Weight:
    """A weight whose entries all start at ``value``."""
    return Weight(shape, lambda _: np.full(shape, value, np.float32), is_learned=is_learned)


def prefixed(prefix: str, entries: Mapping[str, Item]) -> dict[str, Item]:
    """The ``entries``, with ``prefix`` and a dot in front of each name."""
    return {f"{prefix}.{name}": entry for name, entry in entries.items()}


@dataclass(slots=True)
class Weights(Generic[Array]):
    """A view of the arrays whose names start with ``prefix``, so that a layer finds its weights by
    their short names, wherever it is in the network."""

    arrays: Mapping[str, Array]
    prefix: str = ""

    def __getitem__(self, name: str) -> Array:
        return self.arrays[self.prefix + name]

    def under(self, name: str) -> "Weights[Array]":
        """The view of the arrays whose names go on with ``name`` and a dot."""
        return Weights(self.arrays, f"{self.prefix}{name}.")


def dense_weights(d_in: int, d_out: int) -> Declared:
    """The weights of ``dense``: a matrix of shape (d_out, d_in), and a bias."""
    return {"weight": uniform(d_out, d_in, fan=d_in), "bias": uniform(d_out, fan=d_in)}


def dense(ops: Ops[Array], weights: Weights[Array], x: Array) -> Array:
    """A linear layer on the last axis of ``x``: from (..., d_in) to (..., d_out)."""
    return ops.affine(x, ops.permute(weights["weight"], 1, 0), weights["bias"])


class Layer(ABC):
    """Embeds some columns of the table: each cell becomes a vector of ``d_embedding`` numbers.

    The layer of a time column may add one more number, its ``trend``.
    """

    d_embedding: int
    trend = False
    # Whether each coordinate of its output depends on one coordinate of its weights' last axis
    # alone. Several folds' layers can then run as one wider layer.
    is_separable = False
    # Whether each coordinate means the same in every fold, so that folds need no alignment.
    has_fixed_coordinates = False
    # How many of its first inputs have an entry for each cell: (n_rows, n_columns).
    n_cell_inputs = 1

    @property
    def core(self) -> "Layer":
        """The layer itself, or for a ``WithAddends`` the layer that it wraps."""
        return self

    @abstractmethod
    def weights(self) -> Declared:
        """The layer's weights and dropout sites, by name."""

    def constants(self) -> dict[str, np.ndarray]:
        """Arrays that follow from the layer's fields. ``bind`` finds them among the weights."""
        return {}

    @abstractmethod
    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        """The function from the layer's inputs to its vectors, (n_rows, n_columns, d_embedding) or
        any reshaping of that.

        Whatever depends on the weights alone is computed here, once, and not for each batch.
        """

    def unit_wave(self, ops: Ops[Array], weights: Weights[Array]) -> Array | None:
        """The sines and cosines that the sinusoidal type gives the number 1, of shape
        (d_embedding,).

        Under that type they are added to every cell that has no number, such as a category or a
        gap. All other layers return None.
        """
        return None

    def can_omit(self, i: int) -> bool:
        """Whether ``with_columns`` can take its ``i``-th column away, and leave the others."""
        return False

    def with_columns(self, kept: Sequence[int]) -> Self:
        """The same layer for only some of its columns, given by their indices."""
        return self

    def with_width(self, d_embedding: int) -> Self:
        """The same layer with another ``d_embedding``. One that has a fixed width keeps it."""
        is_free = any(field.name == "d_embedding" for field in fields(self))  # type: ignore[arg-type]
        return replace(self, d_embedding=d_embedding) if is_free else self  # type: ignore[type-var]

    @property
    def d_widest(self) -> int:
        """The most numbers that the layer holds at once for one cell."""
        return self.d_embedding


@dataclass(frozen=True)
class Wrapper(Layer):
    """A layer that adds a step to an ``inner`` one, and keeps its weights and its width."""

    inner: Layer

    @property
    def core(self) -> Layer:
        return self.inner.core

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
        return self.inner.weights()

    def unit_wave(self, ops: Ops[Array], weights: Weights[Array]) -> Array | None:
        return self.inner.unit_wave(ops, weights)


@dataclass(frozen=True)
class PickedColumns(Wrapper):
    """Takes the inputs of many columns, and embeds only the ``picked`` ones, by their indices."""

    picked: tuple[int, ...]

    def constants(self) -> dict[str, np.ndarray]:
        return self.inner.constants() | {"picked": np.array(self.picked, np.int64)}

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        embed, n = self.inner.bind(ops, weights), self.core.n_cell_inputs
        return lambda *x: embed(*(ops.take(own, weights["picked"], 1) for own in x[:n]), *x[n:])
