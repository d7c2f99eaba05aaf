"""One network for each validation fold."""

from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import assert_same, mixed_table, small
from hypothesis import given
from hypothesis import strategies as st

from skembed import PiecewiseBinner, TabEmbedClassifier, TabEmbedRegressor
from skembed._data.chunks import Chunk
from skembed._data.holdout import Holdout
from skembed._estimator import fitted_state
from skembed._table import read_table
from skembed._training import folds

X, Y = mixed_table(200)


def n_networks(model):
    return model.settings_["n_folds"]


@pytest.fixture
def trained(monkeypatch):
    """Each network's split, and its model."""
    calls, train = [], folds.train

    def record(spec, split, *rest):
        result = train(spec, split, *rest)
        calls.append((split, result))
        return result

    monkeypatch.setattr(folds, "train", record)
    return calls


def held_targets(trained):
    return [split.validation.chunk.target.values for split, _ in trained]


def test_every_row_validates_once_and_trains_otherwise(trained):
    small(TabEmbedRegressor, n_folds=4).fit(X.drop(columns="when"), Y)
    assert sorted(np.concatenate(held_targets(trained))) == sorted(Y)
    for (split, _), held in zip(trained, held_targets(trained), strict=True):
        assert sorted([*split.training.chunk.target.values, *held]) == sorted(Y)


def test_predictions_are_the_folds_mean_and_history_is_the_first(trained):
    model = small(TabEmbedRegressor, n_folds=3).fit(X, Y)
    whole = fitted_state(model)
    table = whole.schema.read(X, "")
    each = [replace(whole, folds=(m.fold,)).infer(table, "predictions") for _, m in trained]
    assert np.ptp(each, axis=0).max() > 0.01
    assert_same(model.predict(X), np.mean(each, axis=0)[:, 0])
    assert model.history_ == trained[0][1].history


def test_days_stay_together_and_the_latest_always_train(trained):
    days = np.arange(1000) // 5
    when = pd.Timestamp("2024") + pd.to_timedelta(days * 24 + np.arange(1000) % 5, "h")
    small(TabEmbedRegressor, n_folds=3, max_epochs=1).fit(pd.DataFrame({"t": when}), days * 1.0)
    held = [set(targets) for targets in held_targets(trained)]
    assert sum(map(len, held)) == len(set.union(*held)) > 180
    assert 199 not in set.union(*held)


@given(st.lists(st.integers(5, 40), min_size=2, max_size=4), st.integers(2, 5), st.integers(0, 99))
def test_each_fold_gets_its_share_of_each_class(counts, n_folds, seed):
    y = np.repeat(np.arange(len(counts)), counts)
    chunk = Chunk.of(read_table(np.arange(len(y))[:, None] * 1.0), y)
    masks, _ = Holdout("auto", lambda n: n // 10, seed, lambda c: y, n_folds).held(chunk)
    assert (np.sum(masks, axis=0) == 1).all()
    for mask in masks:
        assert np.abs(np.bincount(y[mask]) - np.array(counts) / n_folds).max() <= 1


def test_groups_stay_in_one_fold(trained):
    groups = np.arange(200) % 11
    small(TabEmbedRegressor, n_folds=5).fit(X, groups * 1.0, groups=groups)
    assert sorted(g for targets in held_targets(trained) for g in set(targets)) == [*range(11)]
    with pytest.raises(ValueError, match=r"n_folds=12 .* there are 11\. Lower"):
        small(TabEmbedRegressor, n_folds=12).fit(X, Y, groups=groups)


@pytest.mark.parametrize(("n_rows", "expected"), [(24, 1), (25, 5), (20_001, 1)])
def test_auto_spends_folds_on_small_and_middling_tables(n_rows, expected):
    x = np.random.default_rng(0).normal(size=(n_rows, 1))
    assert n_networks(small(TabEmbedRegressor, n_folds="auto", max_epochs=0).fit(x, x)) == expected


@pytest.mark.parametrize("name", ["X_val", "pretrained", "validation", "validation_fraction"])
def test_where_there_is_one_network(name):
    values = {"pretrained": small().fit(X), "validation": "last", "validation_fraction": 0.2}
    given = {"X_val": X, "y_val": Y} if name == "X_val" else {}
    model = small(TabEmbedRegressor, n_folds="auto", **{} if given else {name: values[name]})
    assert n_networks(model.fit(X, Y, **given)) == 1
    with pytest.raises(ValueError, match=f"n_folds=3 conflicts with {name}"):
        model.set_params(n_folds=3).fit(X, Y, **given)


def test_processes_give_the_same_model():
    alone, shared = (small(TabEmbedClassifier, n_folds=2, n_jobs=n).fit(X, Y > 1) for n in (1, 2))
    assert_same(shared.predict_proba(X), alone.predict_proba(X), 0)
    first, second = fitted_state(shared).folds
    assert all(a is b for a, b in zip(first.spec.groups, second.spec.groups, strict=True))


def test_a_cluster_trains_the_folds():
    model = small(TabEmbedRegressor, n_folds=2, n_jobs=-1)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None
    )
    with cluster, Client(cluster), joblib.parallel_config("dask"):
        predictions = model.fit(X, Y).predict(X)
        assert sum(worker.state.executed_count for worker in cluster.workers.values()) >= 2
    assert_same(predictions, model.set_params(n_jobs=1).fit(X, Y).predict(X), 0)


def test_each_fold_places_its_tree_bins_on_its_own_training_rows(trained):
    config = {"embedding_type": "piecewise", "bins": 6, "strategy": "tree"}
    small(TabEmbedRegressor, config, n_folds=3).fit(X[["age"]], Y)
    assert len(trained) == 3
    for split, model in trained:
        rows = np.isin(Y, split.training.chunk.target.values)
        [expected] = PiecewiseBinner(6, strategy="tree").fit(X[["age"]][rows], Y[rows]).bin_edges_
        assert_same(model.fold.spec.groups[0].bins.edges[0], expected)
