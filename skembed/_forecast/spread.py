"""The spread of the target about its level, in each series over time."""

import numpy as np

from .observations import Sums, ratio

# As a share of the series' mean, so that a level of zero leaves some spread.
_LEAST_HEIGHT = 0.03
# Of the target's standard deviation: about what float32 resolves.
_LEAST_SPREAD = 1e-7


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
    usual, own = _pooled(logs, log_sizes, np.maximum(sums.counts - 1, 1e-6), power)
    if len(level) > 1:
        # Series 0 stands for any new series, whose level is not known to be the pool's.
        own[0] = usual[0]
    first, second = (np.maximum(np.exp(x)[:, None] * shape, _LEAST_SPREAD) for x in (usual, own))
    return first, second


def _pooled(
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
