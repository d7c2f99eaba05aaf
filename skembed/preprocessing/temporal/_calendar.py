"""The calendar as arithmetic on seconds, the resolution of a column of times, and its far dates,
such as 9999-12-31 standing in for a gap."""

import math
from typing import Self

import numpy as np

from ..._utils.messages import warn
from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.records import stored_as

YEAR, MONTH, WEEK, DAY = PERIODS = (31_557_600, 2_629_800, 604_800, 86_400)

# Counted from 1 March, a year has its leap day last. These are the days from 1 March 0000.
_EPOCH_DAY, _DAYS_IN_400_YEARS = 719_468, 146_097
# The first of each month in a leap year.
MONTH_STARTS = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30]).astype(np.float64)
# Fewer distinct times than this can fall on a grid by chance.
_MIN_TIMES = 4

NO_FENCES = (-math.inf, math.inf)
# A time is far if it lies this many times the range of the others beyond them.
_FAR = 5


def first_day(ops: Ops[Array], months: Array) -> Array:
    """The day, counted from 1970, on which each month begins; month 0 is January 1970."""
    floor = ops.xp.floor
    years = floor((months - 2) / 12)
    since_march, years = months - 2 - 12 * years, years + 1970
    leap_days = floor(years / 4) - floor(years / 100) + floor(years / 400)
    return 365 * years + leap_days + floor((153 * since_march + 2) / 5) - _EPOCH_DAY


def month_and_day(ops: Ops[Array], wall: Array) -> tuple[Array, Array]:
    """The month of each time, counted from January 1970, and its 0-based day in that month."""
    days = ops.xp.floor(wall / DAY)
    # A month of mean length is at most one off.
    months = ops.xp.floor(days * (4800 / _DAYS_IN_400_YEARS) + 0.5)
    months = ops.xp.where(first_day(ops, months) > days, months - 1, months)
    return months, days - first_day(ops, months)


def _round_down(ops: Ops[Array], x: Array, step: float, origin: float) -> Array:
    return ops.xp.floor((x - origin) / step) * step + origin


@stored_as("resolution")
class Resolution:
    """The grid on which a column's times fell at fit, such as whole days or the first of each
    month. Later times are rounded down to it."""

    # "months", "days" or "seconds"; with a step of 0 there is no grid.
    unit: str
    step: float
    # One of the times, in that unit.
    origin: float
    time_of_day: float = 0.0
    # For months: the 0-based day, or -1 if each period is dated by its last.
    day: int = 0

    @classmethod
    def of(cls, wall: np.ndarray, step: float) -> Self:
        """Find the grid of some distinct times, whose gaps are all multiples of ``step``
        seconds."""
        if len(wall) < _MIN_TIMES or step < 1:
            return cls("seconds", 0.0, 0.0)
        if step % DAY:
            return cls("seconds", step if step < DAY else 0.0, float(wall[0]))
        months, days = month_and_day(NUMPY, wall)
        time_of_day = float(wall[0] % DAY)
        is_last = not month_and_day(NUMPY, wall + DAY)[1].any()
        if is_last or (np.ptp(days) == 0 and days[0] < 28):
            n_months = np.gcd.reduce([12, *np.diff(months).astype(np.int64)])
            day = -1 if is_last else int(days[0])
            return cls("months", float(n_months), float(months[0]), time_of_day, day)
        return cls("days", 1.0 if step % (7 * DAY) else 7.0, float(wall[0] // DAY), time_of_day)

    @property
    def seconds(self) -> float:
        """The mean length of a step."""
        return self.step * {"months": MONTH, "days": DAY, "seconds": 1}[self.unit]

    def snap(self, ops: Ops[Array], wall: Array) -> Array:
        if self.unit == "seconds":
            return _round_down(ops, wall, self.step, self.origin) if self.step else wall
        if self.unit == "days":
            days = _round_down(ops, ops.xp.floor(wall / DAY), self.step, self.origin)
        elif self.day < 0:
            months = _round_down(ops, month_and_day(ops, wall)[0], self.step, self.origin + 1)
            days = first_day(ops, months + self.step) - 1
        else:
            months = _round_down(ops, month_and_day(ops, wall)[0], self.step, self.origin)
            days = first_day(ops, months) + self.day
        return days * DAY + self.time_of_day


def find_fences(elapsed: np.ndarray) -> tuple[float, float]:
    """The lowest and highest seconds that count as ordinary. They are infinite if the column has
    too few distinct times to tell."""
    present = elapsed[~np.isnan(elapsed)]
    # Stand-ins may be many, but they are few distinct times.
    distinct = np.unique(present[:: len(present) // 10_000 + 1])
    if len(distinct) < 10:
        return NO_FENCES
    n_outer = max(len(distinct) // 20, 2)
    low, high = float(distinct[n_outer]), float(distinct[-1 - n_outer])
    reach = max(_FAR * (high - low), 5 * YEAR)
    return low - reach, high + reach


def far_times(elapsed: np.ndarray, fences: tuple[float, float]) -> np.ndarray:
    return (elapsed < fences[0]) | (elapsed > fences[1])


def warn_of_far_times(name: str, far: np.ndarray, is_dropped: bool) -> None:
    date = np.datetime_as_string(np.datetime64(int(far[0].clip(-1e17, 1e17)), "s"), "D")
    effect = "Such times count as missing" if is_dropped else "They flatten the trend of the rest"
    warn(
        f"Column {name!r} holds {len(far)} time(s) far from all others, such as {date}. {effect}. "
        "Correct it, or if it stands for a gap, replace it with NaT or list it in missing_values."
    )
