"""Encodes text as character n-grams, and finds the categorical columns that hold text."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from ..._table import Key
from ..._utils.messages import warn
from ..._utils.records import stored_as

D_NGRAMS = 128
MAX_CHARACTERS = 10_000
# From 2, the length of most Chinese words. Stored models rely on this.
_GRAM_LENGTHS = 2, 4
_MAX_GRAMS = 5500
# The grams and their vectors are fitted on this many characters at most.
_FITTED_CHARACTERS = 1_000_000
_KEPT_BYTES = 400_000
# More than a table that gets folds has rows, so that its strings are encoded once for all of them.
_N_CACHED = 2**15
# "auto" needs this many distinct strings, or the lesser number if most cells differ.
_MANY, _SEVERAL = 50, 20
# Cells with this many words on average are text, whichever words those are.
_MANY_WORDS = 10
_N_INSPECTED, _INSPECTED_CHARACTERS = 2000, 300
_CODES_AND_MARKS = re.compile(r"[a-z]*\d[a-z\d]*|[!-/:-@\[-`{-~]")


def _vectoriser(**params: Any) -> Any:
    # Imported here, since a server that has no text column does not need it.
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer="char_wb", binary=True, dtype=np.float32, **params)


def _n_shared_grams(texts: list[str], n: int) -> float:
    """How often two texts have an n-gram in common, leaving out those that nearly all texts
    have."""
    grams = _vectoriser(ngram_range=(n, n), use_idf=False, norm=None).fit_transform(texts)
    counts = np.asarray(grams.sum(axis=0), np.float64).ravel()
    return float((counts * (counts - 1))[counts <= 0.9 * len(texts)].sum())


def is_text(keys: np.ndarray, n_cells: int) -> bool:
    """Whether a column's distinct values are many, and made of words, unlike ids."""
    some = [
        key[:_INSPECTED_CHARACTERS]
        for key in keys[:: len(keys) // _N_INSPECTED + 1]
        if isinstance(key, str)
    ]
    words = [" ".join(_CODES_AND_MARKS.sub(" ", text.lower()).split()) for text in some]
    distinct = sorted(set(words) - {""})
    is_many = len(keys) >= np.clip(n_cells / 2, _SEVERAL, _MANY) and len(distinct) >= _SEVERAL / 2
    if not is_many or words.count("") > len(words) / 2:
        return False
    if sum(text.count(" ") + 1 for text in distinct) >= _MANY_WORDS * len(distinct):
        return True
    # Words repeat runs of letters far more often than the same letters do once they are shuffled.
    letters = np.array(list("\n".join(distinct)))
    is_letter = ~np.isin(letters, [" ", "\n"])
    letters[is_letter] = np.random.default_rng(0).permutation(letters[is_letter])
    shuffled = "".join(letters).split("\n")
    # In a small alphabet, runs of three often repeat by chance.
    return any(_n_shared_grams(distinct, n) > 2 * _n_shared_grams(shuffled, n) + 20 for n in (3, 4))


@stored_as("ngram_encoder")
@dataclass(frozen=True)
class NgramEncoder:
    """The TF-IDF of a string's character n-grams, reduced to its leading components."""

    grams: np.ndarray
    idf: np.ndarray
    # float16 of shape (n_grams, D_NGRAMS).
    components: np.ndarray
    # Fitted values that have no token, which an ONNX graph looks up because it cannot make
    # n-grams. One string holds them all, since an array would be padded to the longest.
    rare_texts: str = ""
    rare_lengths: tuple[int, ...] = ()
    # Only so much of a text is read. The default is that of models that were stored without it.
    max_characters: int = 300

    @classmethod
    def fit(cls, keys: np.ndarray, seed: int) -> Self:
        from sklearn.utils.extmath import randomized_svd

        some = np.random.default_rng(seed).permutation(len(keys))[: _FITTED_CHARACTERS // 20]
        texts = [str(key)[:MAX_CHARACTERS] for key in keys[some]]
        texts = texts[: np.cumsum(list(map(len, texts))).searchsorted(_FITTED_CHARACTERS)]
        if not any(map(str.strip, texts)):
            return cls(np.empty(0, str), np.empty(0), np.empty((0, D_NGRAMS), np.float16))
        vectoriser = _vectoriser(ngram_range=_GRAM_LENGTHS, max_features=_MAX_GRAMS)
        matrix = vectoriser.fit_transform(texts)
        n_components = min(D_NGRAMS, *matrix.shape)
        _, sizes, axes = randomized_svd(matrix, n_components, n_iter=2, random_state=seed)
        # The vectors get a mean square length of 1. Axes beyond the matrix's rank are noise.
        axes *= (sizes[:, None] > 1e-4 * sizes[0]) * np.sqrt(len(texts) / np.square(sizes).sum())
        components = np.pad(axes.T, [(0, 0), (0, D_NGRAMS - n_components)]).astype(np.float16)
        grams = vectoriser.get_feature_names_out().astype(str)
        idf = vectoriser.idf_.astype(np.float32)
        return cls(grams, idf, components, max_characters=MAX_CHARACTERS)

    def with_rare_values(self, keys: Sequence[Key]) -> Self:
        """A copy that stores these values as its ``rare_keys``, up to a limit on their size."""
        texts = [key for key in keys[: _KEPT_BYTES // 4] if isinstance(key, str)]
        sizes = [len(text.encode(errors="replace")) + 2 for text in texts]
        texts = texts[: np.cumsum(sizes).searchsorted(_KEPT_BYTES)]
        return replace(self, rare_texts="".join(texts), rare_lengths=tuple(map(len, texts)))

    @property
    def rare_keys(self) -> list[str]:
        stops = np.cumsum(self.rare_lengths).tolist()
        return [self.rare_texts[a:b] for a, b in zip([0, *stops], stops, strict=False)]

    @cached_property
    def _encode_one(self) -> Callable[[str], np.ndarray]:
        analyse = _vectoriser(ngram_range=_GRAM_LENGTHS).build_analyzer()
        position = {gram: i for i, gram in enumerate(self.grams.tolist())}
        idf, components = self.idf.astype(np.float32), self.components.astype(np.float32)

        @lru_cache(_N_CACHED)
        def grams_of(word: str) -> list[int]:
            return [position[gram] for gram in analyse(word) if gram in position]

        # The vectoriser's own transform gives the same, but costs a request several times as much.
        @lru_cache(_N_CACHED)
        def encode(text: str) -> np.ndarray:
            found = np.array(sorted({i for w in set(text.split()) for i in grams_of(w)}), np.intp)
            weights = idf[found]
            return weights @ components.take(found, 0) / max(float(weights @ weights), 1) ** 0.5

        return encode

    def encode(self, keys: Sequence[Key]) -> np.ndarray:
        """float32 of shape (len(keys), D_NGRAMS), with zeros for a gap."""
        vectors = np.zeros((len(keys), D_NGRAMS), np.float32)
        for vector, key in zip(vectors, keys, strict=True):
            if key is not None:
                vector[:] = self._encode_one(str(key)[: self.max_characters])
        return vectors

    def warn_of_long_texts(self, name: str, keys: Iterable[Key]) -> None:
        longest = max((len(key) for key in keys if isinstance(key, str)), default=0)
        # An older model cuts at fewer characters, and has always done so in silence.
        if longest > self.max_characters == MAX_CHARACTERS:
            warn(
                f"Column {name!r} holds a text of {longest:,} characters, of which only the first "
                f"{MAX_CHARACTERS:,} are read. Shorten it, or pass sentence vectors in its place."
            )

    def __getstate__(self) -> dict[str, object]:
        """Leave out the cache of encoded strings, which cannot be pickled."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
