"""Further features of a column's cells: their tags, their rank, their vector, or their odd text.

Each gives one input, which is all zeros for a gap. A learned map of it is added to the column's
vector.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add
from typing import ClassVar, Self

import numpy as np

from .._data.chunks import ColumnSubset
from .._head.categorical import Addend, WithAddends
from .._head.embedding import Branch
from .._table import Key
from .._table.lists import split_tags
from .._utils.ops import Array, Tensor
from .._utils.records import stored_as
from .._utils.summaries import mean_and_scale, merge_moments, moments_of
from ..preprocessing.places import PlaceProjection
from ..preprocessing.text._features import TextProjection
from ..preprocessing.vocabulary._counts import extended_tokens, frequent_tokens
from ..preprocessing.vocabulary._tags import UNKNOWN_TAG, TagVocabulary, count_tags
from ..preprocessing.vocabulary._tokens import ColumnTokens, Vocabulary, counted
from .base import EmbeddingTable, FitContext, LinearInput, LinearWeight
from .reading import Reader

# A category or a tag that was seen this many times is swapped for [UNK] half of the time.
RARE_COUNT = 2
# A list of tags is long if its length is at this quantile.
_LONG_LIST_QUANTILE = 0.99
# A cell's unknown tags are capped at this multiple of a long list's length. A lower cap would harm
# a target that grows with the length.
_UNKNOWN_CAP_FACTOR = 4
# The lengths of the lists are measured on a sample of this many rows.
_LENGTH_SAMPLE_ROWS = 10_000
_N_RANK_RAMPS = 8
# In standard deviations.
_MAX_SCORE = 10


@dataclass(frozen=True)
class Feature(ABC):
    """One further input of the column at ``position``, of shape (n_rows, size)."""

    position: int

    kind: ClassVar[str]
    # Whether the input lists tokens, whose vectors are summed, and not numbers.
    is_bag: ClassVar[bool]

    @property
    def name(self) -> str:
        """The name of the feature's input, and of its weight."""
        return f"{self.kind}_{self.position}"

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def read(self, reader: Reader[Array]) -> Array: ...

    def of_categories(self, keys: Sequence[Key]) -> np.ndarray:
        """The input for some cells of a categorical column."""
        raise NotImplementedError

    def mask_rare(self, x: Tensor, draws: Tensor) -> Tensor:
        return x

    def fallback(self) -> np.ndarray | None:
        """For each token, the token whose vector it gets if training never meets it; None if the
        feature has no tokens."""
        return None


def known_tags(
    context: FitContext, j: int, separator: str | None, old: ColumnTokens | None = None
) -> ColumnTokens:
    """The tags of column ``j`` that get their own token, added to any ``old`` ones of a source."""
    source = ColumnSubset(context.data, context.schema)
    by_tag = source.reduce(lambda chunk: count_tags(chunk.table, j, separator), add)
    values, counts = counted(by_tag, by_tag.values())
    select = frequent_tokens if old is None else partial(extended_tokens, old)
    min_count, limit = math.ceil(context.min_rows), context.vocabulary.max_categories
    return select(values, counts, counts.sum(), min_count, limit)


@stored_as("tag_feature")
class TagFeature(Feature):
    """The tags in each cell. Each has a learned vector, and a cell's vectors are summed."""

    vocabulary: TagVocabulary

    kind, is_bag = "tags", True

    @classmethod
    def fit(cls, context: FitContext, j: int, separator: str | None = None) -> Self:
        tags = TagVocabulary(known_tags(context, j, separator), separator)
        sample = context.data.sampled().thinned(_LENGTH_SAMPLE_ROWS)
        lengths = sample.stacked(lambda c: tags.counts(context.schema.view(c.table), j).sum(axis=1))
        # Empty lists say nothing of the length. The 1 serves a sample that has no others.
        long = np.quantile(np.r_[1, lengths[lengths > 0]], _LONG_LIST_QUANTILE, method="lower")
        return cls(j, replace(tags, max_unknown=_UNKNOWN_CAP_FACTOR * int(long)))

    @property
    def size(self) -> int:
        return self.vocabulary.n_tokens

    def read(self, reader: Reader[Array]) -> Array:
        return reader.tags(self.position, self.vocabulary)

    def of_categories(self, keys: Sequence[Key]) -> np.ndarray:
        assert self.vocabulary.separator is not None
        return self.vocabulary.encode([split_tags(key, self.vocabulary.separator) for key in keys])

    def mask_rare(self, x: Tensor, draws: Tensor) -> Tensor:
        rarity = np.r_[0, 0, RARE_COUNT / (RARE_COUNT + self.vocabulary.known.counts)]
        # One number is drawn for the cell. Shifted by each token, it gives each tag a turn.
        shifts = np.arange(self.size) * 0.6180339887 % 1
        is_swapped = (draws + draws.new_tensor(shifts)[x]) % 1 < draws.new_tensor(rarity)[x]
        return x.masked_fill(is_swapped, UNKNOWN_TAG)

    def fallback(self) -> np.ndarray:
        return np.minimum(np.arange(self.size), UNKNOWN_TAG)


@stored_as("rank_feature")
class RankFeature(Feature):
    """An ordered category's rank, and a few ramps of it."""

    # It has all categories that the column's type declares, in their order.
    vocabulary: Vocabulary

    kind, is_bag = "ranks", False

    @classmethod
    def of(cls, j: int, order: Sequence[Key], n_columns: int) -> Self:
        return cls(j, Vocabulary.listing({j: order}, n_columns))

    @cached_property
    def _by_token(self) -> np.ndarray:
        ranks = np.linspace(0, 1, len(self.vocabulary.columns[self.position].categories))[:, None]
        n_ramps = min(_N_RANK_RAMPS, len(ranks) - 1)
        ramps = (ranks * n_ramps - np.arange(n_ramps)).clip(0, 1)
        # The line outweighs the ramps, so that it is extended to grades beyond those that occur.
        features = np.hstack([10 * ranks, ramps / 2])
        gaps = [(len(self.vocabulary.columns), 0), (0, 0)]
        return np.pad(features - features.mean(axis=0), gaps).astype(np.float32)

    @property
    def size(self) -> int:
        return self._by_token.shape[1]

    def read(self, reader: Reader[Array]) -> Array:
        tokens = reader.tokens([self.position], self.vocabulary)[:, 0]
        return reader.ops.take(reader.ops.constant(self._by_token), tokens)

    def of_categories(self, keys: Sequence[Key]) -> np.ndarray:
        return self._by_token[[self.vocabulary.lookups[self.position].get(key, 0) for key in keys]]


@stored_as("odd_text_feature")
class OddTextFeature(Feature):
    """A token for each text that recurs among a column's numbers, such as "Varies"."""

    texts: tuple[str, ...]

    kind, is_bag = "odd", True

    @property
    def size(self) -> int:
        return 1 + len(self.texts)

    def read(self, reader: Reader[Array]) -> Array:
        return reader.odd_texts(self.position, self.texts)


@stored_as("value_feature")
class ValueFeature(Feature):
    """A token for each recurring number of a column that came as text. Such a column may be codes,
    whose size means nothing."""

    # In rising order.
    values: np.ndarray

    kind, is_bag = "value", True

    @property
    def size(self) -> int:
        return 1 + len(self.values)

    def read(self, reader: Reader[Array]) -> Array:
        index, is_known = reader.ops.find(self.values, reader.numbers([self.position])[:, 0])
        return reader.ops.fill(index + 1, ~is_known, 0)[:, None]


@stored_as("text_effect_feature")
class TextEffectFeature(Feature):
    """A text's effect on the target, which a pipeline shows in that column's vector."""

    effect: TextProjection

    kind, is_bag = "effect", False

    @property
    def size(self) -> int:
        return self.effect.width

    def read(self, reader: Reader[Array]) -> Array:
        return reader.text(self.position, self.effect)

    def of_categories(self, keys: Sequence[Key]) -> np.ndarray:
        return self.effect.encode(keys)


@stored_as("place_effect_feature")
class PlaceEffectFeature(TextEffectFeature):
    """The same for a coordinate's share of its place's effect."""

    effect: PlaceProjection  # type: ignore[assignment]

    def read(self, reader: Reader[Array]) -> Array:
        return reader.place(self.effect)


@stored_as("vector_feature")
class VectorFeature(Feature):
    """A vector's numbers as z-scores, scaled together to a length of about 1."""

    mean: np.ndarray
    scale: np.ndarray

    kind, is_bag = "vector", False

    @classmethod
    def fit(cls, context: FitContext, j: int) -> Self:
        view, sample = context.schema.view, context.data.sampled()
        length = max(sample.gather(lambda chunk: view(chunk.table).vectors(j).shape[1])) or 1
        moments = ColumnSubset(sample, context.schema).reduce(
            lambda chunk: moments_of(chunk.table.vectors(j, length).astype(np.float64)),
            merge_moments,
        )
        return cls(j, *(x.astype(np.float32) for x in mean_and_scale(moments)))

    @property
    def size(self) -> int:
        return len(self.mean)

    def read(self, reader: Reader[Array]) -> Array:
        return self.scaled(reader, reader.vectors(self.position, self.size))

    def scaled(self, reader: Reader[Array], vectors: Array) -> Array:
        ops = reader.ops
        scores = (vectors - ops.constant(self.mean)) / ops.constant(self.scale)
        scores = ops.clip(ops.fill(scores, ops.gaps(scores), 0), -_MAX_SCORE, _MAX_SCORE)
        return scores * self.size**-0.5


@dataclass(frozen=True)
class Features:
    """The features of one column group. The group's methods call those of the same name here, to
    add the features' inputs, weights and masks to their own."""

    each: tuple[Feature, ...]
    # The positions of all of the group's columns.
    positions: tuple[int, ...]

    def _column(self, feature: Feature) -> int:
        return self.positions.index(feature.position)

    def addend(self, feature: Feature) -> Addend:
        return Addend(feature.name, self._column(feature), feature.size, feature.is_bag)

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        return {feature.name: feature.read(reader) for feature in self.each}

    def added_to(self, branch: Branch) -> Branch:
        """The ``branch``, with a learned map of each feature added to its column's vector."""
        if not self.each:
            return branch
        layer = WithAddends(branch.layer, len(self.positions), tuple(map(self.addend, self.each)))
        return replace(branch, layer=layer, inputs=(*branch.inputs, *(f.name for f in self.each)))

    def linear_inputs(self) -> dict[str, LinearInput]:
        return {
            f.name: LinearInput("bag" if f.is_bag else "vector", (f.position,), f.size)
            for f in self.each
        }

    def linear_weights(self) -> dict[str, LinearWeight]:
        return {f.name: LinearWeight(np.full(f.size, self._column(f)), False) for f in self.each}

    def embedding_tables(self, branch: str) -> list[EmbeddingTable]:
        pairs = ((feature.name, feature.fallback()) for feature in self.each)
        return [
            EmbeddingTable(f"embedding.{branch}.{k}", k, rows)
            for k, rows in pairs
            if rows is not None
        ]

    def mask(self, inputs: Mapping[str, Tensor], is_masked: Tensor) -> dict[str, Tensor]:
        masks = {f.name: is_masked[:, self._column(f), None] for f in self.each}
        return {name: inputs[name].masked_fill(mask, 0) for name, mask in masks.items()}

    def mask_rare(self, inputs: Mapping[str, Tensor], draws: Tensor) -> dict[str, Tensor]:
        pairs = ((f, draws[:, self._column(f), None]) for f in self.each)
        return {f.name: f.mask_rare(inputs[f.name], own) for f, own in pairs}
