"""Synthetic rows that keep a refitted model from forgetting (pseudo-rehearsal; Robins, 1995).

A stored model holds no rows. So copies of the new rows are given the categories and numbers that
only the earlier rows had, and the earlier model's predictions are their targets.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .._columns.base import FitContext
from .._columns.numbers import Numbers
from .._data.chunks import Chunk
from .._data.dataset import sampled_numbers
from .._estimator import fitted_state
from .._model.model import FittedModel
from .._model.spec import ModelSpec
from .._table import Schema, Table
from .._tasks.base import Supervised
from .._tasks.classification import LogLoss, MultiLabel
from .._tasks.regression import Pinball

# There are at most as many synthetic rows as new ones, or this many.
_AMPLE_ROWS = 1000
# The range of a number without bins is cut at this many points.
_N_POINTS = 17


class Absent(NamedTuple):
    """The values of one column that only the earlier rows had, and their shares of those rows."""

    values: np.ndarray
    shares: np.ndarray


def _absent_categories(spec: ModelSpec, context: FitContext, j: int) -> Absent:
    tokens, present = spec.categories.vocabulary.columns[j], set(context.counts[j]["values"])
    kept = fitted_state(context.vocabulary).vocabulary.lookups[j]
    is_absent = np.array([key in kept and key not in present for key in tokens.categories], bool)
    shares = tokens.counts * (1 - min(tokens.unseen_share, 0.9)) / max(tokens.counts.sum(), 1)
    return Absent(tokens.categories[is_absent], shares[is_absent])


def _absent_numbers(group: Numbers, context: FitContext, i: int) -> Absent:
    """The bin edges to which no new number is nearest."""
    low, _, high = group.extent[:, i]
    if not low < high:
        return Absent(np.empty(0), np.empty(0))
    points = group.bins.edges[i] if group.bins else np.linspace(low, high, _N_POINTS)
    numbers = sampled_numbers(context.data.sampled(), context.schema, [group.positions[i]])
    nearest = np.searchsorted(points[:-1] / 2 + points[1:] / 2, numbers[~np.isnan(numbers)])
    is_absent = np.bincount(nearest, minlength=len(points)) == 0
    return Absent(points[is_absent], np.full(is_absent.sum(), 1 / len(points)))


@dataclass(frozen=True)
class AbsentValues:
    """What the earlier rows had and the new ones lack, by the position of its column."""

    columns: dict[int, Absent]
    # How many synthetic rows go with each new row.
    rate: float

    @classmethod
    def between(cls, earlier: ModelSpec, context: FitContext) -> Self:
        found = {j: _absent_categories(earlier, context, j) for j in earlier.categories.positions}
        for group in earlier.groups:
            for i, j in enumerate(group.positions if isinstance(group, Numbers) else ()):
                found[j] = _absent_numbers(group, context, i)  # type: ignore[arg-type]
        found = {j: absent for j, absent in found.items() if absent.shares.any()}
        # As many as give the absent values their earlier share of all rows.
        present = math.prod(max(1 - absent.shares.sum(), 1e-9) for absent in found.values())
        return cls(
            found, min(1 / max(present, 1e-9) - 1, max(1, _AMPLE_ROWS / context.data.n_rows))
        )

    def rows(self, schema: Schema, table: Table, rng: np.random.Generator) -> Table:
        """Random rows of a table that is not yet viewed, each with at least one absent value."""
        table = table.rows(rng.integers(table.n_rows, size=math.ceil(self.rate * table.n_rows)))
        cells, viewed = [table.column(j) for j in range(table.n_columns)], schema.view(table)
        chances = np.array([absent.shares.sum() for absent in self.columns.values()])
        surest = rng.choice(list(self.columns), table.n_rows, p=chances / chances.sum())
        for (j, absent), chance in zip(self.columns.items(), chances, strict=True):
            if absent.values.dtype == object:
                codes, keys = viewed.categories(j)
                own = np.array(keys, object)[codes]
            else:
                own = viewed.numbers([j])[:, 0].copy()
            rows = np.flatnonzero((surest == j) | (rng.random(table.n_rows) < chance))
            own[rows] = rng.choice(absent.values, len(rows), p=absent.shares / chance)
            cells[j] = own
        return Table(cells, table.n_rows, table.names, table.labels)


def _pseudo_labels(
    task: Supervised, predictions: np.ndarray, draws: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray | float]]:
    """Targets for synthetic rows, as pairs of values and weights, from which a fit would learn
    these ``predictions``. ``draws`` has a uniform random number for each prediction."""
    if isinstance(task, LogLoss):
        rows, likeliest = np.arange(len(predictions)), predictions.argmax(axis=1)
        # Any other class by its chance, as the winner of a race of exponential waiting times.
        speeds = predictions / -np.log(draws)
        speeds[rows, likeliest] = -1
        chance, classes = predictions[rows, likeliest], task.coding.classes
        return [(classes[likeliest], chance), (classes[speeds.argmax(axis=1)], 1 - chance)]
    if isinstance(task, MultiLabel):
        return [(1 * (own < predictions), 0.5) for own in (draws, 1 - draws)]
    if isinstance(task, Pinball) and isinstance(task.quantile, list):
        return [(predictions.min(axis=1), 0.5), (predictions.max(axis=1), 0.5)]
    return [(predictions, 1)]


@dataclass(frozen=True)
class Rehearsal:
    """Makes the synthetic rows that go with a chunk of new ones."""

    absent_values: AbsentValues
    schema: Schema
    # For each fold of the new fit, the earlier fold that it continues, as a model of its own.
    teachers: Sequence[FittedModel]
    seed: int

    def __call__(self, chunk: Chunk) -> list[list[Chunk]]:
        """Some sets of synthetic rows. Each is a chunk for every fold, with the same table."""
        rng = np.random.default_rng([self.seed, chunk.positions[0]])
        table = self.absent_values.rows(self.schema, chunk.table, rng)
        each = [own.infer(own.schema.view(table), "predictions") for own in self.teachers]
        draws, task = rng.uniform(1e-9, 1, each[0].shape), self.teachers[0].supervised
        by_fold = [[_weighted(table, *y) for y in _pseudo_labels(task, own, draws)] for own in each]
        return list(map(list, zip(*by_fold, strict=True)))


def _weighted(table: Table, y: np.ndarray, weights: np.ndarray | float) -> Chunk:
    chunk = Chunk.of(table, y)
    chunk.weights = np.ones(table.n_rows) * weights
    return chunk
