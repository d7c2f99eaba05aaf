"""What a fit learns from the target before a network trains: its scale, and its level in time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from .._data.dataset import Dataset
from .._data.folds import Folds
from .._forecast.fit import MAX_OUTPUTS, Levels, continue_levels, fit_levels
from .._forecast.observations import Observer
from .._forecast.panel import Grid
from .._model.model import FittedModel
from .._model.spec import ModelSpec
from .._network.groups.base import FitContext
from .._network.tasks.base import Supervised, Task
from .._table import CATEGORICAL, NUMERICAL
from .._utils.messages import quietly
from .._utils.types import ColumnList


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
                observer = Observer(first.schema, first.active_groups, task)
                predict = partial(
                    replace(earlier, folds=earlier.folds[:1]).infer, output="predictions"
                )
                levels = continue_levels(grid, level, predict, context, observer, folds)
            elif (
                task := cast(Supervised, fitted_on(folds.level_rows or folds.rows))
            ).n_outputs <= MAX_OUTPUTS:
                observer = Observer(first.schema, first.active_groups, task)
                levels = fit_levels(grid, keys, context, observer, folds)
    if levels:
        pairs = zip(specs, levels.in_training, strict=True)
        return [spec.with_task(task, own) for spec, own in pairs], levels
    task = fitted_on(folds.rows)
    return [spec.with_task(task, None) for spec in specs], None
