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
    "{:,.2f}".format,
    lambda x: european(f"{x:.2f}"),
    lambda x: f"{abs(x):.2f} €" + "-" * bool(x < 0),
    lambda x: f"{x:,.2f}元/平".translate({code: code + 0xFEE0 for code in range(44, 58)}),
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
    [
        ["A100", "A200"],
        ["z95838", "z95621"],
        ["3G", "4G"],
        ["Room 1", "Room 2"],
        ["01x", "02x"],
        ["01067", "10115"],
        ["038.9", "250.01"],
        ["12A", "12B"],
        ["2-", "1-"],
    ],
)
def test_codes_stay_categories(cells):
    assert role(cells) == "categorical"


def test_plurals_and_dollars_have_one_reading():
    assert role(["1 day", "2 days"]) == "numerical"
    assert PowerZScore(apply_power_transform=False).fit([["$1,500"], ["$500"]]).mean_ == [1000]


def test_two_units_get_a_message():
    cells, message = ["74 hp", "90 hp", "55 kW"], "'c'.*'55 kW' is not written like"
    with pytest.warns(InputWarning, match=message):
        assert role(cells) == "categorical"
    with pytest.raises(ValueError, match=message):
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


def numbers_of(cells, later=None):
    """What a pipeline reads from a column of these cells."""
    pipe = small(config="identity", scaler=None, max_epochs=0).fit(pd.DataFrame({"c": cells}))
    assert pipe.describe_columns()["role"]["c"] == "numerical"
    return pipe.transform(pd.DataFrame({"c": later or cells}))[:, 0].tolist()


@pytest.mark.parametrize("odd", ["#DIV/0!", "1133 - 1384"])
@pytest.mark.parametrize("write", [str, float, "${:,}".format])
def test_a_few_odd_cells_leave_a_column_numerical(odd, write):
    cells = [write(n + 0.5) for n in range(995, 1003)]
    with pytest.warns(
        UserWarning, match=f"'c' is read as numbers, but 2 of its 10 .*{odd}"
    ) as said:
        assert numbers_of([odd, odd, *cells], cells) == [n + 0.5 for n in range(995, 1003)]
    assert len(said) == 1


@pytest.mark.filterwarnings("ignore:.*looks like numbers")
@pytest.mark.parametrize("cells", [[*"1234567", "a", "b", "c"], ["01067", *"23456789", "SW1"]])
def test_more_odd_cells_or_leading_zeros_leave_it_categorical(cells):
    described = small(max_epochs=0).fit(pd.DataFrame({"c": cells * 3})).describe_columns()
    assert described["role"]["c"] == "categorical"


def test_written_durations_are_seconds():
    cells = ["2h 50m", "19h", "45m", "1d 2H", "3 hrs 5 mins", "1.5h"]
    assert numbers_of(cells) == [10_200, 68_400, 2700, 93_600, 11_100, 5400]
    assert numbers_of(cells, [pd.Timedelta(minutes=2), "30s"]) == [120, 30]
    assert numbers_of(["45m", "30m"]) == [45, 30]
    with pytest.warns(UserWarning, match="'c' holds '1,5h'.*'2h 50m'"):
        numbers_of(cells, ["1,5h"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["63.70", "5"], [63.7, 5]),
        (["12,34", "5,5"], [12.34, 5.5]),
        (["1,017,185", "12"], [1_017_185, 12]),
        (["1 017 185", "12"], [1_017_185, 12]),
        (["1,200", "950"], [1200, 950]),
        (["12.990 €", "990 €"], [12_990, 990]),
        (["\uff11\uff12", "\uff13"], [12, 3]),
        (["€373K", "€1.25M", "€0"], [373_000, 1_250_000, 0]),
        (["$0.5M", "$2B"], [500_000, 2e9]),
        (["1,5 Mio €", "900 k€"], [1_500_000, 900_000]),
        (["19M", "201k", "950"], [19e6, 201_000, 950]),
        (["₹2 Crores", "₹45 Lakh"], [2e7, 45e5]),
        (["71,402元/平", "58,300元/平"], [71_402, 58_300]),
        (["320万", "1.5亿"], [32e5, 15e7]),
        (["300 K", "280 K"], [300, 280]),
        (["5 m/s", "7 m/s"], [5, 7]),
        (["90.50 €-", "12.00 €", "3.25-"], [-90.5, 12, -3.25]),
    ],
)
def test_worked_examples(cells, expected):
    assert numbers_of(cells) == pytest.approx(expected)


@pytest.mark.parametrize("gap", ["n/a", "NULL", " NaN"])
def test_a_word_for_a_gap_is_a_gap(gap):
    with_gaps = numbers_of(["7", None, "9", None, "63.70"])
    assert numbers_of(["7", gap, "9", gap, "63.70"]) == with_gaps
    assert numbers_of([7, None, 9, None, 63.7], ["7", gap, "9", gap, "63.70"]) == with_gaps
    assert role(["1", "2", gap]) == "numerical"


def test_many_cells_of_one_odd_text_leave_a_column_numerical():
    with pytest.warns(InputWarning, match="20 of its 30 cells"):
        assert numbers_of(["Varies"] * 20 + [*"0123456789"], ["7"]) == [7]


@pytest.mark.parametrize("write", ["{} Dec".format, "{}-Dec".format, "December {}".format])
def test_a_day_and_a_month_are_no_number(write):
    with pytest.warns(InputWarning, match="'c'.*year"):
        assert role([write(day) for day in range(1, 32)] * 2) == "categorical"


def test_a_long_cell_is_read_quickly_and_quoted_briefly():
    # A pattern that backtracked would take hours.
    cells = [f"{n} kg" for n in range(10)] + ["12" + " " * 2_000_000 + "word"]
    with pytest.warns(InputWarning, match="'12  ") as said:
        assert role(cells) == "numerical"
    assert len(str(said[0].message)) < 500


def test_a_mark_with_two_readings_gets_a_warning():
    with pytest.warns(InputWarning, match=r"'\$12.990', which is read as 12.99.*thousands"):
        assert numbers_of(["$9", "$12.990"]) == pytest.approx([9, 12.99])
    with pytest.warns(InputWarning, match="'1,500 kg', which is read as 1500.*decimal mark"):
        assert numbers_of(["1,500 kg", "2,250 kg"]) == [1500, 2250]
    assert numbers_of(["$990", "$12,990", "$1.50"]) == [990, 12_990, 1.5]
    with pytest.warns(
        UserWarning, match="'c' had decimal commas at fit, so '12.345' is read as 12345"
    ):
        numbers_of(["12,34 €", "5,5 €"], ["12.345"])


def test_a_suffix_that_changes_the_number_is_no_unit():
    assert numbers_of(["$5k", "$1.5k"], ["$5k", "5000", 7000]) == [5000, 5000, 7000]
    hours = pd.DataFrame({"c": [f"{hour}pm" for hour in (12, *range(1, 12))]})
    pipe = small(max_epochs=0).fit(hours)
    assert pipe.describe_columns()["role"]["c"] == "time"
    assert (np.diff(pipe.transform(hours)[:, -1]) > 0).all()


@pytest.mark.parametrize("last", [30, 20])
def test_a_month_and_a_day_is_not_taken_for_a_month_and_a_year(last):
    cells = [f"{month} {day}" for month in ("Mar", "Apr", "May") for day in range(10, last + 1)]
    with pytest.warns(UserWarning, match="'Mar 10' can be read as .*%y.* or a day of a month"):
        small(max_epochs=0).fit(pd.DataFrame({"c": cells * 2}))
