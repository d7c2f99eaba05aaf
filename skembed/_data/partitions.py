"""A Dask DataFrame as training data."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from .._table import Table, read_table
from .chunks import Chunk, Encoded, Split, Summary, concatenate
from .holdout import Holdout

# Samples and validation sets hold about this many rows.
_SAMPLE_ROWS = 50_000
# Training holds a buffer of about this many cells, cut from several partitions, so that sorted
# data does not pull the network towards whichever partition came last.
_BUFFER_CELLS = 2**23
_PIECES_PER_BUFFER = 8

# Picks rows of a chunk, given the position of its first row in the whole table.
RowFilter = Callable[[Chunk, int], np.ndarray]


def _apply(
    function: Callable[[Chunk], Summary],
    X: pd.DataFrame,
    y: pd.Series | pd.DataFrame | None,
    start: int,
    filters: tuple[RowFilter, ...],
) -> Summary | None:
    chunk = Chunk.of(read_table(X), y)
    for choose in filters:
        chunk = chunk.rows(np.flatnonzero(choose(chunk, start)))
        if not chunk.table.n_rows:
            return None
    return function(chunk)


def _compute_present(tasks: list[Delayed]) -> list[Summary]:
    return [result for result in dask.compute(*tasks) if result is not None]


def _merge_present(
    merge: Callable[[Summary, Summary], Summary],
    first: tuple[Summary] | None,
    second: tuple[Summary] | None,
) -> tuple[Summary] | None:
    return (merge(first[0], second[0]),) if first and second else first or second


def _boxed(function: Callable[[Chunk], Summary], chunk: Chunk) -> tuple[Summary]:
    """A summary may be None itself, so None cannot also stand for "no rows"."""
    return (function(chunk),)


def _in_sample(share: float, chunk: Chunk, start: int) -> np.ndarray:
    return np.random.default_rng([start, 1]).random(chunk.table.n_rows) < share


def _in_stripe(stripe: int, n_stripes: int, chunk: Chunk, start: int) -> np.ndarray:
    return np.asarray(np.arange(chunk.table.n_rows) % n_stripes == stripe)


def _on_side(is_held: bool, holds: RowFilter, chunk: Chunk, start: int) -> np.ndarray:
    return np.asarray(holds(chunk, start) == is_held)


def _aligned_length(X: pd.DataFrame, y: pd.Series | pd.DataFrame | None) -> int:
    if y is not None and not X.index.equals(y.index):
        raise ValueError("X and y differ in their rows. Take both from the same Dask DataFrame.")
    return len(X)


class _Partition(NamedTuple):
    X: Delayed
    y: Delayed | None
    # Its first row's position in the whole table.
    start: int
    length: int


@dataclass(frozen=True)
class Partitions:
    """A ``Dataset`` whose chunks are summarised and encoded on Dask's workers."""

    header: Table
    has_target: bool
    # Those that have rows.
    parts: list[_Partition]
    filters: tuple[RowFilter, ...] = ()
    # About what share of the rows passes the filters.
    share: float = 1.0

    @staticmethod
    def header_of(X: dd.DataFrame) -> Table:
        return read_table(X._meta_nonempty)

    @classmethod
    def of(cls, X: dd.DataFrame, y: dd.Series | dd.DataFrame | None) -> Self:
        if y is not None and not isinstance(y, dd.Series | dd.DataFrame):
            raise TypeError(f"y must be a Dask Series or DataFrame, got {type(y).__name__}.")
        if y is not None and y.npartitions != X.npartitions:
            raise ValueError(
                f"X has {X.npartitions} partitions but y has {y.npartitions}. Take both from the "
                "same Dask DataFrame."
            )
        # Optimised apart, X and y could have their partitions fused differently.
        features = X.to_delayed(optimize_graph=False)
        targets = [None] * len(features) if y is None else y.to_delayed(optimize_graph=False)
        lengths = dask.compute(*map(dask.delayed(_aligned_length), features, targets))
        if not sum(lengths):
            raise ValueError("Found a table with 0 sample(s), while a minimum of 1 is required.")
        starts = (np.cumsum(lengths) - lengths).tolist()
        parts = map(_Partition, features, targets, starts, lengths)
        return cls(cls.header_of(X), y is not None, [part for part in parts if part.length])

    @property
    def _n_rows(self) -> int:
        return sum(part.length for part in self.parts)

    def _task(self, function: Callable[[Chunk], object], index: int, *more: RowFilter) -> Delayed:
        X, y, start, _ = self.parts[index]
        return dask.delayed(_apply)(function, X, y, start, (*self.filters, *more))

    def _tasks(self, function: Callable[[Chunk], object], *more: RowFilter) -> list[Delayed]:
        shared = dask.delayed(function, traverse=False)
        return [self._task(shared, index, *more) for index in range(len(self.parts))]

    def reduce(
        self, summarise: Callable[[Chunk], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        level = self._tasks(partial(_boxed, summarise))
        shared = dask.delayed(merge, traverse=False)
        while len(level) > 1:
            pairs = zip(level[::2], level[1::2], strict=False)
            merged = [dask.delayed(_merge_present)(shared, *pair) for pair in pairs]
            level = merged + level[2 * len(merged) :]
        summary: Summary = level[0].compute()[0]
        return summary

    def gather(self, function: Callable[[Chunk], Summary]) -> list[Summary]:
        sample = partial(_in_sample, _SAMPLE_ROWS / (self._n_rows * self.share))
        return _compute_present(self._tasks(function, sample))

    def count_rows(self) -> int:
        """How many rows pass the filters."""
        return sum(_compute_present(self._tasks(lambda chunk: chunk.table.n_rows)))

    def weighted(self) -> Self:
        return self

    def split(self, holdout: Holdout) -> list[Split]:
        if not isinstance(holdout.validation, str | None):
            raise ValueError(
                "A splitter needs all rows at once. With Dask, validation must be 'auto', "
                "'random', 'last' or None."
            )
        size = min(holdout.size(self._n_rows), _SAMPLE_ROWS)
        if size < holdout.size(self._n_rows):
            # So small a share would be only a few stretches of time.
            holdout = replace(holdout, stretches=None)
        holds = partial(holdout.holds, size, self._n_rows)
        training, validation = (
            replace(self, filters=(partial(_on_side, is_held, holds),), share=n_rows / self._n_rows)
            for is_held, n_rows in ((False, self._n_rows - size), (True, size))
        )
        n_held = validation.count_rows() if size else 0
        if size and holdout.is_lopsided(n_held, size):
            return self.split(replace(holdout, stretches=None))
        return [Split(training, validation) if 0 < n_held < self._n_rows else Split(self, None)]

    def epochs(
        self, encode: Callable[[Chunk], Encoded[np.ndarray]], seed: int
    ) -> Callable[[], Iterator[Encoded[np.ndarray]]]:
        buffer_rows = max(_BUFFER_CELLS // self.header.n_columns, 1)
        if self._n_rows <= buffer_rows:
            encoded = [concatenate(_compute_present(self._tasks(encode)))]
            return lambda: iter(encoded)
        pieces = []
        for index, part in enumerate(self.parts):
            n_stripes = math.ceil(part.length * _PIECES_PER_BUFFER / buffer_rows)
            pieces += [(index, partial(_in_stripe, i, n_stripes)) for i in range(n_stripes)]
        rng, shared = np.random.default_rng(seed), dask.delayed(encode, traverse=False)
        n_buffers = math.ceil(self._n_rows / buffer_rows)

        def load(chosen: np.ndarray) -> Encoded[np.ndarray] | None:
            present: list[Encoded[np.ndarray]] = _compute_present(
                [self._task(shared, *pieces[i]) for i in chosen]
            )
            return concatenate(present) if present else None

        def epoch() -> Iterator[Encoded[np.ndarray]]:
            return filter(None, map(load, np.array_split(rng.permutation(len(pieces)), n_buffers)))

        return epoch
