"""Forecasts with known answers, and the time columns that they rest on."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, small
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skembed import MLPBackbone, TabEmbedClassifier, TabEmbedRegressor, TemporalFeaturizer

N_DAYS = 900
DAYS = np.arange(N_DAYS + 7)
PAST = DAYS < N_DAYS
DATES = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=len(DAYS))})
BRISK = {"max_epochs": 20, "backbone": MLPBackbone(d_hidden=32, n_members=2)}
LEVELS = {
    "step up": np.where(DAYS > N_DAYS - 60, 200.0, 100),
    "rise and return": np.where((N_DAYS - 302 < DAYS) & (DAYS < N_DAYS - 120), 200.0, 90),
    "dip and recovery": np.where((N_DAYS - 200 < DAYS) & (DAYS < N_DAYS - 60), 40.0, 100),
    "steady growth": 100 + 0.3 * DAYS,
    "below zero": np.where(DAYS > N_DAYS - 60, -80.0, 20),
}


def noisy(values, size=2.0):
    return values + size * np.random.default_rng(0).normal(size=np.shape(values))


def regressor(**params):
    return small(TabEmbedRegressor, **BRISK | params)


@pytest.mark.slow
@pytest.mark.parametrize("name", LEVELS)
@pytest.mark.parametrize(
    "model",
    [
        regressor(),
        regressor(backbone="linear"),
        make_pipeline(small(output="row", **BRISK), Ridge()),
        make_pipeline(small(**BRISK), Ridge()),
    ],
    ids=["mlp", "linear", "row", "columns"],
)
def test_next_week_holds_the_last_level(name, model):
    model.fit(DATES[PAST], noisy(LEVELS[name])[PAST])
    np.testing.assert_allclose(model.predict(DATES[~PAST]), LEVELS[name][~PAST], rtol=0.05)


def test_growth_is_held_and_not_extended():
    model = regressor().fit(DATES[PAST], noisy(LEVELS["steady growth"])[PAST])
    later = pd.DataFrame({"date": pd.date_range("2030-01-01", periods=7)})
    np.testing.assert_allclose(model.predict(later), 100 + 0.3 * N_DAYS, rtol=0.05)


PANEL = {
    "small": np.where(DAYS > N_DAYS - 100, 15.0, 10),
    "shrinking": 100 - DAYS / 20,
    "large": 1000.0 + DAYS,
    "also small": np.full(len(DAYS), 12.0),
}


@pytest.mark.parametrize(
    "keys",
    [{"shop": list(PANEL)}, {"shop": [7, 3, 11, 5]}, {"town": list("aabb"), "item": [1, 2, 1, 2]}],
    ids=["names", "numbers", "two keys"],
)
def test_each_series_of_a_panel_holds_its_own_level(keys):
    X = pd.DataFrame(keys).merge(DATES, how="cross")
    truth, past = np.concatenate(list(PANEL.values())), np.tile(PAST, len(PANEL))
    model = regressor(max_epochs=5).fit(X[past], (truth * noisy(np.ones(len(X)), 0.02))[past])
    np.testing.assert_allclose(model.predict(X[~past]), truth[~past], rtol=0.05)
    stranger = model.predict(dict.fromkeys(keys) | {"date": "2022-06-20"})
    assert truth[~past].min() < stranger[0] < truth[~past].max()


@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_daily_cycle_grows_with_the_level(noise):
    hours = np.arange(24 * 200)
    X = pd.DataFrame({"t": pd.date_range("2024", periods=len(hours), freq="h")})
    truth = (10 + hours / 24) * (1 + 0.9 * np.sin(2 * np.pi * hours / 24))
    model = regressor(max_epochs=8).fit(X[:-24], (truth * noisy(np.ones(len(X)), noise))[:-24])
    assert np.ptp(model.predict(X[-24:])) == pytest.approx(np.ptp(truth[-24:]), rel=0.1)


def test_a_series_of_zeros_does_not_drown_the_others():
    X = pd.DataFrame({"shop": ["closed", "open"]}).merge(DATES, how="cross")
    truth = (X["shop"] == "open") * np.where(X["date"].dt.day_of_week < 5, 100.0, 20)
    model = regressor().fit(X, truth)
    np.testing.assert_allclose(model.predict(X), truth, atol=8)


def test_a_slow_column_keeps_its_effect():
    price = np.random.default_rng(0).normal(size=len(DAYS)).cumsum()
    price = np.where(PAST, (price - price.mean()) / price.std(), (DAYS - N_DAYS - 3) / 3)
    X, sales = DATES.assign(price=price), 100 - 20 * price
    model = regressor().fit(X[PAST], noisy(sales)[PAST])
    np.testing.assert_allclose(model.predict(X[~PAST]), sales[~PAST], rtol=0.05)


def test_a_classifier_holds_the_last_rate():
    X = DATES.loc[DATES.index.repeat(8)]
    rate, past = np.where(DAYS > N_DAYS - 100, 0.7, 0.1).repeat(8), PAST.repeat(8)
    y = np.random.default_rng(0).random(len(X)) < rate
    model = small(TabEmbedClassifier).fit(X[past], y[past])
    assert model.predict_proba(X[~past])[:, 1].mean() == pytest.approx(
        y[past][-240:].mean(), abs=0.06
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("frequency", "season"),
    [("YS", 1), ("QS", 4), ("QE", 4), ("MS", 12), ("W", 52), ("D", 7), ("h", 24)],
)
def test_each_frequency_repeats_its_season_on_the_last_level(frequency, season):
    steps = np.arange(max(12 * season, 40) + season)
    X = pd.DataFrame({"t": pd.date_range("1980-01-01", periods=len(steps), freq=frequency)})
    phase = X["t"].dt.day_of_year / 365 if frequency == "W" else steps / season
    truth = np.where(steps > 0.7 * len(steps), 150, 100) + 20 * np.cos(
        2 * np.pi * np.asarray(phase)
    )
    model = regressor(max_epochs=80, patience=20).fit(X[:-season], noisy(truth, 1)[:-season])
    np.testing.assert_allclose(model.predict(X[-season:]), truth[-season:], rtol=0.07)


@pytest.mark.parametrize("seed", range(4))
def test_a_step_that_has_lasted_is_no_passing_spell(seed):
    X = pd.DataFrame({"t": pd.date_range("1980", periods=40, freq="YS")})
    y = noisy(np.where(np.arange(40) > 28, 170, 120), 1)
    model = regressor(random_state=seed).fit(X, y)
    assert model.predict({"t": "2020-01-01"}) == pytest.approx(170, abs=4)


@pytest.mark.slow
def test_a_day_of_the_year_is_learned():
    X = pd.DataFrame({"t": pd.date_range("2012-01-01", "2021-12-31")})
    y = noisy(100 - 60 * (X["t"].dt.strftime("%m-%d") == "12-25"))
    model = regressor(max_epochs=30, validation=None).fit(X, y)
    before, day, after = model.predict([{"t": f"2024-12-{d}"} for d in (23, 25, 27)])
    assert day < 65 and min(before, after) > 90


def test_rows_of_weight_zero_do_not_move_the_level():
    spoiled = DAYS[PAST] % 10 == 3
    y = np.where(spoiled, 500, noisy(LEVELS["step up"])[PAST])
    model = regressor().fit(DATES[PAST], y, sample_weight=~spoiled)
    np.testing.assert_allclose(model.predict(DATES[~PAST]), 200, rtol=0.05)


def test_without_a_trend_there_is_no_level():
    model = regressor(config={"temporal": {"trend": False, "order": (0, 0, 3, 0)}})
    y = LEVELS["step up"][PAST]
    assert model.fit(DATES[PAST], y).predict(DATES[~PAST]).mean() == pytest.approx(y.mean(), abs=5)


@pytest.mark.parametrize(
    ("frequency", "fitted", "asked"),
    [
        ("D", "2023-01-06", "2023-01-06 18:00"),
        ("h", "2020-01-06 14:00", "2020-01-06 14:59"),
        ("W-MON", "2023-01-02", "2023-01-08 23:00"),
        ("MS", "2030-02-01", "2030-02-28"),
        ("ME", "2032-02-29", "2032-02-01"),
        ("QS", "2030-04-01", "2030-06-30"),
        ("QE", "2030-06-30", "2030-04-01"),
        ("YS", "2030-01-01", "2030-12-31"),
    ],
)
def test_a_time_is_read_at_the_fitted_resolution(frequency, fitted, asked):
    X = pd.DataFrame({"t": pd.date_range("2020-01-01", periods=100, freq=frequency)})
    pipe = small(output="row").fit(X, noisy(np.zeros(100)))
    next_period = pd.Timestamp(fitted) + pd.tseries.frequencies.to_offset(frequency)
    first, same, other = pipe.transform([{"t": t} for t in (fitted, asked, next_period)])
    assert_same(same, first, 0)
    assert not np.allclose(other, first) or frequency == "YS"


def test_friday_evening_is_a_friday():
    model = regressor().fit(DATES, np.where(DATES["date"].dt.day_of_week < 5, 100, 20))
    assert model.predict({"date": "2022-07-01 18:00"})[0] == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize(
    ("far", "zone"),
    [("9999-12-31", None), ("1900-01-01", None), ("9999-12-31T23:59:59", "Europe/Oslo")],
)
def test_a_far_date_is_named_and_spoils_nothing(far, zone):
    stamps = DATES["date"].to_numpy().astype("datetime64[s]")
    stamps[[5, 500]] = np.datetime64(far)
    X, y = pd.DataFrame({"date": pd.DatetimeIndex(stamps, tz=zone and "UTC")}), 1.0 * DAYS
    marker = X["date"][5]
    X["date"] = X["date"].dt.tz_convert(zone) if zone else X["date"]
    model = regressor(max_epochs=3)
    with pytest.warns(UserWarning, match=f"'date' holds 2 time.*{far[:10]}.*missing_values"):
        model.fit(X, y)
    assert model.score(X.drop([5, 500]), np.delete(y, [5, 500])) > 0.99
    assert_same(model.predict(X[5:6]), model.predict({"date": None}))
    with pytest.warns(UserWarning, match="'date' holds 2 time.*flatten the trend"):
        assert np.isfinite(TemporalFeaturizer().fit_transform(X)).all()
    model.set_params(missing_values=[marker]).fit(X, y)


def test_a_summer_offset_points_to_timezone():
    hours = pd.date_range("2024-01-01", periods=24 * 40, freq="h")
    winter, summer = (
        pd.DataFrame({"t": (hours + pd.Timedelta(weeks=weeks)).strftime(f"%Y-%m-%dT%H:%M{offset}")})
        for weeks, offset in ((0, "+01:00"), (26, "+02:00"))
    )
    is_open = ((hours.hour >= 9) & (hours.hour < 17)) * 1.0
    with pytest.warns(
        UserWarning, match=r"'t' was fitted at the fixed offset UTC\+01:00.*timezone"
    ):
        regressor(max_epochs=1).fit(winter, is_open).predict(summer)
    with pytest.warns(UserWarning, match="'t' mixes offsets.*'timezone'"):
        regressor(max_epochs=0).fit(pd.concat([winter, summer]), np.tile(is_open, 2))
    model = regressor(config={"temporal": {"timezone": "Europe/Oslo"}})
    assert model.fit(winter, is_open).score(summer, is_open) > 0.95


@pytest.mark.parametrize(
    "spell", [lambda t: t, lambda t: t.strftime("%I:%M %p")], ids=["time", "text"]
)
def test_the_time_of_day_is_learned(spell):
    minutes = np.random.default_rng(0).integers(0, 1440, 800)
    X = pd.DataFrame({"t": [spell(dt.time(*divmod(m, 60))) for m in minutes]})
    y = np.cos(2 * np.pi * minutes / 480)
    assert regressor().fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.95
    assert TemporalFeaturizer(order="auto").fit(X).order_ == [[0, 0, 0, 12]]
