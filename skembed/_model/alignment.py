"""Maps the vectors of different folds into one space.

Each fold's network finds its own coordinates. The common space has those of the first fold, and
every fold predicts them from its own by least squares.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A ridge penalty, as a share of the mean variance. It quiets the directions that hardly vary.
_PENALTY = 3e-3


class Alignment(NamedTuple):
    """Fold k's vector of column j becomes ``vector @ maps[k, j] + shifts[k, j]``."""

    # Of shapes (n_folds, n_columns, d, width) and (n_folds, n_columns, 1, width).
    maps: np.ndarray
    shifts: np.ndarray


def align(vectors: Sequence[np.ndarray], is_training: np.ndarray, width: int) -> Alignment:
    """The maps into a common space of ``width`` coordinates, at most d, from each fold's
    ``vectors`` of the same rows, of shape (n_columns, n_rows, d).

    ``is_training`` has shape (n_rows, n_folds). A fold's map is fitted on its training rows alone,
    since the other folds' vectors of a row that it holds out know that row's target.
    """
    common = np.concatenate(vectors, axis=-1)
    # A unit that never fires gives its place to one of a later fold.
    is_constant = (np.ptp(common, axis=1) == 0).all(axis=0)
    common = common[..., np.argsort(is_constant, kind="stable")[:width]]
    maps, shifts = [], []
    for own, mask in zip(vectors, is_training.T, strict=True):
        rows = mask if mask.any() else ~mask
        x, y = own[:, rows].astype(np.float64), common[:, rows]
        centre = x.mean(axis=1, keepdims=True)
        left, sizes, right = np.linalg.svd(x - centre, full_matrices=False)
        penalty = _PENALTY * np.square(sizes).sum(axis=1, keepdims=True) / x.shape[2] + 1e-8
        inverse = right.swapaxes(1, 2) * (sizes / (sizes**2 + penalty))[:, None]
        mean = y.mean(axis=1, keepdims=True, dtype=np.float64)
        maps.append(inverse @ (left.swapaxes(1, 2) @ (y - mean)))
        shifts.append(mean - centre @ maps[-1])
    return Alignment(np.array(maps, np.float32), np.array(shifts, np.float32))
