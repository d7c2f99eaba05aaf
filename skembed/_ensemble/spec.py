"""All of one fold's model that is settled before its network trains."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Self

import numpy as np

from .._data.chunks import Chunk
from .._data.dataset import Folds
from .._forecast.level import Level
from .._network.embedding import Embedding
from .._network.encoder import Encoding
from .._network.groups import Categories, ColumnGroup, Times, embedding_of
from .._network.groups.base import FitContext, LinearInput
from .._network.layers.backbones import Backbone, SharedMLP
from .._network.network import Network
from .._network.tasks.base import Task
from .._table import Schema
from .._utils.records import stored_as
from ..preprocessing.temporal._harmonics import DAY
from ..preprocessing.temporal._timeline import Timeline
from ..preprocessing.vocabulary._counts import ColumnCounts

# So that the level outweighs what else those coordinates hold.
_LEVEL_GAIN = 5


@stored_as("model_spec")
@dataclass(frozen=True)
class ModelSpec:
    schema: Schema
    groups: tuple[ColumnGroup, ...]
    task: Task
    backbone: Backbone
    # The share of each column's cells that were missing at fit.
    missing_shares: list[float]
    level: Level | None = None
    # The parts, "embedding" and "backbone", that are half as wide as users see them.
    halved: tuple[str, ...] = ()
    # See Network.has_skip.
    has_skip: bool = False

    @cached_property
    def active_groups(self) -> list[ColumnGroup]:
        """The groups that have columns."""
        return [group for group in self.groups if group.positions]

    @cached_property
    def encodings(self) -> list[Encoding]:
        """Everything that gives the model an input."""
        return [*self.active_groups, self.level] if self.level else [*self.active_groups]

    @property
    def linear_inputs(self) -> dict[str, LinearInput]:
        return {k: x for group in self.active_groups for k, x in group.linear_inputs().items()}

    @property
    def categories(self) -> Categories:
        return next(group for group in self.groups if isinstance(group, Categories))

    @property
    def histories(self) -> dict[int, Timeline]:
        """By position, the time columns along which the target may have a level."""
        return next(group.histories for group in self.groups if isinstance(group, Times))

    def time_blocks(self) -> Callable[[Chunk], np.ndarray] | None:
        """A function that numbers each row's block of time, if the table has dates."""
        return next(filter(None, (group.time_blocks(self.schema) for group in self.groups)), None)

    def extended(
        self, context: FitContext, weights: Mapping[str, np.ndarray]
    ) -> tuple[Self, dict[str, np.ndarray]]:
        """Extend the groups to the data of a further fit, and return the weights to start from."""
        groups, start = list(self.groups), dict(weights)
        for i, group in enumerate(groups):
            if group.positions:
                groups[i], changed = group.extended(context, weights)
                start |= changed
        shares = missing_shares(context.counts)
        return replace(self, groups=tuple(groups), missing_shares=shares), start

    def for_folds(self, context: FitContext, folds: Folds) -> list[Self]:
        """A spec for each fold, whose groups have learned from that fold's training targets."""
        for j, timeline in list(self.histories.items())[:1]:
            context = replace(context, days=partial(_days, self.schema, j, timeline))
        by_group = [group.for_folds(context, folds) for group in self.groups]
        return [replace(self, groups=tuple(chain(*own))) for own in zip(*by_group, strict=True)]

    def resized(self, parts: Collection[str], factor: float) -> Self:
        """The spec with the width of its ``"embedding"`` or ``"backbone"`` times ``factor``."""
        groups, backbone = self.groups, self.backbone
        if "embedding" in parts:
            groups = tuple(group.resized(factor) for group in groups)
        if "backbone" in parts:
            assert isinstance(backbone, SharedMLP)
            backbone = replace(backbone, d_hidden=int(backbone.d_hidden * factor))
        return replace(self, groups=groups, backbone=backbone)

    def level_weights(self, network: Network) -> dict[str, np.ndarray]:
        """The weight that puts the level into the first coordinates of its time column's vector."""
        if self.level is None or not self.backbone.is_nonlinear:
            return {}
        [branch] = (
            b for b in network.embedding.branches if b.positions == (self.level.grid.position,)
        )
        d = branch.layer.d_embedding
        level = _LEVEL_GAIN * self.level.pooled()[:, :d]
        padded = np.pad(level, [(0, 0), (0, d - level.shape[1])]).astype(np.float32)
        return {f"embedding.{branch.name}.date_level": padded}

    def network(self, n_outputs: int) -> Network:
        embedding = embedding_of(self.groups)
        backbone, context = self.backbone, []
        for group in self.groups:
            context += group.backbone_branches() if backbone.is_nonlinear else []
            backbone = group.wrap_backbone(backbone, embedding)
        return Network(embedding, Embedding(tuple(context)), backbone, n_outputs, self.has_skip)


def _days(schema: Schema, j: int, timeline: Timeline, chunk: Chunk) -> np.ndarray:
    return np.floor(timeline.fourier.read(schema.view(chunk.table), j)[1] / DAY)


def missing_shares(counts: list[ColumnCounts]) -> list[float]:
    return [1 - column["n_present"] / column["n_rows"] for column in counts]
