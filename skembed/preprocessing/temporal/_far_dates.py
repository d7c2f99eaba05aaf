"""Finds dates that lie far from all others, such as 9999-12-31 standing in for a gap."""

import math

import numpy as np

from ..._utils.messages import warn
from ._harmonics import YEAR

NO_FENCES = (-math.inf, math.inf)
# A time is far if it lies this many times the range of the others beyond them.
_FAR = 5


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
