"""Carries the folds of a prefitted model over to the inputs and the target of a refit."""

from dataclasses import replace

import numpy as np

from .._columns.base import ColumnGroup, FitContext
from .._model.fold import Fold
from .._model.linear import LinearModel
from .._model.model import FittedModel
from .._model.spec import ModelSpec, missing_shares
from .._training.schedule import WarmStart
from .extending import WeightTransfer, extended


def extended_folds(
    source: FittedModel, context: FitContext
) -> tuple[list[ModelSpec], list[WarmStart]]:
    """Each fold's spec, extended to the new rows, and what it starts from."""
    # A group that the folds share must stay one object, so that its inputs are encoded once.
    groups = {id(group): group for fold in source.folds for group in fold.spec.active_groups}
    by_id = {key: extended(group, context) for key, group in groups.items()}
    specs, starts, shares = [], [], missing_shares(context.counts)
    for fold in source.folds:
        weights, linear, own = dict(fold.weights), fold.linear, list(fold.spec.groups)
        for i, group in enumerate(own):
            if group.positions:
                own[i], transfer = by_id[id(group)]
                weights |= transfer(fold.weights)
                linear = linear and _carried_linear(linear, fold, group, transfer)
        specs.append(
            replace(fold.spec, schema=context.schema, groups=tuple(own), missing_shares=shares)
        )
        starts.append(WarmStart(weights, linear, source.blend))
    return specs, starts


def _carried_linear(
    linear: LinearModel, fold: Fold, group: ColumnGroup, transfer: WeightTransfer
) -> LinearModel:
    """The linear model for a group's new tokens. Their effects move as their vectors do."""
    effects, bags = dict(linear.effects), dict(linear.bags)
    for name, input_name, _ in group.embedding_tables():
        for tables in (own for own in (effects, bags) if input_name in own):
            carried = transfer(fold.weights | {name: tables[input_name]})
            tables[input_name] = carried.get(name, tables[input_name])
    return replace(linear, effects=effects, bags=bags)


def for_new_target(
    start: WarmStart, spec: ModelSpec, has_target: bool, continues: bool, is_same: bool
) -> WarmStart:
    """As much of a fold's ``start`` as suits the new target. That ``continues`` the earlier task if
    it has the same outputs, and ``is_same`` if it is the same quantity."""
    # Without a target, the trainer takes an earlier output layer if it still has the right shape.
    keeps_output_layer = continues or not (spec.task.name or has_target)
    weights = {
        k: x for k, x in start.weights.items() if keeps_output_layer or not k.startswith("output.")
    }
    name, group = "auxiliary.text.projection", spec.text_scores
    if group and name in weights:
        d, n_scores = group.d_components, group.scores[0].width
        if not (continues and weights[name].shape[1] == d + n_scores):
            weights[name] = np.pad(weights[name][:, :d], [(0, 0), (0, n_scores), (0, 0)])
    return replace(start, weights=weights) if continues and is_same else WarmStart(weights)
