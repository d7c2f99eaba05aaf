"""What holds for every estimator on random mixed tables."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import TYPES, assert_same, every_estimator, fit, make, output
from hypothesis import given, settings
from hypothesis import strategies as st

# Random tables earn advice (rare words, empty rows, too few columns for layernorm).
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CELLS = {
    "Float64": st.floats(-1e30, 1e30),
    "Int64": st.integers(-(2**53), 2**53),
    "string": st.sampled_from(["a", "B", "é", "nan", "[UNK]", "東京"]),
    "boolean": st.booleans(),
    "datetime64[us]": st.datetimes(pd.Timestamp("1950"), pd.Timestamp("2100")),
}
NUMERIC = ["Float64", "Int64"]
DTYPES = {"binner": NUMERIC, "zscore": NUMERIC, "temporal": ["datetime64[us]"]}


@st.composite
def tables(draw, name):
    n_rows = draw(st.sampled_from([2, 7, 40]))
    dtypes = draw(st.lists(st.sampled_from(DTYPES.get(name, list(CELLS))), min_size=1, max_size=4))
    columns = {}
    for j, dtype in enumerate(dtypes):
        values = draw(st.lists(CELLS[dtype] | st.none(), min_size=1, max_size=8))
        columns[f"c{j}"] = pd.Series((values * n_rows)[:n_rows], dtype=dtype)
    return pd.DataFrame(columns)


@pytest.mark.slow
@every_estimator
@settings(max_examples=20)
@given(data=st.data())
def test_invariants(name, data):
    X, estimator = data.draw(tables(name)), make(name)
    if name == "zscore":
        estimator.set_params(fill_value=0.0)
    if "embedding_config" in estimator.get_params():
        estimator.set_params(embedding_config=data.draw(st.sampled_from(TYPES)), max_epochs=1)
    expected = output(fit(estimator, X), X)

    assert np.isfinite(expected).all() and len(expected) == len(X)
    if hasattr(estimator, "transform"):
        assert expected.shape[1] == len(estimator.get_feature_names_out())
    if name == "zscore":
        assert_same(estimator.fit_transform(X), expected)
    row = data.draw(st.integers(0, len(X) - 1))
    assert_same(output(estimator, X[row : row + 1]), expected[row : row + 1], 1e-4)
    assert_same(output(pickle.loads(pickle.dumps(estimator)), X), expected, 0)

    cells = X.astype(object).where(X.notna(), None)
    arrow = pa.table(X).to_pandas(types_mapper=pd.ArrowDtype)
    for other in (
        cells,
        cells.to_numpy(),
        cells.to_numpy().tolist(),
        pl.from_pandas(X),
        pa.table(X),
        arrow,
    ):
        assert_same(output(estimator, other), expected, 0)
    container = data.draw(st.sampled_from([cells.to_numpy().tolist(), pl.from_pandas(X)]))
    assert_same(output(fit(estimator, container), X), expected)


@pytest.mark.parametrize("name", ["binner", "zscore", "vocabulary"])
@given(data=st.data())
def test_inverse_transform_inverts(name, data):
    X, estimator = data.draw(tables(name)), make(name)
    restored = estimator.inverse_transform(estimator.fit_transform(X))
    np.testing.assert_array_equal(pd.isna(restored), X.isna())
    for values, (_, column) in zip(restored.T, X.items(), strict=True):
        present = column.notna().to_numpy()
        if name != "vocabulary":
            numbers = column[present].to_numpy(dtype=float)
            tolerance = 1e-6 * np.abs(numbers).max(initial=0) + 1e-320
            np.testing.assert_allclose(values[present], numbers, atol=tolerance)
        elif column.dtype in ("string", "boolean"):
            assert values[present].tolist() == column[present].tolist()
