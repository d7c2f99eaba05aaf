"""How a layer declares its weights, and finds them again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from .._utils.ops import Array, Ops
from .._utils.rules import Shape

Item = TypeVar("Item")
Value = TypeVar("Value", covariant=True)


class RandomNumbers(Protocol):
    """A seeded source of float32 numbers."""

    def uniform(self, shape: Shape, bound: float) -> np.ndarray: ...

    def normal(self, shape: Shape) -> np.ndarray: ...


@dataclass(frozen=True)
class Weight:
    """An array that a model stores. Weights are drawn in the order in which they are declared."""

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
    """A place where dropout acts. It is declared among the weights, to get a seed of its own."""


Declared = dict[str, Weight | DropoutSite]


def uniform(*shape: int, fan: float, lr_multiplier: float = 1.0) -> Weight:
    """A weight that starts uniformly within ±1 / sqrt(fan)."""
    return Weight(shape, lambda draws: draws.uniform(shape, fan**-0.5), lr_multiplier)


def hidden_matrix(d_in: int, d_out: int) -> Weight:
    return replace(uniform(d_in, d_out, fan=d_in), is_hidden_matrix=True)


def normal(*shape: int, spread: float) -> Weight:
    return Weight(shape, lambda draws: draws.normal(shape) * spread)


def token_table(n_tokens: int, width: int) -> Weight:
    """A vector for each token. It starts small, so a rare token starts out as an ordinary one; and
    it is penalised, so it stays one unless its rows clearly say otherwise."""
    return replace(normal(n_tokens, width, spread=0.03), is_penalised=True)


def filled(*shape: int, value: float, is_learned: bool = True) -> Weight:
    return Weight(shape, lambda _: np.full(shape, value, np.float32), is_learned=is_learned)


def prefixed(prefix: str, entries: Mapping[str, Item]) -> dict[str, Item]:
    return {f"{prefix}.{name}": entry for name, entry in entries.items()}


class Named(Protocol[Value]):
    def __getitem__(self, name: str, /) -> Value: ...


@dataclass(slots=True)
class Weights(Generic[Array]):
    """A back end's weights and constants, by their names below a prefix."""

    arrays: Named[Array]
    prefix: str = ""

    def __getitem__(self, name: str) -> Array:
        return self.arrays[self.prefix + name]

    def under(self, name: str) -> "Weights[Array]":
        return Weights(self.arrays, f"{self.prefix}{name}.")


def dense_weights(d_in: int, d_out: int) -> Declared:
    return {"weight": uniform(d_out, d_in, fan=d_in), "bias": uniform(d_out, fan=d_in)}


def dense(ops: Ops[Array], weights: Weights[Array], x: Array) -> Array:
    """A plain linear layer, on the last axis."""
    return ops.affine(x, ops.permute(weights["weight"], 1, 0), weights["bias"])


class Layer(ABC):
    """An embedding of some columns, each to ``d_embedding`` numbers and perhaps a trend."""

    d_embedding: int
    trend = False
    # Whether each coordinate of its output depends on one coordinate of its weights' last axis
    # alone. Several folds' layers can then run as one wider layer.
    is_separable = False
    # Whether each coordinate means the same in every fold, so that folds need no alignment.
    has_fixed_coordinates = False

    @property
    def core(self) -> "Layer":
        """The layer without any addends."""
        return self

    @abstractmethod
    def weights(self) -> Declared: ...

    def constants(self) -> dict[str, np.ndarray]:
        """Arrays that follow from the layer's fields. ``bind`` finds them among the weights."""
        return {}

    @abstractmethod
    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        """Do what depends on the weights alone, and return the function of the inputs."""

    def unit_wave(self, ops: Ops[Array], weights: Weights[Array]) -> Array | None:
        """The sinusoidal type's waves at the value 1, which stand in for the value of every cell
        of the table that has no number. Other types have none."""
        return None

    def with_width(self, d_embedding: int) -> Self:
        """The same layer with another ``d_embedding``. One that has a fixed width keeps it."""
        is_free = any(field.name == "d_embedding" for field in fields(self))  # type: ignore[arg-type]
        return replace(self, d_embedding=d_embedding) if is_free else self  # type: ignore[type-var]

    @property
    def d_widest(self) -> int:
        """The most numbers that the layer holds at once for one cell."""
        return self.d_embedding
