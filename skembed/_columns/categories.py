"""Categorical columns: a token for each cell, and a learned vector for each token."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Self

import numpy as np

from .._data.dataset import declared_order
from .._estimator import fitted_state
from .._head.categorical import Projection, TextTokens, TokenVectors
from .._head.embedding import BoundEmbedding, Branch
from .._head.layer import Layer, Weights
from .._table import CATEGORICAL
from .._utils.messages import warn
from .._utils.ops import NUMPY, Array, Tensor
from .._utils.records import stored_as
from ..preprocessing import FeatureVocabulary
from ..preprocessing.text._detection import is_text
from ..preprocessing.text._encoders import fit_text_encoder
from ..preprocessing.text._features import (
    TextFeatures,
    TextProjection,
    principal_components,
    texts_of,
)
from ..preprocessing.vocabulary._counts import ColumnCounts
from ..preprocessing.vocabulary._tags import find_separator
from ..preprocessing.vocabulary._tokens import Vocabulary
from .base import (
    ColumnGroup,
    EmbeddingTable,
    FitContext,
    LinearInput,
    LinearWeight,
    NamedPreprocessor,
    ReconstructionTargets,
)
from .features import RARE_COUNT, Feature, Features, RankFeature, TagFeature
from .reading import Reader

# Reconstruction tells this many of a column's most frequent categories apart.
_MAX_CLASSES = 32
_D_BACKBONE_TEXT = 32
# The principal components of a text. With a target its scores say more, and many would overfit.
_D_COMPONENTS, _D_COMPONENTS_WITH_TARGET = 128, 32


def categorical_branch(layer: Layer, positions: tuple[int, ...]) -> Branch:
    inputs = ("tokens", "ngrams") if isinstance(layer, TextTokens) else ("tokens",)
    return Branch("categorical", layer, positions, inputs, adds_unit_wave=True)


def text_branch(positions: tuple[int, ...], d_input: int, *more_inputs: str) -> Branch:
    """What the backbone takes of the text columns, beside their vectors."""
    layer = Projection(len(positions), d_input, _D_BACKBONE_TEXT)
    return Branch("text", layer, positions, ("ngrams", *more_inputs))


def _is_text(context: FitContext, j: int) -> bool:
    if context.text is not None:
        return j in context.text
    counts = context.counts[j]
    return is_text(counts["values"], counts["n_present"], context.text_encoder is not None)


def _components(context: FitContext, j: int) -> TextProjection:
    texts, counts = texts_of(context.counts[j]["values"]), context.counts[j]["counts"]
    encoder = None
    if context.text_encoder is not None and texts:
        encoder = fit_text_encoder(context.text_encoder, texts, context.device)
    features = TextFeatures.fit(texts, counts, context.min_rows, encoder, context.verbose)
    width = _D_COMPONENTS_WITH_TARGET if context.has_target else _D_COMPONENTS
    return principal_components(features, texts, width, context.seed, has_target=context.has_target)


def _warn_of_identifiers(name: str, column: ColumnCounts, unseen_share: float) -> None:
    if column["n_present"] >= 20 and unseen_share * column["n_rows"] > 0.9 * column["n_present"]:
        warn(
            f"Column {name!r} is unique or rare in nearly every row, like an identifier, so little "
            f"can be learned from it. Drop it, or if its spelling matters, pass text={[name]}."
        )


def _feature_of(context: FitContext, j: int) -> Feature | None:
    """The rank of an ordered column, or the tags of one whose text is a list."""
    if len(order := declared_order(context.data, context.schema, j)) > 2:
        return RankFeature.of(j, order, len(context.schema))
    separator = find_separator(context.counts[j]["values"])
    return None if separator is None else TagFeature.fit(context, j, separator)


@stored_as("categories")
class Categories(ColumnGroup):
    """The categorical columns. Its inputs are ``tokens``, those of its features, and if any
    hold text, ``ngrams``: the principal components of their words, word pairs and characters."""

    positions: tuple[int, ...]
    # It has tokens for every column of the table, of which the group takes its own.
    preprocessor: FeatureVocabulary
    d_embedding: int
    # For each text column, by position and in that order.
    texts: dict[int, TextProjection] = field(default_factory=dict)
    features: tuple[Feature, ...] = ()
    # Whether a TextScores group follows, which then gives the backbone the components too.
    has_text_scores: bool = False

    @classmethod
    def claims(cls, context: FitContext) -> tuple[int, ...]:
        return context.schema.positions(CATEGORICAL)

    @classmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self:
        columns = fitted_state(context.vocabulary).vocabulary.columns
        features = {j: feature for j in positions if (feature := _feature_of(context, j))}
        texts = {j: _components(context, j) for j in positions if _is_text(context, j)}
        for j in sorted(set(positions) - {*texts, *features}):
            name = context.schema.names[j]
            _warn_of_identifiers(name, context.counts[j], columns[j].unseen_share)
        if context.text_encoder is not None and not texts:
            warn("text_encoder is not used, since no column is text. List the columns in text=.")
        width = context.token_width
        return cls(positions, context.vocabulary, width, texts, tuple(features.values()))

    @property
    def scored_texts(self) -> dict[int, TextProjection]:
        """The text columns whose terms can be scored against a target, and extended in a refit."""
        return self.texts

    def _components(self, reader: Reader[Array], j: int) -> Array:
        """The principal components of text column ``j``, of shape (n_rows, n_components)."""
        return reader.text(j, self.texts[j])

    @property
    def _d_components(self) -> int:
        return next((text.width for text in self.texts.values()), 0)

    @cached_property
    def _features(self) -> Features:
        return Features(self.features, self.positions)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return fitted_state(self.preprocessor).vocabulary

    def with_widths(self, widths: Sequence[int]) -> Self:
        return replace(self, d_embedding=widths[0])

    @property
    def n_fitted_rows(self) -> int:
        return max((own["n_rows"] for own in fitted_state(self.preprocessor).summary), default=0)

    def preprocessors(self) -> list[NamedPreprocessor]:
        every_column = tuple(range(len(self.vocabulary.columns)))
        return [NamedPreprocessor("vocabulary", self.preprocessor, every_column)]

    @property
    def chunk_width(self) -> float:
        # Each chunk looks up its distinct categories anew, so these columns count for an eighth:
        # chunks stay long, and their tokens take 134 MB at most.
        return len(self.positions) / 8 + len(self.texts) * _D_COMPONENTS / 8

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        text = [*self.texts, *(f.position for f in self.features if not isinstance(f, RankFeature))]
        columns = {"tokens": reader.tokens(self.positions, self.vocabulary, text)}
        if ngrams := [self._components(reader, j) for j in self.texts]:
            columns["ngrams"] = reader.ops.concat([x[:, None, :] for x in ngrams], 1)
        return columns | self._features.read(reader)

    def branches(self) -> list[Branch]:
        layer = TokenVectors(len(self.vocabulary.column_of), self.d_embedding)
        if text := list(self.texts):
            places = (text.index(j) if j in text else len(text) for j in self.positions)
            layer = TextTokens(
                layer.n_tokens, self.d_embedding, tuple(places), len(text), self._d_components
            )
        branch = self._features.added_to(categorical_branch(layer, self.positions))
        return [branch] if self.positions else []

    def backbone_branches(self) -> list[Branch]:
        if not self.texts or self.has_text_scores:
            return []
        return [text_branch(tuple(self.texts), self._d_components)]

    def describe(self) -> dict[str, list[int]]:
        columns = self.vocabulary.columns
        return {"n_categories": [len(columns[j].categories) for j in self.positions]}

    def linear_inputs(self) -> dict[str, LinearInput]:
        inputs = {"tokens": LinearInput("tokens", self.positions, len(self.vocabulary.column_of))}
        text = {"ngrams": LinearInput("vector", tuple(self.texts))} if self.texts else {}
        return inputs | text | self._features.linear_inputs()

    def linear_weights(self, branch: Branch) -> dict[str, LinearWeight]:
        columns = np.full(len(self.vocabulary.columns), -1)
        columns[list(self.positions)] = np.arange(len(self.positions))
        weights = {"weight": LinearWeight(columns[self.vocabulary.column_of], is_intercept=True)}
        if text := list(self.texts):
            weights["projection"] = LinearWeight(columns[text], is_intercept=False)
        return weights | self._features.linear_weights()

    def vectors(
        self, embedding: BoundEmbedding[np.ndarray], weights: Weights[np.ndarray], j: int
    ) -> np.ndarray:
        """The vector of each category of the column at position ``j``, and then of its [UNK]."""
        tokens = np.append(np.arange(*self.vocabulary.offsets[j : j + 2]), j)
        weights = weights.under("categorical")
        vectors = weights["weight"][tokens]
        keys = [*self.vocabulary.columns[j].categories, None]
        for feature in (f for f in self.features if f.position == j):
            addend = self._features.addend(feature)
            vectors += addend.apply(NUMPY, weights[addend.name], feature.of_categories(keys))
        if j in self.texts:
            ngrams = self.texts[j].encode(keys)
            vectors += ngrams @ weights["projection"][list(self.texts).index(j)]
        unit_wave = embedding.unit_wave
        return vectors if unit_wave is None else vectors + unit_wave

    def _unknown(self, tokens: Tensor, is_masked: Tensor) -> Tensor:
        return tokens.new_tensor(self.positions).where(is_masked, tokens)

    def mask(self, inputs: Mapping[str, Tensor], is_masked: Tensor) -> dict[str, Tensor]:
        masked = {"tokens": self._unknown(inputs["tokens"], is_masked)}
        if self.texts:
            is_text_masked = is_masked[:, [self.positions.index(j) for j in self.texts], None]
            masked["ngrams"] = inputs["ngrams"].masked_fill(is_text_masked, 0)
        return masked | self._features.mask(inputs, is_masked)

    def mask_rare(self, inputs: Mapping[str, Tensor], draws: Tensor) -> dict[str, Tensor]:
        """A masked text keeps its components, as a text that is new does."""
        counts = draws.new_tensor(self.vocabulary.counts)
        rarity = (RARE_COUNT / (RARE_COUNT + counts))[inputs["tokens"]]
        tokens = self._unknown(inputs["tokens"], draws < rarity)
        return {"tokens": tokens} | self._features.mask_rare(inputs, draws)

    def cells(self) -> ReconstructionTargets:
        column_of = self.vocabulary.column_of
        by_frequency = np.lexsort((-self.vocabulary.counts, column_of))
        ranks = np.empty_like(by_frequency)
        columns = column_of[by_frequency]
        ranks[by_frequency] = np.arange(len(column_of)) - columns.searchsorted(columns)
        classes = np.minimum(ranks, _MAX_CLASSES - 1)

        def of(inputs: Mapping[str, Tensor]) -> Tensor:
            tokens = inputs["tokens"]
            is_unknown = tokens < len(self.vocabulary.columns)
            return tokens.new_tensor(classes)[tokens].float().masked_fill(is_unknown, math.nan)

        return ReconstructionTargets(np.arange(len(self.positions)), of, int(classes.max()) + 1)

    def embedding_tables(self) -> list[EmbeddingTable]:
        own = EmbeddingTable("embedding.categorical.weight", "tokens", self.vocabulary.column_of)
        return [own, *self._features.embedding_tables("categorical")]
