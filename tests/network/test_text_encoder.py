"""The text_encoder parameter. Only the slow tests of a real model download anything."""

import os
import pickle
import sys
import threading
import types
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import WORDS, assert_same, job_titles, run_python, sentences, small, spelling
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
    ENCODED.update(text for text in texts if text not in _encoders._PROBES)
    return np.array([[text.count("A"), text.count("b")] for text in texts], float)


@pytest.fixture(autouse=True)
def empty_caches(monkeypatch):
    ENCODED.clear()
    monkeypatch.setattr(_encoders, "_cache", _encoders._Cache())
    _encoders._load.cache_clear()


@pytest.fixture
def library(monkeypatch):
    """A stand-in for sentence-transformers, which knows one model."""

    class SentenceTransformer:
        gain, max_seq_length, devices = 1, 256, []
        model_card_data = types.SimpleNamespace(base_model_revision="f00d")

        def __init__(self, name, device, trust_remote_code):
            assert trust_remote_code is False
            self.devices.append(device)
            if name != "tiny" or not self.gain:
                raise OSError("no such model")
            self.weights = np.ones(10**6)

        def float(self):
            return self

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
    assert ENCODED.total() == len(NOTES)


def test_a_function_whose_model_has_changed_does_not_get_the_old_vectors():
    sign = [1]
    encoder = FunctionTransformer(lambda texts: sign[0] * capitals(texts))
    regressor(encoder).fit(NOTES[:500], Y[:500])
    sign[0] = -1
    assert regressor(encoder).fit(NOTES[:500], Y[:500]).score(NOTES[500:], Y[500:]) > 0.9


def test_the_cache_keeps_its_limit_over_all_fits_and_holds_no_text(monkeypatch):
    monkeypatch.setattr(_encoders, "_CACHED_BYTES", 50 * (8 + _encoders._ENTRY_BYTES))
    for encoder in (capitals, lambda texts: -capitals(texts)):
        model = regressor(FunctionTransformer(encoder)).fit(NOTES[:500], Y[:500])
        assert model.score(NOTES[500:], Y[500:]) > 0.9
    assert [len(key) for key in _encoders._cache.vectors] == [16] * 50


def test_a_cached_row_does_not_wait_for_another_thread(library):
    model = regressor("tiny").fit(NOTES[:100], Y[:100])
    has_started, may_end, encode = threading.Event(), threading.Event(), library.encode

    def slowly(self, texts, **options):
        has_started.set()
        assert may_end.wait(20)
        return encode(self, texts, **options)

    library.encode = slowly
    with ThreadPoolExecutor(1) as other:
        bulk = other.submit(model.predict, NOTES[100:])
        has_started.wait(20)
        model.predict(NOTES[:1])
        may_end.set()
    assert len(bulk.result()) == 500


def test_a_model_runs_on_the_named_device_or_else_on_the_cpu(library, monkeypatch):
    monkeypatch.setattr(_encoders, "working_device", lambda name: name)
    encoder = _encoders.fit_text_encoder("tiny", ["a"], "cuda:1")
    monkeypatch.setattr(_encoders, "working_device", lambda name: "cpu")
    _encoders._load.cache_clear()
    pickle.loads(pickle.dumps(encoder)).encode(["b"])
    assert library.devices == ["cuda:1", "cpu"]


def test_the_code_in_a_model_s_folder_is_not_run(library, tmp_path):
    (tmp_path / "modules.json").write_text('[{"type": "my_module.Pooling"}]')
    with pytest.raises(ValueError, match="needs code of its own, which is never run"):
        regressor(tmp_path).fit(NOTES, Y)
    assert not library.devices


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
        _encoders._cache.vectors.clear()
        return pickle.loads(stored).predict(NOTES[:3])

    assert_same(predict(), model.predict(NOTES[:3]))
    for library.gain, library.max_seq_length in (1.01, 256), (1, 128):
        with pytest.raises(ValueError, match=r"'tiny' gives other vectors.*f00d.*256.*fit again"):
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
    _encoders._cache.vectors.clear()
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


@pytest.mark.slow
@pytest.mark.xdist_group("sentence model")
@pytest.mark.filterwarnings("ignore")
def test_a_real_model_computes_in_float32_and_keeps_its_folder(tmp_path, monkeypatch):
    library = pytest.importorskip("sentence_transformers")
    assert len(_encoders.fit_text_encoder(MODEL, [], "cpu").revision) == 40
    monkeypatch.chdir(tmp_path)
    library.SentenceTransformer(MODEL).bfloat16().save("all-MiniLM-L6-v2")
    encoder = _encoders.fit_text_encoder("all-MiniLM-L6-v2", [], "cpu")
    together = encoder.encode(["a short text", "a much longer text than the other " * 9])
    stored = pickle.dumps(encoder)
    _encoders._cache.vectors.clear()
    with torch.autocast("cpu"):
        assert_same(pickle.loads(stored).encode(["a short text"]), together[:1])
    # The hub has a model of this name, which must not stand in for the folder.
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(OSError, match=r"'./all-MiniLM-L6-v2' cannot be loaded"):
        pickle.loads(stored).encode(["a new text"])


@pytest.mark.slow
@pytest.mark.xdist_group("sentence model")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_server_may_fork_after_a_real_model_has_run():
    pytest.importorskip("sentence_transformers")
    code = """
import os, signal, sys, torch
from skembed.preprocessing.text._encoders import fit_text_encoder
torch.set_num_threads(2)
encoder = fit_text_encoder(sys.argv[1], [], "cpu")
encoder.encode([f"text number {i} " * 20 for i in range(40)])
if not os.fork():
    signal.alarm(30)
    encoder.encode([f"another text {i} " * 20 for i in range(40)])
    os._exit(0)
print(os.wait()[1])
"""
    assert run_python(code, MODEL).split()[-1] == "0"
