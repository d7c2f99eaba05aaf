"""A ridge regression in closed form, which chooses its own penalty."""

import numpy as np

# As shares of the rows' total weight.
_PENALTIES = 10.0 ** np.arange(-5, 3.1, 0.5)


def ridge(design: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The slopes of a ridge regression of ``values`` (n_rows, n_outputs) that has no intercept.

    Its penalty is chosen by generalised cross-validation.
    """
    shares = weights / weights.sum()
    weighted = design * shares[:, None]
    variances, axes = np.linalg.eigh(weighted.T @ design)
    moments = axes.T @ (weighted.T @ values)
    inverses = 1 / (variances + _PENALTIES[:, None])
    explained = (inverses * (2 - variances * inverses)) @ np.square(moments).sum(axis=1)
    errors = np.maximum(shares @ np.square(values).sum(axis=1) - explained, 0)
    # Each slope counts a little more than one, the usual guard against overfitting few rows.
    freedom = np.maximum(len(design) - 1 - 1.4 * inverses @ variances, 1e-6)
    return np.asarray(axes @ (inverses[np.argmin(errors / freedom**2), :, None] * moments))
