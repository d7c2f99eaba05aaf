"""Cross-fitted scores of texts and places: for each fold, ridge regressions of the target on the
cells' features. Held-out rows choose the penalty, and whether the scores are used at all.

A cell gets two kinds of score. One predicts what a linear model of the other columns leaves
unexplained, which is what the cell adds. The other predicts the target itself.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._data.chunks import N_PARTS, Chunk
from .._data.dataset import Folds
from .._forecast.observations import ratio
from .._model.spec import ModelSpec
from .._tasks.base import Supervised
from .._utils.ridge import Design, LinearMap, ridge, ridge_path
from .chooser import choose

# With more outputs than the first, only what the cell adds is scored. With more than the second,
# the scores predict that many random combinations of the outputs.
_FEW_OUTPUTS, _MAX_SCORES = 4, 64
# The linear model of the other columns has at most so many inputs, and numbers in all.
_MAX_REGRESSORS, _MAX_REGRESSOR_CELLS = 256, 2**25
# A target counts as at most this many standard deviations from its mean.
_MAX_DEVIATIONS = 8

# Where there are many scores, only the commonest features get weights: so many numbers in all.
_MAX_WEIGHTS = 2**19
_MAX_STAGES = 7
# See ``ridge_path``. One telling word among thousands would drown under a penalty that is the same
# for all. On a map, every corner tells a little.
_ADAPTATIONS = {"text": 0.3, "place": 0.0}
# To remember the earlier words and places, a refit gives up this share of the target's variance.
_SHARE_FOR_MEMORY = 0.01


@dataclass(frozen=True)
class CellMeans:
    """For each distinct cell and fold, its rows' mean targets, (n_cells, n_folds, n_scores), and
    its weight, (n_cells, n_folds)."""

    targets: np.ndarray
    weights: np.ndarray
    n_residuals: int

    def _products(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The weighted products of two arrays' residual scores, of shape (n_cells, n_folds)."""
        a, b = a[..., : self.n_residuals], b[..., : self.n_residuals]
        return np.einsum("ik,iks,iks->ik", self.weights, a, b, dtype=np.float64)

    def slopes(self, scores: np.ndarray) -> np.ndarray:
        """For each fold, the factor by which the cells' ``scores`` best predict the residuals."""
        products, squares = (self._products(scores, x).sum(axis=0) for x in (self.targets, scores))
        return ratio(products, squares, 0).clip(0)

    def line(self, scores: np.ndarray) -> np.ndarray:
        """The slopes and intercepts (2, n_folds, n_scores) that take ``scores`` to the targets."""
        shares = ratio(self.weights, self.weights.sum(axis=0), 0)[..., None]
        centre, mean = ((shares * x).sum(axis=0) for x in (scores, self.targets))
        centred = scores - centre
        moments = ((shares * centred * x).sum(axis=0) for x in (self.targets, centred))
        slopes = ratio(next(moments), next(moments), 1)
        return np.array([slopes, mean - slopes * centre], np.float32)

    def losses(self, scores: np.ndarray) -> np.ndarray:
        """Each cell's weighted squared error in predicting the residuals, over all folds."""
        errors = self.targets - scores
        return self._products(errors, errors).sum(axis=1)


@dataclass(frozen=True)
class ScoredRows:
    """The rows that the scores are fitted on, and what those scores should predict."""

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
        clusters = sample.stacked(Chunk.clusters)
        return cls(np.stack(targets, axis=1), values.shape[1], training, judging, clusters)

    @property
    def n_scores(self) -> int:
        return self.targets.shape[2]

    @property
    def max_features(self) -> int:
        return _MAX_WEIGHTS // self.n_scores

    def by_cell(self, codes: np.ndarray, n_cells: int) -> tuple[CellMeans, CellMeans]:
        """The mean targets of each distinct cell over its training rows, and over its judging
        rows. ``codes`` gives each row's cell, or -1."""
        rows = np.flatnonzero(codes >= 0)
        ones, shape = np.ones(len(rows), np.float32), (n_cells, len(codes))
        summing = sparse.csr_array((ones, (codes[rows], rows)), shape)

        def means(weights: np.ndarray) -> CellMeans:
            totals, counts = summing @ weights, summing @ (weights > 0)
            sums = summing @ (self.targets * weights[..., None]).reshape(len(codes), -1)
            targets = sums.reshape(*totals.shape, -1) / np.maximum(totals, 1e-20)[..., None]
            # A cell has an effect of its own, which its features do not explain. So however many
            # rows have it, it counts for at most two.
            own = (2 * totals / (counts + 1)).astype(np.float32)
            return CellMeans(targets, own, self.n_residuals)

        return means(self.training), means(self.judging)


def first_rows(codes: np.ndarray) -> np.ndarray:
    """The first row of each cell. ``codes`` gives each row its cell, or -1 for a gap."""
    distinct, firsts = np.unique(codes, return_index=True)
    return np.asarray(firsts[distinct >= 0])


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
class Scores:
    """The linear models of one column under one penalty."""

    # Of shapes (n_features, n_folds, n_scores, N_PARTS) and (n_folds, n_scores, N_PARTS).
    weights: np.ndarray
    bias: np.ndarray
    # Each cell's scores from the models that did not learn from it: (n_cells, n_folds, n_scores).
    scores: np.ndarray
    # Of shape (n_cells,), on the judging rows.
    losses: np.ndarray


@dataclass(frozen=True)
class ScoredCells:
    """The distinct cells of a column of texts or places, with their features and targets."""

    # A key of the chooser's margins.
    kind: str
    design: Design
    # Each cell's part. Its scores come from a regression on the other parts.
    parts: np.ndarray
    training: CellMeans
    judging: CellMeans
    # That of the first row of each cell.
    clusters: np.ndarray

    @classmethod
    def of(
        cls, kind: str, design: Design, parts: np.ndarray, codes: np.ndarray, rows: ScoredRows
    ) -> Self:
        """``codes`` gives each of the ``rows`` its cell, or -1 for a gap."""
        clusters = rows.clusters[first_rows(codes)]
        return cls(kind, design, parts, *rows.by_cell(codes, len(parts)), clusters)

    def _judged(self, weights: np.ndarray, bias: np.ndarray, scores: np.ndarray) -> Scores:
        # A penalty shrinks the scores, which the network can undo.
        scaled = scores * self.training.slopes(scores)[:, None]
        return Scores(weights, bias, scores, self.judging.losses(scaled))

    def helps(self, found: Scores) -> bool:
        """Whether the judging rows confirm that these scores are better than none."""
        losses = [self.nothing.losses, found.losses]
        return len(self.parts) > N_PARTS and bool(choose(self.kind, losses, self.clusters))

    def best(self, start: Scores, deadline: float) -> Scores:
        """The ``start``, plus ridge regressions of its errors under the penalty that does best."""
        parts, shape = self.parts, (len(self.parts), *start.bias.shape)
        errors = (self.training.targets - start.scores)[..., None]
        weights = self.training.weights[..., None] * (parts[:, None, None] != np.arange(N_PARTS))
        flat = (
            np.broadcast_to(x, shape).reshape(len(parts), -1) for x in (errors, weights[:, :, None])
        )
        best = start
        path = ridge_path(self.design, next(flat), next(flat), _ADAPTATIONS[self.kind])
        for stage, (slopes, bias, scores) in enumerate(path):
            found = self._judged(
                start.weights + slopes.reshape(-1, *shape[1:]),
                start.bias + bias.reshape(shape[1:]),
                start.scores + scores.reshape(shape)[np.arange(len(parts)), ..., parts],
            )
            if stage and not choose("scores' penalty", [best.losses, found.losses], self.clusters):
                break
            best = found
            if stage + 1 == _MAX_STAGES or time.monotonic() > deadline:
                break
        return best

    @cached_property
    def nothing(self) -> Scores:
        """The candidate whose scores are all zero."""
        scores, n_features = 0 * self.training.targets, sum(self.design.widths)
        bias = np.zeros((*scores.shape[1:], N_PARTS), np.float32)
        return self._judged(np.broadcast_to(bias, (n_features, *bias.shape)), bias, scores)

    def _continuing(
        self, earlier: Sequence[LinearMap[Any]], features: np.ndarray, keys: np.ndarray
    ) -> Scores:
        """The candidate that has each fold's ``earlier`` scores, at the level and the scale that
        the training rows show."""
        # The folds that only judge a single network start from its scores too.
        earlier = list(islice(cycle(earlier), self.training.weights.shape[1]))
        had = np.stack([own.weights for own in earlier], axis=1, dtype=np.float32)
        is_known = (features >= 0) & (features < len(had))
        weights = had.take(features, 0, mode="clip") * is_known[:, None, None]
        bias = np.stack([own.bias for own in earlier])
        scores = self.design.times(weights.reshape(len(weights), -1))
        scores = scores.reshape(-1, *bias.shape) + bias
        for k, own in enumerate(earlier):
            own.look_up(keys, scores[:, k])
        slopes, shifts = self.training.line(scores)
        weights, bias, scores = weights * slopes, bias * slopes + shifts, scores * slopes + shifts
        weights, bias = (np.repeat(x[..., None], N_PARTS, -1) for x in (weights, bias))
        return self._judged(weights, bias, scores)

    def after(
        self,
        earlier: Sequence[LinearMap[Any]],
        features: np.ndarray,
        keys: np.ndarray,
        deadline: float,
    ) -> Scores:
        """In a refit, scores that build on each fold's ``earlier`` ones, and so know the words and
        places that the new rows lack; unless fresh scores are clearly better.

        ``features`` gives each column of the design its row in the earlier weights, or -1. The
        ``keys`` are the cells themselves.
        """
        fresh, kept = self.best(self.nothing, deadline), self._continuing(earlier, features, keys)
        continued, total = self.best(kept, deadline), self.nothing.losses.sum()
        # If the earlier scores have learned from these rows, the network would trust them too much.
        in_training = [self.training.losses(own.scores).sum() for own in (kept, self.nothing)]
        optimism = max(kept.losses.sum() - total * in_training[0] / max(in_training[1], 1e-30), 0)
        cost = continued.losses.sum() + optimism / 2 - fresh.losses.sum()
        if not self.helps(fresh) or cost < _SHARE_FOR_MEMORY * total:
            return continued if self.helps(continued) else kept
        # A feature that the new rows lack keeps its weight.
        is_absent = np.r_[np.zeros(self.design.widths[0], bool), self.design.sparse.sum(0) == 0]
        return replace(fresh, weights=fresh.weights + kept.weights * is_absent[:, None, None, None])
