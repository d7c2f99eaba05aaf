"""A mean loss predicts the mean: the total is right, and a log link serves where it helps."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, mixed_table, small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.pipeline import make_pipeline

import skembed.dask
from skembed import InputWarning, TabEmbedRegressor
from skembed._fit import fit

X, Y = mixed_table(300)
MEAN_LOSSES = ["squared_error", "poisson", "tweedie", "gamma"]


def regressor(**params):
    return small(TabEmbedRegressor, **params)


def prices(n=1500, seed=0):
    """Four columns whose effects multiply, the prices, and their true means."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (n, 4))
    means = 100 * np.exp(x.sum(axis=1))
    return x, means * rng.gamma(25, 1 / 25, n), means


def claims(seed):
    """Nine in ten are 0, and twelve hold nearly all of the total. No column tells which."""
    rng = np.random.default_rng(seed)
    y = (rng.random(2000) < 0.1) * rng.uniform(0, 1000, 2000)
    y[rng.choice(2000, 12, replace=False)] = rng.uniform(50_000, 100_000, 12)
    return rng.normal(size=(4000, 3)), y


@pytest.mark.parametrize("loss", MEAN_LOSSES)
@pytest.mark.parametrize("params", [{}, {"n_folds": 1}, {"time_limit": 600}])
def test_each_targets_predictions_add_up_to_its_weighted_total(loss, params):
    y, weights = np.c_[np.exp(2 * Y), 1 + Y**2], np.arange(300) % 4
    predicted = regressor(loss=loss, **params).fit(X, y, weights).predict(X)
    assert_same(weights @ predicted, weights @ y)


def test_the_total_is_right_on_dask():
    frame = dd.from_pandas(X.assign(y=np.exp(2 * Y)), npartitions=3)
    model = skembed.dask.fit(regressor(loss="tweedie"), frame[list(X)], frame["y"])
    assert model.predict(X).sum() == pytest.approx(np.exp(2 * Y).sum())


def test_the_total_is_right_after_a_refit():
    source = regressor(loss="poisson").fit(X, np.exp(Y))
    later, y = mixed_table(300, seed=1)
    model = regressor(loss="poisson", pretrained=source).fit(later, 1.2 * np.exp(y))
    assert model.predict(later).sum() == pytest.approx(1.2 * np.exp(y).sum())


@pytest.mark.parametrize("loss", MEAN_LOSSES[:3])
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_few_large_claims_at_random_count_for_every_row(loss, seed):
    x, y = claims(seed)
    with pytest.warns(InputWarning, match="12 outlier"):
        model = TabEmbedRegressor(loss=loss, max_epochs=8, random_state=0).fit(x[:2000], y)
    assert model.predict(x[:2000]).mean() == pytest.approx(y.mean())
    low, high = np.quantile(model.predict(x[2000:]) / y.mean(), [0.25, 0.75])
    assert 0.6 < low < high < 1.4


def test_large_claims_of_one_group_count_for_that_group():
    rng = np.random.default_rng(0)
    is_young = np.arange(3000) < 1000
    y = (rng.random(3000) < np.where(is_young, 0.3, 0.05)) * rng.uniform(0, 1000, 3000)
    y[:20] = rng.uniform(50_000, 100_000, 20)
    X = pd.DataFrame({"is_young": is_young, "x": rng.normal(size=3000)})
    with pytest.warns(InputWarning, match="20 outlier"):
        predicted = TabEmbedRegressor(max_epochs=8, random_state=0).fit(X, y).predict(X)
    assert predicted[is_young].mean() == pytest.approx(y[is_young].mean(), rel=0.15)


@pytest.mark.filterwarnings("ignore:The target")
@given(st.lists(st.floats(1e4, 1e9) | st.floats(-1e9, -1e4), min_size=1, max_size=3))
def test_the_total_is_right_whatever_the_outliers(far):
    y = np.r_[far, Y[len(far) :]]
    predicted = regressor(max_epochs=1, n_folds=2).fit(X[["age"]], y).predict(X[["age"]])
    assert predicted.sum() == pytest.approx(y.sum(), abs=1e-6 * np.abs(y).sum())


def test_a_median_is_not_drawn_to_the_total():
    y = np.tile([1.0, 1, 1, 1, 11], 80)
    model = regressor(loss="absolute_error", max_epochs=10).fit(np.zeros((400, 1)), y)
    assert model.predict([[0]])[0] == pytest.approx(1, abs=0.2)


def test_effects_that_multiply_get_a_logarithmic_link_which_predicts_the_mean(monkeypatch):
    (x, y, _), (new, _, means) = prices(), prices(seed=1)
    model = regressor(max_epochs=15).fit(x, y)
    assert model.settings_["link"] == "log"
    assert model.predict(new).mean() == pytest.approx(means.mean(), rel=0.03)
    monkeypatch.setattr(fit, "with_link", lambda task, *_: task)
    plain = regressor(max_epochs=15).fit(x, y)
    assert rmse(means, model.predict(new)) < 0.8 * rmse(means, plain.predict(new))


def test_under_the_link_the_history_still_holds_squared_error():
    (x, y, _), (new, y_new, _) = prices(), prices(300, seed=1)
    errors = []
    model = regressor(
        max_epochs=1, scoring=lambda net, *_: errors.append(rmse(y_new, net.predict(new))) or 0
    )
    assert model.fit(x, y, X_val=new, y_val=y_new).settings_["link"] == "log"
    expected = np.mean(np.square(errors)) / y.var(ddof=1)
    assert model.history_[0]["validation_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "target",
    [
        lambda x, y: 4 + x.sum(axis=1) + 0.1 * np.sin(y),
        lambda x, y: np.random.default_rng(1).permutation(y),
        lambda x, y: y - 10,
    ],
    ids=["effects that add", "noise", "some are negative"],
)
def test_other_targets_keep_the_identity_link(target):
    x, y, _ = prices()
    assert regressor(max_epochs=1).fit(x, target(x, y)).settings_["link"] == "identity"


@pytest.mark.parametrize("output", ["columns", "row"])
def test_under_the_link_the_vectors_suit_a_linear_model_of_the_price_itself(output):
    (x, y, _), (new, _, means) = prices(), prices(seed=1)
    model = make_pipeline(small(output=output, max_epochs=15), Ridge()).fit(x, y)
    assert model[0].settings_["link"] == "log"
    # The best sum of the columns' effects explains 63% of the variance of these means.
    assert model.score(new, means) > {"columns": 0.6, "row": 0.98}[output]


def test_a_refit_keeps_the_link_until_a_target_is_negative():
    (x, y, _), (later, y_later, means) = prices(), prices(400, seed=1)
    source = regressor(max_epochs=10).fit(x, y)
    model = regressor(pretrained=source).fit(later[:60], y_later[:60])
    assert model.settings_["link"] == "log" and model.score(later, means) > 0.95
    y_later[0] = -1
    model = regressor(pretrained=source, max_epochs=20).fit(later, y_later)
    assert model.settings_["link"] == "identity" and model.score(later, means) > 0.85


def test_under_the_link_a_mistyped_cell_gives_at_most_twice_the_highest_price():
    x, y, _ = prices()
    typos, params = np.r_[100 * np.eye(4), -100 * np.eye(4)], {"scaler": "zscore", "max_epochs": 5}
    model = regressor(**params).fit(x, y)
    assert model.predict(typos).max() == pytest.approx(2 * y.max(), rel=0.1)
    rows = small(output="row", **params).fit(x, y).transform(typos)
    assert rows[:, 0].max() == pytest.approx((2 * y.max() - y.mean()) / y.std(), rel=0.01)


@pytest.mark.parametrize("factor", [0.7, 1.4])
def test_a_refit_allows_twice_the_highest_price_of_either_fit(factor):
    x, y, _ = prices()
    source = regressor(scaler="zscore", max_epochs=5).fit(x, y)
    model = regressor(pretrained=source, max_epochs=15).fit(x, factor * y)
    highest = model.predict(np.r_[100 * np.eye(4), -100 * np.eye(4)]).max()
    assert highest == pytest.approx(2 * max(factor, 1) * y.max(), rel=0.1)


def test_no_link_is_chosen_from_a_part_of_the_columns():
    x, y, _ = prices()
    noise = np.random.default_rng(1).normal(size=(len(x), 93))
    links = [regressor(max_epochs=0).fit(np.c_[x, own], y) for own in (noise[:, 1:], noise)]
    assert [model.settings_["link"] for model in links] == ["log", "identity"]


def test_a_category_whose_prices_are_all_zero_is_predicted_near_zero():
    x, y, _ = prices()
    table = pd.DataFrame(x, columns=list("abcd")).assign(is_free=np.arange(1500) % 5 == 0)
    model = regressor(max_epochs=15).fit(table, y * ~table["is_free"])
    assert model.settings_["link"] == "log"
    assert model.predict(table[table["is_free"]]).mean() < 0.03 * y.mean()
