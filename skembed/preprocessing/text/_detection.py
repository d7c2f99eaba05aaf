"""Finds the categorical columns that hold text."""

import re
from collections import Counter
from itertools import chain

import numpy as np

from ._terms import WORD, Alphabet

# A column needs this many distinct strings, or the lesser number if most cells differ.
_MANY, _SEVERAL = 50, 20
# Cells with this many words on average are text, whichever words those are.
_MANY_WORDS = 10
# So are, for a text_encoder, even a few distinct cells with this many.
_SENTENCE_WORDS = 3
_N_INSPECTED, _INSPECTED_CHARACTERS = 2000, 300
_CODES_AND_MARKS = re.compile(r"[a-z]*\d[a-z\d]*|[!-/:-@\[-`{-~]")
_ASCII_MARKS = re.compile(r"[!-/:-@\[-`{-~]")


def _n_shared_grams(texts: list[str], n: int) -> int:
    """How often two texts have a run of ``n`` characters in common, leaving out the runs that
    nearly all texts have."""

    def grams(text: str) -> set[str]:
        padded = (f" {word} " for word in text.split())
        return {word[i : i + n] for word in padded for i in range(max(len(word) - n + 1, 1))}

    counts = Counter(chain.from_iterable(map(grams, texts))).values()
    return sum(count * (count - 1) for count in counts if count <= 0.9 * len(texts))


def _words_recur(texts: list[str]) -> bool:
    """Whether a typical text has several words that other texts have too. Here a word may also be a
    code, an emoji or a Chinese character."""
    texts = [_ASCII_MARKS.sub(" ", text) for text in texts]
    terms, rows, _ = Alphabet.of(map(ord, set("".join(texts)))).hashes(texts)
    words = np.unique(np.c_[terms, rows][terms % 3 == WORD], axis=0)[:, 0]
    counts = np.unique(words, return_counts=True)[1]
    # A word that nearly every text has, as in "customer 17", says nothing.
    counts = counts[counts <= 0.9 * len(texts)]
    return bool(counts[counts > 1].sum() > max(1.5 * len(texts), counts.sum() / 3))


def is_text(keys: np.ndarray, n_cells: int, has_encoder: bool = False) -> bool:
    """Whether a column's distinct values are many, and made of words, unlike ids."""
    some = [
        key[:_INSPECTED_CHARACTERS]
        for key in keys[:: len(keys) // _N_INSPECTED + 1]
        if isinstance(key, str)
    ]
    words = [" ".join(_CODES_AND_MARKS.sub(" ", text.lower()).split()) for text in some]
    distinct = sorted(set(words) - {""})
    n_words = sum(text.count(" ") + 1 for text in distinct) / max(len(distinct), 1)
    if has_encoder and n_words >= _SENTENCE_WORDS and len(distinct) >= _SEVERAL / 2:
        return True
    if not some or len(keys) < np.clip(n_cells / 2, _SEVERAL, _MANY):
        return False
    has_words = len(distinct) >= _SEVERAL / 2 and words.count("") <= len(words) / 2
    if (has_words and n_words >= _MANY_WORDS) or _words_recur(some):
        return True
    if not has_words:
        return False
    # Words repeat runs of letters far more often than the same letters do once they are shuffled.
    letters = np.array(list("\n".join(distinct)))
    is_letter = ~np.isin(letters, [" ", "\n"])
    letters[is_letter] = np.random.default_rng(0).permutation(letters[is_letter])
    shuffled = "".join(letters).split("\n")
    # In a small alphabet, runs of three often repeat by chance.
    return any(_n_shared_grams(distinct, n) > 2 * _n_shared_grams(shuffled, n) + 20 for n in (3, 4))
