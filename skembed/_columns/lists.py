"""Columns whose cells hold lists: of tags, or of the numbers of a vector."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from .._head.categorical import Projection, TokenVectors
from .._head.embedding import Branch
from .._table import TAGS, VECTOR
from .._utils.ops import Array, Tensor
from .._utils.records import stored_as
from ..preprocessing.vocabulary._tags import UNKNOWN_TAG
from .base import (
    ColumnGroup,
    EmbeddingTable,
    FitContext,
    LinearInput,
    LinearWeight,
    ReconstructionTargets,
)
from .features import Feature, Features, TagFeature, VectorFeature
from .reading import Reader

# A fit without a target reconstructs this many of a column's tags or numbers.
_N_RECONSTRUCTED = 32
_D_BACKBONE_VECTOR = 32


@dataclass(frozen=True)
class ListColumn(ColumnGroup):
    """One column. Its vector is a learned one for a gap; otherwise it is another, plus a learned
    map of the cell's ``feature``."""

    positions: tuple[int, ...]
    d_embedding: int
    feature: Feature

    role: ClassVar[str]

    @classmethod
    def claims(cls, context: FitContext) -> tuple[int, ...]:
        return context.schema.positions(cls.role)

    @classmethod
    def divide(
        cls, context: FitContext, positions: tuple[int, ...]
    ) -> list[tuple[FitContext, tuple[int, ...]]]:
        return [(context, (j,)) for j in positions]

    @cached_property
    def _features(self) -> Features:
        return Features((self.feature,), self.positions)

    @property
    def _is_present(self) -> str:
        """The name of the input that holds token 0 for a gap, and 1 otherwise."""
        return f"has_{self.feature.name}"

    @abstractmethod
    def _read(self, reader: Reader[Array]) -> tuple[Array, Array]:
        """A mask of the cells that are present, and the feature."""

    @abstractmethod
    def _reconstructed(self, feature: Tensor) -> Tensor: ...

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        is_present, feature = self._read(reader)
        tokens = reader.ops.cast(is_present, np.int64)[:, None]
        return {self._is_present: tokens, self.feature.name: feature}

    def branches(self) -> list[Branch]:
        layer, inputs = TokenVectors(2, self.d_embedding), (self._is_present,)
        branch = Branch(self.feature.name, layer, self.positions, inputs, adds_unit_wave=True)
        return [self._features.added_to(branch)]

    def with_widths(self, widths: Sequence[int]) -> Self:
        return replace(self, d_embedding=widths[0])

    def linear_inputs(self) -> dict[str, LinearInput]:
        presence = LinearInput("tokens", self.positions, 2)
        return {self._is_present: presence} | self._features.linear_inputs()

    def linear_weights(self, branch: Branch) -> dict[str, LinearWeight]:
        return {"weight": LinearWeight(np.zeros(2), True)} | self._features.linear_weights()

    def embedding_tables(self) -> list[EmbeddingTable]:
        return self._features.embedding_tables(self.feature.name)

    def mask(self, inputs: Mapping[str, Tensor], is_masked: Tensor) -> dict[str, Tensor]:
        gaps = {self._is_present: inputs[self._is_present].masked_fill(is_masked, 0)}
        return gaps | self._features.mask(inputs, is_masked)

    def mask_rare(self, inputs: Mapping[str, Tensor], draws: Tensor) -> dict[str, Tensor]:
        return self._features.mask_rare(inputs, draws)

    def cells(self) -> ReconstructionTargets:
        def of(inputs: Mapping[str, Tensor]) -> Tensor:
            values = self._reconstructed(inputs[self.feature.name])
            return values.masked_fill(inputs[self._is_present] == 0, math.nan)

        n_cells = min(self.feature.size, _N_RECONSTRUCTED)
        return ReconstructionTargets(np.zeros(n_cells, np.intp), of, needs_scaling=True)


@stored_as("tags")
class Tags(ListColumn):
    """A column whose cells are lists of tags."""

    feature: TagFeature

    role = TAGS

    @classmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self:
        return cls(positions, context.token_width, TagFeature.fit(context, positions[0]))

    def _read(self, reader: Reader[Array]) -> tuple[Array, Array]:
        return reader.has_list(self.positions[0]), self.feature.read(reader)

    def describe(self) -> dict[str, list[int]]:
        return {"n_categories": [len(self.feature.vocabulary.known.categories)]}

    def _reconstructed(self, feature: Tensor) -> Tensor:
        """Whether the cell has each of the commonest tags."""
        counts = np.r_[[0] * (UNKNOWN_TAG + 1), self.feature.vocabulary.known.counts]
        places = np.argsort(np.argsort(-counts, kind="stable")).clip(0, _N_RECONSTRUCTED)
        places[0] = _N_RECONSTRUCTED
        found = feature.new_zeros((len(feature), _N_RECONSTRUCTED + 1)).float()
        found.scatter_(1, feature.new_tensor(places).long()[feature], 1)
        return found[:, : min(len(counts), _N_RECONSTRUCTED)]


@stored_as("vectors")
class Vectors(ListColumn):
    """A column whose cells are vectors of one length."""

    feature: VectorFeature

    role = VECTOR

    @classmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self:
        return cls(positions, context.token_width, VectorFeature.fit(context, positions[0]))

    @property
    def chunk_width(self) -> float:
        return self.feature.size / 8

    def _read(self, reader: Reader[Array]) -> tuple[Array, Array]:
        vectors, xp = reader.vectors(self.positions[0], self.feature.size), reader.ops.xp
        return ~xp.all(xp.isnan(vectors), axis=1), self.feature.scaled(reader, vectors)

    def backbone_branches(self) -> list[Branch]:
        layer = Projection(1, self.feature.size, _D_BACKBONE_VECTOR)
        return [Branch(f"wide_{self.feature.name}", layer, self.positions, (self.feature.name,))]

    def _reconstructed(self, feature: Tensor) -> Tensor:
        return feature[:, :_N_RECONSTRUCTED]
