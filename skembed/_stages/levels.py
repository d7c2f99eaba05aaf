"""Chooses and fits the target's level in time, and the target's scale.

Held-out rows choose whether there is a level, its keys, and its shrinkage. A candidate is scored by
the squared error of its level plus a linear model of the other columns. Two kinds of row are held
out, for the two uses of a model: each row once, with its fold, and then the latest rows, which are
forecast from a few points in time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np

from .._columns.base import FitContext
from .._data.chunks import Chunk
from .._data.dataset import Dataset, Folds
from .._forecast.curves import Curves, Panel, Shrinkage
from .._forecast.level import Level
from .._forecast.observations import ObservationReader, Observations, Sums
from .._forecast.panel import Grid, proposed_keys, renumbered_keys, with_series
from .._forecast.smoothing import Smoothing
from .._model.model import FittedModel
from .._model.spec import ModelSpec
from .._table import CATEGORICAL, NUMERICAL, Table
from .._tasks.base import Supervised, Task
from .._utils.messages import quietly
from .._utils.ops import NUMPY
from .._utils.ridge import ridge
from .._utils.rules import ColumnList
from .chooser import choose

_N_FOLDS = 3
# As shares of the rows. With a single forecast, one turn of the target would decide everything.
_FORECAST_STARTS = (0.85, 0.9, 0.95)
_OFFSET_ROWS = (0, 0.3, 1, 3, 10, 30)
# The first stands unless another is clearly better, since a few large series make the scores noisy.
_SHAPE_ROWS = (5, 20, 1, 80, math.inf)
# The candidates are compared on a coarser grid, which is far quicker to smooth.
COARSE_CELLS = 48

MAX_OUTPUTS = 32
# In a refit, so many series must have new rows for the others to follow them.
_MIN_SERIES_TO_FOLLOW = 3
_MAX_CELLS = 256


class Candidate(NamedTuple):
    """One way to give the target a level, and how it did on the held-out rows."""

    # None stands for no level.
    grid: Grid | None
    shrinkage: Shrinkage
    # The weighted squared error of each held-out row.
    losses: np.ndarray


class _Split(NamedTuple):
    """Masks of the rows to fit and of the rows to score."""

    is_training: np.ndarray
    is_held: np.ndarray
    is_forecast: bool


def _splits(rows: Observations) -> list[_Split]:
    """Each fold in turn, and then the forecasts, from the earliest.

    A forecast is of series whose past is known, so it splits a group by time. The standard error
    still counts each group once.
    """
    folds, cells = rows.folds % _N_FOLDS, rows.cells
    splits = [_Split(folds != k, folds == k, False) for k in range(_N_FOLDS)]
    times = np.quantile(cells, [*_FORECAST_STARTS, 1], method="lower")
    # The last time may have more than the share of the rows that is forecast.
    spans = pairwise(times) if times[0] < times[-1] else [(np.unique(cells)[-2], times[-1])]
    for start, stop in spans:
        splits.append(_Split(cells <= start, (cells > start) & (cells <= stop), True))
    return [split for split in splits if split.is_training.any() and split.is_held.any()]


def _held_losses(training: Observations, held: Observations, curves: Curves) -> np.ndarray:
    """Each ``held`` row's weighted squared error, under these ``curves`` plus a linear model of the
    other columns that is fitted on the ``training`` rows."""
    units, design = training.look_up(curves.spread), training.design
    errors = (training.values - training.look_up(curves.level)) / units
    weights = training.weights * units.mean(axis=1)
    centre, mean = (np.average(x, axis=0, weights=weights) for x in (design, errors))
    outputs = mean + (held.design - centre) @ ridge(design - centre, errors - mean, weights)
    predictions = held.look_up(curves.level) + held.look_up(curves.spread) * outputs
    return np.asarray(held.weights * np.square(held.values - predictions).sum(axis=1))


def _scorer(
    rows: Observations, splits: Sequence[_Split], grid: Grid, zeros: list[float]
) -> Callable[[Shrinkage], np.ndarray]:
    """The function that gives the held-out losses of a shrinkage."""
    # Finding the smoothing is slow. So all forecasts take that of the first, which has seen none of
    # the rows that they are scored on.
    of_forecasts: dict[tuple[str, int], Smoothing] = {}
    panels, held = [], [rows[split.is_held] for split in splits]
    for is_training, _, is_forecast in splits:
        own = rows[is_training]
        panels.append(
            Panel(grid, Sums.of(own, grid), own, zeros, of_forecasts if is_forecast else {})
        )

    @cache
    def losses(shrinkage: Shrinkage) -> np.ndarray:
        pairs = zip(panels, held, strict=True)
        held_losses = [_held_losses(p.sample, own, p.curves(shrinkage)) for p, own in pairs]
        return np.concatenate(held_losses)

    return losses


def _best_shrinkage(
    grid: Grid, losses: Callable[[Shrinkage], np.ndarray], clusters: np.ndarray
) -> Candidate:
    """The candidate for this ``grid``. Its shrinkage is chosen one number after another."""

    def simplest(tried: Sequence[Shrinkage]) -> Candidate:
        chosen = tried[choose("level", list(map(losses, tried)), clusters)]
        return Candidate(grid, chosen, losses(chosen))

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
    grids: Sequence[Grid], observer: ObservationReader, folds: Folds
) -> tuple[Grid, Shrinkage] | None:
    """The best of ``grids``, which go from simple to complex, or None for no level.

    No level is a candidate only beside a grid without keys, which must then come first.
    """
    candidates, zeros = [], observer.task.level_zeros()
    data = folds.for_choices((folds.level_rows or folds.rows).sampled())
    for grid in grids:
        rows = observer.sample(grid, data)
        can_test = len(np.unique(rows.cells)) > 1
        if not (splits := _splits(rows) if can_test else []):
            return (grid, Shrinkage()) if grid.series and len(rows) else None
        clusters = np.concatenate([rows.clusters[split.is_held] for split in splits])
        if grid.series is None:
            shape = 1, grid.n_cells, len(zeros)
            flat = Curves(np.zeros(shape), np.ones(shape))
            losses = np.concatenate([_held_losses(rows[a], rows[b], flat) for a, b, _ in splits])
            candidates.append(Candidate(None, Shrinkage(), losses))
        candidates.append(_best_shrinkage(grid, _scorer(rows, splits, grid, zeros), clusters))
    chosen = candidates[choose("level", [own.losses for own in candidates], clusters)]
    return None if chosen.grid is None else (chosen.grid, chosen.shrinkage)


@dataclass(frozen=True)
class Levels:
    """The levels of one fit, which differ in the rows that they were fitted on."""

    # From every row that may be learned from. The fitted model predicts with it.
    final: Level
    # For each fold, from its training rows alone.
    by_fold: list[Level]
    # The same, but a series that a fold holds out whole has its final level. The folds train on
    # these, since a network cannot be validated on errors that are all the level's.
    in_training: list[Level]


def series_keys(series: ColumnList | str | None, spec: ModelSpec) -> list[int] | None:
    """The positions of the columns that ``series`` names; None if it is ``"auto"``."""
    if isinstance(series, str):
        return None
    named = [] if series is None else series
    keys = sorted({spec.schema.position(column, "series") for column in named})
    for j in keys:
        if (role := spec.schema.columns[j].role) not in (CATEGORICAL, NUMERICAL):
            raise ValueError(
                f"series names the {role} column {spec.schema.names[j]!r}. List only the columns "
                "that tell the series apart, such as a shop's name."
            )
        if spec.monotonic and spec.monotonic[j]:
            raise ValueError(
                f"monotonic_cst cannot hold for column {spec.schema.names[j]!r}: series names it, "
                "and each series has a level of its own. Leave it out of one of them."
            )
    if keys and not spec.times.histories:
        raise ValueError(
            f"series={series!r} needs a column of dates that vary and have a trend, but the table "
            "has none. Declare it with time=, or leave series out."
        )
    return keys


def with_target(
    specs: Sequence[ModelSpec],
    keys: Sequence[int] | None,
    context: FitContext,
    folds: Folds,
    earlier: FittedModel | None = None,
) -> tuple[list[ModelSpec], Levels | None]:
    """Each fold's spec with its task fitted on the target, and with its level if the model has one.

    ``keys`` are the positions of the columns that tell the series apart, or None to choose them.
    The scale and the level of an ``earlier`` model, which predicts the same target, are kept.
    """
    first, task, levels = specs[0], context.task, None
    if earlier:
        task = earlier.supervised

    def fitted_on(rows: Dataset) -> Task:
        return task if earlier else context.task.fitted_on(rows.sampled())

    if first.times.histories and isinstance(task, Supervised):
        position, timeline = next(iter(first.times.histories.items()))
        grid = Grid(position, timeline)
        # Every warning about these rows has been given.
        with quietly():
            if earlier and (level := earlier.spec.level):
                observer = ObservationReader(first.schema, first.active_groups, task)
                first_fold = replace(earlier, folds=earlier.folds[:1])
                predict = partial(first_fold.infer, output="predictions")
                levels = continue_levels(grid, level, predict, context, observer, folds)
            elif (
                task := cast(Supervised, fitted_on(folds.level_rows or folds.rows))
            ).n_outputs <= MAX_OUTPUTS:
                observer = ObservationReader(first.schema, first.active_groups, task)
                levels = fit_levels(grid, keys, context, observer, folds)
    if levels:
        pairs = zip(specs, levels.in_training, strict=True)
        return [spec.with_task(task, own) for spec, own in pairs], levels
    task = fitted_on(folds.rows)
    return [spec.with_task(task, None) for spec in specs], None


def _fit_levels(
    grid: Grid, observer: ObservationReader, folds: Folds, estimate: Callable[[Panel], Curves]
) -> Levels | None:
    smoothings: dict[tuple[str, int], Smoothing] = {}
    task = observer.task

    def fit(sums: Sums, sample: Observations) -> tuple[Curves, np.ndarray] | None:
        if not len(sample):
            return None
        return estimate(Panel(grid, sums, sample, task.level_zeros(), smoothings)), sums.weights

    total, *fold_sums = observer.sums(grid, folds.rows, folds.n_folds)
    sample = observer.sample(grid, folds.rows.sampled())
    if (more := folds.level_rows) is not None:
        whole = fit(observer.sums(grid, more)[0], observer.sample(grid, more.sampled()))
    else:
        whole = fit(total, sample)
    if whole is None:
        return None
    by_fold, in_training = [], []
    for k, sums in enumerate(fold_sums):
        curves, weights = fit(sums, sample[sample.folds != k]) or whole
        by_fold.append(Level.of(grid, curves, weights, task))
        is_seen = weights.sum(axis=1)[:, None, None] > 0
        is_seen[0] = True
        filled = (np.where(is_seen, *pair) for pair in zip(curves, whole[0], strict=True))
        in_training.append(Level.of(grid, Curves(*filled), weights, task))
    return Levels(Level.of(grid, *whole, task), by_fold, in_training)


def fit_levels(
    plain: Grid,
    keys: Sequence[int] | None,
    context: FitContext,
    observer: ObservationReader,
    folds: Folds,
) -> Levels | None:
    """The levels, unless held-out rows do as well without. If ``keys`` is None, those rows also
    choose the keys."""
    tried = [(), *proposed_keys(plain, context)] if keys is None else [tuple(keys)]
    n_outputs = observer.task.n_outputs
    grids = [with_series(plain, context, k).with_cells(COARSE_CELLS, n_outputs) for k in tried]
    # A panel whose series are flat is still a panel, though one-hot keys would explain as much.
    plainer = replace(observer, left_out={j for grid in grids for j in grid.keys[0]})
    if (chosen := choose_level(grids, plainer, folds)) is None:
        return None
    grid, shrinkage = chosen[0].with_cells(_MAX_CELLS, n_outputs), chosen[1]
    return _fit_levels(grid, observer, folds, lambda panel: panel.curves(shrinkage))


@dataclass(frozen=True)
class _Continuing(ObservationReader):
    """For a series that has a level already, it observes the target less what the pretrained
    network adds to that level. A few new days are then not mistaken for a change of level."""

    level: Level
    predict: Callable[[Table], np.ndarray]
    # For each series, its number in the earlier level; 0 if it is new.
    earlier: np.ndarray

    def values(self, chunk: Chunk, series: np.ndarray) -> np.ndarray:
        values, table = super().values(chunk, series), self.schema.view(chunk.table)
        if (expected := self.task.level_values_of(self.predict(table))) is None:
            return values
        centres = self.level.inputs(table)["centre"]
        added = expected - (np.exp(centres) if self.task.has_log_link else centres)
        is_known = (self.earlier[series] > 0) | (self.level.grid.series is None)
        return np.asarray(values - added * is_known[:, None])


def continue_levels(
    plain: Grid,
    level: Level,
    predict: Callable[[Table], np.ndarray],
    context: FitContext,
    observer: ObservationReader,
    folds: Folds,
) -> Levels | None:
    """The levels of a refit, where ``predict`` is the prefitted model that has ``level``.

    A series keeps its level up to its first new row, and always keeps its spread. One that has no
    new rows follows the median change of the others, in units of their spreads.
    """
    task = observer.task
    grid = with_series(plain, context, level.grid.key_positions, level.grid)
    grid = grid.with_cells(_MAX_CELLS, task.n_outputs)
    earlier = np.zeros(grid.n_series, np.intp)
    if grid.series:
        numbers = grid.series.look_up(NUMPY, renumbered_keys(level.grid, grid))
        earlier[numbers] = np.where(numbers > 0, np.arange(1, len(numbers) + 1), 0)
    old = Curves(*(x[earlier] for x in level.curves_at(grid.middles, task)))
    is_new = ((earlier == 0) & (np.arange(grid.n_series) > 0))[:, None, None]

    def estimate(panel: Panel) -> Curves:
        new, counts = panel.curves(Shrinkage(shape_rows=1)), panel.sums.counts[:, None, None]
        has_begun = panel.sums.weights.cumsum(axis=1)[..., None] > 0
        if grid.series:
            # The pool of all series is not that of the few that may be present.
            has_begun[0] = False
        change = new.level - old.level
        # The old level counts as one more row, unless it is far off.
        lag = (change / (counts + 1)).clip(-old.spread, old.spread) * ~is_new
        change = (change - lag) * np.where(is_new, counts > 0, has_begun)
        is_telling = np.broadcast_to(has_begun & ~is_new, change.shape)
        steps = np.where(is_telling | ~is_telling.any(axis=0), change / old.spread, np.nan)
        is_following = ~has_begun[:, -1:] & (is_telling.sum(axis=0) >= _MIN_SERIES_TO_FOLLOW)
        change = np.where(is_following, np.nanmedian(steps, axis=0) * old.spread, change)
        return Curves(old.level + change, np.where(is_new & (counts > 2), new.spread, old.spread))

    continuing = _Continuing(observer.schema, observer.groups, task, level, predict, earlier)
    return _fit_levels(grid, continuing, folds, estimate)
