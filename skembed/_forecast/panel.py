"""A table as a panel: its rows placed among series, and among even cells of time."""

from dataclasses import dataclass, replace

import numpy as np

from .._data.chunks import Chunk
from .._data.dataset import Dataset
from .._network.readers import Reader, TableReader
from .._table import CATEGORICAL, NUMERICAL, Schema
from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as
from ..preprocessing.temporal._timeline import Timeline
from ..preprocessing.vocabulary._tokens import Vocabulary
from .series import SeriesIndex, find_keys

_MAX_CELLS, _MIN_CELLS = 256, 16
# The most numbers in all curves together.
_MAX_POINTS = 2**21
_SAMPLE_CELLS = 2**22


@stored_as("level_grid")
@dataclass(frozen=True)
class Grid:
    """Places rows among series, and among even cells of time that end with the last one."""

    position: int
    timeline: Timeline
    # The positions of the categorical keys and of the numerical ones.
    keys: tuple[tuple[int, ...], tuple[int, ...]]
    vocabulary: Vocabulary | None
    series: SeriesIndex | None
    length: float
    n_cells: int

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        elapsed, wall = reader.seconds(self.position, self.timeline.fourier)
        keys = [reader.numbers(self.keys[1])] if self.keys[1] else []
        if self.vocabulary is not None:
            tokens = reader.tokens(self.keys[0], self.vocabulary, quiet=True)
            keys.insert(0, reader.ops.cast(tokens, np.float64))
        columns = {"elapsed": elapsed, "wall": wall}
        return columns | {"keys": reader.ops.concat(keys, 1)} if keys else columns

    def cells_of(self, ops: Ops[Array], elapsed: Array) -> Array:
        """Times counted in cells, from the first cell's middle to the last one's; NaN for a gap."""
        last = (
            self.timeline.fourier.extent[1] - (self.length - self.timeline.resolution.seconds) / 2
        )
        return ops.clip((elapsed - last) / self.length + (self.n_cells - 1), 0, self.n_cells - 1)

    def place(self, ops: Ops[Array], columns: dict[str, Array]) -> tuple[Array, Array]:
        """Each row's series, and its time in cells."""
        elapsed, _ = self.timeline.mask_and_round(ops, columns["elapsed"], columns["wall"])
        cells = self.cells_of(ops, elapsed)
        if self.series is None:
            return ops.xp.zeros_like(cells, dtype=ops.xp.int64), cells
        return self.series.look_up(ops, columns["keys"]), cells


def lay_grid(
    position: int,
    timeline: Timeline,
    schema: Schema,
    vocabulary: Vocabulary,
    data: Dataset,
    n_outputs: int,
) -> Grid:
    """The grid along the time column at ``position``, with any keys that the rows show."""
    categorical, numerical = schema.positions(CATEGORICAL), schema.positions(NUMERICAL)
    plain = Grid(position, timeline, ((), ()), None, None, 1.0, 1)
    every = replace(plain, keys=(categorical, numerical), vocabulary=vocabulary)

    def read(grid: Grid, chunk: Chunk) -> dict[str, np.ndarray]:
        return grid.read(TableReader(schema.view(chunk.table)))

    def sample(chunk: Chunk) -> np.ndarray:
        rows = np.random.default_rng(0).permutation(chunk.table.n_rows)[
            : _SAMPLE_CELLS // len(schema)
        ]
        columns = read(every, chunk.rows(rows))
        elapsed, _ = timeline.mask_and_round(NUMPY, columns["elapsed"], columns["wall"])
        return np.c_[elapsed, columns["keys"]][~np.isnan(elapsed)]

    times, *values = np.concatenate(data.gather(sample)).T
    candidates = {
        j: v for j, v in zip(categorical + numerical, values, strict=True) if not (v % 1).any()
    }
    keys = find_keys(times, candidates, max(len(times), 1) / data.n_rows)
    grid, n_series = plain, 1
    if keys:
        by_role = (
            tuple(j for j in keys if j in categorical),
            tuple(j for j in keys if j in numerical),
        )
        keyed = replace(
            plain, keys=by_role, vocabulary=vocabulary.only(keys) if by_role[0] else None
        )
        seen = data.reduce(
            lambda chunk: np.unique(np.nan_to_num(read(keyed, chunk)["keys"]), axis=0),
            lambda a, b: np.unique(np.concatenate([a, b]), axis=0),
        )
        series = SeriesIndex.of(seen)
        grid, n_series = replace(keyed, series=series), len(series)
    length = timeline.cell_length(
        int(np.clip(_MAX_POINTS / n_series / n_outputs, _MIN_CELLS, _MAX_CELLS))
    )
    return replace(
        grid,
        length=length,
        n_cells=int((timeline.span + timeline.resolution.seconds / 2) // length) + 1,
    )
