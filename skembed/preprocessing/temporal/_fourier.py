"""The Fourier features of a time column: their parameters, summaries and arithmetic."""

import datetime as dt
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from ..._data.chunks import Chunk, ChunkSource
from ..._table import NAIVE, UNITS_PER_SECOND, Table, TimeFormat, merge_zones, zone_name
from ..._utils import rules
from ..._utils.limits import MAX_HARMONICS, check_width
from ..._utils.messages import warn
from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.records import stored_as
from ..._utils.rules import Orders
from ..._utils.summaries import Moments, mean_and_scale, merge_moments, moments_of, standardise
from ._calendar import DAY, MONTH, WEEK, YEAR, far_times, find_fences, warn_of_far_times

if TYPE_CHECKING:
    from ._featurizer import TemporalFeaturizer

_AUTO_ORDER: dict[float, int] = {YEAR: 4, MONTH: 0, WEEK: 7, DAY: 12}
_AUTO_ORDER_OTHER = 4
_AUTO_CYCLES = 1.5
_TREND_LIMIT = 1e15
_EARLY_1970 = 1e7
# 1970 and 2100, as spreadsheets number their days.
_SPREADSHEET_DAYS = 25_569, 73_051


def in_seconds(period: float | dt.timedelta | np.timedelta64) -> float:
    if isinstance(period, dt.timedelta | np.timedelta64):
        return pd.Timedelta(period) / pd.Timedelta(seconds=1)
    return period


PERIODS_RULE = rules.list_of(
    "a list of positive seconds or timedeltas",
    rules.parses("", lambda v: rules.number(0).accepts(in_seconds(v))),
)
ORDER_RULE = (
    rules.one_of("auto")
    | rules.integer(0)
    | rules.list_of("a list of them, one a period", rules.integer(0))
)


def explicit_orders(order: Orders, n_periods: int) -> list[int] | None:
    """One order a period, or None for "auto"."""
    if isinstance(order, str):
        return None
    orders = np.ravel(order).tolist() if np.ndim(order) else np.full(n_periods, order).tolist()
    if len(orders) != n_periods:
        raise ValueError(
            f"order has {len(orders)} entries but periods has {n_periods}. Give one order for "
            "each period, or order='auto'."
        )
    check_width("order", sum(orders), MAX_HARMONICS)
    return orders


def covers(span: float, period: float) -> bool:
    # A calendar year of daily rows spans a little less than a mean year.
    return span >= 0.99 * period


def auto_order(period: float, span: float, step: float) -> int:
    """The harmonics that times ``step`` apart resolve, if they ``span`` the period."""
    # With less overlap between cycles, a season cannot be told from a trend.
    if span < _AUTO_CYCLES * period:
        return 0
    wanted = _AUTO_ORDER.get(period, _AUTO_ORDER_OTHER)
    return int(min(wanted, period / step / 2) if step else wanted)


def harmonic_angles(
    ops: Ops[Array],
    seconds: Array,
    periods: Sequence[float],
    orders: Sequence[int],
    dtype: DTypeLike,
) -> Array:
    """Each harmonic's angle in [-π, π], of shape (sum(orders), n_rows)."""
    used = np.flatnonzero(orders)
    period = ops.constant(np.array(periods)[used, None])
    # Whole periods come off in float64, which is exact for whole seconds.
    phases = (seconds - ops.xp.floor(seconds / period) * period) / period
    # A row for each harmonic, with its multiple in its period's column.
    multiples = np.repeat(np.eye(len(orders))[:, used], orders, axis=0)
    multiples *= np.concatenate([np.arange(1.0, k + 1) for k in orders])[:, None]
    turns = ops.matmul(ops.constant(multiples), phases)
    turns -= ops.xp.round(turns)
    angles = ops.cast(turns, dtype)
    angles *= math.tau
    return angles


TEMPORAL_RULES = {
    "periods": PERIODS_RULE,
    "order": ORDER_RULE,
    "trend": rules.BOOL,
    "trend_clip": rules.BOOL,
    "unit": rules.one_of(*UNITS_PER_SECOND),
    "format": rules.Rule("a layout such as '%d/%m/%Y'", lambda v: isinstance(v, str) and "%" in v)
    | rules.NONE,
    "timezone": rules.NONE | rules.parses("a time zone such as 'Europe/Berlin'", zone_name),
}


class ColumnTimes(TypedDict):
    elapsed: Moments
    zone: str | None
    # All wall-clock times are a whole number of steps from this one; step 0 if they are equal.
    origin_ms: int | None
    step_ms: int


def _is_time_of_day(column: ColumnTimes) -> bool:
    """Whether a column holds times without a date, which are read as on 1 January 1970."""
    moments = column["elapsed"]
    return bool(column["zone"] == NAIVE and moments["low"][0] >= 0 and moments["high"][0] < DAY)


@stored_as("fourier_features")
class FourierFeatures:
    """One fitted time column: how it is read, and the sines, cosines and trend that it gives."""

    time_format: TimeFormat
    summary: ColumnTimes
    periods: list[float]
    orders: list[int]
    trend: bool
    trend_clip: bool

    @property
    def n_waves(self) -> int:
        return 2 * sum(self.orders)

    @property
    def width(self) -> int:
        return self.n_waves + self.trend

    @property
    def zone(self) -> str | None:
        return self.summary["zone"]

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The first and last elapsed time at fit; NaN if there was none."""
        return float(self.summary["elapsed"]["low"][0]), float(self.summary["elapsed"]["high"][0])

    @property
    def is_time_of_day(self) -> bool:
        return _is_time_of_day(self.summary)

    @cached_property
    def _mean_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        return mean_and_scale(self.summary["elapsed"])

    @cached_property
    def trend_range(self) -> tuple[float, float]:
        """The lowest and highest float32 trend at fit."""
        trends = standardise(NUMPY, np.array(self.extent), *self._mean_and_scale)
        low, high = np.nan_to_num(trends).astype(np.float32).tolist()
        return low, high

    def widened(self, more: ColumnTimes, name: str) -> Self:
        return replace(self, summary=merge_times(self.summary, more, name))

    def read(self, table: Table, j: int) -> tuple[np.ndarray, np.ndarray]:
        """Column ``j`` as elapsed seconds, and as seconds on the fitted wall clock."""
        times = table.times(j, self.time_format)
        if self.time_format.timezone is None:
            merge_zones(self.zone, times.zone, table.names[j])
            is_offset = self.zone is not None and self.zone.startswith(("UTC+", "UTC-"))
            if is_offset and times.zone not in (None, self.zone):
                warn(
                    f"Column {table.names[j]!r} was fitted at the fixed offset {self.zone} and is "
                    "read on that clock, but now has another. If the clock changes for summer, fit "
                    "with timezone= set to its zone, such as 'Europe/Oslo'."
                )
        if times.zone is None:
            largest = np.fmax.reduce(np.abs(times.seconds), initial=np.nan)
            if largest < _EARLY_1970 < self.extent[0]:
                warn(
                    f"Column {table.names[j]!r} holds numbers that, with "
                    f"unit={self.time_format.unit!r}, fall in early 1970, unlike its times at fit. "
                    "Convert them to datetimes."
                )
        return times.elapsed(self.zone), times.wall_clock(self.zone)

    def features(self, ops: Ops[Array], elapsed: Array, wall: Array, dtype: DTypeLike) -> Array:
        """Sines, cosines and the trend, of shape (n_rows, width); zeros for a missing time."""
        rows = list(self.feature_rows(ops, elapsed, wall, dtype))
        return ops.permute(ops.concat(rows or [ops.cast(elapsed[None, :][:0, :], dtype)], 0), 1, 0)

    def feature_rows(
        self, ops: Ops[Array], elapsed: Array, wall: Array, dtype: DTypeLike
    ) -> Iterator[Array]:
        """The transpose of ``features``, in blocks: the sines, the cosines and the trend."""
        missing = ops.gaps(elapsed)
        if self.n_waves:
            angles = harmonic_angles(ops, wall, self.periods, self.orders, dtype)
            yield ops.fill(ops.xp.sin(angles), missing, 0)
            yield ops.fill(ops.xp.cos(angles), missing, 0)
        if self.trend:
            yield ops.fill(self.trend_of(ops, elapsed, dtype), missing, 0)[None, :]

    def trend_of(self, ops: Ops[Array], elapsed: Array, dtype: DTypeLike) -> Array:
        held = ops.clip(elapsed + 0, *self.extent) if self.trend_clip else elapsed
        return ops.cast(standardise(ops, held, *self._mean_and_scale, _TREND_LIMIT), dtype)


@stored_as("fourier_plan")
class FourierPlan:
    """How Fourier features are fitted: ``finish`` on each entry of ``summarise(source)``."""

    time_format: TimeFormat
    periods: list[float]
    # None for "auto".
    orders: list[int] | None
    trend: bool
    trend_clip: bool

    @classmethod
    def of(cls, settings: "TemporalFeaturizer") -> Self:
        zone = None if settings.timezone is None else zone_name(settings.timezone)
        periods = [float(in_seconds(period)) for period in settings.periods]
        orders = explicit_orders(settings.order, len(periods))
        time_format = TimeFormat(settings.unit, settings.format, zone)
        return cls(time_format, periods, orders, bool(settings.trend), bool(settings.trend_clip))

    def summarise(self, source: ChunkSource, names: list[str]) -> list[ColumnTimes]:
        def summarise(chunk: Chunk) -> list[ColumnTimes]:
            return [self._summarise_column(chunk.table, j) for j in range(len(names))]

        return source.reduce(summarise, lambda a, b: list(map(merge_times, a, b, names)))

    def _summarise_column(self, table: Table, j: int) -> ColumnTimes:
        times = table.times(j, self.time_format)
        zone = self.time_format.timezone or times.zone
        elapsed, wall = times.elapsed(zone), times.wall_clock(zone)
        is_far = far_times(elapsed, find_fences(elapsed))
        if is_far.any():
            warn_of_far_times(table.names[j], elapsed[is_far], is_dropped=False)
        ticks = np.rint(wall[np.abs(wall) < 1e15] * 1000).astype(np.int64)
        return ColumnTimes(
            elapsed=moments_of(elapsed[:, None]),
            zone=zone,
            origin_ms=int(ticks[0]) if len(ticks) else None,
            step_ms=int(np.gcd.reduce(ticks - ticks[:1])),
        )

    def finish(self, column: ColumnTimes, name: str) -> FourierFeatures:
        low, high = column["elapsed"]["low"][0], column["elapsed"]["high"][0]
        may_be_numbers = (
            self.time_format.unit == "s" and column["zone"] == self.time_format.timezone
        )
        if may_be_numbers and _SPREADSHEET_DAYS[0] <= low < high <= _SPREADSHEET_DAYS[1]:
            warn(
                f"Column {name!r} holds {high:.0f}, read as seconds into 1 January 1970. If it "
                "counts days, as a spreadsheet does, convert it with "
                "pd.to_datetime(column, unit='D', origin='1899-12-30')."
            )
        step = column["step_ms"] / 1000
        span = 2.0 * DAY if _is_time_of_day(column) else float(high - low) + step
        orders = self.orders
        if orders is None:
            orders = [auto_order(period, span, step) for period in self.periods]
        pairs = zip(self.periods, orders, strict=True)
        too_long = [period for period, order in pairs if order and not covers(span, period)]
        if too_long and not np.isnan(span):
            warn(
                f"Column {name!r} spans {span / DAY:.3g} days, less than the periods of "
                f"{', '.join(f'{p / DAY:.3g}' for p in too_long)} days, whose harmonics will "
                "extrapolate badly. Set their order to 0, or use order='auto'."
            )
        return FourierFeatures(
            self.time_format, column, self.periods, list(orders), self.trend, self.trend_clip
        )


def merge_times(a: ColumnTimes, b: ColumnTimes, name: str) -> ColumnTimes:
    origins = [part["origin_ms"] for part in (a, b) if part["origin_ms"] is not None]
    gap = origins[-1] - origins[0] if origins else 0
    return ColumnTimes(
        elapsed=merge_moments(a["elapsed"], b["elapsed"]),
        zone=merge_zones(a["zone"], b["zone"], name),
        origin_ms=origins[0] if origins else None,
        step_ms=int(np.gcd.reduce([a["step_ms"], b["step_ms"], gap])),
    )
