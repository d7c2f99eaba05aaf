"""That the estimators learn, and stop, weigh and fine-tune as documented."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import NUMBERS, TYPES, assert_same, mixed_table, small
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, PredefinedSplit
from sklearn.pipeline import make_pipeline

from skembed import MLPBackbone, TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor
from skembed._estimator import fitted_state, with_fit

X, Y = mixed_table(600)
X_NEW, Y_NEW = mixed_table(300, seed=1)
BRISK = {"max_epochs": 25, "learning_rate": 0.01, "batch_size": 64}


def best_loss(estimator):
    return min(epoch["validation_loss"] for epoch in estimator.history_)


@pytest.mark.slow
@pytest.mark.parametrize("name", TYPES)
def test_every_type_learns(name):
    config = {"embedding_type": name, "base": 10}
    model = make_pipeline(small(config=config, output="row", **BRISK), Ridge())
    assert model.fit(X, Y).score(X_NEW, Y_NEW) > (0.8 if name == "piecewise" else 0.3)


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["linear", "mlp", "transformer", MLPBackbone(n_members=4)])
def test_every_backbone_learns(backbone):
    assert small(TabEmbedRegressor, backbone=backbone, **BRISK).fit(X, Y).score(X_NEW, Y_NEW) > 0.8


@pytest.mark.slow
def test_rows_hold_interactions_and_columns_do_not():
    x = np.random.default_rng(0).normal(size=(900, 2))
    y = x[:, 0] * x[:, 1]
    row, columns = (
        make_pipeline(small(output=output, **BRISK), Ridge())
        .fit(x[:600], y[:600])
        .score(x[600:], y[600:])
        for output in ("row", "columns")
    )
    assert row > 0.8 and columns < 0.2


def test_several_targets_on_any_scale():
    targets = np.c_[Y * 1e-12, Y * -1e12 + 1e13]
    assert small(TabEmbedRegressor, **BRISK).fit(X, targets).score(X, targets) > 0.8


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.arange(60) % 30, "classification"),
        (np.arange(60) % 31, "regression"),
        (np.arange(60) % 2 * 1.0, "regression"),
        (np.arange(60) < 9, "classification"),
        (["a", "b"] * 30, "classification"),
        (pd.Series(np.arange(60) % 40, dtype="category"), "classification"),
        (None, None),
    ],
)
def test_task(y, task):
    assert small(max_epochs=1).fit(X[:60], y).task_ == task


def test_stops_early_and_keeps_the_best_weights():
    labels, new_labels = np.random.default_rng(0).integers(0, 3, (2, 100))
    model = small(TabEmbedClassifier, max_epochs=100, patience=3, learning_rate=0.02)
    model.fit(X[NUMBERS][:100], labels, X_val=(new := X_NEW[NUMBERS][:100]), y_val=new_labels)
    assert model.history_[-4]["validation_loss"] == best_loss(model)
    state = fitted_state(model)
    networks = (with_fit(model, replace(state, folds=(fold,), blend=None)) for fold in state.folds)
    loss = np.mean([log_loss(new_labels, own.predict_proba(new)) for own in networks])
    assert loss == pytest.approx(best_loss(model), rel=1e-5)


@pytest.mark.parametrize("validation", ["last", PredefinedSplit([-1] * 540 + [0] * 60)])
def test_validation_targets_reach_nothing_but_the_stopping_rule(validation):
    config = {"embedding_type": "piecewise", "strategy": "tree", "bins": 4}
    pipe = small(config=config, validation=validation, max_epochs=1)
    spoiled = np.r_[Y[:540], Y[540:] * 1000]
    assert_same(clone(pipe).fit_transform(X, spoiled), pipe.fit_transform(X, Y), 0)


@pytest.mark.slow
@pytest.mark.parametrize("validation", ["auto", GroupKFold(5)])
def test_groups_stay_together(validation):
    groups = np.arange(600) % 50
    x, y = pd.DataFrame({"g": [f"g{g}" for g in groups]}), np.sin(groups * 9.0)
    assert best_loss(small(validation=validation, **BRISK).fit(x, y, groups=groups)) > 0.5
    assert best_loss(small(**BRISK).fit(x, y)) < 0.2


def test_without_validation_every_epoch_runs():
    history = small(validation=None, max_epochs=3, patience=1).fit(X, Y).history_
    assert [list(epoch) for epoch in history] == [["epoch", "train_loss"]] * 3


def test_weights_move_the_prediction_to_the_weighted_mean():
    x, y = np.zeros((400, 1)), np.arange(400) % 2 * 1.0
    model = small(TabEmbedRegressor, validation=None, **BRISK).fit(x, y, sample_weight=1 + 8 * y)
    assert model.predict(x[:1])[0] == pytest.approx(0.9, abs=0.04)


@pytest.mark.slow
def test_every_fit_starts_afresh():
    assert_same(small().fit(X_NEW, Y_NEW).fit_transform(X, Y), small().fit_transform(X, Y), 0)
    assert not np.allclose(small(random_state=1).fit_transform(X, Y), small().fit_transform(X, Y))


def test_verbose_shows_progress(capsys):
    small().fit(X, Y)
    assert capsys.readouterr().err == ""
    small(verbose=True).fit(X, Y)
    assert "validation_loss" in capsys.readouterr().err


def test_fits_while_gradients_are_off():
    with torch.inference_mode():
        assert small().fit(X, Y).history_ == small().fit(X, Y).history_


@pytest.mark.slow
def test_reconstruction_learns_how_columns_relate():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=800)
    related = pd.DataFrame({"a": hidden, "b": -hidden, "c": np.where(hidden > 0, "up", "down")})
    unrelated = related.apply(lambda column: rng.permutation(column))
    assert best_loss(small(**BRISK).fit(related)) < 0.5 * best_loss(small(**BRISK).fit(unrelated))


def test_pretrained_is_copied_and_left_alone():
    source = small(config="periodic").fit(X)
    before = source.transform(X)
    untrained = TabEmbedPipeline(pretrained=source, max_epochs=0).fit(X_NEW, Y_NEW)
    assert_same(untrained.transform(X), before, 0)
    tuned = small(config="periodic", pretrained=source).fit(X_NEW, Y_NEW)
    assert not np.allclose(tuned.transform(X), before)
    assert_same(source.transform(X), before, 0)


@pytest.mark.slow
def test_pretrained_under_grid_search():
    source = small().fit(X)
    model = TabEmbedClassifier(pretrained=FrozenEstimator(source), batch_size=64, random_state=0)
    search = GridSearchCV(model, {"max_epochs": [0, 15]}, cv=2, error_score="raise").fit(X, Y > 1)
    assert search.best_params_ == {"max_epochs": 15}


def test_unsuitable_pretrained():
    source = small().fit(X)
    with pytest.raises(ValueError, match=r"not fitted.*FrozenEstimator"):
        clone(small(pretrained=source)).fit(X, Y)
    with pytest.raises(ValueError, match=r"(?s)other columns.*city"):
        small(pretrained=source).fit(X[NUMBERS], Y)
    with pytest.raises(ValueError, match="embedding_config='linear' conflicts"):
        small(config="linear", pretrained=source).fit(X, Y)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("backbone", ["mlp", "transformer"])
@pytest.mark.parametrize("name", TYPES)
def test_cuda_trains_and_stores_cpu_arrays(name, backbone):
    config = {"embedding_type": name, "base": 10}
    source = small(config=config, backbone=backbone, device="cuda").fit(X)
    model = TabEmbedRegressor(pretrained=source, device="cuda", random_state=0, **BRISK).fit(X, Y)
    assert model.score(X_NEW, Y_NEW) > 0.3
    assert b"torch" not in pickle.dumps(model)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_missing_gpu_is_named():
    with pytest.raises(ValueError, match="no such GPU"):
        small(device="cuda").fit(X, Y)


def test_fine_tuning_keeps_categories_that_it_does_not_meet():
    source = small(n_folds=1).fit(X)
    rows = (X["city"] != "Lima").to_numpy()
    tuned = small(TabEmbedRegressor, pretrained=source, weight_decay=0).fit(X[rows], Y[rows])
    assert_same(*(pipe.category_embeddings("city").loc["Lima"] for pipe in (source, tuned)))


@pytest.mark.slow
def test_auto_holds_out_whole_days():
    days = np.arange(2000) // 10
    luck = np.random.default_rng(0).normal(size=200)[days]
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(days * 24 + np.arange(2000) % 10, "h")
    x = pd.DataFrame({"t": when, "weather": [f"of day {day}" for day in days]})
    by_day, by_row = (
        best_loss(small(validation=v, **BRISK).fit(x, luck)) for v in ("auto", "random")
    )
    assert by_row < 0.2 and by_day > 0.5
