import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import PREPROCESSORS, assert_same, make, table_for
from hypothesis import given
from hypothesis import strategies as st

from skembed import FeatureVocabulary, PiecewiseBinner, PowerZScore


def stream(estimator, X, cuts, y=None):
    for start, stop in zip([0, *cuts], [*cuts, len(X)], strict=True):
        estimator.partial_fit(X[start:stop], None if y is None else y[start:stop])
    return estimator


@pytest.mark.filterwarnings("ignore:.*empty in every column")
@pytest.mark.parametrize("name", PREPROCESSORS)
@given(cuts=st.sets(st.integers(1, 119), max_size=5))
def test_any_chunks_give_the_whole_fit(name, cuts):
    X, _ = table_for(name)
    assert_same(stream(make(name), X, sorted(cuts)).transform(X), make(name).fit_transform(X), 1e-6)


@pytest.mark.parametrize("name", PREPROCESSORS)
def test_a_column_that_starts_empty_and_a_pickle_in_between(name):
    X, _ = table_for(name)
    X = X.astype({X.columns[0]: object})
    X.iloc[:40, 0] = None
    X = X.dropna(how="all") if name in ("binner", "zscore") else X
    resumed = pickle.loads(pickle.dumps(make(name).fit(X[:40]))).partial_fit(X[40:])
    assert_same(resumed.transform(X), make(name).fit_transform(X), 1e-6)


def test_moments_merge_exactly_far_from_zero():
    x = 1e9 + np.sort(np.random.default_rng(0).normal(size=(5000, 1)), axis=0)
    scaler = stream(PowerZScore(apply_power_transform=False), x, range(100, 5000, 100))
    assert scaler.scale_[0] == pytest.approx((x - 1e9).std(ddof=1), rel=1e-12)


def test_counts_add_up_across_chunks():
    X = pd.DataFrame({"c": list("abcab")})
    vocabulary = stream(FeatureVocabulary(min_frequency=2), X, [1, 2, 3, 4])
    assert vocabulary.transform(X)[:, 0].tolist() == [1, 2, 0, 1, 2]


@pytest.mark.parametrize("is_sorted", [False, True])
def test_edges_from_a_bounded_sample(is_sorted):
    x = np.random.default_rng(0).lognormal(size=(200_000, 1))
    x = np.sort(x, axis=0) if is_sorted else x
    binner = stream(
        PiecewiseBinner(10, subsample=2000, random_state=0), x, range(5000, 200_000, 5000)
    )
    edges = binner.bin_edges_[0]
    assert (edges[0], edges[-1]) == (x.min(), x.max())
    np.testing.assert_allclose((x <= edges).mean(axis=0), np.linspace(0, 1, 11), atol=0.01)
    assert len(pickle.dumps(binner)) < 20_000


def test_tree_bins_meet_new_classes():
    x = np.arange(90.0)[:, None]
    y = np.repeat(["c", "a", "b"], 30)
    edges = stream(PiecewiseBinner(strategy="tree"), x, [20, 50], y).bin_edges_[0]
    assert edges.tolist() == [0, 29.5, 59.5, 89]


def test_a_bad_chunk_loses_nothing():
    scaler = PowerZScore(apply_power_transform=False).partial_fit([[1], [3]])
    with pytest.raises(ValueError, match="oops"):
        scaler.partial_fit([[5], ["oops"]])
    assert scaler.partial_fit([[5]]).mean_.tolist() == [3]
