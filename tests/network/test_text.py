"""Columns that are also known by their spelling."""

import pickle
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, job_titles, small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

import skembed.dask
from skembed import TabEmbedPipeline, TabEmbedRegressor
from skembed._utils.records import to_record
from skembed.preprocessing.vocabulary._text import NgramEncoder, is_text

X, Y = job_titles()
UNSEEN = X.assign(title=X["title"] + " (part time)")
RNG = np.random.default_rng(0)
BRISK = {"max_epochs": 15, "learning_rate": 0.01}


def random_words(letters, length, n):
    return list(map("".join, RNG.choice(list(letters), (n, length))))


def chinese_titles():
    parts = (
        ["高级", "初级", "首席"],
        ["软件", "销售", "财务", "市场", "法务"],
        ["工程师", "经理", "顾问", "助理"],
    )
    return [a + b + c for a in parts[0] for b in parts[1] for c in parts[2]]


def phrases_of_few_letters():
    rng = np.random.default_rng(0)
    words = list(map("".join, rng.choice(list("aeioulnrstkm"), (300, 6))))
    return list(map(" ".join, rng.choice(words, (2000, 3))))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (X["title"].unique(), True),
        (chinese_titles(), True),
        (phrases_of_few_letters(), True),
        (X["title"].unique()[:30], False),
        ([f"customer_{i}" for i in range(500)], False),
        ([str(uuid.UUID(bytes=RNG.bytes(16))) for _ in range(500)], False),
        (random_words("abcdefghijklmnopqrstuvwxyz", 9, 500), False),
        (["user-" + word for word in random_words("abcdefghijklmnopqrstuvwxyz", 9, 500)], False),
        (random_words("ABCDEFGHIJKLMNOPQRSTUVWXYZ", 3, 300), False),
        (range(500), False),
        (random_words("ACGT", 12, 2000), False),
    ],
)
def test_what_auto_takes_for_text(values, expected):
    assert is_text(np.array(list(values), object), 1000) is expected


def test_describe_columns_shows_the_choice_and_the_output_keeps_its_names():
    auto, off = (small(text=text, max_epochs=0).fit(X, Y) for text in ("auto", None))
    assert auto.describe_columns()["text"].tolist() == [True, False]
    assert not off.describe_columns()["text"].any()
    assert auto.describe_columns()["role"].tolist() == ["categorical", "numerical"]
    assert auto.get_feature_names_out().tolist() == off.get_feature_names_out().tolist()


def test_spellings_are_tf_idf_on_its_leading_axes():
    titles = X["title"].unique().astype(object)
    encoder = NgramEncoder.fit(titles, 0)
    tf_idf = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), binary=True).fit(titles)
    assert_same(
        encoder.encode(UNSEEN["title"]),
        tf_idf.transform(UNSEEN["title"]) @ encoder.components.astype(float),
    )
    vectors, plain = encoder.encode(titles), tf_idf.transform(titles).toarray()
    assert_same(vectors @ vectors.T, plain @ plain.T, 2e-3)


@pytest.mark.parametrize("backbone", ["mlp", "linear", "transformer"])
def test_titles_that_were_never_seen_are_predicted(backbone):
    model = small(TabEmbedRegressor, backbone=backbone, **BRISK).fit(X, Y)
    assert model.score(UNSEEN, Y) > 0.85


@pytest.mark.parametrize("y", [Y, None], ids=["with y", "without y"])
def test_a_new_title_lands_near_those_that_it_resembles(y):
    pipe = small(config="piecewise").fit(X, y)
    known = pipe.category_embeddings("title")
    new = pipe.transform({"title": "Senior Police Officer IV", "age": 30})[0, :16]
    assert "Police Officer" in (known - new).pow(2).sum(axis=1).idxmin()


def test_a_script_without_spaces():
    titles = pd.DataFrame({"title": chinese_titles() * 4})
    y = titles["title"].str.contains("经理") * 1.0
    model = small(TabEmbedRegressor, validation=None, **BRISK).fit(titles, y)
    manager, other = model.predict([{"title": "区域经理"}, {"title": "区域顾问"}])
    assert manager > other + 0.2


@pytest.mark.parametrize("config", [None, "sinusoidal"])
def test_every_view_of_the_embedding_agrees(config):
    pipe = small(config=config).fit(X.assign(desk=["a", "b"] * 200)[["desk", "title", "age"]], Y)
    vectors = pipe.category_embeddings("title")
    rows = pd.DataFrame({"desk": "a", "title": [*vectors.index[:-1], None, "Chief Cook"], "age": 1})
    columns, slices = pipe.transform(rows), pipe.describe_columns()["output_slice"]
    assert_same(columns[:-1, slices["title"]], vectors)
    assert_same(columns[0, slices["desk"]], pipe.category_embeddings("desk").loc["a"])
    assert_same(pipe.transform_tokens(rows).reshape(len(rows), -1), columns)
    assert_same(pipe.module_(*pipe.to_tensors(rows)).detach(), columns)


@pytest.mark.slow
def test_pretrained_and_dask_spell_too():
    frame = dd.from_pandas(X, npartitions=3)
    source = skembed.dask.fit(small(), frame)
    model = TabEmbedRegressor(pretrained=source, random_state=0, max_epochs=30).fit(X, Y)
    assert model.score(UNSEEN, Y) > 0.8


@given(st.lists(st.text(max_size=8) | st.none() | st.integers(), min_size=1, max_size=20))
def test_any_column_can_be_named_as_text(cells):
    keys = np.array([cell for cell in cells if cell is not None], object)
    encoder = NgramEncoder.fit(keys, 0).with_rare_values(keys)
    assert np.isfinite(encoder.encode(cells)).all()
    assert encoder.rare_keys == [key for key in keys if isinstance(key, str)]


@pytest.mark.slow
def test_long_cells_are_cut_and_the_state_is_small():
    texts = np.array([" ".join(random_words("abcdefghijk", 5, 80)) for _ in range(1200)], object)
    encoder = NgramEncoder.fit(texts, 0).with_rare_values(texts)
    assert len(pickle.dumps(to_record(encoder))) < 2e6
    long = " ".join(texts[:30])
    whole, cut, shorter = encoder.encode([long, long[:10_000], long[:9000]])
    assert (whole == cut).all() and (whole != shorter).any()


def test_the_advice_about_identifiers_works():
    codes = pd.DataFrame({"sku": [f"{'AB'[i % 2]}{'XY'[i % 2]}-{i}" for i in range(300)]})
    y = np.arange(300) % 2 * 1.0
    with pytest.warns(UserWarning, match=r"identifier.*text=\['sku'\]"):
        small().fit(codes, y)
    model = small(TabEmbedRegressor, text=["sku"], **BRISK).fit(codes[:200], y[:200])
    assert model.score(codes[200:], y[200:]) > 0.9


def test_an_unknown_text_column_is_named():
    with pytest.raises(ValueError, match="text names the column 'job'"):
        TabEmbedPipeline(text=["job"]).fit(X)
