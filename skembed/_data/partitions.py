"""A Dask DataFrame as training data."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import dask
import dask.dataframe as dd
import numpy as np
from dask.delayed import Delayed

from .._table import Table, read_table
from .chunks import Chunk, ChunkList, Source, Summary
from .dataset import Folds, Split
from .encoded import Encoded, concatenate
from .first_pass import SAMPLE_ROWS, Pair, merged_in_pairs, pairs_of, run_first_pass
from .holdout import Holdout, spread_evenly

# Training holds a buffer of about this many cells, from several partitions, so that sorted data
# does not pull the network towards whichever partition came last.
_BUFFER_CELLS = 2**23
# The numbers that a cell is encoded as, unless it is text or a time.
_CELL_WIDTH = 4
# Where a row's partition explains more than this share of its target's variance, a buffer mixes
# so many partitions, though each is then read several times an epoch.
_SORTED_SHARE, _MIXED_PARTITIONS = 0.25, 8

# Picks rows of a chunk, given their positions in the whole table.
RowFilter = Callable[[Chunk, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _Reading:
    """The filters that pick a partition's rows, and the function that weights them."""

    filters: tuple[RowFilter, ...] = ()
    weigh: Callable[[Chunk], np.ndarray] | None = None

    def only(self, row_filter: RowFilter) -> Self:
        return replace(self, filters=(*self.filters, row_filter))

    def chunk(self, pair: Pair, positions: np.ndarray) -> Chunk | None:
        chunk = Chunk.of(read_table(pair[0]), pair[1]).weighted_by(self.weigh)
        masks = [choose(chunk, positions) for choose in self.filters]
        masks += [] if chunk.weights is None else [chunk.weights > 0]
        chunk = chunk.rows(np.flatnonzero(np.all(masks, axis=0))) if masks else chunk
        return chunk if chunk.table.n_rows else None

    def apply(self, function: Callable[[Chunk], Summary], pair: Pair, start: int) -> list[Summary]:
        """A list of the result, which is empty if no row counts."""
        chunk = self.chunk(pair, start + np.arange(len(pair[0])))
        return [] if chunk is None else [function(chunk)]


def _merge_present(
    merge: Callable[[Summary, Summary], Summary], first: list[Summary], second: list[Summary]
) -> list[Summary]:
    return [merge(first[0], second[0])] if first and second else first or second


def _flat(results: list[list[Summary]]) -> list[Summary]:
    return [result for some in results for result in some]


def _in_stripe(stripe: int, n_stripes: int, chunk: Chunk, positions: np.ndarray) -> np.ndarray:
    return positions % n_stripes == stripe


def _on_side(is_held: bool, holds: RowFilter, chunk: Chunk, positions: np.ndarray) -> np.ndarray:
    return np.asarray(holds(chunk, positions) == is_held)


def _is_sorted(targets: list[np.ndarray | None]) -> bool:
    """Whether the table seems sorted by its target, given a sample of it from each partition."""
    samples = [some for some in targets if some is not None and len(some) > 1]
    if not samples:
        return False
    within = np.mean([some.var(axis=0, ddof=1) for some in samples], axis=0)
    return bool(np.any(within < (1 - _SORTED_SHARE) * np.concatenate(samples).var(axis=0)))


class _Partition(NamedTuple):
    pair: Delayed
    # Its first row's position in the whole table.
    start: int
    length: int


@dataclass
class _Pending(ChunkList):
    """Chunks that Dask has yet to compute. They come along with the next pass over the table."""

    tasks: tuple[Delayed, ...] = ()

    def load_beside(self, task: Delayed | None) -> Summary:  # type: ignore[type-var]
        result, *loaded = dask.compute(task, *self.tasks)
        self.chunks, self.tasks = self.chunks + _flat(loaded), ()
        return result

    def gather(self, function: Callable[[Chunk], Summary]) -> list[Summary]:
        if self.tasks:
            self.load_beside(None)
        return super().gather(function)


@dataclass(frozen=True)
class Partitions:
    """A ``Dataset`` whose chunks are summarised and encoded on Dask's workers."""

    header: Table
    has_target: bool
    # Those that have rows.
    parts: list[_Partition]
    # Pieces of the partitions, with their rows' positions.
    sample: list[tuple[Pair, np.ndarray]]
    targets: list[Chunk] | None
    reading: _Reading = _Reading()
    # The validation rows, if these are the training rows.
    held: _Pending | None = None

    @staticmethod
    def header_of(X: dd.DataFrame) -> Table:
        return read_table(X._meta_nonempty)

    @classmethod
    def of(cls, X: dd.DataFrame, y: dd.Series | dd.DataFrame | None) -> Self:
        header, pairs = cls.header_of(X), pairs_of(X, y)
        lengths, drawn, distinct = run_first_pass(pairs)
        if not sum(lengths):
            raise ValueError("Found a table with 0 sample(s), while a minimum of 1 is required.")
        starts = (np.cumsum(lengths) - lengths).tolist()
        parts = [part for part in map(_Partition, pairs, starts, lengths) if part.length]
        sample = [(some.pair, starts[some.partition] + some.positions) for some in drawn]
        targets = distinct and [Chunk.of(read_table(np.zeros((len(t), 1))), t) for t in distinct]
        return cls(header, y is not None, parts, sample, targets)

    @property
    def _length(self) -> int:
        return sum(part.length for part in self.parts)

    @cached_property
    def _sampled(self) -> ChunkList:
        return ChunkList(
            [chunk.cached() for piece in self.sample if (chunk := self.reading.chunk(*piece))]
        )

    @property
    def n_rows(self) -> int:
        n_kept = sum(self.gather(lambda chunk: chunk.table.n_rows))
        return round(self._length * n_kept / sum(len(positions) for _, positions in self.sample))

    def sampled(self) -> Source:
        return self._sampled

    def distinct_targets(self) -> Source:
        return ChunkList(self.targets) if self.targets else self

    def gather(self, function: Callable[[Chunk], Summary]) -> list[Summary]:
        return self._sampled.gather(function)

    def _tasks(self, function: Callable[[Chunk], object], reading: _Reading) -> list[Delayed]:
        shared = dask.delayed(partial(reading.apply, function), traverse=False)
        return [shared(part.pair, part.start) for part in self.parts]

    def reduce(
        self, summarise: Callable[[Chunk], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        task = merged_in_pairs(self._tasks(summarise, self.reading), partial(_merge_present, merge))
        found: list[Summary] = (self.held or _Pending([])).load_beside(task)
        return found[0]

    def weighted(self, weigh: Callable[[Chunk], np.ndarray] | None) -> Self:
        return self if weigh is None else replace(self, reading=replace(self.reading, weigh=weigh))

    def split(self, holdout: Holdout) -> Folds:
        if not isinstance(holdout.validation, str | None):
            raise ValueError(
                "A splitter needs all rows at once. With Dask, validation must be 'auto', "
                "'random', 'last' or None."
            )
        size = min(holdout.size(self._length), SAMPLE_ROWS)
        if not size:
            return Folds(self, [Split(self, None)], None, self)
        if size < holdout.size(self._length):
            # So small a share would be only a few time blocks.
            holdout = replace(holdout, time_blocks=None)
        holds = partial(holdout.holds, size, self._length)
        trains, validates = (self.reading.only(partial(_on_side, b, holds)) for b in (False, True))
        held = _Pending([], tuple(self._tasks(replace, validates)))
        training = replace(self, reading=trains, held=held)
        n_held = self.n_rows - training.n_rows
        if holdout.is_unbalanced(n_held, size):
            return self.split(replace(holdout, time_blocks=None))
        has_both = training.n_rows and (n_held or size == SAMPLE_ROWS)
        split = Split(training, held) if has_both else Split(self, None)
        return Folds.single(split, holdout.method(), self)

    def epochs(
        self,
        encode: Callable[[Chunk], Encoded[np.ndarray]],
        seed: int,
        encoded_sample: list[Encoded[np.ndarray]],
    ) -> Callable[[], Iterator[Encoded[np.ndarray]]]:
        def load(tasks: list[Delayed]) -> Encoded[np.ndarray] | None:
            present: list[Encoded[np.ndarray]] = _flat(dask.compute(*tasks))
            return concatenate(present) if present else None

        width = encoded_sample[0].width
        buffer_rows = max(_BUFFER_CELLS // max(self.header.n_columns, width // _CELL_WIDTH), 1)
        if self._length <= buffer_rows:
            encoded = [load(self._tasks(encode, self.reading))]
            return lambda: filter(None, encoded)
        # A partition is read once an epoch, unless it would fill too much of the buffer.
        n_buffers = math.ceil(self._length / buffer_rows)
        is_sorted = _is_sorted([rows.target for rows in encoded_sample])
        longest = max(part.length for part in self.parts) * (_MIXED_PARTITIONS if is_sorted else 1)
        n_stripes = min(math.ceil(longest / buffer_rows), n_buffers)
        stripes = (self.reading.only(partial(_in_stripe, i, n_stripes)) for i in range(n_stripes))
        by_stripe = [self._tasks(encode, reading) for reading in stripes]
        pieces = [task for of_partition in zip(*by_stripe, strict=True) for task in of_partition]
        rng = np.random.default_rng(seed)

        def epoch() -> Iterator[Encoded[np.ndarray]]:
            buffer_of = spread_evenly(len(pieces), n_buffers, rng)
            buffers = (
                [pieces[i] for i in np.flatnonzero(buffer_of == b)] for b in range(n_buffers)
            )
            return filter(None, map(load, buffers))

        return epoch
