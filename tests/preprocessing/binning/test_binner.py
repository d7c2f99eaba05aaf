import numpy as np
import pandas as pd
import pytest
import rtdl_num_embeddings as rtdl
import torch
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from skembed import PiecewiseBinner

RNG = np.random.default_rng(0)
X = RNG.normal(size=(500, 3)) * [1, 10, 0.1]
FINITE = st.floats(allow_nan=False, allow_infinity=False)


def column(values):
    return np.array(values, dtype=float)[:, None]


@pytest.mark.parametrize("bins", [2, 7, 48, 300])
def test_edges_and_ramps_agree_with_rtdl(bins):
    binner = PiecewiseBinner(bins, extrapolate=True).fit(X)
    edges = rtdl.compute_bins(torch.tensor(X), bins)
    assert_same(np.array(binner.bin_edges_), torch.stack(edges), 2e-5)
    assert_same(binner.bin_edges_, np.quantile(X, np.linspace(0, 1, bins + 1), axis=0).T, 1e-12)
    ramps = rtdl.PiecewiseLinearEncoding([e.float() for e in edges])(torch.tensor(2 * X).float())
    assert_same(binner.transform(2 * X), ramps, 2e-3)


def test_ramps_follow_the_formula_with_unequal_bins():
    binner = PiecewiseBinner([3, [-1, 0, 5], 9], dtype=np.float64).fit(X)
    expected = [
        np.clip((2 * x[:, None] - b[:-1]) / np.diff(b), 0, 1)
        for x, b in zip(X.T, binner.bin_edges_, strict=True)
    ]
    assert binner.bin_edges_[1].tolist() == [-1, 0, 5]
    assert_same(binner.transform(2 * X), np.hstack(expected), 1e-12)


def test_bins_by_name_and_uniform_and_ordinal():
    frame = pd.DataFrame({"a": np.arange(101.0) ** 2, "b": np.arange(101.0)})
    binner = PiecewiseBinner({"a": 4}, strategy="uniform", encode="ordinal").fit(frame)
    assert binner.bin_edges_[0].tolist() == [0, 2500, 5000, 7500, 10_000]
    assert len(binner.bin_edges_[1]) == 33
    assert binner.transform(frame)[[0, 49, 50, 100], 0].tolist() == [0, 0, 1, 3]
    assert binner.get_feature_names_out().tolist() == ["a", "b"]
    assert binner.inverse_transform([[1, 0]])[0, 0] == 3750


def test_a_heavy_value_counts_as_one_share():
    edges = PiecewiseBinner(10).fit(column([0] * 9000 + list(range(1, 901)))).bin_edges_[0]
    np.testing.assert_allclose(edges, [0, 1, *range(100, 901, 100)], atol=1)


def test_few_distinct_values_are_all_edges():
    values = column([0] * 95 + [3, 7, 20, 90, 4000])
    binner = PiecewiseBinner(8).fit(values)
    assert binner.bin_edges_[0].tolist() == [0, 3, 7, 20, 90, 4000]
    assert len(np.unique(binner.transform(values), axis=0)) == 6


@pytest.mark.parametrize("tree", [DecisionTreeRegressor, DecisionTreeClassifier])
def test_tree_edges_are_scikit_learns(tree):
    x = X[:, :1].astype(np.float32)
    y = np.sin(3 * X[:, 0]) + X[:, 2]
    y = y if tree is DecisionTreeRegressor else np.digitize(y, [-0.5, 0.5])
    nodes = tree(max_leaf_nodes=6).fit(x, y).tree_
    edges = PiecewiseBinner(6, strategy="tree").fit(x, y).bin_edges_[0]
    assert_same(edges[1:-1], np.sort(nodes.threshold[nodes.feature >= 0]))


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_tree_finds_a_jump(scale):
    x = np.random.default_rng(0).uniform(0, 100, (30_000, 1))
    edges = PiecewiseBinner(4, strategy="tree").fit(x, (5 + (x[:, 0] > 93)) * scale).bin_edges_[0]
    assert np.abs(edges - 93).min() < 0.05


def test_tree_needs_a_target():
    with pytest.raises(ValueError, match="requires y"):
        PiecewiseBinner(strategy="tree").fit(X)


def test_subsampling_keeps_the_extremes():
    x = RNG.lognormal(size=(20_000, 1))
    edges = PiecewiseBinner(4, subsample=2000, random_state=0).fit(x).bin_edges_[0]
    assert (edges[0], edges[-1]) == (x.min(), x.max())
    np.testing.assert_allclose((x <= edges).mean(axis=0), [0, 0.25, 0.5, 0.75, 1], atol=0.04)


def test_gaps_constants_and_empty_columns(make_frame):
    frame = make_frame({"a": [0.0, 1.0, 4.0, None], "same": [5.0] * 4, "none": [None] * 4})
    binner = PiecewiseBinner(2, extrapolate=True).fit(frame)
    assert binner.get_feature_names_out().tolist() == [
        "a_bin0", "a_bin1", "a_missing", "same_bin0", "none_bin0",
    ]  # fmt: skip
    later = make_frame({"a": [None, 2.5], "same": [9.0, None], "none": ["anything", "at all"]})
    encoded = binner.transform(later)
    assert encoded.tolist() == [[1, 0, 1, 0, 0], [1, 0.5, 0, 0, 0]]
    assert_same(binner.inverse_transform(encoded), [[np.nan, 5, np.nan], [2.5, 5, np.nan]])


@given(
    st.lists(FINITE, min_size=2, max_size=40),
    st.integers(1, 9),
    st.sampled_from(["quantile", "uniform", "tree"]),
)
def test_any_floats_give_rising_edges_and_monotone_ramps(values, bins, strategy):
    x = column(sorted(values))
    binner = PiecewiseBinner(bins, strategy=strategy, dtype=np.float64)
    ramps = binner.fit_transform(x, np.arange(len(x)) * 0.5)
    edges = binner.bin_edges_[0]
    assert (edges[1:] > edges[:-1]).all() and len(edges) <= bins + 1
    assert (edges[0], edges[-1]) == (x.min(), x.max())
    assert ((ramps >= 0) & (ramps <= 1)).all() and (np.diff(ramps, axis=0) >= 0).all()
    tolerance = 1e-12 * np.abs(x).max() + 1e-320
    np.testing.assert_allclose(binner.inverse_transform(ramps), x, rtol=0, atol=tolerance)


@pytest.mark.parametrize("bins", [[0, 1, 2], [[2, 1], 3, 3], {"nowhere": 3}, [4, 4]])
def test_bad_bins(bins):
    with pytest.raises(ValueError, match="bins"):
        PiecewiseBinner(bins).fit(X)
