"""What the defaults add to a plain network, and how the embeddings serve the next estimator."""

import numpy as np
import pandas as pd
import pytest
from helpers import small
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine, make_friedman1
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

from skembed import PiecewiseBinner, TabEmbedPipeline, TabEmbedRegressor
from skembed._vectors.cross_fitting import _half_whitening


def error(model, X, y, n_training):
    return rmse(y[n_training:], model.fit(X[:n_training], y[:n_training]).predict(X[n_training:]))


def test_a_linear_table_is_fitted_as_well_as_by_least_squares():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 10))
    y = X @ rng.normal(size=10) + 0.3 * rng.normal(size=1200)
    best = error(LinearRegression(), X, y, 200)
    assert error(small(TabEmbedRegressor, max_epochs=20, n_folds=3), X, y, 200) < 1.1 * best


def test_exact_values_of_a_spiky_number_are_learned():
    rng = np.random.default_rng(0)
    amounts, effects = rng.uniform(0, 1e4, 150).round(), rng.normal(size=150)
    rows = rng.integers(150, size=4000)
    y = effects[rows] + 0.1 * rng.normal(size=4000)
    config = {"embedding_type": "piecewise", "bins": 8}
    assert error(small(TabEmbedRegressor, config, max_epochs=8), amounts[rows, None], y, 3000) < 0.3


@pytest.mark.slow
def test_trained_columns_do_not_lose_to_plain_ramps():
    X, y = make_friedman1(1300, noise=0.5, random_state=0)
    trained, plain = (
        error(make_pipeline(step, Ridge()), X, y, 300)
        for step in (TabEmbedPipeline(random_state=0), PiecewiseBinner())
    )
    assert trained < 1.01 * plain


def test_the_next_step_does_not_overtrust_memorised_ids():
    rng = np.random.default_rng(0)
    ids = rng.integers(400, size=(4000, 2))
    y = 0.3 * rng.normal(size=400)[ids].sum(axis=1) + rng.normal(size=4000)
    X = pd.DataFrame(ids).map("id{}".format)
    row = make_pipeline(small(output="row", max_epochs=15), Ridge())
    assert error(row, X, y, 3000) < y[3000:].std()


@pytest.mark.slow
def test_rows_learned_without_a_target_cluster():
    X, y = load_wine(return_X_y=True)
    rows = TabEmbedPipeline(output="row", max_epochs=40, random_state=0).fit_transform(X)
    # k-means on the raw columns reaches 0.37.
    assert adjusted_rand_score(y, KMeans(3, n_init=10, random_state=0).fit_predict(rows)) > 0.7


@pytest.mark.slow
def test_the_contrastive_term_helps_a_changed_row_to_find_its_original(monkeypatch):
    X = scale(load_wine().data[:, :8])
    is_changed = np.random.default_rng(0).random((5, *X.shape)).argsort(axis=2) < 2
    queries = np.where(is_changed, np.random.default_rng(1).permutation(X), X).reshape(-1, 8)

    def share_found(embed):
        nearest = pairwise_distances_argmin(embed(queries), embed(X))
        return np.mean(nearest == np.arange(len(queries)) % len(X))

    pipe = TabEmbedPipeline(output="row", max_epochs=60, patience=60, random_state=0)
    learned = share_found(pipe.fit(X).transform)
    monkeypatch.setattr("skembed._training.masking._CONTRASTIVE_WEIGHT", 0)
    assert learned > max(share_found(np.asarray), share_found(pipe.fit(X).transform))


def test_half_whitening_takes_the_root_of_each_axis_variance():
    rows = np.random.default_rng(0).normal(size=(500, 3)) @ [[9, 1, 0], [0, 3, 1], [0, 0, 1]]
    before, after = (np.linalg.eigvalsh(np.cov(x.T)) for x in (rows, rows @ _half_whitening(rows)))
    assert after / after[-1] == pytest.approx(np.sqrt(before / before[-1]), rel=1e-5)
