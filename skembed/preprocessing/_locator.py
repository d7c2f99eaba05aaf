"""Which bin a value is in, and how far along it."""

import numpy as np

# An extrapolated ramp stops here, so that float32 arithmetic on it stays finite.
_RAMP_LIMIT = 1e15


class BinLocator:
    """Lookup tables over the edges of all columns, so that one pass serves a whole block."""

    def __init__(self, edges: list[np.ndarray], medians: np.ndarray, extrapolate: bool) -> None:
        self.n_bins = np.array([max(len(column) - 1, 1) for column in edges])
        self._depth = int(self.n_bins.max() - 1).bit_length()
        shape = (len(edges), 2**self._depth)
        self._starts = np.arange(len(edges)) * shape[1]
        self._medians = medians
        self._range = (-_RAMP_LIMIT, _RAMP_LIMIT) if extrapolate else (0.0, 1.0)
        # Halved, two finite numbers cannot be an infinite distance apart.
        halves = np.array([0.5 if np.abs(column).max() > 1e307 else 1.0 for column in edges])
        self._halves = halves if (halves < 1).any() else None
        lefts, widths = np.full(shape, np.inf), np.full(shape, np.inf)
        for j, column in enumerate(edges):
            lefts[j, : self.n_bins[j]] = column[: self.n_bins[j]] * halves[j]
            widths[j, : len(column) - 1] = np.diff(column * halves[j])
        self._lefts, self._widths = lefts.ravel(), np.maximum(widths.ravel(), 5e-324)
        self._constant = np.flatnonzero([len(column) < 2 for column in edges])

    def locate(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bin numbers and float64 fractions for a block; a gap is located at the median."""
        missing = np.isnan(numbers)
        values = np.where(missing, self._medians, numbers) if missing.any() else numbers
        if self._halves is not None:
            values = values * self._halves
        values = np.ascontiguousarray(values)
        # A binary search without branches: every cell takes each step at once.
        slots = np.empty(values.shape, dtype=np.intp)
        slots[:] = self._starts
        for level in reversed(range(self._depth)):
            step = 1 << level
            slots += (values >= self._lefts[step:].take(slots, mode="clip")) * step
        with np.errstate(over="ignore", invalid="ignore"):
            fractions = values - self._lefts.take(slots, mode="clip")
            fractions /= self._widths.take(slots, mode="clip")
        if len(self._constant):
            fractions[:, self._constant] = 0
        slots -= self._starts
        return slots, fractions.clip(*self._range, out=fractions)
