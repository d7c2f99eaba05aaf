import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_same, small

from skembed import TemporalFeaturizer

TIMES = pd.date_range("2023-01-01 00:00:07", periods=200, freq="61h", unit="s")
SECONDS = TIMES.asi8
BERLIN = TIMES.tz_localize("UTC").tz_convert("Europe/Berlin")
DAILY = {"periods": [dt.timedelta(days=1)], "order": [1]}


def frame(values):
    return pd.DataFrame({"t": values})


def features(X, **params):
    return TemporalFeaturizer(**params).fit_transform(X)


def test_formula_and_names():
    periods = np.repeat([31_557_600, 2_629_800, 604_800], [4, 1, 7])
    angles = 2 * np.pi * (SECONDS[:, None] * np.r_[1:5, 1, 1:8] % periods) / periods
    trend = (SECONDS - SECONDS.mean()) / SECONDS.std(ddof=1)
    expected = np.c_[np.sin(angles), np.cos(angles), trend]
    assert_same(features(frame(TIMES)), expected, 1e-6)
    assert_same(features(frame(TIMES), dtype=np.float64), expected, 1e-12)
    names = TemporalFeaturizer().fit(frame(TIMES)).get_feature_names_out()
    assert names[[0, 11, 12, 24]].tolist() == ["t_sin0", "t_sin11", "t_cos0", "t_trend"]


@pytest.mark.parametrize(
    ("X", "params"),
    [
        *((frame(TIMES.as_unit(unit)), {}) for unit in ("ms", "us", "ns")),
        (frame(SECONDS * 1000), {"unit": "ms"}),
        (frame(TIMES.strftime(" %Y-%m-%d %H:%M:%S")), {}),
        (frame(TIMES.strftime("%d/%m/%Y %H.%M.%S")), {"format": "%d/%m/%Y %H.%M.%S"}),
        (frame(TIMES.strftime("%Y%m%d%H%M%S").astype(int)), {"format": "%Y%m%d%H%M%S"}),
        (frame(TIMES.to_period("s")), {}),
        (frame(pd.Series(TIMES).astype("timestamp[s][pyarrow]")), {}),
        (frame([t.isoformat() for t in BERLIN]), {}),
        (frame(BERLIN), {"timezone": "UTC"}),
        (pl.DataFrame({"t": list(TIMES.to_pydatetime())}), {}),
        (pa.table({"t": TIMES}), {}),
        (TIMES.to_numpy()[:, None], {}),
    ],
)
def test_the_same_instants_in_any_form(X, params):
    assert_same(features(X, **params), features(frame(TIMES)), 1e-7)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "dateutil/Europe/Berlin"])
def test_the_zone_is_fixed_at_fit(zone):
    featurizer = TemporalFeaturizer(**DAILY).fit(frame(BERLIN.tz_convert(zone)))
    expected = featurizer.transform(frame(BERLIN))
    assert_same(featurizer.transform(frame(BERLIN.tz_convert("Asia/Tokyo"))), expected)
    assert_same(featurizer.transform(pl.from_pandas(frame(BERLIN.as_unit("us")))), expected)
    assert_same(expected[:, :2], features(frame(BERLIN.tz_localize(None)), **DAILY)[:, :2])


def test_nine_in_berlin_across_a_clock_change():
    naive = pd.to_datetime(["2024-03-29 09:00", "2024-03-30 09:00", "2024-03-31 09:00"])
    aware = features(frame(naive.tz_localize("Europe/Berlin")), **DAILY)
    assert_same(aware[:, :2], [[np.sin(0.75 * np.pi), np.cos(0.75 * np.pi)]] * 3)
    assert np.divide(*np.diff(aware[:, 2])) == pytest.approx(24 / 23)
    assert_same(features(frame(naive), timezone="Europe/Berlin", **DAILY), aware)


@pytest.mark.parametrize("estimator", [TemporalFeaturizer(), small()])
def test_naive_and_aware_do_not_mix(estimator):
    for first, second in [(TIMES, BERLIN), (BERLIN, TIMES)]:
        estimator.fit(frame(first))
        with pytest.raises(ValueError, match=r"'t'.*timezone="):
            estimator.transform(frame(second))
    with pytest.raises(ValueError, match=r"'t'.*timezone="):
        estimator.fit(frame(["2020-01-01T00:00", "2020-01-01T00:00+01:00"]))


def test_consecutive_seconds_stay_distinct():
    seconds = frame(pd.date_range("2026-06-01", periods=600, freq="s"))
    with pytest.warns(UserWarning, match="'t' spans .* order='auto'"):
        assert len(np.unique(features(seconds, trend=False), axis=0)) == 600


@pytest.mark.parametrize(("values", "unit"), [(SECONDS * 1000, "s"), (SECONDS, "ms")])
def test_a_wrong_unit_warns(values, unit):
    with pytest.warns(UserWarning, match="'t'.*Check unit"):
        features(frame(values), unit=unit, order="auto")


@pytest.mark.parametrize("value", ["03/25", "05/03/2022", "today", "2022-13-01", True])
def test_other_layouts_need_a_format(value):
    with pytest.raises(ValueError, match=f"'t'.*{value}.*format="):
        features(frame([value, value]))


def test_one_repeated_timestamp():
    with pytest.warns(UserWarning, match="spans 0 days"):
        encoded = features(frame(TIMES[:1].repeat(5)))
    assert encoded.shape == (5, 25) and not encoded[:, -1].any()


def test_gaps_markers_and_clipping():
    featurizer = TemporalFeaturizer(trend_clip=True, missing_values=["1900-01-01"])
    largest = featurizer.fit_transform(frame(TIMES))[:, -1].max()
    encoded = featurizer.transform(frame(pd.to_datetime([None, "1900-01-01", "2100-01-01"])))
    assert not encoded[:2].any() and encoded[2, -1] == largest


def test_auto_order_follows_the_span_and_the_step():
    def order(**spacing):
        return (
            TemporalFeaturizer(order="auto").fit(frame(pd.date_range("2020", **spacing))).order_[0]
        )

    year, _, week, day = order(periods=24 * 20, freq="h")
    assert year == 0 and week > 0 and 0 < day <= 12
    year, _, week, day = order(periods=1000, freq="D")
    assert year > 0 and week == 3 and day == 0


def test_order_must_match_periods():
    with pytest.raises(ValueError, match="order has 4 entries but periods has 1"):
        features(frame(TIMES), periods=[60])


def test_spreadsheet_day_numbers_after_a_fit_on_dates_warn():
    with pytest.warns(UserWarning, match="'t' holds numbers .* 1970"):
        TemporalFeaturizer().fit(frame(TIMES)).transform(frame([44645]))


def test_spreadsheet_day_numbers_warn_at_fit():
    with pytest.warns(UserWarning, match="'t' holds 45511.*origin='1899-12-30'"):
        TemporalFeaturizer(order="auto").fit(frame([44645, 45511]))


def test_dates_written_as_whole_numbers_are_those_dates():
    dates = frame(pd.to_datetime(["2022-03-25", "2024-08-07"]))
    found = TemporalFeaturizer(order="auto").fit_transform(frame([20220325, 20240807]))
    assert_same(found, TemporalFeaturizer(order="auto").fit_transform(dates))
