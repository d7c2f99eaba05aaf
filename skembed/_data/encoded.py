"""Rows after preprocessing, as arrays that a network takes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Generic, TypeVar

import numpy as np
from scipy import sparse

from .._utils.ops import Array, Tensor

Other = TypeVar("Other", np.ndarray, Tensor)

_MAX_PADDING = 16


@dataclass(frozen=True)
class Encoded(Generic[Array]):
    """Rows as a network takes them: its inputs by name, the coded target and the weights.

    In NumPy, an input of tags is a sparse matrix of their counts. torch takes it ``padded``.
    """

    inputs: dict[str, Array]
    target: Array | None
    weights: Array | None

    @property
    def n_rows(self) -> int:
        return next(iter(self.inputs.values())).shape[0]

    @property
    def width(self: "Encoded[np.ndarray]") -> int:
        """How many numbers a row's inputs hold on average."""
        return max(math.ceil(sum(x.size for x in self.inputs.values()) / max(self.n_rows, 1)), 1)

    @property
    def has_long_lists(self: "Encoded[np.ndarray]") -> bool:
        """Whether padding all lists of tags to the longest would multiply the rows' size."""
        lengths = (x.sum(axis=1) for x in self.inputs.values() if sparse.issparse(x))
        return bool(sum(own.max(initial=0) for own in lengths) > _MAX_PADDING * self.width)

    def slices(self, size: int) -> Iterator["Encoded[Array]"]:
        starts = range(0, self.n_rows, size)
        return (self.map(itemgetter(slice(i, i + size))) for i in starts)

    def map(self, function: Callable[[Array], Other]) -> "Encoded[Other]":
        target, weights = (None if a is None else function(a) for a in (self.target, self.weights))
        return Encoded({name: function(a) for name, a in self.inputs.items()}, target, weights)


# Encoded rows in NumPy arrays.
Rows = Encoded[np.ndarray]


def padded(x: np.ndarray) -> np.ndarray:
    """An input as a dense array. Counts of tags become falling tokens, padded with zeros."""
    if not sparse.issparse(x):
        return x
    counts = sparse.csr_array(x)
    lengths = counts.sum(axis=1)
    is_used = np.arange(max(lengths.max(initial=0), 1)) < lengths[:, None]
    tokens = np.zeros(is_used.shape, np.int32)
    tokens[::-1][is_used[::-1]] = counts.indices.repeat(counts.data.astype(int))[::-1]
    return tokens


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The rows of some dense or sparse arrays, in one."""
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def concatenate(pieces: list[Encoded[np.ndarray]]) -> Encoded[np.ndarray]:
    def join(parts: list[np.ndarray | None]) -> np.ndarray | None:
        present = [part for part in parts if part is not None]
        return joined(present) if present else None

    if len(pieces) == 1:
        return pieces[0]
    return Encoded(
        {name: joined([piece.inputs[name] for piece in pieces]) for name in pieces[0].inputs},
        join([piece.target for piece in pieces]),
        join([piece.weights for piece in pieces]),
    )


def joined_rows(*pieces: list[Rows]) -> Rows | None:
    """The rows of some lists of pieces, in one; None if there are none."""
    present = [rows for piece in pieces for rows in piece]
    return concatenate(present) if present else None
