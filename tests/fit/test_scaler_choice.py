"""``scaler="auto"`` takes logarithms or ranks where held-out rows confirm that they help."""

import pickle

import numpy as np
import pytest
from helpers import assert_same, broken_batches, small
from scipy.stats import rankdata

from skembed import TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor

RNG = np.random.default_rng(0)
X = RNG.lognormal(5, 1, (600, 2))
NOISE = RNG.normal(size=600)
LOGGED = np.log(X) @ [1, -1] + 0.2 * NOISE
RANKED = rankdata(X, axis=0) @ [0.006, -0.006] + 0.2 * NOISE
# It levels off, as the robust scaler does.
CAPPED = X.clip(max=500) @ [0.01, -0.01] + 0.2 * NOISE


@pytest.mark.parametrize(
    ("learner", "params", "y", "expected"),
    [
        (TabEmbedRegressor, {}, LOGGED, "power"),
        (TabEmbedPipeline, {}, LOGGED, "power"),
        (TabEmbedRegressor, {"n_folds": 1}, LOGGED, "power"),
        (TabEmbedRegressor, {"loss": "poisson"}, np.exp(LOGGED), "power"),
        (TabEmbedRegressor, {"loss": "quantile", "quantile": [0.1, 0.9]}, LOGGED, "power"),
        (TabEmbedClassifier, {}, LOGGED > 0, "power"),
        (TabEmbedClassifier, {}, np.digitize(LOGGED, [-1, 1]), "power"),
        # Ranks are tried only on sparse tables.
        (TabEmbedRegressor, {}, RANKED, "power"),
        (TabEmbedRegressor, {"scaler": "rank"}, LOGGED, "rank"),
        (TabEmbedRegressor, {}, CAPPED, "robust"),
        (TabEmbedRegressor, {}, np.ones(600), "robust"),
        (TabEmbedPipeline, {}, None, "robust"),
        (TabEmbedRegressor, {"scaler": "robust"}, LOGGED, "robust"),
        (TabEmbedRegressor, {"scaler": "zscore"}, LOGGED, "zscore"),
        (TabEmbedRegressor, {"scaler": None}, LOGGED, None),
    ],
)
def test_the_choice(learner, params, y, expected):
    assert small(learner, max_epochs=1, **params).fit(X, y).settings_["scaler"] == expected


def test_columns_that_count_by_being_above_zero_get_ranks_and_are_learned_better():
    rng = np.random.default_rng(0)
    x = rng.lognormal(-3, 2, (2000, 20)) * (rng.random((2000, 20)) < 0.15)
    y = (x > 0) @ rng.normal(size=20) + 0.1 * rng.normal(size=2000)
    auto, power = (
        small(TabEmbedRegressor, scaler=scaler, max_epochs=5).fit(x[:1000], y[:1000])
        for scaler in ("auto", "power")
    )
    assert auto.settings_["scaler"] == "rank"
    assert auto.score(x[1000:], y[1000:]) > max(0.95, power.score(x[1000:], y[1000:]) + 0.1)


def test_a_table_without_a_long_tail_keeps_the_robust_scaler():
    x = RNG.uniform(1, 100, (600, 1))
    assert small(TabEmbedRegressor).fit(x, np.log(x[:, 0])).settings_["scaler"] == "robust"


@broken_batches
def test_a_mistyped_number_counts_as_six_deviations_also_after_a_refit():
    logs = np.log1p(X[:, 0])
    five, six = np.expm1(logs.mean() + np.array([5, 6]) * logs.std(ddof=1))
    rows = [[five, 150], [six, 150], [1e12, 150], [1e300, 150]]
    model = pickle.loads(pickle.dumps(small(TabEmbedRegressor, "identity").fit(X, LOGGED)))
    below, *beyond = model.predict(rows)
    assert below < beyond[0] - 0.5
    assert_same(beyond[1:], beyond[:2], 1e-4)
    refit = small(TabEmbedRegressor, pretrained=model).fit(X * 100, LOGGED)
    assert refit.settings_["scaler"] == "power" and np.ptp(refit.predict(rows[2:])) < 1e-4
