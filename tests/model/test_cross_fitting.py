"""``fit_transform`` gives each training row its vector from the fold that held it out."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import TYPES, assert_same, job_titles, mixed_table, small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

from skembed import PiecewiseBinner, TabEmbedPipeline, TabEmbedRegressor
from skembed._columns import Categories, Numbers
from skembed._estimator import fitted_state
from skembed._model.model import FittedModel
from skembed._model.outputs import ColumnVectors
from skembed._vectors.columns import align

X, Y = mixed_table(200)
TREE = {"embedding_type": "piecewise", "bins": 6, "strategy": "tree"}
BENT = TREE | {"activation": "tanh"}
both_outputs = pytest.mark.parametrize("output", ["columns", "row"])
pytestmark = pytest.mark.filterwarnings("ignore::skembed.InputWarning")


def leak(vectors, noise):
    """How well a linear model of the vectors finds the noise of rows that it was not fitted on."""
    return np.corrcoef(cross_val_predict(Ridge(), vectors, noise), noise)[0, 1]


@both_outputs
def test_ids_that_say_nothing_do_not_leak_the_noise(output):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": pd.Categorical(rng.integers(1200, size=4000))})
    table["x"], noise = rng.normal(size=(2, 4000))
    for selection in ("auto", None):
        pipe = small(output=output, max_epochs=6, patience=6, feature_selection=selection)
        assert abs(leak(pipe.fit_transform(table, table["x"] + noise), noise)) < 0.08
    # A network that reads the ids does memorise them.
    assert leak(pipe.transform(table), noise) > 0.15


@pytest.mark.slow
@both_outputs
@pytest.mark.parametrize("kind", ["text", "groups", "copies", "series"])
def test_nor_does_anything_else_that_picks_out_a_few_rows(kind, output):
    rng, arguments, params = np.random.default_rng(0), {}, {}
    codes, noise = np.arange(1500) // 3, rng.normal(size=1500)
    table = pd.DataFrame({"id": [f"{i * 7919:x}" for i in codes], "x": rng.normal(size=1500)})
    if kind == "text":
        params["text"] = ["id"]
    elif kind == "series":
        params["series"] = ["id"]
        table["day"] = pd.Timestamp("2024") + pd.to_timedelta(np.arange(1500) % 3, "D")
    else:
        noise, table["x"] = noise[codes], table["x"][codes].to_numpy()
        if kind == "groups":
            arguments["groups"], table["x"] = codes, rng.normal(size=1500)
    for selection in ("auto", None):
        pipe = small(output=output, max_epochs=4, feature_selection=selection, **params)
        vectors = pipe.fit_transform(table, table["x"] + noise, **arguments)
        assert leak(vectors, noise) < 0.12
    assert leak(vectors, noise) < leak(pipe.transform(table), noise) - 0.05


@pytest.mark.slow
@both_outputs
@pytest.mark.parametrize(
    ("config", "backbone"),
    [(name, "mlp") for name in (*TYPES, TREE, BENT)] + [(None, "linear"), (None, "transformer")],
)
def test_transform_is_the_mean_of_the_folds_at_the_width_of_one_network(config, backbone, output):
    table = X.drop(columns="when")
    pipe = small(config=config, backbone=backbone, output=output, n_folds=3, max_epochs=1)
    fit = pipe._fit(table, Y)
    each = [own.infer(fit.model.schema.read(table, ""), output) for own in fit.out_of_fold.by_fold]
    # The running statistics of batchnorm are averaged, and not its results.
    tolerance = 0.02 if config == "batchnorm" else 1e-4
    assert_same(pipe.transform(table), np.mean(each, axis=0), tolerance)
    assert np.ptp(each, axis=0).max() > 1e-3
    vectors = pipe.fit_transform(table, Y)
    assert_same(vectors, np.array(each)[fit.plan.folds.rows.chunk.folds, np.arange(len(Y))])
    names = pipe.get_feature_names_out().tolist()
    assert names == pipe.set_params(n_folds=1).fit(table, Y).get_feature_names_out().tolist()
    assert len(names) == vectors.shape[1]


@given(st.integers(0, 99), st.integers(1, 4))
def test_alignment_undoes_any_rotation_and_shift(seed, d):
    rng = np.random.default_rng(seed)
    first = rng.normal(size=(2, 60, d))
    second = 3 * first @ np.linalg.qr(rng.normal(size=(2, d, d)))[0] + rng.normal(size=(2, 1, d))
    is_training = np.arange(60)[:, None] % 2 == [0, 1]
    maps, shifts = align([first, second], is_training, d)
    assert_same(second @ maps[1] + shifts[1], first, 0.05)


def test_a_map_ignores_the_rows_that_its_fold_holds_out():
    vectors = np.random.default_rng(0).normal(size=(2, 1, 40, 3))
    is_training = np.arange(40)[:, None] % 2 == [0, 1]
    before = align(vectors, is_training, 3).maps[1]
    vectors[0, 0, ::2] = 9
    assert_same(align(vectors, is_training, 3).maps[1], before, 0)


@pytest.mark.parametrize("config", [TREE, BENT])
def test_merged_bins_keep_each_folds_curve(config):
    folds = fitted_state(small(config=config, n_folds=3).fit(X[["age", "income"]], Y)).folds
    groups = [fold.spec.groups[0] for fold in folds]
    merged, weights = groups[0].merged(groups, [fold.weights for fold in folds])
    assert len(merged.bins.edges[0]) > 7
    table = folds[0].spec.schema.read(X[["age", "income"]], "")
    for fold, own in zip(folds, weights, strict=True):
        model, columns = FittedModel((fold,), None, []), fold.columns
        moved = ColumnVectors((merged, *columns.groups[1:]), own)
        before, after = (
            replace(model, column_vectors=c).infer(table, "columns") for c in (columns, moved)
        )
        assert_same(after, before, 1e-4)


def test_identity_columns_and_trends_are_not_remapped():
    table = X[["age", "when", "city"]]
    pipe, untrained = (small(config="identity", max_epochs=n) for n in (2, 0))
    frames = [p.set_output(transform="pandas").fit_transform(table, Y) for p in (pipe, untrained)]
    assert pipe.settings_["n_folds"] == 5 and frames[0].index.equals(table.index)
    assert_same(*(frame[["age_emb0", "when_trend"]] for frame in frames))


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"n_folds": 1}, Y),
        ({"n_folds": 1}, None),
        ({"max_epochs": 0}, Y),
    ],
    ids=["one fold", "no target", "untrained"],
)
def test_one_network_gives_what_transform_gives(params, y):
    pipe = small(**params)
    assert_same(pipe.fit_transform(X, y), pipe.transform(X), 0)
    assert pipe.settings_["n_folds"] == 1


@both_outputs
def test_a_row_that_no_fold_holds_out_gets_the_mean(output):
    labels, weights = np.where(Y > 1, "high", "low"), np.ones(200)
    labels[7], weights[[0, 50]] = "odd", 0
    pipe = small(output=output)
    vectors = pipe.fit_transform(X, labels, sample_weight=weights)
    is_same = np.isclose(vectors, pipe.transform(X), atol=1e-5).all(axis=1)
    assert np.flatnonzero(is_same).tolist() == [0, 7, 50]


def test_a_row_starts_with_the_prediction():
    predictions = small(TabEmbedRegressor).fit(X, Y).predict(X)
    first = small(output="row").fit(X, Y).transform(X)[:, 0]
    # The regressor also corrects its total.
    assert rmse(predictions, (first - first.mean()) * Y.std(ddof=1) + Y.mean()) < 1e-5

    x = np.random.default_rng(0).normal(size=(3000, 1))
    labels = np.random.default_rng(1).logistic(size=3000) < 2 * x[:, 0]
    log_odds = small(output="row").fit(x, labels).transform([[-1], [0], [1]])[:, 0]
    assert log_odds == pytest.approx([-2, 0, 2], abs=0.3)


def test_columns_beat_untrained_ramps_on_a_small_wavy_table():
    rng = np.random.default_rng(0)
    x, codes = rng.uniform(-2, 2, 1150), rng.integers(5, size=1150)
    y = np.sin(3 * x) + rng.normal(size=5)[codes] + 0.1 * rng.normal(size=1150)
    table = pd.DataFrame({"x": x, "c": pd.Categorical(codes)})
    plain = np.c_[PiecewiseBinner().fit(x[:150, None]).transform(x[:, None]), np.eye(5)[codes]]
    trained = make_pipeline(small(), Ridge()).fit(table[:150], y[:150]).predict(table[150:])
    assert rmse(y[150:], trained) < rmse(
        y[150:], Ridge().fit(plain[:150], y[:150]).predict(plain[150:])
    )


def test_columns_carry_the_curve_of_a_classs_log_odds():
    x = np.random.default_rng(0).uniform(-2, 2, (1500, 1))
    labels = np.random.default_rng(1).logistic(size=1500) < 3 * np.sin(4 * x[:, 0])
    model = make_pipeline(small(max_epochs=1), LogisticRegression()).fit(x, labels)
    assert rmse(3 * np.sin(4 * x[:, 0]), model.decision_function(x)) < 0.7


@both_outputs
def test_each_series_level_reaches_the_next_model(output):
    levels = dict(zip("abcdefgh", np.random.default_rng(0).uniform(0, 100, 8), strict=True))
    days = pd.DataFrame({"day": pd.date_range("2024", periods=60)})
    table = pd.DataFrame({"shop": list(levels)}).merge(days, how="cross")
    y = table["shop"].map(levels) + np.random.default_rng(0).normal(size=len(table))
    model = make_pipeline(small(output=output), Ridge()).fit(table, y)
    later = pd.DataFrame({"shop": list(levels), "day": pd.Timestamp("2024-03-05")})
    assert model[0].settings_["series"] == ["shop"]
    assert model.predict(later) == pytest.approx(list(levels.values()), abs=2)


@pytest.mark.parametrize("config", [None, "periodic", BENT])
def test_every_view_shows_the_vectors_of_transform(config):
    table, y = job_titles()
    table["when"] = pd.date_range("2020", periods=len(table))
    pipe = TabEmbedPipeline(config, max_epochs=1, random_state=0).fit(table, y)
    vectors = pipe.transform(table)
    assert_same(pipe.module_(*pipe.to_tensors(table)).detach(), vectors)
    assert_same(pipe.module_.tokens(*pipe.to_tensors(table)).detach(), pipe.transform_tokens(table))
    known = pipe.category_embeddings("title")
    d = known.shape[1]
    assert_same(pipe.transform_tokens(table)[:, :2].reshape(-1, 2 * d), vectors[:, : 2 * d])
    is_known = table["title"].isin(known.index).to_numpy()
    assert_same(known.loc[table["title"][is_known]], vectors[is_known, :d])


def test_a_rows_own_target_is_not_in_the_level_of_its_series():
    rng, (shops, days) = np.random.default_rng(0), np.indices((200, 4)).reshape(2, -1)
    table = pd.DataFrame({"shop": shops, "day": pd.Timestamp("2024") + pd.to_timedelta(days, "D")})
    y = rng.normal(0, 10, 200)[shops] + rng.normal(size=800)
    pipe = small(output="row", series=["shop"])
    held_out, seen = (
        x[:, 0] * y.std() + y.mean() for x in (pipe.fit_transform(table, y), pipe.transform(table))
    )
    # Only a prediction that knows a row's noise can do better than that noise.
    assert rmse(y, seen) < 1 < rmse(y, held_out)


def test_merged_weights_give_what_all_folds_side_by_side_give(monkeypatch):
    table, y = job_titles(100)
    # The texts' effects are added after the merging, to merged weights only.
    monkeypatch.setattr("skembed._vectors.effects._scored", lambda *_: {})
    merged = small().fit(table, y)
    for group in (Numbers, Categories):
        monkeypatch.setattr(group, "linear_weights", lambda *_: {})
    apart = small().fit(table, y)
    assert len(fitted_state(apart).columns.member_widths) == 2
    assert_same(merged.transform(table), apart.transform(table), 1e-4)
