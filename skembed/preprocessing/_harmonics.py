"""Periods, and how many harmonics of each a column supports."""

import datetime as dt
from typing import Any

import numpy as np
import pandas as pd

from .. import _params as rules
from .._limits import MAX_HARMONICS, check_width

YEAR, MONTH, WEEK, DAY = PERIODS = (31_557_600, 2_629_800, 604_800, 86_400)
_AUTO_ORDER = {YEAR: 4, MONTH: 0, WEEK: 7, DAY: 12}
_AUTO_ORDER_OTHER = 4
_AUTO_CYCLES = 1.5


def in_seconds(period: Any) -> float:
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


def explicit_orders(order: Any, n_periods: int) -> list[int] | None:
    """One order a period, or None for "auto"."""
    if isinstance(order, str):
        return None
    orders = [int(k) for k in order] if rules.is_list(order) else [int(order)] * n_periods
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
    wanted = _AUTO_ORDER.get(period, _AUTO_ORDER_OTHER)  # type: ignore[call-overload]
    return int(min(wanted, period / step / 2) if step else wanted)


def write_harmonics(
    seconds: np.ndarray, periods: list[float], orders: list[int], output: np.ndarray
) -> None:
    """Write the sines, then the cosines, into ``output`` of shape (n_rows, 2 * sum(orders))."""
    period = np.array(periods)[:, None]
    # Whole periods come off in float64, which is exact for whole seconds.
    phases = (seconds - np.floor(seconds / period) * period) / period
    turns = np.repeat(phases, orders, axis=0)
    turns *= np.concatenate([np.arange(1.0, order + 1) for order in orders])[:, None]
    turns -= np.rint(turns)
    angles = np.multiply(turns, 2 * np.pi, dtype=output.dtype)
    output[:, : len(turns)] = np.sin(angles).T
    output[:, len(turns) :] = np.cos(angles).T
