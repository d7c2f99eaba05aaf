"""Columns that are also read by their words."""

import pickle
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import CODES, LEARNERS, assert_same, broken_batches, job_titles, sentences, small
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import skembed.dask
from skembed import TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor
from skembed._estimator import fitted_state
from skembed.preprocessing.text._detection import is_text

X, Y = job_titles()
UNSEEN = X.assign(title=X["title"] + " (part time)")
RNG = np.random.default_rng(0)
EMOJI = [chr(0x1F600 + i) for i in range(60)]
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
        (sentences(500, CODES, "、")[0]["note"], True),
        (sentences(500, EMOJI, "")[0]["note"], True),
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


@pytest.mark.parametrize("backbone", ["mlp", "linear", "transformer"])
def test_titles_that_were_never_seen_are_predicted(backbone):
    model = small(TabEmbedRegressor, backbone=backbone, **BRISK).fit(X, Y)
    assert model.score(UNSEEN, Y) > 0.85


@pytest.mark.parametrize("y", [Y, None], ids=["with y", "without y"])
def test_a_new_title_lands_near_those_that_it_resembles(y):
    pipe = small().fit(X, y)
    known = pipe.category_embeddings("title")
    new = pipe.transform({"title": "Senior Police Officer IV", "age": 30})[0, :8]
    assert "Police Officer" in (known - new).pow(2).sum(axis=1).idxmin()
    titles = X["title"].str.rpartition(" ")[0].unique()
    new = pipe.transform(pd.DataFrame({"title": titles + " IV", "age": 30}))[:, None, :8]
    nearest = known.index[np.square(new - known.to_numpy()).sum(axis=2).argmin(axis=1)]
    # By chance it would be one in 80.
    assert np.mean(list(map(str.startswith, nearest, titles))) > 0.6


def test_a_script_without_spaces():
    titles = pd.DataFrame({"title": chinese_titles() * 4})
    y = titles["title"].str.contains("经理") * 1.0
    model = small(TabEmbedRegressor, validation=None, **BRISK).fit(titles, y)
    manager, other = model.predict([{"title": "区域经理"}, {"title": "区域顾问"}])
    assert manager > other + 0.2


@pytest.mark.parametrize("config", [None, "sinusoidal"])
@broken_batches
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
def test_a_source_without_a_target_gains_text_scores():
    frame = dd.from_pandas(X, npartitions=3)
    source = skembed.dask.fit(small(), frame)
    model = TabEmbedRegressor(pretrained=source, random_state=0, max_epochs=30).fit(X, Y)
    assert model.score(UNSEEN, Y) > 0.8 and fitted_state(model).spec.text_scores


@settings(max_examples=15)
@given(st.lists(st.text(max_size=8) | st.none() | st.integers(), min_size=2, max_size=20))
@pytest.mark.filterwarnings("ignore::skembed.InputWarning")
def test_any_column_can_be_named_as_text(cells):
    table = pd.DataFrame({"t": pd.Series(cells, dtype=object), "x": range(len(cells))})
    pipe = small(text=["t"], max_epochs=1, task="regression")
    assert np.isfinite(pipe.fit_transform(table, table["x"] % 3)).all()


def held_out_score(model, table, y):
    n = len(y) * 4 // 5
    return model.fit(table[:n], y[:n]).score(table[n:], y[n:])


@pytest.mark.parametrize("ending", [", thanks", pytest.param("!?", marks=pytest.mark.slow)])
def test_the_effects_of_words_add_up_under_any_punctuation(ending):
    table, y = sentences(2000)
    table["note"] += np.where(RNG.random(2000) < 0.3, ending, "")
    assert held_out_score(small(TabEmbedRegressor, max_epochs=10), table, y) > 0.99


@pytest.mark.parametrize(
    ("words", "separator"),
    [(CODES, "、"), (CODES, "\uff0c"), (EMOJI, ""), ([chr(0x4E00 + 7 * i) for i in range(99)], "")],
    ids=["codes", "codes and commas", "emoji", "Chinese"],
)
def test_words_of_any_script(words, separator):
    table, y = sentences(1500, words, separator, lengths=(2, 5))
    assert held_out_score(small(TabEmbedRegressor), table, y) > 0.9


@pytest.mark.slow
def test_one_word_among_1800_decides():
    rng, words = np.random.default_rng(0), random_words("abcdefghijklmnop", 6, 2000)
    y = rng.random(400) < 0.5
    texts = [" ".join([*rng.choice(words, 1799), "splendid" if good else "awful"]) for good in y]
    assert held_out_score(small(TabEmbedClassifier), pd.DataFrame({"t": texts}), y) > 0.95


@pytest.mark.parametrize("output", ["columns", "row"])
@pytest.mark.parametrize(
    "params", [{}, {"n_folds": 1, "validation": None}], ids=["folds", "no held-out rows"]
)
def test_both_outputs_carry_the_words(output, params):
    model = make_pipeline(small(output=output, max_epochs=4, **params), Ridge())
    assert held_out_score(model, *sentences(1500)) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [12, 80])
def test_a_word_names_one_of_many_classes(n_classes):
    table, y = sentences(4000, lengths=(3, 3))[0], np.arange(4000) % n_classes
    table["note"] += " " + np.array(CODES, object)[y]
    assert held_out_score(small(TabEmbedClassifier, max_epochs=8), table, y) > 0.95


def test_words_are_found_beside_a_column_that_explains_nearly_all():
    (table, effects), x = sentences(1500), np.random.default_rng(1).normal(size=1500)
    model = small(TabEmbedRegressor, max_epochs=10).fit(table.assign(x=x), 30 * x + effects)
    new, effects = sentences(300, seed=1)
    assert np.corrcoef(model.predict(new.assign(x=0.0)), effects)[0, 1] > 0.8


def test_a_useless_text_changes_no_answer_and_leaves_no_terms():
    table = sentences(400)[0].assign(age=X["age"])
    model = small(TabEmbedRegressor).fit(table, X["age"] + RNG.normal(size=400))
    assert model.settings_["text"] is None and model.describe_columns()["text"]["note"]
    assert np.ptp(model.predict(sentences(20, seed=1)[0].assign(age=30))) == 0
    assert not fitted_state(model).spec.categories.texts[0].features.terms.hashes.size
    assert small().fit(X, Y).settings_["text"] == ["title"]


@pytest.mark.parametrize("output", ["columns", "row"])
def test_random_texts_do_not_give_away_a_noise_target(output, monkeypatch):
    # Even if the column is used, as it is when chance confirms it.
    monkeypatch.setattr("skembed._stages.scores.choose", lambda *_: 1)
    y = np.random.default_rng(1).normal(size=1000)
    pipe, table = small(output=output, max_epochs=5), sentences(1000)[0]
    assert cross_val_score(Ridge(), pipe.fit_transform(table, y), y).mean() < 0.02
    assert fitted_state(pipe).spec.text_scores.scores[0].weights.any()


def test_the_network_trains_on_scores_as_good_as_a_new_texts():
    table, y = sentences(1000, random_words("abcdefgh", 6, 500))
    y = y + RNG.normal(0, 2, 1000)
    history = small(TabEmbedRegressor, max_epochs=3).fit(table, y).history_[-1]
    assert history["train_loss"] > 0.8 * history["validation_loss"]


def test_a_frequent_text_is_not_counted_by_both_its_words_and_its_own_vector():
    table, effects = sentences(300, lengths=(3, 3))
    y = effects + np.random.default_rng(1).normal(0, 1.5, 300)
    model = small(TabEmbedRegressor, max_epochs=15).fit(
        pd.concat([table] * 20), np.tile(y, 20) + RNG.normal(0, 0.1, 6000)
    )
    assert model.score(table, y) > 0.985


def test_a_text_column_may_be_empty_in_a_fit_or_in_a_further_one():
    empty = X.assign(title=None)
    source = small(TabEmbedRegressor, text=["title"]).fit(empty, Y)
    filled = small(TabEmbedRegressor, pretrained=source, max_epochs=8).fit(X, Y)
    emptied = small(TabEmbedRegressor, pretrained=filled).fit(empty, Y)
    assert filled.score(UNSEEN, Y) > 0.8 and emptied.score(UNSEEN, Y) > 0.7


def test_new_text_that_looks_like_code_gives_no_warning():
    tags = sentences(300, CODES[:20], ", ", lengths=(2, 3))
    for table, y in (sentences(300), tags):
        small().fit(table, y).transform({"note": f"Node.js, {CODES[0]}"})


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("min_frequency", [2, 0.02])
@pytest.mark.filterwarnings("ignore::skembed.InputWarning")
def test_nothing_rare_is_stored(learner, min_frequency):
    table, y = sentences(300)
    # Each secret is in one row, or in five.
    n = 1 if min_frequency == 2 else 5
    secrets = pd.Series([f"secret{i // n}x" for i in range(300)])
    table = table.assign(
        note=table["note"] + " " + secrets + " " + secrets,
        mail=secrets + "@example.org",
        joined=sentences(300, CODES[:20], ";", (2, 3))[0]["note"] + (";" + secrets) * 2,
        tags=[["common", secret, secret] for secret in secrets],
        size=pd.Series(range(300)).astype(str).mask(secrets.index < n, secrets),
        price=secrets.index.map("{} kg".format).where(secrets.index > 99, secrets),
    )
    model = small(learner, min_frequency=min_frequency).fit(table, y > 0)
    assert b"secret" not in pickle.dumps(model)
    terms = fitted_state(model).spec.categories.texts[0].features.terms
    words = terms.alphabet.hashes([secrets[0], table["note"][0].split()[0]]).terms[:2]
    assert (terms.positions(words) >= 0).tolist() == [False, True]


def test_a_rare_series_is_not_stored():
    days = pd.date_range("2020", periods=40)
    table = pd.DataFrame({"day": [*days, *days, days[0]], "shop": [*"a" * 40, *"b" * 40, "secret"]})
    y = np.r_[np.arange(40), 100 - np.arange(40), 0.5]
    model = small(TabEmbedRegressor, series=["shop"]).fit(table, y)
    assert model.settings_["series"] == ["shop"] and b"secret" not in pickle.dumps(model)


@pytest.mark.slow
@pytest.mark.parametrize("n_new", [60, 1500])
def test_retraining_keeps_the_words_that_the_new_rows_lack_and_learns_new_ones(n_new):
    table, y = sentences(2000, CODES[:100])
    source = small(TabEmbedRegressor, max_epochs=10).fit(table, y)
    model = small(TabEmbedRegressor, pretrained=source, max_epochs=10)
    model.fit(*sentences(n_new, CODES[:120], seed=1, first=50))
    assert model.score(*sentences(300, CODES[:50], seed=2)) > 0.85
    assert n_new < 100 or model.score(*sentences(300, CODES[:120], seed=2, first=100)) > 0.85


@pytest.mark.slow
def test_retraining_on_the_same_rows_does_not_trust_remembered_texts():
    words = random_words("abcdefgh", 6, 500)
    table, y = sentences(1000, words)
    y = y + RNG.normal(0, 2, 1000)
    source = small(TabEmbedRegressor, max_epochs=5).fit(table, y)
    history = small(TabEmbedRegressor, pretrained=source).fit(table, y).history_[-1]
    assert history["train_loss"] > 0.75 * history["validation_loss"]


@pytest.mark.slow
def test_dask_learns_the_words():
    table, y = sentences(2000)
    frame = dd.from_pandas(table.assign(y=y), npartitions=3)
    vectors = skembed.dask.fit_transform(small(), frame[["note"]], frame["y"]).compute()
    assert cross_val_score(Ridge(), vectors, y).mean() > 0.9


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
