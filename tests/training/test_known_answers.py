"""Parts of a fit whose absence the other tests would not notice, each against a worked answer."""

import numpy as np
import pandas as pd
import pytest
from helpers import small
from sklearn.linear_model import LinearRegression

from skembed import TabEmbedRegressor

# The network stays as it was drawn, so that only the part under test can explain the result.
UNTRAINED = {"max_epochs": 1, "learning_rate": 1e-9, "token_dropout": 0}


def test_a_row_is_weighted_by_the_inverse_spread_of_its_series():
    days = pd.DataFrame({"day": pd.date_range("2024", periods=250)})
    X = pd.DataFrame({"shop": ["calm", "wild"]}).merge(days, how="cross")
    noise = np.random.default_rng(0).normal(size=(2, 250))
    y = (noise / noise.std(axis=1, keepdims=True) * [[1], [10]]).ravel()
    model = small(TabEmbedRegressor, validation=None, series=["shop"], **UNTRAINED).fit(X, y)
    # (1² / 1 + 10² / 10) / (1 / 1 + 1 / 10), where equal weights would give 50.5.
    assert model.history_[0]["train_loss"] * y.var() == pytest.approx(10, rel=0.15)


def test_the_linear_model_is_refitted_on_the_rows_that_validated():
    rng = np.random.default_rng(0)
    shops, effects = np.arange(1000) % 20, np.tile([-1, 1], 10)
    X = pd.DataFrame({"shop": pd.Categorical(shops), "x": rng.uniform(-1, 1, 1000)})
    y = 20 * X["x"] + effects[shops]
    # Whole shops validate, so only the refit can have met them.
    model = small(TabEmbedRegressor, **UNTRAINED).fit(X, y, groups=shops)
    assert (model.predict(X[:20].assign(x=0.0)) * effects).min() > 0.5


def test_columns_carry_each_numbers_additive_effect():
    x = np.random.default_rng(0).uniform(-3, 3, (500, 2))
    y = np.sin(4 * x[:, 0]) + np.abs(x[:, 1])
    columns = small(**UNTRAINED).fit(x, y).transform(x)
    # Untrained, each column's vector is a straight line, which explains next to nothing.
    assert LinearRegression().fit(columns.round(3), y).score(columns.round(3), y) > 0.95
