"""The level of the target in time, which a network's outputs ride on and a forecast holds.

A network that has to learn the level itself blurs its last stretch, and cannot serve series of very
different sizes. So the level of each series is smoothed beforehand, and the network learns what
is left, in units of that series' own spread.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self

import numpy as np

from .._data.chunks import Chunk
from .._data.dataset import Dataset
from .._network.encoder import encode_table
from .._network.groups.base import ColumnGroup
from .._network.readers import Reader, TableReader
from .._network.tasks.base import Supervised
from .._table import Schema
from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as
from ..preprocessing.temporal._timeline import Timeline
from ..preprocessing.vocabulary._tokens import Vocabulary
from .panel import Grid, lay_grid
from .smoothing import Smoother

_MAX_OUTPUTS = 32
_MAX_REGRESSORS, _MAX_REGRESSED_SERIES = 64, 1000
# Added before the logarithm, as a share of the series' mean, so that zeros do no harm.
_FLOOR = 0.1
# As a share of that mean too, so that a level of zero leaves some spread.
_LEAST_HEIGHT = 0.03
# Of the target's standard deviation: about what float32 resolves.
_LEAST_SPREAD = 1e-7


def _sums(
    grid: Grid, schema: Schema, groups: Sequence[ColumnGroup], task: Supervised, chunk: Chunk
) -> np.ndarray:
    """Weighted sums of 1, the values, their squares and the regressors, by series and cell."""
    table = schema.view(chunk.table)
    series, cells = grid.place(NUMPY, grid.read(TableReader(table)))
    shape = (len(grid.series) if grid.series else 1, grid.n_cells)
    flat = np.ravel_multi_index((series, np.rint(np.nan_to_num(cells)).astype(np.intp)), shape)
    weights = ~np.isnan(cells) * (1.0 if chunk.weights is None else chunk.weights)
    values, inputs = task.level_values(chunk).T, encode_table(groups, table, quiet=True)
    keys = {*grid.keys[0], *grid.keys[1]}
    regressors = (
        column for group in groups for j, column in group.regressors(inputs) if j not in keys
    )
    room = _MAX_REGRESSORS if shape[0] <= _MAX_REGRESSED_SERIES else 0
    columns = chain([1], values, values**2, islice(regressors, room))
    sums = np.array(
        [np.bincount(flat, weights * c, np.prod(shape)).reshape(shape) for c in columns]
    )
    sums[:, 0] = sums.sum(axis=1)
    return sums


def _ratio(total: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.divide(total, weight, out=np.full(total.shape, np.nan), where=weight > 0)


def _smoother(grid: Grid, weight: np.ndarray, regressors: np.ndarray) -> Smoother:
    noise = np.nan_to_num(_ratio(np.full(grid.n_cells, weight[0].mean()), weight[0]), nan=1)
    periods = [p / grid.length for p in grid.timeline.periods if p > 1.9 * grid.length]
    overall = _ratio(regressors.sum(axis=2), weight.sum(axis=1))[..., None]
    centred = np.nan_to_num(_ratio(regressors, weight) - overall).transpose(1, 2, 0)
    return Smoother(noise if grid.series is None else np.ones(grid.n_cells), periods, centred)


def _elasticity(height: np.ndarray, variance: np.ndarray, expected: float) -> float:
    """The power of the level, from 0 to 1, that the spread within each series follows."""
    is_seen = variance > 0

    def centred(logs: np.ndarray) -> np.ndarray:
        means = _ratio((logs * is_seen).sum(axis=1), is_seen.sum(axis=1))
        return (logs - means[:, None])[is_seen]

    x, y = centred(np.log(height)), centred(np.log(np.where(is_seen, variance, 1)) / 2)
    # Where the level varies too little to tell, it is the expected power, give or take 0.4.
    unexplained = y @ y - (x @ y) ** 2 / max(x @ x, 1e-12)
    doubt = max(unexplained / max(len(y), 1), 1e-12) / 0.4**2
    return float(np.clip((x @ y + doubt * expected) / (x @ x + doubt), 0, 1))


def _level_and_spread(
    smoother: Smoother,
    weight: np.ndarray,
    total: np.ndarray,
    squares: np.ndarray,
    zero: float,
) -> tuple[np.ndarray, np.ndarray]:
    """For one output. If nothing is below ``zero``, the spread may follow the level."""
    means = _ratio(total, weight)
    additive = smoother.smooth(means)
    level, shape = additive.levels, np.ones(means.shape)
    # Each series' mean, above zero.
    size = _ratio(total.sum(axis=1), weight.sum(axis=1))[:, None] - zero
    is_positive, is_multiplied = np.nanmin(means) >= zero - 1e-9 and size[0] > 0, False
    if is_positive:
        size = np.fmax(size, 1e-6 * size[0])
        shifted = means - zero + _FLOOR * size
        multiplied = smoother.smooth(np.log(shifted))
        logs = np.log(shifted[smoother.longest(means)])
        jacobian = np.nansum(logs) - np.nanmean(logs, axis=1).sum()
        if is_multiplied := multiplied.log_likelihood - jacobian > additive.log_likelihood:
            level = np.exp(multiplied.levels) + zero - _FLOOR * size
    errors = np.maximum(squares - 2 * level * total + level**2 * weight, 0)
    if is_positive:
        height = np.maximum(level - zero, 0) + _LEAST_HEIGHT * size
        shape = height ** _elasticity(height, _ratio(errors, weight), float(is_multiplied))
    errors /= shape**2
    relative = np.sqrt(_ratio(errors.sum(axis=1), weight.sum(axis=1)))[:, None]
    # A series that has no training row follows the pool.
    is_empty = np.isnan(relative[:, 0])
    spread = np.maximum(relative * shape, _LEAST_SPREAD)
    level[is_empty], spread[is_empty] = level[0], spread[0]
    return level, spread


@stored_as("level")
@dataclass(frozen=True)
class Level:
    """The level and spread of the target in each series over time. It gives the inputs ``centre``
    and ``spread``, both of shape (n_rows, n_outputs)."""

    grid: Grid
    # Both of (n_series, n_cells + 1, n_outputs). The last entry is the mean, for a missing time.
    centres: np.ndarray
    spreads: np.ndarray
    # A row weighs 1 / (spread + cushion), and the training rows weigh mean_weight on average.
    cushion: float
    mean_weight: float
    chunk_width = 2.0

    @classmethod
    def fit(
        cls,
        position: int,
        timeline: Timeline,
        schema: Schema,
        vocabulary: Vocabulary,
        groups: Sequence[ColumnGroup],
        task: Supervised,
        training: Dataset,
    ) -> Self | None:
        if task.n_outputs > _MAX_OUTPUTS:
            return None
        grid = lay_grid(position, timeline, schema, vocabulary, training, task.n_outputs)
        sums = training.reduce(lambda chunk: _sums(grid, schema, groups, task, chunk), operator.add)
        [weight], totals, squares, regressors = np.split(sums, 1 + task.n_outputs * np.arange(3))
        if np.count_nonzero(weight[0]) < 3:
            return None
        smoother = _smoother(grid, weight, regressors)
        curves = [
            _level_and_spread(smoother, weight, *of_output)
            for of_output in zip(totals, squares, task.level_zeros(), strict=True)
        ]
        centres, spreads = task.level_outputs(
            *(np.stack(c, axis=-1) for c in zip(*curves, strict=True))
        )
        rows = weight[1:] if grid.series else weight
        by_cell = spreads.mean(axis=-1)[-len(rows) :]
        # Without it, a series that is all zeros would take nearly all of the weight.
        cushion = float(np.average(by_cell, weights=rows)) / 50
        mean_weight = float(np.average(1 / (by_cell + cushion), weights=rows))
        return cls(grid, _with_mean(centres), _with_mean(spreads), cushion, mean_weight)

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        return self.grid.read(reader)

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        series, cells = self.grid.place(ops, columns)
        n_cells = self.grid.n_cells
        cells = ops.fill(cells, ops.gaps(cells), n_cells)
        left = ops.clip(ops.xp.floor(cells), 0, n_cells - 1)
        rows, along = series * (n_cells + 1) + ops.cast(left, np.int64), (cells - left)[:, None]

        def at_rows(curves: np.ndarray) -> Array:
            table = ops.constant(curves.reshape(-1, curves.shape[-1]))
            low, high = ops.take(table, rows), ops.take(table, rows + 1)
            return low + (high - low) * ops.cast(along, np.float32)

        return {"centre": at_rows(self.centres), "spread": at_rows(self.spreads)}

    def pooled(self) -> np.ndarray:
        """The level of all series together about its mean, of shape (n_date_edges, n_outputs)."""
        cells = self.grid.cells_of(NUMPY, self.grid.timeline.edge_times)
        *curve, mean = self.centres[0]
        return (
            np.transpose([np.interp(cells, np.arange(len(c)), c) for c in np.transpose(curve)])
            - mean
        )

    def row_weights(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        """Weights that give small series a say in training, though less than large ones."""
        return 1 / (inputs["spread"].mean(axis=1) + self.cushion) / self.mean_weight


def _with_mean(curves: np.ndarray) -> np.ndarray:
    return np.concatenate([curves, curves.mean(axis=1, keepdims=True)], axis=1).astype(np.float32)


def add_level(outputs: Array, inputs: Mapping[str, Array]) -> Array:
    """Scale outputs by their series' spread and add its level, if the inputs hold a level."""
    return inputs["centre"] + inputs["spread"] * outputs if "centre" in inputs else outputs
