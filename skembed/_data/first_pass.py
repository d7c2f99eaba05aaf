"""The first pass over a Dask DataFrame: its partitions' lengths, a sample, and its targets."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed

Item = TypeVar("Item")
Targets: TypeAlias = pd.Series | pd.DataFrame | None
# One partition's X and y.
Pair = tuple[pd.DataFrame, Targets]

# Samples and validation sets hold about this many rows.
SAMPLE_ROWS = 50_000
_MAX_DISTINCT_TARGETS = 100_000


class SampledRows(NamedTuple):
    """The rows of one partition that are in the sample."""

    partition: int
    pair: Pair
    positions: np.ndarray
    # The sample is the rows with the lowest of these random numbers.
    draws: np.ndarray

    def below(self, limit: float) -> "SampledRows":
        (X, y), rows = self.pair, np.flatnonzero(self.draws <= limit)
        pair = X.take(rows), None if y is None else y.take(rows)
        return SampledRows(self.partition, pair, self.positions[rows], self.draws[rows])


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


def _pair(X: pd.DataFrame, y: Targets = None, *, columns: list[list[object]]) -> Pair:
    if y is not None and not X.index.equals(y.index):
        raise ValueError("X and y differ in their rows. Take both from the same Dask DataFrame.")
    y = by_name(y, pd.Index(columns[1])) if isinstance(y, pd.DataFrame) else y
    return by_name(X, pd.Index(columns[0])), y


def pairs_of(X: dd.DataFrame, y: dd.Series | dd.DataFrame | None) -> list[Delayed]:
    if y is not None and not isinstance(y, dd.Series | dd.DataFrame):
        raise TypeError(f"y must be a Dask Series or DataFrame, got {type(y).__name__}.")
    if y is not None and y.npartitions != X.npartitions:
        raise ValueError(
            f"X has {X.npartitions} partitions but y has {y.npartitions}. Take both from the "
            "same Dask DataFrame."
        )
    frames = [X] if y is None else [X, y]
    columns = [list(frame.columns) for frame in frames if isinstance(frame, dd.DataFrame)]
    paired = dd.map_partitions(
        _pair, *frames, columns=columns, meta=pd.Series(dtype=object), enforce_metadata=False,
        align_dataframes=False,
    )  # fmt: skip
    # Simplified together, X and y share one read of just their columns. A full optimisation could
    # fuse their partitions differently.
    return paired.simplify().to_delayed(optimize_graph=False)


def merged_in_pairs(tasks: list[Delayed], merge: Callable[[Item, Item], Item]) -> Delayed:
    """Merge the tasks' results in a balanced tree that keeps their order."""
    shared = dask.delayed(merge, traverse=False)
    while len(tasks) > 1:
        merged = [shared(*pair) for pair in zip(tasks[::2], tasks[1::2], strict=False)]
        tasks = merged + tasks[2 * len(merged) :]
    return tasks[0]


def _bounded(found: FirstPass) -> FirstPass:
    lengths, sample, targets = found
    draws = np.concatenate([[], *(drawn.draws for drawn in sample)])
    if len(draws) > SAMPLE_ROWS:
        limit = np.partition(draws, SAMPLE_ROWS - 1)[SAMPLE_ROWS - 1]
        sample = [drawn.below(limit) for drawn in sample]
    is_few = targets is not None and sum(map(len, targets)) <= _MAX_DISTINCT_TARGETS
    return FirstPass(lengths, [d for d in sample if len(d.draws)], targets if is_few else None)


def _read_partition(pair: Pair, index: int) -> FirstPass:
    X, y = pair
    drawn = SampledRows(index, pair, np.arange(len(X)), np.random.default_rng(index).random(len(X)))
    return _bounded(
        FirstPass([len(X)], [drawn], [y.drop_duplicates()] if y is not None and len(y) else [])
    )


def _merge(a: FirstPass, b: FirstPass) -> FirstPass:
    targets = None if a.targets is None or b.targets is None else a.targets + b.targets
    return _bounded(FirstPass(a.lengths + b.lengths, a.sample + b.sample, targets))


def run_first_pass(pairs: list[Delayed]) -> FirstPass:
    tasks = [dask.delayed(_read_partition)(pair, index) for index, pair in enumerate(pairs)]
    return FirstPass(*merged_in_pairs(tasks, _merge).compute())
