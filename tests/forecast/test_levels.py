"""Tables on which a level, or the wrong series, would do harm. Each has a known answer."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, small
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import PredefinedSplit

from skembed import TabEmbedClassifier, TabEmbedRegressor
from skembed._estimator import fitted_state

START = pd.Timestamp("2023-01-02")


def dates(days):
    return START + pd.to_timedelta(np.asarray(days), "D")


def shops(levels, days, noise=1.0, seed=0):
    """A row for each shop and day, and a target that scatters about the shop's level."""
    X = pd.DataFrame({"shop": list(levels)}).merge(pd.DataFrame({"day": dates(days)}), how="cross")
    y = X["shop"].map(levels) + noise * np.random.default_rng(seed).normal(size=len(X))
    return X, y.to_numpy(copy=True)


def forecast(model, names, day, **columns):
    return model.predict(pd.DataFrame({"shop": list(names), "day": dates([day])[0], **columns}))


def regressor(**params):
    return small(TabEmbedRegressor, **{"max_epochs": 10} | params)


def visits(patients, numbers, rng):
    X = pd.DataFrame({"patient": np.repeat([f"p{i}" for i in patients], len(numbers))})
    return X.assign(day=dates(30 * np.tile(numbers, len(patients))), x=rng.normal(size=len(X)))


@pytest.mark.slow
def test_patients_who_are_all_alike_get_no_level():
    rng = np.random.default_rng(0)
    X = visits(range(300), range(6), rng)
    model = TabEmbedRegressor(random_state=0).fit(X, 2 * X["x"] + 0.3 * rng.normal(size=len(X)))
    assert model.settings_["series"] is None
    later = visits(range(600), [6], rng)
    with pytest.warns(UserWarning, match="patient"):
        assert root_mean_squared_error(2 * later["x"], model.predict(later)) < 0.06


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skembed.InputWarning")
def test_a_new_patient_keeps_the_effects_of_the_columns():
    rng = np.random.default_rng(0)
    age, own = rng.normal(size=(2, 600))
    X = visits(range(300), range(6), rng).assign(age=age[:300].repeat(6))
    y = 2 * X["x"] + 3 * X["age"] + own[:300].repeat(6) + 0.3 * rng.normal(size=len(X))
    model = regressor(max_epochs=20).fit(X, y)
    assert model.settings_["series"] == ["patient"]
    later = visits(range(600), [6], rng).assign(age=age)
    errors = model.predict(later) - (2 * later["x"] + 3 * age + own * (np.arange(600) < 300))
    assert errors[:300].std() < 0.3 and errors[300:].std() < 0.4


def test_a_counter_that_restarts_each_day_is_no_series():
    rng = np.random.default_rng(0)
    day, ticket = np.indices((10, 150)).reshape(2, -1)
    X = pd.DataFrame({"day": dates(day), "ticket": ticket, "x": rng.normal(size=1500)})
    model = regressor().fit(X, 3 * X["x"] + 0.3 * rng.normal(size=1500))
    later = X.assign(day=dates(day + 10), x=rng.normal(size=1500))
    assert model.settings_["series"] is None
    assert root_mean_squared_error(3 * later["x"], model.predict(later)) < 0.1


@pytest.mark.filterwarnings("ignore::skembed.InputWarning")
def test_one_odd_row_does_not_set_the_level_of_new_shops():
    X, y = shops({"a": 80, "b": 100, "c": 120}, range(200))
    X.loc[len(X)] = "test", dates([200])[0]
    model = regressor().fit(X, np.r_[y, 3])
    assert forecast(model, ["new", "a"], 205) == pytest.approx([100, 80], abs=4)


def test_a_young_shop_on_promotion_does_not_take_that_for_its_level():
    X, y = shops(dict.fromkeys("abc", 100), range(200))
    X["promotion"] = np.random.default_rng(1).random(len(X)) < 0.3
    young, more = shops({"d": 100}, range(195, 200))
    X, y = pd.concat([X, young.assign(promotion=True)]), np.r_[y, more]
    for series in ("auto", ["shop"]):
        model = regressor(series=series).fit(X, y + 50 * X["promotion"])
        predicted = forecast(model, "dd", 203, promotion=[False, True])
        assert predicted == pytest.approx([100, 150], abs=6)


@pytest.mark.parametrize("n_folds", [1, 5])
def test_shops_that_validate_get_their_levels_too(n_folds):
    levels = dict(zip("abcdefghij", range(20, 201, 20), strict=True))
    X, y = shops(levels, range(100))
    model = regressor(n_folds=n_folds).fit(X, y, groups=X["shop"])
    assert forecast(model, levels, 103) == pytest.approx(list(levels.values()), rel=0.05)


def test_the_last_rows_count_for_the_level_unless_the_user_chose_them():
    X, y = shops({"a": 100}, range(400))
    y += 50 * (np.arange(400) >= 100) + 50 * (np.arange(400) >= 360)
    chosen = PredefinedSplit(np.where(np.arange(400) >= 360, 0, -1))
    for validation, expected in (("last", 200), (chosen, 150)):
        model = regressor(validation=validation).fit(X, y)
        assert forecast(model, "a", 403) == pytest.approx(expected, rel=0.05)


def test_a_shop_that_has_closed_stays_closed():
    days = np.arange(765)
    y = 100.0 * (days % 7 < 5) * (days < 730)
    model = regressor(max_epochs=20).fit(pd.DataFrame({"day": dates(days[:758])}), y[:758])
    assert np.abs(model.predict(pd.DataFrame({"day": dates(days[758:])}))).max() < 8


@pytest.mark.filterwarnings("ignore::skembed.InputWarning")
def test_series_beyond_max_categories_have_their_levels():
    levels = {f"s{i}": level for i, level in enumerate(np.random.default_rng(1).normal(0, 20, 600))}
    model = regressor(max_categories=100, max_epochs=3).fit(*shops(levels, range(0, 56, 7)))
    assert root_mean_squared_error(list(levels.values()), forecast(model, levels, 56)) < 1


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "absolute_error"])
def test_retraining_keeps_absent_series_and_continues_present_ones(loss):
    source = regressor(loss=loss).fit(*shops({"a": 10, "b": 600, "c": 1000}, range(200)))
    more = shops({"c": 1200, "new": 50}, range(200, 230))
    model = TabEmbedRegressor(pretrained=source, loss=loss, max_epochs=5, random_state=0).fit(*more)
    expected = [10, 600, 1200, 50]
    assert forecast(model, ["a", "b", "c", "new"], 233) == pytest.approx(expected, 0.05, 3)
    assert forecast(model, "c", 100) == pytest.approx(1000, rel=0.02)
    assert model.settings_["series"] == ["shop"]


@pytest.mark.slow
def test_series_without_new_rows_follow_a_rise_that_the_others_had():
    levels = {"a": 10, "b": 600, "c": 300, "d": 40, "e": 150}
    source = regressor().fit(*shops(levels, range(200)))
    more = shops({shop: levels[shop] + 20 for shop in "cde"}, range(200, 230))
    model = TabEmbedRegressor(pretrained=source, max_epochs=5, random_state=0).fit(*more)
    assert forecast(model, "abc", 233) == pytest.approx([30, 620, 320], abs=3)


def test_retraining_on_one_weekend_does_not_take_it_for_the_level():
    X, y = shops({"a": 100, "b": 300}, range(203))
    y *= np.where(X["day"].dt.day_of_week < 5, 1, 0.5)
    is_new = X["day"] >= dates([201])[0]
    source = regressor(max_epochs=20).fit(X[~is_new], y[~is_new])
    model = TabEmbedRegressor(pretrained=source, max_epochs=1, random_state=0)
    model.fit(X[is_new], y[is_new])
    assert forecast(model, "ab", 203) == pytest.approx([100, 300], rel=0.08)


def test_series_names_keys_that_cannot_be_guessed():
    # Each shop has three rows a day, and the two swap their levels near the end.
    X, y = shops({"a": 10, "b": 20}, np.arange(200).repeat(3))
    y = np.where(X["day"] >= dates([180])[0], 30 - y, y)
    model = regressor(series=["shop"]).fit(X, y)
    assert model.settings_["series"] == ["shop"]
    assert forecast(model, "ab", 203) == pytest.approx([20, 10], rel=0.05)
    assert_same(regressor(series=[0]).fit(X, y).predict(X), model.predict(X))


def test_series_none_allows_no_keys():
    X, y = shops({"a": 10, "b": 20}, range(100))
    assert regressor(max_epochs=0).fit(X, y).settings_["series"] == ["shop"]
    assert regressor(max_epochs=0, series=None).fit(X, y).settings_["series"] is None


@pytest.mark.parametrize(
    ("columns", "series", "message"),
    [
        (["shop", "day"], ["day"], "series names the time column 'day'"),
        (["shop", "day"], ["store"], "series.*'store'"),
        (["shop"], ["shop"], "needs a column of dates.*time="),
    ],
)
def test_a_wrong_series_is_refused(columns, series, message):
    X, y = shops({"a": 10, "b": 20}, range(20))
    with pytest.raises(ValueError, match=message):
        regressor(series=series).fit(X[columns], y)


@pytest.mark.slow
def test_what_happened_on_each_day_is_learned():
    rng = np.random.default_rng(0)
    effects, day = rng.normal(size=100), rng.integers(0, 100, 3000)
    X = pd.DataFrame({"day": dates(day)})
    model = regressor(max_epochs=20).fit(X, effects[day] + 0.3 * rng.normal(size=3000))
    assert root_mean_squared_error(effects[day], model.predict(X)) < 0.15


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skembed.InputWarning")
@settings(max_examples=8)
@given(
    shape=st.sampled_from([(3, 300), (20, 50), (200, 6), (400, 3)]),
    level=st.sampled_from([0, 1, 5]),
    drift=st.sampled_from([0, 1]),
    is_counter=st.booleans(),
    kept=st.sampled_from([1, 0.7]),
    has_classes=st.booleans(),
    seed=st.integers(0, 99),
)
def test_a_date_does_no_clear_harm(shape, level, drift, is_counter, kept, has_classes, seed):
    rng, (n_series, n_days) = np.random.default_rng(seed), shape
    series, day = np.indices(shape).reshape(2, -1)[:, rng.random(n_series * n_days) < kept]
    x = rng.normal(size=len(day))
    walks = rng.normal(size=shape).cumsum(axis=1) / np.sqrt(n_days)
    y = x + np.sin(2 * x) + 0.5 * rng.normal(size=len(x))
    y += level * rng.normal(size=n_series)[series] + drift * walks[series, day]
    key = series if is_counter else [f"s{i}" for i in series]
    X, y = pd.DataFrame({"key": key, "x": x, "day": dates(day)}), y > 0 if has_classes else y
    is_held = (day >= 0.8 * (n_days - 1)) | (rng.random(len(x)) < 0.2)

    def loss(table):
        model = (TabEmbedClassifier if has_classes else TabEmbedRegressor)(random_state=seed)
        model.fit(table[~is_held], y[~is_held])
        if has_classes:
            return log_loss(y[is_held], model.predict_proba(table[is_held]))
        return root_mean_squared_error(y[is_held], model.predict(table[is_held]))

    # The constant is for classes that are nearly certain, whose log loss is small and noisy.
    assert loss(X) < 1.1 * loss(X.drop(columns="day")) + 0.02


@pytest.mark.parametrize(("jump", "has_vectors"), [(0, False), (1, True)])
def test_days_get_vectors_only_if_the_target_jumps_between_them(jump, has_vectors):
    rng = np.random.default_rng(0)
    effects, day = jump * rng.normal(size=50), rng.integers(0, 50, 2000)
    y = day / 10 + effects[day] + rng.normal(size=2000)
    model = regressor(max_epochs=1).fit(pd.DataFrame({"day": dates(day)}), y)
    assert any("date.0." in name for name in fitted_state(model).folds[0].weights) == has_vectors
