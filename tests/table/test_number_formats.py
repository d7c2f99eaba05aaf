"""Numbers that are written with a sign or a unit, in columns and in targets."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, fit, make, output, small, table_for, taking_numbers
from hypothesis import given
from hypothesis import strategies as st

from skembed import InputWarning, PowerZScore, TabEmbedClassifier, TabEmbedRegressor


def european(text):
    return text.translate(str.maketrans(",.", ".,"))


SPELLINGS = [
    "{:.2f}%".format,
    "${:,.2f}".format,
    "{:.2f} hp".format,
    "{:,.2f}km/h".format,
    "USD {:,.2f}".format,
    lambda x: european(f"{x:,.2f} €"),
    lambda x: f"{x:,.2f} kr".replace(",", "\u00a0"),
    lambda x: f"(£{-x:,.2f})" if x < 0 else f"£{x:,.2f}",
    lambda x: f"{x:+.2f} °C".replace("-", "\u2212"),
]


def role(cells):
    return small(max_epochs=0).fit(pd.DataFrame({"c": cells * 2})).describe_columns()["role"]["c"]


@given(st.sampled_from(SPELLINGS), st.lists(st.integers(-(10**9), 10**9), min_size=2, max_size=40))
def test_every_spelling_gives_the_numbers(spell, cents):
    numbers = np.array(cents)[:, None] / 100
    written = [[spell(x)] for x in numbers[:, 0]] + [[None], [" "]]
    scaler = PowerZScore().fit(written)
    assert_same(scaler.transform(written)[:-2], PowerZScore().fit_transform(numbers), 1e-12)
    assert_same(scaler.transform(numbers), scaler.transform(written)[:-2], 1e-12)


@taking_numbers
def test_every_estimator_gives_the_clean_result(name, make_frame):
    X, y = table_for(name)
    clean = X.assign(age=X["age"].round(2))
    written = clean.assign(age=clean["age"].map("{} years".format))
    written = written if make_frame is pd.DataFrame else make_frame(written)
    seeded = {"random_state": 0} if name == "binner" else {}
    stored = pickle.loads(pickle.dumps(fit(make(name, **seeded), written, y)))
    assert_same(output(stored, written), output(fit(make(name), clean, y), clean), 0)


@pytest.mark.parametrize(
    "cells",
    [["A100", "A200"], ["z95838", "z95621"], ["3G", "4G"], ["Room 1", "Room 2"], ["01x", "02x"]],
)
def test_codes_stay_categories(cells):
    assert role(cells) == "categorical"


def test_plurals_and_dollars_have_one_reading():
    assert role(["1 day", "2 days"]) == "numerical"
    assert PowerZScore(apply_power_transform=False).fit([["$1,500"], ["$500"]]).mean_ == [1000]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,500 kg", "2,250 kg"], "'1,500 kg' can be 1500 or 1.5"),
        (["74 hp", "90 hp", "55 kW"], "'55 kW' is not written like the others"),
    ],
)
def test_without_one_reading_there_is_a_message(cells, message):
    with pytest.warns(InputWarning, match=f"'c'.*{message}"):
        assert role(cells) == "categorical"
    with pytest.raises(ValueError, match=f"'c'.*{message}"):
        small(numerical=["c"]).fit(pd.DataFrame({"c": cells}))


def test_a_later_cell_in_another_notation_is_missing_with_a_warning():
    pipe = small().fit(pd.DataFrame({"power": ["74 hp", "90 hp", "130 hp"]}))
    with pytest.warns(InputWarning, match="'power' holds '55 kW'"):
        assert_same(pipe.transform({"power": "55 kW"}), pipe.transform({"power": None}), 0)


def test_categorical_keeps_the_old_role():
    pipe = small(categorical=["term"]).fit(pd.DataFrame({"term": ["36 months", "60 months"] * 2}))
    assert pipe.category_embeddings("term").index[0] == "36 months"


@pytest.mark.parametrize("n_rows", [12, 120])
def test_a_target_in_per_cent_is_numbers(n_rows):
    X, y = table_for("row", n_rows)
    y, written = y.round(2), pd.Series([f"{value:.2f}%" for value in y])
    assert small().fit(X[["age"]], written).task_ == "regression"
    read, clean = (small(TabEmbedRegressor).fit(X[["age"]], target) for target in (written, y))
    assert_same(read.predict(X[["age"]]), clean.predict(X[["age"]]), 0)


def test_a_target_that_only_might_be_numbers_is_warned_of():
    x = np.arange(50.0)[:, None]
    with pytest.warns(InputWarning, match="'0.5%'.*50 classes"):
        small(TabEmbedClassifier).fit(x, [f"{v + 0.5}%" for v in x[:, 0]])
    with pytest.warns(InputWarning, match="'0.5'.*50 classes"):
        small().fit(x, [f"{v + 0.5}" for v in x[:, 0]])
