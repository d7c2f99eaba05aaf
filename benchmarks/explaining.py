"""What ``explain`` and ``feature_importances_`` cost, and how near ``explain`` comes to exact.

python benchmarks/explaining.py
"""

import time
import timeit
from unittest import mock

import numpy as np
from sklearn.datasets import make_friedman1

import skembed
from skembed._fit import fit as fitting
from skembed._model import explaining as shapley


def timed_fit(X: np.ndarray, y: np.ndarray) -> tuple[skembed.TabEmbedRegressor, float]:
    """A default regressor, and the share of its fit that the importances took."""
    spent, original = [], fitting.permutation_importances

    def timed(*arguments: object) -> np.ndarray:
        start = time.perf_counter()
        importances = original(*arguments)
        spent.append(time.perf_counter() - start)
        return importances

    with mock.patch.object(fitting, "permutation_importances", timed):
        start = time.perf_counter()
        model = skembed.TabEmbedRegressor(random_state=0).fit(X, y)
    return model, spent[0] / (time.perf_counter() - start)


def main() -> None:
    skembed.TabEmbedRegressor(max_epochs=1).fit(*make_friedman1(50))  # Loads torch.
    for n_rows, n_columns in ((500, 12), (1000, 200), (10_000, 20)):
        X, y = make_friedman1(n_rows, n_columns, noise=1, random_state=0)
        model, share = timed_fit(X, y)
        print(f"{n_rows} rows, {n_columns} columns: the importances take {share:.1%} of the fit")
        if n_columns == 12:
            estimated = model.explain(X[:50])
            shapley.coalitions.cache_clear()
            with mock.patch.object(shapley, "_N_COALITIONS", 2**12):
                errors = np.abs(estimated - model.explain(X[:50])) / model.predict(X).std()
            print(
                f"  the largest error of explain is {errors.max():.1%} of the predictions' spread"
            )
    bulk = min(timeit.repeat(lambda: model.predict(X), number=1, repeat=5)) / len(X)
    explained = min(timeit.repeat(lambda: model.explain(X[:200]), number=1, repeat=5)) / 200
    print(
        f"  a row of explain takes {1e3 * explained:.2f} ms, or {explained / bulk:.0f} of predict"
    )


if __name__ == "__main__":
    main()
