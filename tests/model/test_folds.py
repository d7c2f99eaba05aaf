"""One network for each validation fold, all trained as one."""

from collections import namedtuple
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster
from helpers import TYPES, assert_same, mixed_table, small
from sklearn.metrics import log_loss

from skembed import PiecewiseBinner, TabEmbedClassifier, TabEmbedRegressor
from skembed._estimator import fitted_state
from skembed._fit import fit

X, Y = mixed_table(200)
Split = namedtuple("Split", "training held")


@pytest.fixture
def trained(monkeypatch):
    """Each fold's split, and the fitted fold."""
    calls, train_folds = [], fit.train_folds

    def record(specs, rows, *args, **kwargs):
        model = train_folds(specs, rows, *args, **kwargs)
        chunk = rows.rows.chunk
        for k, fold in enumerate(model.folds):
            sides = (chunk.rows(np.flatnonzero((chunk.folds == k) == b)) for b in (False, True))
            calls.append((Split(*sides), fold))
        return model

    monkeypatch.setattr(fit, "train_folds", record)
    return calls


def alone(model, fold, rows):
    """What one fold predicts by itself."""
    whole = fitted_state(model)
    return replace(whole, folds=(fold,)).infer(whole.schema.read(rows, ""), "predictions")


def with_total_of(y, predictions):
    return predictions[:, 0] - predictions.mean() + y.mean()


def held_targets(trained):
    return [split.held.target.values for split, _ in trained]


def test_every_row_validates_once_and_trains_otherwise(trained):
    small(TabEmbedRegressor, n_folds=4).fit(X.drop(columns="when"), Y)
    assert sorted(np.concatenate(held_targets(trained))) == sorted(Y)
    for (split, _), held in zip(trained, held_targets(trained), strict=True):
        assert sorted([*split.training.target.values, *held]) == sorted(Y)


TREE = {"embedding_type": "piecewise", "bins": 6, "strategy": "tree"}
# Among them, every way of packing: layers side by side or apart, and inputs shared or a fold's own.
PACKS = [(name, "mlp") for name in TYPES] + [(TREE, "mlp"), (None, "transformer"), (None, "linear")]


@pytest.mark.parametrize(("config", "backbone"), PACKS)
def test_predictions_are_the_folds_mean(config, backbone, trained):
    model = small(TabEmbedRegressor, config, backbone=backbone, n_folds=3, text=["city"]).fit(X, Y)
    each = [alone(model, fold, X) for _, fold in trained]
    assert np.ptp(each, axis=0).max() > 0.01
    assert_same(model.predict(X), with_total_of(Y, np.mean(each, axis=0)))


def with_tariffs(n=900):
    """A table without dates, whose target jumps with the exact value of one column."""
    table, y = mixed_table(n)
    codes = np.arange(n) % 30
    jumps = 3 * np.random.default_rng(0).normal(size=30)[codes]
    return table.drop(columns="when").assign(tariff=codes * 10.0), y + jumps


@pytest.mark.parametrize(
    ("config", "backbone", "table", "loss"),
    [(*pack, lambda: (X, Y), "squared_error") for pack in PACKS]
    + [(TREE, "mlp", with_tariffs, loss) for loss in ("squared_error", "quantile", "poisson")],
)
def test_a_fold_learns_nothing_from_the_targets_that_it_holds_out(
    config, backbone, table, loss, trained, monkeypatch
):
    # The scaler, whether there is a level, whether the columns are scaled, and which ones no fold
    # needs are decided once, for all folds. The scales themselves are each fold's own.
    monkeypatch.setattr("skembed._stages.levels.fit_levels", lambda *_: None)
    monkeypatch.setattr("skembed._stages.relevance.choose", lambda what, *_: what == "relevance")
    monkeypatch.setattr("skembed._head.embedding.Embedding.without", lambda own, _: own)
    rows, y = table()
    y, groups = y - y.min() + 1, np.arange(len(y)) % 29
    model = small(TabEmbedRegressor, config, backbone=backbone, n_folds=3, max_epochs=1)
    model.set_params(loss=loss, quantile=0.7, scaler="robust").fit(rows, y, groups=groups)
    is_held = np.isin(groups, trained[0][0].held.groups)
    # Shuffled, since all folds share the target's mean and scale.
    y[is_held] = y[is_held][::-1]
    model.fit(rows, y, groups=groups)
    (_, first), (_, second), _, (_, first_again), (_, second_again), _ = trained
    for name, weight in first.weights.items():
        assert_same(first_again.weights[name], weight, 0)
    assert not np.allclose(second_again.weights["output.weight"], second.weights["output.weight"])


def test_each_fold_finds_its_own_exact_values(trained):
    rows, y = with_tariffs()
    rows.loc[:2, "tariff"] = 5.0
    groups = np.maximum(np.arange(900), 2)
    model = small(TabEmbedRegressor, TREE, n_folds=3).fit(rows, y, groups=groups)
    for split, fold in trained:
        [values] = fold.spec.groups[1].values
        assert (5.0 in values) == (2 in split.training.groups) and 290.0 in values
    each = [alone(model, fold, rows) for _, fold in trained]
    assert_same(model.predict(rows), with_total_of(y, np.mean(each, axis=0)))


def test_history_and_scores_cover_all_folds(trained):
    rows, labels = X.drop(columns="when"), Y > 1
    model = small(TabEmbedClassifier, n_folds=3, max_epochs=1, scoring="neg_log_loss")
    [epoch] = model.fit(rows, labels, groups=np.arange(200)).history_
    out_of_fold = np.zeros((200, 2))
    for split, fold in trained:
        held, networks = split.held.groups, replace(fitted_state(model), blend=None)
        table = networks.schema.read(rows.iloc[held], "")
        out_of_fold[held] = replace(networks, folds=(fold,)).infer(table, "predictions")
    assert epoch["validation_loss"] == pytest.approx(log_loss(labels, out_of_fold), rel=1e-5)
    assert epoch["validation_score"] == pytest.approx(-epoch["validation_loss"], rel=1e-5)


def test_the_training_loss_leaves_out_the_held_rows():
    frozen = {"max_epochs": 1, "learning_rate": 1e-9, "token_dropout": 0}
    model = small(TabEmbedRegressor, n_folds=2, **frozen).fit(X[["age"]], Y)
    # The untrained network predicts the mean, so its loss is the standardised variance.
    assert model.history_[0]["train_loss"] == pytest.approx(1, abs=0.02)


def test_a_category_that_a_fold_only_holds_out_gets_its_unknown_vector(trained):
    shops = np.arange(200) % 10
    small(TabEmbedRegressor, n_folds=2).fit(
        pd.DataFrame({"s": pd.Categorical(shops)}), Y, groups=shops
    )
    for split, fold in trained:
        unknown, *vectors = fold.weights["embedding.categorical.weight"]
        is_unknown = [np.array_equal(vector, unknown) for vector in vectors]
        assert set(np.flatnonzero(is_unknown)) == set(split.held.groups)


def test_all_folds_share_one_progress_bar(capsys):
    small(TabEmbedRegressor, n_folds=3, verbose=True).fit(X, Y)
    shown = capsys.readouterr().err
    assert shown.count("\n") == 1 and "validation_loss" in shown


def test_every_other_day_is_held_out_whole(trained):
    days = np.arange(1000) // 5
    when = pd.Timestamp("2024") + pd.to_timedelta(days * 24 + np.arange(1000) % 5, "h")
    small(TabEmbedRegressor, n_folds=3, max_epochs=1).fit(pd.DataFrame({"t": when}), days * 1.0)
    held = [set(targets) for targets in held_targets(trained)]
    is_whole = [sum(day in some for some in held) == 1 for day in range(200)]
    assert all(is_whole[::2]) != all(is_whole[1::2])
    assert 199 in set.union(*held)


def test_groups_stay_in_one_fold(trained):
    groups = np.arange(200) % 11
    small(TabEmbedRegressor, n_folds=5).fit(X, groups * 1.0, groups=groups)
    assert sorted(g for targets in held_targets(trained) for g in set(targets)) == [*range(11)]
    with pytest.raises(ValueError, match=r"n_folds=12 .* there are 11\. Lower"):
        small(TabEmbedRegressor, n_folds=12).fit(X, Y, groups=groups)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["sequential", "loky"])
@pytest.mark.parametrize(("n_jobs", "expected"), [(None, 1), (3, 3), (-1, joblib.cpu_count())])
def test_n_jobs_sets_the_threads_under_any_backend(n_jobs, expected, backend):
    seen = set()

    def scorer(*_):
        seen.add(torch.get_num_threads())
        return 0

    with joblib.parallel_config(backend):
        small(TabEmbedClassifier, n_folds=2, n_jobs=n_jobs, scoring=scorer, max_epochs=1).fit(
            X, Y > 1
        )
    assert seen == {expected} and torch.get_num_threads() == 1


def test_under_a_cluster_the_folds_give_the_same_model():
    model = small(TabEmbedRegressor, n_folds=2, n_jobs=1)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None
    )
    with cluster, Client(cluster), joblib.parallel_config("dask"):
        predictions = model.fit(X, Y).predict(X)
    assert_same(predictions, model.fit(X, Y).predict(X), 0)


def test_each_fold_places_its_tree_bins_on_its_own_training_rows(trained):
    config = {"embedding_type": "piecewise", "bins": 6, "strategy": "tree"}
    small(TabEmbedRegressor, config, n_folds=3).fit(X[["age"]], Y)
    assert len(trained) == 3
    for split, fold in trained:
        rows = np.isin(Y, split.training.target.values)
        [expected] = PiecewiseBinner(6, strategy="tree").fit(X[["age"]][rows], Y[rows]).bin_edges_
        assert_same(fold.spec.groups[0].bins.edges[0], expected)
