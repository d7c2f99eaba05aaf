"""A table as a panel: its rows placed among series, and among even cells of time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._data.chunks import Chunk
from .._network.groups.base import FitContext
from .._network.readers import Reader, TableReader
from .._table import CATEGORICAL, NUMERICAL, Key
from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as
from ..preprocessing.temporal._timeline import Timeline
from ..preprocessing.vocabulary._tokens import Vocabulary
from .series import SeriesIndex, propose_keys

_MIN_CELLS = 16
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
    keys: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    # It has every value of the categorical keys that reaches min_frequency, however many they are.
    vocabulary: Vocabulary | None = None
    series: SeriesIndex | None = None
    # The seconds in a cell.
    length: float = 1.0
    n_cells: int = 1

    @property
    def key_positions(self) -> list[int]:
        return sorted(self.keys[0] + self.keys[1])

    @property
    def n_series(self) -> int:
        """The number of series, including series 0: the pool, which also takes the rows whose keys
        are new or missing."""
        return len(self.series) if self.series else 1

    @property
    def periods(self) -> list[float]:
        """The periods that the cells resolve, counted in cells."""
        return [p / self.length for p in self.timeline.periods if p > 1.9 * self.length]

    @property
    def _last_middle(self) -> float:
        timeline = self.timeline
        return timeline.fourier.extent[1] - (self.length - timeline.resolution.seconds) / 2

    @property
    def middles(self) -> np.ndarray:
        """The middle of each cell, in elapsed seconds."""
        return self._last_middle - self.length * np.arange(self.n_cells)[::-1]

    def with_cells(self, max_cells: int, n_outputs: int) -> Self:
        timeline, room = self.timeline, _MAX_POINTS / self.n_series / n_outputs
        length = timeline.cell_length(int(np.clip(room, _MIN_CELLS, max_cells)))
        n_cells = int((timeline.span + timeline.resolution.seconds / 2) // length) + 1
        return replace(self, length=length, n_cells=n_cells)

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        elapsed, wall = reader.seconds(self.position, self.timeline.fourier)
        keys = [reader.numbers(self.keys[1])] if self.keys[1] else []
        if self.vocabulary is not None:
            tokens = reader.tokens(self.keys[0], self.vocabulary, quiet=self.keys[0])
            keys.insert(0, reader.ops.cast(tokens, np.float64))
        columns = {"elapsed": elapsed, "wall": wall}
        return columns | {"keys": reader.ops.concat(keys, 1)} if keys else columns

    def cells_of(self, ops: Ops[Array], elapsed: Array) -> Array:
        """Times counted in cells, from the first cell's middle to the last one's; NaN for a gap."""
        cells = (elapsed - self._last_middle) / self.length + (self.n_cells - 1)
        return ops.clip(cells, 0, self.n_cells - 1)

    def with_key_of(self, series: np.ndarray, j: int, others: np.ndarray) -> np.ndarray:
        """The series that some rows would be in, if their key column ``j`` were that of the
        ``others``."""
        assert self.series is not None
        keys = np.pad(self.series.keys(), [(1, 0), (0, 0)], constant_values=np.nan)
        is_swapped = np.equal(self.keys[0] + self.keys[1], j)
        return self.series.look_up(NUMPY, np.where(is_swapped, keys[others], keys[series]))

    def harmonics(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        """The sines and cosines of the rows' times."""
        fourier = self.timeline.fourier
        seconds = self.timeline.mask_and_round(NUMPY, columns["elapsed"], columns["wall"])
        return fourier.features(NUMPY, *seconds, np.float32)[:, : fourier.n_waves]

    def place(self, ops: Ops[Array], columns: dict[str, Array]) -> tuple[Array, Array]:
        """Each row's series, and its time in cells."""
        elapsed, _ = self.timeline.mask_and_round(ops, columns["elapsed"], columns["wall"])
        cells = self.cells_of(ops, elapsed)
        if self.series is None:
            return ops.xp.zeros_like(cells, dtype=ops.xp.int64), cells
        return self.series.look_up(ops, columns["keys"]), cells


def _with_key_columns(
    plain: Grid, context: FitContext, positions: Collection[int], earlier: Grid | None = None
) -> Grid:
    """A grid that reads these keys. The categories of an ``earlier`` grid come first."""
    categorical, numerical = (
        tuple(j for j in context.schema.positions(role) if j in positions)
        for role in (CATEGORICAL, NUMERICAL)
    )

    def categories(j: int) -> list[Key]:
        known = (
            [*earlier.vocabulary.columns[j].categories] if earlier and earlier.vocabulary else []
        )
        found = context.counts[j]
        return [*known, *found["values"][found["counts"] >= context.min_rows]]

    listed = {j: categories(j) for j in categorical}
    vocabulary = Vocabulary.listing(listed, len(context.schema)) if listed else None
    return replace(plain, keys=(categorical, numerical), vocabulary=vocabulary)


def with_series(
    plain: Grid, context: FitContext, positions: Collection[int], earlier: Grid | None = None
) -> Grid:
    """A grid whose series are the combinations of these keys that occur, or that ``earlier``
    has."""
    if not positions:
        return plain
    keyed, schema = _with_key_columns(plain, context, positions, earlier), context.schema
    seen = context.data.reduce(
        lambda chunk: np.unique(keyed.read(TableReader(schema.view(chunk.table)))["keys"], axis=0),
        lambda a, b: np.unique(np.concatenate([a, b]), axis=0),
    )
    if earlier is not None:
        seen = np.concatenate([seen, renumbered_keys(earlier, keyed)])
    # The first tokens are those of gaps.
    has_gap = np.isnan(seen).any(axis=1) | (seen[:, : len(keyed.keys[0])] < len(schema)).any(axis=1)
    return plain if has_gap.all() else replace(keyed, series=SeriesIndex.of(seen[~has_gap]))


def renumbered_keys(earlier: Grid, later: Grid) -> np.ndarray:
    """The keys of the ``earlier`` grid's series, as the ``later`` grid reads them."""
    assert earlier.series is not None
    keys, n = earlier.series.keys(), len(earlier.keys[0])
    if earlier.vocabulary and later.vocabulary:
        shifts = (later.vocabulary.offsets - earlier.vocabulary.offsets)[list(earlier.keys[0])]
        keys[:, :n] += shifts * (keys[:, :n] >= len(later.vocabulary.columns))
    return keys


def proposed_keys(plain: Grid, context: FitContext) -> Sequence[tuple[int, ...]]:
    """The sets of columns that make the table a panel, with one row for a series and a time."""
    schema = context.schema
    every = _with_key_columns(
        plain, context, [j for j in range(len(schema)) if j not in context.constrained]
    )
    if not every.key_positions:
        return []

    def sample(chunk: Chunk) -> np.ndarray:
        rows = np.random.default_rng(0).permutation(chunk.table.n_rows)
        table = schema.view(chunk.table.rows(rows[: _SAMPLE_CELLS // len(schema)]))
        columns = every.read(TableReader(table))
        elapsed, _ = plain.timeline.mask_and_round(NUMPY, columns["elapsed"], columns["wall"])
        return np.c_[elapsed, columns["keys"]][~np.isnan(elapsed)]

    times, *values = np.concatenate(context.data.sampled().gather(sample)).T
    pairs = zip(every.keys[0] + every.keys[1], values, strict=True)
    candidates = {j: column for j, column in pairs if not np.nan_to_num(column % 1).any()}
    return propose_keys(times, candidates, max(len(times), 1) / context.data.n_rows)
