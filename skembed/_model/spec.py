"""All of a fold's model that is settled before its network trains, for one fold and for several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np

from .._columns import Categories, ColumnGroup, Times, dense_design, embedding_of
from .._columns.base import FitContext, LinearInput
from .._columns.features import RankFeature, TagFeature
from .._columns.lists import Tags
from .._columns.numbers import Numbers
from .._columns.reading import Encoding, Reader
from .._columns.scores import PlaceScores, TextScores
from .._data.chunks import Chunk
from .._data.dataset import Folds
from .._data.target import REGRESSION
from .._forecast.level import Level, add_level
from .._head.backbones import Backbone, SharedMLP
from .._head.embedding import Embedding
from .._head.layer import Item, Weight, prefixed
from .._head.network import Network
from .._head.packing import PackedNetwork, fold_suffix, own_entries
from .._table import Schema
from .._tasks.base import Task
from .._utils.ops import Array, Ops
from .._utils.records import stored_as
from ..preprocessing.places import PlaceProjection
from ..preprocessing.temporal._calendar import DAY
from ..preprocessing.temporal._timeline import Timeline
from ..preprocessing.vocabulary._batch import Baseline, BatchCheck
from ..preprocessing.vocabulary._counts import ColumnCounts

EncodingType = TypeVar("EncodingType", bound=Encoding)


@stored_as("model_spec")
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
    # For each column, the factor by which this fold's backbone takes it; None if all are alike.
    column_scales: np.ndarray | None = None
    # The positions of the columns whose factor is 0 in every fold. No network embeds them.
    unused: tuple[int, ...] = ()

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
        """The inputs that the linear model takes, by name."""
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

    @property
    def places(self) -> tuple[PlaceProjection, ...]:
        """The scores of each place."""
        return next((group.scores for group in self.groups if isinstance(group, PlaceScores)), ())

    def dense_design(self, chunk: Chunk, limit: int) -> np.ndarray:
        """The ``dense_design`` of all columns but the texts."""
        table = self.schema.view(chunk.table)
        return dense_design(self.active_groups, table, limit, self.categories.texts)

    def batch_check(self) -> BatchCheck:
        """The check of new rows against what the groups have recorded of the training rows."""
        categories, each = self.categories, list(map(Baseline, self.missing_shares))
        for j in categories.positions:
            each[j].known, each[j].is_text = categories.vocabulary.columns[j], j in categories.texts
        features = list(categories.features)
        for group in self.active_groups:
            features += [group.feature] if isinstance(group, Tags) else []
            for i, j in enumerate(group.positions if isinstance(group, Numbers) else ()):
                each[j].ends = tuple(cast(Numbers, group).extent[::2, i].tolist())
        for feature in features:
            if isinstance(feature, TagFeature):
                own = each[feature.position]
                own.known, own.tags = feature.vocabulary.known, feature.vocabulary
            elif isinstance(feature, RankFeature):
                each[feature.position].known = feature.vocabulary.columns[feature.position]
        # The earliest formats did not record the number of rows.
        return BatchCheck(self.schema, each, categories.n_fitted_rows or 100)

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
        """The architecture that these groups and this backbone make."""
        groups, unused = self.groups if self.backbone.is_nonlinear else (), set(self.unused)
        auxiliary = Embedding(tuple(b for group in groups for b in group.backbone_branches()))
        embeddings = self.embedding.without(unused), auxiliary.without(unused)
        return Network(*embeddings, self.backbone, n_outputs, self.has_skip, self.column_scales)

    @cached_property
    def embedding(self) -> Embedding:
        """The embedding of all columns, whether the network uses them or not."""
        return embedding_of(self.groups)

    def is_used(self, positions: Sequence[int]) -> np.ndarray:
        """A mask of those of these columns that this fold's backbone takes."""
        scales = np.ones(len(self.schema)) if self.column_scales is None else self.column_scales
        return scales[list(positions)] > 0

    def used_weights(self) -> dict[str, tuple[Any, ...]]:
        """By name, where the network's smaller weights lie within those of the whole ``embedding``.
        Each entry is an index into the latter."""
        whole, used, places = self.embedding.weights(), self.embedding.without(set(self.unused)), {}
        positions = {branch.name: branch.positions for branch in self.embedding.all_branches}
        for branch in used.all_branches:
            columns = np.flatnonzero(np.isin(positions[branch.name], branch.positions))
            for name, weight in prefixed(branch.name, branch.layer.weights()).items():
                if isinstance(weight, Weight) and weight.shape != cast(Weight, whole[name]).shape:
                    places[f"embedding.{name}"] = columns, *map(slice, weight.shape[1:])
        return places


def _days(schema: Schema, j: int, timeline: Timeline, chunk: Chunk) -> np.ndarray:
    """The number of each row's day in time column ``j``, or NaN for a gap."""
    return np.floor(timeline.fourier.read(schema.view(chunk.table), j)[1] / DAY)


def missing_shares(counts: list[ColumnCounts]) -> list[float]:
    """The share of each column's cells that are missing or are blank text."""
    n_blank = (own["counts"][[not str(x).strip() for x in own["values"]]].sum() for own in counts)
    return [
        float(1 - (c["n_present"] - n) / c["n_rows"]) for c, n in zip(counts, n_blank, strict=True)
    ]


@dataclass(frozen=True)
class PackedEncoding(Generic[EncodingType]):
    """A column group or a level among several folds, and the suffix of its inputs' names. That is
    empty if all folds share it."""

    encoding: EncodingType
    suffix: str

    @property
    def chunk_width(self) -> float:
        return self.encoding.chunk_width

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        return self.encoding.read(reader)

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        return self.named(self.encoding.encode(ops, columns))

    def named(self, inputs: Mapping[str, Item]) -> dict[str, Item]:
        return {name + self.suffix: x for name, x in inputs.items()}


@dataclass(frozen=True)
class PackedSpecs:
    """The specs of all folds, whose networks have the same shapes. What they share is encoded
    once."""

    specs: tuple[ModelSpec, ...]

    def _packed(
        self, by_fold: Sequence[Sequence[EncodingType]]
    ) -> list[PackedEncoding[EncodingType]]:
        shared = set.intersection(*(set(map(id, own)) for own in by_fold))
        return [
            PackedEncoding(source, "" if id(source) in shared else fold_suffix(k))
            for k, own in enumerate(by_fold)
            for source in own
            if k == 0 or id(source) not in shared
        ]

    @cached_property
    def encodings(self) -> list[PackedEncoding[Encoding]]:
        return self._packed([spec.encodings for spec in self.specs])

    @cached_property
    def groups(self) -> list[PackedEncoding[ColumnGroup]]:
        return self._packed([spec.active_groups for spec in self.specs])

    def network(self, n_outputs: int) -> PackedNetwork:
        own = [group.encoding for group in self.groups if group.suffix]
        names = (b.name for group in own for b in (*group.branches(), *group.backbone_branches()))
        networks = tuple(spec.network(n_outputs) for spec in self.specs)
        return PackedNetwork(networks, frozenset(names))

    def add_level(self, ops: Ops[Array], outputs: Array, inputs: Mapping[str, Array]) -> Array:
        """Add each fold's level, if it has one, to (n_folds, n_members, n_rows, n_outputs)."""
        if self.specs[0].level is None:
            return outputs
        each = [own_entries(inputs, fold_suffix(k)) for k in range(len(self.specs))]
        level = {k: ops.stack([own[k] for own in each])[:, None, ...] for k in ("centre", "spread")}
        return add_level(outputs, level)
