"""A time column as the estimators that train read it."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from ..._data.chunks import ChunkList, ColumnSubset
from ..._data.dataset import Dataset
from ..._estimator import fitted_state
from ..._table import Schema, Table, TimeFormat
from ..._utils.messages import warn
from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.records import stored_as
from .._base import fit_on_columns
from ._calendar import (
    DAY,
    MONTH,
    NO_FENCES,
    WEEK,
    YEAR,
    Resolution,
    far_times,
    find_fences,
    warn_of_far_times,
)
from ._featurizer import TemporalFeaturizer, widened_featurizer
from ._fourier import FourierFeatures, FourierPlan

_N_DATE_BINS = 200


def _read_seconds(table: Table, j: int, time_format: TimeFormat) -> np.ndarray:
    """Column ``j`` as an array of two rows: elapsed seconds, and seconds on the wall clock."""
    times = table.times(j, time_format)
    if times.is_mixed and time_format.timezone is None:
        warn(
            f"Column {table.names[j]!r} mixes offsets from UTC, so its hours are read in UTC. "
            "If they follow one place's clock, name its zone: embedding_config={'temporal': "
            "{'timezone': 'Europe/Oslo'}, ...}. If not, 'timezone': 'UTC' says so."
        )
    zone = time_format.timezone or times.zone
    return np.stack([times.elapsed(zone), times.wall_clock(zone)])


@stored_as("timeline")
class Timeline:
    """One time column's ``TemporalFeaturizer``, and the two steps that come before it: dates far
    from all others are masked, and times are rounded down to the resolution that they had at fit.
    """

    featurizer: TemporalFeaturizer
    resolution: Resolution
    # The usual seconds between distinct times.
    spacing: float
    # Times beyond these are missing. They are infinite unless there were such times at fit.
    fences: tuple[float, float]
    # Quantiles of the trend, from its lowest to its highest.
    date_edges: np.ndarray

    @classmethod
    def fit(cls, featurizer: TemporalFeaturizer, data: Dataset, schema: Schema, j: int) -> Self:
        """Fit ``featurizer`` on column ``j`` without its far dates, or if it is fitted already,
        widen a copy of it to cover the column."""
        is_fitted = hasattr(featurizer, "n_features_in_")
        plan = fitted_state(featurizer).plan if is_fitted else FourierPlan.of(featurizer)
        chunks = data.sampled().chunks
        seconds = [_read_seconds(schema.view(c.table), j, plan.time_format) for c in chunks]
        elapsed, wall = np.concatenate(seconds, axis=1)
        fences = find_fences(elapsed)
        if (is_far := far_times(elapsed, fences)).any():
            warn_of_far_times(schema.names[j], elapsed[is_far], is_dropped=True)
            near = [np.flatnonzero(~far_times(some[0], fences)) for some in seconds]
            chunks = [c.rows(rows) for c, rows in zip(chunks, near, strict=True) if len(rows)]
        if is_fitted:
            source = ColumnSubset(ChunkList(chunks), schema, [j])
            featurizer = widened_featurizer(featurizer, source)
        else:
            fit_on_columns(featurizer, ChunkList(chunks), schema, [j])
        is_kept = ~np.isnan(elapsed) & ~is_far
        fences = fences if is_far.any() else NO_FENCES
        return cls._of(featurizer, fences, elapsed[is_kept], wall[is_kept])

    @classmethod
    def _of(
        cls,
        featurizer: TemporalFeaturizer,
        fences: tuple[float, float],
        elapsed: np.ndarray,
        wall: np.ndarray,
    ) -> Self:
        [fourier], distinct = fitted_state(featurizer).columns, np.unique(wall)
        resolution = Resolution.of(distinct, fourier.summary["step_ms"] / 1000)
        spacing = float(np.median(np.diff(distinct))) if len(distinct) > 1 else 0.0
        if resolution.unit == "months":
            spacing = round(spacing / MONTH) * MONTH
        inner = fourier.trend_of(NUMPY, np.unique(elapsed), np.float32)
        if len(inner) > _N_DATE_BINS:
            inner = np.quantile(inner, np.arange(1, _N_DATE_BINS) / _N_DATE_BINS)
        edges = np.unique(np.array([*fourier.trend_range, *inner], np.float32)).astype(np.float64)
        return cls(featurizer, resolution, spacing, fences, edges)

    @cached_property
    def fourier(self) -> FourierFeatures:
        return fitted_state(self.featurizer).columns[0]

    @property
    def edge_times(self) -> np.ndarray:
        """``date_edges`` in elapsed seconds."""
        return np.interp(self.date_edges, self.fourier.trend_range, self.fourier.extent)

    @property
    def span(self) -> float:
        """The seconds from the first time to the last; NaN if the column was empty."""
        return self.fourier.extent[1] - self.fourier.extent[0]

    @property
    def has_history(self) -> bool:
        """Whether there are earlier and later times, and the user wants them told apart."""
        return self.fourier.trend and self.span > 0 and not self.fourier.is_time_of_day

    @property
    def periods(self) -> list[float]:
        """The periods that have harmonics, and that the spacing of the times can resolve."""
        pairs = zip(self.fourier.periods, self.fourier.orders, strict=True)
        return [period for period, order in pairs if order and period >= 1.9 * self.spacing]

    def cell_length(self, max_cells: int) -> float:
        """The seconds in one cell, if the range is cut into at most ``max_cells``. A cell holds
        whole steps of the times and whole short cycles, such as weeks."""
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

    def mask_and_round(self, ops: Ops[Array], elapsed: Array, wall: Array) -> tuple[Array, Array]:
        """Make far dates missing, and round the other times down. Takes and returns elapsed seconds
        and wall-clock seconds."""
        if math.isfinite(self.fences[1]):
            is_far = (elapsed < self.fences[0]) | (elapsed > self.fences[1])
            wall = ops.fill(wall, is_far, math.nan)
        snapped = self.resolution.snap(ops, wall)
        return elapsed + (snapped - wall), snapped
