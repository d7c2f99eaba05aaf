"""Quick generalised linear models of a sample, whose held-out errors guide a fit's choices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from .._data.chunks import Chunk, ChunkList
from .._data.dataset import Folds
from .._utils.ridge import ridge

MAX_REGRESSORS = 96
_N_ROWS, _MIN_ROWS, _NEWTON_STEPS = 4000, 100, 5


class Family(NamedTuple):
    """A distribution of the target, with its canonical link."""

    link: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    # As a function of the mean.
    variance: Callable[[np.ndarray], np.ndarray]
    # Of the targets and the means.
    deviance: Callable[[np.ndarray, np.ndarray], np.ndarray]


NORMAL = Family(np.asarray, np.asarray, np.ones_like, lambda y, means: (y - means) ** 2)
POISSON = Family(np.log, lambda x: np.exp(x.clip(-10, 10)), np.asarray, special.kl_div)
BINOMIAL = Family(
    special.logit,
    lambda x: special.expit(x.clip(-10, 10)),
    lambda means: means * (1 - means),
    lambda y, means: special.kl_div(y, means) + special.kl_div(1 - y, 1 - means),
)


@dataclass(frozen=True)
class Halves:
    """A sample of the training rows in two halves, each of which tests a model of the other."""

    rows: ChunkList
    weights: np.ndarray
    is_first: np.ndarray

    @classmethod
    def of(cls, folds: Folds) -> Self | None:
        """None if there are too few rows to tell anything."""
        rows = folds.rows.sampled().thinned(_N_ROWS)
        if rows.n_rows < _MIN_ROWS:
            return None
        # A single network holds out too few rows, so those are assigned again.
        parts = np.concatenate(rows.gather(lambda chunk: chunk.folds))
        is_first = (np.arange(rows.n_rows) if folds.n_folds == 1 else parts) % 2 == 0
        return cls(rows, np.concatenate(rows.gather(Chunk.row_weights)), is_first)

    def gather(self, read: Callable[[Chunk], np.ndarray]) -> np.ndarray:
        return np.concatenate(self.rows.gather(read))

    def can_test(self, y: np.ndarray) -> bool:
        """Whether the target varies in both halves."""
        return all(len(np.unique(y[half])) > 1 for half in (self.is_first, ~self.is_first))

    def predict(self, x: np.ndarray, y: np.ndarray, family: Family) -> np.ndarray:
        """Each row's mean under a model of the other half."""
        means = np.zeros(len(y))
        for is_held in (self.is_first, ~self.is_first):
            own = x[~is_held].astype(np.float64), y[~is_held], self.weights[~is_held]
            means[is_held] = _predict(*own, x[is_held], family)
        return means

    def confirms(self, gains: np.ndarray, standard_errors: float) -> bool:
        """Whether the weighted mean of the rows' ``gains`` is so far above zero."""
        gains = gains * self.weights
        return bool(gains.mean() * len(gains) ** 0.5 > standard_errors * gains.std())


def _predict(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, new: np.ndarray, family: Family
) -> np.ndarray:
    """The predictions for ``new`` rows of a ridge regression, by iteratively reweighted least
    squares. They stay within the range of ``y``."""
    means = (y + y.mean()) / 2
    for _ in range(1 if family is NORMAL else _NEWTON_STEPS):
        variances = family.variance(means)
        values, shares = family.link(means) + (y - means) / variances, weights * variances
        centre, level = np.average(x, 0, shares), np.average(values, 0, shares)
        slopes = ridge(x - centre, (values - level)[:, None], shares)[:, 0]
        means = family.inverse(level + (x - centre) @ slopes)
    return np.asarray(family.inverse(level + (new - centre) @ slopes).clip(y.min(), y.max()))
