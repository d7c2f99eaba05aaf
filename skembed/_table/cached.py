"""A training table that converts each of its columns once, however often a fit reads it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from .cells import Column, Markers, distinct
from .numbers import NumberFormat, to_numbers
from .table import Table
from .times import TimeFormat, Timestamps, to_times

Converted = TypeVar("Converted")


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

    def viewed_as(
        self,
        names: list[str],
        markers: Sequence[Markers] | None,
        blanked: frozenset[int],
        layouts: Mapping[int, str],
        number_formats: Mapping[int, NumberFormat],
    ) -> Self:
        return replace(
            self,
            names=names,
            markers=markers,
            blanked=blanked,
            layouts=layouts,
            number_formats=number_formats,
        )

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
