"""Lets held-out rows choose the level: whether there is one, its keys, and its shrinkage.

A candidate is scored by the squared error of its level plus a linear model of the other columns.
Two kinds of row are held out, for the two uses of a model: each row once at random within its
series, and then the latest rows, which are forecast from a few points in time.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._data.dataset import Dataset
from .._forecast.curves import Curves, Panel, Shrinkage
from .._forecast.observations import ObservationReader, Observations, Sums
from .._forecast.panel import Grid
from .._forecast.smoothing import Smoothing
from .._utils.ridge import ridge

_N_FOLDS = 3
# As shares of the rows. With a single forecast, one turn of the target would decide everything.
_FORECAST_STARTS = (0.85, 0.9, 0.95)
# A share of the loss that is too small to matter, however sure it is.
_NEGLIGIBLE = 0.002
_OFFSET_ROWS = (0, 0.3, 1, 3, 10, 30)
# The first stands unless another is clearly better, since a few large series make the scores noisy.
_SHAPE_ROWS = (5, 20, 1, 80, math.inf)
# The candidates are compared on a coarser grid, which is far quicker to smooth.
COARSE_CELLS = 48


class Candidate(NamedTuple):
    # None stands for no level.
    grid: Grid | None
    shrinkage: Shrinkage
    # The weighted squared error of each held-out row.
    losses: np.ndarray


def _splits(rows: Observations, seed: int) -> list[tuple[Observations, Observations]]:
    """Pairs of rows to fit and rows to score."""
    folds = np.random.default_rng(seed).permutation(len(rows)) % _N_FOLDS
    masks = [(folds != k, folds == k) for k in range(_N_FOLDS)]
    for start, stop in pairwise(np.quantile(rows.cells, [*_FORECAST_STARTS, 1], method="lower")):
        masks.append((rows.cells <= start, (rows.cells > start) & (rows.cells <= stop)))
    if not any(held.any() for _, held in masks[_N_FOLDS:]):
        # The last time has more than that share of the rows.
        masks.append((rows.cells < rows.cells.max(), rows.cells == rows.cells.max()))
    return [(rows[fit], rows[held]) for fit, held in masks if fit.any() and held.any()]


def _held_losses(training: Observations, held: Observations, curves: Curves) -> np.ndarray:
    units, design = training.look_up(curves.spread), training.design
    errors = (training.values - training.look_up(curves.level)) / units
    weights = training.weights * units.mean(axis=1)
    centre, mean = (np.average(x, axis=0, weights=weights) for x in (design, errors))
    outputs = mean + (held.design - centre) @ ridge(design - centre, errors - mean, weights)
    predictions = held.look_up(curves.level) + held.look_up(curves.spread) * outputs
    return np.asarray(held.weights * np.square(held.values - predictions).sum(axis=1))


def _scorer(
    rows: Observations,
    splits: Sequence[tuple[Observations, Observations]],
    grid: Grid,
    zeros: list[float],
) -> Callable[[Shrinkage], np.ndarray]:
    """The function that gives the held-out losses of a shrinkage."""
    smoothings: dict[tuple[str, int], Smoothing] = {}
    # The few sizes of the smoothing come from all rows, since a split's can be far off by chance.
    Panel(grid, Sums.of(rows, grid), rows, zeros, smoothings).curves(Shrinkage(shape_rows=1))
    panels = [Panel(grid, Sums.of(fit, grid), fit, zeros, smoothings) for fit, _ in splits]

    @cache
    def losses(shrinkage: Shrinkage) -> np.ndarray:
        pairs = zip(splits, panels, strict=True)
        return np.concatenate([_held_losses(*s, panel.curves(shrinkage)) for s, panel in pairs])

    return losses


def _simplest(candidates: Sequence[Candidate]) -> Candidate:
    """The first whose loss is within one standard error of the lowest, or negligibly higher."""
    least = min((c.losses for c in candidates), key=np.sum)
    excesses = ((c, c.losses - least) for c in candidates)
    floor = _NEGLIGIBLE * least.mean()
    return next(c for c, x in excesses if not x.mean() > max(x.std() / math.sqrt(len(x)), floor))


def _best_shrinkage(grid: Grid, losses: Callable[[Shrinkage], np.ndarray]) -> Candidate:
    def simplest(tried: Sequence[Shrinkage]) -> Candidate:
        return _simplest([Candidate(grid, s, losses(s)) for s in tried])

    def lowest(tried: Sequence[Shrinkage]) -> Shrinkage:
        return min(tried, key=lambda s: losses(s).sum())

    best = Shrinkage()
    if grid.series is None:
        return simplest([best])
    best = simplest([best._replace(shape_rows=n) for n in _SHAPE_ROWS]).shrinkage
    best = lowest([best._replace(offset_rows=n) for n in _OFFSET_ROWS])
    net_of_columns = lowest(
        [Shrinkage(n, best.shape_rows, excludes_column_effects=True) for n in _OFFSET_ROWS]
    )
    return simplest([net_of_columns, best])


def choose_level(
    grids: Sequence[Grid], observer: ObservationReader, data: Dataset, seed: int
) -> tuple[Grid, Shrinkage] | None:
    """The best of ``grids``, which go from simple to complex, or None for no level.

    No level is a candidate only beside a grid without keys, which must then come first.
    """
    candidates, zeros = [], observer.task.level_zeros()
    for grid in grids:
        rows = observer.sample(grid, data)
        if len(np.unique(rows.cells)) < 2:
            return (grid, Shrinkage()) if grid.series and len(rows) else None
        splits = _splits(rows, seed)
        if grid.series is None:
            shape = 1, grid.n_cells, len(zeros)
            flat = Curves(np.zeros(shape), np.ones(shape))
            losses = np.concatenate([_held_losses(*split, flat) for split in splits])
            candidates.append(Candidate(None, Shrinkage(), losses))
        candidates.append(_best_shrinkage(grid, _scorer(rows, splits, grid, zeros)))
    chosen = _simplest(candidates)
    return None if chosen.grid is None else (chosen.grid, chosen.shrinkage)
