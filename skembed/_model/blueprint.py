"""All of a model that is settled before its network trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._data.chunks import Chunk, Dataset, Split
from .._stats.census import Census, ColumnCounts
from .._stats.vocabulary import Vocabulary
from .._table import CATEGORICAL, NUMERICAL, Schema
from .._utils.messages import warn
from .embedding import Embedding
from .encoder import Encoding
from .groups import GROUPS, Categories, ColumnGroup, Times
from .groups.base import FitContext
from .layers.backbones import Backbone
from .level import Level
from .network import Network
from .tasks import Supervised, Task

# So that the level outweighs what else those coordinates hold.
_LEVEL_GAIN = 5
# Each fold's rows, given a function that numbers the runs that stay together.
SplitsBy = Callable[[Schema, Callable[[Chunk], np.ndarray] | None], list[Split]]


@dataclass(frozen=True)
class Blueprint:
    schema: Schema
    groups: tuple[ColumnGroup, ...]
    task: Task
    backbone: Backbone
    # Of each column, at fit.
    missing_shares: list[float]
    level: Level | None = field(default=None, kw_only=True)

    @cached_property
    def active_groups(self) -> list[ColumnGroup]:
        return [group for group in self.groups if group.positions]

    @cached_property
    def encodings(self) -> list[Encoding]:
        """What gives the whole network's inputs."""
        return [*self.active_groups, self.level] if self.level else [*self.active_groups]

    def aimed_at(self, task: Task, training: Dataset) -> "Blueprint":
        """With what is fitted from the training rows' target."""
        task, level = task.fitted_on(training), None
        dated = [
            pair for group in self.groups if isinstance(group, Times) for pair in group.histories
        ]
        if dated and isinstance(task, Supervised):
            [vocabulary] = (g.vocabulary for g in self.groups if isinstance(g, Categories))
            level = Level.fit(
                *dated[0], self.schema, vocabulary, self.active_groups, task, training
            )
        return replace(self, task=task, level=level)

    def level_weights(self, network: Network) -> dict[str, np.ndarray]:
        """The level as the first coordinates of its time column's embedding show it."""
        if self.level is None or not self.backbone.can_memorise:
            return {}
        [branch] = (
            b for b in network.embedding.branches if b.positions == (self.level.grid.position,)
        )
        d = branch.layer.d_embedding
        shown = _LEVEL_GAIN * self.level.pooled_at(self.level.grid.timeline.date_edges)[:, :d]
        padded = np.pad(shown, [(0, 0), (0, d - shown.shape[1])]).astype(np.float32)
        return {f"embedding.{branch.name}.date_level": padded}

    def network_of(self, n_outputs: int, has_linear_path: bool) -> Network:
        branches = [branch for group in self.groups for branch in group.branches()]
        embedding = Embedding(tuple(sorted(branches, key=lambda branch: branch.comes_last)))
        context = [b for g in self.groups for b in g.context() if self.backbone.can_memorise]
        is_steered = has_linear_path or self.level is not None
        return Network(embedding, Embedding(tuple(context)), self.backbone, n_outputs, is_steered)


def survey(census: Census, data: Dataset) -> tuple[Schema, Vocabulary, list[ColumnCounts]]:
    """The schema with every column's role, the vocabulary, and each column's counts."""
    summary = census.summarise(data)
    schema, vocabulary = census.finish(summary)
    for j in schema.positions(CATEGORICAL):
        _warn_of_identifiers(schema.names[j], summary[j], vocabulary.columns[j].unseen_share)
    # A column that was empty at fit counts as numerical, unless it was declared otherwise.
    schema = schema.with_roles(column.role or NUMERICAL for column in schema.columns)
    return schema, vocabulary, summary


def _warn_of_identifiers(name: str, column: ColumnCounts, unseen_share: float) -> None:
    if column["n_present"] >= 20 and unseen_share * column["n_rows"] > 0.9 * column["n_present"]:
        warn(
            f"Column {name!r} is unique or rare in nearly every row, like an identifier or free "
            "text, so little can be learned from it. Drop it, or give it to a text encoder in a "
            "ColumnTransformer."
        )


def stretches_of(
    groups: Sequence[ColumnGroup], schema: Schema
) -> Callable[[Chunk], np.ndarray] | None:
    return next(filter(None, (group.stretches(schema) for group in groups)), None)


def fit_groups(
    context: FitContext, splits_by: SplitsBy
) -> list[tuple[tuple[ColumnGroup, ...], Split]]:
    """For each fold, its groups and its rows. Folds share the groups that they can."""
    owners = {j: kind for kind in GROUPS for j in kind.claims(context)}

    def fit(kind: type[ColumnGroup], training: Dataset | None) -> ColumnGroup:
        positions = tuple(j for j in sorted(owners) if owners[j] is kind)
        return kind.fit(replace(context, training=training), positions)

    shared = {kind: fit(kind, None) for kind in GROUPS if not kind.uses_target}
    folds = []
    for split in splits_by(context.schema, stretches_of(list(shared.values()), context.schema)):
        groups = {kind: shared.get(kind) or fit(kind, split.training) for kind in GROUPS}
        shared = {kind: g for kind, g in groups.items() if not g.follows_target(context)}
        folds.append((tuple(groups.values()), split))
    return folds
