"""The last step of a prediction of the mean, which makes the predictions add up to the total."""

from dataclasses import dataclass

import numpy as np

from ..._utils.ops import Array, Ops
from ..._utils.records import stored_as


@stored_as("total_correction")
@dataclass(frozen=True)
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
