"""How a fit's time and memory grow with the number of tags, or of a vector's floats.

python benchmarks/list_growth.py
"""

import time
import tracemalloc

import numpy as np
import pandas as pd

import skembed

N_ROWS = 10_000


def cost(cells: list) -> np.ndarray:
    """The seconds of a fit of two epochs and a prediction, and the most MB that NumPy and Python
    allocate for them."""
    X, y = pd.DataFrame({"cells": cells}), np.random.default_rng(0).normal(size=len(cells))
    model, start = skembed.TabEmbedRegressor(max_epochs=2, random_state=0), time.perf_counter()
    model.fit(X, y).predict(X)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak / 1e6])


def tags(n_in_cell: int, n_distinct: int) -> list[list[str]]:
    codes = np.random.default_rng(0).integers(n_distinct, size=(N_ROWS, n_in_cell))
    return [[f"t{code}" for code in row] for row in codes.tolist()]


def main() -> None:
    rng = np.random.default_rng(0)
    cases = {
        "5 tags in a cell": lambda n: tags(5 * n, 500),
        "500 distinct tags": lambda n: tags(5, 500 * n),
        "384 floats": lambda n: list(rng.standard_normal((N_ROWS, 384 * n), np.float32)),
    }
    cost(tags(1, 5))  # Loads torch.
    print("| usual size | s | MB | at 10 times: s | MB |\n|---|--:|--:|--:|--:|")
    for name, make in cases.items():
        print(f"| {name} |", *(f"{x:.3g} |" for n in (1, 10) for x in cost(make(n))), flush=True)


if __name__ == "__main__":
    main()
