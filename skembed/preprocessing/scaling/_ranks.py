"""The rank scaler, for columns of which a value's size says less than its place in the order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..._utils.ops import Array, Ops
from ..._utils.quantiles import draw_sample
from ..._utils.records import stored_as
from ..binning._bins import SUBSAMPLE, Bins
from ._scalers import Scaler

# The ranks are exact at about twice so many values of a column, and linear between them.
_N_LEVELS = 24


def _ranks(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of a column's values, and the z-scores of their ranks. Ties share their mean rank."""
    sample = draw_sample(column, SUBSAMPLE, seed=0)
    values, weights = sample["values"], sample["weights"]
    if len(values) < 2:
        return np.r_[values, 0][:1], np.zeros(1)
    shares = weights / weights.sum()
    ranks = shares.cumsum() - shares / 2
    # The values on both sides of each level, so that the jump beside a frequent value stays sharp.
    above = ranks.searchsorted(np.linspace(0, 1, _N_LEVELS + 1))
    kept = np.unique(np.r_[above - 1, above].clip(0, len(values) - 1))
    return values[kept], (ranks[kept] - 0.5) / np.sqrt(shares @ (ranks - 0.5) ** 2)


def _knots(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ``_ranks``, and one more point on each side, so that a later fit can still tell apart
    the numbers that lie a little beyond this range."""
    values, scores = _ranks(column)
    with np.errstate(over="ignore"):
        width = np.ptp(values) or max(abs(values[0]), 1)
        values = np.nan_to_num(np.r_[values[0] - width, values, values[-1] + width])
    values, kept = np.unique(values, return_index=True)
    return values, np.r_[scores[0] - 1, scores, scores[-1] + 1][kept]


@stored_as("ranks")
@dataclass(frozen=True)
class Ranks(Scaler):
    """``scaler="rank"``: a rising, piecewise linear function of each column."""

    # For each column, rising values and their scores.
    values: list[np.ndarray]
    scores: list[np.ndarray]

    @classmethod
    def fit(cls, sample: np.ndarray) -> Self:
        values, scores = zip(*map(_knots, sample.T), strict=True)
        return cls(list(values), list(scores))

    @property
    def name(self) -> str:
        return "rank"

    @cached_property
    def _bins(self) -> Bins:
        return Bins(self.values, np.zeros(len(self.values)))

    @cached_property
    def _lines(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the bins of all columns in a row, the score at each one's start and its rise; and
        where each column's first bin is."""
        counts = self._bins.counts
        starts, rises = [own[:-1] for own in self.scores], list(map(np.diff, self.scores))
        return np.concatenate(starts), np.concatenate(rises), counts.cumsum() - counts

    def scale(self, ops: Ops[Array], numbers: Array) -> Array:
        starts, rises, first_bins = map(ops.constant, self._lines)
        bins, fractions = self._bins.locate(ops, numbers, extrapolate=False)
        places = ops.reshape(bins + first_bins, -1)
        scores = ops.take(starts, places) + ops.take(rises, places) * ops.reshape(fractions, -1)
        scores = ops.reshape(scores, -1, len(self.values))
        return ops.xp.where(ops.xp.isnan(numbers), numbers, scores)

    def extended(self, sample: np.ndarray, has_moved: np.ndarray) -> Self:
        values, scores = list(self.values), list(self.scores)
        for i in np.flatnonzero(has_moved):
            values[i], scores[i] = _knots(sample[:, i])
        return type(self)(values, scores)
