"""Ramps: full below a value's bin, its fraction at that bin, and empty above."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.parallel import map_blocks
from ..._utils.summaries import between
from ._bins import Bins

# Copying ready-made rows beats comparing, while their table is small.
_MAX_TABLED_BINS = 256


class _Run(NamedTuple):
    """Neighbouring columns with equally many ramps and nothing between them."""

    columns: slice
    outputs: slice
    n_bins: int
    # Row i is i ones, then zeros.
    steps: np.ndarray | None


def _ramp_runs(starts: np.ndarray, widths: np.ndarray, dtype: DTypeLike) -> list[_Run]:
    ends = starts + widths
    breaks = np.flatnonzero((np.diff(widths) != 0) | (starts[1:] != ends[:-1])) + 1
    tables = {n: np.tri(n, k=-1, dtype=dtype) for n in set(widths) if n <= _MAX_TABLED_BINS}
    return [
        _Run(slice(a, b), slice(starts[a], ends[b - 1]), widths[a], tables.get(widths[a]))
        for a, b in pairwise([0, *breaks, len(starts)])
    ]


def _write_ramps(
    bins: np.ndarray, fractions: np.ndarray, runs: list[_Run], starts: np.ndarray, block: np.ndarray
) -> None:
    """Fill the C-contiguous ``block``, in which each column's ramps begin at its start."""
    for run in runs:
        ramps = block[:, run.outputs].reshape(len(block), -1, run.n_bins)
        if run.steps is None:
            ramps[:] = bins[:, run.columns, None] > np.arange(run.n_bins)
        elif ramps.flags.c_contiguous:
            run.steps.take(bins[:, run.columns], axis=0, out=ramps, mode="clip")
        else:
            ramps[:] = run.steps.take(bins[:, run.columns], axis=0, mode="clip")
    cells = bins + starts
    cells += np.arange(0, block.size, block.shape[1])[:, None]
    block.reshape(-1)[cells.reshape(-1)] = fractions.astype(block.dtype).reshape(-1)


class RampLayout:
    """Where each column goes in the binner's output: its ramps or its bin's number, then an
    indicator of gaps if the column is ``flagged``."""

    def __init__(self, bins: Bins, flagged: list[int], is_ordinal: bool) -> None:
        self.bins, self.flagged, self.is_ordinal = bins, flagged, is_ordinal
        self.widths = np.ones_like(bins.counts) if is_ordinal else bins.counts
        self._with_flags = self.widths.copy()
        self._with_flags[flagged] += 1
        self.starts = np.cumsum(self._with_flags) - self._with_flags
        self.width = int(self._with_flags.sum())
        self._flags = (self.starts + self.widths)[flagged]
        self._runs: dict[np.dtype, list[_Run]] = {}

    def encode(self, ops: Ops[Array], numbers: Array, extrapolate: bool, dtype: DTypeLike) -> Array:
        """The outputs for a block of numbers."""
        column_of = np.repeat(np.arange(len(self.widths)), self._with_flags)

        def by_output(by_column: Array) -> Array:
            return ops.take(ops.cast(by_column, dtype), ops.constant(column_of), axis=1)

        bins, fractions = map(by_output, self.bins.locate(ops, numbers, extrapolate))
        missing = by_output(ops.xp.isnan(numbers))
        values = bins
        if not self.is_ordinal:
            steps = ops.constant((np.arange(self.width) - self.starts[column_of]).astype(dtype))
            values = ops.xp.where(bins == steps, fractions, ops.cast(bins > steps, dtype))
        is_flag = np.isin(np.arange(self.width), self._flags)
        return ops.xp.where(ops.constant(is_flag), missing, values)

    def write(self, numbers: np.ndarray, extrapolate: bool, output: np.ndarray) -> None:
        """Write the result of ``encode`` into ``output``, by a quicker path for NumPy."""
        if output.dtype not in self._runs:
            self._runs[output.dtype] = _ramp_runs(self.starts, self.widths, output.dtype)

        def write_block(rows: slice) -> None:
            bins, fractions = self.bins.locate(NUMPY, numbers[rows], extrapolate)
            block = output[rows]
            if self.is_ordinal:
                block[:, self.starts] = bins
            else:
                _write_ramps(bins, fractions, self._runs[output.dtype], self.starts, block)
            if self.flagged:
                block[:, self._flags] = np.isnan(numbers[rows, self.flagged])

        map_blocks(write_block, len(numbers), max(numbers.shape[1], self.width // 16))

    def invert(self, encoded: np.ndarray) -> np.ndarray:
        """The values that ramps stand for, or the bins' centres; NaN where flagged missing."""
        values = np.empty((len(encoded), len(self.widths)))
        for j, edges in enumerate(self.bins.edges):
            part = encoded[:, self.starts[j] : self.starts[j] + self.widths[j]]
            position = part.sum(axis=1) + (0.5 if self.is_ordinal else 0)
            last = len(edges) - 1
            bins = np.nan_to_num(position).clip(0, max(last - 1, 0)).astype(np.intp)
            # Summing again around the bin keeps the digits of a tiny fraction.
            around = (part - (np.arange(self.widths[j]) < bins[:, None])).sum(axis=1)
            fractions = 0.5 if self.is_ordinal else around
            values[:, j] = between(edges[bins], edges[np.minimum(bins + 1, last)], fractions)
        is_missing = encoded[:, self._flags] > 0.5
        values[:, self.flagged] = np.where(is_missing, np.nan, values[:, self.flagged])
        return values

    def names(self, inputs: list[str]) -> list[str]:
        names = []
        for j, (name, width) in enumerate(zip(inputs, self.widths, strict=True)):
            names += [name] if self.is_ordinal else [f"{name}_bin{t}" for t in range(width)]
            names += [f"{name}_missing"] * (j in self.flagged)
        return names


def carried_steps(steps: np.ndarray, edges: np.ndarray, new_edges: np.ndarray) -> np.ndarray:
    """Move weights of shape (n_bins, d) from ramps on ``edges`` to ramps on ``new_edges``, so that
    they draw the same curves."""
    heights = np.pad(np.cumsum(steps[: len(edges) - 1], axis=0), [(1, 0), (0, 0)])
    curves = np.transpose([np.interp(new_edges, edges, height) for height in heights.T])
    return np.diff(curves, axis=0).astype(np.float32)
