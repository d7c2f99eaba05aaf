"""All of a model that is settled before its network trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._data.chunks import Chunk, Dataset
from .._stats.census import Census, ColumnCounts
from .._stats.vocabulary import Vocabulary
from .._table import CATEGORICAL, NUMERICAL, Schema
from .._utils.messages import warn
from .embedding import Embedding
from .groups import GROUPS, ColumnGroup
from .groups.base import FitContext
from .layers.backbones import Backbone
from .network import Network
from .tasks import Task

# The training and validation rows, given a function that numbers the runs that stay together.
Split = Callable[[Callable[[Chunk], np.ndarray] | None], tuple[Dataset, Dataset | None]]


@dataclass(frozen=True)
class Blueprint:
    schema: Schema
    groups: tuple[ColumnGroup, ...]
    task: Task
    backbone: Backbone
    # Of each column, at fit.
    missing_shares: list[float]

    @cached_property
    def active_groups(self) -> list[ColumnGroup]:
        return [group for group in self.groups if group.positions]

    def network_of(self, n_outputs: int) -> Network:
        branches = [branch for group in self.groups for branch in group.branches()]
        embedding = Embedding(tuple(sorted(branches, key=lambda branch: branch.comes_last)))
        return Network(embedding, self.backbone, n_outputs)


def survey(census: Census, data: Dataset) -> tuple[Schema, Vocabulary, list[float]]:
    """The schema with every column's role, the vocabulary, and each column's missing share."""
    summary = census.summarise(data)
    schema, vocabulary = census.finish(summary)
    for j in schema.positions(CATEGORICAL):
        _warn_of_identifiers(schema.names[j], summary[j], vocabulary.columns[j].unseen_share)
    # A column that was empty at fit counts as numerical, unless it was declared otherwise.
    schema = schema.with_roles(column.role or NUMERICAL for column in schema.columns)
    return schema, vocabulary, [1 - column["n_present"] / column["n_rows"] for column in summary]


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
    context: FitContext, split: Split
) -> tuple[tuple[ColumnGroup, ...], Dataset, Dataset | None]:
    """The groups, the training rows and the validation rows."""
    owners = {j: kind for kind in GROUPS for j in kind.claims(context)}

    def fit(kind: type[ColumnGroup], context: FitContext) -> ColumnGroup:
        return kind.fit(context, tuple(j for j in sorted(owners) if owners[j] is kind))

    early = {kind: fit(kind, context) for kind in GROUPS if not kind.uses_target}
    training, validation = split(stretches_of(list(early.values()), context.schema))
    context = replace(context, training=training)
    return tuple(early.get(kind) or fit(kind, context) for kind in GROUPS), training, validation
