"""Each message's fix, applied, gives the clean result."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, small

from skembed import InputWarning, PowerZScore, TemporalFeaturizer

N = np.arange(1, 41) * 125
DAYS = pd.Series(pd.date_range("2022", periods=40, freq="MS"))
HOURS = pd.Series(pd.date_range("2022-03-25", periods=40, freq="5h", tz="Europe/Oslo"))
WORDS = pd.Series(["oslo", "rome"] * 20)
SECONDS = (DAYS - pd.Timestamp(0)).dt.total_seconds()


def embed(cells, config=None, **params):
    X = pd.DataFrame({"c": cells})
    return small(config=config, max_epochs=0, **params).fit_transform(X)


def but(cells, value):
    return pd.Series([value, *cells[1:]])


def timed(**settings):
    return {"config": {"temporal": {"index": "c", **settings}}}


COMMAS = pd.Series([f"{1000 + n:,} kg" for n in N])
# The cells and parameters, words of the advice, the cells or parameters that it means, and the
# clean cells.
CASES = [
    (N.astype(str), {}, "list the column in numerical=", {"numerical": ["c"]}, N),
    (["1", "2"] * 20, {}, "list it in categorical=", {"categorical": ["c"]}, WORDS),
    (COMMAS, {}, "pd.to_numeric(column.str.replace(',', '.').str.replace(r'[^-\\d.]', '', regex",
     pd.to_numeric(COMMAS.str.replace(",", ".").str.replace(r"[^-\d.]", "", regex=True)),
     1 + N / 1000),
    (but([f"${n}" for n in N], "tbd"), {}, "in missing_values", {"missing_values": ["tbd"]},
     but(N, None)),
    (but(N, "?"), {"numerical": ["c"]}, "in missing_values", {"missing_values": ["?"]},
     but(N, None)),
    (but(N, np.inf), {}, "missing_values=[np.inf, -np.inf]", {"missing_values": [np.inf, -np.inf]},
     but(N, None)),
    (["Oslo", "rome"] * 2 + [*WORDS[4:]], {}, "column.str.lower()",
     WORDS, WORDS),
    (DAYS.dt.strftime("%d/%m/%Y"), {}, "'temporal': {'index': 'c', 'format'",
     timed(format="%d/%m/%Y"), DAYS),
    (DAYS.dt.strftime("%d/%m/%Y"), {"time": ["c"]}, "'format': ", timed(format="%d/%m/%Y"), DAYS),
    (but(DAYS.dt.strftime("%d %b %Y"), "01/01/2022"), {}, "format='mixed', errors='coerce'",
     pd.to_datetime(but(DAYS.dt.strftime("%d %b %Y"), "01/01/2022"), format="mixed"), DAYS),
    (but(DAYS.astype(str), "never"), {"time": ["c"]}, "in missing_values",
     {"missing_values": ["never"]}, but(DAYS, None)),
    (but(DAYS, pd.Timestamp("2260")), {}, "list it in missing_values",
     {"missing_values": ["2260-01-01"]}, but(DAYS, None)),
    (SECONDS * 1000, {"time": ["c"]}, "Check unit", timed(unit="ms"), DAYS),
    (but(DAYS.dt.strftime("%Y%m%d").astype(int), 20220000), {"time": ["c"]}, "format='%Y%m%d'",
     timed(format="%Y%m%d") | {"missing_values": [20220000]}, but(DAYS, None)),
    (SECONDS / 86_400 + 25_569, {"time": ["c"]}, "unit='D', origin='1899-12-30'",
     pd.to_datetime(SECONDS / 86_400 + 25_569, unit="D", origin="1899-12-30"), DAYS),
    (HOURS.astype(str), {}, "'timezone': 'Europe/Oslo'", timed(timezone="Europe/Oslo"), HOURS),
    (but(HOURS, pd.Timestamp("2022-03-25")), {}, "set timezone=",
     timed(timezone="Europe/Oslo"), HOURS),
]  # fmt: skip


@pytest.mark.parametrize(("cells", "params", "advice", "fix", "clean"), CASES)
def test_advice_at_fit(cells, params, advice, fix, clean):
    with pytest.raises((InputWarning, ValueError), match=re.escape(advice)):
        embed(cells, **params)
    fixed = embed(cells, **params | fix) if isinstance(fix, dict) else embed(fix, **params)
    assert_same(fixed, embed(clean, {} if "config" in list(fix) else None))


def test_advice_about_the_order_of_columns():
    X = pd.DataFrame({"a": N, "b": -N})
    pipe = PowerZScore().fit(X)
    with pytest.raises(ValueError, match=re.escape("X[estimator.feature_names_in_]")):
        pipe.transform(X[["b", "a"]])
    assert_same(pipe.transform(X[["b", "a"]][pipe.feature_names_in_]), pipe.transform(X), 0)


def test_advice_about_durations():
    X = pd.DataFrame({"c": pd.to_timedelta(N, unit="h")})
    pipe = small().fit(X)
    with pytest.warns(InputWarning, match=re.escape("pd.to_timedelta(column, unit='h')")):
        pipe.transform({"c": 125})
    assert_same(pipe.transform({"c": pd.to_timedelta(125, unit="h")}), pipe.transform(X[:1]), 0)


def test_advice_about_periods_longer_than_the_data():
    X = HOURS.to_frame("c")
    with pytest.warns(InputWarning, match="use order='auto'"):
        TemporalFeaturizer(periods=[86_400 * 365], order=[2]).fit(X)
    assert TemporalFeaturizer(periods=[86_400 * 365], order="auto").fit_transform(X).shape == (
        40,
        1,
    )
