"""Calendar arithmetic against NumPy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from skembed._utils.ops import NUMPY
from skembed.preprocessing.temporal._calendar import month_and_day


@given(st.integers(-700_000, 2_900_000))
def test_months_and_days(start):
    days = np.arange(start, start + 1500).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    found = month_and_day(NUMPY, days.astype("datetime64[s]").astype(np.float64) + 86_399)
    np.testing.assert_array_equal(found, [months.astype(int), (days - months).astype(int)])
