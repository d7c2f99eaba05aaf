"""Adds to each text column's vector the effect of its text scores on the target."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._network.groups import Categories
from .._network.groups.features import TextEffectFeature
from .._network.groups.text_scores import TEXT_SCORES
from .._utils.tuned import TUNED
from ..preprocessing.text._features import TextProjection
from .effects import Effects
from .fold import Fold
from .outputs import ColumnVectors


def with_text_effects(
    mean: ColumnVectors,
    each: Sequence[ColumnVectors],
    folds: Sequence[Fold],
    effects: Sequence[Effects],
    directions: np.ndarray,
) -> tuple[ColumnVectors, list[ColumnVectors]]:
    """The folds' ``mean`` embedding and ``each`` fold's own, with the texts' effects added to their
    first coordinates. ``directions`` takes the outputs to those coordinates."""
    width = folds[0].spec.categories.d_embedding
    by_fold = [
        _effects(fold, own, directions[:, :width]) for fold, own in zip(folds, effects, strict=True)
    ]
    averaged = {j: _mean([own[j] for own in by_fold]) for j in by_fold[0]}
    return _added(mean, averaged), list(map(_added, each, by_fold))


def _effects(fold: Fold, effects: Effects, directions: np.ndarray) -> dict[int, TextProjection]:
    if not (group := fold.spec.text_scores) or not directions.size:
        return {}
    shape = len(group.positions), group.scores[0].width
    if TEXT_SCORES in effects:
        maps = TUNED.effect_gain * effects[TEXT_SCORES]["slopes"].reshape(*shape, -1) @ directions
    else:
        # No linear model has weighed the scores, so they are shown as they are.
        maps = np.tile(np.eye(shape[1], directions.shape[1]), (shape[0], 1, 1))
    columns = zip(group.positions, group.scores, maps, strict=True)
    return {j: scores.then(matrix) for j, scores, matrix in columns if scores.is_used}


def _mean(each: Sequence[TextProjection]) -> TextProjection:
    names = "weights", "bias", "listed_outputs"
    return replace(each[0], **{k: np.mean([getattr(x, k) for x in each], axis=0) for k in names})


def _added(columns: ColumnVectors, effects: dict[int, TextProjection]) -> ColumnVectors:
    features = [TextEffectFeature(*pair) for pair in effects.items()]
    groups, weights = list(columns.groups), dict(columns.weights)
    for i, group in enumerate(groups):
        if isinstance(group, Categories):
            groups[i] = replace(group, features=(*group.features, *features))
            for feature in features:
                identity = np.eye(feature.size, group.d_embedding, dtype=np.float32)
                weights[f"embedding.categorical.{feature.name}"] = identity
    return replace(columns, groups=tuple(groups), weights=weights)
