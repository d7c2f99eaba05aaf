"""Synthetic rows that keep a refitted model from forgetting (pseudo-rehearsal; Robins, 1995).

A stored model holds no rows. So copies of the new rows are given the categories and numbers that
only the earlier rows had. A copy keeps its own target, moved by the difference that the source
predicts between the copy and its original. The new rows thus set the level and the noise, and they
also say by which factor the source's differences still hold.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.constants import golden

from .._columns.base import FitContext
from .._columns.numbers import Numbers
from .._data.chunks import Chunk
from .._data.dataset import sampled_numbers
from .._estimator import fitted_state
from .._model.model import FittedModel
from .._model.spec import ModelSpec
from .._stages.chooser import choose
from .._table import Schema, Table, read_target
from .._tasks.base import Supervised, Task
from .._tasks.classification import LogLoss, MultiLabel
from .._tasks.regression import SquaredError
from .._utils.messages import quietly

# There are at most as many synthetic rows as new ones, or this many.
_AMPLE_ROWS = 1000
# Absent values get more rows than they had, since their errors add up from refit to refit.
_OVERSAMPLING = 2
# The range of a number without bins is cut at this many points.
_N_POINTS = 17
# The size of the sample that the factors are fitted on, and the most columns that get their own.
_FACTOR_ROWS, _FACTOR_COLUMNS = 2000, 16
# The standard deviation of a factor around 1, where the target has not changed.
_FACTOR_SD = 0.03
# The most by which a copy's noise is multiplied.
_MAX_RATIO = 10
# The number of steps that scale the source's probabilities to the new rows' class shares.
_N_RESCALINGS = 20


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
        # A series' level remembers it, on a scale that another series' rows would not have.
        keys = earlier.level.grid.key_positions if earlier.level else ()
        found = {j: own for j, own in found.items() if own.shares.any() and j not in keys}
        # The copies for each new row that would give the absent values their earlier share.
        odds = sum(1 / max(1 - absent.shares.sum(), 1e-9) - 1 for absent in found.values())
        return cls(found, min(_OVERSAMPLING * odds, max(1, _AMPLE_ROWS / context.data.n_rows)))

    def copies(self, schema: Schema, chunk: Chunk) -> tuple[np.ndarray, Table, np.ndarray]:
        """Copy some rows of a chunk, and give each an absent value.

        It returns the rows' positions, their copies, and the column that changed in each. The rows
        that get any one value are spread evenly over the chunk.
        """
        table, n_copies = chunk.table, math.ceil(self.rate * chunk.table.n_rows)
        rows = ((np.arange(n_copies) + 0.5) * table.n_rows / n_copies).astype(np.intp)
        table, shares = table.rows(rows), [own.shares for own in self.columns.values()]
        ends, sizes = np.cumsum(np.concatenate(shares)), list(map(len, shares))
        # Multiples of the golden ratio return to any interval at nearly even steps.
        levels = (chunk.positions[0] + np.arange(n_copies)) * golden % 1
        picks = np.searchsorted(ends, levels * ends[-1])
        changed, viewed = np.repeat(list(self.columns), sizes)[picks], schema.view(table)
        cells = [table.column(j) for j in range(table.n_columns)]
        for (j, absent), first in zip(self.columns.items(), np.cumsum([0, *sizes]), strict=False):
            if absent.values.dtype == object:
                codes, keys = viewed.categories(j)
                own = np.array(keys, object)[codes]
            else:
                own = viewed.numbers([j])[:, 0].copy()
            own[changed == j] = absent.values[picks[changed == j] - first]
            cells[j] = own
        return rows, Table(cells, n_copies, table.names, table.labels), changed


def known_cells(earlier: ModelSpec, table: Table) -> np.ndarray:
    """A mask of a table's cells, less the values that an ``earlier`` fit never met."""
    table, is_known = earlier.schema.view(table), np.ones((table.n_rows, table.n_columns), bool)
    for j in earlier.categories.positions:
        (codes, keys), lookup = table.categories(j), earlier.categories.vocabulary.lookups[j]
        is_known[:, j] = np.array([key is None or key in lookup for key in keys])[codes]
    for group in (own for own in earlier.active_groups if isinstance(own, Numbers)):
        numbers, (low, _, high) = table.numbers(group.positions), group.extent
        is_known[:, group.positions] = ~((numbers < low) | (numbers > high))
    return is_known


def _has_like_outputs(earlier: Task, task: Task) -> bool:
    """Whether the ``earlier`` task's predictions can be set beside the targets of this one."""
    if isinstance(earlier, SquaredError) and isinstance(task, SquaredError):
        return len(earlier.coding.mean) == len(task.coding.mean)
    if isinstance(earlier, LogLoss) and isinstance(task, LogLoss):
        return set(earlier.coding.classes.tolist()) <= set(task.coding.classes.tolist())
    return isinstance(task, MultiLabel) and task.continues(earlier)


def _confirmed_factors(differences: np.ndarray, y: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """By which factor each part of the predicted ``differences`` (n_rows, n_outputs, n_parts)
    shows in the true ones, ``y``: about 1, or if held-out rows confirm it 0, a common one, or
    its own."""
    n_parts, is_even = differences.shape[2], clusters % 2 == 0

    def candidates(rows: np.ndarray | slice) -> np.ndarray:
        x, own = differences[rows].reshape(-1, n_parts), y[rows].ravel()
        common = np.linalg.lstsq(x.sum(axis=1, keepdims=True), own, None)[0].repeat(n_parts)
        # A part that hardly varies keeps the common factor.
        each = common + np.linalg.lstsq(x, own - x @ common, 0.02)[0]
        # Every fit shrinks effects a little. With factors of exactly 1, that would add up.
        left = own - x.sum(axis=1)
        penalty = np.square(left).sum() / max(len(left), 1) / _FACTOR_SD**2 + 1e-30
        near_one = 1 + np.linalg.lstsq(x.T @ x + penalty * np.eye(n_parts), x.T @ left, None)[0]
        return np.c_[near_one, np.zeros(n_parts), common, each]

    errors = np.empty((*y.shape, 4))
    for half in (is_even, ~is_even):
        errors[half] = y[half, :, None] - differences[half] @ candidates(~half)
    losses = np.square(errors).sum(axis=1).T
    return candidates(slice(None))[:, choose("source's differences", list(losses), clusters)]


@dataclass(frozen=True)
class Rehearsal:
    """Makes the synthetic rows that go with a chunk of new ones."""

    absent_values: AbsentValues
    schema: Schema
    source: FittedModel
    task: Supervised
    seed: int
    # For each column, the factor by which the source's differences show in the new rows.
    factors: np.ndarray

    @classmethod
    def confirmed(
        cls, source: FittedModel, absent_values: AbsentValues, context: FitContext, task: Task
    ) -> Self | None:
        """The rehearsal, unless the source says nothing of this target."""
        if not _has_like_outputs(source.spec.task, task):
            return None
        assert isinstance(task, Supervised)
        ones = np.ones(len(context.schema))
        own = cls(absent_values, context.schema, source, task, context.seed, ones)
        shares = {j: absent.shares.sum() for j, absent in absent_values.columns.items()}
        columns = sorted(shares, key=lambda j: -shares[j])[:_FACTOR_COLUMNS]
        sample = context.data.sampled().thinned(_FACTOR_ROWS)
        each = zip(*sample.gather(lambda chunk: own._differences(chunk, columns)), strict=True)
        differences, y = map(np.concatenate, each)
        found = _confirmed_factors(differences, y, sample.stacked(Chunk.clusters))
        factors = ones * found[-1]
        factors[columns] = found[:-1]
        return replace(own, factors=factors) if factors.any() else None

    def has_changed(self, j: int) -> bool:
        """Whether the effects of column ``j`` have clearly grown or shrunk."""
        return bool(abs(self.factors[j] - 1) > 5 * _FACTOR_SD)

    def _predict(self, table: Table) -> np.ndarray:
        """The source's predictions. A class that is new to it gets a constant."""
        with quietly():
            found = self.source.infer(self.source.schema.view(table), "predictions")
        if not isinstance(earlier := self.source.spec.task, LogLoss):
            return found
        assert isinstance(self.task, LogLoss)
        known, constant = earlier.coding.classes.tolist(), np.ones(len(found))
        classes = self.task.coding.classes.tolist()
        return np.transpose([found[:, known.index(c)] if c in known else constant for c in classes])

    def _targets(self, chunk: Chunk) -> np.ndarray:
        task = self.task
        return task.numbers(chunk) if isinstance(task, SquaredError) else task.level_values(chunk)

    def _differences(self, chunk: Chunk, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """How each row differs from a random partner: in the source's prediction, as a part for
        each of the ``columns`` and one for the rest; and in its target."""
        table, y = chunk.table, self._targets(chunk)
        partners = np.random.default_rng(self.seed).permutation(table.n_rows)
        cells, other = [table.column(j) for j in range(table.n_columns)], table.rows(partners)
        steps = [self._predict(table)]
        for j in columns:
            cells[j] = other.column(j)
            steps.append(self._predict(Table(list(cells), table.n_rows, table.names, table.labels)))
        path = _centre(np.array([*steps, steps[0][partners]]), y)
        if self.source.supervised.has_log_link:
            # A ratio holds at any level, so a common factor is no change.
            path *= y.mean(axis=0) / path[0].mean(axis=0).clip(1e-300)
        unit = max(np.abs(y).max(), np.abs(path).max(), 1e-300)
        return -np.diff(path, axis=0).transpose(1, 2, 0) / unit, (y - y[partners]) / unit

    def copies(self, chunk: Chunk) -> Chunk:
        """The synthetic rows. Each is in the fold of its original."""
        y, before = self._targets(chunk), self._predict(chunk.table)
        # In this order each absent value gets a fair sample of the noise, which then cancels.
        # Otherwise its effect would drift from refit to refit.
        order = np.argsort((y - self.factors.mean() * _centre(before, y))[:, 0])
        rows, table, changed = self.absent_values.copies(self.schema, chunk.rows(order))
        originals, y, before = chunk.rows(order[rows]), y[order[rows]], before[order[rows]]
        after, factors = self._predict(table), self.factors[changed, None]
        # From a value that is new to the source, it cannot tell the difference.
        is_known = known_cells(self.source.spec, originals.table)
        weights = originals.row_weights() * is_known[np.arange(len(rows)), changed]
        if isinstance(self.task, SquaredError):
            y = self._moved(y, before, after, factors)
        elif isinstance(self.task, LogLoss):
            each = np.array([y, before, after])[:, :, None]
            y = self.task.coding.classes[self._redrawn(each, factors, originals)[:, 0]]
        else:
            each = np.array([y, before, after])
            y = self._redrawn(np.stack([1 - each, each], axis=3), factors, originals)
        return replace(originals, table=table, target=read_target(y, len(y)), weights=weights)

    def _redrawn(self, each: np.ndarray, factors: np.ndarray, rows: Chunk) -> np.ndarray:
        """The copies' class codes. Just enough change for the probabilities to become the copies'.

        ``each`` holds the classes as indicators, the originals' probabilities and the copies', in
        the shape (3, n_rows, n_labels, n_classes).
        """
        y, before, after = each
        ratios, weights = _ratios(after, before, factors[..., None]), rows.row_weights()
        # The new rows decide how common each class is.
        shares = np.average(y, 0, weights)
        for _ in range(_N_RESCALINGS):
            before = _normalised(before * _ratios(shares, np.average(before, 0, weights), 1))
        after, rng = _normalised(before * ratios), np.random.default_rng(self.seed)
        stays = rng.random(y.shape[:2]) * (before * y).sum(axis=2) <= (after * y).sum(axis=2)
        # A class is drawn by its gain, as the winner of a race of exponential waiting times.
        drawn = ((after - before) / rng.exponential(size=y.shape)).argmax(axis=2)
        return np.where(stays, y.argmax(axis=2), drawn)

    def _moved(
        self, y: np.ndarray, before: np.ndarray, after: np.ndarray, factors: np.ndarray
    ) -> np.ndarray:
        """The targets ``y``, moved as the source's predictions move."""
        start, end = _centre(before, y), _centre(after, y)
        if self.source.supervised.has_log_link:
            return y * _ratios(end, start, factors)
        moved = y + factors * (end - start)
        if before.shape != y.shape:
            # Several quantiles also say how the noise differs.
            widths = [np.ptp(own, axis=1, keepdims=True) for own in (after, before)]
            noise, stretch = y - factors * start, _ratios(widths[0], widths[1], factors)
            moved += (noise - np.median(noise)) * (stretch.clip(max=_MAX_RATIO) - 1)
        return moved.clip(y.min(axis=0) / 2) if self.task.has_log_link else moved


def _centre(predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One prediction for each target: of several quantiles, their mean."""
    return predictions.mean(axis=-1, keepdims=True) if y.shape[1] == 1 else predictions


def _ratios(after: np.ndarray, before: np.ndarray, factors: np.ndarray | float) -> np.ndarray:
    ratios = after.clip(1e-30) / before.clip(1e-30)
    return np.asarray(ratios ** np.clip(factors, 0, 1 + _FACTOR_SD))


def _normalised(x: np.ndarray) -> np.ndarray:
    return np.asarray(x / x.sum(axis=-1, keepdims=True).clip(1e-300))
