"""What a fitted TabEmbedPipeline gives out."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TYPES, assert_same, mixed_table, small
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

X, Y = mixed_table()
EQUAL_WIDTHS = {"embedding_type": "linear", "d_embedding": 4, "temporal": {"d_embedding": 4}}


@pytest.mark.slow
@pytest.mark.parametrize("name", TYPES)
def test_the_module_reproduces_transform_and_is_a_copy(name):
    pipe = small(config=name).fit(X, Y)
    module, embedded = pipe.module_, pipe.transform(X)
    assert embedded.dtype == np.float32
    assert_same(module(*pipe.to_tensors(X)).detach(), embedded)
    module(*pipe.to_tensors(X)).sum().backward()
    torch.optim.SGD(module.parameters(), lr=1).step()
    assert not np.allclose(module(*pipe.to_tensors(X)).detach(), embedded)
    assert_same(pipe.transform(X), embedded, 0)


@pytest.mark.parametrize("name", [name for name in TYPES if name != "layernorm"])
def test_each_column_moves_only_its_own_slice(name):
    pipe = small(config=name).fit(X, Y)
    names, embedded = pipe.get_feature_names_out(), pipe.transform(X)
    for column, where in pipe.describe_columns()["output_slice"].items():
        moved = (pipe.transform(X.assign(**{column: X[column].array[::-1]})) != embedded).any(
            axis=0
        )
        assert moved[where].any() and moved[where].sum() == moved.sum()
        assert all(name.startswith(f"{column}_") for name in names[where])


def test_tokens():
    pipe = small(config=EQUAL_WIDTHS).fit(X, Y)
    columns = pipe.transform(X)
    columns[:, -2] += columns[:, -1]
    assert_same(pipe.transform_tokens(X), columns[:, :-1].reshape(120, 6, 4))
    assert small().fit(X, Y).transform_tokens(X).shape[:2] == (120, 6)
    with pytest.raises(ValueError, match=r"widths \[1, 16\].*d_embedding"):
        small(config="identity").fit(X, Y).transform_tokens(X)


def test_scalers():
    x = np.array([[0.0], [1], [2], [3], [100], [np.nan]])

    def scaled(scaler):
        return small(config="identity", scaler=scaler, max_epochs=0).fit_transform(x)[:5, 0]

    values, logs = x[:5, 0], np.log1p(x[:5, 0])
    robust = (values - 2) / 2
    assert_same(scaled("robust"), robust / np.sqrt(1 + (robust / 3) ** 2))
    assert_same(scaled("zscore"), (values - values.mean()) / values.std(ddof=1))
    assert_same(scaled("power"), (logs - logs.mean()) / logs.std(ddof=1))
    assert_same(scaled(MinMaxScaler()), values / 100)
    assert_same(scaled(FunctionTransformer(np.sqrt)), np.sqrt(values))
    with (
        np.errstate(divide="ignore"),
        pytest.raises(ValueError, match="0 in column 'x0' into -inf"),
    ):
        scaled(FunctionTransformer(np.log))


def test_bins_are_in_the_columns_own_units():
    config = {"embedding_type": "piecewise", "version": "A", "bins": {"age": [30, 40]}}
    pipe = small(config=config).fit(X[["city", "age"]], Y)
    at = pipe.transform(pd.DataFrame({"city": "Oslo", "age": [20, 30, 35, 40, 70]}))
    assert_same(at, [at[1], at[1], (at[1] + at[3]) / 2, at[3], at[3]])
    assert not np.allclose(at[1], at[3])


def test_layernorm_warns_of_too_few_columns():
    with pytest.warns(UserWarning, match="layernorm.*'age'"):
        small(config="layernorm").fit(X[["age", "income"]], Y)


def test_describe_columns():
    described = (
        small(config={"embedding_type": "piecewise", "bins": 8}).fit(X, Y).describe_columns()
    )
    assert described["role"].tolist() == [
        "categorical", "numerical", "time", "numerical", "categorical", "numerical",
    ]  # fmt: skip
    assert_same(described["missing_share"], X.isna().mean())
    assert described["n_bins"].dropna().to_dict() == {"age": 8, "income": 8, "visits": 5}
    assert described["n_categories"].dropna().to_dict() == {"city": 3, "member": 2}


@pytest.mark.parametrize("name", ["linear", "sinusoidal"])
def test_category_embeddings(name):
    pipe = small(config=name).fit(X, Y)
    vectors = pipe.category_embeddings("city")
    assert_same(vectors.loc[X["city"].fillna("[UNK]")], pipe.transform(X)[:, :16])
    with pytest.raises(ValueError, match="'age' is not categorical"):
        pipe.category_embeddings("age")


def test_a_category_seen_only_in_validation_is_unknown():
    x = pd.DataFrame({"c": ["a", "b"] * 45 + ["late"] * 10})
    vectors = small(validation="last").fit(x, Y[:100]).category_embeddings("c")
    assert_same(vectors.loc["late"], vectors.loc["[UNK]"], 0)


@pytest.mark.parametrize("n_rows", [7, 9, 33])
@pytest.mark.parametrize("value", [None, 1.0, "a"])
def test_identical_rows_give_zero_row_vectors(value, n_rows):
    rows = pd.DataFrame({"same": [value] * n_rows})
    pipe = small(config="identity", output="row").fit(rows, np.arange(n_rows) / 2)
    # With folds, the first coordinate is the prediction.
    np.testing.assert_allclose(pipe.transform(rows)[:, 1:], 0, atol=1e-3)
