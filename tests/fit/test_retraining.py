"""Next month's fit, from this month's."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, mixed_table, small
from sklearn.frozen import FrozenEstimator
from stored_models import FIXTURES, load

from skembed import TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor
from skembed._estimator import fitted_state, with_fit

X, Y = mixed_table(300)
BRISK = {"max_epochs": 20, "learning_rate": 0.01}


def shops(numbers):
    numbers = np.tile(numbers, 30)
    return pd.DataFrame({"shop": [f"s{n}" for n in numbers]}), np.sin(numbers * 7.0)


def retrained(source, X, y, **params):
    return type(source)(pretrained=source, random_state=0, **BRISK | params).fit(X, y)


def test_new_categories_are_learned_and_absent_ones_keep_their_vectors():
    source = small(TabEmbedRegressor, **BRISK).fit(*shops(range(20)))
    before = pickle.dumps(source)
    model = retrained(source, *shops(range(10, 30)))
    assert model.score(*shops(range(20, 30))) > 0.97
    old, new = (m.category_embeddings("shop") for m in (source, model))
    assert_same(new[:10], old[:10], 0)
    assert len(new) == 31 and pickle.dumps(source) == before


def test_without_room_categories_that_are_gone_make_way():
    source = small(max_categories=4).fit(*shops(range(4)))
    model = retrained(
        retrained(source, *shops([2, 4]), max_epochs=1), *shops([4, 5, 3]), max_epochs=1
    )
    assert model.category_embeddings("shop").index.tolist() == ["s0", "s4", "s5", "s3", "[UNK]"]


@pytest.mark.slow
@pytest.mark.parametrize("config", [None, "linear"])
def test_numbers_that_have_moved_are_followed(config):
    x = np.random.default_rng(0).uniform(0, 1, (600, 1))
    source = small(TabEmbedRegressor, config, **BRISK).fit(x, x[:, 0])
    y = np.abs(x[:, 0] - 0.5)
    assert retrained(source, x + 50, y).score(x + 50, y) > 0.9


def test_wider_bins_start_from_the_same_curve():
    source = small(config="piecewise", backbone="linear", validation=None).fit(X[["age"]], Y)
    wider = pd.DataFrame({"age": np.r_[X["age"], np.linspace(5, 95, 40)]})
    frozen = {"learning_rate": 1e-12, "max_epochs": 1}
    models = (retrained(source, table, None, **frozen) for table in (X[["age"]], wider))
    # As they were trained, before they are mapped to the source's coordinates.
    unmapped = (with_fit(m, replace(fitted_state(m), column_vectors=None)) for m in models)
    curves = [model.transform(wider) for model in unmapped]
    assert_same(*curves)


@pytest.mark.slow
def test_later_dates_are_learned_and_the_forecast_starts_from_them():
    days = pd.DataFrame({"day": pd.date_range("2022", periods=930)})
    y = np.where(np.arange(930) < 700, 10.0, 50.0) + 3 * (days["day"].dt.day_of_week > 4)
    source = small(TabEmbedRegressor, **BRISK).fit(days[:600], y[:600])
    for rows in (slice(900), slice(750, 900)):
        assert_same(
            retrained(source, days[rows], y[rows]).predict(days[900:]) / y[900:], [1] * 30, 0.05
        )


@pytest.mark.slow
def test_a_model_of_the_first_format_learns_what_is_new():
    source = load(FIXTURES / "format_1_more" / "gated.joblib")
    when = X["when"] + pd.Timedelta(days=1000)
    zoned = when.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo")
    table = pd.DataFrame({"when": when, "city": ["Bern", "Kyiv"] * 150, "zoned": zoned})
    y = (table["city"] == "Bern") + 2.0 * (when > when.median())
    assert retrained(source, table, y, max_epochs=60).score(table, y) > 0.75


@pytest.mark.slow
def test_the_output_layer_is_kept_only_for_the_same_task():
    # Without held-out rows there is no blend, so the output layer alone gives the predictions.
    source = small(TabEmbedRegressor, validation=None, n_folds=1, **BRISK).fit(X, Y)
    assert_same(retrained(source, X, Y, max_epochs=0).predict(X), source.predict(X), 0)
    frozen = {"max_epochs": 1, "learning_rate": 1e-12, "validation": None, "n_folds": 1}
    assert_same(retrained(source, X, Y, **frozen).predict(X), source.predict(X))
    assert retrained(source, X, Y, loss="absolute_error", **frozen).score(X, Y) < 0.3
    classifier = small(TabEmbedClassifier, n_folds=1, **BRISK).fit(X, Y > 1)
    assert retrained(classifier, X, Y > 1, **frozen).score(X, Y > 1) > 0.85
    assert (
        retrained(classifier, X, np.where(Y > 1, "a", "b"), **frozen).predict_proba(X).max() < 0.8
    )


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [FrozenEstimator, lambda source: source])
def test_a_pickle_holds_one_ancestor_and_what_that_inherited(wrap):
    model, sizes = small(config="linear").fit(X, Y), []
    for _ in range(4):
        model = TabEmbedPipeline(pretrained=wrap(model), max_epochs=1).fit(X, Y)
        sizes.append(len(pickle.dumps(model)))
    assert max(sizes) < 1.05 * sizes[0]
    assert model.pretrained.pretrained is not None
    loaded = pickle.loads(pickle.dumps(model))
    assert_same(loaded.pretrained.transform(X), model.pretrained.transform(X), 0)
    with pytest.raises(ValueError, match="fitted with 'linear'"):
        TabEmbedPipeline("periodic", pretrained=loaded).fit(X, Y)
