"""Text that looks like a number or a time keeps what it says, and a code keeps its identity."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import assert_same, small
from hypothesis import given
from hypothesis import strategies as st

from skembed import FeatureVocabulary, InputWarning, PowerZScore, TabEmbedRegressor
from skembed._utils.summaries import blurred, draw_sample

ignoring_advice = pytest.mark.filterwarnings("ignore::skembed.InputWarning")


def column(cells):
    return pd.DataFrame({"c": pd.Series(cells, dtype=object)})


def score(cells, effects, **params):
    """R² on the last fifth of the rows."""
    X, n = column(cells), len(cells) * 4 // 5
    y = effects + np.random.default_rng(1).normal(0, 0.05, len(cells))
    model = small(TabEmbedRegressor, max_epochs=8, **params).fit(X[:n], y[:n])
    return model.score(X[n:], y[n:])


def random_effects(names, n_each):
    codes = np.tile(np.arange(len(names)), n_each)
    return np.array(names, object)[codes], np.random.default_rng(0).normal(size=len(names))[codes]


@ignoring_advice
@pytest.mark.parametrize(
    "names",
    [
        ["unknown", *map(str, range(10_000, 24_000, 7))],
        [f"{major}.{minor}" for major in (2, 3) for minor in range(13)],
        [f"{i:03d}s" for i in range(1, 1000, 3)],
        [f"{i}s" for i in range(100, 1000, 3)],
    ],
    ids=["postcodes", "versions", "padded shops", "shops"],
)
def test_codes_that_look_like_numbers_keep_their_own_effects(names):
    assert score(*random_effects(names, max(5, 1000 // len(names)))) > 0.97


@ignoring_advice
@pytest.mark.parametrize("share", [0.15, 0.5, 0.85])
def test_a_number_and_a_word_after_it_both_count(share):
    rng = np.random.default_rng(0)
    sizes, is_turbo = rng.integers(10, 30, 1500) / 10, rng.random(1500) < share
    cells = [f"{size:.1f}{' Turbo' * int(own)}" for size, own in zip(sizes, is_turbo, strict=True)]
    assert score(cells, 2 * sizes + 2 * is_turbo) > 0.97


@pytest.mark.parametrize(
    "layout", ["AED {}", "PKR {}", "{} NGN", "Rp{}", "฿{}", "R {}", "KSh {}", "S/ {}"]
)
def test_any_currency_is_an_amount(layout):
    amounts = np.array([950, 2799, 224_999, 1_500_000])
    cells = [layout.format(f"{amount:,}") for amount in amounts]
    assert_same(
        PowerZScore().fit_transform(column(cells)), PowerZScore().fit_transform(amounts[:, None])
    )


def test_a_word_before_bare_digits_is_no_currency():
    pipe = small(max_epochs=0).fit(column([f"Lot {i}" for i in range(990, 1010)] * 4))
    assert pipe.describe_columns()["role"].item() == "categorical"


def test_a_credit_is_not_ten_million():
    y = [f"${1000 + i:,}.00" for i in range(59)]
    with pytest.raises(ValueError, match=r"'\$12.50CR' is not written like its other cells"):
        small(TabEmbedRegressor).fit(np.arange(60)[:, None], [*y, "$12.50CR"])
    rupees = PowerZScore(apply_power_transform=False).fit(column(["₹1 Cr", "₹50 lakh"]))
    assert rupees.mean_ == [7.5e6]


@pytest.mark.parametrize("layout", ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M"])
@pytest.mark.parametrize(("zone", "gap"), [(" UTC", None), (" GMT", "-"), ("", "-"), ("", "n/a")])
def test_times_with_a_zone_s_name_or_a_dash_are_times(layout, zone, gap):
    times = pd.Series(pd.date_range("2023-03-12", periods=200, freq="5h", tz=zone.strip() or None))
    is_gap = times.index % 50 == 0
    written = (times.dt.strftime(layout) + zone).astype(object).mask(is_gap, gap)
    found, expected = (
        small(max_epochs=0).fit_transform(own.to_frame("c"))
        for own in (written, times.mask(is_gap))
    )
    assert_same(found, expected)


def test_the_advice_on_minutes_and_seconds_works():
    X = column(["48:38", "75:10", "9:05"])
    with pytest.warns(InputWarning, match="may be durations") as caught:
        FeatureVocabulary().fit(X)
    advice = str(caught[0].message).partition("use ")[2].partition(". To keep")[0]
    durations = eval(advice, {"pd": pd, "column": X["c"]})
    assert durations.dt.total_seconds().tolist() == [2918, 4510, 545]


def test_tones_tell_words_apart():
    words = [start + end for start in "mbcl" for end in "aáàảãạ"]
    rng, effects = np.random.default_rng(0), np.random.default_rng(1).normal(size=len(words))
    picks = rng.integers(len(words), size=(1000, 5))
    texts = [" ".join(own) for own in np.array(words)[picks]]
    assert score(texts, effects[picks].sum(axis=1)) > 0.95


@ignoring_advice
def test_letter_case_counts_where_the_fit_has_shown_that_it_does():
    def token(fitted):
        return FeatureVocabulary().fit(column(fitted * 2)).transform(column(["xQ7"])).item()

    assert token(["Xq7", "aB3"]) == 1 and token(["Xq7", "aB3", "Ab3"]) == 0


@ignoring_advice
@pytest.mark.parametrize("n_rows", [40, 193, 200])
@pytest.mark.parametrize("scaler", ["robust", "rank"])
def test_no_number_that_occurs_once_is_stored_but_the_extremes(n_rows, scaler):
    def homes(seed):
        rng = np.random.default_rng(seed)
        cards = rng.integers(4 * 10**15, 5 * 10**15, n_rows) + seed * 10**15
        latitudes, longitudes = rng.uniform([[47], [-122]], [[48], [-121]], (2, n_rows)) + seed
        return pd.DataFrame({"card": cards, "lat": latitudes, "lon": longitudes})

    source, y = None, np.arange(n_rows) % 7 * 0.5
    for X in homes(0), homes(1):
        source = small(TabEmbedRegressor, scaler=scaler, pretrained=source).fit(X, y)
        stored, inner = pickle.dumps(source), np.sort(X.to_numpy(np.float64), axis=0)[1:-1]
        assert X["lat"].max().tobytes() in stored
        assert not [value for value in inner.flat if value.tobytes() in stored]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=30))
def test_rounding_rare_values_keeps_the_rows_the_extremes_and_all_that_recur(values):
    sample = draw_sample(np.array(values), None, 0)
    found = blurred(sample)
    kept = [*sample["values"][sample["weights"] > 1], *sample["values"][:1], *sample["values"][-1:]]
    assert np.isin(kept, found["values"]).all() and found["weights"].sum() == len(values)
    assert (found["values"][1:] > found["values"][:-1]).all()


@pytest.mark.parametrize("estimator", [FeatureVocabulary(), small(max_epochs=0)])
def test_many_columns_with_one_fault_give_one_warning(estimator):
    X = pd.DataFrame({f"q{j}": [str(i % 5 + j) for i in range(40)] for j in range(35)})
    with warnings.catch_warnings(record=True, action="always") as caught:
        estimator.fit(X.assign(day=["1 Dec", "2 Dec"] * 20))
    digits, dates = (str(own.message) for own in caught)
    assert all(f"'q{j}'" in digits for j in range(35)) and "'day'" in dates


@ignoring_advice
def test_half_of_an_emoji_is_read():
    X = column(["good \ud83d", "bad"] * 40)
    model = small(TabEmbedRegressor, text=["c"]).fit(X, [1.0, 0.0] * 40)
    assert_same(pickle.loads(pickle.dumps(model)).predict(X[:2]), [1, 0], 0.05)


def test_large_ids_with_gaps_give_the_same_answers_alone():
    codes = np.arange(90) % 5 - 1
    X = pd.DataFrame({"c": pd.Categorical.from_codes(codes, 2**60 + np.arange(4))})
    model = small(TabEmbedRegressor).fit(X, codes * 0.5)
    assert_same(model.predict(X[:4]), model.predict(X)[:4])


def test_a_run_end_encoded_column_is_read_as_a_plain_one():
    plain = pa.table({"c": ["a"] * 500 + ["b"] * 700, "x": [1.0] * 300 + [2.5] * 900})
    encoded = pa.table({name: pc.run_end_encode(plain[name]) for name in plain.column_names})
    assert_same(small().fit(encoded).transform(encoded), small().fit(plain).transform(plain))
