"""Targets that are written as text, classes that are rare or absent, and what a scorer is given."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_same, small, validated_networks
from sklearn.base import clone
from sklearn.metrics import log_loss, r2_score

import skembed.dask
from skembed import TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor

X = pd.DataFrame({"x": np.random.default_rng(0).uniform(1, 9, 300)})
AMOUNTS = (X["x"] * 1000).round()


@pytest.mark.parametrize(
    "write", [lambda y: y.map("${:,.0f}".format), lambda y: pd.to_timedelta(y, "s")]
)
@pytest.mark.parametrize("scoring", ["loss", "r2", None])
def test_a_target_is_scored_as_it_was_fitted(write, scoring):
    model = small(TabEmbedRegressor, scoring=scoring).fit(X, write(AMOUNTS))
    assert model.score(X, write(AMOUNTS)) == pytest.approx(r2_score(AMOUNTS, model.predict(X)))
    assert model.score(X, AMOUNTS) > 0.95


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_a_written_target_reads_alike_in_every_part(loss):
    # Only one cell shows that the point separates thousands.
    written = AMOUNTS.map("{:,.0f} €".format).str.replace(",", ".")
    written[0] = written[0].replace(" €", ",00 €")
    frame = dd.from_pandas(X.assign(y=written), npartitions=3)
    model = small(TabEmbedRegressor, loss=loss)
    for fitted in (
        skembed.dask.fit(model, frame[["x"]], frame["y"]).predict(X),
        model.fit(X, written).predict(X),
    ):
        assert r2_score(AMOUNTS, fitted) > 0.9
    assert model.score(X[1:], written[1:]) == pytest.approx(model.score(X[1:], AMOUNTS[1:]))


def test_a_class_of_the_pretrained_model_that_is_absent_is_named():
    labels = pd.cut(X["x"], 3, labels=["low", "middle", "high"]).astype(str)
    source, kept = small(TabEmbedClassifier).fit(X, labels), labels != "middle"
    with pytest.raises(ValueError, match=r"class\(es\) \['middle'\], which y lacks"):
        TabEmbedClassifier(pretrained=source, max_epochs=1).fit(X[kept], labels[kept])
    TabEmbedClassifier(pretrained=source, max_epochs=1).fit(X, X["x"] > 5)


def test_log_loss_scores_rows_that_lack_a_class():
    labels = np.where(np.arange(300) < 2, "rare", np.where(X["x"] > 5, "high", "low"))
    model = small(TabEmbedClassifier, scoring="neg_log_loss", max_epochs=1, n_folds=5).fit(
        X, labels
    )
    assert model.history_[0]["validation_score"] == pytest.approx(
        -model.history_[0]["validation_loss"], 1e-4
    )
    networks = validated_networks(clone(model), X, labels, X[2:], labels[2:])
    model.fit(X, labels, X_val=X[2:], y_val=labels[2:])
    expected = np.mean(
        [log_loss(labels[2:], own.predict_proba(X[2:]), labels=model.classes_) for own in networks]
    )
    assert model.history_[0]["validation_score"] == pytest.approx(-expected)


def test_a_scorer_of_one_prediction_is_refused_for_several_quantiles():
    model = small(TabEmbedRegressor, loss="quantile", quantile=[0.1, 0.9], scoring="r2")
    with pytest.raises(ValueError, match=r"scoring='r2' takes one.*\[0.1, 0.9\].*scoring='loss'"):
        model.fit(X, AMOUNTS)


def test_a_scorer_gets_sample_weight_without_the_class_weights():
    given = []

    def scorer(model, rows, y, **weights):
        given.append((rows["x"], weights))
        return 0

    model = small(TabEmbedClassifier, class_weight={True: 9}, scoring=scorer, max_epochs=1)
    model.fit(X, X["x"] > 5).fit(X, X["x"] > 5, sample_weight=X["x"])
    assert [weights for _, weights in given[:6]] == [{}] * 6 and len(given) == 12
    for expected, weights in given[6:]:
        assert_same(weights["sample_weight"], expected)


@pytest.mark.parametrize("wrap", [list, pd.Series, lambda y: list(map(set, y)), pl.Series])
@pytest.mark.parametrize("learner", [TabEmbedClassifier, TabEmbedPipeline])
def test_lists_of_labels_are_sent_to_the_binarizer(wrap, learner):
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        small(learner).fit(X, wrap([["a"], ["a", "b"], []] * 100))


@pytest.mark.parametrize(
    "retype",
    [
        lambda y: y.astype("S"),
        lambda y: y.astype(np.float16),
        lambda y: y.astype(">i4"),
        lambda y: pl.Series(y).cast(pl.Int128),
    ],
)
# scikit-learn 1.5 and 1.6 warn of byte labels when their metrics compute cv_score_.
@pytest.mark.filterwarnings("ignore:Support for labels represented as bytes:FutureWarning")
def test_labels_of_rare_types(retype):
    codes = np.digitize(X["x"], [3, 6])
    model, plain = (small(TabEmbedClassifier).fit(X, y) for y in (retype(codes), codes))
    assert model.predict(X).astype(int).tolist() == plain.predict(X).tolist()


@pytest.mark.parametrize(
    "scoring", ["neg_max_error", lambda model, X, y: -abs(model.predict(X) - y).max()]
)
def test_a_scorer_that_takes_no_weights_is_used_without_them(scoring):
    model = small(TabEmbedRegressor, scoring=scoring)
    plain = clone(model).fit(X, AMOUNTS)
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        model.fit(X, AMOUNTS, np.ones(300))
    assert model.history_[-1] == pytest.approx(plain.history_[-1])


@pytest.mark.parametrize("scoring", ["roc_auc_ovr", "roc_auc_ovo_weighted"])
def test_an_auc_of_several_classes_is_that_of_the_folds_that_have_them_all(scoring):
    y = np.r_[2, 2, X["x"][2:] > 5]
    model = small(TabEmbedClassifier, scoring=scoring).fit(X, y)
    assert 0.5 < model.history_[-1]["validation_score"] <= 1


def test_quantiles_are_calibrated_without_a_linear_model(monkeypatch):
    monkeypatch.setattr("skembed._stages.blend._LINEAR_TIME_SHARE", -1)
    model = small(TabEmbedRegressor, loss="quantile", quantile=0.9, time_limit=600, max_epochs=1)
    assert model.fit(X, AMOUNTS).settings_["blend"] is None
    assert np.mean(model.predict(X) > AMOUNTS) == pytest.approx(0.9, abs=0.06)
