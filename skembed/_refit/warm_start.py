"""What a refit starts from: the source's column groups, extended to the new categories, words and
ranges, and its weights, transferred to those."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial, singledispatch

import numpy as np

from .._columns.base import ColumnGroup, FitContext
from .._columns.categories import Categories
from .._columns.features import Feature, TagFeature, known_tags
from .._columns.lists import ListColumn
from .._columns.numbers import Numbers
from .._columns.times import Times
from .._data.dataset import sampled_numbers
from .._estimator import fitted_state
from .._model.fold import Fold
from .._model.linear import LinearModel
from .._model.model import FittedModel
from .._model.spec import ModelSpec, missing_shares
from .._training.schedule import WarmStart
from ..preprocessing.binning._binner import widened_binner
from ..preprocessing.binning._ramps import carried_steps
from ..preprocessing.temporal._timeline import Timeline
from ..preprocessing.text._features import TextProjection, principal_components, texts_of

# A column has moved if more than the first share of its new cells lies beyond its range. With more
# than the second, it is also scaled anew.
_MOVED_SHARE, _RESCALED_SHARE = 0.01, 0.25
# Takes the weights of a source's network, and gives new values for those that a group has changed.
WeightTransfer = Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]
Extended = tuple[ColumnGroup, WeightTransfer]


@singledispatch
def extended(group: ColumnGroup, context: FitContext) -> Extended:
    """The ``group``, extended to the rows of ``context``; and the function that transfers a
    network's weights to it. A kind of group that registers nothing stays as it is."""
    return group, lambda weights: {}


@extended.register
def _numbers(old: Numbers, context: FitContext) -> Extended:
    sample = sampled_numbers(context.data.sampled(), context.schema, old.positions)
    (low, mean, high), is_present = old.extent, ~np.isnan(sample)
    # Nothing lies within the range of a column that was empty.
    is_beyond = is_present & ~((low <= sample) & (sample <= high))
    shares = is_beyond.sum(axis=0) / np.maximum(is_present.sum(axis=0), 1)
    has_moved, is_far = shares > _MOVED_SHARE, shares > _RESCALED_SHARE
    if not has_moved.any():
        return old, lambda weights: {}
    ends = np.fmin(low, np.fmin.reduce(sample)), np.fmax(high, np.fmax.reduce(sample))
    mean = np.where(low <= high, mean, ends[0] / 2 + ends[1] / 2)
    extent = np.where(has_moved, [ends[0], mean, ends[1]], old.extent)
    scaler = old.scaler.extended(sample, is_far) if is_far.any() else old.scaler
    group = replace(old, extent=extent, scaler=scaler)
    if old.binner is None:
        return group, lambda weights: {}
    group = group.with_binner(widened_binner(old.binner, sample, has_moved))
    return group, partial(group.carried_from, old)


def _extended_components(context: FitContext, j: int, old: TextProjection) -> TextProjection:
    """The same components of text column ``j``, on features that have the new terms too. A column
    that the source did not use gets another chance."""
    texts, counts = texts_of(context.counts[j]["values"]), context.counts[j]["counts"]
    features = old.features.extended(texts, counts, context.min_rows, context.verbose)
    if old.is_used:
        return replace(old, features=features)
    return principal_components(
        features, texts, old.width, context.seed, has_target=context.has_target
    )


def _extended_features(
    features: Iterable[Feature], context: FitContext, branch: str
) -> tuple[tuple[Feature, ...], dict[str, np.ndarray]]:
    """The features with any new tags, and the argument of ``_take_rows`` for their weights."""
    each, rows = [], {}
    for feature in features:
        name = f"embedding.{branch}.{feature.name}"
        rows[name] = np.arange(feature.size)
        if isinstance(feature, TagFeature):
            old = feature.vocabulary
            known = known_tags(context, feature.position, old.separator, old.known)
            vocabulary, rows[name] = old.with_tags(known)
            feature = replace(feature, vocabulary=vocabulary)
        each.append(feature)
    return tuple(each), rows


def _take_rows(
    rows: Mapping[str, np.ndarray], weights: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """New tables of vectors. By a weight's name, ``rows`` lists the old rows that make it up."""
    return {name: weights[name][own] for name, own in rows.items()}


@extended.register
def _categories(old: Categories, context: FitContext) -> Extended:
    """A new category starts from its column's [UNK] vector."""
    vocabulary = fitted_state(context.vocabulary).vocabulary
    old_tokens = vocabulary.column_of.copy()
    for j in old.positions:
        for key, token in vocabulary.lookups[j].items():
            old_tokens[token] = old.vocabulary.lookups[j].get(key, j)
    texts = {j: _extended_components(context, j, own) for j, own in old.scored_texts.items()}
    features, rows = _extended_features(old.features, context, "categorical")
    rows["embedding.categorical.weight"] = old_tokens
    group = replace(old, preprocessor=context.vocabulary, texts=old.texts | texts)
    return replace(group, features=features), partial(_take_rows, rows)


@extended.register
def _lists(old: ListColumn, context: FitContext) -> Extended:
    [feature], rows = _extended_features([old.feature], context, old.feature.name)
    return replace(old, feature=feature), partial(_take_rows, rows)


@extended.register
def _times(old: Times, context: FitContext) -> Extended:
    """The harmonics stay, and the curve of the date is transferred to a longer range."""
    tables = context.data.sampled().gather(lambda chunk: context.schema.view(chunk.table))
    moved = {}
    for i, (j, timeline) in enumerate(zip(old.positions, old.timelines, strict=True)):
        times = np.concatenate([old.rounded(i, table) for table in tables])
        low, high = timeline.fourier.extent
        # Even a few later rows matter, since a forecast starts from the last ones.
        if ((times < low) | (times > high)).any():
            moved[i] = Timeline.fit(timeline.featurizer, context.data, context.schema, j)

    def transfer(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        changed = {}
        for i, new in moved.items():
            name, edges = f"embedding.temporal.{i}.date_", old.timelines[i].edge_times
            if name + "weight" in weights:
                steps = carried_steps(weights[name + "weight"][0], edges, new.edge_times)
                changed[name + "weight"] = steps[None]
                changed[name + "level"] = np.zeros((len(steps) + 1, steps.shape[1]), np.float32)
        return changed

    timelines = tuple(moved.get(i, own) for i, own in enumerate(old.timelines))
    return replace(old, timelines=timelines), transfer


def extended_folds(
    source: FittedModel, context: FitContext
) -> tuple[list[ModelSpec], list[WarmStart]]:
    """Each fold's spec, extended to the new rows, and what it starts from."""
    # A group that the folds share must stay one object, so that its inputs are encoded once.
    groups = {id(group): group for fold in source.folds for group in fold.spec.active_groups}
    by_id = {key: extended(group, context) for key, group in groups.items()}
    specs, starts, shares = [], [], missing_shares(context.counts)
    for fold in source.folds:
        weights, linear, own = dict(fold.columns.weights), fold.linear, list(fold.spec.groups)
        for i, group in enumerate(own):
            if group.positions:
                own[i], transfer = by_id[id(group)]
                weights |= transfer(fold.columns.weights)
                linear = linear and _carried_linear(linear, fold, group, transfer)
        spec = replace(fold.spec, schema=context.schema, groups=tuple(own), missing_shares=shares)
        specs.append(spec)
        weights |= {name: weights[name][own] for name, own in specs[-1].used_weights().items()}
        starts.append(WarmStart(weights, linear, source.blend))
    return specs, starts


def _carried_linear(
    linear: LinearModel, fold: Fold, group: ColumnGroup, transfer: WeightTransfer
) -> LinearModel:
    """The linear model for a group's new tokens. Their effects move as their vectors do."""
    effects, bags = dict(linear.effects), dict(linear.bags)
    for name, input_name, _ in group.embedding_tables():
        for tables in (own for own in (effects, bags) if input_name in own):
            carried = transfer(fold.columns.weights | {name: tables[input_name]})
            tables[input_name] = carried.get(name, tables[input_name])
    return replace(linear, effects=effects, bags=bags)


def for_new_target(start: WarmStart, continues: bool, is_warm: bool, spec: ModelSpec) -> WarmStart:
    """As much of a fold's ``start`` as suits the ``spec``'s task. That ``continues`` the earlier
    one if it has the same outputs. Unless the start ``is_warm``, the network takes nothing."""
    if not is_warm:
        return WarmStart(linear=start.linear if continues else None)
    if continues:
        return start
    # Without a target, the trainer takes an earlier output layer if it still has the right shape.
    is_kept = spec.task.name is None
    weights = {k: x for k, x in start.weights.items() if is_kept or not k.startswith("output.")}
    return WarmStart(weights)
