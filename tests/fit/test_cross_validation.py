"""``cv_score_`` and ``fit_predict``: held-out predictions from the folds that train anyway."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import stored_models
from helpers import LEARNERS, assert_same, job_titles, mixed_table, small
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score, log_loss, mean_absolute_error, r2_score, roc_auc_score

import skembed.dask
from skembed import TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor

X, Y = mixed_table(400)
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=len(X))
# Each id has two rows, so a model that saw a row would know half of its target.
IDS = pd.DataFrame({"id": [f"a{i // 2}" for i in range(400)], "x": RNG.normal(size=400)})


def regressor(**params):
    return small(TabEmbedRegressor, **params)


def test_by_default_the_score_is_that_of_fit_predict_and_near_that_of_new_rows():
    model = TabEmbedRegressor(random_state=0)
    predictions = model.fit_predict(*(rows := job_titles(600)))
    assert model.cv_score_ == pytest.approx(r2_score(rows[1], predictions))
    assert model.cv_score_ == pytest.approx(model.score(*job_titles(600, seed=1)), abs=0.01)
    assert pickle.loads(pickle.dumps(model)).cv_score_ == model.cv_score_


def test_fit_predict_fits_as_fit_does():
    model, plain = regressor(), regressor().fit(X, Y)
    model.fit_predict(X, Y)
    assert_same(model.predict(X), plain.predict(X), 0)
    assert model.cv_score_ == plain.cv_score_


def test_a_classifier_gives_labels_or_probabilities():
    labels, model = np.array(["b", "a", "c"])[np.digitize(Y, [0, 1])], small(TabEmbedClassifier)
    predicted, probabilities = (
        model.fit_predict(X, labels, m) for m in ("predict", "predict_proba")
    )
    assert (model.classes_[probabilities.argmax(axis=1)] == predicted).all()
    assert model.cv_score_ == accuracy_score(labels, predicted)
    probabilities = model.set_params(scoring="neg_log_loss").fit_predict(X, labels, "predict_proba")
    assert model.cv_score_ == pytest.approx(-log_loss(labels, probabilities))


def test_scoring_is_of_all_rows_together():
    model = small(TabEmbedClassifier, scoring="roc_auc")
    probabilities = model.fit_predict(X, Y > 1, method="predict_proba")
    assert model.cv_score_ == pytest.approx(roc_auc_score(Y > 1, probabilities[:, 1]))
    model = regressor(scoring=lambda own, X, y: -mean_absolute_error(y, own.predict(X)))
    assert -mean_absolute_error(Y, model.fit_predict(X, Y)) == pytest.approx(model.cv_score_)


@pytest.mark.parametrize(
    ("params", "y"),
    [({"loss": "quantile", "quantile": [0.1, 0.9]}, Y), ({}, np.c_[Y, -Y])],
    ids=["quantiles", "targets"],
)
def test_several_outputs(params, y):
    model = regressor(**params)
    assert model.fit_predict(X, y).shape == model.predict(X).shape == (400, 2)
    assert -0.5 < model.cv_score_ <= model.score(X, y)


def test_a_pipeline_has_the_score_of_its_network():
    assert small().fit(X, Y > 1).cv_score_ == small(TabEmbedClassifier).fit(X, Y > 1).cv_score_


def test_the_score_is_weighted_and_rows_of_no_weight_are_predicted_too():
    weights, model = np.arange(400) % 4 * np.exp(Y), regressor()
    predictions = model.fit_predict(X, Y, sample_weight=weights)
    assert model.cv_score_ == pytest.approx(r2_score(Y, predictions, sample_weight=weights))
    assert_same(predictions[::4], model.predict(X[::4]))


def test_groups_are_held_out_whole():
    y, model = NOISE[np.arange(400) // 8], regressor(max_epochs=10)
    table = IDS.assign(id=[f"a{i // 8}" for i in range(400)])
    assert model.fit(table, y).cv_score_ > 0.8
    assert model.fit(table, y, groups=table["id"]).cv_score_ < 0.05


def test_a_row_is_not_predicted_by_a_level_that_has_seen_it():
    hours = pd.DataFrame({"hour": pd.date_range("2020", periods=400, freq="h")})
    y, model = NOISE.cumsum(), regressor()
    errors = y - model.fit_predict(hours, y)
    assert np.mean(errors**2) > 1.1 * np.mean((y - model.predict(hours)) ** 2)


def test_a_time_series_has_no_score_but_a_table_with_a_minor_date_has():
    days = pd.DataFrame({"day": pd.date_range("2020", periods=400)})
    for rows in ((days, NOISE.cumsum()), stored_models.monthly_panel()):
        with pytest.raises(AttributeError, match=r"unlike a forecast.*TimeSeriesSplit"):
            _ = regressor().fit(*rows).cv_score_
    assert regressor().fit(days.assign(x=Y), NOISE.cumsum() + 20 * Y).cv_score_ > 0.9


@pytest.mark.parametrize("learner", [TabEmbedRegressor, TabEmbedPipeline])
@pytest.mark.filterwarnings("ignore:Column 'id' is unique")
def test_a_source_that_knows_the_rows_does_not_flatter_the_score(learner):
    y = NOISE[np.arange(400) // 2] + RNG.normal(size=400)
    source = small(learner, max_epochs=30, validation=None, learning_rate=0.05).fit(IDS, y)
    edited = IDS.assign(x=IDS["x"] + 0.001)
    refitted = small(learner, pretrained=FrozenEstimator(source), max_epochs=10).fit(edited, y)
    assert refitted.cv_score_ < small(learner, max_epochs=10).fit(edited, y).cv_score_ + 0.05


def test_on_dask():
    frame = dd.from_pandas(X.assign(y=Y), npartitions=2)
    model = skembed.dask.fit(regressor(max_epochs=10), frame[list(X)], frame["y"])
    assert model.cv_score_ == pytest.approx(model.score(*mixed_table(400, seed=1)), abs=0.1)


@pytest.mark.parametrize(
    ("params", "n_rows", "reason"),
    [
        ({"n_folds": 1}, 400, "do not hold out all rows"),
        ({"max_epochs": 0}, 400, "not trained on a target"),
        ({"pretrained": FrozenEstimator(regressor().fit(X, Y))}, 30, "rests on pretrained"),
    ],
)
def test_where_it_cannot_be_honest_it_is_absent(params, n_rows, reason):
    model = regressor(**params)
    with pytest.raises(ValueError, match=reason):
        model.fit_predict(X[:n_rows], Y[:n_rows])
    with pytest.raises(AttributeError, match=f"no cv_score_.*{reason}"):
        _ = model.cv_score_


def test_other_models_that_have_no_score():
    stored = stored_models.load(stored_models.FIXTURES / "format_4" / "regressor.joblib")
    halves = regressor(scoring=lambda own, X, y: own.score(X[::2], y[::2])).fit(X, Y)
    for model in (small().fit(X), stored, halves, *(learner() for learner in LEARNERS)):
        assert not hasattr(model, "cv_score_")


def test_an_unknown_method_is_refused_before_the_fit():
    with pytest.raises(ValueError, match=r"'method'.*'predict_proba'"):
        (model := regressor()).fit_predict(X, Y, method="predict_proba")
    assert not hasattr(model, "history_")
