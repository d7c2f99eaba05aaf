"""The matrix of a linear model, of which a part is dense and a part is sparse."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array, csr_array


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
