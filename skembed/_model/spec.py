"""All of one fold's model that is settled before its network trains."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Self

import numpy as np

from .._data.chunks import Chunk
from .._data.folds import Folds
from .._data.target import REGRESSION
from .._forecast.level import Level
from .._network.embedding import Embedding
from .._network.encoder import Encoding
from .._network.groups import Categories, ColumnGroup, Times, embedding_of
from .._network.groups.base import FitContext, LinearInput
from .._network.groups.text_scores import TextScores
from .._network.layers.backbones import Backbone, SharedMLP
from .._network.network import Network
from .._network.readers import TableReader
from .._network.tasks.base import Task
from .._table import Schema
from .._utils.records import stored_as
from ..preprocessing.temporal._harmonics import DAY
from ..preprocessing.temporal._timeline import Timeline
from ..preprocessing.vocabulary._counts import ColumnCounts


@stored_as("model_spec")
@dataclass(frozen=True)
class ModelSpec:
    """One fold's preprocessors, task and architecture, without its weights."""

    schema: Schema
    groups: tuple[ColumnGroup, ...]
    task: Task
    backbone: Backbone
    # The share of each column's cells that were missing at fit.
    missing_shares: list[float]
    level: Level | None = None
    # Whether a linear map of the backbone's inputs is added to the outputs.
    has_skip: bool = False
    # For each column, 1 if the prediction must rise with it, -1 if it must fall, and otherwise 0.
    # It is empty if no column is constrained.
    monotonic: tuple[int, ...] = ()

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
        inputs = {k: x for group in self.active_groups for k, x in group.linear_inputs().items()}
        for name, own in inputs.items() if self.monotonic else ():
            inputs[name] = own._replace(directions=tuple(self.monotonic[j] for j in own.positions))
        return inputs

    @property
    def categories(self) -> Categories:
        return next(group for group in self.groups if isinstance(group, Categories))

    @property
    def times(self) -> Times:
        return next(group for group in self.groups if isinstance(group, Times))

    @property
    def text_scores(self) -> TextScores | None:
        return next((group for group in self.groups if isinstance(group, TextScores)), None)

    def regressors(self, chunk: Chunk, limit: int) -> np.ndarray:
        """All columns but texts as the inputs of a linear model: (n_rows, at most ``limit``)."""
        reader, texts = (
            TableReader(self.schema.view(chunk.table), quiet=True),
            self.categories.texts,
        )
        each = (
            x for group in self.active_groups for j, x in group.regressors(reader) if j not in texts
        )
        return np.array(list(islice(each, limit)), np.float32).reshape(-1, chunk.table.n_rows).T

    def for_serving(self) -> Self:
        """The spec as the fitted model keeps it, once the training rows are encoded."""
        return replace(self, groups=tuple(group.for_serving() for group in self.groups))

    def for_folds(self, context: FitContext, folds: Folds) -> list[Self]:
        """A spec for each fold, whose groups have learned from that fold's training targets."""
        for j, timeline in list(self.times.histories.items())[:1]:
            context = replace(context, days=partial(_days, self.schema, j, timeline))
        by_group = [group.for_folds(context, folds) for group in self.groups]
        return [replace(self, groups=tuple(chain(*own))) for own in zip(*by_group, strict=True)]

    def with_task(self, task: Task, level: Level | None) -> Self:
        """The spec for a fitted task. An MLP gets the skip for regression alone, since classifiers
        overfit sooner with it."""
        has_skip = task.name == REGRESSION and isinstance(self.backbone, SharedMLP)
        task = task.for_monotonic() if self.monotonic else task
        return replace(self, task=task, level=level, has_skip=has_skip)

    def network(self, n_outputs: int) -> Network:
        groups = self.groups if self.backbone.is_nonlinear else ()
        context = Embedding(tuple(b for group in groups for b in group.backbone_branches()))
        return Network(embedding_of(self.groups), context, self.backbone, n_outputs, self.has_skip)


def _days(schema: Schema, j: int, timeline: Timeline, chunk: Chunk) -> np.ndarray:
    return np.floor(timeline.fourier.read(schema.view(chunk.table), j)[1] / DAY)


def missing_shares(counts: list[ColumnCounts]) -> list[float]:
    return [1 - column["n_present"] / column["n_rows"] for column in counts]
