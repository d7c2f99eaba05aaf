"""A few far targets do not set the scale on which the other rows are learned."""

import numpy as np
import pytest
from helpers import assert_same, small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mean_absolute_error

from skembed import InputWarning, TabEmbedRegressor
from skembed._tasks.outliers import find_outliers, fit_tail_compression
from skembed._utils.ops import NUMPY

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 2))
Y = 3 * X[:, 0] + np.sin(2 * X[:, 1]) + RNG.normal(size=3000)


def mistyped(value):
    return np.r_[value, Y[1:1000]]


@pytest.mark.slow
@pytest.mark.parametrize("value", [99_999_999, -1e300])
@pytest.mark.parametrize(
    "loss", [{"loss": "absolute_error"}, {"loss": "quantile", "quantile": 0.5}]
)
def test_a_mistyped_target_leaves_the_median_alone(loss, value):
    model = small(TabEmbedRegressor, n_folds=3, max_epochs=10, **loss)
    spoiled, clean = (
        mean_absolute_error(Y[1000:], model.fit(X[:1000], y).predict(X[1000:]))
        for y in (mistyped(value), Y[:1000])
    )
    # Standard normal noise has a mean absolute value of 0.80.
    assert spoiled < 1.03 * clean < 0.92


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_under_a_loss_for_the_mean_it_is_named(loss):
    with pytest.warns(InputWarning, match=r"'y' has 1 outlier.*99999999.*loss='absolute_error'"):
        small(TabEmbedRegressor, loss=loss).fit(X[:1000], np.abs(mistyped(99_999_999)))


def test_four_far_rows_leave_the_line_through_the_others():
    x = np.r_[np.linspace(0, 100, 1000), 149_000, 150_000, 150_500, 151_000][:, None]
    with pytest.warns(InputWarning, match="4 outlier"):
        model = TabEmbedRegressor(max_epochs=15, random_state=0).fit(x, 2 * x[:, 0])
    assert mean_absolute_error(2 * x[:1000], model.predict(x[:1000])) < 3
    assert model.predict([[150_000]])[0] == pytest.approx(300_000, rel=0.02)


@pytest.mark.parametrize(
    "values",
    [
        RNG.lognormal(0, 2, 5000),
        np.arange(5000) < 9,
        np.r_[np.arange(980), [1e9] * 20],
        [0, 1, 1e9],
    ],
    ids=["long tail", "mostly zero", "too many", "too few rows"],
)
def test_what_is_not_an_outlier(values):
    assert not find_outliers(np.asarray(values, float)).any()


@given(st.lists(st.floats(1e4, 1e12) | st.floats(-1e12, -1e4), min_size=1, max_size=5))
def test_compression_keeps_the_order_and_the_ordinary_rows_and_is_undone(far):
    values = np.r_[Y[:600], far][:, None]
    is_outlier = find_outliers(values[:, 0])[:, None]
    assert is_outlier.sum() == len(far) and is_outlier[600:].all()
    tails = fit_tail_compression(values, is_outlier)
    compressed = tails.compress(values)
    assert_same(compressed[:600], values[:600], 0)
    assert (np.diff(compressed[np.argsort(values[:, 0]), 0]) >= 0).all() and abs(
        compressed
    ).max() < 200
    assert_same(tails.expand(NUMPY, compressed), values, 1e-9)
