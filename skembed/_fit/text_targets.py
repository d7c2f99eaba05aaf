"""What the text scores predict.

A text gets two kinds of score. One predicts what a linear model of the other columns leaves
unexplained, which is what the text adds. The other predicts the target itself.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from .._data.chunks import Chunk
from .._data.folds import Folds
from .._model.spec import ModelSpec
from .._network.groups.text_scores import N_PARTS
from .._network.tasks.base import Supervised
from .._utils.ridge import ridge

# With more outputs than the first, only what the text adds is scored. With more than the second,
# the scores predict that many random combinations of the outputs.
_FEW_OUTPUTS, _MAX_SCORES = 4, 64
# The linear model of the other columns has at most so many inputs, and numbers in all.
_MAX_REGRESSORS, _MAX_REGRESSOR_CELLS = 256, 2**25
# A target counts as at most this many standard deviations from its mean.
_MAX_DEVIATIONS = 8


@dataclass(frozen=True)
class TextMeans:
    """The mean targets and the weight of each distinct text, shaped as in ``ScoredRows``."""

    targets: np.ndarray
    weights: np.ndarray
    n_residuals: int

    def error_and_t(self, scores: np.ndarray) -> tuple[float, float]:
        """The share of the residuals' variance that the texts' ``scores`` leave unexplained, and
        the t statistic of their covariance."""
        found, wanted = (x[..., : self.n_residuals] for x in (scores, self.targets))
        agreement, found_size, wanted_size = (
            np.einsum("ik,iks,iks->i", self.weights, a, b, dtype=np.float64)
            for a, b in ((found, wanted), (found, found), (wanted, wanted))
        )
        if len(agreement) <= N_PARTS:
            return 1, 0
        explained = max(agreement.sum(), 0) ** 2 / max(found_size.sum() * wanted_size.sum(), 1e-30)
        return 1 - explained, agreement.sum() / max(agreement.std() * len(agreement) ** 0.5, 1e-30)


@dataclass(frozen=True)
class ScoredRows:
    """The rows that the scores are fitted on."""

    # What each fold's scores predict, of shape (n_rows, n_folds, n_scores). The first
    # ``n_residuals`` are what the other columns leave unexplained.
    targets: np.ndarray
    n_residuals: int
    # Of shape (n_rows, n_folds): the weights in training each fold's scores, and in judging them.
    training: np.ndarray
    judging: np.ndarray

    @classmethod
    def of(cls, spec: ModelSpec, task: Supervised, folds: Folds) -> Self:
        sample = folds.rows.sampled()
        weights = np.concatenate(sample.gather(Chunk.row_weights))[:, None]
        is_training = np.concatenate(sample.gather(lambda c: c.is_training(folds.n_folds)))
        training = (weights / weights.mean() * is_training).astype(np.float32)
        # A single fold holds out few rows or none. But no row's score has seen that row's target.
        judging = weights / weights.mean() * (~is_training | (folds.n_folds == 1))
        values = np.concatenate(sample.gather(task.level_values))
        # Of two classes, either says all.
        values = values[:, 1:] if values.shape[1] == 2 and np.ptp(values.sum(1)) == 0 else values
        if values.shape[1] > _MAX_SCORES:
            mixing = np.random.default_rng(0).normal(size=(values.shape[1], _MAX_SCORES))
            values = values @ np.linalg.qr(mixing)[0]
        n_regressors = min(_MAX_REGRESSORS, _MAX_REGRESSOR_CELLS // sample.n_rows)
        others = np.concatenate(sample.gather(lambda c: spec.regressors(c, n_regressors)))
        targets = [_targets(values, others, own) for own in training.T]
        return cls(np.stack(targets, axis=1), values.shape[1], training, judging.astype(np.float32))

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
