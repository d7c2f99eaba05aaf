"""The text_encoder parameter. Only the slow tests of a real model download anything."""

import pickle
import sys
import types
from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import WORDS, assert_same, job_titles, sentences, small, spelling
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer
from stored_models import FIXTURES, load

import skembed.dask
from skembed import InputWarning, TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor
from skembed.preprocessing.text import _encoders

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# Only an encoder can tell anything from these: capitals count, and no word recurs.
NOTES = pd.DataFrame(
    {"note": ["".join(w) for w in np.random.default_rng(0).choice(list("abAB"), (600, 30))]}
)
Y = NOTES["note"].str.count("A").to_numpy() * 1.0
ENCODED = Counter()


def capitals(texts):
    ENCODED.update(texts)
    return np.array([[text.count("A"), text.count("b")] for text in texts], float)


@pytest.fixture(autouse=True)
def empty_caches():
    ENCODED.clear()
    _encoders._caches.clear()
    _encoders._load.cache_clear()


@pytest.fixture
def library(monkeypatch):
    """A stand-in for sentence-transformers, which knows one model."""

    class SentenceTransformer:
        gain = 1

        def __init__(self, name, device, trust_remote_code):
            assert trust_remote_code is False and device == "cpu"
            if name != "tiny" or not self.gain:
                raise OSError("no such model")
            self.weights = np.ones(10**6)

        def encode(self, texts, show_progress_bar):
            return self.gain * np.c_[capitals(texts), spelling(texts)]

    module = types.SimpleNamespace(SentenceTransformer=SentenceTransformer)
    monkeypatch.setitem(sys.modules, "sentence_transformers", module)
    return SentenceTransformer


def regressor(encoder=None, **params):
    encoder = encoder or FunctionTransformer(capitals)
    return small(TabEmbedRegressor, text=["note"], text_encoder=encoder, **params)


def test_a_fit_learns_from_the_vectors_and_encodes_each_string_once(capsys):
    table = pd.concat([NOTES[:500], NOTES[:100], pd.DataFrame({"note": [None]})])
    model = regressor(verbose=True).fit(table, np.r_[Y[:500], Y[:100], 7])
    assert set(ENCODED) == set(NOTES["note"][:500]) and set(ENCODED.values()) == {1}
    assert "text_encoder" in capsys.readouterr().err
    assert model.score(NOTES[500:], Y[500:]) > 0.9
    assert_same(model.explain(NOTES[500:503]).sum(axis=1), model.predict(NOTES[500:503]), 1e-4)
    assert_same(pickle.loads(pickle.dumps(model)).predict(NOTES[-1:]), model.predict(NOTES)[-1:])


@pytest.mark.parametrize("encoder", ["tiny", FunctionTransformer(lambda texts: capitals(texts))])
def test_a_search_does_not_encode_its_strings_again(encoder, library):
    GridSearchCV(regressor(encoder, max_epochs=1), {"n_folds": [2, 3]}, cv=2).fit(NOTES, Y)
    # Each fit checks one string of the cache.
    assert sum(ENCODED[note] for note in NOTES["note"]) <= len(NOTES) + 4


def test_a_function_whose_model_has_changed_does_not_get_the_old_vectors():
    sign = [1]
    encoder = FunctionTransformer(lambda texts: sign[0] * capitals(texts))
    regressor(encoder).fit(NOTES[:500], Y[:500])
    sign[0] = -1
    assert regressor(encoder).fit(NOTES[:500], Y[:500]).score(NOTES[500:], Y[500:]) > 0.9


def test_serving_does_not_fill_the_memory(monkeypatch):
    monkeypatch.setattr(_encoders, "_CACHED_BYTES", 80)
    regressor().fit(NOTES[:100], Y[:100]).predict(NOTES)
    assert [len(cache) for cache in _encoders._caches.values()] == [100]


@pytest.mark.slow
def test_it_serves_a_fit_without_a_target_on_dask_and_then_retraining():
    source = small(text=["note"], text_encoder=FunctionTransformer(capitals), output="row")
    skembed.dask.fit(source, dd.from_pandas(NOTES[:300], npartitions=2))
    rows = source.transform(NOTES)
    nearest = np.square(rows[300:, None] - rows[:300]).sum(axis=2).argmin(axis=1)
    assert np.corrcoef(Y[nearest], Y[300:])[0, 1] > 0.7
    model = small(TabEmbedRegressor, pretrained=source, max_epochs=10).fit(NOTES[:500], Y[:500])
    assert model.score(NOTES[500:], Y[500:]) > 0.9


def test_a_sparse_transformer_is_fitted_on_a_copy():
    (table, y), encoder = sentences(300), TfidfVectorizer()
    assert regressor(encoder).fit(table, y).score(table, y) > 0.5
    assert not hasattr(encoder, "vocabulary_")


def test_a_pickle_names_its_model_and_says_what_is_wrong_with_it(library, monkeypatch):
    model = regressor("tiny").fit(NOTES, Y)
    stored = pickle.dumps(model)
    assert len(stored) < 2e6

    def predict():
        _encoders._load.cache_clear()
        return pickle.loads(stored).predict(NOTES[:3])

    assert_same(predict(), model.predict(NOTES[:3]))
    library.gain = 1.01
    with pytest.raises(ValueError, match=r"'tiny' gives other vectors.*fit again"):
        predict()
    library.gain = 0
    with pytest.raises(OSError, match=r"'tiny' cannot be loaded.*HF_HOME.*no such model"):
        predict()
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install skembed\[text\]"):
        predict()


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (HashingVectorizer(), "at most 32,768 numbers.*TruncatedSVD"),
        (FunctionTransformer(lambda texts: np.ones(len(texts))), "must give each string a vector"),
        (FunctionTransformer(lambda texts: capitals(texts) * np.nan), "NaN.*for the text '[abAB]"),
        (capitals, "'text_encoder' parameter"),
    ],
)
def test_a_bad_encoder_is_refused(encoder, message):
    with pytest.raises(ValueError, match=message):
        regressor(encoder).fit(NOTES, Y)


def test_an_encoder_without_a_text_column_is_warned_of():
    X, y = job_titles()
    with pytest.warns(InputWarning, match="text_encoder is not used.*text="):
        small(text_encoder=FunctionTransformer(spelling)).fit(X[["age"]], y)


def reviews(good, bad):
    things = ["food", "room", "film", "book", "staff", "phone"]
    words = [*good.split(), *bad.split()]
    texts = [f"The {thing} was {word}" for word in words for thing in things]
    return pd.DataFrame({"review": texts}), np.repeat([w in good for w in words], len(things))


@pytest.mark.slow
@pytest.mark.xdist_group("sentence model")
@pytest.mark.filterwarnings("ignore")
def test_a_real_model_knows_synonyms(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    library.SentenceTransformer(MODEL).save(str(tmp_path))
    X, y = reviews("excellent wonderful superb fantastic great", "terrible awful horrible poor bad")
    new, y_new = reviews("amazing brilliant lovely splendid", "atrocious lousy abysmal dreadful")
    model = TabEmbedClassifier(text_encoder=tmp_path, random_state=0).fit(X, y)
    assert model.score(new, y_new) >= 0.9
    _encoders._caches.clear()
    alone = pickle.loads(pickle.dumps(model)).predict_proba(new[-1:])
    assert_same(alone, model.predict_proba(new)[-1:])


@pytest.mark.slow
@pytest.mark.xdist_group("sentence model")
@pytest.mark.filterwarnings("ignore")
def test_a_real_model_searches_by_meaning():
    pytest.importorskip("sentence_transformers")
    jobs = pd.DataFrame({"title": [*job_titles()[0]["title"].unique(), "Attorney", "Doctor"]})
    pipe = TabEmbedPipeline(text_encoder=MODEL, output="row", random_state=0).fit(jobs)
    found = pipe.transform(jobs) @ pipe.transform([{"title": "lawyer"}, {"title": "physician"}]).T
    assert jobs["title"][found.argmax(axis=0)].tolist() == ["Attorney", "Doctor"]


@pytest.mark.slow
@pytest.mark.xdist_group("sentence model")
@pytest.mark.filterwarnings("ignore")
def test_a_stored_model_with_a_real_encoder_gives_its_answers():
    pytest.importorskip("sentence_transformers")
    stored = FIXTURES / "sentence_model" / "format_4.joblib"
    predicted = load(stored).predict(sentences(12, WORDS[:14], seed=1)[0])
    assert_same(predicted, np.load(stored.with_suffix(".npy")), 1e-4)
