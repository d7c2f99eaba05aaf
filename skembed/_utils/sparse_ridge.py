"""Many ridge regressions on one sparse matrix, solved together by conjugate gradients."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from .design import Design

# The path starts at this penalty, and each further stage divides it by this.
_FIRST_PENALTY, _PENALTY_RATIO = 4, 4
# A feature's prior variance grows by this share of its squared z-score against the target.
_ADAPTATION = 0.3
# So many regressions are solved at a time.
_BLOCK_COLUMNS = 64
_TINY = 1e-20


def _centred(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return values - _dots(values, weights) / np.maximum(weights.sum(axis=0), _TINY)


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def ridge_path(
    design: Design, targets: np.ndarray, weights: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Fit each column of ``targets`` under that column of the rows' ``weights``, at ever lower
    penalties. Both are float32 of shape (n_rows, n_regressions).

    For each stage, it yields the coefficients, the intercepts and the predictions of all rows. A
    stage takes only a few steps from the one before, which regularises as well.
    """
    squares = Design(np.square(design.dense), design.sparse.power(2))
    starts = range(0, targets.shape[1], _BLOCK_COLUMNS)
    blocks = (np.s_[:, start : start + _BLOCK_COLUMNS] for start in starts)
    paths = [_path(design, squares, targets[b].copy(), weights[b].copy()) for b in blocks]
    for found in zip(*paths, strict=True):
        coefficients, intercepts, predictions = (
            np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True)
        )
        yield coefficients, intercepts, predictions


def _path(
    design: Design, squares: Design, targets: np.ndarray, weights: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    errors = weights * _centred(targets, weights)
    gradients = design.transpose_times(errors)
    # One telling word among thousands would drown under a penalty that is the same for all.
    z_squared = gradients**2 / np.maximum(squares.transpose_times(errors**2), _TINY)
    variances = (1 + _ADAPTATION * z_squared) / (1 + _ADAPTATION)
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
            weighted = weights * (centred := _centred(change, weights))
            curvature = _dots(weighted, centred) + penalty * _dots(direction, direction / variances)
            step = (size - _TINY) / (curvature + _TINY)
            coefficients += step * direction
            fitted += step * change
            gradients -= step * design.transpose_times(weighted)
        del direction, downhill
        intercepts = -_dots(fitted, weights) / np.maximum(weights.sum(axis=0), _TINY)
        yield coefficients, intercepts, fitted + intercepts
