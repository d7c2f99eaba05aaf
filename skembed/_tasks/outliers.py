"""Outliers in a numerical target. They are compressed before training, so that they do not set the
scale for all other rows, and the predictions are then corrected to add up to the true total."""

import numpy as np

from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as
from .._utils.summaries import mean_and_scale, moments_of

# They are at most this share of the rows, and this many times further out than any other.
_MAX_SHARE, _MIN_GAP = 0.01, 20
# Below this many rows, even one is too large a share of them.
_MIN_ROWS = 20


@stored_as("tail_compression")
class TailCompression:
    """Leaves the ordinary range of each target as it is, and takes a logarithm beyond it.

    It keeps the targets' order, so medians and quantiles are unchanged, and it is undone in
    predictions. Each array has one entry for each target.
    """

    # The ordinary range, which is all of float64 on a side that has no outliers.
    low: np.ndarray
    high: np.ndarray
    # The standard deviation within that range.
    unit: np.ndarray
    # The logarithm's value at the furthest outlier. No prediction goes further.
    reach: float

    def compress(self, values: np.ndarray) -> np.ndarray:
        inside = values.clip(self.low, self.high)
        return inside + self.unit * NUMPY.signed_log1p((values - inside) / self.unit)

    def expand(self, ops: Ops[Array], values: Array) -> Array:
        xp, unit = ops.xp, ops.constant(self.unit)
        inside = xp.minimum(xp.maximum(values, ops.constant(self.low)), ops.constant(self.high))
        logs = ops.clip((values - inside) / unit, -self.reach, self.reach)
        return inside + unit * xp.sign(logs) * (xp.exp(xp.abs(logs)) - 1)


def find_outliers(values: np.ndarray) -> np.ndarray:
    """A mask of the few values that a wide gap separates from all others."""
    distances = np.abs(values / 2 - np.median(values / 2))
    n_most = max(int(_MAX_SHARE * len(values)), 1) if len(values) >= _MIN_ROWS else 0
    furthest = np.sort(distances)[::-1][: n_most + 1]
    # If all others are equal, as in a target that is mostly 0, the few are all there is to learn.
    gaps = np.flatnonzero((furthest[:-1] / _MIN_GAP > furthest[1:]) & (furthest[1:] > 0))
    return distances >= furthest[gaps[-1]] if len(gaps) else np.zeros(len(values), bool)


def fit_tail_compression(numbers: np.ndarray, is_outlier: np.ndarray) -> TailCompression:
    """Fit the compression to targets of shape (n_rows, n_targets), given a mask of outliers."""
    moments, largest = moments_of(np.where(is_outlier, np.nan, numbers)), np.finfo(np.float64).max
    low = np.where(numbers.min(axis=0) < moments["low"], moments["low"], -largest)
    high = np.where(numbers.max(axis=0) > moments["high"], moments["high"], largest)
    unit = mean_and_scale(moments)[1]
    beyond = np.abs(numbers - numbers.clip(low, high))
    return TailCompression(low, high, unit, float(np.log1p(beyond / unit).max()))


@stored_as("total_correction")
class TotalCorrection:
    """A rising function of the prediction that is linear below, within and above the range of the
    ordinary targets. The last axis of each array is for the targets."""

    # The low and the high end of that range. A side that has no outliers has no end.
    ends: np.ndarray
    # Below, within and above.
    slopes: np.ndarray
    shift: np.ndarray

    def parts(self, ops: Ops[Array], predictions: Array) -> list[Array]:
        """What the slopes multiply. The three parts sum to the predictions."""
        low, high = map(ops.constant, self.ends)
        below, above = ops.xp.minimum(predictions, low), ops.xp.maximum(predictions, high)
        return [below - low, ops.xp.minimum(ops.xp.maximum(predictions, low), high), above - high]

    def apply(self, ops: Ops[Array], predictions: Array) -> Array:
        total = ops.constant(self.shift)
        for part, slope in zip(self.parts(ops, predictions), self.slopes, strict=True):
            total = total + part * ops.constant(slope)
        return total
