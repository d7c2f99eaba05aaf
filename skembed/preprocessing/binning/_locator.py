"""Which bin a value is in, and how far along it."""

import math
from collections.abc import Sequence

import numpy as np

from ..._utils.ops import Array, Ops
from ..._utils.optional import kernels_for

# An extrapolated ramp stops here, so that float32 arithmetic on it stays finite.
_RAMP_LIMIT = 1e15
_CELLS_PER_BIN = 16
_LARGEST = np.finfo(np.float64).max


def count_bins(edges: Sequence[np.ndarray]) -> np.ndarray:
    """A constant column, which has one edge, counts as one bin."""
    return np.array([max(len(column) - 1, 1) for column in edges], dtype=np.int64)


def fraction_range(extrapolate: bool) -> tuple[float, float]:
    return (-_RAMP_LIMIT, _RAMP_LIMIT) if extrapolate else (0.0, 1.0)


def halving(edges: Sequence[np.ndarray]) -> np.ndarray:
    """A factor for each column: 0.5 where the edges are so large that their distance could
    overflow."""
    return np.array([0.5 if np.abs(column).max() > 1e307 else 1.0 for column in edges])


def padded_edges(edges: Sequence[np.ndarray]) -> np.ndarray:
    """A row for each column, filled up with infinity."""
    padded = np.full((len(edges), count_bins(edges).max(initial=1) + 1), math.inf)
    for row, column in zip(padded, edges, strict=True):
        row[: len(column)] = column
    return padded


def locate(ops: Ops[Array], numbers: Array, edges: Array, last_bin: Array) -> tuple[Array, Array]:
    """The bin of each of (n_rows, n_columns) among padded edges, and its unclipped fraction."""
    values = ops.contiguous(ops.permute(numbers, 1, 0))
    bins = ops.clip(ops.count_at_most(edges, values) - 1, 0, edges.shape[1])
    bins = ops.xp.minimum(bins, last_bin[:, None])
    left, right = ops.take_along_rows(edges, bins), ops.take_along_rows(edges, bins + 1)
    return ops.permute(bins, 1, 0), ops.permute((values - left) / (right - left), 1, 0)


class BinLocator:
    """NumPy's kernel for ``locate``: lookup tables over the edges of all columns.

    An even grid over each column gives the lowest bin that a value can be in, and a short
    binary search finishes the job; on most data that is a single comparison.
    """

    def __init__(self, edges: Sequence[np.ndarray], medians: np.ndarray) -> None:
        n_bins = count_bins(edges)
        self._medians = medians
        self._constant = np.flatnonzero([len(column) < 2 for column in edges])
        halves = halving(edges)
        self._halves = halves if (halves < 1).any() else None

        # Each column has a run of slots, one a bin, then enough spare ones to end any search.
        sizes = n_bins + n_bins.max()
        self._first_slots = np.cumsum(sizes) - sizes
        self._lefts, widths = np.full((2, sizes.sum()), np.inf)
        self._n_cells = _CELLS_PER_BIN * int(n_bins.max())
        self._first_cells = np.arange(len(edges)) * (self._n_cells + 1)
        self._origins, self._densities = np.zeros(len(edges)), np.ones(len(edges))
        lowest_bins, most_edges_in_a_cell = [], 0
        for j, start in enumerate(self._first_slots):
            column, inner = edges[j] * halves[j], edges[j][1:-1] * halves[j]
            self._lefts[start : start + n_bins[j]] = column[: n_bins[j]]
            widths[start : start + len(column) - 1] = np.diff(column)
            if len(inner) > 1:
                with np.errstate(over="ignore", divide="ignore"):
                    density = self._n_cells / (inner[-1] - inner[0])
                self._origins[j], self._densities[j] = inner[0], min(density, _LARGEST)
            counts = np.bincount(self._cells(inner, j), minlength=self._n_cells + 1)
            lowest_bins.append(np.cumsum(counts) - counts)
            most_edges_in_a_cell = max(most_edges_in_a_cell, int(counts.max()))
        # In as few bytes as will do, so that the table stays in the cache.
        self._lowest_bins = np.concatenate(lowest_bins).astype(np.min_scalar_type(n_bins.max()))
        self._depth = most_edges_in_a_cell.bit_length()
        self._widths = np.maximum(widths, 5e-324)

    def _cells(self, values: np.ndarray, columns: int | slice) -> np.ndarray:
        """The grid cell of each value. It never falls as the value grows, even with rounding, which
        is all that the search needs."""
        with np.errstate(over="ignore"):
            cells = values - self._origins[columns]
            cells *= self._densities[columns]
        return np.asarray(cells.clip(0, self._n_cells, out=cells), dtype=np.intp)

    def locate(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bin numbers and unclipped fractions for a block; a gap is located at the median."""
        missing = np.isnan(numbers)
        values = np.where(missing, self._medians, numbers) if missing.any() else numbers
        values = np.ascontiguousarray(values if self._halves is None else values * self._halves)
        if kernels := kernels_for(values.size):
            bins, fractions = kernels.locate(
                values, self._origins, self._densities,
                self._lowest_bins.reshape(len(self._origins), -1), self._first_slots, self._lefts,
                self._widths, self._depth,
            )  # fmt: skip
        else:
            bins, fractions = self._search(values)
        if len(self._constant):
            fractions[:, self._constant] = 0
        return bins, fractions

    def _search(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = self._cells(values, slice(None))
        cells += self._first_cells
        slots = np.add(self._lowest_bins.take(cells, mode="clip"), self._first_slots, out=cells)
        for level in reversed(range(self._depth)):
            is_beyond = values >= self._lefts[1 << level :].take(slots, mode="clip")
            slots += is_beyond << level if level else is_beyond
        with np.errstate(over="ignore", invalid="ignore"):
            fractions = values - self._lefts.take(slots, mode="clip")
            fractions /= self._widths.take(slots, mode="clip")
        slots -= self._first_slots
        return slots, fractions
