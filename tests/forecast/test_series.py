"""The finding of a panel's keys."""

import numpy as np
import pytest

from skembed._forecast.panel import propose_keys


@pytest.mark.parametrize("share", [1, 0.2])
def test_keys_are_the_columns_that_never_repeat_at_one_time(share):
    rng = np.random.default_rng(0)
    day, shop, item = np.indices((200, 6, 5)).reshape(3, -1)[:, rng.random(6000) < share]
    others = {0: rng.integers(0, 4, len(day)), 1: shop // 2, 2: np.arange(len(day))}
    assert propose_keys(day, others | {3: shop, 4: item}, share) == [(3, 4)]
    assert propose_keys(day, others | {3: shop}, share) == []
