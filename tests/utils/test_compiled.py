"""Numba's kernels equal the plain paths."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_same, broken_batches, make, run_python, small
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
@broken_batches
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


@pytest.mark.slow
def test_a_truncated_cache_changes_no_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = "from skembed._utils import compiled as c; print(c.signed_log1p(c.np.ones(1)))"
    expected = run_python(code)
    files = list(tmp_path.rglob("*.nb?"))
    assert len(files) == 2
    for file in files:
        file.write_bytes(file.read_bytes()[:40])
    assert run_python(code) == expected == "[0.69314718]\n"


def test_numpy_serves_where_numba_cannot_be_loaded(monkeypatch):
    def denied(name):
        raise OSError("Permission denied")

    monkeypatch.setattr(optional, "importlib", SimpleNamespace(import_module=denied))
    assert optional._load.__wrapped__() is None


def test_kernels_are_compiled_without_a_folder_for_their_cache(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert compiled.kernel(lambda x: x + 1)(2) == 3
