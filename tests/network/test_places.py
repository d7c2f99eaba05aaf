"""Pairs of columns that are also read together, as a place."""

import pickle
from functools import cache

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same, patchwork, small
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score

import skembed.dask
from skembed import TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor
from skembed._estimator import fitted_state
from skembed.plot import plot_embedding

(X, Y), (NEW, Y_NEW) = patchwork(), patchwork(seed=1)
PAIR = [("lat", "lng")]


@cache
def default_fit():
    return TabEmbedRegressor(random_state=0).fit(X, Y)


def brisk(learner=TabEmbedRegressor, config=None, **params):
    return small(learner, config, **{"max_epochs": 4} | params)


def test_a_place_is_found_and_learned_by_default():
    model, without = default_fit(), brisk(places=None).fit(X, Y)
    assert model.settings_["places"] == PAIR and without.settings_["places"] is None
    assert model.score(NEW, Y_NEW) > 0.85 and without.score(NEW, Y_NEW) < 0.4


def in_metres(table):
    return pd.DataFrame({"Northing": table["lat"] * 111e3, "Easting": (table["lng"] - 8) * 76e3})


def with_faults(table):
    table, rows = table.copy(), np.arange(len(table))
    table.loc[rows % 20 == 0, "lat"] = np.nan
    table.loc[rows % 50 == 1, ["lat", "lng"]] = 0
    return table


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (in_metres(X), in_metres(NEW)),
        (with_faults(X), NEW),
        (patchwork(centre=(-17, 180))[0], patchwork(seed=1, centre=(-17, 180))[0]),
    ],
    ids=["projected", "gaps and zeros", "date line"],
)
def test_other_kinds_of_coordinates(training, new):
    assert brisk().fit(training, Y).score(new, Y_NEW) > 0.6


def test_of_several_pairs_only_those_that_help_are_used():
    other = patchwork(seed=5)[0][["lat", "lng"]].add_prefix("pickup_")
    assert brisk().fit(other.join(X), Y).settings_["places"] == PAIR


def test_a_pair_can_be_named_by_name_or_position():
    table = X.set_axis(["y", "size", "x"], axis=1)
    assert brisk().fit(table, Y).settings_["places"] is None
    assert brisk(places=[("y", "x")]).fit(table, Y).settings_["places"] == [("y", "x")]
    assert brisk(places=[[0, 2]]).fit(X.to_numpy(), Y).settings_["places"] == [("x0", "x2")]


def test_a_latitude_must_be_in_degrees():
    assert brisk().fit(X.assign(lat=X["lat"] + 100), Y).settings_["places"] is None


@pytest.mark.parametrize(
    ("places", "message"),
    [
        ([("lat", "town")], "two numerical columns.*'town' is categorical"),
        ([("lat", "lat")], "'lat' is listed twice"),
        ([("lat", "lon")], "places.*'lon'"),
        (["lat", "lng"], r"list of \(north, east\) pairs"),
        ([("lat", "lng", "size")], r"list of \(north, east\) pairs"),
    ],
)
def test_a_wrong_pair_is_refused(places, message):
    with pytest.raises(ValueError, match=message):
        brisk(places=places).fit(X.assign(town=["a", "b"] * 300), Y)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "table", [X.assign(lat=np.nan), X.assign(lat=1.5, lng=2.5), X[:3]], ids=["empty", "one", "few"]
)
def test_places_that_say_nothing_are_not_used(table):
    assert brisk(places=PAIR).fit(table, Y[: len(table)]).settings_["places"] is None


def test_a_far_place_is_predicted_within_the_range_of_the_target():
    far = pd.DataFrame({"lat": [-33, 0, 89, np.nan], "size": 0, "lng": [151, 0, -179, np.nan]})
    assert np.abs(default_fit().predict(far)).max() < 0.5


def test_recurring_places_are_not_counted_twice():
    rng, shops = np.random.default_rng(0), np.arange(2000) % 100
    effects, table = rng.normal(size=100), X.iloc[shops].assign(size=rng.normal(size=2000))
    table["shop"] = [f"s{i}" for i in shops]
    model = TabEmbedRegressor(random_state=0).fit(table, effects[shops] + rng.normal(0, 0.3, 2000))
    assert model.settings_["places"] == PAIR
    assert np.polyfit(effects, model.predict(table[:100]), 1)[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("n_classes", [2, 3, 6])
def test_classes(n_classes):
    edges = np.quantile(Y, np.arange(1, n_classes) / n_classes)
    model = brisk(TabEmbedClassifier).fit(X, np.digitize(Y, edges))
    errors = np.abs(model.predict(NEW) - np.digitize(Y_NEW, edges))
    assert model.settings_["places"] == PAIR and errors.mean() < 0.15 * n_classes


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"output": "row"},
        {"config": "periodic"},
        {"config": "linear"},
        {"n_folds": 1},
        {"backbone": "linear"},
        {"backbone": "transformer", "output": "row", "max_epochs": 1},
    ],
    ids=str,
)
def test_both_outputs_carry_the_place_under_the_same_names(params):
    pipe, without = (brisk(TabEmbedPipeline, places=own, **params) for own in ("auto", None))
    next_model = Ridge().fit(pipe.fit_transform(X, Y), Y)
    assert next_model.score(pipe.transform(NEW), Y_NEW) > 0.7
    without.set_params(max_epochs=1).fit(X, Y)
    assert pipe.get_feature_names_out().tolist() == without.get_feature_names_out().tolist()
    with torch.no_grad():
        in_torch = pipe.module_(*pipe.to_tensors(NEW))
    assert_same(in_torch, pipe.set_params(output="columns").transform(NEW), 1e-4)


@pytest.mark.parametrize("output", ["columns", "row"])
@pytest.mark.parametrize("is_forced", [False, True])
def test_fit_transform_does_not_leak_a_noise_target(output, is_forced, monkeypatch):
    if is_forced:
        monkeypatch.setattr("skembed._stages.scores.choose", lambda *_: 1)
    noise, pipe = np.random.default_rng(3).normal(size=len(X)), brisk(TabEmbedPipeline)
    vectors = pipe.set_params(output=output).fit_transform(X, noise)
    assert bool(pipe.settings_["places"]) == is_forced
    assert cross_val_score(Ridge(), vectors, noise).mean() < 0.01


def test_a_row_does_not_train_on_scores_that_know_its_target_or_its_copy():
    noisy = np.tile(Y + np.random.default_rng(0).normal(size=len(Y)), 2)
    history = brisk(max_epochs=2).fit(pd.concat([X, X]), noisy).history_
    assert history[-1]["train_loss"] > 0.9 * history[-1]["validation_loss"]


@pytest.mark.parametrize("min_frequency", [2, 20])
def test_a_model_stores_no_corner_that_few_rows_support(min_frequency):
    model = pickle.loads(pickle.dumps(brisk(min_frequency=min_frequency).fit(X, Y)))
    [scores] = fitted_state(model).spec.places
    n_rows = (scores.features.design(X[["lat", "lng"]].to_numpy()).sparse > 0).sum(axis=0)
    assert n_rows.min() == min_frequency and scores.weights.shape == (len(n_rows), 2)


def test_a_constraint_on_a_coordinate_holds():
    model = brisk(monotonic_cst={"lng": 1}).fit(X, Y)
    eastwards = pd.DataFrame({"lat": 47.25, "size": 0, "lng": np.linspace(7, 9, 200)})
    assert np.diff(model.predict(eastwards)).min() > -1e-6
    assert brisk(monotonic_cst={"size": 1}).fit(X, Y).settings_["places"] == PAIR


def test_the_coordinates_share_the_explanation():
    model = default_fit()
    values = model.explain(NEW[:100])
    assert_same(values.sum(axis=1), model.predict(NEW[:100]), 1e-4)
    assert r2_score((Y_NEW - NEW["size"] / 4)[:100], values[:, [0, 2, 3]].sum(axis=1)) > 0.75
    assert np.corrcoef(values[:, 0], values[:, 2])[0, 1] > 0.8
    assert model.feature_importances_[[0, 2]].min() > 0.2


@pytest.mark.parametrize("column", ["lat", "lng"])
def test_the_plot_of_either_coordinate_draws_the_map(column):
    ax = next(ax for ax in plot_embedding(default_fit(), column).axes if ax.images)
    west, east, south, north = ax.images[0].get_extent()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lng", "lat")
    assert_same([west, east, south, north], [7, 9, 46, 48], 0.05)
    image = ax.images[0].get_array()
    lat, lng = np.linspace(south, north, len(image)), np.linspace(west, east, image.shape[1])
    expected = np.outer(np.sin(2 * np.pi * lat), np.sin(2 * np.pi * lng))
    assert np.corrcoef(image.ravel(), expected.ravel())[0, 1] > 0.8
    assert not any(ax.images for ax in plot_embedding(default_fit(), "size").axes)
    assert plot_embedding(brisk(TabEmbedPipeline).fit(X, Y), column).axes[3].images
    plt.close("all")


def test_on_dask():
    frame = dd.from_pandas(X.assign(y=Y), npartitions=3)
    model = skembed.dask.fit(brisk(), frame[list(X)], frame["y"])
    assert model.settings_["places"] == PAIR and model.score(NEW, Y_NEW) > 0.75


def refitted(table, y, learner=TabEmbedRegressor, source=None):
    return brisk(learner, pretrained=FrozenEstimator(source or default_fit())).fit(table, y)


def test_a_refit_remembers_the_places_that_it_lacks_and_learns_new_ones():
    (later, y), (east, y_east) = (patchwork(900, seed, centre=(47, 9)) for seed in (2, 3))
    model, is_west = refitted(later, y), NEW["lng"] < 8
    assert model.score(east, y_east) > 0.75 and model.score(NEW[is_west], Y_NEW[is_west]) > 0.6


def test_a_refit_follows_a_map_that_has_changed():
    later, y = patchwork(seed=2)
    assert refitted(later, -y).score(NEW, -Y_NEW) > 0.75


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_refit_without_any_place_keeps_the_map():
    later, y = patchwork(seed=2)
    assert refitted(later.assign(lat=np.nan), y).score(NEW, Y_NEW) > 0.5


def test_a_refit_from_or_to_another_target():
    classes = np.digitize(Y, [-0.3, 0.3])
    assert refitted(X, classes, TabEmbedClassifier).settings_["places"] == PAIR
    assert refitted(X, Y, source=small().fit(X)).score(NEW, Y_NEW) > 0.75


@pytest.mark.parametrize("config", [None, "periodic"])
@pytest.mark.parametrize("has_target", [True, False])
def test_a_refitted_pipeline_serves_the_earlier_next_model(config, has_target):
    source, (later, y) = brisk(TabEmbedPipeline, config), patchwork(seed=2)
    next_model = Ridge().fit(source.fit_transform(X, Y), Y)
    pipe = refitted(later, y if has_target else None, TabEmbedPipeline, source)
    assert next_model.score(pipe.transform(NEW), Y_NEW) > 0.7
