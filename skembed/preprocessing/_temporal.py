"""Harmonics and a trend for time columns."""

from typing import Any, ClassVar, TypedDict

import numpy as np
from sklearn.utils import Tags

from .. import _params as rules
from .._limits import allocate
from .._messages import warn
from .._parallel import map_blocks
from .._source import Chunk, Source
from .._state import public
from .._table import UNITS_PER_SECOND, Table, TimeFormat, merge_zones, zone_name
from ._base import Preprocessor
from ._harmonics import (
    DAY,
    ORDER_RULE,
    PERIODS,
    PERIODS_RULE,
    auto_order,
    covers,
    explicit_orders,
    in_seconds,
    write_harmonics,
)
from ._moments import Moments, mean_and_scale, merge_moments, moments_of, standardise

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
_TREND_LIMIT = 1e15
_EARLY_1970 = 1e7
# 1970 and 2100, as spreadsheets number their days.
_SPREADSHEET_DAYS = 25_569, 73_051


class _ColumnSummary(TypedDict):
    elapsed: Moments
    zone: str | None
    # All wall-clock times are a whole number of steps from this one; step 0 if they are equal.
    origin_ms: int | None
    step_ms: int


@public
class TemporalFeaturizer(Preprocessor):
    """Encode each time column as harmonics of some periods, and a trend.

    A column gives sin(2πkt/P) for each period P and k = 1 ... its order, then the cosines in
    the same order, then the trend (t - mean) / std. Phases follow the wall clock and the trend
    follows elapsed time. A missing time gives zeros.

    Parameters
    ----------
    periods : list of seconds or timedeltas, default=(year, month, week, day)
    order : list of int, int or "auto", default=(4, 1, 7, 0)
        The number of harmonics of each period. ``"auto"`` drops the periods that the
        data covers less than 1.5 times, and resolves the hour of day where the data does.
    trend : bool, default=True
        Whether to add the trend.
    trend_clip : bool, default=False
        Hold the trend to its training range.
    unit : {"s", "ms", "us", "ns"}, default="s"
        The unit of columns that hold POSIX time as numbers.
    format : str, optional
        The ``strptime`` layout of text. By default, ISO 8601.
    timezone : str, optional
        The zone whose clock gives the phases, and which naive times are in. By default, the
        column's zone at ``fit``.
    missing_values : list or dict, optional
        Further values that mean missing, for all columns or by column.
    dtype : {np.float32, np.float64}, default=np.float32
        The output's type.

    Attributes
    ----------
    order_ : list of list of int
        For each column, the number of harmonics of each period.

    Examples
    --------
    >>> from skembed import TemporalFeaturizer
    >>> times = [["2024-05-01T06:00"], ["2024-05-02T18:00"]]
    >>> daily = TemporalFeaturizer(periods=[86_400], order=[1]).fit(times)
    >>> daily.get_feature_names_out().tolist()
    ['x0_sin0', 'x0_cos0', 'x0_trend']
    >>> daily.transform(times)[:, 0].tolist()
    [1.0, -1.0]
    """

    _rules: ClassVar[dict[str, rules.Rule]] = {
        **TEMPORAL_RULES,
        "missing_values": rules.MISSING_VALUES,
        "dtype": rules.DTYPE,
    }

    def __init__(
        self,
        *,
        periods: Any = PERIODS,
        order: Any = (4, 1, 7, 0),
        trend: bool = True,
        trend_clip: bool = False,
        unit: str = "s",
        format: str | None = None,
        timezone: Any = None,
        missing_values: Any = None,
        dtype: Any = np.float32,
    ) -> None:
        self.periods = periods
        self.order = order
        self.trend = trend
        self.trend_clip = trend_clip
        self.unit = unit
        self.format = format
        self.timezone = timezone
        self.missing_values = missing_values
        self.dtype = dtype

    def _start(self, table: Table, source: Source) -> None:
        self._periods = [float(in_seconds(period)) for period in self.periods]
        self._orders = explicit_orders(self.order, len(self._periods))
        self._timezone = self.timezone and zone_name(self.timezone)

    def _time_format(self) -> TimeFormat:
        return TimeFormat(self.unit, self.format, self._timezone)

    def _summarise(self, chunk: Chunk) -> list[_ColumnSummary]:
        summary = []
        for j in range(chunk.table.n_columns):
            times = chunk.table.times(j, self._time_format())
            zone = self._timezone or times.zone
            wall = times.wall_clock(zone)
            ticks = np.rint(wall[np.abs(wall) < 1e15] * 1000).astype(np.int64)
            summary.append(
                _ColumnSummary(
                    elapsed=moments_of(times.elapsed(zone)[:, None]),
                    zone=zone,
                    origin_ms=int(ticks[0]) if len(ticks) else None,
                    step_ms=int(np.gcd.reduce(ticks - ticks[:1])),
                )
            )
        return summary

    def _merge(
        self, first: list[_ColumnSummary], second: list[_ColumnSummary]
    ) -> list[_ColumnSummary]:
        merged = []
        for a, b, name in zip(first, second, self._names, strict=True):
            origins = [part["origin_ms"] for part in (a, b) if part["origin_ms"] is not None]
            gap = origins[-1] - origins[0] if origins else 0
            merged.append(
                _ColumnSummary(
                    elapsed=merge_moments(a["elapsed"], b["elapsed"]),
                    zone=merge_zones(a["zone"], b["zone"], name),
                    origin_ms=origins[0] if origins else None,
                    step_ms=int(np.gcd.reduce([a["step_ms"], b["step_ms"], gap])),
                )
            )
        return merged

    def _finish(self, summary: list[_ColumnSummary]) -> None:
        self._blanked = [j for j, c in enumerate(summary) if not c["elapsed"]["count"][0]]
        self.order_ = []
        for name, column in zip(self._names, summary, strict=True):
            low, high = column["elapsed"]["low"][0], column["elapsed"]["high"][0]
            may_be_numbers = self.unit == "s" and column["zone"] == self._timezone
            if may_be_numbers and _SPREADSHEET_DAYS[0] <= low < high <= _SPREADSHEET_DAYS[1]:
                warn(
                    f"Column {name!r} holds {high:.0f}, read as seconds into 1 January 1970. If it "
                    "counts days, as a spreadsheet does, convert it with "
                    "pd.to_datetime(column, unit='D', origin='1899-12-30')."
                )
            step = column["step_ms"] / 1000
            span = float(high - low) + step
            orders = self._orders
            if orders is None:
                orders = [auto_order(period, span, step) for period in self._periods]
            self.order_.append(list(orders))
            too_long = [
                p for p, k in zip(self._periods, orders, strict=True) if k and not covers(span, p)
            ]
            if too_long and not np.isnan(span):
                warn(
                    f"Column {name!r} spans {span / DAY:.3g} days, less than the periods of "
                    f"{', '.join(f'{p / DAY:.3g}' for p in too_long)} days, whose harmonics will "
                    "extrapolate badly. Set their order to 0, or use order='auto'."
                )

    def _widths(self) -> list[int]:
        return [2 * sum(orders) + self.trend for orders in self.order_]

    def _trend_range(self, j: int) -> list[float]:
        """The lowest and highest trend of column ``j`` at fit."""
        moments = self._summary[j]["elapsed"]
        ends = np.concatenate([moments["low"], moments["high"]])
        trends = np.nan_to_num(standardise(ends, *mean_and_scale(moments)))
        return list(trends.astype(self.dtype).tolist())

    def transform(self, X: Any) -> np.ndarray:
        """Encode a table of times, as an array of shape (n_rows, n_outputs)."""
        table = self._read(X)
        stops = np.cumsum(self._widths())
        output = allocate((table.n_rows, stops[-1]), self.dtype, "order", "F")
        for rows, chunk in table.chunks(width=1):
            for j, part in enumerate(np.split(output[rows], stops[:-1], axis=1)):
                self._encode(chunk, j, part)
        return output

    def _encode(self, table: Table, j: int, output: np.ndarray) -> None:
        """Write the features of column ``j`` into ``output``."""
        column, orders = self._summary[j], self.order_[j]
        times, zone = table.times(j, self._time_format()), column["zone"]
        if self._timezone is None:
            merge_zones(zone, times.zone, self._names[j])
        if times.zone is None:
            largest = np.fmax.reduce(np.abs(times.seconds), initial=np.nan)
            if largest < _EARLY_1970 < column["elapsed"]["low"][0]:
                warn(
                    f"Column {self._names[j]!r} holds numbers that, with unit={self.unit!r}, fall "
                    "in early 1970, unlike its times at fit. Convert them to datetimes."
                )
        n_waves = 2 * sum(orders)
        if n_waves:
            wall = times.wall_clock(zone)
            map_blocks(
                lambda r: write_harmonics(wall[r], self._periods, orders, output[r, :n_waves]),
                table.n_rows,
                n_waves // 2,
            )
        if self.trend:
            moments, elapsed = column["elapsed"], times.elapsed(zone)
            if self.trend_clip:
                elapsed = elapsed.clip(moments["low"], moments["high"])
            mean, scale = self._cached(f"trend {j}", lambda: mean_and_scale(moments))
            output[:, -1] = standardise(elapsed, mean, scale, _TREND_LIMIT)
        output[np.isnan(times.seconds)] = 0

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Output names: ``t_sin0``, ..., ``t_cos0``, ..., ``t_trend``."""
        names = []
        for name, orders in zip(self._input_names(input_features), self.order_, strict=True):
            names += [f"{name}_{wave}{i}" for wave in ("sin", "cos") for i in range(sum(orders))]
            names += [f"{name}_trend"] * bool(self.trend)
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags
