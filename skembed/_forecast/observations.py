"""The rows of a fit as the level sees them, and their sums by series and cell of time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from .._columns import dense_design
from .._columns.base import ColumnGroup
from .._columns.reading import TableReader
from .._data.chunks import Chunk, ChunkList
from .._data.dataset import Dataset
from .._table import Schema
from .._tasks.base import Supervised
from .._utils.ops import NUMPY
from .panel import Grid

_MAX_REGRESSORS = 64
# With more series than this, a column's effect is the same in all of them.
_MAX_REGRESSED_SERIES = 1000
_BLOCK_ROWS = 2**17


def ratio(total: np.ndarray, weight: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    shape = np.broadcast_shapes(np.shape(total), np.shape(weight))
    return np.divide(total, weight, out=np.full(shape, otherwise, float), where=weight > 0)


@dataclass(frozen=True)
class Observations:
    """The rows that have a date, with what a level is estimated from. Each array has the rows on
    its first axis."""

    series: np.ndarray
    # The time, counted in the grid's cells.
    cells: np.ndarray
    weights: np.ndarray
    # The target, of shape (n_rows, n_outputs).
    values: np.ndarray
    # The other columns, and the date's harmonics, as inputs of a linear model.
    regressors: np.ndarray
    harmonics: np.ndarray
    # The fold that holds out each row.
    folds: np.ndarray
    # See ``Chunk.clusters``.
    clusters: np.ndarray

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, f.name)[rows] for f in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    @property
    def design(self) -> np.ndarray:
        return np.hstack([self.regressors, self.harmonics])

    def look_up(self, curves: np.ndarray) -> np.ndarray:
        """Each row's entry of ``curves``, which has shape (n_series, n_cells, ...)."""
        return np.asarray(curves[self.series, np.rint(self.cells).astype(np.intp)])


@dataclass(frozen=True)
class Sums:
    """Weighted sums over rows. Unlike the rows, they fit in memory for a table of any length."""

    n_rows: int
    # Of shape (n_series, n_cells), and the next two with n_outputs in front.
    weights: np.ndarray
    values: np.ndarray
    squares: np.ndarray
    # The regressors by cell, and by series and cell; the whole design by series.
    by_cell: np.ndarray
    by_both: np.ndarray
    by_series: np.ndarray

    @classmethod
    def of(cls, rows: Observations, grid: Grid) -> Self:
        cells, shape = np.rint(rows.cells).astype(np.intp), (grid.n_series, grid.n_cells)

        def summed(columns: np.ndarray, codes: np.ndarray, *shape: int) -> np.ndarray:
            sums = [np.bincount(codes, rows.weights * c, int(np.prod(shape))) for c in columns.T]
            return np.reshape(sums, (len(sums), *shape))

        both = rows.series * grid.n_cells + cells
        n_regressed = None if grid.n_series <= _MAX_REGRESSED_SERIES else 0
        return cls(
            len(rows),
            summed(np.ones((len(rows), 1)), both, *shape)[0],
            summed(rows.values, both, *shape),
            summed(rows.values**2, both, *shape),
            summed(rows.regressors, cells, grid.n_cells),
            summed(rows.regressors[:, :n_regressed], both, *shape),
            summed(rows.design, rows.series, grid.n_series),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def counts(self) -> np.ndarray:
        """Each series' number of rows, where a row counts by its weight."""
        return ratio(self.weights.sum(axis=1) * self.n_rows, self.weights.sum(), 0)


@dataclass(frozen=True)
class ObservationReader:
    """Turns chunks of a table into observations."""

    schema: Schema
    groups: Sequence[ColumnGroup]
    task: Supervised
    # The positions of columns that are no regressors, beside a grid's keys.
    left_out: Collection[int] = field(default=(), kw_only=True)

    def values(self, chunk: Chunk, series: np.ndarray) -> np.ndarray:
        return self.task.level_values(chunk)

    def observe(self, grid: Grid, chunk: Chunk) -> Observations:
        reader = TableReader(self.schema.view(chunk.table))
        columns = grid.read(reader)
        series, cells = grid.place(NUMPY, columns)
        keys = {*grid.key_positions, *self.left_out}
        rows = Observations(
            series,
            cells,
            chunk.row_weights(),
            self.values(chunk, series),
            dense_design(self.groups, reader.table, _MAX_REGRESSORS, keys),
            grid.harmonics(columns),
            chunk.folds,
            chunk.clusters(),
        )
        return rows[~np.isnan(cells)]

    def sums(self, grid: Grid, data: Dataset, n_folds: int = 0) -> list[Sums]:
        """The sums of all rows, then those of each fold's training rows, from one pass."""

        def of_block(chunk: Chunk) -> list[Sums]:
            rows = self.observe(grid, chunk)
            parts = [rows, *(rows[rows.folds != k] for k in range(n_folds))]
            return [Sums.of(part, grid) for part in parts]

        def merge(first: list[Sums], second: list[Sums]) -> list[Sums]:
            return list(map(add, first, second))

        def summarise(chunk: Chunk) -> list[Sums]:
            n_rows = chunk.table.n_rows
            blocks = np.array_split(np.arange(n_rows), n_rows // _BLOCK_ROWS + 1)
            return reduce(merge, map(of_block, map(chunk.rows, blocks)))

        return data.reduce(summarise, merge)

    def sample(self, grid: Grid, data: ChunkList) -> Observations:
        """All rows, or the same random draw from them whatever the grid."""

        def draw(chunk: Chunk) -> Observations:
            rows = np.random.default_rng(0).permutation(chunk.table.n_rows)[:_BLOCK_ROWS]
            return self.observe(grid, chunk.rows(np.sort(rows)))

        return Observations.joined(data.gather(draw))
