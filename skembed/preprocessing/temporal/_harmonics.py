"""Periods, and how many harmonics of each a column supports."""

import datetime as dt
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from ..._utils import rules
from ..._utils.limits import MAX_HARMONICS, check_width
from ..._utils.ops import Array, Ops
from ..._utils.types import Orders

YEAR, MONTH, WEEK, DAY = PERIODS = (31_557_600, 2_629_800, 604_800, 86_400)
_AUTO_ORDER: dict[float, int] = {YEAR: 4, MONTH: 0, WEEK: 7, DAY: 12}
_AUTO_ORDER_OTHER = 4
_AUTO_CYCLES = 1.5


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
