"""A read-only view of a table that hands out typed columns; and its form for a fit, which converts
each column only once, however often it is read."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from .cells import DURATIONS, FEW_CELLS, NO_MARKERS, Column, Key, Markers, distinct
from .lists import holds_lists, list_cells, to_tags, to_vectors
from .numbers import NumberFormat, plain_numbers, refuse_infinite, to_numbers
from .times import TimeFormat, Timestamps, to_times

# Tables are converted this many cells at a time, which bounds the working memory.
_CHUNK_CELLS = 2**21
_CACHED_ROWS = 4096

Converted = TypeVar("Converted")


@dataclass
class Table:
    """Cells in their original container, converted when a column is asked for."""

    # A 2-D array, or one sliceable object a column.
    cells: np.ndarray | list[Column]
    n_rows: int
    # For messages and output names: the labels as text, or x0, x1, ...
    names: list[str]
    # The container's own column labels, if it has any.
    labels: list[object] | None = None
    # Turns an item of ``cells`` into a NumPy or pandas array.
    convert: Callable[..., Column] | None = None
    markers: Sequence[Markers] | None = None
    # Positions of the columns that read as all missing, whatever they hold.
    blanked: frozenset[int] = frozenset()
    # By position, the layouts of the columns whose text is read as times.
    layouts: Mapping[int, str] = field(default_factory=dict)
    # By position, the formats of the columns whose text is read as numbers.
    number_formats: Mapping[int, NumberFormat] = field(default_factory=dict)
    # The index, if the table is a whole pandas frame.
    index: pd.Index | None = None

    @property
    def n_columns(self) -> int:
        return len(self.names)

    def rows(self, rows: slice | np.ndarray) -> Self:
        """The rows in a slice or an array of positions."""
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        if isinstance(self.cells, np.ndarray):
            return replace(self, cells=self.cells[rows], n_rows=n_rows)
        cells = [column[rows] for column in self.cells]
        return replace(self, cells=cells, n_rows=n_rows, index=None)

    def select(self, positions: Sequence[int]) -> Self:
        """Some of the columns, under the same names. A schema must then view them anew."""
        is_array = isinstance(self.cells, np.ndarray)
        cells = [self.cells[:, j] if is_array else self.cells[j] for j in positions]  # type: ignore[call-overload]
        return replace(self, cells=cells, names=[self.names[j] for j in positions], labels=None)

    def chunks(self, width: int | None = None) -> Iterator[tuple[slice, Self]]:
        """Runs of rows small enough to convert ``width`` columns at once; by default, all."""
        size = max(_CHUNK_CELLS // max(width or self.n_columns, 8), 256)
        for start in range(0, self.n_rows, size):
            rows = slice(start, start + size)
            yield rows, self if size >= self.n_rows else self.rows(rows)

    def column(self, j: int) -> Column:
        """Column ``j`` as a NumPy or pandas array, before markers are applied."""
        if j in self.blanked:
            return np.full(self.n_rows, np.nan)
        if isinstance(self.cells, np.ndarray):
            return self.cells[:, j]
        return self.cells[j] if self.convert is None else self.convert(self.cells[j])

    def as_container(self) -> np.ndarray | pd.DataFrame:
        """The cells as a pandas frame, or as an array if they had no labels."""
        if self.labels is None and isinstance(self.cells, np.ndarray):
            return self.cells
        columns = map(self.column, range(self.n_columns))
        return pd.DataFrame(dict(zip(self.labels or self.names, columns, strict=True)))

    def markers_of(self, j: int) -> Markers:
        return self.markers[j] if self.markers else NO_MARKERS

    def numbers(self, positions: Sequence[int] | None = None) -> np.ndarray:
        """A float64 block of shape (n_rows, len(positions)). It may be the caller's memory."""
        columns = range(self.n_columns) if positions is None else positions
        block = None
        if isinstance(self.cells, np.ndarray) and not self.markers and not self.blanked:
            is_whole = len(columns) == self.n_columns and list(columns) == sorted(columns)
            block = plain_numbers(self.cells if is_whole else self.cells[:, columns])
        if block is None:
            block = np.empty((self.n_rows, len(columns)), order="F")
            for i, j in enumerate(columns):
                block[:, i] = self._to_numbers(j)
        refuse_infinite(block, [self.names[j] for j in columns])
        return block

    def _to_numbers(self, j: int) -> np.ndarray:
        number_format = self.number_formats.get(j)
        return to_numbers(self.column(j), self.names[j], self.markers_of(j), number_format)

    def number_columns(self, positions: Sequence[int]) -> np.ndarray:
        """The transpose of ``numbers``, in which each column is contiguous."""
        if not (isinstance(self.cells, np.ndarray) and self.is_numeric):
            return np.ascontiguousarray(self.numbers(positions).T)
        columns = np.empty((len(positions), self.n_rows))
        # An array's rows are read while they are in the cache, and not once for each column.
        for start in range(0, self.n_rows, _CACHED_ROWS):
            rows = slice(start, start + _CACHED_ROWS)
            columns[:, rows] = self.rows(rows).numbers(positions).T
        return columns

    def distinct(self, j: int) -> tuple[np.ndarray, list[object]]:
        """Column ``j`` as codes into a list of its values. Code -1 is a missing cell."""
        return distinct(self.column(j), self.names[j])

    def categories(self, j: int) -> tuple[np.ndarray, list[Key]]:
        """Column ``j`` as codes into a list of category keys. The last key is None, for missing
        cells."""
        codes, values = self.distinct(j)
        return codes, [*self.markers_of(j).keys(values, self.names[j]), None]

    def texts(self, j: int) -> tuple[list[str], bool]:
        """A column's distinct texts, stripped, and whether all of its cells are text or missing."""
        if holds_lists(self.column(j)):
            return [], False
        keys = [key for key in self.categories(j)[1] if key is not None]
        texts = [key.strip() for key in keys if isinstance(key, str)]
        return list(dict.fromkeys(filter(None, texts))), len(texts) == len(keys)

    def order(self, j: int) -> list[Key]:
        """The categories that an ordered categorical column declares, from the lowest; none for
        any other column."""
        dtype = self.column(j).dtype
        if not (isinstance(dtype, pd.CategoricalDtype) and dtype.ordered):
            return []
        keys = self.markers_of(j).keys(list(dtype.categories), self.names[j])
        return [key for key in keys if key is not None]

    def tags(self, j: int) -> list[list[Key] | None]:
        return to_tags(self.column(j), self.names[j], self.markers_of(j))

    def vectors(self, j: int, length: int | None = None) -> np.ndarray:
        return to_vectors(self.column(j), self.names[j], self.markers_of(j), length)

    def has_list(self, j: int) -> np.ndarray:
        """Which cells of a column of lists are no gaps."""
        cells = list_cells(self.column(j), self.names[j], self.markers_of(j))
        return np.array([cell is not None for cell in cells], bool)

    @property
    def is_numeric(self) -> bool:
        """Whether the table is a NumPy array of numbers."""
        return isinstance(self.cells, np.ndarray) and self.cells.dtype.kind in "fiub"

    def durations(self) -> set[int]:
        """The positions of the columns that hold durations, by their dtype or first cells."""

        def has_durations(cells: Column) -> bool:
            if cells.dtype != object:
                return cells.dtype.kind == "m"
            kinds = set(map(type, cells[:FEW_CELLS].flat))
            return any(issubclass(kind, DURATIONS) for kind in kinds)

        if isinstance(self.cells, np.ndarray) and not has_durations(self.cells):
            return set()
        head = self if self.convert is None else self.rows(slice(FEW_CELLS))
        return {j for j in range(self.n_columns) if has_durations(head.column(j))}

    def times(self, j: int, time_format: TimeFormat) -> Timestamps:
        return to_times(
            self.column(j), self.names[j], self.markers_of(j), time_format, self.layouts.get(j)
        )


def find_column(column: object, names: Sequence[str], parameter: str) -> int:
    """The position among ``names`` of a column given by name or 0-based position."""
    if isinstance(column, str) and column in names:
        return names.index(column)
    if not isinstance(column, bool) and isinstance(column, Integral):
        position = int(column)
        if -len(names) <= position < len(names):
            return position % len(names)
    raise ValueError(
        f"{parameter} names the column {column!r}, which the table does not have. Give a 0-based "
        f"position below {len(names)} or one of {list(names)!r:.400}."
    )


class _WholeColumn:
    """All cells of one column, and each conversion of them that has been asked for."""

    def __init__(self, cells: Column) -> None:
        self.cells = cells
        self._conversions: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, convert: Callable[[], Converted]) -> Converted:
        if key not in self._conversions:
            self._conversions[key] = convert()
        return self._conversions[key]

    def distinct(self, cells: Column, name: str) -> tuple[np.ndarray, list[object]]:
        return self._once("distinct", lambda: distinct(cells, name))

    def numbers(
        self, name: str, markers: Markers, number_format: NumberFormat | None
    ) -> np.ndarray:
        return self._once(
            ("numbers", markers, number_format),
            lambda: to_numbers(self.cells, name, markers, number_format, self.distinct),
        )

    def times(
        self, name: str, markers: Markers, time_format: TimeFormat, layout: str | None
    ) -> Timestamps:
        def convert() -> Timestamps:
            return to_times(self.cells, name, markers, time_format, layout, self.distinct)

        key = "times", markers, time_format.unit, time_format.format, layout
        times = self._once(key, convert)
        # Only where the cells mix zones does the given time zone change how they are read.
        return self._once((key, time_format.timezone), convert) if times.is_mixed else times


@dataclass
class CachedTable(Table):
    """Some rows of a table, kept as their positions in its converted columns."""

    whole: Table = field(kw_only=True)
    # None stands for all rows.
    positions: np.ndarray | None = None

    @classmethod
    def of(cls, table: Table) -> Self:
        columns: list[Any] = [_WholeColumn(table.column(j)) for j in range(table.n_columns)]
        return cls(columns, table.n_rows, table.names, table.labels, whole=table)

    def _whole_column(self, j: int) -> _WholeColumn:
        if j in self.blanked:
            return _WholeColumn(np.full(self.whole.n_rows, np.nan))
        return self.cells[j]  # type: ignore[return-value]

    def _own_rows(self, values: Any) -> Any:
        return values if self.positions is None else values[self.positions]

    def rows(self, rows: slice | np.ndarray) -> Self:
        if self.positions is not None:
            positions = self.positions[rows]
        else:
            positions = np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows
        return replace(self, positions=positions, n_rows=len(positions))

    def as_container(self) -> np.ndarray | pd.DataFrame:
        rows = self.whole if self.positions is None else self.whole.rows(self.positions)
        return rows.as_container()

    def column(self, j: int) -> Column:
        return self._own_rows(self._whole_column(j).cells)

    def distinct(self, j: int) -> tuple[np.ndarray, list[object]]:
        column = self._whole_column(j)
        codes, values = column.distinct(column.cells, self.names[j])
        if self.positions is None:
            return codes, values
        codes, present = pd.factorize(codes[self.positions])
        return codes, [None if code < 0 else values[code] for code in present.tolist()]

    def _to_numbers(self, j: int) -> np.ndarray:
        reading = self.names[j], self.markers_of(j), self.number_formats.get(j)
        return self._own_rows(self._whole_column(j).numbers(*reading))

    def times(self, j: int, time_format: TimeFormat) -> Timestamps:
        reading = self.names[j], self.markers_of(j), time_format, self.layouts.get(j)
        times = self._whole_column(j).times(*reading)
        return times._replace(seconds=self._own_rows(times.seconds))
