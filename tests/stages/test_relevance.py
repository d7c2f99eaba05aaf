"""The network leaves out useless columns, and nothing else about a model depends on that."""

import pickle
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import SIGNAL, assert_same, noisy_table, small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import cross_val_score

import skembed.dask
from skembed import TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor
from skembed._estimator import fitted_state
from skembed._stages.relevance import clear_gains

X, Y = noisy_table()
NEW, NEW_Y = noisy_table(seed=1)


@cache
def default_fit(learner):
    return learner(random_state=0).fit(X, Y)


@given(st.lists(st.integers(-20, 40), min_size=1, max_size=30))
def test_the_line_is_the_lowest_with_five_times_more_gains_above_it_than_losses_below(gains):
    def is_sure(line):
        return 5 * sum(g < -line for g in gains) <= sum(g > line for g in gains)

    line = min(filter(is_sure, [0, *(-g for g in gains if g < 0)]))
    assert clear_gains(np.array(gains, float)).tolist() == [g if g > line else 0 for g in gains]


def test_noise_is_left_out_and_a_product_is_not():
    unused = default_fit(TabEmbedRegressor).settings_["unused"]
    assert len(unused) >= 20 and not set(unused) & set(SIGNAL)


def test_noise_costs_little_accuracy():
    plain = TabEmbedRegressor(random_state=0).fit(X[SIGNAL], Y)
    assert plain.settings_["unused"] is None
    with_noise, without = (
        root_mean_squared_error(NEW_Y, model.predict(NEW))
        for model in (default_fit(TabEmbedRegressor), plain)
    )
    assert with_noise < 1.08 * without


def test_a_column_that_is_left_out_is_not_trained():
    model = default_fit(TabEmbedRegressor)
    unused = set(X.columns.get_indexer(model.settings_["unused"]))
    assert set(fitted_state(model).network.column_of) == set(range(X.shape[1])) - unused


def test_columns_that_matter_only_together_are_found():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3000, 40))).add_prefix("x")
    table["side"] = rng.choice(["in", "out"], 3000)
    y = (table["x7"] > 0) ^ (table["side"] == "in")
    model = TabEmbedClassifier(random_state=0).fit(table[:2000], y[:2000])
    assert len(model.settings_["unused"]) > 20 and model.score(table[2000:], y[2000:]) > 0.97


def test_none_reads_every_column_and_the_outputs_keep_their_names():
    chosen, alike = default_fit(TabEmbedPipeline), small(feature_selection=None).fit(X, Y)
    assert chosen.settings_["unused"] and alike.settings_["unused"] is None
    assert all(fold.spec.column_scales is None for fold in fitted_state(alike).folds)
    assert chosen.get_feature_names_out().tolist() == alike.get_feature_names_out().tolist()
    assert chosen.transform(NEW).shape == alike.transform(NEW).shape


def test_a_column_that_is_left_out_shows_only_its_linear_effect():
    pipe = default_fit(TabEmbedPipeline)
    vectors = pd.DataFrame(pipe.transform(NEW), columns=pipe.get_feature_names_out())
    for name in (name for name in pipe.settings_["unused"] if name.startswith("noise")):
        own = vectors.filter(regex=f"^{name}_")
        assert own.shape[1] == 8 and not np.ptp(own.iloc[:, 1:], axis=0).any()
        assert abs(own.iloc[:, 0].corr(NEW[name])) > 0.99 and own.iloc[:, 0].std() < 0.05


@pytest.mark.parametrize(
    "setting",
    [
        lambda name: {"numerical": [name]},
        lambda name: {"monotonic_cst": {name: 1}},
        lambda name: {"missing_values": {name: [-9]}},
        lambda name: {"embedding_config": {"by_column": {name: "periodic"}}},
    ],
)
def test_a_named_column_stays(setting):
    name = default_fit(TabEmbedRegressor).settings_["unused"][0]
    model = small(TabEmbedRegressor, max_epochs=1).set_params(**setting(name)).fit(X, Y)
    assert model.settings_["unused"] and name not in model.settings_["unused"]


def test_explanations_add_up_and_give_noise_next_to_nothing():
    model = pickle.loads(pickle.dumps(default_fit(TabEmbedRegressor)))
    assert_same(model.predict(NEW), default_fit(TabEmbedRegressor).predict(NEW))
    shares = model.explain(NEW[:50])
    assert_same(shares.sum(axis=1), model.predict(NEW[:50]), 1e-4)
    sizes = pd.Series(np.abs(shares[:, :-1]).mean(axis=0), X.columns)
    assert sizes[model.settings_["unused"]].max() < 0.05 * sizes[SIGNAL].min()


@pytest.mark.slow
def test_a_refit_learns_an_unused_column_that_has_come_to_matter():
    source = default_fit(TabEmbedRegressor)
    name, (later, later_y) = source.settings_["unused"][0], noisy_table(seed=2)
    refit = TabEmbedRegressor(pretrained=source, random_state=0)
    assert name not in (refit.fit(NEW, NEW_Y + 2 * NEW[name].abs()).settings_["unused"] or [])
    assert refit.score(later, later_y + 2 * later[name].abs()) > 0.85


@pytest.mark.slow
def test_dask_leaves_out_noise_too():
    frame, model = dd.from_pandas(X.assign(y=Y), npartitions=3), TabEmbedRegressor(random_state=0)
    unused = skembed.dask.fit(model, frame[list(X)], frame["y"]).settings_["unused"]
    assert len(unused) >= 10 and not set(unused) & set(SIGNAL)
    assert model.score(NEW, NEW_Y) > default_fit(TabEmbedRegressor).score(NEW, NEW_Y) - 0.02


def test_many_weak_collinear_columns_do_as_well_as_under_ridge():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1300, 150)).cumsum(axis=1)
    y = np.diff(table) @ rng.normal(size=149) + rng.normal(0, 3, 1300)
    ours, ridge = (
        root_mean_squared_error(y[300:], model.fit(table[:300], y[:300]).predict(table[300:]))
        for model in (TabEmbedRegressor(random_state=0), RidgeCV(np.logspace(-3, 4, 15)))
    )
    assert ours < 1.05 * ridge


@pytest.mark.slow
@pytest.mark.parametrize("output", ["columns", "row"])
def test_far_more_columns_than_rows_do_not_leak(output):
    rng = np.random.default_rng(0)
    table, y = rng.normal(size=(300, 1000)), rng.random(300) < 0.5
    pipe = TabEmbedPipeline(output=output, random_state=0)
    vectors = pipe.fit_transform(table, y)
    assert pipe.settings_["unused"]
    ours, raw = (
        cross_val_score(LogisticRegression(), x, y, scoring="roc_auc").mean()
        for x in (vectors, table)
    )
    # By chance, these columns reach 0.575 even as they are.
    assert ours < raw + 0.05


@pytest.mark.slow
def test_training_does_not_diverge_on_a_thousand_columns_alike():
    model = small(TabEmbedRegressor, max_epochs=4, n_folds=1, feature_selection=None)
    history = model.fit(*noisy_table(n_noise=1000)).history_
    # Predicting the mean has a loss of 1.
    assert max(epoch["train_loss"] for epoch in history) < 1.5
