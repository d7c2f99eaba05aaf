"""A refit follows the new rows, and takes from its source only what they cannot tell."""

import pickle
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import WORDS, assert_same, mixed_table, sentences, small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import skembed.dask
from skembed import TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor
from skembed._refit.rehearsal import _confirmed_factors

EFFECTS = np.random.default_rng(0).normal(size=400)
slow = pytest.mark.slow


def month(shops, n=1500, seed=0, slope=2, effects=EFFECTS, noise=0.3):
    rng = np.random.default_rng(seed)
    shop, (x, z, errors) = rng.choice(shops, n), rng.normal(size=(3, n))
    X = pd.DataFrame({"shop": np.char.add("s", shop.astype(str)), "x": x, "z": z})
    return X, effects[shop] + slope * x + np.sin(2 * z) + noise * errors


def error(model, X, y):
    return root_mean_squared_error(y, model.predict(X))


def refit_and_scratch(source, X, y):
    return [type(source)(pretrained=own, random_state=1).fit(X, y) for own in (source, None)]


@cache
def sixty_shops():
    return TabEmbedRegressor(random_state=0).fit(*month(60))


@given(st.integers(0, 99), st.sampled_from([(1, 1), (0, 0), (3, 3), (1, -1), (0, 2)]))
def test_the_factors_of_the_sources_differences_are_found(seed, factors):
    rng = np.random.default_rng(seed)
    differences = rng.normal(size=(1000, 1, 2))
    y = differences @ factors + rng.normal(0, 0.5, (1000, 1))
    assert_same(_confirmed_factors(differences, y, np.arange(1000)), factors, 0.06)


@slow
@pytest.mark.parametrize("learner", [TabEmbedClassifier, TabEmbedRegressor])
def test_a_source_of_another_target_does_no_harm(learner):
    def rows(n, seed, **world):
        X, y = month(30, n, seed, **world)
        return X, y > 0 if learner is TabEmbedClassifier else y

    source, other = learner(random_state=0).fit(*rows(2000, 0)), {"effects": 2 * EFFECTS[::-1]}
    refit, scratch = refit_and_scratch(source, *rows(200, 1, slope=-0.5, **other))
    X, y = rows(3000, 2, slope=-0.5, **other)
    if learner is TabEmbedRegressor:
        assert error(refit, X, y) < 1.03 * error(scratch, X, y)
    else:
        ours, theirs = (roc_auc_score(y, m.predict_proba(X)[:, 1]) for m in (refit, scratch))
        assert ours > theirs - 0.01


@slow
def test_a_changed_slope_is_followed_and_absent_shops_are_kept():
    source = TabEmbedRegressor(random_state=0).fit(*month(400, 4000))
    refit, scratch = refit_and_scratch(source, *month(400, 400, seed=1, slope=-2))
    assert error(refit, *(new := month(400, seed=2, slope=-2))) < 0.7 * error(scratch, *new)


@slow
@pytest.mark.parametrize(("factor", "rise"), [(1, 2), (1.5, 0), (1000, -50), (-1, 0)])
def test_absent_shops_follow_a_change_that_all_others_had(factor, rise):
    X, y = month(40, seed=1)
    model = TabEmbedRegressor(pretrained=sixty_shops(), random_state=1).fit(X, factor * y + rise)
    X, y = month(range(40, 60), seed=2)
    errors = (model.predict(X) - rise) / factor - y
    assert abs(errors.mean()) < 0.1 and errors.std() < 1.15 * error(sixty_shops(), X, y)


@slow
def test_absent_shops_follow_a_factor_under_a_logarithmic_link():
    def rows(*args, **params):
        X, y = month(*args, slope=0.7, effects=EFFECTS / 2, noise=0.1, **params)
        return X, np.exp(y - np.sin(2 * X["z"]))

    source, (X, y) = TabEmbedRegressor(random_state=0).fit(*rows(60)), rows(40, seed=1)
    model = TabEmbedRegressor(pretrained=source, random_state=1).fit(X, 2 * y)
    X, _ = rows(range(40, 60), seed=2)
    assert source.settings_["link"] == "log"
    assert np.median(model.predict(X) / source.predict(X)) == pytest.approx(2, rel=0.1)


@slow
def test_absent_shops_follow_new_class_weights():
    def rows(*args, **params):
        X, y = month(*args, slope=0.5, noise=1.5, **params)
        return X, y > 0

    source = TabEmbedClassifier(random_state=0).fit(*rows(60, 3000))
    model = TabEmbedClassifier(pretrained=source, class_weight={True: 5}, random_state=1)
    model.fit(*rows(40, 3000, seed=1))
    X, _ = rows(range(40, 60), seed=2)
    before, after = (np.diff(np.log(m.predict_proba(X))) for m in (source, model))
    assert np.mean(after - before) == pytest.approx(np.log(5), abs=0.25)


@slow
def test_quantiles_keep_their_coverage_on_absent_shops():
    params = {"loss": "quantile", "quantile": [0.05, 0.25, 0.5, 0.75, 0.95], "random_state": 0}
    source = TabEmbedRegressor(**params).fit(*month(40, 3000, noise=1))
    model = TabEmbedRegressor(pretrained=source, **params).fit(*month(20, seed=1, noise=1))
    X, y = month(range(20, 40), 4000, seed=2, noise=1)
    before, after = ((y[:, None] < m.predict(X)).mean(axis=0) for m in (source, model))
    assert after == pytest.approx(before, abs=0.05)


@slow
def test_words_that_the_new_texts_lack_are_remembered():
    source = TabEmbedRegressor(random_state=0).fit(*sentences(3000))
    model = TabEmbedRegressor(pretrained=source, random_state=1)
    model.fit(*sentences(3000, seed=1, first=100))
    absent = sentences(1000, WORDS[:100], seed=2)
    assert error(model, *absent) < 1.15 * error(source, *absent)


@slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_few_more_rows_of_the_same_kind_do_no_harm(seed):
    model = TabEmbedRegressor(pretrained=sixty_shops(), random_state=1).fit(*month(60, 100, seed))
    assert error(model, *(new := month(60, seed=9))) < 1.04 * error(sixty_shops(), *new)


@slow
def test_a_model_that_has_followed_a_rise_is_as_safe_from_a_few_more_rows():
    models = [sixty_shops()]
    for seed in (1, 2):
        X, y = month(60, 100, seed)
        models.append(TabEmbedRegressor(pretrained=models[-1], random_state=1).fit(X, y + 2))
    X, y = month(60, seed=9)
    assert error(models[2], X, y + 2) < 1.04 * error(models[1], X, y + 2) < 0.5


@slow
@pytest.mark.parametrize("output", ["columns", "row"])
@pytest.mark.parametrize("beside", ["id", "note"])
def test_edited_rows_do_not_leak(beside, output):
    def rows(seed):
        rng, (X, words) = np.random.default_rng(seed), sentences(1500, seed=seed)
        ids, X["age"] = rng.integers(700, size=1500), rng.uniform(20, 60, 1500)
        X["id"], of_ids = np.char.add("u", ids.astype(str)), np.resize(EFFECTS, 700)[ids]
        y = X["age"] / 20 + (of_ids if beside == "id" else words / 2.5) + rng.normal(size=1500)
        return X[["age", beside]], y

    (X, y), (new, new_y) = rows(0), rows(1)
    source = TabEmbedPipeline(output=output, random_state=0).fit(X, y)
    pipe = TabEmbedPipeline(pretrained=source, output=output, random_state=1)
    vectors = pipe.fit_transform(X.assign(age=X["age"] + 30), y)
    later = Ridge().fit(vectors, y).score(pipe.transform(new.assign(age=new["age"] + 30)), new_y)
    assert cross_val_score(Ridge(), vectors, y).mean() == pytest.approx(later, abs=0.05)


def test_the_training_rows_vectors_owe_nothing_to_the_sources_target():
    X, y = month(20, 300)
    sources = (small(output="row").fit(X, own) for own in (y, y[::-1]))
    pipes = (small(output="row", pretrained=own) for own in sources)
    # The first coordinate is the prediction. Only its zero is the source's.
    first, second = (pipe.fit_transform(X, y)[:, 0] for pipe in pipes)
    assert_same(first - first.mean(), second - second.mean(), 1e-4)


@pytest.mark.parametrize("learner", [TabEmbedPipeline, TabEmbedRegressor])
@pytest.mark.parametrize(("has_target", "max_epochs"), [(False, 2), (True, 0), (False, 0)])
def test_vectors_that_could_only_come_from_a_sources_target_are_refused(
    learner, has_target, max_epochs
):
    X, y = month(5, 100)
    source, y = FrozenEstimator(small(learner).fit(X, y)), y if has_target else None
    pipe = small(pretrained=source, max_epochs=max_epochs)
    with pytest.raises(ValueError, match=r"pretrained has learned a target.*n_folds=1"):
        make_pipeline(pipe, "passthrough").fit_transform(X, y)
    frame = dd.from_pandas(X.assign(y=y), npartitions=2)
    with pytest.raises(ValueError, match="pretrained has learned a target"):
        skembed.dask.fit_transform(pipe, frame[list(X)], frame["y"] if has_target else None)
    assert_same(pipe.set_params(n_folds=1).fit_transform(X, y), pipe.transform(X), 0)


@pytest.mark.parametrize("max_epochs", [0, 1])
def test_a_target_is_remembered_through_stored_refits_that_had_none(max_epochs):
    def descendant(pipe):
        for _ in range(3):
            pipe = pickle.loads(pickle.dumps(small(pretrained=pipe, max_epochs=max_epochs).fit(X)))
        return small(pretrained=pipe, max_epochs=max_epochs)

    X, y = month(5, 100)
    with pytest.raises(ValueError, match="pretrained has learned a target"):
        descendant(small().fit(X, y)).fit_transform(X)
    pipe = descendant(small().fit(X))
    assert_same(pipe.fit_transform(X), pipe.transform(X), 0)


@pytest.mark.parametrize(
    ("factor", "params"), [(1.15, {}), (100, {}), (1, {"loss": "absolute_error"})]
)
def test_a_constraint_is_inherited(factor, params):
    X, y = month(5, 300)
    source = small(TabEmbedRegressor, monotonic_cst={"z": 1}).fit(X, y + 50)
    model = small(TabEmbedRegressor, pretrained=source, max_epochs=6, **params)
    model.fit(X, factor * (y + 50) - factor * X["z"])
    steps = np.diff(model.predict(X.loc[[0] * 50].assign(z=np.linspace(-3, 3, 50))))
    assert steps.min() > -1e-4 * factor


@slow
@pytest.mark.parametrize("output", ["columns", "row"])
def test_a_new_next_model_sees_what_has_changed(output):
    source = TabEmbedPipeline(output=output, random_state=0).fit(*month(12, noise=0.1))
    world = {"effects": EFFECTS + 3 * (np.arange(400) == 7), "noise": 0.1}
    refit, scratch = (
        make_pipeline(TabEmbedPipeline(pretrained=own, output=output, random_state=1), Ridge())
        for own in (source, None)
    )
    old, new = month(12, seed=1, **world), month(12, seed=2, **world)
    assert error(refit.fit(*old), *new) < 1.05 * error(scratch.fit(*old), *new)


@slow
@pytest.mark.parametrize("slope", [2, -2])
def test_knowing_more_rows_is_not_taken_for_a_changed_target(slope):
    # With so few rows for each shop, a model of both months is far better than the source.
    source = TabEmbedPipeline(random_state=0).fit(*month(400, 2000))
    fit = TabEmbedPipeline(pretrained=source, random_state=1)._fit(*month(400, 1200, 1, slope))
    assert fit.origin.has_changed == (slope != 2)


@pytest.mark.parametrize("on_dask", [False, True])
def test_the_sources_columns_are_taken_by_name(on_dask):
    def vectors(table):
        pipe = small(pretrained=source, max_epochs=1)
        if not on_dask:
            return pipe.fit_transform(table, y)
        frame = dd.from_pandas(table.assign(y=y), npartitions=2)
        return skembed.dask.fit_transform(pipe, frame[list(table)], frame["y"]).compute()

    X, y = mixed_table()
    source = small().fit(X, y)
    assert_same(vectors(X[X.columns[::-1]]), vectors(X), 0)


@slow
def test_absent_shops_are_remembered_through_twelve_refits():
    model = sixty_shops()
    for seed in range(1, 13):
        model = TabEmbedRegressor(pretrained=model, random_state=seed).fit(*month(40, 800, seed))
    absent = month(range(40, 60), seed=20)
    assert error(model, *absent) < 1.15 * error(sixty_shops(), *absent)
