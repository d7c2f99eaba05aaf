"""Carries the folds of a pretrained model over to the inputs and the target of a further fit."""

from dataclasses import replace

import numpy as np

from .._model.fold import Fold
from .._model.linear import LinearModel
from .._model.model import FittedModel
from .._model.spec import ModelSpec, missing_shares
from .._network.groups.base import CarryOver, ColumnGroup, FitContext
from .._training.start import Start


def extended_folds(source: FittedModel, context: FitContext) -> tuple[list[ModelSpec], list[Start]]:
    """Each fold's spec, extended to the new rows, and what it starts from."""
    # A group that the folds share must stay one object, so that its inputs are encoded once.
    groups = {id(group): group for fold in source.folds for group in fold.spec.active_groups}
    extended = {key: group.extended(context) for key, group in groups.items()}
    specs, starts, shares = [], [], missing_shares(context.counts)
    for fold in source.folds:
        weights, linear, own = dict(fold.weights), fold.linear, list(fold.spec.groups)
        for i, group in enumerate(own):
            if group.positions:
                own[i], carry_over = extended[id(group)]
                weights |= carry_over(fold.weights)
                linear = linear and _carried_linear(linear, fold, group, carry_over)
        specs.append(
            replace(fold.spec, schema=context.schema, groups=tuple(own), missing_shares=shares)
        )
        starts.append(Start(weights, linear, source.blend))
    return specs, starts


def _carried_linear(
    linear: LinearModel, fold: Fold, group: ColumnGroup, carry_over: CarryOver
) -> LinearModel:
    """The linear model for a group's new tokens. Their effects move as their vectors do."""
    effects, bags = dict(linear.effects), dict(linear.bags)
    for name, input_name, _ in group.lookups():
        for tables in (own for own in (effects, bags) if input_name in own):
            carried = carry_over(fold.weights | {name: tables[input_name]})
            tables[input_name] = carried.get(name, tables[input_name])
    return replace(linear, effects=effects, bags=bags)


def for_new_target(
    start: Start, spec: ModelSpec, has_target: bool, continues: bool, is_same: bool
) -> Start:
    """As much of a fold's ``start`` as suits the new target. That ``continues`` the earlier task if
    it has the same outputs, and ``is_same`` if it is the same quantity."""
    # Without a target, the trainer takes an earlier output layer if it still has the right shape.
    keeps_head = continues or not (spec.task.name or has_target)
    weights = {k: x for k, x in start.weights.items() if keeps_head or not k.startswith("head.")}
    name, group = "context.text.projection", spec.text_scores
    if group and name in weights:
        d, n_scores = group.d_components, group.scores[0].width
        if not (continues and weights[name].shape[1] == d + n_scores):
            weights[name] = np.pad(weights[name][:, :d], [(0, 0), (0, n_scores), (0, 0)])
    return replace(start, weights=weights) if continues and is_same else Start(weights)
