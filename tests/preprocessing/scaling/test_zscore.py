import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import RobustScaler

from skembed import PowerZScore

X = np.random.default_rng(0).standard_cauchy((70_000, 3))
X[::7, 1] = np.nan


@pytest.mark.parametrize("power", [True, False])
def test_formula_and_inverse(power):
    logs = np.sign(X) * np.log1p(np.abs(X)) if power else X
    scaler = PowerZScore(apply_power_transform=power)
    scores = scaler.fit_transform(X)
    assert_same(scores, (logs - np.nanmean(logs, 0)) / np.nanstd(logs, 0, ddof=1), 1e-10)
    assert_same(scaler.inverse_transform(scores), X, 1e-9)
    assert_same(PowerZScore(apply_power_transform=power).fit(X).transform(X), scores, 1e-12)


@pytest.mark.parametrize("power", [True, False])
def test_a_repeated_value_scores_zero(power):
    scaler = PowerZScore(apply_power_transform=power)
    assert not scaler.fit_transform(np.full((3000, 1), 0.1)).any()
    assert scaler.scale_.tolist() == [1]


@pytest.mark.parametrize(("scale", "shift"), [(1e-300, 0), (5e-324, 0), (1.7e308, 0), (1, 1e15)])
def test_any_scale(scale, shift):
    x = np.array([[-1.0], [0], [1]])
    scaler = PowerZScore(apply_power_transform=False)
    assert_same(scaler.fit_transform(x * scale + shift), x, 1e-12)
    np.testing.assert_allclose(scaler.inverse_transform(x), x * scale + shift, atol=1e-12 * scale)


@pytest.mark.parametrize(
    "values",
    [
        pd.array([1, None, 3], dtype="Int64"),
        pd.array([1, None, 3], dtype="float64[pyarrow]"),
        pd.arrays.SparseArray([1, np.nan, 3]),
        [Decimal(1), None, Decimal("3.0")],
        pd.to_timedelta([1, None, 3], unit="s"),
        pd.Series([dt.timedelta(seconds=1), pd.NaT, dt.timedelta(seconds=3)], dtype=object),
        [" 1", "  ", "3e0 "],
        pd.Categorical([1, None, 3]),
    ],
)
def test_ways_to_hold_numbers(values):
    scaler = PowerZScore(apply_power_transform=False).fit(pd.DataFrame({"a": values}))
    assert_same([scaler.mean_[0], scaler.scale_[0]], [2, np.sqrt(2)])
    assert_same(scaler.transform(pd.DataFrame({"a": values}))[:, 0], [-0.70711, np.nan, 0.70711])


@pytest.mark.parametrize("value", ["1,2,0", "many", "1_0", pd.Timestamp("2020-01-01")])
def test_what_is_not_a_number_is_refused(value):
    with pytest.raises(ValueError, match="Column 'a' is numerical but holds"):
        PowerZScore().fit(pd.DataFrame({"a": [value, value]}))


def test_markers_by_column_and_in_float32():
    frame = pd.DataFrame({"a": np.float32([1, -999.9, 3]), "b": [-999.9, np.inf, 0]})
    scaler = PowerZScore(missing_values={"a": [-999.9], "b": np.inf})
    assert np.isnan(scaler.fit_transform(frame)).tolist() == [[0, 0], [1, 1], [0, 0]]


def robust(**params):
    return PowerZScore(**{"apply_power_transform": False, "robust": True} | params)


@given(st.integers(0, 99), st.booleans())
def test_robust_scores_are_scikit_learns_with_a_soft_clip(seed, is_power):
    X = np.random.default_rng(seed).standard_cauchy((200, 3))
    X[::7, 0] = np.nan
    peer = RobustScaler().fit(tamed := np.sign(X) * np.log1p(abs(X)) if is_power else X)
    z, scaler = peer.transform(tamed), robust(apply_power_transform=is_power)
    assert_same(scores := scaler.fit_transform(X), z / np.sqrt(1 + z**2 / 9), 1e-9)
    assert_same([scaler.mean_, scaler.scale_], [peer.center_, peer.scale_], 1e-9)
    assert_same(scaler.inverse_transform(scores), X, 1e-6)


def test_robust_scores_of_awkward_columns():
    X = pd.DataFrame({"rare": [0] * 9 + [8], "same": 3, "empty": np.nan, "city": "a"})
    scaler = robust(fill_value=0.0, categorical=["city"]).fit(X)
    # Where the quartiles are equal, half the range is the unit: 8 is 2 units out.
    assert_same(scaler.transform(X[-2:]), [[0, 0, 0, 1], [2 / np.sqrt(1 + 4 / 9), 0, 0, 1]])
    assert_same(scaler.transform(X[:1].assign(rare=-1e308))[0, 0], -3)


def test_robust_scores_chunk_by_chunk():
    X = np.sort(np.random.default_rng(0).lognormal(size=(3000, 2)), axis=0)
    scaler = robust()
    for chunk in np.split(X, 3):
        scaler.partial_fit(chunk)
    assert_same(scaler.transform(X), robust().fit_transform(X), 1e-9)
    resumed = pickle.loads(pickle.dumps(robust().fit(X[::2]))).partial_fit(X[1::2])
    assert_same(resumed.transform(X), scaler.transform(X), 0.03)
