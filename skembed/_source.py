"""Where training rows come from: one table in memory, or (in ``skembed.dask``) many."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from ._table import Table, Target, read_table, read_target, read_weights

Summary = TypeVar("Summary")


@dataclass
class Chunk:
    """Some rows of the training data."""

    table: Table
    target: Target | None = None
    weights: np.ndarray | None = None

    @classmethod
    def read(cls, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        table = read_table(X)
        target = None if y is None else read_target(y, table.n_rows)
        return cls(table, target, read_weights(sample_weight, table.n_rows))

    def rows(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            table=self.table.rows(rows),
            target=self.target and self.target.rows(rows),
            weights=None if self.weights is None else self.weights[rows],
        )

    def reduce(
        self, summarise: Callable[["Chunk"], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        """A chunk is also a ``Source`` of one chunk."""
        return summarise(self)


class Source(Protocol):
    """Training data, seen one chunk at a time."""

    def reduce(
        self, summarise: Callable[[Chunk], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        """Summarise every chunk, and merge the summaries of neighbours, earlier rows first."""


# The network's input arrays, the coded target and the weights of some rows.
Encoded = tuple[tuple[np.ndarray, ...], np.ndarray | None, np.ndarray | None]


def concatenate(pieces: list[Encoded]) -> Encoded:
    if len(pieces) == 1:
        return pieces[0]
    inputs, *rest = zip(*pieces, strict=True)
    target, weights = (None if parts[0] is None else np.concatenate(parts) for parts in rest)
    return tuple(map(np.concatenate, zip(*inputs, strict=True))), target, weights


class Dataset(Source, Protocol):
    """A source that a network can be trained on."""

    @property
    def header(self) -> Table:
        """A table with the data's columns."""

    @property
    def has_target(self) -> bool: ...

    def gather(self, function: Callable[[Chunk], Summary]) -> list[Summary]:
        """Apply ``function`` to chunks that hold a fair sample, small enough for memory."""

    def split(self, holdout: Any) -> tuple["Dataset", "Dataset | None"]:
        """The training rows and the validation rows."""

    def epochs(
        self, encode: Callable[[Chunk], Encoded], seed: int
    ) -> Callable[[], Iterator[Encoded]]:
        """A function whose every call yields all rows, encoded, in well-mixed chunks."""
