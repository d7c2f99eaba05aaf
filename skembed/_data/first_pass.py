"""The first pass over a Dask DataFrame: its partitions' lengths, a sample, and its targets."""

from typing import NamedTuple, TypeAlias

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from .cluster import compute, merged_in_pairs

Targets: TypeAlias = pd.Series | pd.DataFrame | None
# One partition's X, y and sample_weight.
Frames = tuple[pd.DataFrame, Targets, Targets]

# Samples and validation sets hold about this many rows.
SAMPLE_ROWS = 50_000
_MAX_DISTINCT_TARGETS = 100_000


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
        return SampledRows(
            self.partition, (X.take(rows), y, weights), self.positions[rows], self.draws[rows]
        )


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


def _read_partition(frames: Frames, index: int) -> FirstPass:
    X, y, _ = frames
    drawn = SampledRows(
        index, frames, np.arange(len(X)), np.random.default_rng(index).random(len(X))
    )
    return _bounded(
        FirstPass([len(X)], [drawn], [y.drop_duplicates()] if y is not None and len(y) else [])
    )


def _merge(a: FirstPass, b: FirstPass) -> FirstPass:
    targets = None if a.targets is None or b.targets is None else a.targets + b.targets
    return _bounded(FirstPass(a.lengths + b.lengths, a.sample + b.sample, targets))


def run_first_pass(partitions: list[Delayed]) -> FirstPass:
    tasks = [
        dask.delayed(_read_partition)(frames, index) for index, frames in enumerate(partitions)
    ]
    return FirstPass(*compute(merged_in_pairs(tasks, dask.delayed(_merge)))[0])
