"""Categorical columns: a token for each cell, and a learned vector for each token."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from ..._stats.readers import Reader
from ..._stats.vocabulary import Vocabulary
from ..._table import CATEGORICAL
from ..._utils.ops import Array
from ..._utils.records import stored_as
from ..embedding import Branch
from ..layers.base import Layer
from ..layers.categorical import TokenVectors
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


def categorical_branch(layer: Layer, positions: tuple[int, ...]) -> Branch:
    return Branch("categorical", layer, positions, ("tokens",), is_valueless=True)


@stored_as("categories")
@dataclass(frozen=True)
class Categories(ColumnGroup):
    """Its input is ``tokens``."""

    positions: tuple[int, ...]
    vocabulary: Vocabulary
    d_embedding: int

    @classmethod
    def claims(cls, context: FitContext) -> tuple[int, ...]:
        return context.schema.positions(CATEGORICAL)

    @classmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self:
        width = int(getattr(context.config.num, "d_embedding", _DEFAULT_WIDTH))
        return cls(positions, context.vocabulary, width)

    @property
    def chunk_width(self) -> float:
        # Each chunk looks up its distinct categories anew, so these columns count for an eighth:
        # chunks stay long, and their tokens take 134 MB at most.
        return len(self.positions) / 8

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        return {"tokens": reader.tokens(self.positions, self.vocabulary)}

    def branches(self) -> list[Branch]:
        layer = TokenVectors(len(self.vocabulary.owners), self.d_embedding)
        return [categorical_branch(layer, self.positions)] if self.positions else []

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
        layer = TokenVectors(len(self.vocabulary.owners), self.d_embedding)
        alone = categorical_branch(layer, (j,))
        return network.embedding.part(alone, {"tokens": tokens[:, None]})[:, 0]

    def hide(self, inputs: Mapping[str, "Tensor"], is_hidden: "Tensor") -> dict[str, "Tensor"]:
        tokens = inputs["tokens"]
        return {"tokens": tokens.new_tensor(self.positions).where(is_hidden, tokens)}

    def rarity(self, inputs: Mapping[str, "Tensor"]) -> "Tensor":
        tokens = inputs["tokens"]
        counts = tokens.new_empty(0).float().new_tensor(self.vocabulary.counts)
        return (_RARE_COUNT / (_RARE_COUNT + counts))[tokens]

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
