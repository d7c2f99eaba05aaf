"""Categorical columns: a token for each cell, and a learned vector for each token."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from ..._stats.census import ColumnCounts
from ..._stats.readers import Reader
from ..._stats.text import D_SPELLING, Speller
from ..._stats.vocabulary import ColumnTokens, Vocabulary
from ..._table import CATEGORICAL
from ..._utils.ops import Array
from ..._utils.records import stored_as
from ..embedding import Branch
from ..layers.base import Layer
from ..layers.categorical import Projection, SpelledTokens, TokenVectors
from ..linear_path import LinearInput
from ..network import BoundNetwork
from .base import Cells, ColumnGroup, FitContext, Lookup

if TYPE_CHECKING:
    from torch import Tensor

# The width of a category beside the numerical types that have no d_embedding.
_DEFAULT_WIDTH = 16
# A category seen this many times is swapped for [UNK] half of the time.
_RARE_COUNT = 2
# Reconstruction tells this many of a column's most frequent categories apart.
_MAX_CLASSES = 32
_N_REGRESSORS = 4
_D_SPELLED_CONTEXT = 32


def categorical_branch(layer: Layer, positions: tuple[int, ...]) -> Branch:
    inputs = ("tokens", "spellings") if isinstance(layer, SpelledTokens) else ("tokens",)
    return Branch("categorical", layer, positions, inputs, is_valueless=True)


def _keeping_rare(speller: Speller, counts: ColumnCounts, tokens: ColumnTokens) -> Speller:
    known = set(tokens.categories)
    commonest = counts["values"][np.argsort(-counts["counts"], kind="stable")]
    rare = dict.fromkeys(key for key in [*commonest, *speller.rare_keys] if key not in known)
    return speller.keeping(list(rare))


@stored_as("categories")
@dataclass(frozen=True)
class Categories(ColumnGroup):
    """Its inputs are ``tokens``, and ``spellings`` if any of its columns are text."""

    positions: tuple[int, ...]
    vocabulary: Vocabulary
    d_embedding: int
    # By position, in order.
    spellers: dict[int, Speller] = field(default_factory=dict)

    @classmethod
    def claims(cls, context: FitContext) -> tuple[int, ...]:
        return context.schema.positions(CATEGORICAL)

    @classmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self:
        width = int(getattr(context.config.num, "d_embedding", _DEFAULT_WIDTH))
        columns, counts = context.vocabulary.columns, context.counts
        spellers = {
            j: _keeping_rare(Speller.fit(counts[j]["values"], context.seed), counts[j], columns[j])
            for j in positions
            if columns[j].is_spelled
        }
        return cls(positions, context.vocabulary, width, spellers)

    def renewed(
        self, context: FitContext, weights: Mapping[str, np.ndarray]
    ) -> tuple[Self, dict[str, np.ndarray]]:
        """A new category starts from its column's [UNK] vector."""
        vocabulary, rows = context.vocabulary, context.vocabulary.owners.copy()
        for j in self.positions:
            for key, token in vocabulary.lookups[j].items():
                rows[token] = self.vocabulary.lookups[j].get(key, j)
        spellers = {
            j: _keeping_rare(speller, context.counts[j], vocabulary.columns[j])
            for j, speller in self.spellers.items()
        }
        [lookup] = self.lookups()
        group = replace(self, vocabulary=vocabulary, spellers=spellers)
        return group, {lookup.weight: weights[lookup.weight][rows]}

    @property
    def chunk_width(self) -> float:
        # Each chunk looks up its distinct categories anew, so these columns count for an eighth:
        # chunks stay long, and their tokens take 134 MB at most.
        return len(self.positions) / 8 + len(self.spellers) * D_SPELLING / 8

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        columns = {"tokens": reader.tokens(self.positions, self.vocabulary)}
        if spellings := [
            reader.spellings(*pair, self.vocabulary) for pair in self.spellers.items()
        ]:
            columns["spellings"] = reader.ops.concat([x[:, None, :] for x in spellings], 1)
        return columns

    def branches(self) -> list[Branch]:
        layer = TokenVectors(len(self.vocabulary.owners), self.d_embedding)
        if spelled := list(self.spellers):
            places = (spelled.index(j) if j in spelled else len(spelled) for j in self.positions)
            layer = SpelledTokens(
                layer.n_tokens, self.d_embedding, tuple(places), len(spelled), D_SPELLING
            )
        return [categorical_branch(layer, self.positions)] if self.positions else []

    def context(self) -> list[Branch]:
        layer = Projection(len(self.spellers), D_SPELLING, _D_SPELLED_CONTEXT)
        return (
            [Branch("text", layer, tuple(self.spellers), ("spellings",))] if self.spellers else []
        )

    def describe(self) -> dict[str, list[int]]:
        return {
            "n_categories": [len(self.vocabulary.columns[j].categories) for j in self.positions]
        }

    def regressors(self, inputs: Mapping[str, np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        for j, tokens in zip(self.positions, inputs["tokens"].T, strict=True):
            by_frequency = np.argsort(-self.vocabulary.columns[j].counts, kind="stable")
            for token in self.vocabulary.offsets[j] + by_frequency[:_N_REGRESSORS]:
                yield j, tokens == token

    def linear_inputs(self) -> dict[str, LinearInput]:
        return {"tokens": LinearInput(len(self.vocabulary.owners))}

    def vectors(self, network: BoundNetwork[np.ndarray], j: int) -> np.ndarray:
        """A row for each category of the column at position ``j``, then one for its [UNK]."""
        tokens = np.append(np.arange(*self.vocabulary.offsets[j : j + 2]), j)
        weights = network.weights.under("embedding.categorical")
        vectors = weights["weight"][tokens]
        if j in self.spellers:
            spellings = self.spellers[j].spell([*self.vocabulary.columns[j].categories, None])
            vectors += spellings @ weights["projection"][list(self.spellers).index(j)]
        offset = network.embedding.valueless
        return vectors if offset is None else vectors + offset

    def _unknown(self, tokens: "Tensor", is_hidden: "Tensor") -> "Tensor":
        return tokens.new_tensor(self.positions).where(is_hidden, tokens)

    def hide(self, inputs: Mapping[str, "Tensor"], is_hidden: "Tensor") -> dict[str, "Tensor"]:
        hidden = {"tokens": self._unknown(inputs["tokens"], is_hidden)}
        if self.spellers:
            is_text_hidden = is_hidden[:, [self.positions.index(j) for j in self.spellers], None]
            hidden["spellings"] = inputs["spellings"].masked_fill(is_text_hidden, 0)
        return hidden

    def hide_rare(self, inputs: Mapping[str, "Tensor"], draws: "Tensor") -> dict[str, "Tensor"]:
        """The spelling stays, as it does for a value that is new."""
        counts = draws.new_tensor(self.vocabulary.counts)
        rarity = (_RARE_COUNT / (_RARE_COUNT + counts))[inputs["tokens"]]
        return {"tokens": self._unknown(inputs["tokens"], draws < rarity)}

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
        return [Lookup("embedding.categorical.weight", "tokens", self.vocabulary.owners)]
