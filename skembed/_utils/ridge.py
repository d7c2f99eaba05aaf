"""Ridge regressions under squared error.

``fixed_ridge`` is scikit-learn's. It has no function for the other two needs: ``ridge`` chooses its
own penalty, and ``ridge_path`` solves hundreds of regressions on one sparse matrix together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from scipy.sparse import csc_array, csr_array
from sklearn import config_context

# As shares of the rows' total weight.
_PENALTIES = 10.0 ** np.arange(-5, 3.1, 0.5)

# The path starts at this penalty, and each further stage divides it by this.
_FIRST_PENALTY, _PENALTY_RATIO = 4, 4
# So many regressions are solved at a time.
_BLOCK_COLUMNS = 64
_TINY = 1e-20

Features = TypeVar("Features")


def fixed_ridge(design: np.ndarray, values: np.ndarray, penalty: float) -> np.ndarray:
    """The slopes (n_columns, n_outputs) of a ridge regression of ``values`` (n_rows, n_outputs)
    that has this ``penalty`` and no intercept."""
    # Imported here, since a server that only loads models does not need it.
    from sklearn.linear_model import ridge_regression

    if not values.size:
        return np.zeros((design.shape[1], 0))
    with config_context(skip_parameter_validation=True):
        slopes = ridge_regression(design, values, penalty, solver="cholesky", check_input=False)
    return np.reshape(slopes, (-1, design.shape[1])).T


def ridge(
    design: np.ndarray, values: np.ndarray, weights: np.ndarray, slope_cost: float = 1.4
) -> np.ndarray:
    """The slopes of a ridge regression of ``values`` (n_rows, n_outputs) that has no intercept.

    Its penalty is chosen by generalised cross-validation, in which each slope counts as
    ``slope_cost`` degrees of freedom. More than 1 is the usual guard against overfitting few rows.
    """
    shares = weights / weights.sum()
    weighted = design * shares[:, None]
    variances, axes = np.linalg.eigh(weighted.T @ design)
    moments = axes.T @ (weighted.T @ values)
    inverses = 1 / (variances + _PENALTIES[:, None])
    explained = (inverses * (2 - variances * inverses)) @ np.square(moments).sum(axis=1)
    errors = np.maximum(shares @ np.square(values).sum(axis=1) - explained, 0)
    freedom = np.maximum(len(design) - 1 - slope_cost * inverses @ variances, 1e-6)
    return np.asarray(axes @ (inverses[np.argmin(errors / freedom**2), :, None] * moments))


@dataclass(frozen=True)
class Design:
    """The columns of the float32 matrix ``dense``, and then those of ``sparse``."""

    dense: np.ndarray
    sparse: csr_array

    @property
    def widths(self) -> tuple[int, int]:
        return self.dense.shape[1], self.sparse.shape[1]

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        first, rest = np.split(coefficients, [self.dense.shape[1]])
        return self.dense @ first.astype(np.float32, copy=False) + self.sparse @ rest

    def transpose_times(self, values: np.ndarray) -> np.ndarray:
        first = self.dense.T @ values.astype(np.float32, copy=False)
        return np.concatenate([first, self._transposed @ values])

    @cached_property
    def _transposed(self) -> csc_array:
        return self.sparse.T


@dataclass(frozen=True)
class LinearMap(Generic[Features]):
    """A linear map of a cell's ``features``, which make the columns of a ``Design``."""

    features: Features
    # Of shapes (n_features, width) and (width,). Without any weights, the cells are not read.
    weights: np.ndarray
    bias: np.ndarray

    # The fields that have the outputs on their last axis.
    _arrays: ClassVar[tuple[str, ...]] = "weights", "bias"

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    @property
    def is_used(self) -> bool:
        return len(self.weights) > 0

    def look_up(self, keys: Sequence[Any] | np.ndarray, outputs: np.ndarray) -> None:
        """Overwrite the ``outputs`` of any cells that do not follow the linear map."""

    def averaged(self) -> "LinearMap[Features]":
        """The mean of the maps along any further, last axis of the weights and the bias."""
        if self.bias.ndim == 1:
            return self
        return replace(self, weights=self.weights.mean(axis=-1), bias=self.bias.mean(axis=-1))

    def then(self, matrix: np.ndarray) -> Self:
        """This map, followed by a product with ``matrix``."""
        arrays = {k: getattr(self, k).astype(np.float32) for k in self._arrays}
        products = {k: x @ matrix.astype(np.float32) for k, x in arrays.items()}
        return replace(self, **products)

    def mean_with(self, *others: Self) -> Self:
        """The mean of this map and ``others`` of the same features."""
        means = {k: np.mean([getattr(x, k) for x in (self, *others)], 0) for k in self._arrays}
        return replace(self, **means)


def _weighted_centred(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return values - _dots(values, weights) / np.maximum(weights.sum(axis=0), _TINY)


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def ridge_path(
    design: Design, targets: np.ndarray, weights: np.ndarray, adaptation: float
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Fit each column of ``targets`` under that column of the rows' ``weights``, at ever lower
    penalties. Both are float32 of shape (n_rows, n_regressions).

    For each stage, it yields the coefficients, the intercepts and the predictions of all rows. A
    stage takes only a few steps from the one before, which regularises as well. A feature's prior
    variance grows by the share ``adaptation`` of its squared z-score against the target.
    """
    squares = Design(np.square(design.dense), design.sparse.power(2))
    starts = range(0, targets.shape[1], _BLOCK_COLUMNS)
    blocks = (np.s_[:, start : start + _BLOCK_COLUMNS] for start in starts)
    paths = [
        _path(design, squares, targets[b].copy(), weights[b].copy(), adaptation) for b in blocks
    ]
    for found in zip(*paths, strict=True):
        joined = (np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
        coefficients, intercepts, predictions = joined
        yield coefficients, intercepts, predictions


def _path(
    design: Design, squares: Design, targets: np.ndarray, weights: np.ndarray, adaptation: float
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    errors = weights * _weighted_centred(targets, weights)
    gradients = design.transpose_times(errors)
    z_squared = gradients**2 / np.maximum(squares.transpose_times(errors**2), _TINY)
    variances = (1 + adaptation * z_squared) / (1 + adaptation)
    coefficients, fitted = np.zeros_like(gradients), np.zeros_like(targets)
    del errors, z_squared
    for stage in count():
        penalty = _FIRST_PENALTY / _PENALTY_RATIO**stage
        direction, size = 0, np.inf
        for _ in range(3 + stage * (stage + 1) // 2):
            downhill = variances * gradients - penalty * coefficients
            earlier, size = size, _dots(downhill, downhill / variances) + _TINY
            direction = downhill + size / earlier * direction
            change = design.times(direction)
            weighted = weights * (centred := _weighted_centred(change, weights))
            curvature = _dots(weighted, centred) + penalty * _dots(direction, direction / variances)
            step = (size - _TINY) / (curvature + _TINY)
            coefficients += step * direction
            fitted += step * change
            gradients -= step * design.transpose_times(weighted)
        del direction, downhill
        intercepts = -_dots(fitted, weights) / np.maximum(weights.sum(axis=0), _TINY)
        yield coefficients, intercepts, fitted + intercepts
