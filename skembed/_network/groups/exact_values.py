"""Finds the numbers that get an exact-value embedding: those whose exact value says more than its
size does, as a tax bracket's or a tariff's."""

import numpy as np

_MIN_COUNT, _MIN_VALUES, _MAX_VALUES = 5, 10, 1000
# The mean squared z-score of a value's target against its neighbours'. A smooth curve gives 1.
_MIN_ROUGHNESS = 3
# So that a few jumps, which bins can follow, do not decide.
_MAX_SQUARED_SCORE = 16


def find_exact_values(column: np.ndarray, target: np.ndarray, n_resolved: int) -> np.ndarray | None:
    """The column's recurring values, if the ``target`` of shape (n_rows, k) jumps between them.

    A column of at most ``n_resolved`` values needs none, since its bins tell them apart.
    """
    is_present = ~np.isnan(column)
    values, codes, counts = np.unique(column[is_present], return_inverse=True, return_counts=True)
    is_frequent = counts >= _MIN_COUNT
    if len(values) <= n_resolved or is_frequent.sum() < _MIN_VALUES:
        return None
    target = target[is_present]
    means = np.transpose([np.bincount(codes, y) / counts for y in target.T])
    scatter = np.bincount(codes, ((target - means[codes]) ** 2).sum(axis=1))
    means, scatter, n = means[is_frequent], scatter[is_frequent], counts[is_frequent]
    bends = ((means[1:-1] - (means[:-2] + means[2:]) / 2) ** 2).sum(axis=1)
    # The variance among each three neighbours, drawn a little towards that of all rows.
    pooled = np.convolve(scatter, np.ones(3), "valid") + _MIN_COUNT * target.var(axis=0).sum()
    variances = pooled / (np.convolve(n - 1, np.ones(3), "valid") + _MIN_COUNT)
    expected = np.maximum(variances * np.convolve(1 / n, [0.25, 1, 0.25], "valid"), 1e-300)
    if np.minimum(bends / expected, _MAX_SQUARED_SCORE).mean() < _MIN_ROUGHNESS:
        return None
    commonest = np.argsort(-counts, kind="stable")[:_MAX_VALUES]
    return values[np.sort(commonest[counts[commonest] > 1])]
