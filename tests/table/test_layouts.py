"""Dates as people write them."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, small
from hypothesis import given
from hypothesis import strategies as st

import skembed.dask
from skembed import FeatureVocabulary, TemporalFeaturizer

DAYS = pd.date_range("2019-01-01", periods=60, freq="17D")
MONTHS = pd.date_range("2019-01-01", periods=60, freq="MS")
QUARTERS = pd.period_range("2010Q1", periods=60, freq="Q")
DAY_LAYOUTS = [
    "%d %b %Y",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d.%m.%y",
    "%A, %B %d, %Y",
    "%d%b%Y",
]


def frame(values):
    return pd.DataFrame({"t": values})


def embedded(values):
    return small(max_epochs=0).fit_transform(frame(values))


@pytest.mark.parametrize(
    ("times", "texts"),
    [
        *((DAYS, DAYS.strftime(layout)) for layout in DAY_LAYOUTS),
        *((MONTHS, MONTHS.strftime(layout)) for layout in ("%Y-%m", "%b-%y", "%B %Y", "%m/%Y")),
        (DAYS + pd.Timedelta("15h"), DAYS.strftime("%m/%d/%Y 3:00 PM")),
        (DAYS, [f"{day.day} {day:%b %Y}" for day in DAYS]),
        (QUARTERS.to_timestamp(), QUARTERS.astype(str)),
        (QUARTERS.to_timestamp(), QUARTERS.strftime("Q%q %Y")),
    ],
)
def test_text_with_one_reading_is_a_time(times, texts, make_frame):
    pipe = small(max_epochs=0).fit(make_frame({"t": list(texts)}))
    assert_same(pickle.loads(pickle.dumps(pipe)).transform(frame(texts)), embedded(times), 0)
    featurizer = TemporalFeaturizer(order="auto")
    assert_same(featurizer.fit_transform(frame(texts)), featurizer.fit_transform(frame(times)), 0)
    assert set(FeatureVocabulary().fit_transform(frame(texts)).ravel()) == {1}


@pytest.mark.filterwarnings("ignore:.*(looks like dates|unique or rare)")
@given(
    dates=st.lists(st.dates(pd.Timestamp("1995").date(), pd.Timestamp("2030").date()), min_size=2),
    layout=st.sampled_from(DAY_LAYOUTS),
)
def test_dates_are_read_rightly_or_not_at_all(dates, layout):
    texts = [date.strftime(layout) for date in dates]
    pipe = small(max_epochs=0).fit(frame(texts))
    if pipe.describe_columns()["role"].item() == "time":
        assert_same(pipe.transform(frame(texts)), pipe.transform(frame(dates)), 0)


@pytest.mark.parametrize(
    ("texts", "readings"),
    [
        (["01/02/2022", "03/04/2022"], "format='%d/%m/%Y' or format='%m/%d/%Y'"),
        (["01/01/19", "01/02/23"], "format='%d/%m/%y' or format='%m/%d/%y'"),
        (["Jan-05", "Mar-30"], "format='%b-%y' or a day of a month"),
        (["19-Jan", "20-Feb"], "format='%y-%b' or a day of a month"),
        (["2005-06", "2006-07"], "format='%Y-%m' or a season"),
    ],
)
def test_two_readings_are_named(texts, readings):
    X = frame(texts * 3)
    with pytest.warns(UserWarning, match=f"'t' is treated as categorical.*{readings}"):
        assert small().fit(X).describe_columns()["role"].item() == "categorical"
    for declared in (small(time=["t"]), TemporalFeaturizer()):
        with pytest.raises(ValueError, match=f"'t' is a time column.*{readings}.*format="):
            declared.fit(X)
    config = {"temporal": {"index": "t", "format": readings.split("'")[1]}}
    assert small(config=config).fit(X).describe_columns()["role"].item() == "time"
    small(categorical=["t"]).fit(X)


@pytest.mark.filterwarnings("ignore:.*looks like")
@pytest.mark.parametrize(
    "texts", [["1.2.10", "1.13.10"], ["10-12", "3-5"], ["1234-05", "1456-11"], ["May", "June"]]
)
def test_other_text_stays_categorical(texts):
    assert FeatureVocabulary().fit_transform(frame(texts)).tolist() == [[1], [2]]


def test_the_layout_is_the_columns_and_not_the_rows():
    pipe = small().fit(frame(DAYS.strftime("%d/%m/%Y")))
    april = pipe.transform({"t": pd.Timestamp("2020-04-03")})
    assert_same(pipe.transform([{"t": "03/04/2020"}, {"t": "2020-04-03"}]), [april[0]] * 2)
    with pytest.warns(UserWarning, match="'t' holds '04/25/2020'.*'%d/%m/%Y'.*missing"):
        assert_same(pipe.transform({"t": "04/25/2020"}), pipe.transform({"t": None}), 0)


def test_one_partition_settles_the_order_for_all():
    times = pd.to_datetime(["2021-02-01", "2021-04-03", None, None, "2021-06-05", "2022-03-25"])
    texts = frame(times.strftime("%d/%m/%Y"))
    streamed = skembed.dask.fit(TemporalFeaturizer(order=1), dd.from_pandas(texts, npartitions=3))
    assert_same(streamed.transform(texts), TemporalFeaturizer(order=1).fit_transform(frame(times)))


def test_a_short_year_in_the_wrong_century_is_named():
    with pytest.warns(
        UserWarning, match="'t' has years of two digits.*'25 Mar 55' is read as 2055"
    ):
        FeatureVocabulary().fit(frame(["25 Mar 55", "13 Apr 88"]))


def test_markers_come_first():
    texts = np.where(np.arange(60) % 9, DAYS.strftime("%d/%m/%Y"), "unknown")
    pipe = small(max_epochs=0, missing_values=["unknown"])
    assert_same(pipe.fit_transform(frame(texts)), embedded(DAYS.where(texts != "unknown")), 0)
