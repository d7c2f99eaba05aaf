"""Arrays of pandas' own scalars as plain records, so that any version of pandas loads them."""

from typing import Any

import numpy as np
import pandas as pd

_KINDS = {kind.__name__: kind for kind in (pd.Interval, pd.Period, pd.Timestamp, pd.Timedelta)}


def holds_pandas_scalars(value: object) -> bool:
    is_objects = isinstance(value, np.ndarray) and value.dtype == object and value.size > 0
    return is_objects and isinstance(value.flat[0], tuple(_KINDS.values()))  # type: ignore[attr-defined]


def to_plain(scalar: object) -> object:
    if isinstance(scalar, pd.Interval):
        return "Interval", to_plain(scalar.left), to_plain(scalar.right), scalar.closed
    if isinstance(scalar, pd.Period):
        return "Period", str(scalar.start_time), scalar.freqstr
    if isinstance(scalar, pd.Timestamp | pd.Timedelta):
        return type(scalar).__name__, scalar.isoformat()
    return scalar.item() if isinstance(scalar, np.generic) else scalar


def from_plain(plain: Any) -> object:
    return _KINDS[plain[0]](*map(from_plain, plain[1:])) if isinstance(plain, tuple) else plain
