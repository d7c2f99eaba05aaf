"""A time zone as a table of its clock changes, so that a graph can read its wall clock."""

from functools import cache

import ndonnx
import numpy as np

from .._table import NAIVE, Times
from ..preprocessing.temporal._harmonics import DAY
from ._ops import OnnxOps

# No zone changed its clock before 1800. After 2100 there are only yearly rules, and the calendar
# that they follow repeats every 400 years.
_START, _REPEATS_FROM = (
    float(np.datetime64(year, "s").astype(np.int64)) for year in ("1800", "2100")
)
_CYCLE = 146_097.0 * DAY


@cache
def _clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The instants at which the offset from UTC changes, and the offsets around them."""

    def offsets(seconds: np.ndarray) -> np.ndarray:
        return Times(seconds, "UTC").wall_clock(zone) - seconds

    days = np.arange(_START, _REPEATS_FROM + _CYCLE + 2 * DAY, DAY)
    daily = offsets(days)
    changed = np.flatnonzero(np.diff(daily))
    before, after = days[changed], days[changed + 1]
    for _ in range(DAY.bit_length()):
        middle = np.floor((before + after) / 2)
        is_before = offsets(middle) == daily[changed]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return np.append(after, np.inf), np.append(daily[0], daily[changed + 1])


def wall_clock(ops: OnnxOps, seconds: ndonnx.Array, zone: str | None) -> ndonnx.Array:
    """For POSIX seconds, the seconds that a clock in ``zone`` shows."""
    if zone is None or zone in (NAIVE, "UTC"):
        return seconds
    changes, offsets = _clock_changes(zone)
    cycles = ops.clip(ndonnx.floor((seconds - _REPEATS_FROM) / _CYCLE), 0, np.inf)
    passed = ops.count_at_most(ops.constant(changes[None]), (seconds - cycles * _CYCLE)[None, :])
    return seconds + ops.take(ops.constant(offsets), passed[0, :])
