"""Each column's additive effect on the target, which the first coordinates of its vector show."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from .._columns import Categories
from .._columns.features import PlaceEffectFeature, TextEffectFeature
from .._columns.numbers import Numbers
from .._columns.scores import PLACE_SCORES, TEXT_SCORES, PlaceScores, TextScores
from .._data.encoded import Rows
from .._head.categorical import TextTokens, TokenVectors
from .._head.embedding import Branch
from .._head.numerical import Piecewise
from .._model.fold import Fold
from .._model.linear import LinearModel
from .._model.outputs import ColumnVectors, member_prefix, with_zeros
from .._utils.ops import NUMPY
from .._utils.ridge import ridge
from .._utils.tuned import TUNED

# On a table that is larger than this, the network has fitted the ramps as well as a ridge would.
_MAX_RIDGE_CELLS, _MAX_RIDGE_WIDTH = 2**22, 1024

# By a branch's name and then a weight's, an array that has the outputs on its last axis.
Effects = dict[str, dict[str, np.ndarray]]


def has_curves(branch: Branch) -> bool:
    """Whether the branch can draw any line and any piecewise-linear curve of each column."""
    layer = branch.layer.core
    return isinstance(layer, Piecewise) and (layer.activation, layer.version) == ("identity", "B")


def has_effects(branch: Branch) -> bool:
    """Whether the branch's first coordinates show its columns' effects, given a linear model."""
    return has_curves(branch) or isinstance(branch.layer.core, TokenVectors)


def centred_ramps(
    layer: Piecewise, x: np.ndarray, bins: np.ndarray, fractions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Dense ramps of shape (n_rows, n_columns, n_bins), centred and with zeros for a gap, and the
    means that were subtracted."""
    is_present = ~np.isnan(x)[..., None]
    places = bins + np.nan_to_num(fractions)
    ramps = (places[..., None] - np.arange(layer.n_bins)).clip(0, 1) * is_present
    means = ramps.sum(axis=0) / np.maximum(is_present.sum(axis=0), 1)
    return (ramps - means) * is_present, means


def additive_effects(fold: Fold, linear: LinearModel, rows: Rows) -> Effects:
    """The effects that the ``linear`` model of a fold's training ``rows`` has found. On a small
    table, a ridge fit to its residuals then bends each number's line into a curve."""
    effects, branches = Effects(), fold.spec.embedding.branches
    for branch in branches:
        name, n_columns = branch.inputs[0], len(branch.positions)
        if has_curves(branch):
            slopes, gaps = np.split(linear.slopes[name], [n_columns])
            bias = -linear.means[name][:, None] * slopes
            effects[branch.name] = {"slope": slopes.copy(), "bias": bias, "unknown": gaps}
        elif name in linear.effects:
            effects[branch.name] = {"weight": linear.effects[name].copy()}
        if not (own := effects.get(branch.name)):
            continue
        own |= {k: x for k, x in (linear.projections | linear.bags).items() if k in branch.inputs}
        if isinstance(text := branch.layer.core, TextTokens):
            own["projection"] = own.pop("ngrams").reshape(text.n_text, text.d_ngrams, -1)
    for name in {TEXT_SCORES, PLACE_SCORES} & linear.projections.keys():
        effects[name] = {"slopes": linear.projections[name]}
    _add_curves(effects, fold, linear, rows)
    return effects


def _add_curves(effects: Effects, fold: Fold, linear: LinearModel, rows: Rows) -> None:
    branches = fold.spec.embedding.branches
    curves = [(b, cast(Piecewise, b.layer.core)) for b in branches if has_curves(b)]
    n_ramps = sum(len(edges) - 1 for _, layer in curves for edges in layer.bin_edges)
    if not 0 < n_ramps <= min(_MAX_RIDGE_WIDTH, _MAX_RIDGE_CELLS // rows.n_rows):
        return
    ramps = [centred_ramps(layer, *b.arguments(rows.inputs, False)[:3]) for b, layer in curves]
    # A column that the fold leaves out keeps its line.
    masks = (fold.spec.is_used(branch.positions)[:, None] for branch, _ in curves)
    blocks = [(x * own).reshape(rows.n_rows, -1) for (x, _), own in zip(ramps, masks, strict=True)]
    # The categories are fitted again too, since a curve that was missed has blurred their effects.
    tokens, n_tokens = rows.inputs.get("tokens"), len(linear.effects.get("tokens", ()))
    if tokens is not None and n_ramps + n_tokens <= _MAX_RIDGE_WIDTH:
        one_hot = np.zeros((rows.n_rows, n_tokens))
        np.put_along_axis(one_hot, tokens, fold.spec.is_used(fold.spec.categories.positions), 1)
        blocks.append(one_hot - one_hot.mean(axis=0))

    assert rows.target is not None and rows.weights is not None
    # Only as much of the linear model as the embedding can show.
    shown = {k: x for k, x in linear.effects.items() if any(k in b.inputs for b in branches)}
    linear = replace(linear, effects=shown, soft_clips=dict.fromkeys(linear.soft_clips, 0))
    outputs = linear.constant + linear.terms(NUMPY, rows.inputs)
    design = np.hstack(blocks)
    slopes, varies = np.zeros((design.shape[1], outputs.shape[1])), design.any(axis=0)
    residuals = fold.task.residuals(outputs, rows.target)
    # The next model sees these curves on held-out rows, and shrinks them if they overfit.
    weights = rows.weights.astype(np.float64)
    slopes[varies] = ridge(design[:, varies], residuals, weights, slope_cost=1)
    *parts, of_tokens = np.split(slopes, np.cumsum([means.size for _, means in ramps]))
    for (branch, _), (_, means), part in zip(curves, ramps, parts, strict=True):
        own = effects[branch.name]
        own["weight"] = part.reshape(*means.shape, -1)
        own["bias"] = own["bias"] - (means[..., None] * own["weight"]).sum(axis=1)
    if len(of_tokens):
        effects["categorical"]["weight"] += of_tokens


def with_scored_effects(
    mean: ColumnVectors,
    each: Sequence[ColumnVectors],
    folds: Sequence[Fold],
    effects: Sequence[Effects],
    directions: np.ndarray,
) -> tuple[ColumnVectors, list[ColumnVectors]]:
    """The folds' ``mean`` embedding and ``each`` fold's own, with the effects of texts and places
    added to their first coordinates. ``directions`` takes the outputs to those coordinates."""
    by_fold = [_scored(fold, own, directions) for fold, own in zip(folds, effects, strict=True)]
    averaged = {j: x.mean_with(*(own[j] for own in by_fold[1:])) for j, x in by_fold[0].items()}
    return _added(mean, averaged), list(map(_added, each, by_fold))


def _scored(fold: Fold, effects: Effects, directions: np.ndarray) -> dict[int, Any]:
    """By a column's position, the map from its features to its effect."""
    found, widths = {}, {j: width for j, width, _ in fold.spec.embedding.columns}
    for group in (own for own in fold.spec.groups if isinstance(own, TextScores | PlaceScores)):
        [name], n_scores = group.linear_inputs(), group.scores[0].width
        if name in effects:
            maps = TUNED.effect_gain * effects[name]["slopes"] @ directions
        else:
            # No linear model has weighed the scores, so they are shown as they are.
            identity = np.eye(n_scores, directions.shape[1] or n_scores)
            maps = np.tile(identity, (len(group.positions), 1))
        # A place has two columns.
        n_columns = len(group.positions) // len(group.scores)
        for i, j in enumerate(group.positions):
            if (scores := group.scores[i // n_columns]).is_used:
                found[j] = scores.then(maps[i * n_scores : (i + 1) * n_scores, : widths[j]])
    return found


def _added(columns: ColumnVectors, effects: dict[int, Any]) -> ColumnVectors:
    groups, weights, members = [], dict(columns.weights), dict(columns.member_widths)
    for group in columns.groups:
        positions = [j for j in group.positions if j in effects]
        if not positions or (branch := group.branches()[0]).layer.core.has_fixed_coordinates:
            groups.append(group)
            continue
        assert isinstance(group, Categories | Numbers)
        kind = TextEffectFeature if isinstance(group, Categories) else PlaceEffectFeature
        features, d = [kind(j, effects[j]) for j in positions], branch.layer.d_embedding
        groups.append(replace(group, features=(*group.features, *features)))
        prefix = f"embedding.{branch.name}."
        if widths := members.get(branch.name):
            # The folds' layers are followed by maps. One more member, which has nothing but the
            # effects, passes them through those.
            members[branch.name], maps = (*widths, d), weights[prefix + "maps"]
            passing = np.tile(np.eye(d, dtype=np.float32), (len(maps), 1, 1))
            weights[prefix + "maps"] = np.concatenate([maps, passing], axis=1)
            prefix += member_prefix(len(widths))
        weights |= {prefix + own.name: np.eye(own.size, d, dtype=np.float32) for own in features}
    columns = replace(columns, groups=tuple(groups), member_widths=members)
    return replace(columns, weights=with_zeros(columns.embedding, weights))
