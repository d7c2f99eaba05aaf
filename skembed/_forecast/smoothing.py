"""The lasting level of series that are sampled on an even grid.

A series is taken to be a random walk with drift, which is its level, plus seasons, the effects of
other columns, transient swings and noise. Their sizes are those of the highest likelihood, and the
level is its posterior mean: a structural time series model, solved as a Gaussian process.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import i0e


class Variances(NamedTuple):
    """The variance of each component of a series, relative to the noise in one cell."""

    walk: float = 0.25
    season: float = 10
    effects: float = 10
    short_transients: float = 1
    long_transients: float = 0


_CHOICES = {
    "walk": (0, 0.001, 0.004, 0.015, 0.06, 0.25, 1, 4, 16, 250),
    "season": (0, 1, 4, 16, 64, 250, 4000),
    "effects": (0, 1, 4, 16, 64, 250, 4000),
    "short_transients": (0, 0.5, 2, 8),
    "long_transients": (0, 1, 4, 16),
}
_VAGUE = 1e6
# In nats.
_TRANSIENT_COST = 2
# Transients fade over so many cells, and a season changes its shape over so many cycles.
_SHORT_CELLS, _LONG_CELLS, _SEASON_CYCLES = 2, 10, 40
# The variances are chosen on this many series at most.
_N_LONGEST = 8
# Added before the logarithm, as a share of the series' mean, so that zeros do no harm.
_FLOOR = 0.1


class Smoothing(NamedTuple):
    sizes: Variances
    # Whether the parts multiply, so that it is the logarithms that are smoothed.
    is_multiplied: bool


def _means(values: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(values)).sum(axis=1, keepdims=True)
    return np.asarray(np.nansum(values, axis=1, keepdims=True) / np.maximum(counts, 1))


def _origin(values: np.ndarray, zero: float) -> np.ndarray:
    """For each series, the point from which its logarithm is taken."""
    sizes = _means(np.maximum(values - zero, 0))
    return np.asarray(zero - _FLOOR * np.maximum(sizes, 1e-6 * sizes.mean() + 1e-300))


class Smoother:
    """Finds the level of series of ``len(noise)`` cells, with
    seasons whose ``periods`` are counted in cells.

    ``regressors`` is (n_series, n_cells, n_regressors), and is zero on average over the cells.
    """

    def __init__(self, noise: np.ndarray, periods: Sequence[float], regressors: np.ndarray) -> None:
        cells = np.arange(len(noise))
        lags, position = np.abs(cells[:, None] - cells), cells - cells.mean()
        self._noise = np.diag(noise)
        self._walk = np.minimum(cells[:, None], cells) + np.outer(position, position)
        self._short, self._long = np.exp(-lags / _SHORT_CELLS), np.exp(-lags / _LONG_CELLS)
        self._season = np.zeros(lags.shape)
        for period in periods:
            distance = np.sin(np.pi * lags / period) ** 2
            # A smooth swing, and sharp features such as holidays, each less its mean.
            for size, k in ((1, 3), (0.3, 300)):
                shape = np.exp(-k * distance) - i0e(k / 2)
                self._season += size * shape * np.exp(-lags / (_SEASON_CYCLES * period))
        size = np.sqrt(np.square(regressors).sum(axis=2).mean(axis=1))[:, None, None]
        self._regressors = regressors / np.maximum(size, 1e-9)

    @staticmethod
    def _longest(values: np.ndarray) -> np.ndarray:
        """The series with the most values."""
        counts = (~np.isnan(values)).sum(axis=1)
        longest = np.argsort(-counts, kind="stable")[:_N_LONGEST]
        return longest[counts[longest] > 1]

    def _solved(
        self, centred: np.ndarray, among: np.ndarray, sizes: Variances
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, float]]:
        """For each set of series that share a covariance: their positions, the cells that they
        fill, their values times its inverse, and half of its log determinant."""
        shared = _VAGUE + self._noise + sizes.walk * self._walk + sizes.season * self._season
        shared += sizes.short_transients * self._short + sizes.long_transients * self._long
        is_alone = bool(sizes.effects and self._regressors.shape[2])
        sets: dict[object, list[int]] = {}
        for i in among:
            sets.setdefault(i if is_alone else np.isnan(centred[i]).tobytes(), []).append(i)
        for series in sets.values():
            if len(cells := np.flatnonzero(~np.isnan(centred[series[0]]))):
                own = self._regressors[series[0], cells]
                covariance = shared[cells][:, cells] + sizes.effects * own @ own.T
                factor = cho_factor(covariance, overwrite_a=True, check_finite=False)
                weights = cho_solve(factor, centred[series][:, cells].T, check_finite=False)
                yield np.array(series), cells, weights.T, np.log(np.diag(factor[0])).sum()

    def _best_sizes(self, values: np.ndarray) -> tuple[Variances, float]:
        """The most likely variances for the longest series, and that log likelihood."""
        centred, longest = values - _means(values), self._longest(values)

        @cache
        def log_likelihood(sizes: Variances) -> float:
            """The log likelihood, with each series' noise variance at its own best value."""
            total = 0.0
            for series, cells, weights, half_log_det in self._solved(centred, longest, sizes):
                squares = np.maximum((centred[series][:, cells] * weights).sum(axis=1), 1e-24)
                total -= (len(cells) - 1) / 2 * np.log(squares).sum() + len(series) * half_log_det
            return total

        def merit(sizes: Variances) -> float:
            # A step that has lasted is about as likely a long transient. A transient must earn its
            # place.
            return log_likelihood(sizes) - _TRANSIENT_COST * bool(sizes.long_transients)

        unused = {"season": not self._season.any(), "effects": not self._regressors.any()}
        start = Variances()._replace(**{name: 0 for name in unused if unused[name]})

        def climb(best: Variances) -> Variances:
            earlier = None
            while best != earlier:
                earlier = best
                for name, choices in _CHOICES.items():
                    if not unused.get(name):
                        tried = (best._replace(**{name: size}) for size in choices)
                        best = max([best, *tried], key=merit)
            return best

        best = climb(start)
        if best.long_transients:
            best = max(best, climb(best._replace(walk=4, long_transients=0)), key=merit)
        return best, log_likelihood(best)

    def most_likely(self, values: np.ndarray, zero: float) -> Smoothing:
        """The smoothing under which the series are most likely.

        ``values`` has a row for each series, with NaN in its empty cells. Their parts can
        multiply only if none lies below ``zero``."""
        sizes, log_likelihood = self._best_sizes(values)
        if np.nanmin(values) >= zero - 1e-9:
            logs = np.log(np.maximum(values, zero) - _origin(values, zero))
            log_sizes, of_logs = self._best_sizes(logs)
            longest = logs[self._longest(values)]
            jacobian = np.nansum(longest) - _means(longest).sum()
            if of_logs - jacobian > log_likelihood:
                return Smoothing(log_sizes, is_multiplied=True)
        return Smoothing(sizes, is_multiplied=False)

    def smooth(self, values: np.ndarray, zero: float, smoothing: Smoothing) -> np.ndarray:
        """The level of each series, in the shape of ``values``."""
        if not (smoothing.is_multiplied and np.isfinite(zero)):
            return self._levels(values, smoothing.sizes)
        origin = _origin(values, zero)
        logs = np.log(np.maximum(values, zero) - origin)
        return np.asarray(np.exp(self._levels(logs, smoothing.sizes)) + origin)

    def _levels(self, values: np.ndarray, sizes: Variances) -> np.ndarray:
        means, levels = _means(values), np.zeros(values.shape)
        covariance = _VAGUE + sizes.walk * self._walk
        for series, cells, weights, _ in self._solved(
            values - means, np.arange(len(values)), sizes
        ):
            # Beyond its own first and last cells, a series holds its level.
            held = np.arange(values.shape[1]).clip(cells[0], cells[-1])
            levels[series] = weights @ covariance[cells][:, held]
        return np.asarray(levels + means)
