"""Cuts text into terms: words, pairs of neighbouring words, and runs of three characters.

A term is known by a hash of its characters. The hashes are integer arithmetic on all characters at
once, which is quick in NumPy and which an ONNX graph can repeat. Stored models rely on every step.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Generic, NamedTuple, Self

import numpy as np

from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.records import stored_as

# The kind of a term is its hash modulo 3.
WORD, PAIR, TRIGRAM = range(3)
# The codes of a character that only separates words, and of one that is skipped.
SPACE, SKIPPED = 0, 1
# Accents, and the marks that choose how an emoji is drawn.
_SKIPPED_MARKS = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
# The blocks of Unicode that hold capitals, accented letters and full-width letters.
_BLOCKS_OF_VARIANTS = range(0x2000), range(0xFF00, 0xFF60)
# Primes, chosen so that no product overflows int64.
_SMALL_PRIME, _LARGE_PRIME, _MULTIPLIER = 2**31 - 1, 2**40 - 87, 1_000_003
_CODE_BASE = 2**21 - 9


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


def code_points(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """All characters of the texts, with a space after each text; and the text that each is in."""
    joined = " ".join([*texts, ""]).encode("utf-32-le", "surrogatepass")
    rows = np.arange(len(texts)).repeat([len(text) + 1 for text in texts])
    return np.frombuffer(joined, np.uint32), rows


@stored_as("alphabet")
@dataclass(frozen=True)
class Alphabet:
    """The characters that are read. Any other separates words, as a space does."""

    # Unicode code points, rising, and the code of each.
    points: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, points: Iterable[int]) -> Self:
        """The alphabet of these characters, in any letter case and with any accent."""
        own = set(points)
        wanted = {*map(code_of, own), SKIPPED} - {SPACE}
        candidates = sorted(own.union(*_BLOCKS_OF_VARIANTS, range(0xFE00, 0xFE10)))
        kept = [point for point in candidates if code_of(point) in wanted]
        return cls(np.array(kept, np.int32), np.array(list(map(code_of, kept)), np.int32))

    @cached_property
    def _table(self) -> np.ndarray:
        table = np.full(self.points[-1] + 2, SPACE, np.int64)
        table[self.points] = self.codes
        return table

    def hashes(self, texts: Sequence[str]) -> "Hashes[np.ndarray]":
        points, rows = code_points(texts)
        return hash_terms(NUMPY, self._table.take(points, mode="clip"), rows)


class Hashes(NamedTuple, Generic[Array]):
    """The terms of several texts."""

    # The hash of each term, and the text that it is in.
    terms: Array
    rows: Array
    # The text that each word is in.
    word_rows: Array


def hash_terms(ops: Ops[Array], codes: Array, rows: Array) -> Hashes[Array]:
    """The terms of some texts, from the ``codes`` of all their characters and the ``rows`` that
    those are in. Both are int64 vectors, and each text ends with a space."""
    xp, zero = ops.xp, ops.constant(np.zeros(1, np.int64))

    def previous(x: Array) -> Array:
        return ops.concat([zero, x], 0)[:-1]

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
    sums = ops.cumsum(reduced * (reduced + _MULTIPLIER) % _LARGE_PRIME, 0)[is_last]
    words, word_rows = (sums - previous(sums)) % _LARGE_PRIME, rows[is_last]
    # The first word of a text makes a pair with the text's start.
    earlier = previous(words) * ops.cast(previous(word_rows + 1) == word_rows + 1, np.int64)
    pairs = (earlier * _MULTIPLIER + words) % _LARGE_PRIME
    terms = [3 * words + WORD, 3 * pairs + PAIR, 3 * (trigrams % 2**61) + TRIGRAM]
    return Hashes(ops.concat(terms, 0), ops.concat([word_rows, word_rows, rows], 0), word_rows)
