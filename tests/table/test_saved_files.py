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


@pytest.mark.parametrize("spell", ['"{:,.2f}"'.format, lambda p: f'"{p}"'.replace(".", ",")])
def test_other_number_spellings_are_read_unless_the_fit_was_on_numbers(read, spell):
    table = read(text(lambda c, p, d: f"{c},{spell(p)},{d}"))
    assert_same(small().fit_transform(table, Y), small().fit_transform(read(text()), Y), 0)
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
def test_respelled_categories_give_the_clean_result(read, change):
    clean, changed = read(text()), read(text(lambda c, p, d: f"{change(c)},{p},{d}"))
    pipe = small().fit(clean, Y)
    assert_same(pipe.transform(changed), pipe.transform(clean), 0)
    assert_same(small().fit(changed, Y).transform(clean), pipe.transform(clean), 0)


def test_empty_rows_are_named(read):
    with pytest.warns(UserWarning, match="2 row.* empty in every column.*'city'"):
        FeatureVocabulary().fit(read(text() + ",,\n,,\n"))
