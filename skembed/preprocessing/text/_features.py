"""The features of a text, and the linear maps that take them to a few numbers for the network."""

from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ..._table import Key
from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.records import stored_as
from ..._utils.ridge import Design, LinearMap
from ._encoders import TextEncoder
from ._terms import N_COMMON_TERMS, Terms

# The scale of the terms, and the principal components, are fitted on about this many characters.
_SAMPLE_CHARACTERS = 1_000_000
# The length of a text's vector from the text_encoder, beside a TF-IDF of length 1. A target is
# learned best mostly from the words, whereas a search should go by the meaning.
_VECTOR_WEIGHT, _VECTOR_WEIGHT_IN_SEARCH = 0.4, 3


def texts_of(keys: Sequence[Key] | np.ndarray) -> list[str]:
    """Category keys as text. A gap becomes the empty text."""
    return ["" if key is None else str(key) for key in keys]


def _sample(texts: Sequence[str], seed: int) -> list[str]:
    some = np.random.default_rng(seed).permutation(len(texts))[: _SAMPLE_CHARACTERS // 20]
    ends = np.cumsum([len(texts[i]) for i in some])
    return [texts[i] for i in some[: ends.searchsorted(_SAMPLE_CHARACTERS) + 1]]


@stored_as("text_features")
class TextFeatures:
    """How the texts of one column become a design matrix. Its dense part is a text's log length,
    and then its vector from any ``encoder``. Its sparse part is the TF-IDF of its ``terms``."""

    terms: Terms
    encoder: TextEncoder | None = None
    # The mean of the encoder's vectors, and the factor by which they are then scaled.
    centre: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    scale: float = 1.0

    @classmethod
    def fit(
        cls,
        texts: Sequence[str],
        counts: np.ndarray,
        min_rows: float,
        encoder: TextEncoder | None,
        verbose: bool,
    ) -> Self:
        """The features of distinct ``texts``, which stand for ``counts`` rows each."""
        terms = Terms.none().extended(texts, counts, min_rows).scaled_for(_sample(texts, 0))
        if encoder is None:
            return cls(terms)
        vectors = encoder.encode(texts, verbose=verbose)
        spread = float(np.sqrt(vectors.var(axis=0, dtype=np.float64).sum()))
        return cls(terms, encoder, vectors.mean(axis=0), _VECTOR_WEIGHT / (spread or 1))

    def extended(
        self, texts: Sequence[str], counts: np.ndarray, min_rows: float, verbose: bool
    ) -> Self:
        """The features for a refit, which also have the terms of its ``texts``."""
        if self.encoder is not None and texts:
            self.encoder.encode(texts, verbose=verbose)
        return replace(self, terms=self.terms.extended(texts, counts, min_rows))

    def dense(self, ops: Ops[Array], lengths: Array, vectors: Array | None) -> Array:
        if vectors is None:
            return lengths[:, None]
        return ops.concat([lengths[:, None], (vectors - ops.constant(self.centre)) * self.scale], 1)

    def design(self, keys: Sequence[Key] | np.ndarray) -> Design:
        """A row for each key. That of a gap means nothing."""
        tf_idf, lengths = self.terms.tf_idf(texts := texts_of(keys))
        vectors = None
        if self.encoder is not None:
            vectors = np.zeros((len(keys), len(self.centre)), np.float32)
            if present := [i for i, key in enumerate(keys) if key is not None]:
                vectors[present] = self.encoder.encode([texts[i] for i in present])
        return Design(self.dense(NUMPY, lengths, vectors), tf_idf)


@stored_as("text_projection")
class TextProjection(LinearMap[TextFeatures]):
    """A linear map of a text's features. A gap gives zeros.

    The ``weights`` may end before the features do. The other features then count for nothing.
    """

    # Texts whose outputs are looked up instead, and those outputs.
    listed: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    listed_outputs: np.ndarray = field(default_factory=lambda: np.empty(0))

    _arrays = "weights", "bias", "listed_outputs"

    def unused(self, width: int | None = None) -> "TextProjection":
        """A map of the same width, or of this one, that gives zeros and stores no terms."""
        none = Terms.none()
        terms = replace(
            self.features.terms, alphabet=none.alphabet, hashes=none.hashes, idf=none.idf
        )
        zeros = np.zeros(width or self.width, np.float32)
        return TextProjection(replace(self.features, terms=terms), zeros[None][:0], zeros)

    @cached_property
    def _padded(self) -> np.ndarray:
        n_features = 1 + len(self.features.centre) + len(self.features.terms.hashes)
        padded = np.zeros((n_features, *self.weights.shape[1:]), np.float32)
        padded[: len(self.weights)] = self.weights
        return padded

    @cached_property
    def lookup(self) -> dict[Key, int]:
        return {key: i for i, key in enumerate(self.listed)}

    def _linear(self, keys: Sequence[Key], design: Design) -> np.ndarray:
        n_dense = design.dense.shape[1]
        dense = NUMPY.affine(design.dense, self._padded[:n_dense], self.bias)
        return dense + design.sparse @ self._padded[n_dense:]

    def encode(self, keys: Sequence[Key], design: Design | None = None) -> np.ndarray:
        """float32 of shape (len(keys), width). The keys' ``design`` is made unless it is given."""
        if not self.is_used:
            return np.zeros((len(keys), self.width), np.float32)
        outputs = self._linear(keys, design or self.features.design(keys))
        self.look_up(keys, outputs)
        return outputs

    def look_up(self, keys: Sequence[Key] | np.ndarray, outputs: np.ndarray) -> None:
        """Overwrite the ``outputs`` of the keys that are gaps or are listed."""
        for i, key in enumerate(keys):
            if key is None:
                outputs[i] = 0
            elif key in self.lookup:
                outputs[i] = self.listed_outputs[self.lookup[key]]


def principal_components(
    features: TextFeatures, texts: Sequence[str], width: int, seed: int, *, has_target: bool
) -> TextProjection:
    """The map from a text to the leading singular vectors of its features (latent semantic
    analysis). With a target, the first output is the text's log length."""
    from sklearn.utils.extmath import randomized_svd

    design = features.design(sample := _sample(texts, seed))
    gain = 1 if has_target else _VECTOR_WEIGHT_IN_SEARCH / _VECTOR_WEIGHT
    blocks = [sparse.csr_array(gain * design.dense[:, 1:]), design.sparse[:, :N_COMMON_TERMS]]
    matrix = sparse.hstack(blocks, format="csr")
    weights = np.zeros((1 + matrix.shape[1], width), np.float16)
    # Without a target, a search would find texts of the same length.
    weights[0, 0] = has_target
    if matrix.nnz:
        n_axes = min(width - 1, *matrix.shape)
        _, sizes, axes = randomized_svd(matrix, n_axes, n_iter=2, random_state=seed)
        # The outputs get a mean square length of 1. Axes beyond the matrix's rank are noise.
        axes *= (sizes[:, None] > 1e-4 * sizes[0]) * np.sqrt(len(sample) / np.square(sizes).sum())
        weights[1:, 1 : 1 + n_axes] = axes.T
        weights[1 : design.widths[0]] *= gain
    return TextProjection(features, weights, np.zeros(width, np.float32))
