"""Summaries of numerical columns that can be merged chunk by chunk: their moments, which hold at
any scale, and a bounded sample for their quantiles."""

from functools import reduce
from typing import TypedDict

import numpy as np

from .ops import Array, Ops
from .parallel import map_blocks

_LARGEST = float(np.finfo(np.float64).max)

# Tree bins choose among about this many split points.
TREE_SIZE = 4096


class Moments(TypedDict):
    """Statistics with one entry for each column. The last two are in multiples of ``_unit``, so
    that squares never overflow or vanish."""

    count: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean_above_low: np.ndarray
    squares: np.ndarray


def _unit(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A power of two near the largest magnitude: dividing by it is exact."""
    return np.asarray(np.ldexp(0.5, np.frexp(np.fmax(np.fmax(-low, high), 0))[1]))


def block_moments(numbers: np.ndarray) -> Moments:
    """The moments of a block of shape (n_rows, n_columns) that fits the cache."""
    columns = np.ascontiguousarray(numbers.T)
    low = np.fmin.reduce(columns, axis=1, initial=np.nan)
    high = np.fmax.reduce(columns, axis=1, initial=np.nan)
    unit, count = _unit(low, high), np.full(len(columns), len(numbers))
    work = columns / unit[:, None]
    work -= (low / unit)[:, None]
    sums, missing = work.sum(axis=1), None
    if np.isnan(sums).any():
        missing = np.isnan(work)
        work[missing] = 0
        sums, count = work.sum(axis=1), count - missing.sum(axis=1)
    mean = sums / np.maximum(count, 1)
    work -= mean[:, None]
    if missing is not None:
        work[missing] = 0
    squares = np.einsum("ij,ij->i", work, work)
    return Moments(count=count, low=low, high=high, mean_above_low=mean, squares=squares)


def moments_of(numbers: np.ndarray) -> Moments:
    blocks = map_blocks(lambda rows: block_moments(numbers[rows]), *numbers.shape)
    return reduce(merge_moments, blocks)


def merge_moments(first: Moments, second: Moments) -> Moments:
    """Chan, Golub and LeVeque's pairwise update."""
    low, high = np.fmin(first["low"], second["low"]), np.fmax(first["high"], second["high"])
    unit = _unit(low, high)
    means, squares = [], np.zeros(len(low))
    for part in (first, second):
        # The unit of an empty or all-zero part is arbitrary, and may be the larger.
        ratio = np.minimum(_unit(part["low"], part["high"]), unit) / unit
        mean = (part["low"] / unit - low / unit) + part["mean_above_low"] * ratio
        means.append(np.where(part["count"] > 0, mean, 0))
        squares += part["squares"] * ratio**2
    count = first["count"] + second["count"]
    step, share = means[1] - means[0], second["count"] / np.maximum(count, 1)
    return Moments(
        count=count,
        low=low,
        high=high,
        mean_above_low=means[0] + step * share,
        squares=squares + step**2 * first["count"] * share,
    )


def mean_and_scale(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Means (0 if empty) and standard deviations with ddof=1 (1 if constant or empty)."""
    unit = _unit(moments["low"], moments["high"])
    mean = (moments["low"] / unit + moments["mean_above_low"]) * unit
    with np.errstate(over="ignore"):
        scale = np.sqrt(moments["squares"] / np.maximum(moments["count"] - 1, 1)) * unit
    return np.nan_to_num(mean), np.where(scale > 0, np.minimum(scale, _LARGEST), 1.0)


def standardise(
    ops: Ops[Array], numbers: Array, centre: np.ndarray, scale: np.ndarray, limit: float = _LARGEST
) -> Array:
    """(numbers - centre) / scale as a new array, held within ±limit. NaN stays NaN."""
    with np.errstate(over="ignore"):
        if scale.max(initial=0) > 1e290:
            # Halved, two finite numbers cannot be an infinite distance apart.
            half = np.where(scale > 1e290, 0.5, 1.0)
            numbers, centre, scale = numbers * ops.constant(half), centre * half, scale * half
        result = numbers - ops.constant(centre)
        result /= ops.constant(scale)
    return ops.clip(result, -limit, limit)


def unstandardise(ops: Ops[Array], scores: Array, centre: np.ndarray, scale: np.ndarray) -> Array:
    """The inverse of ``standardise``."""
    half = np.where(scale > 1e290, 0.5, 1.0)
    with np.errstate(over="ignore"):
        halved = scores * ops.constant(scale * half) + ops.constant(centre * half)
        return ops.clip(halved / ops.constant(half), -_LARGEST, _LARGEST)


class Sample(TypedDict):
    """A column's distinct values in rising order, each weighted by the rows that it stands for."""

    values: np.ndarray
    weights: np.ndarray
    # The sum of each target over those rows: shape (n_values, n_targets), for tree bins.
    sums: np.ndarray


def draw_sample(
    column: np.ndarray, size: int | None, seed: int, target: np.ndarray | None = None
) -> Sample:
    """Sample about ``size`` present cells. ``target`` holds class codes, or a block of numbers."""
    missing = np.isnan(column)
    if missing.any():
        column, target = column[~missing], None if target is None else target[~missing]
    n_present = len(column)
    if size is not None and n_present > size:
        rows = np.zeros(n_present, bool)
        rng = np.random.default_rng(seed)
        rows[rng.choice(n_present, size, replace=False, shuffle=False)] = True
        rows[[column.argmin(), column.argmax()]] = True
        column, target = column[rows], None if target is None else target[rows]
    if not n_present:
        return Sample(values=column, weights=np.empty(0), sums=np.empty((0, 0)))

    order = None if target is None else np.argsort(column)
    values = np.sort(column) if order is None else column[order]
    if target is None and (values[1:] != values[:-1]).all():
        # One number in place of an array, which would take nearly as long to fill as the sort.
        weights = np.broadcast_to(n_present / len(values), len(values))
        return Sample(values=values, weights=weights, sums=np.empty((len(values), 0)))
    starts = _run_starts(values)
    weights = np.diff(starts, append=len(values)).astype(np.float64)
    sums = np.empty((len(starts), 0))
    if target is not None:
        # Pre-binned, the sums stay small however many classes there are.
        kept, groups = _groups(weights, TREE_SIZE)
        weights = np.add.reduceat(weights, groups)
        sums = _sum_target(target[order], starts[groups], weights)
        starts = starts[kept]
    rows_each = n_present / len(values)
    return Sample(values=values[starts], weights=weights * rows_each, sums=sums * rows_each)


def _sum_target(target: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    if target.ndim == 2:
        return np.add.reduceat(target, starts)
    n_classes = target.max() + 1
    cells = np.repeat(np.arange(len(starts)) * n_classes, counts.astype(np.intp)) + target
    return np.bincount(cells, minlength=len(starts) * n_classes).reshape(-1, n_classes)


def _has_no_ties(weights: np.ndarray) -> bool:
    """Whether these are the weights that ``draw_sample`` gives to a whole column without ties."""
    return weights.strides == (0,) and weights[0] == 1


def _run_starts(ordered: np.ndarray) -> np.ndarray:
    is_start = np.ones(len(ordered), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_start[1:])
    return np.flatnonzero(is_start)


def _groups(weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut the values into about ``size`` runs of equal weight. Returns the index of each run's
    middle value, and of its first."""
    if len(weights) <= size:
        return np.arange(len(weights)), np.arange(len(weights))
    if _has_no_ties(weights):
        marks = np.ceil(np.linspace(0, len(weights), size, endpoint=False)).astype(np.intp)
        starts = np.union1d(marks, [1, len(weights) - 1])
        return (starts + np.append(starts[1:], len(weights)) - 1) // 2, starts
    above = np.cumsum(weights)
    below = above - weights
    marks = below.searchsorted(np.linspace(0, above[-1], size, endpoint=False))
    # The two extremes stand alone, and so does any value that outweighs a run.
    heavy = np.flatnonzero(weights > above[-1] / size)
    starts = np.unique(np.concatenate([marks, heavy, [1, len(weights) - 1]]))
    starts = starts[starts < len(weights)]
    ends = np.append(starts[1:], len(weights)) - 1
    middles = above.searchsorted((below[starts] + above[ends]) / 2)
    return middles.clip(starts, ends), starts


def _pooled_runs(sample: Sample, kept: np.ndarray, starts: np.ndarray) -> Sample:
    if len(starts) == len(sample["values"]):
        return sample
    return Sample(
        values=sample["values"][kept],
        weights=np.add.reduceat(sample["weights"], starts),
        sums=np.add.reduceat(sample["sums"], starts),
    )


def thin(sample: Sample, size: int) -> Sample:
    """Keep about ``size`` values; no rank moves by more than about 1 / size."""
    return _pooled_runs(sample, *_groups(sample["weights"], size))


def merge_samples(a: Sample, b: Sample, size: int | None) -> Sample:
    values, weights = np.r_[a["values"], b["values"]], np.r_[a["weights"], b["weights"]]
    order = np.argsort(values, kind="stable")
    # A later chunk may bring new classes.
    n_targets = max(a["sums"].shape[1], b["sums"].shape[1])
    sums = [np.pad(x, [(0, 0), (0, n_targets - x.shape[1])]) for x in (a["sums"], b["sums"])]
    both = Sample(values=values[order], weights=weights[order], sums=np.concatenate(sums)[order])
    starts = _run_starts(both["values"])
    merged = _pooled_runs(both, starts, starts)
    return merged if size is None else thin(merged, size)


def blurred(sample: Sample) -> Sample:
    """The sample without the last digits of its rare values, so that no quantile of it is a card
    number. The order of the values stays, and so do the extremes."""
    values, weights = sample["values"], sample["weights"]
    index, reach = np.arange(len(values)), len(values) // 64 + 2

    def distances(n_places: int) -> np.ndarray:
        return np.abs(values.take(index + n_places, mode="clip") / 2 - values / 2)

    # A millionth of the span of a value's neighbourhood, and far less than the way to the next.
    span, gap = distances(-reach) + distances(reach), np.minimum(distances(-1), distances(1))
    size = np.minimum(span / 2**20, gap / 2**8)
    is_rare, steps = (weights < max(2, weights.sum() / 1000)) & (size > 0), _unit(size, size)
    # Only rare values are divided, since the others' quotients may overflow.
    cut = np.trunc(values * is_rare / steps) * steps
    return sample | {"values": np.where(is_rare, cut, values)}


def quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """``np.quantile`` of the data in which each value is repeated ``weights`` times."""
    if _has_no_ties(weights):
        lower, fractions = np.divmod(levels * (len(values) - 1), 1)
        both = values.take(np.array([lower, lower + 1], np.intp), mode="clip")
        return between(both[0], both[1], fractions)
    above = np.cumsum(weights)
    ranks = levels * (above[-1] - 1)
    # A value holds the ranks from (above - weight) to (above - 1); the next starts one later.
    lower = np.minimum(above.searchsorted(ranks, side="right"), len(values) - 1)
    upper = np.minimum(lower + 1, len(values) - 1)
    return between(values[lower], values[upper], np.clip(ranks - (above[lower] - 1), 0, 1))


def median(sample: Sample) -> float:
    if not len(sample["values"]):
        return 0.0
    return float(quantiles(sample["values"], sample["weights"], np.array([0.5]))[0])


def between(low: np.ndarray, high: np.ndarray, fraction: np.ndarray | float) -> np.ndarray:
    """The point a ``fraction`` of the way from low to high, even if their distance overflows."""
    with np.errstate(over="ignore", invalid="ignore"):
        near = low + (high - low) * fraction
        return np.where(np.isfinite(near), near, low * (1 - fraction) + high * fraction)
