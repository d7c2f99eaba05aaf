"""Where to put the bin edges of one column."""

import heapq

import numpy as np

from ..._utils.quantiles import Sample, between, quantiles


def place_edges(sample: Sample, bins: int, strategy: str) -> np.ndarray:
    """Strictly rising edges from the minimum to the maximum; a single one if those are equal."""
    values = sample["values"]
    if len(values) < 2:
        return values.copy() if len(values) else np.zeros(1)
    if strategy == "uniform":
        inner = between(values[0], values[-1], np.arange(1, bins) / bins)
    elif strategy == "tree":
        splits = _tree_splits(sample, bins)
        inner = between(values[splits - 1], values[splits], 0.5)
    elif len(values) <= bins + 1:
        inner = values
    else:
        inner = quantiles(values, _cap_ties(sample["weights"], bins), np.arange(1, bins) / bins)
    return np.unique(np.concatenate([values[[0, -1]], inner]))


def _cap_ties(weights: np.ndarray, bins: int) -> np.ndarray:
    """Cap the weights, so that a value with many ties counts for only one bin's share of the
    total."""
    share, n_heavy = weights.sum() / bins, 0
    while n_heavy < (heavy := weights > share).sum() < bins:
        n_heavy = int(heavy.sum())
        share = weights[~heavy].sum() / (bins - n_heavy)
    return np.minimum(weights, share) if n_heavy else weights


def _tree_splits(sample: Sample, bins: int) -> np.ndarray:
    """Grow a tree best split first; return the position of the first value right of each split.

    The criterion is squared error, which on one-hot classes is the Gini impurity.
    """
    weights = np.concatenate([[0], np.cumsum(sample["weights"])])
    sums = np.pad(np.cumsum(sample["sums"], axis=0), [(1, 0), (0, 0)])
    leaves: list[tuple[float, int, int, int]] = []

    def add_leaf(start: int, stop: int) -> None:
        if stop - start < 2:
            return
        inner = slice(start + 1, stop)
        left, right = weights[inner] - weights[start], weights[stop] - weights[inner]
        gap = (sums[inner] - sums[start]) / left[:, None] - (sums[stop] - sums[inner]) / right[
            :, None
        ]
        gains = np.einsum("ij,ij->i", gap, gap) * left * right / (left + right)
        best = int(gains.argmax())
        # Targets are standardised or one-hot, so a gain this small is rounding noise.
        if gains[best] > 1e-14 * weights[-1]:
            heapq.heappush(leaves, (-gains[best], start, start + 1 + best, stop))

    add_leaf(0, len(sample["values"]))
    splits: list[int] = []
    while leaves and len(splits) < bins - 1:
        _, start, split, stop = heapq.heappop(leaves)
        splits.append(split)
        add_leaf(start, split)
        add_leaf(split, stop)
    return np.array(splits, dtype=np.intp)
