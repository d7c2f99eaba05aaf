"""The terms of a text and their ridge regressions, against plain Python and scikit-learn."""

import re
from collections import Counter

import numpy as np
import pytest
from helpers import assert_same, job_titles
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Ridge

from skembed._utils import ridge as sparse_ridge
from skembed._utils.ridge import Design
from skembed.preprocessing.text import _terms
from skembed.preprocessing.text._features import TextFeatures, principal_components
from skembed.preprocessing.text._terms import Alphabet, Terms

TITLES = job_titles()[0]["title"].unique().tolist()


def plain_terms(text):
    words = re.findall(r"[a-z0-9]+|\S", text.lower())
    # Two words count as one if they have the same trigrams.
    grams = [tuple(sorted(f" {w} "[i : i + 3] for i in range(len(w)))) for w in words]
    pairs = zip([None, *grams], grams, strict=False)
    return [*(("word", w) for w in grams), *(("pair", p) for p in pairs), *sum(grams, ())]


def terms_of(texts, min_rows=1):
    return Terms.none().extended(texts, np.ones(len(texts), np.int64), min_rows)


def hashes(*texts):
    alphabet = Alphabet.of(map(ord, "".join(texts)))
    return [sorted(alphabet.hashes([text]).terms) for text in texts]


@given(st.lists(st.text("abAB1 ,!\n", max_size=12), min_size=1, max_size=6), st.integers(1, 2))
def test_tf_idf_is_that_of_words_pairs_and_trigrams(texts, min_rows):
    # Every character is frequent enough to be read.
    texts = [*texts, "a b 1 , !", "!,1 b a"]
    counts = [Counter(plain_terms(text)) for text in texts]
    n_texts = Counter(term for own in counts for term in own)
    idf = {
        term: (1 + np.log(len(texts) / n)) * (0.5 if isinstance(term, str) else 1)
        for term, n in n_texts.items()
        if n >= min_rows
    }
    n_words = np.array([len(re.findall(r"[a-z0-9]+|\S", text.lower())) for text in texts])
    plain = np.array([[own[term] * x for term, x in idf.items()] for own in counts])
    plain /= np.sqrt(n_words + 0.5)[:, None]
    found, lengths = terms_of(texts, min_rows).tf_idf(texts)
    assert found.shape == plain.shape
    assert_same((found @ found.T).toarray(), plain @ plain.T, 1e-4)
    assert_same(lengths, np.log((n_words + 1) / 2))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Café CRÈME", "cafe\u0301\u00a0 cre\u0300me"),
        ("\uff21\uff22\uff23\uff11", "abc1"),
        ("ΟΔΟΣ жизнь", "οδος ЖИЗНЬ"),
        ("好评👍\ufe0f!", "好 评 👍 !"),
    ],
)
def test_case_unicode_form_width_and_spaces_do_not_matter(one, other):
    first, second = hashes(one, other)
    assert first == second


@pytest.mark.parametrize(
    ("one", "other"), [("not good", "good not"), ("한국", "한 국"), ("कि", "क")]
)
def test_order_and_letters_do(one, other):
    first, second = hashes(one, other)
    assert first != second


def test_blocks_do_not_show(monkeypatch):
    whole = terms_of(TITLES, 2)
    expected = whole.tf_idf(TITLES)[0]
    monkeypatch.setattr(_terms, "_BLOCK_CHARACTERS", 50)
    assert set(terms_of(TITLES, 2).hashes) == set(whole.hashes)
    assert (whole.tf_idf(TITLES)[0] != expected).nnz == 0


def test_at_the_limit_absent_terms_make_way_but_the_commonest_keep_their_places(monkeypatch):
    monkeypatch.setattr(_terms, "MAX_TERMS", 60)
    monkeypatch.setattr(_terms, "N_COMMON_TERMS", 10)
    old = terms_of(TITLES)
    new = old.extended(["zebra"], np.array([2]), 2)
    assert len(new.hashes) == 60 and (new.hashes[:10] == old.hashes[:10]).all()
    assert (new.positions(new.alphabet.hashes(["zebra"]).terms) >= 0).all()


def test_components_keep_the_inner_products_of_few_texts():
    features = TextFeatures.fit(TITLES, np.ones(len(TITLES), np.int64), 1, None, False)
    vectors = principal_components(features, TITLES, 128, 0, has_target=False).encode(TITLES)
    plain = features.design(TITLES).sparse.toarray()
    assert np.square(plain).sum(axis=1).mean() == pytest.approx(1, rel=1e-3)
    assert_same(vectors @ vectors.T, plain @ plain.T, 2e-3)


def test_the_ridge_path_reaches_scikit_learns_solution(monkeypatch):
    monkeypatch.setattr(sparse_ridge, "_BLOCK_COLUMNS", 2)
    rng = np.random.default_rng(0)
    X, y, weights = (rng.random((50, n), np.float32) for n in (6, 3, 3))
    path = sparse_ridge.ridge_path(Design(X[:, :2], sparse.csr_array(X[:, 2:])), y, weights, 0)
    *_, (slopes, _, predictions) = (next(path) for _ in range(4))
    for i in range(3):
        expected = Ridge(alpha=1 / 16).fit(X, y[:, i], weights[:, i])
        assert_same(slopes[:, i], expected.coef_, 1e-3)
        assert_same(
            predictions[:, i], expected.predict(X) - np.average(y[:, i], 0, weights[:, i]), 1e-3
        )


@given(st.lists(st.sampled_from(["ma", "má", "mà", "mả", "mã", "mạ", "mấ", "mầ"]), unique=True))
def test_accents_tell_words_apart_but_not_trigrams(words):
    alphabet = Alphabet.of(map(ord, "ma"))
    found = [alphabet.hashes([f"{word} am"]).terms for word in words]
    assert len({own[0] for own in found}) == len(words)
    # The next word, and all trigrams.
    assert len({(own[1], *own[4:]) for own in found}) <= 1
