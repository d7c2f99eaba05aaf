"""Text as formats 2 and 3 read it: character n-grams, reduced to their principal components, and
words as tags."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np

from ..._columns.categories import Categories
from ..._columns.reading import Reader, TableReader
from ..._table import Key
from ..._utils.ops import Array
from ..._utils.records import stored_as
from ...preprocessing.text._features import TextProjection
from ...preprocessing.vocabulary._tags import TagVocabulary

_N_CACHED = 2**15


def _grams_of(word: str) -> list[str]:
    padded = f" {word} "
    return [padded[i : i + n] for n in (2, 3, 4) for i in range(len(padded) - n + 1)]


@stored_as("ngram_encoder")
class NgramEncoder:
    """The TF-IDF of whether a text has each n-gram, times ``components``. It stands in for a
    ``TextProjection``."""

    grams: np.ndarray
    idf: np.ndarray
    components: np.ndarray
    # Only so much of a text is read.
    max_characters: int = 300

    is_used = True

    @property
    def width(self) -> int:
        return self.components.shape[1]

    @cached_property
    def _encode_one(self) -> Callable[[str], np.ndarray]:
        position = {gram: i for i, gram in enumerate(self.grams.tolist())}
        idf, components = self.idf.astype(np.float32), self.components.astype(np.float32)

        @lru_cache(_N_CACHED)
        def known_grams(word: str) -> list[int]:
            return [position[gram] for gram in _grams_of(word.lower()) if gram in position]

        def encode(text: str) -> np.ndarray:
            found = np.array(sorted({i for w in text.split() for i in known_grams(w)}), np.intp)
            weights = idf[found]
            return weights @ components.take(found, 0) / max(float(weights @ weights), 1) ** 0.5

        return encode

    def encode(self, keys: Sequence[Key]) -> np.ndarray:
        vectors = np.zeros((len(keys), self.width), np.float32)
        for vector, key in zip(vectors, keys, strict=True):
            if key is not None:
                vector[:] = self._encode_one(str(key)[: self.max_characters])
        return vectors

    def read(self, reader: Any, position: int) -> Any:
        if not isinstance(reader, TableReader):
            return self._in_graph(reader, position)
        codes, keys = reader.table.categories(position)
        return self.encode(keys)[codes]

    def _in_graph(self, reader: Any, position: int) -> Any:
        import ndonnx
        import spox.opset.ai.onnx.v21 as opset

        from ...onnx._text import tokenised

        ops, (cells, is_gap) = reader.ops, reader.text_cells(position)
        # A Greek word's last sigma has a form of its own, which no lookup can give a capital.
        letters = set("".join(self.grams))
        codes = {
            c: ord(" " if c.isspace() else c.lower()[0])
            for c in map(chr, range(0x20000))
            if c.isspace() or c.lower()[0] in letters
        }
        codes |= {c: ord(c) for c in letters} | {"": ord(" ")}
        coded = ndonnx.extensions.static_map(tokenised(cells), codes, 0)
        coded = ops.concat([coded[:, : 1 + self.max_characters], coded[:, :1]], 1)
        grams = sorted(range(len(self.grams)), key=lambda i: len(self.grams[i]))
        sizes = [sum(len(gram) * (len(gram) < n) for gram in self.grams) for n in (1, 2, 3, 4)]
        counts = opset.tf_idf_vectorizer(
            coded.unwrap_spox(),
            max_gram_length=4,
            min_gram_length=2,
            max_skip_count=0,
            mode="TF",
            ngram_counts=sizes,
            ngram_indexes=grams,
            pool_int64s=[ord(c) for i in grams for c in self.grams[i]],
        )
        is_found = (ndonnx.asarray(counts) > 0) & ~is_gap[:, None]
        weights = ops.cast(is_found, np.float32) * ops.constant(self.idf.astype(np.float32))
        squares = ndonnx.maximum(ndonnx.sum(weights * weights, axis=1, keepdims=True), 1)
        return ops.matmul(weights * squares**-0.5, ops.constant(self.components.astype(np.float32)))


@stored_as("ngram_categories")
class NgramCategories(Categories):
    """Categorical columns whose ``texts`` are ``NgramEncoder``s, and so have no terms."""

    @property
    def scored_texts(self) -> dict[int, TextProjection]:
        return {}

    def _components(self, reader: Reader[Array], j: int) -> Array:
        return cast(NgramEncoder, self.texts[j]).read(reader, j)


@stored_as("word_tags")
class WordTags(TagVocabulary):
    """Words that are read as tags. New words and spellings are nothing unusual among those."""

    def _respelt(self, tags: list[Key]) -> list[Key]:
        return tags
