import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from skembed import FeatureVocabulary

WORDS = ["b", "a", None, "b", "c"] * 10
HOLDERS = {
    "object": lambda w: pd.DataFrame({"w": pd.Series(w, dtype=object)}),
    "string": lambda w: pd.DataFrame({"w": pd.Series(w, dtype="string")}),
    "arrow string": lambda w: pd.DataFrame({"w": pd.Series(w, dtype=pd.ArrowDtype(pa.string()))}),
    "category": lambda w: pd.DataFrame({"w": pd.Categorical(w, ["unused", "c", "b", "a"])}),
    "polars": lambda w: pl.DataFrame({"w": w}),
    "polars enum": lambda w: pl.DataFrame({"w": pl.Series(w, dtype=pl.Enum(["c", "x", "b", "a"]))}),
    "arrow": lambda w: pa.table({"w": w}),
    "arrow dictionary": lambda w: pa.table({"w": pa.array(w).dictionary_encode()}),
}


def tokens(values, later=None, **params):
    def frame(cells):
        return pd.DataFrame({"w": pd.Series(cells, dtype=object)})

    vocabulary = FeatureVocabulary(**params).fit(frame(values))
    return vocabulary.transform(frame(values if later is None else later))[:, 0].tolist()


@pytest.mark.parametrize("holder", HOLDERS)
def test_words_give_equal_tokens_whatever_holds_them(holder):
    vocabulary = FeatureVocabulary().fit(HOLDERS[holder](WORDS))
    for other in HOLDERS.values():
        assert vocabulary.transform(other(WORDS))[:, 0].tolist() == [1, 2, 0, 1, 3] * 10
        assert vocabulary.transform(other(WORDS[:5]))[:, 0].tolist() == [1, 2, 0, 1, 3]


@pytest.mark.parametrize("repeats", [1, 20])
def test_missing_cells_and_words_for_them(repeats):
    cells = [None, np.nan, pd.NA, pd.NaT, "nan", "[UNK]", "[num]"]
    assert tokens(cells * repeats) == [0, 0, 0, 0, 1, 2, 3] * repeats


def test_mixed_types_and_scripts():
    assert tokens(["é", 7, "e", "東京", 2.5, "x", b"y", 7.0]) == [1, 2, 3, 4, 5, 6, 7, 2]


def test_ids_as_integers_then_floats():
    vocabulary = FeatureVocabulary(categorical=["id"]).fit(pd.DataFrame({"id": [7, 8]}))
    assert vocabulary.transform(pd.DataFrame({"id": [8.0, np.nan, 7.0]})).tolist() == [
        [2],
        [0],
        [1],
    ]


def test_large_ids_with_gaps_stay_apart():
    frame = pl.DataFrame({"id": [2**60, None, 2**60 + 1]})
    assert FeatureVocabulary(categorical=["id"]).fit_transform(frame).tolist() == [[1], [0], [2]]


def test_dates_and_intervals_as_categories():
    assert tokens([dt.date(2020, 1, 2)], [pd.Timestamp("2020-01-02")], categorical=[0]) == [1]
    cut = pd.DataFrame({"w": pd.cut([1, 9, 2], [0, 5, 10])})
    assert FeatureVocabulary().fit_transform(cut).tolist() == [[1], [2], [1]]


@pytest.mark.parametrize(
    "params", [{"min_frequency": 2}, {"min_frequency": 0.25}, {"max_categories": 2}]
)
def test_rare_categories(params):
    assert tokens(list("abbcdddd"), **params) == [0, 1, 1, 0, 2, 2, 2, 2]


def test_vocabulary_frame_and_inverse(make_frame):
    frame = make_frame({"a": ["x", "y_z"], "n": [1.0, None], "a_y": ["z", "x"]})
    vocabulary = FeatureVocabulary().fit(frame)
    assert vocabulary.vocabulary_.to_numpy().tolist() == [
        ["a", "[UNK]", 0], ["n", "[UNK]", 1], ["a_y", "[UNK]", 2], ["a", "x", 3],
        ["a", "y_z", 4], ["n", "[num]", 5], ["a_y", "z", 6], ["a_y", "x", 7],
    ]  # fmt: skip
    cells = vocabulary.inverse_transform(vocabulary.transform(frame))
    assert cells[0].tolist() == ["x", "[num]", "z"] and pd.isna(cells[1, 1])
    with pytest.raises(ValueError, match="6 is not a token of column 'a'"):
        vocabulary.inverse_transform([[6, 5, 6]])


def test_roles():
    assert tokens([True, False, None]) == [1, 2, 0]
    assert tokens([1, 2.5, None]) == [1, 1, 0]
    assert tokens(["2020-01-01", "2020-01-02 10:00", None]) == [1, 1, 0]
    assert tokens(["12", "?", "7"], missing_values=["?"]) == [1, 0, 1]
    assert tokens(["12", "7"], numerical=["w"]) == [1, 1]
    assert tokens(["25/03/2022", "26/03/2022", None], time=["w"]) == [1, 1, 0]
    assert tokens([None, None], ["new", 3]) == [0, 0]
    with pytest.warns(UserWarning, match="looks like numbers"):
        assert tokens(["2019", "2020"]) == [1, 2]
    with pytest.raises(ValueError, match="both numerical and categorical"):
        tokens([1], numerical=[0], categorical=["w"])
    with pytest.raises(ValueError, match="categorical names the column 'v'"):
        tokens([1], categorical=["v"])


def test_a_suspect_batch_warns():
    with pytest.warns(UserWarning, match="Column 'w' .* such as 'Paris'"):
        assert tokens(["Oslo", "Rome"] * 5, ["Paris"] * 5)[0] == 0


def test_expected_novelty_is_quiet():
    assert tokens(["Oslo", "Rome"] * 5, ["Paris"]) == [0]
    assert tokens([f"id{i}" for i in range(50)], [f"new{i}" for i in range(50)]) == [0] * 50


def test_spaces_and_unicode_form_never_tell_categories_apart():
    assert tokens(["caf\u00e9", "cafe\u0301", " caf\u00e9\u00a0"] * 2) == [1] * 6
    assert tokens(["Oslo", "Rome"], ["Oslo ", "\uff32ome"]) == [1, 2]
    assert tokens(["Oslo", " ", ""]) == [1, 0, 0]


def test_letter_case_does_only_where_several_spellings_recur():
    assert tokens(["Oslo", "Rome"] * 2, ["OSLO", "rome "]) == [1, 2]
    assert tokens(["oslo", "Oslo", "Oslo", "OSLO"], min_frequency=4) == [1] * 4
    assert tokens(["m", "M"] * 2, ["M ", "m"]) == [2, 1]
    with pytest.warns(UserWarning, match="both 'Oslo' and 'OSLO' more than once"):
        assert tokens(["Oslo", "OSLO"] * 2) == [1, 2] * 2
    with pytest.warns(UserWarning, match="such as 'ab'.* may be the fitted"):
        assert tokens(["aB", "Ab"] * 5, ["ab"]) == [0]


def test_a_code_that_lost_its_zeros_is_found_if_only_one_fits():
    assert tokens(["007", "A12"] * 5, [7], categorical=["w"]) == [1]
    for fitted, later in ((["007", "07"], 7), (["007", "A12"], "7")):
        with pytest.warns(UserWarning, match="may be the fitted '0"):
            assert tokens(fitted * 5, [later], categorical=["w"]) == [0]


@pytest.mark.parametrize("min_frequency", [1, 2, 3, 0.0006])
def test_only_rows_unlike_the_training_rows_warn_of_unseen_categories(min_frequency):
    codes = np.random.default_rng(0).integers(0, 2500, 10_000)
    X = pd.DataFrame({"shop": [f"shop {code}" for code in codes]})
    vocabulary = FeatureVocabulary(min_frequency=min_frequency).fit(X[:5000])
    assert (vocabulary.transform(X[5000:]) == 0).mean() > 0.1
    with pytest.warns(UserWarning, match="'shop' holds categories unseen at fit in 100%"):
        vocabulary.transform("new " + X[5000:])
