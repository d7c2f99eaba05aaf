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
from .cluster import ClusterRounds, compute, count_training_workers, merge_present, merged_in_pairs
from .dataset import Folds, Rounds, Split
from .encoded import Encoded, concatenate
from .first_pass import SAMPLE_ROWS, Frames, partition_tasks, run_first_pass
from .holdout import Holdout, spread_evenly

# Training holds a buffer of about this many cells, from several partitions, so that sorted data
# does not pull the network towards whichever partition came last.
_BUFFER_CELLS = 2**23
# The numbers that a cell is encoded as, unless it is text or a time.
_CELL_WIDTH = 4
# Where a row's partition explains more than this share of its target's variance, a buffer mixes
# so many partitions, though each is then read several times an epoch.
_SORTED_SHARE, _MIXED_PARTITIONS = 0.25, 8
# A worker's buffer has at least so many pieces, so that all workers get about as many rows.
_EVEN_PIECES = 6
_MIN_WORKER_ROWS = 500

# Picks rows of a chunk, given their positions in the whole table.
RowFilter = Callable[[Chunk, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _Reading:
    """The filters that pick a partition's rows, and the function that weights them."""

    filters: tuple[RowFilter, ...] = ()
    weigh: Callable[[Chunk], np.ndarray] | None = None

    def only(self, row_filter: RowFilter) -> Self:
        return replace(self, filters=(*self.filters, row_filter))

    def chunk(self, frames: Frames, positions: np.ndarray) -> Chunk | None:
        X, y, weights = frames
        if weights is not None and (weights == 0).all():
            return None
        chunk = Chunk.of(read_table(X), y, weights).weighted_by(self.weigh)
        masks = [choose(chunk, positions) for choose in self.filters]
        masks += [] if chunk.weights is None else [chunk.weights > 0]
        chunk = chunk.rows(np.flatnonzero(np.all(masks, axis=0))) if masks else chunk
        return chunk if chunk.table.n_rows else None

    def apply(
        self, function: Callable[[Chunk], Summary], frames: Frames, start: int
    ) -> list[Summary]:
        """A list of the result, which is empty if no row counts."""
        chunk = self.chunk(frames, start + np.arange(len(frames[0])))
        return [] if chunk is None else [function(chunk)]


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
    frames: Delayed
    # Its first row's position in the whole table.
    start: int
    length: int


@dataclass
class _Pending(ChunkList):
    """Chunks that Dask has yet to compute. They come along with the next pass over the table."""

    tasks: tuple[Delayed, ...] = ()

    def load_beside(self, task: Delayed | None) -> Summary:  # type: ignore[type-var]
        found = compute(*self.tasks, *([] if task is None else [task]))
        loaded, result = found[: len(self.tasks)], found[-1]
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
    sample: list[tuple[Frames, np.ndarray]]
    targets: list[Chunk] | None
    reading: _Reading = _Reading()
    # The validation rows, if these are the training rows.
    held: _Pending | None = None

    @staticmethod
    def header_of(X: dd.DataFrame) -> Table:
        return read_table(X._meta_nonempty)

    @classmethod
    def of(
        cls,
        X: dd.DataFrame,
        y: dd.Series | dd.DataFrame | None,
        sample_weight: dd.Series | None = None,
    ) -> Self:
        header, partitions = cls.header_of(X), partition_tasks(X, y, sample_weight)
        lengths, drawn, distinct = run_first_pass(partitions)
        if not sum(lengths):
            raise ValueError("Found a table with 0 sample(s), while a minimum of 1 is required.")
        starts = (np.cumsum(lengths) - lengths).tolist()
        parts = [part for part in map(_Partition, partitions, starts, lengths) if part.length]
        sample = [(some.frames, starts[some.partition] + some.positions) for some in drawn]
        targets = distinct and [Chunk.of(read_table(np.zeros((len(t), 1))), t) for t in distinct]
        rows = cls(header, y is not None, parts, sample, targets)
        if not rows.n_rows:
            raise ValueError(
                "Every sample_weight in a sample of the table is zero. Drop the rows whose weight "
                "is zero: X[weights > 0]."
            )
        return rows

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
        return [shared(part.frames, part.start) for part in self.parts]

    def reduce(
        self, summarise: Callable[[Chunk], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        shared = dask.delayed(partial(merge_present, merge), traverse=False)
        task = merged_in_pairs(self._tasks(summarise, self.reading), shared)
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
    ) -> Callable[[], Iterator[Encoded[np.ndarray]]] | Rounds:
        def load(tasks: list[Delayed]) -> Encoded[np.ndarray] | None:
            present: list[Encoded[np.ndarray]] = _flat(compute(*tasks))
            return concatenate(present) if present else None

        n_workers = min(count_training_workers(), math.ceil(self._length / _MIN_WORKER_ROWS))
        width = max(self.header.n_columns, encoded_sample[0].width // _CELL_WIDTH)
        n_buffers = math.ceil(self._length / max(_BUFFER_CELLS // width, 1))
        if n_workers:
            n_buffers = n_workers * math.ceil(n_buffers / n_workers)
        elif n_buffers == 1:
            encoded = [load(self._tasks(encode, self.reading))]
            return lambda: filter(None, encoded)

        n_mixed = _EVEN_PIECES if n_workers > 1 else 1
        n_mixed = _MIXED_PARTITIONS if _is_sorted([r.target for r in encoded_sample]) else n_mixed
        draw = self._buffers(encode, n_buffers, n_mixed, np.random.default_rng(seed))
        if n_workers:
            return ClusterRounds(draw, self.n_rows, n_workers, seed)
        return lambda: filter(None, map(load, draw()))

    def _buffers(
        self,
        encode: Callable[[Chunk], object],
        n_buffers: int,
        n_mixed: int,
        rng: np.random.Generator,
    ) -> Callable[[], list[list[Delayed]]]:
        """A function that deals pieces from all along the table into buffers.

        A piece is a partition, or a stripe of one that would fill over 1 / ``n_mixed`` of a buffer.
        """
        longest = max(part.length for part in self.parts)
        n_stripes = min(math.ceil(longest * n_mixed * n_buffers / self._length), n_buffers)
        stripes = (self.reading.only(partial(_in_stripe, i, n_stripes)) for i in range(n_stripes))
        by_stripe = [self._tasks(encode, reading) for reading in stripes]
        pieces = [task for of_partition in zip(*by_stripe, strict=True) for task in of_partition]

        def draw() -> list[list[Delayed]]:
            buffer_of = spread_evenly(len(pieces), n_buffers, rng)
            return [[pieces[i] for i in np.flatnonzero(buffer_of == b)] for b in range(n_buffers)]

        return draw
