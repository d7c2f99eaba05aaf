"""Tables as pandas and polars read them from files that people save."""

import io

import pandas as pd
import polars as pl
import pytest
from helpers import assert_same, small

from skembed import FeatureVocabulary

HEADER = "city,price,day\n"
ROWS = [
    ("Oslo", 1200.5, "2022-03-25"),
    ("Rome", 980.25, "2022-04-05"),
    ("Lima", 15.0, "2022-05-06"),
] * 4
Y = [0.5, 1.5, 2.5] * 4


def text(spell=lambda *row: ",".join(map(str, row))):
    return HEADER + "".join(spell(*row) + "\n" for row in ROWS)


@pytest.fixture(params=[pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
def read(request):
    return lambda content: request.param(io.StringIO(content))


@pytest.mark.parametrize(
    "spell",
    [
        lambda c, p, d: f"{c},{p:e},{d}T00:00:00",
        lambda c, p, d: f'"{c}","{p}", {d} ',
    ],
)
def test_harmless_spellings_give_the_clean_result(read, spell):
    clean = small().fit(read(text()), Y)
    expected = clean.transform(read(text()))
    assert_same(clean.transform(read(text(spell))), expected, 0)
    assert_same(
        small().fit_transform(read(text(spell)), Y), small().fit_transform(read(text()), Y), 0
    )


def test_padded_numbers_and_blank_cells_after_a_clean_fit(read):
    clean = small().fit(read(text()), Y)
    padded = read(HEADER + "Oslo, 15 ,  \n  ,  ,2022-03-25\n")
    assert_same(
        clean.transform(padded), clean.transform(read(HEADER + "Oslo,15,\n,,2022-03-25\n")), 0
    )


@pytest.mark.parametrize("price", ['"{:,.2f}"', "({})", '"{:.0f},5"', "1 {:03.0f}"])
def test_other_number_spellings_are_named(read, price):
    table = read(text(lambda c, p, d: f"{c},{price.format(p)},{d}"))
    with pytest.warns(UserWarning, match="'price'.*looks like numbers"):
        FeatureVocabulary().fit(table)
    with pytest.raises(ValueError, match="'price' is numerical but holds"):
        small().fit(read(text()), Y).transform(table)


@pytest.mark.parametrize(
    "layout", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%Y", '"%B %d, %Y"', "%d %b %Y"]
)
def test_other_date_spellings_are_read_unless_the_fit_was_on_iso(read, layout):
    table = read(text(lambda c, p, d: f"{c},{p},{pd.Timestamp(d).strftime(layout)}"))
    assert_same(small().fit_transform(table, Y), small().fit_transform(read(text()), Y), 0)
    with pytest.raises(ValueError, match=r"'day' is a time column.*format="):
        small().fit(read(text()), Y).transform(table)


@pytest.mark.parametrize("change", [str.upper, " {}".format])
def test_respelled_categories_are_named(read, change):
    with pytest.warns(UserWarning, match="'city'.*only by spaces, letter case"):
        small().fit(read(text()), Y).transform(read(text(lambda c, p, d: f"{change(c)},{p},{d}")))


def test_empty_rows_are_named(read):
    with pytest.warns(UserWarning, match="2 row.* empty in every column.*'city'"):
        FeatureVocabulary().fit(read(text() + ",,\n,,\n"))
