"""Rows after preprocessing, as arrays that a network takes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from .._utils.ops import Array

if TYPE_CHECKING:
    from torch import Tensor

Other = TypeVar("Other", np.ndarray, "Tensor")


@dataclass(frozen=True)
class Encoded(Generic[Array]):
    """Rows as a network takes them: its inputs by name, the coded target and the weights."""

    inputs: dict[str, Array]
    target: Array | None
    weights: Array | None

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.inputs.values())))

    @property
    def width(self) -> int:
        """How many numbers a row's inputs hold."""
        return max(sum(math.prod(x.shape[1:]) for x in self.inputs.values()), 1)

    def slices(self, size: int) -> Iterator["Encoded[Array]"]:
        starts = range(0, self.n_rows, size)
        return (self.map(itemgetter(slice(i, i + size))) for i in starts)

    def map(self, function: Callable[[Array], Other]) -> "Encoded[Other]":
        target, weights = (None if a is None else function(a) for a in (self.target, self.weights))
        return Encoded({name: function(a) for name, a in self.inputs.items()}, target, weights)


def widened(x: np.ndarray, width: int) -> np.ndarray:
    """An input padded with zeros to at least this width. Lists of tags are only as wide as the
    longest that was read with them."""
    return x if x.shape[1] >= width else np.pad(x, [(0, 0), (0, width - x.shape[1])])


def concatenate(pieces: list[Encoded[np.ndarray]]) -> Encoded[np.ndarray]:
    def join(parts: list[np.ndarray | None]) -> np.ndarray | None:
        present = [part for part in parts if part is not None]
        return np.concatenate(present) if present else None

    if len(pieces) == 1:
        return pieces[0]
    widths = {name: max(p.inputs[name].shape[1] for p in pieces) for name in pieces[0].inputs}
    return Encoded(
        {k: np.concatenate([widened(p.inputs[k], n) for p in pieces]) for k, n in widths.items()},
        join([piece.target for piece in pieces]),
        join([piece.weights for piece in pieces]),
    )
