"""Estimates the level of each series over time, from the sums of its rows.

All series together give the pooled level. A series lies at an offset from it, and may have a shape
of its own. The fewer rows it has, the further both are drawn towards the pooled level.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._utils.ridge import ridge
from .observations import Observations, Sums, ratio
from .panel import Grid
from .smoothing import Smoother, Smoothing

_N_ALTERNATIONS = 10
# It takes so many series to learn how their levels follow from their columns.
_MIN_REGRESSED_SERIES = 30

# As a share of the series' mean, so that a level of zero leaves some spread.
_LEAST_HEIGHT = 0.03
# Of the target's standard deviation: about what float32 resolves.
_LEAST_SPREAD = 1e-7


class Shrinkage(NamedTuple):
    """How far series are drawn towards the pooled level."""

    # A series with this many rows keeps half of its offset.
    offset_rows: float = 0
    # One with this many rows keeps half of its own shape.
    shape_rows: float = math.inf
    # Whether to take out of each series' offset what its other columns explain, such as a shop's
    # area. The network then learns that part, and can apply it to a new series.
    excludes_column_effects: bool = False


class Curves(NamedTuple):
    """The level and the spread of the target over time, each of shape (n_series, n_cells,
    n_outputs). Series 0 is the pool of all series."""

    level: np.ndarray
    spread: np.ndarray


@dataclass(frozen=True)
class Panel:
    """One set of rows on a grid, from which curves of any shrinkage can be estimated."""

    grid: Grid
    sums: Sums
    sample: Observations
    # For each output, the value that stands for a target of 0.
    zeros: list[float]
    # Filled as the curves are smoothed. Panels of similar rows share it, since the search is slow.
    smoothings: dict[tuple[str, int], Smoothing] = field(default_factory=dict)

    @cached_property
    def _zeros(self) -> list[float]:
        """For each output, the value that stands for a target of 0; or infinity, unless the target
        stays at or above 0."""
        means = ratio(self.sums.values, self.sums.weights)
        return [
            zero if np.nanmin(own) >= zero - 1e-9 and np.nanmax(own) > zero + 1e-9 else math.inf
            for own, zero in zip(means, self.zeros, strict=True)
        ]

    def _smoothed(
        self, part: str, weights: np.ndarray, totals: np.ndarray, regressors: np.ndarray
    ) -> np.ndarray:
        """Levels of shape (n_series, n_cells, n_outputs), from sums by series and cell."""
        overall = ratio(regressors.sum(axis=2), weights.sum(axis=1))[..., None]
        centred = np.nan_to_num(ratio(regressors, weights) - overall).transpose(1, 2, 0)
        # Series whose cells are equally noisy can share one factorisation.
        noise = ratio(weights.mean(), weights[0], 1) if part == "pool" else np.ones(len(weights.T))
        smoother, levels = Smoother(noise, self.grid.periods, centred), []
        for k, (means, zero) in enumerate(zip(ratio(totals, weights), self._zeros, strict=True)):
            if (part, k) not in self.smoothings:
                self.smoothings[part, k] = smoother.most_likely(means, zero)
            levels.append(smoother.smooth(means, zero, self.smoothings[part, k]))
        return np.stack(levels, axis=-1)

    def _offsets_from(self, pooled: np.ndarray) -> np.ndarray:
        """Each series' mean distance from ``pooled`` (n_cells, n_outputs)."""
        weights = self.sums.weights
        totals = self.sums.values.sum(axis=2).T - weights @ pooled
        return ratio(totals, weights.sum(axis=1, keepdims=True), 0)

    @cached_property
    def _pooled(self) -> np.ndarray:
        """The pooled level. It is net of the series' offsets, so it does not jump when one joins
        or leaves."""
        weights, by_cell = self.sums.weights, self.sums.weights.sum(axis=0)
        totals = plain = self.sums.values.sum(axis=1).T
        means = np.zeros(plain.shape) + plain.sum(axis=0) / by_cell.sum()
        for _ in range(_N_ALTERNATIONS if self.grid.series else 0):
            totals = plain - weights.T @ self._offsets_from(means)
            means = ratio(totals, by_cell[:, None], 0)
        cell_weights = self.sums.by_cell[:, None]
        return self._smoothed("pool", by_cell[None], totals.T[:, None], cell_weights)[0]

    @cached_property
    def _own(self) -> np.ndarray:
        """Each series' level from its own rows alone."""
        return self._smoothed("series", self.sums.weights, self.sums.values, self.sums.by_both)

    def _spreads(self, level: np.ndarray) -> list[np.ndarray]:
        """The usual spread, and each series' own."""
        each = []
        for k, zero in enumerate(self._zeros):
            found = self.smoothings.get(("series", k)) or self.smoothings["pool", k]
            each.append(
                spreads(level[..., k], self.sums, k, zero, is_multiplied=found.is_multiplied)
            )
        return [np.stack(kind, axis=-1) for kind in zip(*each, strict=True)]

    @cached_property
    def _series_means(self) -> np.ndarray:
        """Each series' mean row of the design, less the mean of all rows."""
        totals, weights = self.sums.by_series.T, self.sums.weights.sum(axis=1, keepdims=True)
        return ratio(totals - weights * totals.sum(axis=0) / weights.sum(), weights, 0)

    def _slopes(self, level: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """The design's effects within a series, in units of its spread."""
        rows = self.sample
        design, units = rows.design - self._series_means[rows.series], rows.look_up(spread)
        design -= np.average(design, axis=0, weights=rows.weights)
        errors = (rows.values - rows.look_up(level)) / units
        return ridge(design, errors, rows.weights * units.mean(axis=1))

    def curves(self, shrinkage: Shrinkage) -> Curves:
        level = self._by_series(shrinkage) if self.grid.series else self._pooled[None]
        return Curves(level, self._spreads(level)[1])

    def _by_series(self, shrinkage: Shrinkage) -> np.ndarray:
        counts, offsets = self.sums.counts[:, None, None], self._offsets_from(self._pooled)
        level = self._pooled + offsets[:, None]
        # Squared, so a long series keeps all of its shape, however small it is beside the pool.
        own_share = counts**2 / (counts**2 + shrinkage.shape_rows**2)
        if own_share.any():
            level += own_share * (self._own - level)

        # Take out what the series' columns explain, such as a shop's being always on promotion.
        # Smoothing has taken the seasons out of a series' own shape already.
        usual = self._spreads(level)[0]
        slopes, n = self._slopes(level, usual), len(self.sums.by_cell)
        effects = self._series_means[:, :n] @ slopes[:n]
        seasons = self._series_means[:, n:] @ slopes[n:]
        level -= usual * (effects[:, None] + (1 - own_share) * seasons[:, None])
        offsets = offsets - usual.mean(axis=1) * (effects + seasons)

        explained = np.zeros(offsets.shape)
        is_seen = counts[:, 0, 0] > 0
        if shrinkage.excludes_column_effects and is_seen.sum() >= _MIN_REGRESSED_SERIES:
            means = self._series_means[:, :n]
            explained = means @ ridge(means[is_seen], offsets[is_seen], counts[is_seen, 0, 0])
        kept = ratio(counts, counts + shrinkage.offset_rows, 0)
        level -= explained[:, None] + (1 - kept) * (offsets - explained)[:, None]
        level[0] = self._pooled
        return level


def _elasticity(height: np.ndarray, variance: np.ndarray, expected: float) -> float:
    """The power of the level, from 0 to 1, that the spread within each series follows."""
    is_seen = variance > 0

    def centred(logs: np.ndarray) -> np.ndarray:
        means = ratio((logs * is_seen).sum(axis=1), is_seen.sum(axis=1))
        return (logs - means[:, None])[is_seen]

    x, y = centred(np.log(height)), centred(np.log(np.where(is_seen, variance, 1)) / 2)
    # Where the level varies too little to tell, it is the expected power, give or take 0.4.
    unexplained = y @ y - (x @ y) ** 2 / max(x @ x, 1e-12)
    doubt = max(unexplained / max(len(y), 1), 1e-12) / 0.4**2
    return float(np.clip((x @ y + doubt * expected) / (x @ x + doubt), 0, 1))


def spreads(
    level: np.ndarray, sums: Sums, output: int, zero: float, *, is_multiplied: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The spread that is usual for a series of its size, and each series' own estimate.

    Both have the shape of ``level``. If ``zero`` is finite, no value lies below it, and the spread
    may grow with the height of the level above it.
    """
    weight, total, squares = sums.weights, sums.values[output], sums.squares[output]
    errors = np.maximum(squares - 2 * level * total + level**2 * weight, 0)
    shape, log_sizes, power = np.ones(level.shape), np.zeros(len(level)), 0.0
    if np.isfinite(zero):
        above = np.maximum(level - zero, 0)
        least = 1e-6 * (total.sum() / weight.sum() - zero)
        sizes = np.fmax(ratio((above * weight).sum(axis=1), weight.sum(axis=1)), least)
        sizes = np.where(weight.any(axis=1), sizes, np.fmax(above.mean(axis=1), least))
        height = above + _LEAST_HEIGHT * sizes[:, None]
        power = _elasticity(height, ratio(errors, weight), float(is_multiplied))
        shape, log_sizes = (height / sizes[:, None]) ** power, np.log(sizes)
    variances = ratio((errors / shape**2).sum(axis=1), weight.sum(axis=1), 0)
    logs = np.log(np.maximum(variances, _LEAST_SPREAD**2)) / 2
    usual, own = _shrunk_spreads(logs, log_sizes, np.maximum(sums.counts - 1, 1e-6), power)
    if len(level) > 1:
        # Series 0 stands for any new series, whose level is not known to be the pool's.
        own[0] = usual[0]
    first, second = (np.maximum(np.exp(x)[:, None] * shape, _LEAST_SPREAD) for x in (usual, own))
    return first, second


def _shrunk_spreads(
    logs: np.ndarray, log_sizes: np.ndarray, freedom: np.ndarray, power: float
) -> tuple[np.ndarray, np.ndarray]:
    """A line through the series' log spreads against their log sizes, and those spreads drawn
    towards it as far as chance explains their distance (empirical Bayes)."""
    # A series that never varies says nothing of the others.
    shares = freedom * np.where(logs > np.log(10 * _LEAST_SPREAD), 1, 1e-12)
    shares /= shares.sum()
    x, y = log_sizes - shares @ log_sizes, logs - shares @ logs
    # Among series of about one size, the slope is the power that holds within a series.
    slope = np.clip((shares @ (x * y) + 0.01 * power) / (shares @ x**2 + 0.01), 0, 1)
    distances, chance = y - slope * x, 1 / (2 * freedom) + 3 / freedom**2
    between = max(shares @ (distances**2 - np.minimum(chance, 1)), 0)
    # A series that is over three standard errors away is unlike the others.
    between = np.maximum(between, distances**2 - 9 * chance)
    return logs - distances, logs - distances * chance / (between + chance)
