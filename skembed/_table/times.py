"""Columns as POSIX seconds, both elapsed and on the wall clock."""

import datetime as dt
import re
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from .._utils.messages import warn
from .._utils.records import stored_as
from .._utils.rules import Zone
from .cells import (
    BOOLS,
    DURATIONS,
    INSTANTS,
    ISO_DATE,
    NUMBERS,
    Column,
    Factorise,
    Markers,
    distinct,
)
from .dates import DIGIT_LAYOUTS, has_date, is_gap_among_times, parse
from .numbers import refuse_infinite, to_numbers

NAIVE = "naive"
UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_OFFSET = re.compile(r"[T ]\d{2}[\d:.,]*\s*(Z|UTC|GMT|[+-]\d{2}(?::?\d{2})?)$")
_YEAR_2037, _YEAR_5138 = 2.1e9, 1e11
_DAY = 86_400
# No zone changed its clock before 1800, and Python's dates end with the year 9999.
_ZONE_RANGE = np.array(["1800", "9999-12-29"], "datetime64[s]").astype(np.float64)


@stored_as("time_format")
class TimeFormat:
    """How to read a time column; the fields are ``TemporalFeaturizer``'s parameters."""

    unit: str = "s"
    format: str | None = None
    timezone: str | None = None


class Timestamps(NamedTuple):
    """A column of times as float64 seconds, NaN where missing."""

    # Since the epoch in UTC; for naive times, on their own clock.
    seconds: np.ndarray
    # A zone's name, NAIVE, or None for POSIX numbers, which suit either.
    zone: str | None
    # Whether the cells had different offsets from UTC.
    is_mixed: bool = False

    def wall_clock(self, zone: str | None) -> np.ndarray:
        """The seconds that a clock in ``zone`` shows."""
        if self.zone == NAIVE or zone in (None, NAIVE, "UTC"):
            return self.seconds
        whole = np.floor(self.seconds).clip(*_ZONE_RANGE)
        local = _index(whole).tz_localize("UTC").tz_convert(_rules(zone, whole)).tz_localize(None)
        return np.asarray(self.seconds + (_seconds(local) - whole))

    def elapsed(self, zone: str | None) -> np.ndarray:
        """Seconds since the epoch in UTC, reading naive times on the clock of ``zone``."""
        if self.zone != NAIVE or zone in (None, NAIVE, "UTC"):
            return self.seconds
        whole = np.floor(self.seconds).clip(*_ZONE_RANGE)
        # The hour that a clock change repeats is read as standard time.
        standard = np.zeros(len(whole), dtype=bool)
        aware = _index(whole).tz_localize(
            _rules(zone, whole), ambiguous=standard, nonexistent="shift_forward"
        )
        return np.asarray(self.seconds + (_seconds(aware) - whole))


def _rules(zone: str | None, seconds: np.ndarray) -> str | dt.tzinfo | None:
    """The zone for pandas. Given a name, pandas 2 knows no summer time after 2037."""
    is_late = zone and not zone.startswith("UTC") and (seconds > _YEAR_2037).any()
    return ZoneInfo(str(zone)) if is_late else zone


def _index(whole_seconds: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(whole_seconds.astype("datetime64[s]"))


def _seconds(times: Column) -> np.ndarray:
    is_zoned = getattr(times, "tz", None)
    stamps = np.asarray(pd.DatetimeIndex(times).tz_convert(None) if is_zoned else times)
    unit, step = np.datetime_data(stamps.dtype)
    if unit not in UNITS_PER_SECOND or step != 1:
        unit, stamps = "us", stamps.astype("datetime64[us]")
    # Split first, so that every unit rounds alike.
    ticks, per_second = stamps.view(np.int64), UNITS_PER_SECOND[unit]
    whole = ticks // per_second
    seconds = whole + (ticks - whole * per_second) / per_second
    seconds[np.isnat(stamps)] = np.nan
    return np.asarray(seconds)


def zone_name(given: Zone) -> str:
    """A name for a time zone that pandas reads back."""
    zone = pd.Timestamp(0, tz=given).tz if isinstance(given, str) else given
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if name is not None:
        return str(name)
    offset = zone.utcoffset(None)
    if offset is not None:
        return str(dt.timezone(offset))
    file = re.search(r"zoneinfo/([^']+)", repr(zone))
    if file is None:
        raise ValueError(f"The time zone {zone!r} has no name. Convert the column to a named one.")
    return file[1]


def merge_zones(first: str | None, second: str | None, name: str) -> str | None:
    """The zone of a column whose parts have these two. Different offsets are read as UTC."""
    if first is None or second is None or first == second:
        return first or second
    if NAIVE in (first, second):
        raise ValueError(
            f"Column {name!r} mixes times that have a time zone with times that have none, "
            "within the data or between fit and now. Make them alike, or set timezone= to say "
            "which clock the naive ones follow."
        )
    return "UTC"


def to_times(
    column: Column,
    name: str,
    markers: Markers,
    time_format: TimeFormat,
    layout: str | None,
    factorise: Factorise = distinct,
) -> Timestamps:
    """Convert one column of datetimes, text or POSIX numbers.

    ``layout`` is the ``strptime`` layout that the fit found for the column's text. A format that
    the user gave overrides it.
    """
    if isinstance(column.dtype, pd.PeriodDtype):
        column = pd.PeriodIndex(column).to_timestamp().array
    if column.dtype.kind == "M":
        seconds, zone = _seconds(column), getattr(column.dtype, "tz", None)
        if markers.has_dates:
            in_utc = column if zone is None else pd.DatetimeIndex(column).tz_convert("UTC").array
            codes, values = distinct(in_utc, name)
            is_marked = [key is None for key in markers.keys(values, name)]
            seconds[np.array([*is_marked, True])[codes]] = np.nan
        if np.isnan(seconds).all():
            return Timestamps(seconds, None)
        return Timestamps(seconds, NAIVE if zone is None else zone_name(zone))
    if column.dtype.kind in "fiu" and not _spells_numbers(time_format, layout):
        return Timestamps(_posix(to_numbers(column, name, markers), name, time_format.unit), None)
    codes, values = factorise(column, name)
    times = _from_values(values, name, markers, time_format, None if time_format.format else layout)
    return times._replace(seconds=np.append(times.seconds, np.nan)[codes])


def _spells_numbers(time_format: TimeFormat, layout: str | None) -> bool:
    """Whether a number's digits spell a date, as in 20220325. Otherwise it is POSIX time."""
    return time_format.format is not None or layout in DIGIT_LAYOUTS.values()


def _posix(numbers: np.ndarray, name: str, unit: str) -> np.ndarray:
    refuse_infinite(numbers[:, None], [name])
    largest = np.fmax.reduce(np.abs(numbers), initial=0)
    per_second = UNITS_PER_SECOND[unit]
    if largest / per_second > _YEAR_5138 or (largest > 1e8 and largest / per_second < 1e7):
        warn(
            f"Column {name!r} holds {largest:.0f}, which with unit={unit!r} is around the year "
            f"{1970 + largest / per_second / 31_557_600:.0f}. Check unit ('s', 'ms', 'us', 'ns')."
        )
    elif 19_000_101 <= np.fmin.reduce(numbers, initial=np.inf) <= largest <= 21_001_231:
        warn(
            f"Column {name!r} holds {largest:.0f}, read as POSIX time with unit={unit!r}. If it "
            "spells a date, set format='%Y%m%d', and list any other numbers in missing_values."
        )
    return numbers / per_second


def _from_values(
    values: list[object], name: str, markers: Markers, time_format: TimeFormat, layout: str | None
) -> Timestamps:
    # Each group is converted by one call: (how it is written, its zone) -> {position: value}
    groups: dict[tuple[str, str | None], dict[int, object]] = {}
    group: tuple[str, str | None]
    for position, (value, key) in enumerate(zip(values, markers.keys(values, name), strict=True)):
        if key is None or (isinstance(key, str) and is_gap_among_times(key)):
            continue
        if isinstance(value, INSTANTS):
            value = value.to_timestamp() if isinstance(value, pd.Period) else value
            zone = getattr(value, "tzinfo", None)
            group = ("instant", NAIVE if zone is None else zone_name(zone))
        elif isinstance(value, dt.time):
            value = (value.hour * 60 + value.minute) * 60 + value.second + value.microsecond / 1e6
            group = ("time of day", NAIVE)
        elif isinstance(value, BOOLS + DURATIONS) or not isinstance(value, (str, *NUMBERS)):
            raise _not_a_time(value, name, time_format)
        elif isinstance(value, str) or _spells_numbers(time_format, layout):
            value = str(key).strip()
            own = None if ISO_DATE.match(value) else layout
            group = ("laid out" if own else "text", _text_zone(value, own or time_format.format))
        else:
            group = ("number", None)
        groups.setdefault(group, {})[position] = value

    seconds = np.full(len(values), np.nan)
    zones = {zone for _, zone in groups} - {None}
    merged = None
    for (kind, zone), members in groups.items():
        items = list(members.values())
        if kind == "number":
            part = _posix(np.array(items, dtype=np.float64), name, time_format.unit)
        elif kind == "time of day":
            part = np.array(items, dtype=np.float64)
        elif kind == "laid out" and layout:
            part = _parse_laid_out(list(map(str, items)), name, layout)
        elif kind == "instant":
            # pandas 2 would convert a list to nanoseconds, which end in 2262.
            in_utc = [pd.Timestamp(item).to_datetime64() for item in items]
            part = _seconds(np.array(in_utc, dtype="datetime64[us]"))
        else:
            part = _parse(list(map(str, items)), name, time_format)
        if zone == NAIVE and len(zones) > 1 and time_format.timezone is not None:
            part, zone = Timestamps(part, NAIVE).elapsed(time_format.timezone), time_format.timezone
        seconds[list(members)] = part
        merged = merge_zones(merged, zone, name)
    return Timestamps(seconds, merged, len(zones) > 1)


def _text_zone(text: str, format: str | None) -> str:
    if format is not None and "%z" not in format.lower():
        return NAIVE
    match = _OFFSET.search(text)
    if match is None:
        return NAIVE if format is None else "UTC"
    digits = re.sub("UTC|GMT|:", "", match[1]).ljust(5, "0")
    return "UTC" if digits[1:] == "0000" else f"UTC{digits[:3]}:{digits[3:]}"


def _parse(texts: list[str], name: str, time_format: TimeFormat) -> np.ndarray:
    parsed = parse(texts, time_format.format or "ISO8601")
    seconds = _seconds(parsed)
    for i in np.flatnonzero(parsed.isna()):
        # pandas 2 parses a list only within the years 1677 to 2262.
        is_far = not time_format.format and re.match(r"(?!1[7-9]|2[01])\d{4}-\d\d-\d\d", texts[i])
        try:
            [seconds[i]] = _seconds(np.array([pd.Timestamp(texts[i] if is_far else None).asm8]))
        except ValueError:
            is_far = None
        if not is_far:
            raise _not_a_time(texts[i], name, time_format)
    return seconds


def _parse_laid_out(texts: list[str], name: str, layout: str) -> np.ndarray:
    parsed = parse(texts, layout)
    if parsed.hasnans:
        warn(
            f"Column {name!r} holds {texts[parsed.isna().argmax()]!r:.80}, which does not match "
            f"the layout {layout!r} of its times at fit, and counts as missing. Write it in that "
            "layout or in ISO 8601, or list it in missing_values."
        )
    return _seconds(parsed) if has_date(layout) else _seconds(parsed) % _DAY


def _not_a_time(value: object, name: str, time_format: TimeFormat) -> ValueError:
    expected = (
        f"format={time_format.format!r}" if time_format.format else "ISO 8601 (2022-03-25T09:00)"
    )
    return ValueError(
        f"Column {name!r} is a time column but holds {value!r:.80}, which does not match "
        f"{expected}. Set format= to the column's layout, such as '%d/%m/%Y', or list the value in "
        "missing_values."
    )
