"""A batch that differs from the training rows gives one warning, and chance alone gives none."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import stored_models
from helpers import LEARNERS, assert_same, fit, mixed_table, output, sentences, small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.inspection import partial_dependence

from skembed import InputWarning, TabEmbedRegressor


def table(n, seed):
    (X, y), rng = mixed_table(n, seed), np.random.default_rng(seed)
    return X.assign(
        area=rng.lognormal(7.5, 0.4, n),
        gain=rng.lognormal(8, 1, n) * (rng.random(n) < 0.1),
        year=rng.integers(2020, 2024, n),
        shop=[f"s{i}" for i in rng.zipf(1.3, n)],
        remark=np.where(rng.random(n) < 0.6, "", "ok"),
        note=sentences(n)[0]["note"] + f" {seed}",
    ), y


X, Y = table(600, 0)
NEW = table(3000, 1)[0]


@cache
def model(learner=TabEmbedRegressor):
    return fit(small(learner, n_folds=2), X, Y)


def messages(batch, learner=TabEmbedRegressor):
    estimator = model(learner)
    with warnings.catch_warnings(record=True, action="always") as caught:
        output(estimator, batch)
    assert all(own.category is InputWarning for own in caught)
    return [str(own.message) for own in caught]


@given(st.integers(0, 1000), st.sampled_from([1, 2, 3, 5, 10, 30, 200, 2000]))
def test_clean_batches_of_any_size_are_not_reported(start, n_rows):
    assert not messages(NEW[start : start + n_rows])


@pytest.mark.parametrize("n_rows", [200, 3000])
@pytest.mark.parametrize(
    ("column", "change", "report"),
    [
        ("area", lambda x: x / 10.76, r"far outside its range of \d"),
        ("area", lambda x: x * 100, r"far outside.* in 100% of the rows \(0% at fit\)"),
        ("gain", lambda x: x * 100, "far outside"),
        ("income", lambda x: x * np.nan, r"missing in 100% of the rows \(7% at fit\)"),
        ("when", lambda x: x.where(x.isna()), r"missing in 100% of the rows \(0% at fit\)"),
        ("city", lambda x: None, "missing in 100%"),
        ("note", lambda x: " ", "missing in 100%"),
        ("city", lambda x: x.str[:2], r"unseen at fit in [89]\d% of the rows \(0% expected\)"),
    ],
)
def test_a_broken_column_is_reported(column, change, report, n_rows):
    batch = NEW[:n_rows].assign(**{column: change(NEW[column][:n_rows])})
    with pytest.warns(InputWarning, match=f"^Column '{column}'.*{report}") as caught:
        model().predict(batch)
    assert len(caught) == 1 and str(caught[0].message).count("Column") == 1


@pytest.mark.parametrize("learner", LEARNERS)
def test_one_warning_names_every_column(learner):
    [message] = messages(NEW[:50].assign(age=None, city="Kyiv", area=1e6), learner)
    assert all(f"Column {name!r}" in message for name in ("age", "city", "area"))


def test_later_dates_and_single_faults_are_not_reported():
    assert not messages(NEW.assign(when=NEW["when"] + pd.Timedelta(days=2000), year=2025))
    for name in X:
        assert not messages(NEW.iloc[0].to_dict() | {name: None})
    assert not messages(NEW.iloc[0].to_dict() | {"city": "Kyiv", "area": 1e6})


@pytest.mark.parametrize("gap", [None, np.nan, ""])
def test_a_request_of_nothing_but_gaps_is_reported(gap):
    [message] = messages(dict.fromkeys(X, gap))
    assert message.startswith("Every cell is missing")


def test_partial_dependence_on_a_rare_category_is_not_reported():
    rare = X["shop"].value_counts().index[-1]
    batch = pd.concat([X[X["shop"] == "s1"][:100], X[X["shop"] == rare]])
    found = partial_dependence(model(), batch, ["shop"], categorical_features=["shop"])
    assert found["average"].shape == (1, 2) and messages(batch.assign(shop=rare))


def test_describe_columns_gives_the_shares_of_any_table():
    batch = NEW[:4].assign(city=["Oslo", "Kyiv", None, "Kyiv"], area=[np.nan, 1e6, 2000, 2000])
    described = model().describe_columns(batch)
    shares = described.filter(like="batch_").loc[["city", "area", "when"]]
    assert list(shares) == ["batch_missing_share", "batch_unseen_share", "batch_out_of_range_share"]
    assert_same(shares, [[0.25, 0.5, np.nan], [0.25, np.nan, 0.25], [0, np.nan, np.nan]])
    assert_same(described["importance"], model().feature_importances_)
    assert described.drop(columns=list(shares)).equals(model().describe_columns())


@pytest.mark.parametrize("release", ["format_1", "format_2", "format_3", "format_4"])
def test_stored_models_check_a_batch(release):
    stored = stored_models.load(stored_models.FIXTURES / release / "regressor.joblib")
    batch = mixed_table(200, seed=3)[0]
    stored.predict(batch)
    with pytest.warns(InputWarning, match="'age' lies far outside"):
        stored.predict(batch := batch.assign(age=batch["age"] * 12))
    described = stored.describe_columns(batch)
    assert described.loc["age", "batch_out_of_range_share"] == 1
    assert described["importance"].notna().all() == hasattr(stored, "feature_importances_")
