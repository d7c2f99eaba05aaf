"""Columns whose type changes between fit and use, rarer types, and misread files."""

import datetime as dt
import enum
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_same, broken_batches, make, mixed_table, small, taking_numbers
from hypothesis import given
from hypothesis import strategies as st

from skembed import FeatureVocabulary, InputWarning, TabEmbedClassifier

Colour = enum.Enum("Colour", {"RED": "r", "BLUE": "b"})
Size = enum.Enum("Size", {"S": 1, "L": 2})


def column(cells):
    return pd.DataFrame({"c": cells})


@pytest.mark.parametrize(
    ("fitted", "served"),
    [
        ([True, False], "1"),
        ([True, False], "true"),
        (["True", "False"], 1),
        ([0.1, 0.2], np.float32(0.1)),
        (np.float32([0.1, 0.2]), 0.1),
        (["Oslo", "Rome"], b"Oslo"),
    ],
)
def test_a_retyped_row_with_one_reading_is_found(fitted, served):
    vocabulary = FeatureVocabulary(categorical=["c"]).fit(column(np.repeat(fitted, 3)))
    assert vocabulary.transform({"c": served}) == [[1]]


@pytest.mark.parametrize(
    ("fitted", "served"),
    [
        (["yes", "no"], True),
        (["r", "b"], Colour.RED),
        (list(Colour), "r"),
        ([1, 2], Size.S),
        (list(Size), 1),
        ([2**24 + 1, 5], np.float32(2**24 + 1)),
    ],
)
def test_one_retyped_row_is_warned_of(fitted, served):
    vocabulary = FeatureVocabulary(categorical=["c"]).fit(column(np.repeat(fitted, 3)))
    with pytest.warns(InputWarning, match="'c' holds categories unseen") as caught:
        vocabulary.transform({"c": served})
    assert caught[0].filename == __file__


@given(
    st.integers(-999, 999), st.sampled_from([1, 8, 10]), st.sampled_from([str, np.float32, float])
)
def test_a_retyped_code_is_found(code, divisor, retype):
    vocabulary = FeatureVocabulary(categorical=["c"]).fit(column([code / divisor] * 2))
    assert vocabulary.transform({"c": retype(code / divisor)}) == [[1]]


@taking_numbers
@pytest.mark.parametrize("n_rows", [1, 40])
@broken_batches
def test_durations_and_bare_numbers_are_not_mixed_silently(name, n_rows, make_frame):
    hours = list(range(40))
    durations = [dt.timedelta(hours=h) for h in hours]
    for fitted, served, message in (durations, hours, "durations"), (hours, durations, "no dur"):
        estimator = make(name).fit(make_frame({"wait": fitted}), np.arange(40) % 2)
        use = getattr(estimator, "predict", None) or estimator.transform
        use(make_frame({"wait": fitted[:n_rows]}))
        use({"wait": None})
        with pytest.warns(InputWarning, match=f"'wait' held {message}"):
            use(make_frame({"wait": served[:n_rows]}))


def test_string_views_and_wide_integers():
    cells = {"s": ["a", "b", None, "a"] * 10, "n": [1, 2, 3, None] * 10, "m": range(40)}
    expected = small().fit_transform(pd.DataFrame(cells))
    arrow = pa.table(cells | {"s": pa.array(cells["s"], pa.string_view()), "m": list(range(40))})
    wide = pl.DataFrame(cells).cast({"n": pl.Int128, "m": pl.Int128})
    for table in arrow, wide:
        assert_same(small().fit_transform(table), expected, 0)


@pytest.mark.parametrize(
    "labels",
    [
        pd.qcut(pd.Series(range(60)), 3),
        pd.qcut(pd.Series(range(60)), 3, labels=["low", "middle", "high"]),
        pd.Series(pd.period_range("2020", periods=3, freq="M").repeat(20)),
    ],
)
def test_labels_of_pandas_types_are_stored_plainly_and_come_back(labels):
    x = np.arange(60.0)[:, None]
    model = small(TabEmbedClassifier, max_epochs=20).fit(x, labels)
    stored = pickle.dumps(model)
    assert b"pandas." not in stored
    assert pickle.loads(stored).predict(x[[5, 55]]).tolist() == labels[[5, 55]].tolist()


def test_temporal_settings_alone_leave_numbers_as_they_are():
    X, y = mixed_table()
    pipe = small(config={"temporal": {"d_embedding": 2}}).fit(X[["age", "when"]], y)
    assert list(pipe.get_feature_names_out()) == [
        "age_emb0",
        "when_emb0",
        "when_emb1",
        "when_trend",
    ]


ROWS = [f"{'ab'[i % 2]}{'xy'[i % 2]},{i},{i * i}" for i in range(1, 13)]
CLEAN = "\n".join(["shop,n,sales", *ROWS])


@pytest.mark.parametrize(
    ("content", "message", "fix"),
    [
        (CLEAN + "\nTotal,78,650", "position 12 looks like a row of totals", {"nrows": 12}),
        (CLEAN + "\n,78,650", "position 12 looks like a row of totals", {"nrows": 12}),
        (CLEAN.replace(",", ";"), "sep=';'", {"sep": ";"}),
        (
            CLEAN.replace(",", ";").replace("\n", ",0\n").replace("sales,0", "sales") + ",0",
            "sep=';'",
            {"sep": ";", "decimal": ","},
        ),
        (CLEAN.replace(",", "\t"), r"sep='\\t'", {"sep": "\t"}),
        (CLEAN.replace("\n", ",\n") + ",", "ended with a separator", {"usecols": range(3)}),
        ("shop,n,sales\n" + ",\n".join(ROWS) + ",", "index_col=False", {"index_col": False}),
    ],
)
def test_a_misread_file_is_named_and_the_advice_works(content, message, fix):
    with pytest.warns(InputWarning, match=message):
        FeatureVocabulary().fit(pd.read_csv(io.StringIO(content)))
    fixed, clean = pd.read_csv(io.StringIO(content), **fix), pd.read_csv(io.StringIO(CLEAN))
    assert_same(small().fit_transform(fixed), small().fit_transform(clean), 0)
