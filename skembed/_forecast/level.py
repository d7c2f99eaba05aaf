"""The level of the target in time, which is added to a network's outputs and held in a forecast.

A network that has to learn the level itself blurs its last stretch, and cannot serve series of very
different sizes. So the level of each series is smoothed beforehand, and the network learns what
is left, in units of that series' own spread.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from .._columns.reading import Reader, TableReader
from .._table import Table
from .._tasks.base import Supervised
from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as
from .curves import Curves
from .panel import Grid


@stored_as("level")
class Level:
    """The level and spread of the target in each series over time. It gives the inputs ``centre``
    and ``spread``, both of shape (n_rows, n_outputs), and each row's ``series`` and ``cell``."""

    grid: Grid
    # Both of (n_series, n_cells + 1, n_outputs). The last entry is the mean, for a missing time.
    centres: np.ndarray
    spreads: np.ndarray
    # A row weighs 1 / (spread + spread_offset), and the training rows weigh mean_weight on average.
    spread_offset: float
    mean_weight: float
    chunk_width = 2.0

    @classmethod
    def of(cls, grid: Grid, curves: Curves, weights: np.ndarray, task: Supervised) -> Self:
        """Turn curves of the target into a level of the network's outputs. ``weights`` has the
        total weight of the rows in each series and cell."""
        centres, spreads = curves
        if task.has_log_link:
            # With a floor, so that what has been absent for a while stays possible.
            means = centres.mean(axis=1, keepdims=True)
            floor = np.maximum(np.maximum(means, means[0] / 50) / 20, 1e-6)
            centres, spreads = np.log(np.maximum(centres, floor)), np.ones_like(spreads)
        by_cell = spreads.mean(axis=-1)
        # Without it, a series that is all zeros would take nearly all of the weight.
        spread_offset = float(np.average(by_cell, weights=weights)) / 50
        mean_weight = float(np.average(1 / (by_cell + spread_offset), weights=weights))
        return cls(grid, _with_mean(centres), _with_mean(spreads), spread_offset, mean_weight)

    def curves_at(self, elapsed: np.ndarray, task: Supervised) -> Curves:
        """The level and spread of the target at these times, in the units that ``of`` takes."""
        cells, last = self.grid.cells_of(NUMPY, elapsed), self.grid.n_cells - 1
        left = np.floor(cells).astype(np.intp)
        right, along = np.minimum(left + 1, last), (cells - left)[:, None]
        centres, spreads = (
            x[:, left] * (1 - along) + x[:, right] * along for x in (self.centres, self.spreads)
        )
        return Curves(np.exp(centres) if task.has_log_link else centres, spreads)

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        return self.grid.read(reader)

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        series, cells = self.grid.place(ops, columns)
        return self.at(ops, series, cells) | {"series": series[:, None], "cell": cells[:, None]}

    def at(self, ops: Ops[Array], series: Array, cells: Array) -> dict[str, Array]:
        """The ``centre`` and ``spread`` at some places on the grid."""
        n_cells = self.grid.n_cells
        cells = ops.fill(cells, ops.gaps(cells), n_cells)
        left = ops.clip(ops.xp.floor(cells), 0, n_cells - 1)
        rows, along = series * (n_cells + 1) + ops.cast(left, np.int64), (cells - left)[:, None]

        def at_rows(curves: np.ndarray) -> Array:
            table = ops.constant(curves.reshape(-1, curves.shape[-1]))
            low, high = ops.take(table, rows), ops.take(table, rows + 1)
            return low + (high - low) * ops.cast(along, np.float32)

        return {"centre": at_rows(self.centres), "spread": at_rows(self.spreads)}

    def averaged_except(self, positions: Collection[int]) -> Self:
        """The level averaged over all key columns but those at ``positions``: each series gets the
        mean of the series that agree with it in those. ``explain`` leaves out a key in this way."""
        if self.grid.series is None:
            return self
        is_known = [j in positions for j in self.grid.keys[0] + self.grid.keys[1]]
        keys = self.grid.series.keys() * is_known
        _, alike, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)

        def averaged(curves: np.ndarray) -> np.ndarray:
            sums = np.zeros((len(counts), *curves.shape[1:]))
            np.add.at(sums, alike.ravel(), curves[1:])
            means = (sums / counts[:, None, None])[alike.ravel()].astype(np.float32)
            return np.concatenate([curves[:1] if positions else means[:1], means])

        return replace(self, centres=averaged(self.centres), spreads=averaged(self.spreads))

    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        return self.encode(NUMPY, self.read(TableReader(table)))

    def pooled(self) -> np.ndarray:
        """The level of all series together about its mean, of shape (n_date_edges, n_outputs)."""
        cells = self.grid.cells_of(NUMPY, self.grid.timeline.edge_times)
        *curve, mean = self.centres[0]
        at_edges = [np.interp(cells, np.arange(len(own)), own) for own in np.transpose(curve)]
        return np.transpose(at_edges) - mean

    def row_weights(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        """Weights that give small series a say in training, though less than large ones."""
        return 1 / (inputs["spread"].mean(axis=1) + self.spread_offset) / self.mean_weight


def _with_mean(curves: np.ndarray) -> np.ndarray:
    return np.concatenate([curves, curves.mean(axis=1, keepdims=True)], axis=1).astype(np.float32)


def add_level(outputs: Array, inputs: Mapping[str, Array]) -> Array:
    """Scale outputs by their series' spread and add its level, if the inputs hold a level."""
    return inputs["centre"] + inputs["spread"] * outputs if "centre" in inputs else outputs
