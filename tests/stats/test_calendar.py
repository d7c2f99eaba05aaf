"""Calendar arithmetic against NumPy's, and the finding of a panel's keys."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skembed._stats.calendar import month_and_day
from skembed._stats.series import find_keys
from skembed._utils.ops import NUMPY


@given(st.integers(-700_000, 2_900_000))
def test_months_and_days(start):
    days = np.arange(start, start + 1500).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    found = month_and_day(NUMPY, days.astype("datetime64[s]").astype(np.float64) + 86_399)
    np.testing.assert_array_equal(found, [months.astype(int), (days - months).astype(int)])


@pytest.mark.parametrize("share", [1, 0.2])
def test_keys_are_the_columns_that_never_repeat_at_one_time(share):
    rng = np.random.default_rng(0)
    day, shop, item = np.indices((200, 6, 5)).reshape(3, -1)[:, rng.random(6000) < share]
    others = {0: rng.integers(0, 4, len(day)), 1: shop // 2, 2: np.arange(len(day))}
    assert find_keys(day, others | {3: shop, 4: item}, share) == (3, 4)
    assert find_keys(day, others | {3: shop}, share) == ()
