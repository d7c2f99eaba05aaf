"""Fits the text scores: for each text column and fold, ridge regressions of the target on the
texts' features. Held-out rows choose the penalty, and whether the column is used at all."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from .._data.chunks import Chunk
from .._model.spec import ModelSpec
from .._network.groups import Categories
from .._network.groups.base import FitContext
from .._network.groups.text_scores import N_PARTS, CrossFittedScores, TextScores, parts_of
from .._network.tasks.base import Supervised
from .._utils.design import Design
from .._utils.sparse_ridge import ridge_path
from ..preprocessing.text._features import TextFeatures, TextProjection
from .plan import FitPlan
from .text_targets import ScoredRows, TextMeans

# Where there are many scores, only the commonest terms get weights: so many numbers in all.
_MAX_WEIGHTS = 2**19
_MAX_STAGES = 7
# A lower penalty must cut the held-out error by this share.
_MIN_GAIN = 0.002
# A column is used if its held-out scores go with the target by this many standard errors.
_MIN_T = 2.5
# The scores may take this share of the time that is left.
_TIME_SHARE = 0.25


@dataclass(frozen=True)
class _Candidate:
    """The linear models of one column under one penalty."""

    # Of shapes (n_features, n_folds, n_scores, N_PARTS) and (n_folds, n_scores, N_PARTS).
    weights: np.ndarray
    bias: np.ndarray
    # Each text's scores from the models that did not learn from it: (n_texts, n_folds, n_scores).
    scores: np.ndarray
    # On the judging rows; see ``TextMeans.error_and_t``.
    error: float
    t: float


@dataclass(frozen=True)
class _Column:
    """The distinct texts of one column, and the targets of each."""

    features: TextFeatures
    keys: np.ndarray
    design: Design
    training: TextMeans
    judging: TextMeans

    @classmethod
    def of(cls, features: TextFeatures, cells: np.ndarray, rows: ScoredRows) -> Self:
        codes, keys = pd.factorize(cells)
        design, n_terms = features.design(keys), _MAX_WEIGHTS // rows.targets.shape[2]
        if design.sparse.shape[1] > n_terms:
            design = Design(design.dense, design.sparse[:, :n_terms])
        return cls(features, keys, design, *rows.by_text(codes, len(keys)))

    def _judged(self, weights: np.ndarray, bias: np.ndarray, scores: np.ndarray) -> _Candidate:
        return _Candidate(weights, bias, scores, *self.judging.error_and_t(scores))

    def best(self, start: _Candidate, deadline: float) -> _Candidate:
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
            if found.error > best.error * (1 - _MIN_GAIN * bool(stage)):
                break
            best = found
            if stage + 1 == _MAX_STAGES or time.monotonic() > deadline:
                break
        return best

    def nothing(self) -> _Candidate:
        """The candidate whose scores are all zero."""
        scores, n_features = 0 * self.training.targets, sum(self.design.widths)
        bias = np.zeros((*scores.shape[1:], N_PARTS), np.float32)
        return self._judged(np.broadcast_to(bias, (n_features, *bias.shape)), bias, scores)

    def continuing(self, earlier: Sequence[TextProjection]) -> _Candidate:
        """The candidate that has each fold's ``earlier`` scores."""
        n_dense, n_terms = self.design.widths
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
        weights, bias = (np.repeat(x[..., None], N_PARTS, -1) for x in (weights, bias))
        return self._judged(weights, bias, scores)


def _after_earlier(
    column: _Column, fresh: _Candidate, earlier: Sequence[TextProjection], deadline: float
) -> _Candidate:
    """In a further fit, the better of the ``fresh`` scores and ones that build on the earlier."""
    kept = column.continuing(earlier)
    continued = column.best(kept, deadline)
    # If the earlier scores have learned from these rows, the network would trust them too much.
    optimism = max(kept.error - column.training.error_and_t(kept.scores)[0], 0)
    if fresh.t < _MIN_T or continued.error + optimism / 2 < fresh.error:
        return continued if continued.t >= _MIN_T else kept
    # A term that the new rows lack keeps its weight.
    is_absent = np.ones(len(kept.weights), bool)
    n_dense = column.design.widths[0]
    is_absent[:n_dense] = is_absent[n_dense + column.design.sparse.indices] = False
    return replace(fresh, weights=fresh.weights + kept.weights * is_absent[:, None, None, None])


def _fit_column(
    column: _Column, categories: np.ndarray, earlier: Sequence[TextProjection], deadline: float
) -> list[TextProjection] | None:
    """Each fold's scores of one column, or None if the held-out rows do not confirm them."""
    best = column.best(column.nothing(), deadline)
    if earlier:
        best = _after_earlier(column, best, earlier, deadline)
    elif best.t < _MIN_T:
        return None
    # A text that is a category also has a vector of its own, which learns what its scores miss. So
    # it must keep the scores that it had in training, which a table then lists.
    places = pd.Index(column.keys).get_indexer(categories)
    each: list[TextProjection] = []
    for k in range(len(best.bias)):
        scores = CrossFittedScores(column.features, best.weights[:, k], best.bias[k])
        listed = best.scores[places, k]
        if len(absent := np.flatnonzero(places < 0)):
            source = earlier[k] if earlier else scores
            listed[absent] = source.encode(categories[absent].tolist())
        each.append(replace(scores, listed=categories, listed_outputs=listed))
    return each


def with_text_scores(
    specs: Sequence[ModelSpec], context: FitContext, plan: FitPlan, continues: bool = False
) -> list[ModelSpec]:
    """Each fold's spec with its text scores. If the fit ``continues`` an earlier one of the same
    target, the scores that the specs have already may be built on."""
    first, sample, deadline = specs[0], plan.folds.rows.sampled(), plan.schedule.deadline
    texts = dict(first.categories.texts)
    is_trained = plan.schedule.max_epochs and first.categories.has_text_features
    if not (is_trained and isinstance(context.task, Supervised)):
        return list(specs)
    rows = ScoredRows.of(first, context.task.fitted_on(sample), plan.folds)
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
            column = _Column.of(components.features, cells, rows)
            scores = _fit_column(column, categories, earlier, start + (i + 1) * seconds_each)
        if scores is None:
            texts[j] = components.unused()
            scores = [components.unused(rows.targets.shape[2])] * len(specs)
        by_column.append(scores)
    shared = replace(first.categories, texts=texts, has_text_scores=True)
    width = next(iter(texts.values())).width
    each = (TextScores(tuple(texts), own, width) for own in zip(*by_column, strict=True))
    return [_with_groups(spec, shared, own) for spec, own in zip(specs, each, strict=True)]


def _cells(spec: ModelSpec, chunk: Chunk, j: int) -> np.ndarray:
    codes, keys = spec.schema.view(chunk.table).categories(j)
    return np.array(keys, object)[codes]


def _with_groups(spec: ModelSpec, categories: Categories, scores: TextScores) -> ModelSpec:
    groups = [group for group in spec.groups if not isinstance(group, TextScores)]
    place = [isinstance(group, Categories) for group in groups].index(True)
    groups[place : place + 1] = categories, scores
    return replace(spec, groups=tuple(groups))
