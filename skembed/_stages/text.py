"""Fits the text scores: for each text column and fold, ridge regressions of the target on the
texts' features. Held-out rows choose the penalty, and whether the column is used at all.

A text gets two kinds of score. One predicts what a linear model of the other columns leaves
unexplained, which is what the text adds. The other predicts the target itself.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from .._columns import Categories
from .._columns.base import FitContext
from .._columns.text_scores import N_PARTS, CrossFittedScores, TextScores, parts_of
from .._data.chunks import Chunk
from .._data.dataset import Folds
from .._forecast.observations import ratio
from .._model.spec import ModelSpec
from .._tasks.base import Supervised
from .._training.schedule import Schedule, WarmStart
from .._utils.ridge import Design, ridge, ridge_path
from ..preprocessing.text._features import TextFeatures, TextProjection
from .chooser import choose

# With more outputs than the first, only what the text adds is scored. With more than the second,
# the scores predict that many random combinations of the outputs.
_FEW_OUTPUTS, _MAX_SCORES = 4, 64
# The linear model of the other columns has at most so many inputs, and numbers in all.
_MAX_REGRESSORS, _MAX_REGRESSOR_CELLS = 256, 2**25
# A target counts as at most this many standard deviations from its mean.
_MAX_DEVIATIONS = 8

# Where there are many scores, only the commonest terms get weights: so many numbers in all.
_MAX_WEIGHTS = 2**19
_MAX_STAGES = 7
# To remember the earlier words, a refit gives up this share of the target's variance.
_SHARE_FOR_MEMORY = 0.01
# The scores may take this share of the time that is left.
_TIME_SHARE = 0.25


@dataclass(frozen=True)
class TextMeans:
    """For each distinct text and fold, its rows' mean targets, (n_texts, n_folds, n_scores), and
    its weight, (n_texts, n_folds)."""

    targets: np.ndarray
    weights: np.ndarray
    n_residuals: int

    def _products(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The weighted products of two arrays' residual scores, of shape (n_texts, n_folds)."""
        a, b = a[..., : self.n_residuals], b[..., : self.n_residuals]
        return np.einsum("ik,iks,iks->ik", self.weights, a, b, dtype=np.float64)

    def slopes(self, scores: np.ndarray) -> np.ndarray:
        """For each fold, the factor by which the texts' ``scores`` best predict the residuals."""
        products, squares = (self._products(scores, x).sum(axis=0) for x in (self.targets, scores))
        return ratio(products, squares, 0).clip(0)

    def line(self, scores: np.ndarray) -> np.ndarray:
        """The slopes and intercepts (2, n_folds, n_scores) that take ``scores`` to the targets."""
        shares = ratio(self.weights, self.weights.sum(axis=0), 0)[..., None]
        centre, mean = ((shares * x).sum(axis=0) for x in (scores, self.targets))
        moments = (
            (shares * (scores - centre) * x).sum(axis=0) for x in (self.targets, scores - centre)
        )
        slopes = ratio(next(moments), next(moments), 1)
        return np.array([slopes, mean - slopes * centre], np.float32)

    def losses(self, scores: np.ndarray) -> np.ndarray:
        """Each text's weighted squared error in predicting the residuals, over all folds."""
        errors = self.targets - scores
        return self._products(errors, errors).sum(axis=1)


@dataclass(frozen=True)
class ScoredRows:
    """The rows that the text scores are fitted on, and what those scores should predict."""

    # What each fold's scores predict, of shape (n_rows, n_folds, n_scores). The first
    # ``n_residuals`` are what the other columns leave unexplained.
    targets: np.ndarray
    n_residuals: int
    # Of shape (n_rows, n_folds): the weights in training each fold's scores, and in judging them.
    training: np.ndarray
    judging: np.ndarray
    # See ``Chunk.clusters``.
    clusters: np.ndarray

    @classmethod
    def of(cls, spec: ModelSpec, task: Supervised, folds: Folds) -> Self:
        sample = folds.rows.sampled()
        weights = sample.stacked(Chunk.row_weights)[:, None]
        is_training = sample.stacked(lambda chunk: chunk.is_training(folds.n_folds))
        is_judging = ~is_training
        if folds.n_folds == 1:
            # It holds out few rows or none. So two further folds are scored, only to judge.
            is_even = folds.for_choices(sample).stacked(lambda chunk: chunk.folds % 2 == 0)
            is_training = np.c_[is_training, is_even, ~is_even]
            is_judging = np.c_[np.zeros_like(is_even), ~is_even, is_even]
            is_training |= ~is_training.any(axis=0)
        training, judging = (
            (weights / weights.mean() * own).astype(np.float32) for own in (is_training, is_judging)
        )
        values = sample.stacked(task.level_values)
        # Of two classes, either says all.
        values = values[:, 1:] if values.shape[1] == 2 and np.ptp(values.sum(1)) == 0 else values
        if values.shape[1] > _MAX_SCORES:
            mixing = np.random.default_rng(0).normal(size=(values.shape[1], _MAX_SCORES))
            values = values @ np.linalg.qr(mixing)[0]
        n_regressors = min(_MAX_REGRESSORS, _MAX_REGRESSOR_CELLS // sample.n_rows)
        others = sample.stacked(lambda c: spec.dense_design(c, n_regressors))
        targets = [_targets(values, others, own) for own in training.T]
        return cls(
            np.stack(targets, axis=1),
            values.shape[1],
            training,
            judging,
            sample.stacked(Chunk.clusters),
        )

    def by_text(self, codes: np.ndarray, n_texts: int) -> tuple[TextMeans, TextMeans]:
        """The mean targets of each distinct text over its training rows, and over its judging
        rows. ``codes`` gives each row's text, or -1."""
        rows = np.flatnonzero(codes >= 0)
        ones, shape = np.ones(len(rows), np.float32), (n_texts, len(codes))
        summing = sparse.csr_array((ones, (codes[rows], rows)), shape)

        def means(weights: np.ndarray) -> TextMeans:
            totals, counts = summing @ weights, summing @ (weights > 0)
            sums = summing @ (self.targets * weights[..., None]).reshape(len(codes), -1)
            targets = sums.reshape(*totals.shape, -1) / np.maximum(totals, 1e-20)[..., None]
            # A text has an effect of its own, which its words do not explain. So however many rows
            # have it, it counts for at most two.
            own = (2 * totals / (counts + 1)).astype(np.float32)
            return TextMeans(targets, own, self.n_residuals)

        return means(self.training), means(self.judging)


def _standardised(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = values - np.average(values, 0, weights)
    spread = np.sqrt(np.average(centred**2, 0, weights).mean())
    return (centred / max(spread, 1e-6)).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)


def _targets(values: np.ndarray, others: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What one fold's scores predict, where its training rows have these ``weights``."""
    values = residuals = _standardised(values, weights)
    if others.shape[1]:
        centred, own = others - np.average(others, 0, weights).astype(np.float64), weights > 0
        slopes = ridge(centred[own], values[own], weights[own].astype(np.float64))
        residuals = _standardised(values - centred @ slopes, weights)
    parts = [residuals, values] if values.shape[1] <= _FEW_OUTPUTS else [residuals]
    return np.hstack(parts, dtype=np.float32)


@dataclass(frozen=True)
class _Scores:
    """The linear models of one column under one penalty."""

    # Of shapes (n_features, n_folds, n_scores, N_PARTS) and (n_folds, n_scores, N_PARTS).
    weights: np.ndarray
    bias: np.ndarray
    # Each text's scores from the models that did not learn from it: (n_texts, n_folds, n_scores).
    scores: np.ndarray
    # Of shape (n_texts,), on the judging rows.
    losses: np.ndarray


@dataclass(frozen=True)
class _TextColumn:
    """The distinct texts of one column, and the targets of each."""

    features: TextFeatures
    keys: np.ndarray
    design: Design
    training: TextMeans
    judging: TextMeans
    # That of the first row of each text.
    clusters: np.ndarray

    @classmethod
    def of(cls, features: TextFeatures, cells: np.ndarray, rows: ScoredRows) -> Self:
        codes, keys = pd.factorize(cells)
        design, n_terms = features.design(keys), _MAX_WEIGHTS // rows.targets.shape[2]
        if design.sparse.shape[1] > n_terms:
            design = Design(design.dense, design.sparse[:, :n_terms])
        clusters = rows.clusters[np.unique(codes, return_index=True)[1][-len(keys) :]]
        return cls(features, keys, design, *rows.by_text(codes, len(keys)), clusters)

    def _judged(self, weights: np.ndarray, bias: np.ndarray, scores: np.ndarray) -> _Scores:
        # A penalty shrinks the scores, which the network can undo.
        scaled = scores * self.training.slopes(scores)[:, None]
        return _Scores(weights, bias, scores, self.judging.losses(scaled))

    def helps(self, found: _Scores) -> bool:
        """Whether the judging rows confirm that these scores are better than none."""
        losses = [self.nothing.losses, found.losses]
        return len(self.keys) > N_PARTS and bool(choose("text", losses, self.clusters))

    def best(self, start: _Scores, deadline: float) -> _Scores:
        """The ``start``, plus ridge regressions of its errors under the penalty that does best."""
        parts, shape = parts_of(self.keys), (len(self.keys), *start.bias.shape)
        errors = (self.training.targets - start.scores)[..., None]
        weights = self.training.weights[..., None] * (parts[:, None, None] != np.arange(N_PARTS))
        flat = (
            np.broadcast_to(x, shape).reshape(len(parts), -1) for x in (errors, weights[:, :, None])
        )
        best = start
        for stage, (slopes, bias, scores) in enumerate(ridge_path(self.design, *flat)):
            found = self._judged(
                start.weights + slopes.reshape(-1, *shape[1:]),
                start.bias + bias.reshape(shape[1:]),
                start.scores + scores.reshape(shape)[np.arange(len(parts)), ..., parts],
            )
            if stage and not choose("text penalty", [best.losses, found.losses], self.clusters):
                break
            best = found
            if stage + 1 == _MAX_STAGES or time.monotonic() > deadline:
                break
        return best

    @cached_property
    def nothing(self) -> _Scores:
        """The candidate whose scores are all zero."""
        scores, n_features = 0 * self.training.targets, sum(self.design.widths)
        bias = np.zeros((*scores.shape[1:], N_PARTS), np.float32)
        return self._judged(np.broadcast_to(bias, (n_features, *bias.shape)), bias, scores)

    def continuing(self, earlier: Sequence[TextProjection]) -> _Scores:
        """The candidate that has each fold's ``earlier`` scores, at the level and the scale that
        the training rows show."""
        n_dense, n_terms = self.design.widths
        # The folds that only judge a single network start from its scores too.
        earlier = list(islice(cycle(earlier), self.training.weights.shape[1]))
        positions = earlier[0].features.terms.positions(self.features.terms.hashes[:n_terms])
        rows = np.r_[np.arange(n_dense), np.where(positions < 0, -1, n_dense + positions)]
        had = np.stack([own.weights for own in earlier], axis=1, dtype=np.float32)
        weights = had.take(rows, 0, mode="clip") * ((rows >= 0) & (rows < len(had)))[:, None, None]
        bias = np.stack([own.bias for own in earlier])
        scores = (
            self.design.times(weights.reshape(len(weights), -1)).reshape(-1, *bias.shape) + bias
        )
        for k, own in enumerate(earlier):
            own.look_up(self.keys, scores[:, k])
        slopes, shifts = self.training.line(scores)
        weights, bias, scores = weights * slopes, bias * slopes + shifts, scores * slopes + shifts
        weights, bias = (np.repeat(x[..., None], N_PARTS, -1) for x in (weights, bias))
        return self._judged(weights, bias, scores)


def _after_earlier(
    column: _TextColumn, fresh: _Scores, earlier: Sequence[TextProjection], deadline: float
) -> _Scores:
    """In a refit, scores that build on the ``earlier`` ones, and so know the words that the new
    rows lack; unless the ``fresh`` ones are clearly better."""
    kept = column.continuing(earlier)
    continued, total = column.best(kept, deadline), column.nothing.losses.sum()
    # If the earlier scores have learned from these rows, the network would trust them too much.
    in_training = [column.training.losses(own.scores).sum() for own in (kept, column.nothing)]
    optimism = max(kept.losses.sum() - total * in_training[0] / max(in_training[1], 1e-30), 0)
    cost = continued.losses.sum() + optimism / 2 - fresh.losses.sum()
    if not column.helps(fresh) or cost < _SHARE_FOR_MEMORY * total:
        return continued if column.helps(continued) else kept
    # A term that the new rows lack keeps its weight.
    is_absent = np.ones(len(kept.weights), bool)
    n_dense = column.design.widths[0]
    is_absent[:n_dense] = is_absent[n_dense + column.design.sparse.indices] = False
    return replace(fresh, weights=fresh.weights + kept.weights * is_absent[:, None, None, None])


def _fit_column(
    column: _TextColumn,
    n_folds: int,
    categories: np.ndarray,
    earlier: Sequence[TextProjection],
    deadline: float,
) -> list[TextProjection] | None:
    """Each fold's scores of one column, or None if the held-out rows do not confirm them."""
    best = column.best(column.nothing, deadline)
    if earlier:
        best = _after_earlier(column, best, earlier, deadline)
    elif not column.helps(best):
        return None
    # A text that is a category also has a vector of its own, which learns what its scores miss. So
    # it must keep the scores that it had in training, which a table then lists.
    places = pd.Index(column.keys).get_indexer(categories)
    each: list[TextProjection] = []
    for k in range(n_folds):
        scores = CrossFittedScores(column.features, best.weights[:, k], best.bias[k])
        listed = best.scores[places, k]
        if len(absent := np.flatnonzero(places < 0)):
            source = earlier[k] if earlier else scores
            listed[absent] = source.encode(categories[absent].tolist())
        each.append(replace(scores, listed=categories, listed_outputs=listed))
    return each


def with_text_scores(
    specs: Sequence[ModelSpec],
    context: FitContext,
    folds: Folds,
    schedule: Schedule,
    continues: bool = False,
) -> list[ModelSpec]:
    """Each fold's spec with its text scores. If the fit ``continues`` an earlier one of the same
    target, the scores that the specs have already may be built on."""
    first, sample, deadline = specs[0], folds.rows.sampled(), schedule.deadline
    texts = dict(first.categories.scored_texts)
    if not (texts and schedule.max_epochs and isinstance(context.task, Supervised)):
        return list(specs)
    rows = ScoredRows.of(first, context.task.fitted_on(sample), folds)
    had = [spec.text_scores for spec in specs if continues and spec.text_scores]
    start, by_column = time.monotonic(), []
    seconds_each = _TIME_SHARE * (deadline - start) / len(texts)
    for i, (j, components) in enumerate(texts.items()):
        cells = np.concatenate([_cells(first, chunk, j) for chunk in sample.chunks])
        categories = first.categories.vocabulary.columns[j].categories
        earlier = [group.scores[i] for group in had if group.scores[i].is_used]
        # Without any text in the new rows, the earlier scores stay.
        scores = [replace(own, features=components.features) for own in earlier] or None
        if pd.notna(cells).any():
            column = _TextColumn.of(components.features, cells, rows)
            scores = _fit_column(
                column, len(specs), categories, earlier, start + (i + 1) * seconds_each
            )
        if scores is None:
            texts[j] = components.unused()
            scores = [components.unused(rows.targets.shape[2])] * len(specs)
        by_column.append(scores)
    shared = replace(first.categories, texts=texts, has_text_scores=True)
    width = next(iter(texts.values())).width
    each = (TextScores(tuple(texts), own, width) for own in zip(*by_column, strict=True))
    return [_with_groups(spec, shared, own) for spec, own in zip(specs, each, strict=True)]


def for_text_scores(start: WarmStart, spec: ModelSpec) -> WarmStart:
    """The ``start`` of a refit, without any weights that it has for another target's scores."""
    name, group = "auxiliary.text.projection", spec.text_scores
    if not (group and name in start.weights):
        return start
    d, n_scores, weight = group.d_components, group.scores[0].width, start.weights[name]
    if "output.bias" in start.weights and weight.shape[1] == d + n_scores:
        return start
    weight = np.pad(weight[:, :d], [(0, 0), (0, n_scores), (0, 0)])
    return replace(start, weights={**start.weights, name: weight})


def _cells(spec: ModelSpec, chunk: Chunk, j: int) -> np.ndarray:
    codes, keys = spec.schema.view(chunk.table).categories(j)
    return np.array(keys, object)[codes]


def _with_groups(spec: ModelSpec, categories: Categories, scores: TextScores) -> ModelSpec:
    groups = [group for group in spec.groups if not isinstance(group, TextScores)]
    place = [isinstance(group, Categories) for group in groups].index(True)
    groups[place : place + 1] = categories, scores
    return replace(spec, groups=tuple(groups))


def with_averaged_scores(spec: ModelSpec) -> ModelSpec:
    """The spec as a fitted model keeps it. Cross-fitted scores are only for encoding the training
    rows, so each gives way to the mean of its linear models."""
    if (group := spec.text_scores) is None:
        return spec
    each = (own.averaged() if isinstance(own, CrossFittedScores) else own for own in group.scores)
    return _with_groups(spec, spec.categories, replace(group, scores=tuple(each)))
