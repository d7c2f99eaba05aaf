"""A refit keeps its source's coordinates and knowledge, and does not leak seen rows."""

import pickle
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import stored_models
from helpers import assert_same, every_kind, job_titles, mixed_table, small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

import skembed.dask
from skembed import TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor
from skembed._estimator import fitted_state, with_fit
from skembed._refit.coordinates import affine_map

EFFECTS = np.random.default_rng(0).normal(0, 3, 80)


def sales(shops, n=1500, seed=0, prices=(0, 10)):
    rng = np.random.default_rng(seed)
    shop, price = rng.choice(shops, n), rng.uniform(*prices, n)
    table = pd.DataFrame({"shop": [f"s{i}" for i in shop], "price": price})
    return table, EFFECTS[shop] + 2 * np.sin(price) + rng.normal(0, 0.2, n)


def refit(source, X, y=None, **params):
    return type(source)(pretrained=source, **{"random_state": 1, "max_epochs": 25} | params).fit(
        X, y
    )


def as_if_older(source):
    """The model as formats 1 to 3 would load, which do not say how their rows were assigned."""
    return with_fit(source, replace(fitted_state(source), fold_assignment=None))


def drift(source, model, X, output):
    """The share of the variance of the source's output that the refit has changed."""
    old, new = (m.set_params(output=output).transform(X) for m in (source, model))
    assert source.get_feature_names_out().tolist() == model.get_feature_names_out().tolist()
    return np.square(new - old).mean(axis=0).sum() / old.var(axis=0).sum()


@pytest.fixture(scope="module")
def regressor():
    return TabEmbedRegressor(random_state=0).fit(*sales(50))


@pytest.fixture(scope="module")
def pipe():
    return TabEmbedPipeline(random_state=0).fit(*sales(50))


@given(st.integers(0, 99), st.integers(1, 6), st.integers(0, 3))
def test_an_affine_map_is_recovered(seed, d, n_further):
    rng = np.random.default_rng(seed)
    new, matrix = rng.normal(size=(200, d)), np.linalg.qr(rng.normal(size=(d + n_further, d)))[0].T
    found, shift = affine_map(new, new @ matrix + 5, 0)
    assert_same(found, matrix, 2e-3)
    assert_same(shift, np.full(d + n_further, 5), 2e-3)


def test_effects_and_what_was_constant_before_are_passed_on():
    new = np.random.default_rng(0).normal(size=(5000, 3))
    assert_same(affine_map(new, new * [-1, -2, 0], 1, 3)[0], np.diag([3, -2, 0]), 0.01)
    assert_same(affine_map(new, new * [-1, 0, 0], 1, 3)[0], np.diag([3, 1, 1]), 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("output", ["columns", "row"])
def test_last_months_model_serves_on_and_learns_of_new_shops(pipe, output):
    model = refit(pipe, *sales(range(25, 75), seed=1), output=output)
    X, y = sales(50)
    next_model = Ridge().fit(pipe.set_params(output=output).transform(X), y)
    for shops in (range(25), range(25, 50), range(50, 75)):
        X, y = sales(shops, 500, seed=2)
        assert next_model.score(model.transform(X), y) > 0.95
    old, new = (m.category_embeddings("shop") for m in (pipe, model))
    absent = [f"s{i}" for i in range(25)]
    assert_same(new.loc[absent], old.loc[absent])


@pytest.mark.slow
def test_a_category_whose_effect_has_changed_moves_most(pipe):
    X, y = sales(50, seed=1)
    model = refit(pipe, X, y + 4 * (X["shop"] == "s7"))
    changes = model.category_embeddings("shop") - pipe.category_embeddings("shop")
    moves = changes.apply(np.linalg.norm, axis=1)
    assert moves["s7"] > 3 * moves.drop("s7").max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "params"),
    [
        (None, {}),
        ("periodic", {"n_folds": 1}),
        ("batchnorm", {}),
        ("sinusoidal", {"backbone": "linear"}),
        ({"embedding_type": "piecewise", "strategy": "tree"}, {}),
    ],
)
@pytest.mark.parametrize("has_target", [True, False])
def test_every_kind_of_output_keeps_its_coordinates(config, params, has_target):
    if isinstance(config, dict) and not has_target:
        config = "identity"
    X, y = mixed_table(500)
    (titles, pay), (kinds, sums) = job_titles(500), every_kind(500)
    X, y = X.assign(title=titles["title"], **kinds[["tags", "vector"]]), 3 * y + pay + sums
    order = np.argsort(X["when"].to_numpy())
    X, y = X.iloc[order], y[order] if has_target else np.full(500, None)
    source = small(config=config, max_epochs=10, **params).fit(
        X[:400], y[:400] if has_target else None
    )
    model = refit(source, X[50:], y[50:] if has_target else None, max_epochs=3)
    assert drift(source, model, X[:400], "row") < 0.15
    # A single network's effects of rare tags hang on a few held-out rows.
    assert drift(source, model, X[:400], "columns") < (0.2 if "n_folds" in params else 0.05)
    columns = model.transform(X[:5])
    assert_same(model.module_(*model.to_tensors(X[:5])).detach(), columns, 1e-4)
    assert_same(pickle.loads(pickle.dumps(model)).transform(X[:5]), columns, 0)


STORED = ["columns", "row", "periodic", "default_row", "one_network_additive", "only_categories"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skembed.InputWarning")
@pytest.mark.parametrize(
    "path",
    [path for path, _ in stored_models.fixtures() if path.stem in STORED],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_a_source_of_any_format_keeps_its_coordinates(path):
    source, (X, y) = stored_models.load(path), mixed_table(1000)
    X = X[source.feature_names_in_]
    # They have hardly trained, so they would not know the effects of a target.
    model = refit(source, X, max_epochs=1)
    assert drift(source, model, X, "columns") < 0.3 and drift(source, model, X, "row") < 0.5
    assert (
        refit(source, X, y, max_epochs=1, output=source.output).transform(X).shape
        == source.transform(X).shape
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skembed.InputWarning")
@pytest.mark.parametrize("name", ["default_row", "columns"])
def test_networks_that_start_anew_keep_an_older_sources_widths(name, monkeypatch):
    monkeypatch.setattr("skembed._refit.refit.choose", lambda *_: 0)
    [path] = [p for p, _ in stored_models.fixtures() if p.stem == name and "_3" in p.parent.name]
    source, (X, y) = stored_models.load(path), mixed_table()
    model = refit(source, X, y > 1, max_epochs=1)
    assert np.isfinite([drift(source, model, X, output) for output in ("columns", "row")]).all()


@pytest.mark.slow
def test_a_first_target_reaches_the_vectors_of_a_source_that_had_none():
    X, y = sales(50)
    model = make_pipeline(TabEmbedPipeline(pretrained=small().fit(X), random_state=0), Ridge())
    assert model.fit(X, y).score(*sales(50, seed=1)) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [150, 1500])
@pytest.mark.parametrize("wrap", [lambda source: source, as_if_older], ids=["recent", "older"])
def test_absent_shops_are_remembered_and_new_ones_learned(regressor, wrap, n_rows):
    model = refit(wrap(regressor), *sales(range(25, 60), n_rows, seed=1))
    assert model.score(*sales(25, seed=2)) > regressor.score(*sales(25, seed=2)) - 0.02
    assert model.score(*sales(range(50, 60), seed=2)) > (0.95 if n_rows > 150 else 0.7)


@pytest.mark.slow
@pytest.mark.parametrize("on_dask", [False, True])
def test_an_absent_range_of_a_number_is_remembered(regressor, on_dask):
    X, y = sales(50, seed=1, prices=(0, 4))
    # Its networks start anew, so only the synthetic rows can teach them.
    model = TabEmbedRegressor(pretrained=as_if_older(regressor), max_epochs=25, random_state=0)
    frame = dd.from_pandas(X.assign(y=y), npartitions=3)
    skembed.dask.fit(model, frame[list(X)], frame["y"]) if on_dask else model.fit(X, y)
    assert model.score(*sales(50, seed=2, prices=(4, 10))) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classes", "labels", "interval"])
def test_other_targets_are_remembered(kind):
    def rows(*args, **params):
        X, y = sales(*args, **params)
        return X, {"classes": np.digitize(y, [-2, 2]), "labels": 1 * np.c_[y > 0, y > 2]}.get(
            kind, y
        )

    model = TabEmbedClassifier(random_state=0, max_epochs=20)
    if kind == "interval":
        model = TabEmbedRegressor(
            loss="quantile", quantile=[0.1, 0.9], random_state=0, max_epochs=20
        )
    source = as_if_older(model.fit(*rows(30)))
    model = with_fit(model, fitted_state(source)).set_params(pretrained=source)
    model.fit(*rows(range(15, 30), seed=1))
    assert model.score(*rows(15, seed=2)) > source.score(*rows(15, seed=2)) - 0.05


@pytest.mark.slow
def test_rare_ids_that_the_new_rows_lack_keep_their_effects():
    rng = np.random.default_rng(0)
    effects, ids = rng.normal(size=3000), rng.integers(3000, size=12_000)
    X, y = pd.DataFrame({"id": ids}), effects[ids] + rng.normal(0, 0.7, 12_000)
    source = TabEmbedRegressor(categorical=["id"], max_epochs=5, random_state=0).fit(X, y)
    model, rest = refit(source, X[ids < 100], y[ids < 100]), X[ids >= 100][:2000]
    assert model.score(rest, effects[rest["id"]]) > source.score(rest, effects[rest["id"]]) - 0.03


@pytest.mark.slow
def test_another_quantity_is_not_mixed_with_the_earlier_one(regressor):
    X, y = sales(25, seed=1)
    assert refit(regressor, X, 1000 - y / 100).score(X, 1000 - y / 100) > 0.97


@pytest.mark.slow
def test_new_outliers_do_not_spoil_a_refit(regressor):
    X, y = sales(60, seed=1)
    with pytest.warns(skembed.InputWarning, match="outlier"):
        model = refit(regressor, X, np.r_[1e6, -1e6, y[2:]])
    X, y = sales(range(50, 60), seed=2)
    assert np.median(np.abs(model.predict(X) - y)) < 0.5


def test_a_lost_class_is_refused_by_a_classifier_and_kept_by_a_pipeline():
    X, y = sales(10, 300)
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [-1, 2])]
    with pytest.raises(ValueError, match=r"class\(es\) \['high'\].*Include some of their rows"):
        refit(small(TabEmbedClassifier).fit(X, labels), X[y < 2], labels[y < 2])
    source = small(max_epochs=10).fit(X, labels)
    model = refit(source, X[y < 2], labels[y < 2], max_epochs=2)
    assert fitted_state(model).supervised.n_outputs == 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["numbers", "categories"])
@pytest.mark.parametrize("learner", [TabEmbedRegressor, TabEmbedPipeline])
def test_a_column_that_was_empty_is_learned(kind, learner):
    def rows(seed):
        (X, y), new = sales(20, seed=seed), np.random.default_rng(seed + 9).integers(8, size=1500)
        return X.assign(new=new if kind == "numbers" else np.array([*"abcdefgh"])[new]), y + 5 * new

    X, y = sales(20)
    source = learner(random_state=0, max_epochs=15).fit(X.assign(new=np.nan), y)
    model = learner(pretrained=source, random_state=0, max_epochs=25)
    model = make_pipeline(model, Ridge()) if learner is TabEmbedPipeline else model
    assert model.fit(*rows(1)).score(*rows(2)) > 0.97


def test_an_empty_column_that_no_longer_fits_the_output_is_named():
    X, y = mixed_table()
    with pytest.raises(ValueError, match=r"'when' was empty in pretrained\. As a time column"):
        refit(small().fit(X.assign(when=np.nan), y), X, y, max_epochs=1)


@pytest.mark.parametrize("kind", ["numbers", "classes", "groups", "one fold", "hours"])
def test_most_rows_return_to_their_fold(kind):
    X, y = mixed_table(400)
    X = X.sort_values("when") if kind == "hours" else X.drop(columns="when")
    y = np.digitize(y, [0, 1]) if kind in ("classes", "groups") else y
    groups = np.arange(400) // 3 if kind == "groups" else None
    source, folds = None, []
    for rows in (np.arange(300), np.arange(120, 400)):
        source = small(max_epochs=1, n_folds=1 if kind == "one fold" else 5, pretrained=source)
        fit = source._fit(X.iloc[rows], y[rows], groups=None if groups is None else groups[rows])
        folds.append(fit.plan.folds.rows.sampled().chunks[0].folds)
    # The folds are made equal anew, which moves the rows near their borders. Chance would keep 20%.
    assert np.mean(folds[0][120:] == folds[1][:180]) > 0.8


def noise(seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"id": rng.integers(300, size=1000).astype(str)}).radd("u"), rng.normal(
        size=1000
    )


@pytest.mark.slow
@pytest.mark.parametrize("output", ["columns", "row"])
@pytest.mark.parametrize("source", ["recent", "older", "one network"])
def test_seen_rows_do_not_leak(source, output):
    X, y = noise()
    X["x"] = np.random.default_rng(5).normal(size=1000)
    params = {"n_folds": 1, "validation": None} if source == "one network" else {}
    pipe = small(max_epochs=10, **params).fit(X, y)
    model = TabEmbedPipeline(
        pretrained=as_if_older(pipe) if source == "older" else pipe, output=output, random_state=1
    )
    assert cross_val_score(Ridge(), model.fit_transform(X[100:], y[100:]), y[100:]).mean() < 0.02
    assert min(entry["validation_loss"] for entry in model.history_) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("case", ["few rows", "refitted", "absent shops", "other target", "groups"])
def test_rows_whose_fold_is_lost_do_not_leak(case):
    output = "columns" if case in ("few rows", "absent shops") else "row"
    rng = np.random.default_rng(0)
    ids, x = rng.integers(1000, size=3000), rng.normal(size=3000)
    X = pd.DataFrame({"id": [f"u{i}" for i in ids], "x": x, "shop": rng.choice([*"abcd"], 3000)})
    noise = rng.normal(size=3000)
    y = 2 * x + rng.normal(size=1000)[ids] + noise
    source = small(max_epochs=20, patience=20, validation=None).fit(X, y)
    rows = X["shop"] < "d" if case == "absent shops" else X.index < 1200
    source = source if case == "groups" else as_if_older(source)
    if case == "refitted":
        source = refit(source, X[:300], y[:300], max_epochs=1)
    target = y > 0 if case == "other target" else y
    model = TabEmbedPipeline(pretrained=source, output=output, max_epochs=10, random_state=1)
    vectors = model.fit_transform(
        X[rows], target[rows], groups=np.arange(rows.sum()) if case == "groups" else None
    )
    # Only a leak can tell a row's own noise.
    fitted = cross_val_predict(Ridge(), vectors, y[rows])
    assert np.corrcoef(fitted - 2 * x[rows], noise[rows])[0, 1] < 0.08
    # And the next model can be used on the output of transform.
    new = y - noise + rng.normal(size=3000)
    assert Ridge().fit(vectors, y[rows]).score(model.transform(X), new) > 0.6


@pytest.mark.slow
def test_a_source_that_does_not_help_is_not_used():
    X, y = sales(20, 200)
    source = small().fit(X)
    model = fitted_state(source)
    broken = [replace(f, weights={k: 100 * x for k, x in f.weights.items()}) for f in model.folds]
    source = with_fit(source, replace(model, folds=tuple(broken)))
    tuned, fresh = (small(TabEmbedRegressor, pretrained=own).fit(X, y) for own in (source, None))
    assert_same(tuned.predict(X), fresh.predict(X), 0)


@pytest.mark.slow
def test_five_retrainings_do_not_make_a_noise_id_important():
    X, y = noise()
    X["x"] = np.random.default_rng(5).normal(size=1000)
    model = TabEmbedRegressor(random_state=0).fit(X, y + X["x"])
    for _ in range(5):
        model = refit(model, X, y + X["x"])
    assert model.feature_importances_[0] < 0.03
