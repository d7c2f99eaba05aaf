"""``scaler="rank"``."""

import pickle

import numpy as np
import pytest
from helpers import assert_same, small
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata, zscore

from skembed import TabEmbedRegressor
from skembed._utils.ops import NUMPY
from skembed.preprocessing.scaling._scalers import Ranks

RNG = np.random.default_rng(0)


def scores(fitted, new):
    columns = (np.array(x, float)[:, None] for x in (fitted, new))
    return Ranks.fit(next(columns)).scale(NUMPY, next(columns))[:, 0]


def test_a_worked_example_with_ties_a_gap_and_numbers_beyond_the_range():
    # The ranks are 2, 2, 2, 4 and 5, whose mean is 3 and whose variance is 1.6.
    low, middle, high = np.array([-1, 1, 2]) / 1.6**0.5
    new = {0: low, 1: middle, 10: high, 5.5: (middle + high) / 2, np.nan: np.nan}
    new |= {15: high + 0.5, 20: high + 1, 1e300: high + 1, -1e300: low - 1}
    assert_same(scores([0, 10, 0, np.nan, 1, 0], list(new)), list(new.values()))


@given(seed=st.integers(0, 999), zeros=st.floats(0, 0.95))
def test_the_scores_are_near_to_those_of_the_exact_ranks(seed, zeros):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(500, 3)) ** [1, 2, 3] * (rng.random((500, 3)) >= zeros)
    ranks = rankdata(x, axis=0)
    errors = Ranks.fit(x).scale(NUMPY, x) - zscore(ranks)
    assert (np.abs(errors) * ranks.std(axis=0) < 500 / 24).all()


@given(st.lists(st.floats(allow_infinity=False), min_size=1, max_size=30))
def test_any_column_gets_finite_scores_in_its_own_order(column):
    found = scores(column, np.sort([-1e308, 0, 1e308, *(x for x in column if x == x)]))
    assert np.isfinite(found).all() and (np.diff(found) >= -1e-12).all()


@pytest.mark.parametrize("share", [0.2, 1])
def test_a_refit_of_a_stored_model_learns_numbers_beyond_its_range(share):
    x = RNG.random((1000, 1))
    source = small(TabEmbedRegressor, "linear", scaler="rank").fit(x, x[:, 0])
    stored = pickle.loads(pickle.dumps(source))
    assert_same(stored.predict(x), source.predict(x), 0)
    x[: int(1000 * share)] += 1 if share < 1 else 100
    refit = small(TabEmbedRegressor, pretrained=stored, max_epochs=30).fit(x, x[:, 0])
    assert np.corrcoef(refit.predict(x[:200]), x[:200, 0])[0, 1] > 0.9


def test_a_further_fit_ranks_anew_only_the_columns_that_have_moved():
    x = np.array([[1.0, 1], [2, 2], [3, 3]])
    found = (
        Ranks.fit(x).extended(x + 100, np.array([True, False])).scale(NUMPY, np.add(x, [100, 0]))
    )
    assert_same(found, zscore(x))
