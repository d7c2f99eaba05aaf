"""There is one fit. A setting changes what it names, and neither the folds nor the blend."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import LEARNERS, NUMBERS, assert_same, fit, mixed_table, output, small
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import KFold, cross_val_score

import skembed.dask
from skembed import (
    MLPBackbone,
    PowerZScore,
    TabEmbedClassifier,
    TabEmbedPipeline,
    TabEmbedRegressor,
)

X, Y = mixed_table(200)
IDS = pd.DataFrame({"id": pd.Categorical(np.random.default_rng(0).integers(300, size=1200))})
NOISE = np.random.default_rng(1).normal(size=1200)
SETTINGS = {
    "default": {},
    "last": {"validation": "last"},
    "random": {"validation": "random"},
    "splitter": {"validation": KFold(shuffle=True, random_state=0)},
    "none": {"validation": None},
    "fraction": {"validation_fraction": 0.2},
}


def on_dask(table, y, n_partitions=3):
    frame = dd.from_pandas(table.assign(y=y), npartitions=n_partitions)
    return frame[list(table)], frame["y"]


def vectors_under(setting, pipe, table=IDS[:1000], y=NOISE[:1000]):
    if setting == "X_val":
        return pipe.fit_transform(table, y, X_val=IDS[1000:], y_val=NOISE[1000:])
    if setting == "dask":
        return skembed.dask.fit_transform(pipe, *on_dask(table, y)).compute()
    if setting.startswith("pretrained"):
        rows = (
            np.random.default_rng(2).permutation(len(y)) if "shuffled" in setting else slice(None)
        )
        seen = table.assign(y=y).iloc[rows]
        source = clone(pipe).set_params(random_state=7)
        source.fit(seen[list(table)], seen["y"] if "target" in setting else None)
        return pipe.set_params(pretrained=source).fit_transform(table, y)
    return pipe.set_params(**SETTINGS[setting]).fit_transform(table, y)


def r2(vectors, y=NOISE[:1000]):
    return cross_val_score(Ridge(), vectors, y).mean()


@pytest.mark.parametrize("output", ["columns", "row"])
@pytest.mark.parametrize("setting", [*SETTINGS, "X_val", "dask", "pretrained", "pretrained target"])
def test_ids_do_not_leak_a_noise_target(setting, output):
    pipe = small(output=output, max_epochs=5)
    assert r2(vectors_under(setting, pipe)) < 0.02
    assert pipe.settings_["n_folds"] == 5 and pipe.settings_["blend"]
    # There was something to leak.
    assert r2(pipe.set_params(output="columns").transform(IDS[:1000])) > 0.03


def test_nor_from_a_source_that_saw_the_rows_in_another_order():
    table = IDS[:1000].assign(x=np.random.default_rng(3).normal(size=1000))
    assert r2(vectors_under("pretrained target shuffled", small(output="row"), table)) < 0.02


@pytest.mark.parametrize("n_rows", [2, 3, 6, 24])
@pytest.mark.parametrize("is_on_dask", [False, True])
def test_a_tiny_table_is_cross_fitted(n_rows, is_on_dask):
    pipe, table = small(output="row"), X[NUMBERS][:n_rows]
    vectors = np.asarray(
        vectors_under("dask" if is_on_dask else "default", pipe, table, Y[:n_rows])
    )
    # The chances of a hash may leave a fold of a tiny Dask table empty.
    assert (2 if is_on_dask and n_rows > 3 else 1) <= pipe.settings_["n_folds"] <= 5
    assert is_on_dask or pipe.settings_["n_folds"] == min(n_rows, 5)
    is_same = np.isclose(vectors, pipe.transform(table), atol=1e-6).all(axis=1)
    assert is_same.any() == (pipe.settings_["n_folds"] == 1)


@pytest.mark.parametrize("n_folds", [1, 3])
@pytest.mark.parametrize("setting", [*SETTINGS, "X_val", "dask", "pretrained target"])
def test_only_n_folds_decides_the_number_of_networks(setting, n_folds):
    pipe = small(n_folds=n_folds, max_epochs=1)
    vectors_under(setting, pipe)
    assert pipe.settings_["n_folds"] == len(pipe._fitted.folds) == n_folds
    # A single network that trains on all rows has none left to choose a blend.
    assert (pipe.settings_["blend"] is None) == (setting == "none" and n_folds == 1)


@pytest.mark.parametrize(("n_folds", "expected"), [("auto", 3), (2, 2)])
def test_without_a_target_every_row_gets_the_mean_of_the_folds(n_folds, expected):
    pipe = small(n_folds=n_folds, output="row")
    assert_same(pipe.fit_transform(X), pipe.transform(X), 0)
    assert len(pipe._fitted.folds) == expected
    assert np.median(np.linalg.norm(pipe.transform(X), axis=1)) == pytest.approx(0.95, abs=0.05)


@pytest.mark.parametrize("n_folds", [1, 5])
def test_validation_rows_decide_nothing_but_when_to_stop(n_folds):
    model = small(TabEmbedRegressor, n_folds=n_folds, max_epochs=1)
    first, second = (clone(model).fit(X, Y, X_val=X[:50], y_val=y) for y in (Y[:50], -Y[:50]))
    assert_same(first.predict(X), second.predict(X), 0)
    assert first.history_[0]["validation_loss"] < second.history_[0]["validation_loss"]


def test_validation_fraction_picks_that_share_and_takes_no_row_from_training():
    sizes = []
    model = small(
        TabEmbedRegressor, max_epochs=1, scoring=lambda _, x, y: sizes.append(len(y)) or 0
    )
    every, some = (
        model.set_params(validation_fraction=share).fit(X[NUMBERS], Y).predict(X[NUMBERS])
        for share in ("auto", 0.25)
    )
    # Each fit ends by scoring all rows, for cv_score_.
    assert sizes == [*[40] * 5, 200, *[10] * 5, 200]
    assert_same(some, every, 0)


def test_sample_weight_val_counts_rows_as_repeats_would():
    counts, model = np.arange(50) % 3, small(TabEmbedRegressor, scoring="neg_mean_squared_error")
    repeated = np.repeat(np.arange(50), counts)
    weighted = model.fit(X, Y, X_val=X[:50], y_val=Y[:50], sample_weight_val=counts).history_[0]
    plain = model.fit(X, Y, X_val=X.iloc[repeated], y_val=Y[repeated]).history_[0]
    assert weighted == pytest.approx(plain, rel=1e-5)
    with pytest.raises(ValueError, match="sample_weight_val weights the rows of X_val"):
        model.fit(X, Y, sample_weight_val=counts)


def test_class_weight_weighs_x_val_too():
    labels, given = Y > 1, {"X_val": X[:50], "y_val": Y[:50] > 1}
    weights = 1 + 4.0 * labels
    by_class = small(TabEmbedClassifier, class_weight={True: 5}).fit(X, labels, **given)
    by_row = small(TabEmbedClassifier).fit(
        X, labels, weights, sample_weight_val=weights[:50], **given
    )
    assert by_class.history_ == by_row.history_


def test_a_pipeline_trains_and_scores_as_a_predictor_does():
    params = {"scoring": "neg_mean_absolute_error", "n_jobs": 1}
    history = small(**params).fit(X, Y).history_
    assert history == small(TabEmbedRegressor, **params).fit(X, Y).history_
    assert -history[0]["validation_score"] < 1.1 * mean_absolute_error(Y, Y * 0 + Y.mean())
    [epoch] = small(scoring=None, max_epochs=1).fit(X[NUMBERS], Y).history_
    assert epoch["validation_score"] == pytest.approx(1 - epoch["validation_loss"], abs=0.1)
    accuracy = small(scoring=None).fit(X, np.where(Y > 1, "high", "low")).history_[0]
    assert 0.4 < accuracy["validation_score"] <= 1
    with pytest.raises(ValueError, match=r"scores predictions of a target\. Pass y"):
        small(**params).fit(X)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(
    ("config", "backbone", "table"),
    [
        (None, "mlp", X),
        (None, "linear", X[NUMBERS]),
        ({"by_column": {"age": "periodic"}}, "transformer", X[NUMBERS]),
    ],
)
def test_passing_the_settings_back_gives_the_same_fit(learner, config, backbone, table):
    first = fit(small(learner, config, backbone=backbone, max_epochs=1), table, Y)
    settings = pickle.loads(pickle.dumps(first)).settings_
    assert settings == first.settings_
    names = "embedding_config", "backbone", "n_folds", "batch_size", "patience"
    second = small(learner, max_epochs=1).set_params(**{name: settings[name] for name in names})
    assert_same(output(fit(second, table, Y), table), output(first, table), 0)


def test_a_retrained_model_reports_and_accepts_its_sources_configs():
    source = small(config="linear").fit(X[NUMBERS], Y)
    configs = {name: source.settings_[name] for name in ("embedding_config", "backbone")}
    for given in ({}, configs):
        model = TabEmbedRegressor(pretrained=source, max_epochs=1, **given).fit(X[NUMBERS], Y)
        assert configs.items() <= model.settings_.items()


def test_a_backbones_size_that_is_left_at_its_default_is_inherited():
    source = small(backbone=MLPBackbone(d_hidden=8, n_members=4)).fit(X[NUMBERS], Y)
    model = small(pretrained=source, backbone=MLPBackbone(d_hidden=8)).fit(X[NUMBERS], Y)
    assert model.settings_["backbone"].n_members == 4
    with pytest.raises(ValueError, match=r"backbone=MLPBackbone\(d_hidden=9\) conflicts"):
        model.set_params(backbone__d_hidden=9).fit(X[NUMBERS], Y)


def test_every_fold_starts_from_its_own_fold_of_the_source():
    source = small(TabEmbedRegressor, n_folds=3).fit(X[NUMBERS], Y)
    model = TabEmbedRegressor(pretrained=source, max_epochs=1, learning_rate=1e-12)
    pairs = zip(source._fitted.folds, model.fit(X[NUMBERS], Y)._fitted.folds, strict=True)
    for old, new in pairs:
        assert_same(new.weights["output.weight"], old.weights["output.weight"])


@pytest.mark.parametrize("validation", ["auto", "last"])
def test_on_dask_each_row_gets_the_vector_of_the_fold_that_held_it_out(validation):
    weights = np.arange(200) % 10 * 1.0
    frame = dd.from_pandas(X.assign(y=Y, w=weights).set_axis(range(7, 207)), npartitions=4)
    pipe = small(validation=validation)
    lazy = skembed.dask.fit_transform(pipe, frame[list(X)], frame["y"], sample_weight=frame["w"])
    vectors = lazy.compute()
    assert lazy.divisions == frame.divisions and vectors.index.tolist() == list(range(7, 207))
    assert list(vectors) == list(pipe.get_feature_names_out()) and set(vectors.dtypes) == {
        np.dtype("float32")
    }
    # Rows that no network trained on get the mean. Only the level of a date could differ.
    is_mean = np.isclose(vectors, pipe.transform(X), atol=1e-5)[:, :40].all(axis=1)
    is_aside = np.arange(200) >= (182 if validation == "last" else 200)
    assert is_mean.tolist() == ((weights == 0) | is_aside).tolist()


def test_on_dask_fit_transform_takes_any_transformer():
    table, y = on_dask(X[NUMBERS], Y)
    scaled = skembed.dask.fit_transform(PowerZScore(), table).compute()
    assert_same(scaled, PowerZScore().fit_transform(X[NUMBERS]))
    pipe = TabEmbedPipeline(max_epochs=1)
    assert_same(skembed.dask.fit_transform(pipe, table).compute(), pipe.transform(X[NUMBERS]))
    with pytest.raises(TypeError, match="that has transform"):
        skembed.dask.fit_transform(model := TabEmbedRegressor(), table, y)
    assert not hasattr(model, "history_")
