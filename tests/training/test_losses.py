"""The regressor's losses, class weights, and scorers."""

import pickle
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import NUMBERS, assert_same, broken_batches, mixed_table, small, validated_networks
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.utils.class_weight import compute_sample_weight

import skembed.dask
from skembed import TabEmbedClassifier, TabEmbedRegressor
from skembed._estimator import fitted_state, with_fit
from skembed.plot import plot_categories, plot_embedding, plot_history

X, Y = mixed_table(300)
X_NEW, Y_NEW = mixed_table(100, seed=1)
AMOUNTS, NEW_AMOUNTS = np.exp(Y), np.exp(Y_NEW)


def regressor(loss, quantile=0.9, **params):
    return small(TabEmbedRegressor, loss=loss, quantile=quantile, **params)


@pytest.mark.parametrize(
    ("loss", "metric", "unit"),
    [
        ("squared_error", metrics.mean_squared_error, AMOUNTS.var(ddof=1)),
        ("absolute_error", metrics.mean_absolute_error, np.abs(AMOUNTS - AMOUNTS.mean()).mean()),
        (
            "quantile",
            lambda *a: metrics.mean_pinball_loss(*a, alpha=0.9),
            np.abs(AMOUNTS - AMOUNTS.mean()).mean(),
        ),
        ("poisson", metrics.mean_poisson_deviance, AMOUNTS.mean()),
        ("gamma", metrics.mean_gamma_deviance, 1),
        ("tweedie", lambda *a: metrics.mean_tweedie_deviance(*a, power=1.3), AMOUNTS.mean() ** 0.7),
    ],
)
def test_the_loss_is_scikit_learns_metric_in_the_targets_unit(loss, metric, unit):
    new = X_NEW[NUMBERS]
    model = regressor(loss, power=1.3)
    networks = validated_networks(model, X[NUMBERS], AMOUNTS, new, NEW_AMOUNTS)
    expected = np.mean([metric(NEW_AMOUNTS, network.predict(new)) for network in networks]) / unit
    assert model.history_[0]["validation_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [("absolute_error", 2), ("quantile", 30), ("poisson", 7.6), ("gamma", 7.6), ("tweedie", 7.6)],
)
def test_each_loss_finds_its_weighted_statistic_of_two_targets(loss, expected):
    y, weights = np.tile([1.0, 2, 4, 30], 100), np.tile([2, 1, 1, 1], 100)
    model = regressor(loss, max_epochs=10, validation=None, token_dropout=0)
    model.fit(np.zeros((400, 1)), np.c_[y, 100 * y], weights)
    assert_same(model.predict([[0.0]])[0] / [1, 100] / expected, [1, 1], 0.06)


def test_an_interval_follows_the_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, (3000, 1))
    model = regressor("quantile", [0.95, 0.05, 0.5], max_epochs=15, n_folds=2)
    model.fit(x, x[:, 0] * rng.normal(size=3000))
    assert_same(model.predict([[1.2], [2.8]]) / [[1.2], [2.8]], [[1.645, -1.645, 0]] * 2, 0.2)


@given(st.lists(st.floats(0.01, 0.99), min_size=1, max_size=4, unique=True))
@broken_batches
def test_quantiles_never_cross_and_score_is_their_mean_d2(quantiles):
    model = regressor("quantile", quantiles, max_epochs=0).fit(X[NUMBERS], Y)
    predicted = model.predict(X_NEW[NUMBERS] * 5)
    assert (np.diff(predicted[:, np.argsort(quantiles)]) >= 0).all()
    each = zip(predicted.T, quantiles, strict=True)
    expected = np.mean([metrics.d2_pinball_score(Y_NEW, p, alpha=q) for p, q in each])
    assert model.score(X_NEW[NUMBERS] * 5, Y_NEW) == pytest.approx(expected)


@broken_batches
def test_counts_are_predicted_above_zero():
    counts = np.random.default_rng(0).poisson(AMOUNTS / 10)
    model = regressor("poisson", scaler="zscore", max_epochs=10).fit(X, counts)
    predicted = model.predict(X_NEW.assign(age=np.linspace(-1e6, 1e6, 100)))
    assert (predicted > 0).all() and np.isfinite(predicted).all()


@pytest.mark.parametrize(("loss", "value"), [("poisson", -2), ("gamma", 0), ("tweedie", -2)])
def test_a_target_that_the_loss_cannot_take(loss, value):
    y = pd.Series(AMOUNTS, name="claims").mask(np.arange(300) == 207, value)
    message = f"'claims' holds {value} in row 207"
    with pytest.raises(ValueError, match=message):
        regressor(loss).fit(X, y)
    frame = dd.from_pandas(X.assign(claims=y), npartitions=3)
    with pytest.raises(ValueError, match=message):
        skembed.dask.fit(regressor(loss), frame[NUMBERS], frame["claims"])
    assert regressor(loss).fit(X, y, y > 0).n_iter_ == 2


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({"loss": "poisson"}, 0 * Y, "needs some y > 0"),
        ({"loss": "tweedie"}, 0 * Y, "loss='tweedie' needs some y > 0"),
        ({"loss": "tweedie", "power": 1}, AMOUNTS, "'power' parameter"),
        ({"loss": "tweedie", "power": 2.0}, AMOUNTS, "'power' parameter"),
        ({"loss": "quantile", "quantile": None}, Y, "needs quantile="),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, np.c_[Y, Y], "a single target"),
        ({"loss": "quantile", "quantile": [0.5, 1]}, Y, "'quantile' parameter"),
        ({"loss": "gamma", "scoring": "rmse"}, Y, "get_scorer_names"),
    ],
)
def test_settings_that_cannot_work(params, y, message):
    with pytest.raises(ValueError, match=message):
        regressor(**params).fit(X, y)


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_a_pipelines_row_starts_with_the_logarithm_of_the_mean(loss):
    # Without a loss, so few whole numbers would be classes.
    table, y = pd.DataFrame({"kind": ["a", "b"] * 300}), np.tile([1, 6, 3, 10], 150)
    pipe = small(output="row", loss=loss, max_epochs=8, token_dropout=0).fit(table, y)
    assert pipe.task_ == "regression"
    assert_same(pipe.transform(table[:2])[:, 0], np.log([2 / 5, 8 / 5]), 0.1)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "quantile"}, "'loss' parameter"),
        ({"loss": "poisson", "task": "classification"}, "Leave out one of them"),
    ],
)
def test_a_pipeline_takes_only_the_losses_of_a_mean(params, message):
    with pytest.raises(ValueError, match=message):
        small(**params).fit(X, AMOUNTS)


def test_an_interval_on_dask():
    frame = dd.from_pandas(X.assign(y=Y), npartitions=3)
    model = skembed.dask.fit(regressor("quantile", [0.1, 0.9]), frame[list(X)], frame["y"])
    low, high = skembed.dask.predict(model, frame[list(X)]).compute().to_numpy().T
    assert 0.7 < ((low < Y) & (high > Y)).mean() < 0.95


@pytest.mark.parametrize("class_weight", ["balanced", {"high": 7}, {"high": 2, "low": 0}])
def test_class_weight_is_the_matching_sample_weight(class_weight):
    labels, own = (
        np.array(["low", "middle", "high"])[np.digitize(Y, [0, 2])],
        1 + np.arange(300) % 3,
    )
    by_class = small(TabEmbedClassifier, class_weight=class_weight).fit(X, labels, own)
    by_row = small(TabEmbedClassifier).fit(
        X, labels, own * compute_sample_weight(class_weight, labels)
    )
    assert_same(by_class.predict_proba(X), by_row.predict_proba(X), 0)


def test_balanced_classes_on_dask():
    frame = dd.from_pandas(pd.DataFrame({"x": 0.0, "y": np.arange(500) % 10 == 0}), npartitions=3)
    model = small(TabEmbedClassifier, class_weight="balanced", validation=None, max_epochs=5)
    assert_same(
        skembed.dask.fit(model, frame[["x"]], frame["y"]).predict_proba({"x": 0}),
        [[0.5, 0.5]],
        0.05,
    )


def test_a_class_weight_for_no_class_is_named():
    with pytest.raises(ValueError, match=r"names 'True', which is not among.*\[False, True\]"):
        small(TabEmbedClassifier, class_weight={"True": 2}).fit(X, Y > 1)


@pytest.mark.parametrize("scoring", ["roc_auc", "f1", None])
def test_stopping_watches_the_scorer(scoring):
    model = small(TabEmbedClassifier, scoring=scoring, max_epochs=40, patience=2, learning_rate=0.1)
    model.fit(X, Y > 1, X_val=X_NEW, y_val=Y_NEW > 1)
    scores = [epoch["validation_score"] for epoch in model.history_]
    assert model.n_iter_ == len(scores) < 40 and scores[-3] == max(scores)
    score, state = metrics.check_scoring(model, scoring), fitted_state(model)
    networks = (with_fit(model, replace(state, folds=(fold,), blend=None)) for fold in state.folds)
    assert np.mean([score(own, X_NEW, Y_NEW > 1) for own in networks]) == pytest.approx(scores[-3])


def test_a_scorer_of_ones_own_gets_the_raw_rows_and_their_weights():
    def oldest(model, X, y, sample_weight):
        assert_same(sample_weight, X["age"])
        return X["age"].max()

    model = regressor("squared_error", scoring=oldest, validation="last").fit(X, Y, X["age"])
    assert model.history_[0]["validation_score"] == X["age"][-30:].max()


def test_predictors_can_be_inspected():
    model = pickle.loads(pickle.dumps(small(TabEmbedClassifier, n_folds=2).fit(X, Y > 1)))
    assert model.describe_columns().loc["city", "n_categories"] == 3
    assert sorted(model.category_embeddings("city").index) == ["Lima", "Oslo", "Rome", "[UNK]"]
    assert len(plot_categories(model, "city").collections[0].get_offsets()) == 4
    assert len(plot_embedding(model, "age").axes) == 3
    assert len(plot_history(model).lines[0].get_xdata()) == model.n_iter_


def test_an_interval_covers_its_share_where_dropout_is_the_larger_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (5000, 1))
    y = x[:, 0] ** 2 + 0.01 * rng.normal(size=5000)
    model = regressor("quantile", [0.05, 0.95], max_epochs=20).fit(x[:3000], y[:3000])
    low, high = model.predict(x[3000:]).T
    assert ((low < y[3000:]) & (y[3000:] < high)).mean() == pytest.approx(0.9, abs=0.06)
