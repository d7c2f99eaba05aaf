"""What a fit learns from the target before a network trains: its scale, and its level in time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from .._columns.base import FitContext
from .._data.chunks import Chunk
from .._data.dataset import Dataset, Folds
from .._forecast.curves import Curves, Panel, Shrinkage
from .._forecast.level import Level
from .._forecast.observations import ObservationReader, Observations, Sums, ratio
from .._forecast.panel import Grid, proposed_keys, renumbered_keys, with_series
from .._forecast.smoothing import Smoothing
from .._model.model import FittedModel
from .._model.spec import ModelSpec
from .._table import CATEGORICAL, NUMERICAL, Table
from .._tasks.base import Supervised, Task
from .._utils.messages import quietly
from .._utils.ops import NUMPY
from .._utils.rules import ColumnList
from .level_choice import COARSE_CELLS, choose_level

MAX_OUTPUTS = 32
_MAX_CELLS = 256


@dataclass(frozen=True)
class Levels:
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
    keys = sorted(
        {spec.schema.position(column, "series") for column in ([] if series is None else series)}
    )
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
    """Each fold's spec with its task fitted, and with its level if the model has one.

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
                predict = partial(
                    replace(earlier, folds=earlier.folds[:1]).infer, output="predictions"
                )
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
    sample = observer.sample(grid, folds.rows)
    if (more := folds.level_rows) is not None:
        whole = fit(observer.sums(grid, more)[0], observer.sample(grid, more))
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
    if (
        chosen := choose_level(grids, plainer, folds.level_rows or folds.rows, context.seed)
    ) is None:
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

    A series keeps its level up to its first new row, and always keeps its spread.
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
        # The old level counts as one more row.
        share = np.where(is_new, counts > 0, has_begun * ratio(counts, counts + 1))
        spread = np.where(is_new & (counts > 2), new.spread, old.spread)
        return Curves(old.level + share * (new.level - old.level), spread)

    continuing = _Continuing(observer.schema, observer.groups, task, level, predict, earlier)
    return _fit_levels(grid, continuing, folds, estimate)
