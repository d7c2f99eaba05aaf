"""Columns as files and other libraries leave them give what their clean form gives."""

import datetime as dt
import io
import tracemalloc
import uuid
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_same, fitted, mixed_table, output, small, tagged
from hypothesis import given
from hypothesis import strategies as st

import skembed.dask
from skembed import (
    FeatureVocabulary,
    InputWarning,
    TabEmbedClassifier,
    TabEmbedRegressor,
    TemporalFeaturizer,
)

RNG = np.random.default_rng(0)
TRAINED = ["columns", "regressor", "classifier"]


def column(cells):
    return pd.DataFrame({"c": cells})


def embedded(table, **params):
    return small(max_epochs=0, **params).fit_transform(table)


def role(cells):
    return small(max_epochs=0).fit(column(cells)).describe_columns()["role"]["c"]


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.parametrize("n_rows", [1, 120])
def test_named_columns_are_taken_in_any_order_and_among_others(name, n_rows):
    estimator, X = fitted(name)
    X = X[:n_rows]
    wider = X[X.columns[::-1]].assign(extra=[[1, 2]] * n_rows)
    repeated = pd.concat([wider, wider[["extra"]]], axis=1)
    dicts = wider.to_dict("records")
    for table in (repeated, pl.from_pandas(wider), pa.table(wider), dicts):
        assert_same(output(estimator, table), output(estimator, X))
    assert_same(output(estimator, dicts[0]), output(estimator, X[:1]))


def test_by_name_in_validation_rows_and_on_dask():
    X, y = mixed_table()
    wider = X[X.columns[::-1]].assign(y=y)
    model, plain = (small(TabEmbedRegressor).fit(X, y, X_val=own, y_val=y) for own in (wider, X))
    assert model.history_ == plain.history_
    lazy = skembed.dask.predict(model, dd.from_pandas(wider, npartitions=2))
    assert_same(lazy.compute(), model.predict(X))


def test_tags_are_found_in_another_spelling():
    cells, y = tagged(300)
    pipe = small().fit(column(cells), y)
    shouted = cells.map(lambda tags: [f"{tag.upper()} " for tag in tags])
    assert_same(pipe.transform(column(shouted)), pipe.transform(column(cells)), 0)


def test_a_refit_keeps_a_category_that_is_now_spelt_otherwise():
    source = small().fit(column(["Oslo", "Rome"] * 9), [0.5, 1.5] * 9)
    refit = small(pretrained=source).fit(column(["Oslo ", "Lima"] * 9), [0.5, 2.5] * 9)
    assert refit.category_embeddings("c").index.tolist() == ["Oslo", "Rome", "Lima", "[UNK]"]


@pytest.mark.parametrize(
    ("layout", "step"), [("%Y%m%d", "D"), ("%Y%m", "MS"), ("%Y%m%d%H%M%S", "7h")]
)
@pytest.mark.parametrize("dtype", ["Int64", float, "string"])
def test_whole_numbers_that_all_spell_dates_are_times(layout, step, dtype):
    times = pd.Series(pd.date_range("2021-03-01", periods=60, freq=step))
    digits = times.dt.strftime(layout).astype(int).astype(dtype)
    times[3], digits[3] = None, None
    assert_same(embedded(column(digits)), embedded(column(times)), 0)
    featurizer = TemporalFeaturizer(order="auto")
    assert_same(featurizer.fit_transform(column(digits)), featurizer.fit_transform(column(times)))


@pytest.mark.parametrize(
    "cells", [[20220325, 20220332], [20220325, 2022111], [200001, 200011], [20220325, 90220325]]
)
def test_other_whole_numbers_stay_numbers(cells):
    assert role(cells * 2) == "numerical"


def test_a_later_number_that_is_no_date_is_missing():
    pipe = small().fit(column([20220325, 20220326, 20220401]))
    with pytest.warns(InputWarning, match="'20221345', which does not match"):
        assert_same(pipe.transform({"c": 20221345}), pipe.transform({"c": None}), 0)


VECTORS = RNG.normal(size=(50, 4)).round(3)


@pytest.mark.parametrize(
    ("vectors", "write"),
    [
        (RNG.integers(-127, 128, (50, 8)), np.ndarray.tolist),
        (RNG.integers(-127, 128, (50, 8)), str),
        (RNG.random((50, 32)) < 0.5, np.array),
        (np.eye(5, dtype=int).repeat(10, axis=0), tuple),
        (VECTORS, str),
        (VECTORS, lambda x: str(x.tolist())),
        (VECTORS, lambda x: str(tuple(x.tolist()))),
        (VECTORS, lambda x: ", ".join(map(str, x))),
        (VECTORS, lambda x: [Decimal(str(v)) for v in x]),
    ],
)
def test_vectors_in_other_forms(vectors, write):
    written, clean = [*map(write, vectors), None], [*vectors.astype(float), None]
    assert role(written) == "vector"
    pipe = small(max_epochs=0).fit(column(written))
    assert_same(pipe.transform(column(written)), embedded(column(clean)))
    assert_same(pipe.transform(column(clean)), embedded(column(clean)))


@pytest.mark.filterwarnings("ignore:.*treated as tags")
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([[5, 9, 0, 0], [7, 2, 4, -1], [3, -1, -1, -1]], "tags"),
        ([[5, 5], [7, -2, 4]], "tags"),
        (["(0.5, 1.0]", "(1.0, 1.5]"], "categorical"),
        (["[1, 2]", "[3, 4]"], "categorical"),
    ],
)
def test_what_is_no_vector(cells, expected):
    assert role(cells * 2) == expected


@pytest.mark.slow
def test_twenty_thousand_ids_of_three_rows_each():
    ids = column(pd.Categorical(np.arange(60_000) % 20_000))
    effects = np.tile(np.random.default_rng(0).normal(size=20_000), 3)
    model = TabEmbedRegressor(random_state=0).fit(ids, effects + 0.1 * np.sin(np.arange(60_000)))
    assert model.score(ids[:20_000], effects[:20_000]) > 0.9


def lists_with_a_long_one(n_rows, n_tags):
    rng = np.random.default_rng(0)
    cells = [[f"t{i}" for i in row] for row in rng.integers(20, size=(n_rows, 3))]
    cells[7] = [f"t{i % 20}" for i in range(n_tags)]
    y = np.array([cell.count("t0") / len(cell) for cell in cells])
    return pd.DataFrame({"tags": cells}), y


@pytest.mark.slow
@pytest.mark.parametrize("has_target", [True, False])
def test_one_long_list_of_tags_does_not_widen_every_row(has_target):
    X, y = lists_with_a_long_one(20_000, 2000)
    model = small(max_epochs=1, batch_size=256)
    model.fit(X[:200], y[:200])  # Loads torch.
    tracemalloc.start()
    model.fit(X, y if has_target else None).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.3 * 20_000 * 2000 * 4


def test_short_lists_are_learned_and_answered_alike_beside_a_long_one():
    X, y = lists_with_a_long_one(2000, 300)
    model = small(TabEmbedRegressor, max_epochs=10).fit(X, y)
    assert model.score(X[8:], y[8:]) > 0.9
    assert_same(model.predict(X)[8:], model.predict(X[8:]))


def sorted_file(n=400, seed=0):
    labels = np.arange(n) >= n / 2
    x = 2 * labels + np.random.default_rng(seed).normal(size=n)
    return pd.read_csv(io.StringIO(pd.DataFrame({"x": x}).to_csv())), labels


@pytest.mark.parametrize("name", ["Unnamed: 0", "index", ""])
def test_a_saved_index_is_not_learned_from(name):
    (X, y), (new, y_new) = sorted_file(), sorted_file(100, seed=1)
    X.columns = new.columns = [name, "x"]
    model = small(TabEmbedClassifier, max_epochs=5).fit(X, y)
    assert model.feature_importances_[0] == 0 and model.score(new, y_new) > 0.75
    assert small(TabEmbedClassifier, pretrained=model).fit(X, y).feature_importances_[0] == 0
    assert model.set_params(numerical=[0]).fit(X, y).feature_importances_[0] > 0.5


def test_another_column_that_counts_the_rows_is_named_if_it_decides_the_fit():
    X, y = sorted_file()
    X.columns, some = ["customer", "x"], np.random.default_rng(0).permutation(400)[:300]
    with pytest.warns(InputWarning, match="'customer' counts the rows.*numerical="):
        small(TabEmbedClassifier).fit(X.iloc[some], y[some])
    small(TabEmbedClassifier, numerical=["customer"]).fit(X, y)
    small(TabEmbedRegressor).fit(X, X["x"])


def arrow(cells, kind):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(cells, kind)))


WORDS, DAYS = ["a", "b", None, "c"], [dt.date(2020, 1, 1), dt.date(2021, 5, 9), None]
IDS = [uuid.UUID(int=i).bytes for i in range(3)]
COLUMNS = [
    pd.Series([1.5, 0.1, None], dtype="float32"),
    pd.Series([1.5, 0.1, None], dtype="float16"),
    pd.Series([1.5, 0.1, None], dtype="Float32"),
    pd.Series([2**62 + 1, 2**62, None], dtype="Int64").astype("category"),
    pd.Series([True, False, None], dtype="boolean"),
    pd.Series([1.0, 0, None], dtype="Sparse[float]"),
    pd.Series(pd.cut([1, 2, 3, np.nan], 3)),
    pd.Series(DAYS, dtype="period[M]"),
    pd.Series(pd.to_datetime(DAYS)).dt.tz_localize("Europe/Oslo"),
    pd.Series(pd.to_timedelta([1, 5, None], "h")),
    pd.Series(WORDS, dtype="string"),
    arrow(WORDS, pa.string_view()),
    arrow(WORDS, pa.dictionary(pa.int8(), pa.string())),
    arrow(DAYS, pa.date32()),
    arrow([Decimal("1.5"), Decimal(2), None], pa.decimal128(5, 2)),
    arrow([["a"], ["a", "b"], None], pa.list_(pa.string())),
    *([arrow(IDS, pa.uuid())] if hasattr(pa, "uuid") else []),
]


@pytest.mark.filterwarnings("ignore::skembed.InputWarning")
@pytest.mark.parametrize("cells", COLUMNS, ids=lambda cells: str(cells.dtype))
def test_a_rows_answer_does_not_depend_on_the_number_of_rows(cells):
    table = column(pd.concat([cells] * 14, ignore_index=True)).assign(n=1.5)
    pipe = small(max_epochs=0).fit(table)
    whole = pipe.transform(table)
    assert len(np.unique(whole, axis=0)) > 2

    @given(st.integers(0, 41), st.integers(1, 42))
    def check(start, n_rows):
        assert_same(pipe.transform(table[start : start + n_rows]), whole[start : start + n_rows])

    check()


def test_arrow_lists_from_polars_and_a_dictionary_with_a_null():
    cells = {"tags": [["a"], ["a", "b"], None, []] * 10, "word": ["x", None, "y", "x"] * 10}
    table = pa.table(pl.DataFrame(cells))
    words = pa.DictionaryArray.from_arrays([0, 2, 1, 0] * 10, ["x", "y", None])
    y = np.arange(40.0) % 4 + 0.5
    expected = small().fit_transform(pd.DataFrame(cells), y)
    for own in (table, table.set_column(1, "word", words)):
        assert_same(small().fit_transform(own, y), expected, 0)


def test_big_endian_arrays():
    X = RNG.integers(5, size=(50, 2))
    for table in (X.astype(">i4"), X.astype(">f8"), pd.DataFrame(X.astype(">i4"))):
        assert_same(embedded(table, categorical=[0]), embedded(X, categorical=[0]), 0)
        assert (FeatureVocabulary(categorical=[0, 1]).fit_transform(table) > 1).all()
