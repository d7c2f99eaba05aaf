"""Training rows as chunks, which are summarised one by one and merged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Protocol, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._table import CachedTable, Schema, Table, Target, read_target, read_weights
from .._utils.rules import TargetLike

Summary = TypeVar("Summary")
# Joins the summaries of two neighbouring runs of rows.
Merge = Callable[[Summary, Summary], Summary]

# The fold of a row that every network trains on.
NO_FOLD = -1
# Scores that are learned from the target are cross-fitted in so many parts of a fold's rows.
N_PARTS = 4


@dataclass
class Chunk:
    """Some rows of the training data."""

    table: Table
    target: Target | None
    weights: np.ndarray | None
    groups: np.ndarray | None
    # The weights as the user gave them, before any class weights.
    sample_weight: np.ndarray | None
    # Each row's position in the table that the user gave.
    positions: np.ndarray
    # The fold that holds out each row, once the rows have been assigned.
    folds: np.ndarray
    # Each row's part, below ``N_PARTS``. Rows that must stay in one fold also stay in one part.
    parts: np.ndarray

    @classmethod
    def of(
        cls,
        table: Table,
        y: TargetLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        if groups is not None and np.shape(groups) != (table.n_rows,):
            raise ValueError(f"groups has shape {np.shape(groups)}, expected ({table.n_rows},).")
        target = None if y is None else read_target(y, table.n_rows)
        weights = read_weights(sample_weight, table.n_rows)
        groups = None if groups is None else np.asarray(groups)
        positions, folds = np.arange(table.n_rows), np.full(table.n_rows, NO_FOLD)
        return cls(table, target, weights, groups, weights, positions, folds, positions % N_PARTS)

    def weighted(self, weigh: Callable[["Chunk"], np.ndarray] | None) -> Self:
        """The rows with their weights multiplied by ``weigh(chunk)``, less those of no weight."""
        weights = self.weights
        if weigh is not None:
            weights = weigh(self) * (1 if weights is None else weights)
        chunk = replace(self, weights=weights)
        return chunk if weights is None or weights.all() else chunk.rows(np.flatnonzero(weights))

    def row_weights(self) -> np.ndarray:
        return np.ones(self.table.n_rows) if self.weights is None else self.weights

    def clusters(self) -> np.ndarray:
        """A number for each row, which only the rows of its group share."""
        codes = -1 if self.groups is None else pd.factorize(self.groups)[0]
        return np.where(codes < 0, -1 - self.positions, codes)

    def is_training(self, n_folds: int) -> np.ndarray:
        """A mask of shape (n_rows, n_folds) of the rows on which each fold trains."""
        return self.folds[:, None] != np.arange(n_folds)

    def cached(self) -> Self:
        """The same rows, with a table that converts each column only once."""
        return replace(self, table=CachedTable.of(self.table))

    def rows(self, rows: np.ndarray) -> Self:
        """The rows at these positions within the chunk."""
        arrays = {k: x[rows] for k, x in vars(self).items() if isinstance(x, np.ndarray)}
        target = self.target and self.target.rows(rows)
        return replace(self, table=self.table.rows(rows), target=target, **arrays)

    def reduce(self, summarise: Callable[["Chunk"], Summary], merge: Merge[Summary]) -> Summary:
        """A chunk is also a ``ChunkSource`` of one chunk."""
        return summarise(self)


class ChunkSource(Protocol):
    """Training data, seen one chunk at a time."""

    def reduce(self, summarise: Callable[[Chunk], Summary], merge: Merge[Summary]) -> Summary:
        """Summarise every chunk, and merge the summaries of neighbours, earlier rows first."""


@dataclass
class ChunkList:
    """A ``ChunkSource`` whose chunks are in this process."""

    chunks: list[Chunk]

    @property
    def n_rows(self) -> int:
        return sum(chunk.table.n_rows for chunk in self.chunks)

    def gather(self, function: Callable[[Chunk], Summary]) -> list[Summary]:
        """The result of ``function`` for each chunk."""
        return list(map(function, self.chunks))

    def stacked(self, function: Callable[[Chunk], np.ndarray]) -> np.ndarray:
        """The arrays that ``function`` gives for the chunks, joined along their first axis."""
        return np.concatenate(self.gather(function))

    def thinned(self, n_rows: int) -> "ChunkList":
        """About ``n_rows`` random rows, or all if there are fewer."""
        rng, share = np.random.default_rng(0), n_rows / max(self.n_rows, 1)
        return self.mapped(lambda c: c.rows(np.flatnonzero(rng.random(c.table.n_rows) < share)))

    def mapped(self, function: Callable[[Chunk], Chunk]) -> "ChunkList":
        """The result of ``function`` on each chunk, unless that has no rows."""
        return ChunkList([chunk for chunk in self.gather(function) if chunk.table.n_rows])

    def reduce(self, summarise: Callable[[Chunk], Summary], merge: Merge[Summary]) -> Summary:
        return reduce(merge, self.gather(summarise))


@dataclass(frozen=True)
class ColumnSubset:
    """A source whose tables are read through a schema, and cut to the columns at ``positions``."""

    source: ChunkSource
    schema: Schema
    positions: Sequence[int] | None = None

    def reduce(self, summarise: Callable[[Chunk], Summary], merge: Merge[Summary]) -> Summary:
        # The function travels to Dask workers, so it must not hold the source.
        schema, positions = self.schema, self.positions

        def summarise_selected(chunk: Chunk) -> Summary:
            if positions is None or len(positions) == len(schema):
                return summarise(replace(chunk, table=schema.view(chunk.table)))
            table = schema.select(positions).view(chunk.table.select(positions))
            return summarise(replace(chunk, table=table))

        return self.source.reduce(summarise_selected, merge)
