"""Cuts text into terms, and gives their TF-IDF. A term is a word, a pair of neighbouring
words, or a run of three characters.

A term is known by a hash of its characters. The hashes are integer arithmetic on all characters at
once, which is quick in NumPy and which an ONNX graph can repeat. Stored models rely on every step.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Generic, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.records import stored_as

# The kind of a term is its hash modulo 3.
WORD, PAIR, TRIGRAM = range(3)
# The codes of a character that only separates words, and of one that is skipped.
SPACE, SKIPPED = 0, 1
# Accents, and the marks that choose how an emoji is drawn.
_SKIPPED_MARKS = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
_ACCENTS = re.compile("[\u0300-\u036f]")
# The blocks of Unicode that hold capitals, accented letters and full-width letters.
_BLOCKS_OF_VARIANTS = range(0x2000), range(0xFF00, 0xFF60)
# Primes, chosen so that no product overflows int64.
_SMALL_PRIME, _LARGE_PRIME, _MULTIPLIER = 2**31 - 1, 2**40 - 87, 1_000_003
_CODE_BASE = 2**21 - 9

MAX_TERMS = 2**16
# The commonest terms, which come first, keep their places in a refit.
N_COMMON_TERMS = 2**13
# By kind of term. A word has several trigrams, so each counts for less.
_KIND_WEIGHTS = np.array([1, 1, 0.5])
# Texts are read about so many characters at a time, so that the work stays in the cache.
_BLOCK_CHARACTERS = 2**16


@cache
def code_of(point: int) -> int:
    """The code of the character at a Unicode code point. It ignores letter case, accents and width.

    A letter or digit gets a positive code. A character that is a word by itself gets a negative
    one: punctuation, an emoji, or a character of Chinese or Japanese, which have no spaces.
    """
    bare = _SKIPPED_MARKS.sub("", unicodedata.normalize("NFKD", chr(point))).casefold()
    if not bare:
        return SKIPPED
    character = bare if len(bare) == 1 else chr(point).lower()[0]
    category = unicodedata.category(character)
    if category[0] == "Z" or category in ("Cc", "Cf", "Cs"):
        return SPACE
    is_wide = unicodedata.east_asian_width(character) == "W"
    is_spaced = not is_wide or unicodedata.name(character, "").startswith("HANGUL")
    return ord(character) if category[0] in "LMN" and is_spaced else -ord(character)


@cache
def accent_of(point: int) -> int:
    """A number that tells which accents the character at a Unicode code point has; 0 for none."""
    marks = _ACCENTS.findall(unicodedata.normalize("NFKD", chr(point)))
    return sum(ord(mark) ** 2 for mark in marks) * (code_of(point) > 0)


def code_points(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """All characters of the texts, with a space after each text; and the text that each is in."""
    joined = " ".join([*texts, ""]).encode("utf-32-le", "surrogatepass")
    rows = np.arange(len(texts)).repeat([len(text) + 1 for text in texts])
    return np.frombuffer(joined, np.uint32), rows


@stored_as("alphabet")
class Alphabet:
    """The characters that are read. Any other separates words, as a space does."""

    # Unicode code points, rising. For each, its code plus _CODE_BASE times its accent's number.
    points: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, points: Iterable[int], earlier: Iterable[tuple[int, int]] = ()) -> Self:
        """The alphabet of these characters, in any letter case and with any accent. The pairs of a
        point and a code in ``earlier`` are kept as they are."""
        own = set(points)
        wanted = {*map(code_of, own), SKIPPED} - {SPACE}
        candidates = own.union(*_BLOCKS_OF_VARIANTS, range(0xFE00, 0xFE10))
        kept = (point for point in candidates if code_of(point) in wanted)
        codes = {point: code_of(point) + _CODE_BASE * accent_of(point) for point in kept}
        return cls(*np.transpose(sorted((codes | dict(earlier)).items())))

    @cached_property
    def _table(self) -> np.ndarray:
        table = np.full(self.points[-1] + 2, SPACE, np.int64)
        table[self.points] = self.codes
        return table

    def hashes(self, texts: Sequence[str]) -> "TermHashes[np.ndarray]":
        points, rows = code_points(texts)
        return hash_terms(NUMPY, self._table.take(points, mode="clip"), rows)


class TermHashes(NamedTuple, Generic[Array]):
    """The terms of several texts."""

    # The hash of each term, and the text that it is in.
    terms: Array
    rows: Array
    # The text that each word is in.
    word_rows: Array


def hash_terms(ops: Ops[Array], codes: Array, rows: Array) -> TermHashes[Array]:
    """The terms of some texts, from the ``codes`` of all their characters and the ``rows`` that
    those are in. Both are int64 vectors, and each text ends with a space."""
    xp, zero = ops.xp, ops.constant(np.zeros(1, np.int64))

    def previous(x: Array) -> Array:
        return ops.concat([zero, x], 0)[:-1]

    # Accents tell words apart, but not trigrams, so a word that lacks one still resembles itself.
    accents = codes * ops.cast(codes > 0, np.int64) // _CODE_BASE
    codes = codes - accents * _CODE_BASE
    # The sum of all accents up to the next character, since one may follow its letter.
    accents = ops.concat([previous(ops.cumsum(accents, 0))[codes != SKIPPED], zero], 0)[1:]
    codes, rows = codes[codes != SKIPPED], rows[codes != SKIPPED]
    # Each character's neighbours within its word, or 0 at the word's ends.
    is_letter = ops.cast(codes > 0, np.int64)
    letters = codes * is_letter
    before, after = previous(letters) * is_letter, ops.concat([letters, zero], 0)[1:] * is_letter
    is_read = codes != SPACE
    trigrams = ((before * _CODE_BASE + xp.abs(codes)) * _CODE_BASE + after)[is_read]
    rows, is_last = rows[is_read], after[is_read] == 0
    # A word's hash is the sum of its trigrams', squared so that different sums do not agree.
    reduced = trigrams % _SMALL_PRIME
    sums = ops.cumsum(reduced * (reduced + _MULTIPLIER) % _LARGE_PRIME, 0)
    sums = (sums + accents[is_read])[is_last]
    words, word_rows = (sums - previous(sums)) % _LARGE_PRIME, rows[is_last]
    # The first word of a text makes a pair with the text's start.
    earlier = previous(words) * ops.cast(previous(word_rows + 1) == word_rows + 1, np.int64)
    pairs = (earlier * _MULTIPLIER + words) % _LARGE_PRIME
    terms = [3 * words + WORD, 3 * pairs + PAIR, 3 * (trigrams % 2**61) + TRIGRAM]
    return TermHashes(ops.concat(terms, 0), ops.concat([word_rows, word_rows, rows], 0), word_rows)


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
        earlier = zip(self.alphabet.points.tolist(), self.alphabet.codes.tolist(), strict=True)
        alphabet = Alphabet.of(frequent.tolist(), earlier)
        found = _frequencies(alphabet.hashes, texts, counts)
        found = found[found["rows"] >= min_rows]
        found = found.sort_values("texts", ascending=False, kind="stable")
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
