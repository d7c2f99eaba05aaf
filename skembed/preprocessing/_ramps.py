"""Writing ramps: full below a value's bin, its fraction at that bin, and empty above."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

# Copying ready-made rows beats comparing, while their table is small.
_MAX_TABLED_BINS = 256


class Run(NamedTuple):
    """Neighbouring columns with equally many ramps and nothing between them."""

    columns: slice
    outputs: slice
    n_bins: int
    # Row i is i ones, then zeros.
    steps: np.ndarray | None


def ramp_runs(starts: np.ndarray, widths: np.ndarray, dtype: Any) -> list[Run]:
    ends = starts + widths
    breaks = np.flatnonzero((np.diff(widths) != 0) | (starts[1:] != ends[:-1])) + 1
    tables = {n: np.tri(n, k=-1, dtype=dtype) for n in set(widths) if n <= _MAX_TABLED_BINS}
    return [
        Run(slice(a, b), slice(starts[a], ends[b - 1]), widths[a], tables.get(widths[a]))
        for a, b in pairwise([0, *breaks, len(starts)])
    ]


def write_ramps(
    bins: np.ndarray, fractions: np.ndarray, runs: list[Run], starts: np.ndarray, block: np.ndarray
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
