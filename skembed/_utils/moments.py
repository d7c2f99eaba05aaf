"""Mergeable means and standard deviations that hold at any scale."""

from functools import reduce
from typing import TypedDict

import numpy as np

from .._utils.ops import Array, Ops
from .._utils.parallel import map_blocks

_LARGEST = float(np.finfo(np.float64).max)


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
