"""Categorical columns: a token for each cell, and a learned vector for each token."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np

from ..._estimator import fitted_state
from ..._table import CATEGORICAL
from ..._utils.messages import warn
from ..._utils.ops import NUMPY, Array
from ..._utils.records import stored_as
from ...preprocessing import FeatureVocabulary
from ...preprocessing.vocabulary._counts import ColumnCounts
from ...preprocessing.vocabulary._tags import find_separator
from ...preprocessing.vocabulary._text import D_NGRAMS, NgramEncoder, is_text
from ...preprocessing.vocabulary._tokens import ColumnTokens, Vocabulary
from ..embedding import Branch, ServedEmbedding
from ..layers.base import Layer
from ..layers.categorical import Projection, TextTokens, TokenVectors
from ..readers import Reader
from .base import (
    CarryOver,
    Cells,
    ClaimingGroup,
    FitContext,
    LinearInput,
    LinearWeight,
    Lookup,
    NamedPreprocessor,
)
from .features import RARE_COUNT, Feature, Features, RankFeature, TagFeature, take_rows

if TYPE_CHECKING:
    from torch import Tensor

# Reconstruction tells this many of a column's most frequent categories apart.
_MAX_CLASSES = 32
_N_REGRESSORS = 8
_D_BACKBONE_TEXT = 32


def categorical_branch(layer: Layer, positions: tuple[int, ...]) -> Branch:
    inputs = ("tokens", "ngrams") if isinstance(layer, TextTokens) else ("tokens",)
    return Branch("categorical", layer, positions, inputs, adds_unit_wave=True)


def _with_rare_values(
    encoder: NgramEncoder, counts: ColumnCounts, tokens: ColumnTokens
) -> NgramEncoder:
    known = set(tokens.categories)
    commonest = counts["values"][np.argsort(-counts["counts"], kind="stable")]
    rare = dict.fromkeys(key for key in [*commonest, *encoder.rare_keys] if key not in known)
    return encoder.with_rare_values(list(rare))


def _warn_of_identifiers(name: str, column: ColumnCounts, unseen_share: float) -> None:
    if column["n_present"] >= 20 and unseen_share * column["n_rows"] > 0.9 * column["n_present"]:
        warn(
            f"Column {name!r} is unique or rare in nearly every row, like an identifier, so little "
            f"can be learned from it. Drop it, or if its spelling matters, pass text={[name]}."
        )


def _feature_of(context: FitContext, j: int) -> Feature | None:
    """The rank of an ordered column, or the tags of one whose text is a list."""
    orders = context.data.sampled().gather(lambda chunk: context.schema.view(chunk.table).order(j))
    if len(order := max(orders, key=len)) > 2:
        return RankFeature.of(j, order, len(context.schema))
    separator = find_separator(context.counts[j]["values"])
    return None if separator is None else TagFeature.fit(context, j, separator)


@stored_as("categories")
@dataclass(frozen=True)
class Categories(ClaimingGroup):
    """The categorical columns. Its inputs are ``tokens``, ``ngrams`` if any hold text, and
    those of its features."""

    positions: tuple[int, ...]
    # It has tokens for every column of the table, of which the group takes its own.
    preprocessor: FeatureVocabulary
    d_embedding: int
    # For each text column, by position and in that order.
    ngram_encoders: dict[int, NgramEncoder] = field(default_factory=dict)
    features: tuple[Feature, ...] = ()

    @classmethod
    def claims(cls, context: FitContext) -> tuple[int, ...]:
        return context.schema.positions(CATEGORICAL)

    @classmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self:
        columns, encoders = fitted_state(context.vocabulary).vocabulary.columns, {}
        features = {j: feature for j in positions if (feature := _feature_of(context, j))}
        for j in positions:
            counts, named, name = context.counts[j], context.text, context.schema.names[j]
            if is_text(counts["values"], counts["n_present"]) if named is None else j in named:
                encoder = NgramEncoder.fit(counts["values"], context.seed)
                encoder.warn_of_long_texts(name, counts["values"])
                encoders[j] = _with_rare_values(encoder, counts, columns[j])
            elif j not in features:
                _warn_of_identifiers(name, counts, columns[j].unseen_share)
        return cls(
            positions, context.vocabulary, context.token_width, encoders, tuple(features.values())
        )

    @cached_property
    def _features(self) -> Features:
        return Features(self.features, self.positions)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return fitted_state(self.preprocessor).vocabulary

    def preprocessors(self) -> list[NamedPreprocessor]:
        every_column = tuple(range(len(self.vocabulary.columns)))
        return [NamedPreprocessor("vocabulary", self.preprocessor, every_column)]

    def extended(self, context: FitContext) -> tuple[Self, CarryOver]:
        """Take the extended vocabulary. A new category starts from its column's [UNK] vector."""
        vocabulary = fitted_state(context.vocabulary).vocabulary
        rows = vocabulary.owners.copy()
        for j in self.positions:
            for key, token in vocabulary.lookups[j].items():
                rows[token] = self.vocabulary.lookups[j].get(key, j)
        ngram_encoders = {
            j: _with_rare_values(encoder, context.counts[j], vocabulary.columns[j])
            for j, encoder in self.ngram_encoders.items()
        }
        features, taken = self._features.extended(context, "categorical")
        group = replace(self, preprocessor=context.vocabulary, ngram_encoders=ngram_encoders)
        taken[self.lookups()[0].weight] = rows
        return replace(group, features=features), partial(take_rows, taken)

    @property
    def chunk_width(self) -> float:
        # Each chunk looks up its distinct categories anew, so these columns count for an eighth:
        # chunks stay long, and their tokens take 134 MB at most.
        return len(self.positions) / 8 + len(self.ngram_encoders) * D_NGRAMS / 8

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        # A rank gives its own warning about an unknown grade. New lists of tags are as usual as
        # new texts.
        quiet = [f.position for f in self.features if isinstance(f, RankFeature)]
        text = [*self.ngram_encoders, *(feature.position for feature in self.features)]
        columns = {"tokens": reader.tokens(self.positions, self.vocabulary, quiet=quiet, text=text)}
        if ngrams := [
            reader.ngrams(*pair, self.vocabulary) for pair in self.ngram_encoders.items()
        ]:
            columns["ngrams"] = reader.ops.concat([x[:, None, :] for x in ngrams], 1)
        return columns | self._features.read(reader)

    def branches(self) -> list[Branch]:
        layer = TokenVectors(len(self.vocabulary.owners), self.d_embedding)
        if text := list(self.ngram_encoders):
            places = (text.index(j) if j in text else len(text) for j in self.positions)
            layer = TextTokens(layer.n_tokens, self.d_embedding, tuple(places), len(text), D_NGRAMS)
        branch = self._features.added_to(categorical_branch(layer, self.positions))
        return [branch] if self.positions else []

    def backbone_branches(self) -> list[Branch]:
        layer = Projection(len(self.ngram_encoders), D_NGRAMS, _D_BACKBONE_TEXT)
        return (
            [Branch("text", layer, tuple(self.ngram_encoders), ("ngrams",))]
            if self.ngram_encoders
            else []
        )

    def describe(self) -> dict[str, list[int]]:
        return {
            "n_categories": [len(self.vocabulary.columns[j].categories) for j in self.positions]
        }

    def regressors(self, reader: Reader[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        for j in self.positions:
            tokens = reader.tokens([j], self.vocabulary)[:, 0]
            by_frequency = np.argsort(-self.vocabulary.columns[j].counts, kind="stable")
            for token in self.vocabulary.offsets[j] + by_frequency[:_N_REGRESSORS]:
                yield j, tokens == token

    def linear_inputs(self) -> dict[str, LinearInput]:
        inputs = {"tokens": LinearInput("tokens", self.positions, len(self.vocabulary.owners))}
        text = (
            {"ngrams": LinearInput("vector", tuple(self.ngram_encoders))}
            if self.ngram_encoders
            else {}
        )
        return inputs | text | self._features.linear_inputs()

    def linear_weights(self, branch: Branch) -> dict[str, LinearWeight]:
        columns = np.full(len(self.vocabulary.columns), -1)
        columns[list(self.positions)] = np.arange(len(self.positions))
        weights = {"weight": LinearWeight(columns[self.vocabulary.owners], is_intercept=True)}
        if text := list(self.ngram_encoders):
            weights["projection"] = LinearWeight(columns[text], is_intercept=False)
        return weights | self._features.linear_weights()

    def vectors(self, served: ServedEmbedding, j: int) -> np.ndarray:
        """The vector of each category of the column at position ``j``, and then of its [UNK]."""
        tokens = np.append(np.arange(*self.vocabulary.offsets[j : j + 2]), j)
        weights = served.weights.under("categorical")
        vectors = weights["weight"][tokens]
        keys = [*self.vocabulary.columns[j].categories, None]
        for feature in (f for f in self.features if f.position == j):
            addend = self._features.addend(feature)
            vectors += addend.apply(NUMPY, weights[addend.name], feature.of_categories(keys))
        if j in self.ngram_encoders:
            ngrams = self.ngram_encoders[j].encode(keys)
            vectors += ngrams @ weights["projection"][list(self.ngram_encoders).index(j)]
        unit_wave = served.bound.unit_wave
        return vectors if unit_wave is None else vectors + unit_wave

    def _unknown(self, tokens: "Tensor", is_masked: "Tensor") -> "Tensor":
        return tokens.new_tensor(self.positions).where(is_masked, tokens)

    def mask(self, inputs: Mapping[str, "Tensor"], is_masked: "Tensor") -> dict[str, "Tensor"]:
        masked = {"tokens": self._unknown(inputs["tokens"], is_masked)}
        if self.ngram_encoders:
            is_text_masked = is_masked[
                :, [self.positions.index(j) for j in self.ngram_encoders], None
            ]
            masked["ngrams"] = inputs["ngrams"].masked_fill(is_text_masked, 0)
        return masked | self._features.mask(inputs, is_masked)

    def mask_rare(self, inputs: Mapping[str, "Tensor"], draws: "Tensor") -> dict[str, "Tensor"]:
        """A masked text keeps its n-grams, as a text that is new does."""
        counts = draws.new_tensor(self.vocabulary.counts)
        rarity = (RARE_COUNT / (RARE_COUNT + counts))[inputs["tokens"]]
        tokens = self._unknown(inputs["tokens"], draws < rarity)
        return {"tokens": tokens} | self._features.mask_rare(inputs, draws)

    def cells(self) -> Cells:
        owners = self.vocabulary.owners
        by_frequency = np.lexsort((-self.vocabulary.counts, owners))
        ranks = np.empty_like(by_frequency)
        columns = owners[by_frequency]
        ranks[by_frequency] = np.arange(len(owners)) - columns.searchsorted(columns)
        classes = np.minimum(ranks, _MAX_CLASSES - 1)

        def of(inputs: Mapping[str, "Tensor"]) -> "Tensor":
            tokens = inputs["tokens"]
            is_unknown = tokens < len(self.vocabulary.columns)
            return tokens.new_tensor(classes)[tokens].float().masked_fill(is_unknown, math.nan)

        return Cells(np.arange(len(self.positions)), of, int(classes.max()) + 1)

    def lookups(self) -> list[Lookup]:
        own = Lookup("embedding.categorical.weight", "tokens", self.vocabulary.owners)
        return [own, *self._features.lookups("categorical")]
