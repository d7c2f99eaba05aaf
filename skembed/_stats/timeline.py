"""A time column as a network reads it: at its fitted resolution, and without far-off dates."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as
from .calendar import Resolution
from .clocks import Clock
from .harmonics import DAY, MONTH, WEEK, YEAR

_N_DATE_BINS = 200


@stored_as("timeline")
@dataclass(frozen=True)
class Timeline:
    clock: Clock
    resolution: Resolution
    # The usual seconds between distinct times.
    spacing: float
    # Times beyond these are missing. They are infinite unless there were such times at fit.
    fences: tuple[float, float]
    # Quantiles of the trend, from its lowest to its highest.
    date_edges: np.ndarray

    @classmethod
    def of(
        cls, clock: Clock, fences: tuple[float, float], elapsed: np.ndarray, wall: np.ndarray
    ) -> Self:
        """From a sample of the column's present times."""
        distinct = np.unique(wall)
        resolution = Resolution.of(distinct, clock.summary["step_ms"] / 1000)
        spacing = float(np.median(np.diff(distinct))) if len(distinct) > 1 else 0.0
        if resolution.unit == "months":
            spacing = round(spacing / MONTH) * MONTH
        inner = clock.trend_of(NUMPY, np.unique(elapsed), np.float32)
        if len(inner) > _N_DATE_BINS:
            inner = np.quantile(inner, np.arange(1, _N_DATE_BINS) / _N_DATE_BINS)
        edges = np.unique(np.array([*clock.trend_range, *inner], np.float32)).astype(np.float64)
        return cls(clock, resolution, spacing, fences, edges)

    @property
    def edge_times(self) -> np.ndarray:
        """``date_edges`` in elapsed seconds."""
        return np.interp(self.date_edges, self.clock.trend_range, self.clock.extent)

    @property
    def span(self) -> float:
        """NaN if the column was empty."""
        return self.clock.extent[1] - self.clock.extent[0]

    @property
    def has_history(self) -> bool:
        """Whether there are earlier and later times, and the user wants them told apart."""
        return self.clock.trend and self.span > 0 and not self.clock.is_time_of_day

    @property
    def periods(self) -> list[float]:
        """Those that have harmonics which its times resolve."""
        pairs = zip(self.clock.periods, self.clock.orders, strict=True)
        return [period for period, order in pairs if order and period >= 1.9 * self.spacing]

    def cell_length(self, max_cells: int) -> float:
        """A length, of whole steps and whole short cycles, for at most so many cells."""
        least = (self.span + self.spacing) / max_cells
        cycles = [p for p in self.periods if p <= max(self.span / 12, 0) and p < MONTH]
        unit = max([*cycles, self.spacing if self.resolution.step else 0])
        if not unit or (unit < DAY < least):
            unit = next((u for u in (WEEK, DAY) if u < least), max(least, self.spacing))
        length = math.ceil(least / unit) * unit
        if self.resolution.unit == "months" and length < YEAR:
            # Every year must be cut alike.
            length = next(n * MONTH for n in (1, 2, 3, 4, 6, 12) if n * MONTH >= length - 1)
        return length

    def settle(self, ops: Ops[Array], elapsed: Array, wall: Array) -> tuple[Array, Array]:
        """What ``Reader.seconds`` gave, as it counts."""
        if math.isfinite(self.fences[1]):
            is_far = (elapsed < self.fences[0]) | (elapsed > self.fences[1])
            wall = ops.fill(wall, is_far, math.nan)
        snapped = self.resolution.snap(ops, wall)
        return elapsed + (snapped - wall), snapped
