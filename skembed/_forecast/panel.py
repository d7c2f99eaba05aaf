"""A table as a panel: which columns tell its series apart, and where each row lies among those
series and among even cells of time."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from .._columns.base import FitContext
from .._columns.reading import Reader, TableReader
from .._data.chunks import Chunk
from .._table import CATEGORICAL, NUMERICAL, Key
from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as
from ..preprocessing.temporal._timeline import Timeline
from ..preprocessing.vocabulary._tokens import Vocabulary

_MAX_KEYS = 3
_MAX_CANDIDATES = 10
_MAX_PROPOSALS = 3
# At a typical time, at least this share of the series has a row.
_MIN_DENSITY = 0.25
_MIN_EXPECTED_PAIRS = 5

_MIN_CELLS = 16
# The most numbers in all curves together.
_MAX_POINTS = 2**21
_SAMPLE_CELLS = 2**22


def _n_pairs(codes: np.ndarray) -> float:
    counts = np.bincount(pd.factorize(codes)[0]).astype(np.float64)
    return float(counts @ (counts - 1) / 2)


def propose_keys(
    times: np.ndarray, candidates: dict[int, np.ndarray], share: float
) -> list[tuple[int, ...]]:
    """Sets of the fewest candidates, by position, whose values hardly ever repeat at one time.

    The rows are a random ``share`` of the table. By chance, two rows at one time would be of one
    series as often as any two rows are.
    """
    moments = pd.factorize(times)[0]
    n_rows, n_together = len(times), _n_pairs(moments)
    if not n_together or not candidates:
        return []
    most_series = (1 + 2 * n_together / n_rows / share) / _MIN_DENSITY
    codes = {j: pd.factorize(values, use_na_sentinel=False)[0] for j, values in candidates.items()}
    plausible = [j for j in codes if 1 <= codes[j].max() < most_series]
    plausible = sorted(plausible, key=lambda j: -codes[j].max())[:_MAX_CANDIDATES]
    for n_keys in range(1, _MAX_KEYS + 1):
        found = []
        for keys in combinations(sorted(plausible), n_keys):
            sizes = [codes[j].max() + 1 for j in keys]
            series = pd.factorize(np.ravel_multi_index([codes[j] for j in keys], sizes))[0]
            expected = n_together * _n_pairs(series) / (n_rows * (n_rows - 1) / 2)
            is_testable = series.max() < most_series and expected >= _MIN_EXPECTED_PAIRS
            if is_testable and _n_pairs(series * n_rows + moments) < expected / 10:
                found.append((series.max(), keys))
        if found:
            return [keys for _, keys in sorted(found)[:_MAX_PROPOSALS]]
    return []


@stored_as("series")
class SeriesIndex:
    """Numbers the fitted combinations of keys from 1. Any other is series 0, the pool of all."""

    # The rising values of each key.
    values: list[np.ndarray]
    # The rising codes of the combinations, in which each key is a digit.
    codes: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> "SeriesIndex":
        """Index the distinct rows of a float64 matrix with a column for each key and no gaps."""
        values = [np.unique(column) for column in keys.T]
        digits = [
            rising.searchsorted(column) for rising, column in zip(values, keys.T, strict=True)
        ]
        codes = np.ravel_multi_index(digits, list(map(len, values)))
        return cls(values, np.unique(codes).astype(np.int64))

    def keys(self) -> np.ndarray:
        """The keys of series 1 and onwards, as ``of`` takes them."""
        digits = np.unravel_index(self.codes, list(map(len, self.values)))
        return np.transpose([rising[i] for rising, i in zip(self.values, digits, strict=True)])

    def __len__(self) -> int:
        return len(self.codes) + 1

    def look_up(self, ops: Ops[Array], keys: Array) -> Array:
        code, is_known = ops.find(self.values[0], keys[:, 0])
        for i, rising in enumerate(self.values[1:], start=1):
            digit, is_found = ops.find(rising, keys[:, i])
            code, is_known = code * len(rising) + digit, is_known & is_found
        position, is_found = ops.find(self.codes, code)
        return ops.xp.where(is_known & is_found, position + 1, 0)


@stored_as("level_grid")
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
            tokens = reader.tokens(self.keys[0], self.vocabulary)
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
    free = [j for j in range(len(schema)) if j not in context.constrained]
    every = _with_key_columns(plain, context, free)
    if not every.key_positions:
        return []

    def sample(chunk: Chunk) -> np.ndarray:
        rows = np.random.default_rng(0).permutation(chunk.table.n_rows)
        table = schema.view(chunk.table.rows(rows[: _SAMPLE_CELLS // len(schema)]))
        columns = every.read(TableReader(table))
        elapsed, _ = plain.timeline.mask_and_round(NUMPY, columns["elapsed"], columns["wall"])
        return np.c_[elapsed, columns["keys"]][~np.isnan(elapsed)]

    times, *values = context.data.sampled().stacked(sample).T
    pairs = zip(every.keys[0] + every.keys[1], values, strict=True)
    candidates = {j: column for j, column in pairs if not np.nan_to_num(column % 1).any()}
    return propose_keys(times, candidates, max(len(times), 1) / context.data.n_rows)
