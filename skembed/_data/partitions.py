"""A Dask DataFrame as training data."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple, NoReturn, Self, TypeAlias

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from .._table import Table, read_table
from .chunks import Chunk, ChunkList, ChunkSource, Merge, Summary
from .cluster import ClusterRounds, compute, count_training_workers, merge_present, merged_in_pairs
from .dataset import Splitter
from .encoded import Rows, joined_rows
from .fold_assignment import FoldAssigner

Targets: TypeAlias = pd.Series | pd.DataFrame | None
# One partition's X, y and sample_weight.
Frames = tuple[pd.DataFrame, Targets, Targets]

# Samples and validation sets hold about this many rows.
SAMPLE_ROWS = 50_000
_MAX_DISTINCT_TARGETS = 100_000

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

# Changes a chunk on a worker, after it is read. It may drop rows.
Step = Callable[[Chunk], Chunk]


class SampledRows(NamedTuple):
    """The rows of one partition that are in the sample."""

    partition: int
    frames: Frames
    positions: np.ndarray
    # The sample is the rows with the lowest of these random numbers.
    draws: np.ndarray

    def below(self, limit: float) -> "SampledRows":
        (X, *others), rows = self.frames, np.flatnonzero(self.draws <= limit)
        y, weights = (None if other is None else other.take(rows) for other in others)
        frames = X.take(rows), y, weights
        return SampledRows(self.partition, frames, self.positions[rows], self.draws[rows])


class FirstPass(NamedTuple):
    lengths: list[int]
    sample: list[SampledRows]
    # Each value of a single target, by partition; None if they are too many.
    targets: list[pd.Series | pd.DataFrame] | None


def by_name(partition: pd.DataFrame, columns: pd.Index) -> pd.DataFrame:
    """A partition with its columns in the order of ``columns``, which Dask itself does not
    check."""
    if partition.columns.equals(columns):
        return partition
    if differing := [*partition.columns.symmetric_difference(columns, sort=False)]:
        raise ValueError(
            f"The columns {differing!r:.400} are in some partitions and not in others. Give all "
            "partitions the same columns, or select those that they share."
        )
    return partition[columns]


def _together(
    X: pd.DataFrame, *others: Targets, names: list[str], columns: list[list[object]]
) -> Frames:
    given = dict(zip(names, others, strict=True))
    for name, other in given.items():
        if other is not None and not X.index.equals(other.index):
            raise ValueError(
                f"X and {name} differ in their rows. Take both from the same Dask DataFrame."
            )
    y = given.get("y")
    y = by_name(y, pd.Index(columns[1])) if isinstance(y, pd.DataFrame) else y
    return by_name(X, pd.Index(columns[0])), y, given.get("sample_weight")


def partition_tasks(
    X: dd.DataFrame, y: dd.Series | dd.DataFrame | None, sample_weight: dd.Series | None
) -> list[Delayed]:
    """For each partition, a task that gives its ``Frames``."""
    if y is not None and not isinstance(y, dd.Series | dd.DataFrame):
        raise TypeError(f"y must be a Dask Series or DataFrame, got {type(y).__name__}.")
    if sample_weight is not None and not isinstance(sample_weight, dd.Series):
        raise TypeError(f"sample_weight must be a Dask Series, got {type(sample_weight).__name__}.")
    others = {k: x for k, x in {"y": y, "sample_weight": sample_weight}.items() if x is not None}
    for name, other in others.items():
        if other.npartitions != X.npartitions:
            raise ValueError(
                f"X has {X.npartitions} partitions but {name} has {other.npartitions}. Take both "
                "from the same Dask DataFrame."
            )
    frames = [X, *others.values()]
    columns = [list(frame.columns) for frame in frames if isinstance(frame, dd.DataFrame)]
    joined = dd.map_partitions(
        _together, *frames, names=list(others), columns=columns, meta=pd.Series(dtype=object),
        enforce_metadata=False, align_dataframes=False,
    )  # fmt: skip
    # Simplified together, X and y share one read of just their columns. A full optimisation could
    # fuse their partitions differently.
    return joined.simplify().to_delayed(optimize_graph=False)


def _bounded(found: FirstPass) -> FirstPass:
    lengths, sample, targets = found
    draws = np.concatenate([[], *(drawn.draws for drawn in sample)])
    if len(draws) > SAMPLE_ROWS:
        limit = np.partition(draws, SAMPLE_ROWS - 1)[SAMPLE_ROWS - 1]
        sample = [drawn.below(limit) for drawn in sample]
    is_few = targets is not None and sum(map(len, targets)) <= _MAX_DISTINCT_TARGETS
    return FirstPass(lengths, [d for d in sample if len(d.draws)], targets if is_few else None)


def _summarise_partition(frames: Frames, index: int) -> FirstPass:
    X, y, _ = frames
    draws = np.random.default_rng(index).random(len(X))
    drawn = SampledRows(index, frames, np.arange(len(X)), draws)
    targets = [y.drop_duplicates()] if y is not None and len(y) else []
    return _bounded(FirstPass([len(X)], [drawn], targets))


def _merge_passes(a: FirstPass, b: FirstPass) -> FirstPass:
    targets = None if a.targets is None or b.targets is None else a.targets + b.targets
    return _bounded(FirstPass(a.lengths + b.lengths, a.sample + b.sample, targets))


def run_first_pass(partitions: list[Delayed]) -> FirstPass:
    summarise = dask.delayed(_summarise_partition)
    tasks = [summarise(frames, index) for index, frames in enumerate(partitions)]
    return FirstPass(*compute(merged_in_pairs(tasks, dask.delayed(_merge_passes)))[0])


def read_partition(frames: Frames, positions: np.ndarray, steps: Iterable[Step]) -> list[Chunk]:
    """A list of the rows as a chunk, after ``steps``. It is empty if no row with weight is left.

    ``positions`` are those of the rows in the whole table.
    """
    X, y, weights = frames
    if not len(X) or (weights is not None and (weights == 0).all()):
        return []
    chunk = replace(Chunk.of(read_table(X), y, weights), positions=positions)
    return reduce(ChunkList.mapped, steps, ChunkList([chunk.weighted(None)])).chunks


def _apply(
    function: Callable[[Chunk], Summary], steps: Iterable[Step], frames: Frames, start: int
) -> list[Summary]:
    return list(map(function, read_partition(frames, start + np.arange(len(frames[0])), steps)))


def _flat(results: list[list[Summary]]) -> list[Summary]:
    return [result for some in results for result in some]


def _stripe(stripe: int, n_stripes: int, chunk: Chunk) -> Chunk:
    return chunk.rows(np.flatnonzero(chunk.positions % n_stripes == stripe))


def _between(start: int, stop: int, chunk: Chunk) -> Chunk:
    return chunk.rows(np.flatnonzero((start <= chunk.positions) & (chunk.positions < stop)))


def _random_rows(share: float, chunk: Chunk) -> Chunk:
    draws = np.random.default_rng(chunk.positions[0]).random(chunk.table.n_rows)
    return chunk.rows(np.flatnonzero(draws < share))


def _spread_evenly(n_items: int, n_parts: int, rng: np.random.Generator) -> np.ndarray:
    """Assign each item at random to one of ``n_parts``, such that every run of ``n_parts``
    neighbouring items reaches all of them."""
    return rng.random((-(-n_items // n_parts), n_parts)).argsort(axis=1).ravel()[:n_items]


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


@dataclass(frozen=True)
class Partitions:
    """A ``Dataset`` whose chunks are summarised and encoded on Dask's workers."""

    header: Table
    has_target: bool
    parts: list[_Partition]
    sample: ChunkList
    # Those that are left after the steps, estimated from the sample.
    n_rows: int
    targets: list[Chunk] | None
    steps: tuple[Step, ...] = ()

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
        parts = list(map(_Partition, partitions, starts, lengths))
        located = ((d.frames, starts[d.partition] + d.positions) for d in drawn)
        sample = ChunkList(_flat([read_partition(*own, [Chunk.cached]) for own in located]))
        if not sample.n_rows:
            raise ValueError(
                "Every sample_weight in a sample of the table is zero. Drop the rows whose weight "
                "is zero: X[weights > 0]."
            )
        n_rows = round(sum(lengths) * sample.n_rows / sum(len(d.positions) for d in drawn))
        targets = distinct and [Chunk.of(read_table(np.zeros((len(t), 1))), t) for t in distinct]
        return cls(header, y is not None, parts, sample, n_rows, targets)

    @property
    def _length(self) -> int:
        return sum(part.length for part in self.parts)

    def sampled(self) -> ChunkList:
        return self.sample

    def trains_on_workers(self) -> bool:
        return count_training_workers() > 0

    def distinct_targets(self) -> ChunkSource:
        return ChunkList(self.targets) if self.targets else self

    def _tasks(self, function: Callable[[Chunk], object], *more: Step) -> list[Delayed]:
        """For each partition that has rows, a task that gives a list of ``function``'s result."""
        shared = dask.delayed(partial(_apply, function, (*self.steps, *more)), traverse=False)
        return [shared(part.frames, part.start) for part in self.parts if part.length]

    def _load(self, step: Step) -> ChunkList:
        """The rows that ``step`` keeps, brought into this process."""
        return ChunkList(_flat(compute(*self._tasks(replace, step)))).mapped(Chunk.cached)

    def _after(self, step: Step) -> Self:
        sample = self.sample.mapped(step)
        n_rows = round(self.n_rows * sample.n_rows / self.sample.n_rows)
        return replace(self, sample=sample, n_rows=n_rows, steps=(*self.steps, step))

    def reduce(self, summarise: Callable[[Chunk], Summary], merge: Merge[Summary]) -> Summary:
        shared = dask.delayed(partial(merge_present, merge), traverse=False)
        [found] = compute(merged_in_pairs(self._tasks(summarise), shared))
        return found[0]

    def weighted(self, weigh: Callable[[Chunk], np.ndarray] | None) -> Self:
        return self._after(partial(Chunk.weighted, weigh=weigh))

    def split_last(self, n_rows: int) -> tuple[Self, ChunkList]:
        start = self._length - min(n_rows, SAMPLE_ROWS)
        end = replace(self, parts=[part for part in self.parts if part.start + part.length > start])
        aside = end._load(partial(_between, start, self._length))
        return self._after(partial(_between, 0, start)), aside

    def split_by(self, splitter: Splitter) -> NoReturn:
        raise ValueError(
            "A splitter needs all rows at once. With Dask, validation must be 'auto', 'random', "
            "'last' or None."
        )

    def assigned(self, assigner: FoldAssigner) -> Self:
        """The sample is drawn anew, since only a whole partition can tell which rows are copies."""
        assigned = replace(self, steps=(*self.steps, assigner.assign_partition))
        sample = assigned._load(partial(_random_rows, SAMPLE_ROWS / self.n_rows))
        return replace(assigned, sample=sample)

    def epochs(
        self, encode: Callable[[Chunk], Rows], seed: int, encoded_sample: list[Rows]
    ) -> Callable[[], Iterator[Rows]] | ClusterRounds:
        def load(tasks: list[Delayed]) -> Rows | None:
            return joined_rows(*compute(*tasks))

        n_workers = min(count_training_workers(), math.ceil(self._length / _MIN_WORKER_ROWS))
        width = max(self.header.n_columns, encoded_sample[0].width // _CELL_WIDTH)
        n_buffers = math.ceil(self._length / max(_BUFFER_CELLS // width, 1))
        if n_workers:
            n_buffers = n_workers * math.ceil(n_buffers / n_workers)
        elif n_buffers == 1:
            encoded = [load(self._tasks(encode))]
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
        """A function that assigns pieces from all along the table into buffers.

        A piece is a partition, or a stripe of one that would fill over 1 / ``n_mixed`` of a buffer.
        """
        longest = max(part.length for part in self.parts)
        n_stripes = min(math.ceil(longest * n_mixed * n_buffers / self._length), n_buffers)
        by_stripe = [self._tasks(encode, partial(_stripe, i, n_stripes)) for i in range(n_stripes)]
        pieces = [task for of_partition in zip(*by_stripe, strict=True) for task in of_partition]

        def draw() -> list[list[Delayed]]:
            buffer_of = _spread_evenly(len(pieces), n_buffers, rng)
            return [[pieces[i] for i in np.flatnonzero(buffer_of == b)] for b in range(n_buffers)]

        return draw
