"""Numba's kernels equal the plain paths."""

import numpy as np
import pytest
from helpers import assert_same, make, small
from hypothesis import given
from hypothesis import strategies as st

from skembed._utils import optional

pytest.importorskip("numba")
from skembed._utils import compiled

X = np.random.default_rng(0).lognormal(size=(300, 4)).round(2) - 1
X[::7, 0], X[:, 1], X[:, 2] = np.nan, 3, X[:, 2].round()
VERSION_A = {"embedding_type": "piecewise", "version": "A", "extrapolate": True, "d_embedding": 3}


@pytest.mark.parametrize(
    "estimator",
    [make("binner"), make("zscore"), small(), small(config=VERSION_A), small(config="periodic")],
)
def test_both_paths_give_the_same(estimator, monkeypatch):
    new = np.r_[X, X * 3, [[1e3, -1e3, np.nan, 0]]]
    plain = estimator.fit(X).transform(new)
    monkeypatch.setattr(optional, "_MIN_CELLS", 0)
    assert optional.kernels_for(1) is compiled
    assert_same(estimator.transform(new), plain)


@given(st.lists(st.floats(allow_infinity=False), min_size=1, max_size=50))
def test_the_logarithm_is_exact_to_rounding(values):
    x = np.array(values)
    np.testing.assert_allclose(compiled.signed_log1p(x), np.sign(x) * np.log1p(np.abs(x)), 1e-15)


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=50))
def test_waves(values):
    waves = compiled.waves(np.float32([values]), np.float32([[1]]))
    assert_same(np.array(waves)[:, 0, :, 0], [np.cos(values), np.sin(values)], 1e-6)
