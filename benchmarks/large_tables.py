"""The default regressor on a long table and on a wide one, and under a time limit.

    python benchmarks/large_tables.py long|wide|limited [--cold]

The memory is the peak of the whole process, on Linux.
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd

from skembed import TabEmbedRegressor

# The rows, the numerical columns, and the estimator's parameters.
CASES = {
    "long": (300_000, 20, {"max_epochs": 2}),
    "wide": (3000, 2000, {"max_epochs": 2}),
    "limited": (200_000, 20, {"time_limit": 6}),
}
N_TEST_ROWS = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--cold", action="store_true", help="count the loading of torch and Numba")
    args = parser.parse_args()
    n_rows, n_columns, params = CASES[args.case]
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows + N_TEST_ROWS, n_columns))
    shops = rng.integers(50, size=len(x))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3] + shops % 2 + rng.normal(0, 0.3, len(x))
    X = pd.DataFrame(x).add_prefix("n").assign(shop=pd.Categorical(shops))
    if not args.cold:
        TabEmbedRegressor(max_epochs=1).fit(X.iloc[:1000, :20], y[:1000])
    start = time.perf_counter()
    model = TabEmbedRegressor(random_state=0, **params).fit(X[:n_rows], y[:n_rows])
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    score = model.score(X[n_rows:], y[n_rows:])
    print(f"{seconds:.1f} s, {model.n_iter_} epochs, peak {peak:,.0f} MB, test R² {score:.3f}")


if __name__ == "__main__":
    main()
