"""A ridge regression in closed form, which chooses its own penalty."""

import numpy as np

# As shares of the rows' total weight.
_PENALTIES = 10.0 ** np.arange(-5, 3.1, 0.5)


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
