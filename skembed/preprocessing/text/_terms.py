"""The terms of a text column that a model knows, and their TF-IDF."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.records import stored_as
from ._hashing import Alphabet, code_points

MAX_TERMS = 2**16
# The commonest terms, which come first, keep their places in a further fit.
N_COMMON_TERMS = 2**13
# By kind of term. A word has several trigrams, so each counts for less.
_KIND_WEIGHTS = np.array([1, 1, 0.5])
# Texts are read about so many characters at a time, so that the work stays in the cache.
_BLOCK_CHARACTERS = 2**16


def _blocks(texts: Sequence[str]) -> Iterator[slice]:
    ends = np.cumsum([len(text) + 1 for text in texts]) // _BLOCK_CHARACTERS
    starts = [0, *(np.flatnonzero(ends[1:] != ends[:-1]) + 1).tolist(), len(texts)]
    return (slice(*pair) for pair in pairwise(starts))


def _summed(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    # The constructor of SciPy 1.13.0 would leave the repeats of an entry apart.
    return sparse.coo_array((values, (rows, columns)), shape).tocsr()


def _frequencies(
    find: Callable[[Sequence[str]], Sequence[np.ndarray]], texts: Sequence[str], counts: np.ndarray
) -> pd.DataFrame:
    """For each item that ``find`` gives, with the text that it is in: how many of the distinct
    ``texts`` hold it, and how many rows. ``counts`` has each text's number of rows."""
    parts = []
    for block in _blocks(texts):
        items, rows, *_ = find(texts[block])
        codes, distinct = pd.factorize(items)
        shape = len(distinct), len(counts[block])
        is_in = _summed(np.ones(len(codes), bool), codes, rows, shape)
        found = {"texts": np.diff(is_in.indptr), "rows": is_in @ counts[block]}
        parts.append(pd.DataFrame(found, distinct))
    return pd.concat(parts).groupby(level=0, sort=False).sum()


@stored_as("terms")
@dataclass(frozen=True)
class Terms:
    alphabet: Alphabet
    # The hashes of the known terms, and each one's inverse document frequency.
    hashes: np.ndarray
    idf: np.ndarray
    # The mean number of words in a text, and the factor that gives its TF-IDF a length near 1.
    mean_words: float = 1.0
    scale: float = 1.0

    @classmethod
    def none(cls) -> Self:
        return cls(Alphabet.of([]), np.empty(0, np.int64), np.empty(0, np.float32))

    def extended(self, texts: Sequence[str], counts: np.ndarray, min_rows: float) -> Self:
        """These terms, and those that at least ``min_rows`` rows hold. The distinct ``texts`` stand
        for ``counts`` rows each. At the limit, terms that no longer occur make way."""
        characters = _frequencies(code_points, texts, counts)
        frequent = characters.index[characters["rows"] >= min_rows]
        alphabet = Alphabet.of([*self.alphabet.points.tolist(), *frequent.tolist()])
        found = _frequencies(alphabet.hashes, texts, counts)
        found = found[found["rows"] >= min_rows].sort_values(
            "texts", ascending=False, kind="stable"
        )
        new = (1 + np.log(len(texts) / found["texts"])) * _KIND_WEIGHTS[found.index % 3]
        order = pd.unique(np.r_[self.hashes[:N_COMMON_TERMS], found.index, self.hashes])[:MAX_TERMS]
        idf = np.r_[self.idf, 0][(old := self.positions(order))]
        idf = np.where(old < 0, new.reindex(order), idf).astype(np.float32)
        return replace(self, alphabet=alphabet, hashes=order, idf=idf)

    def scaled_for(self, texts: Sequence[str]) -> Self:
        """The terms with the ``mean_words`` and the ``scale`` of these texts."""
        n_words = sum(len(self.alphabet.hashes(texts[block]).word_rows) for block in _blocks(texts))
        terms = replace(self, mean_words=max(n_words / max(len(texts), 1), 1), scale=1.0)
        squares = np.square(terms.tf_idf(texts)[0].data).sum(dtype=np.float64)
        return replace(terms, scale=float(np.sqrt(len(texts) / squares)) if squares else 1.0)

    @cached_property
    def _index(self) -> pd.Index:
        index = pd.Index(self.hashes)
        # pandas builds its hash table at the first lookup, which threads must not race for.
        index.get_indexer(self.hashes[:1])
        return index

    def positions(self, hashes: np.ndarray) -> np.ndarray:
        """The position of each hash among the known terms, or -1."""
        return self._index.get_indexer(hashes)

    def of_lengths(self, ops: Ops[Array], n_words: Array) -> tuple[Array, Array]:
        """From each text's number of words, the factor of its terms' weights and its log length.

        Half of the mean is added, or a word would count too much in a short text (pivoted
        normalisation; Singhal et al., 1996).
        """
        factors = ops.rsqrt(n_words + self.mean_words / 2) * self.scale
        return factors, ops.xp.log((n_words + 1) / (self.mean_words + 1))

    def tf_idf(self, texts: Sequence[str]) -> tuple[sparse.csr_array, np.ndarray]:
        """A float32 matrix of shape (len(texts), n_terms), and each text's log length."""
        matrices, lengths = [], []
        for block in _blocks(texts):
            hashes, n_texts = self.alphabet.hashes(texts[block]), block.stop - block.start
            n_words = np.bincount(hashes.word_rows, minlength=n_texts).astype(np.float32)
            factors, own = self.of_lengths(NUMPY, n_words)
            positions = self.positions(hashes.terms)
            rows, columns = (x[positions >= 0].astype(np.int32) for x in (hashes.rows, positions))
            values = self.idf[columns] * factors[rows]
            matrices.append(_summed(values, rows, columns, (n_texts, len(self.idf))))
            lengths.append(own)
        matrix = sparse.vstack(matrices, format="csr") if matrices[1:] else matrices[0]
        return matrix, np.concatenate(lengths)
