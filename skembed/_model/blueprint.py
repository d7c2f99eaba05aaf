"""All of a model that is settled before its network trains."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._data.chunks import Chunk, Dataset, Split
from .._stats.census import Census, ColumnCounts
from .._stats.text import is_text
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

    @property
    def vocabulary(self) -> Vocabulary:
        return next(group.vocabulary for group in self.groups if isinstance(group, Categories))

    def renewed(
        self, context: FitContext, weights: Mapping[str, np.ndarray]
    ) -> tuple["Blueprint", dict[str, np.ndarray]]:
        """Extended to the data of a further fit, with the weights to start that from."""
        groups, start = list(self.groups), dict(weights)
        for i, group in enumerate(groups):
            if group.positions:
                groups[i], changed = group.renewed(context, weights)
                start |= changed
        shares = missing_shares(context.counts)
        return replace(self, groups=tuple(groups), missing_shares=shares), start

    def aimed_at(self, task: Task, training: Dataset) -> "Blueprint":
        """With what is fitted from the training rows' target."""
        task, level = task.fitted_on(training.sampled()), None
        dated = [
            pair for group in self.groups if isinstance(group, Times) for pair in group.histories
        ]
        if dated and isinstance(task, Supervised):
            level = Level.fit(
                *dated[0], self.schema, self.vocabulary, self.active_groups, task, training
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
        shown = _LEVEL_GAIN * self.level.pooled()[:, :d]
        padded = np.pad(shown, [(0, 0), (0, d - shown.shape[1])]).astype(np.float32)
        return {f"embedding.{branch.name}.date_level": padded}

    def network_of(self, n_outputs: int, has_linear_path: bool) -> Network:
        branches = [branch for group in self.groups for branch in group.branches()]
        embedding = Embedding(tuple(sorted(branches, key=lambda branch: branch.comes_last)))
        context = [b for g in self.groups for b in g.context() if self.backbone.can_memorise]
        is_steered = has_linear_path or self.level is not None
        return Network(embedding, Embedding(tuple(context)), self.backbone, n_outputs, is_steered)


def missing_shares(counts: list[ColumnCounts]) -> list[float]:
    return [1 - column["n_present"] / column["n_rows"] for column in counts]


def survey(
    census: Census, data: Dataset, text: Collection[int] | None
) -> tuple[Schema, Vocabulary, list[ColumnCounts]]:
    """The schema with every column's role, the vocabulary, and each column's counts.

    ``text`` gives the columns to be spelled; None leaves the choice to their values.
    """
    summary = census.summarise(data)
    schema, vocabulary = census.finish(summary)
    columns = list(vocabulary.columns)
    for j in schema.positions(CATEGORICAL):
        if is_text(summary[j]["values"], summary[j]["n_present"]) if text is None else j in text:
            columns[j] = replace(columns[j], is_spelled=True)
        else:
            _warn_of_identifiers(schema.names[j], summary[j], columns[j].unseen_share)
    # A column that was empty at fit counts as numerical, unless it was declared otherwise.
    schema = schema.with_roles(column.role or NUMERICAL for column in schema.columns)
    return schema, Vocabulary(tuple(columns)), summary


def _warn_of_identifiers(name: str, column: ColumnCounts, unseen_share: float) -> None:
    if column["n_present"] >= 20 and unseen_share * column["n_rows"] > 0.9 * column["n_present"]:
        warn(
            f"Column {name!r} is unique or rare in nearly every row, like an identifier, so little "
            f"can be learned from it. Drop it, or if its spelling matters, pass text={[name]}."
        )


def stretches_of(
    groups: Iterable[ColumnGroup], schema: Schema
) -> Callable[[Chunk], np.ndarray] | None:
    return next(filter(None, (group.stretches(schema) for group in groups)), None)


def fit_groups(
    context: FitContext, splits_by: SplitsBy
) -> list[tuple[tuple[ColumnGroup, ...], Split]]:
    """For each fold, its groups and its rows. Folds share the groups that they can."""
    owners = {j: kind for kind in GROUPS for j in kind.claims(context)}

    plans = [
        (kind, *arguments)
        for kind in GROUPS
        for arguments in kind.divide(context, tuple(j for j in sorted(owners) if owners[j] is kind))
    ]
    shared = [None if kind.uses_target else kind.fit(own, js) for kind, own, js in plans]
    folds = []
    for split in splits_by(context.schema, stretches_of(filter(None, shared), context.schema)):
        groups = tuple(
            group or kind.fit(replace(own, training=split.training), positions)
            for group, (kind, own, positions) in zip(shared, plans, strict=True)
        )
        pairs = zip(groups, plans, strict=True)
        shared = [None if group.follows_target(own) else group for group, (_, own, _) in pairs]
        folds.append((groups, split))
    return folds
