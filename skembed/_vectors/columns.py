"""Brings the folds' embeddings of each column into one space.

A column's vector starts with coordinates that mean the same in every fold: its additive effect on
the target, then a number's scaled value. The rest is the fold's own embedding, in coordinates that
each network found for itself. The common space has those of the first fold, and every fold predicts
them from its own by least squares.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._columns import ColumnGroup
from .._columns.base import LinearWeight
from .._head.embedding import Branch
from .._head.layer import Weight, prefixed
from .._model.fold import Fold
from .._model.outputs import ColumnVectors, embedding_weights, member_prefix
from .._utils.ops import NUMPY
from .._utils.ridge import fixed_ridge
from .._utils.tuned import TUNED
from .effects import Effects, has_curves

# A ridge penalty, as a share of the mean variance. It quiets the directions that hardly vary.
_PENALTY = 3e-3

Arrays = dict[str, np.ndarray]


class Alignment(NamedTuple):
    """Fold k's vector of column j becomes ``vector @ maps[k, j] + shifts[k, j]``."""

    # Of shapes (n_folds, n_columns, d, width) and (n_folds, n_columns, 1, width).
    maps: np.ndarray
    shifts: np.ndarray


def _affine_map(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the shift of shape (1, width) that best take the rows of ``x`` to ``y``."""
    centre, mean = (own.mean(axis=0, keepdims=True, dtype=np.float64) for own in (x, y))
    if not np.ptp(x, axis=0).any():
        return np.zeros((x.shape[1], y.shape[1])), 0 * mean
    penalty = _PENALTY * np.square(x - centre).sum() / x.shape[1] + 1e-8
    matrix = fixed_ridge(x - centre, y - mean, penalty)
    return matrix, mean - centre @ matrix


def align(vectors: Sequence[np.ndarray], is_training: np.ndarray, width: int) -> Alignment:
    """The maps into a common space of ``width`` coordinates, at most d, from each fold's
    ``vectors`` of the same rows, of shape (n_columns, n_rows, d).

    ``is_training`` has shape (n_rows, n_folds). A fold's map is fitted on its training rows alone,
    since the other folds' vectors of a row that it holds out know that row's target.
    """
    common = np.concatenate(vectors, axis=-1)
    # A unit that never fires, or a column that a fold leaves out, gives its place to a later fold.
    order = np.argsort(np.ptp(common, axis=1, keepdims=True) == 0, kind="stable")
    common = np.take_along_axis(common, order[..., :width], axis=2)
    maps, shifts = [], []
    for own, mask in zip(vectors, is_training.T, strict=True):
        rows = mask if mask.any() else ~mask
        matrices, offsets = zip(*map(_affine_map, own[:, rows], common[:, rows]), strict=True)
        maps.append(matrices)
        shifts.append(offsets)
    return Alignment(np.array(maps, np.float32), np.array(shifts, np.float32))


def shared_columns(
    folds: Sequence[Fold],
    inputs: Sequence[Mapping[str, np.ndarray]],
    is_training: np.ndarray,
    effects: Sequence[Effects],
    directions: np.ndarray,
) -> tuple[ColumnVectors, list[ColumnVectors]]:
    """The mean of the folds' embeddings, and each fold's own, all in one space.

    ``inputs`` has each fold's encoding of some rows, and ``is_training`` marks those that it
    trained on. ``directions`` takes the outputs of the ``effects`` to coordinates.
    """
    own_groups = [fold.columns.groups for fold in folds]
    bound = [fold.columns.bind(NUMPY) for fold in folds]
    groups, member_widths, by_fold = [], {}, [Arrays() for _ in folds]
    for alike in zip(*own_groups, strict=True):
        group, weights = alike[0].merged(alike, [fold.columns.weights for fold in folds])
        groups.append(group)
        for branch, *own_branches in zip(*(g.branches() for g in (group, *alike)), strict=True):
            each = [embedding_weights(some, branch) for some in weights]
            if not branch.positions:
                each = [_zeros(branch)] * len(folds)
            elif not branch.layer.core.has_fixed_coordinates:
                leading = [
                    _leading_weights(fold, own, found.get(branch.name, {}), directions)
                    for fold, own, found in zip(folds, own_branches, effects, strict=True)
                ]
                leading = _on_merged_inputs(alike, branch, leading)
                vectors = [
                    embedding.bare_part(own, some)[..., : branch.layer.d_embedding].swapaxes(0, 1)
                    for embedding, own, some in zip(bound, own_branches, inputs, strict=True)
                ]
                pairs = zip(folds, vectors, strict=True)
                vectors = [
                    x * own.spec.is_used(branch.positions)[:, None, None] for own, x in pairs
                ]
                linear = group.linear_weights(branch)
                if linear:
                    each, alignment = _aligned(each, leading, vectors, is_training)
                    each = list(map(partial(mapped_weights, linear), each, *alignment))
                elif len(folds) > 1 or leading[0]:
                    each, alignment = _aligned(each, leading, vectors, is_training)
                    each, member_widths[branch.name] = _as_members(branch, each, alignment)
            for arrays, own in zip(by_fold, each, strict=True):
                arrays |= prefixed(f"embedding.{branch.name}", own)
    mean = {name: np.mean([arrays[name] for arrays in by_fold], axis=0) for name in by_fold[0]}
    shared = ColumnVectors(tuple(groups), mean, member_widths)
    return shared, [replace(shared, weights=arrays) for arrays in by_fold]


def _zeros(branch: Branch, width: int | None = None) -> Arrays:
    layer = branch.layer if width is None else branch.layer.with_width(width)
    declared = layer.weights().items()
    return {k: np.zeros(w.shape, np.float32) for k, w in declared if isinstance(w, Weight)}


def count_effects(width: int) -> int:
    """The most coordinates of a column's vector that show its effect on the target."""
    return width // 4 or width // 2


def _leading_weights(fold: Fold, branch: Branch, effects: Arrays, directions: np.ndarray) -> Arrays:
    """The weights of a branch's first coordinates, which need no alignment; empty if it has
    none."""
    level, width = fold.spec.level, branch.layer.d_embedding
    if level is not None and branch.positions == (level.grid.position,):
        effects = {"date_level": level.pooled()}
    n_effects = min(directions.shape[1], count_effects(width)) if effects else 0
    has_value = has_curves(branch) and width >= 4
    if not n_effects + has_value:
        return {}
    weights = _zeros(branch, n_effects + has_value)
    for name, effect in effects.items():
        weights[name][..., :n_effects] = TUNED.effect_gain * effect @ directions[:, :n_effects]
    if has_value:
        # Trees can then split a number as finely as they could the raw column.
        weights["slope"][..., -1] = TUNED.value_gain * fold.spec.is_used(branch.positions)
    return weights


def _on_merged_inputs(
    groups: Sequence[ColumnGroup], branch: Branch, weights: list[Arrays]
) -> list[Arrays]:
    if not weights[0]:
        return weights
    named = [prefixed(f"embedding.{branch.name}", own) for own in weights]
    return [embedding_weights(own, branch) for own in groups[0].merged(groups, named)[1]]


def _aligned(
    weights: list[Arrays], leading: list[Arrays], vectors: list[np.ndarray], is_training: np.ndarray
) -> tuple[list[Arrays], Alignment]:
    """Each fold's weights with its leading ones in front, and the maps that pass those through and
    align the rest."""
    n, width = next((x.shape[-1] for x in leading[0].values()), 0), vectors[0].shape[-1]
    maps, shifts = (TUNED.embedding_gain * x for x in align(vectors, is_training, width - n))
    maps = np.pad(maps, [(0, 0), (0, 0), (n, 0), (n, 0)])
    maps[..., :n, :n] = np.eye(n)
    if n:
        pairs = zip(leading, weights, strict=True)
        weights = [{k: np.concatenate([a[k], b[k]], axis=-1) for k in b} for a, b in pairs]
    return weights, Alignment(maps, np.pad(shifts, [(0, 0)] * 3 + [(n, 0)]))


def mapped_weights(
    linear: Mapping[str, LinearWeight], weights: Arrays, maps: np.ndarray, shifts: np.ndarray
) -> Arrays:
    """The weights of a layer that is linear in them, with one fold's maps multiplied in."""
    mapped = {}
    for name, (columns, is_intercept) in linear.items():
        weight = weights[name]
        mapped[name] = np.zeros((*weight.shape[:-1], maps.shape[-1]), np.float32)
        for i in range(len(maps)):
            is_own = columns == i
            mapped[name][is_own] = weight[is_own] @ maps[i] + is_intercept * shifts[i, 0]
    return mapped


def _as_members(
    branch: Branch, weights: list[Arrays], alignment: Alignment
) -> tuple[list[Arrays], tuple[int, ...]]:
    """For each fold, the weights of a ``FoldMean`` that gives its vectors; and the members'
    widths."""
    n_folds, n_columns, d, width = alignment.maps.shape
    if branch.layer.is_separable:
        members = [{k: np.concatenate([own[k] for own in weights], axis=-1) for k in weights[0]}]
    else:
        members = weights
    held = {member_prefix(i) + k: x for i, own in enumerate(members) for k, x in own.items()}
    each = []
    for k, (own, shifts) in enumerate(zip(*alignment, strict=True)):
        maps = np.zeros((n_columns, n_folds * d, width), np.float32)
        maps[:, k * d : (k + 1) * d] = own
        each.append(held | {"maps": maps, "shifts": shifts})
    return each, (n_folds * d // len(members),) * len(members)
