"""Loss and fit time on six tables with coordinates, with places and without, beside CatBoost.

    python benchmarks/places.py --data DIR [--rows 5000] [--seeds 3]
    python benchmarks/places.py --growth

``--growth`` fits generated towns at two sizes instead, and times a request.
"""

import argparse
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import MODELS, measure, predictor
from tables import Task, load

TABLES = {
    "summer_rainfall": "places",
    "lucas_houses": "places",
    "california_housing": "",
    "king_county": "",
    "miami_housing": "general",
    "sacramento": "small",
}
COMPARED = {
    "skembed": predictor,
    "no places": partial(predictor, places=None),
    "catboost": MODELS["catboost"],
}


def towns(n_rows: int) -> Task:
    """Thirty towns across a continent, with a target that varies within each."""
    rng, n = np.random.default_rng(0), n_rows + 3000
    centres = rng.uniform([32, -120], [45, -75], (30, 2))[rng.integers(30, size=n)]
    places = rng.normal(centres, rng.choice([0.03, 0.3], (n, 1)))
    X = pd.DataFrame(np.c_[places, rng.normal(size=(n, 6))], columns=["lat", "lon", *"abcdef"])
    y = np.sin(9 * X["lat"]) * np.cos(7 * X["lon"]) + np.sin(60 * (X["lat"] + X["lon"])) / 2
    y += X["a"] * X["b"] + X["c"] + rng.normal(0, 0.5, n)
    return Task(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], True, None, [])


def growth() -> None:
    for task in map(towns, (5000, 50_000)):
        for name in ("skembed", "no places"):
            found = measure(model := COMPARED[name](task, 0), task)
            request = partial(model.predict, task.X_test.iloc[0].to_dict())
            milliseconds = min(timeit.repeat(request, number=100)) * 10
            tracemalloc.start()
            model.fit(task.X_train, task.y_train)
            megabytes = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            print(
                f"{len(task.X_train):,} rows, {name}: loss {found['loss']:.3f}, {found['cpu']:.1f} "
                f"s, {megabytes:.0f} MB in NumPy, {milliseconds:.2f} ms a request"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--growth", action="store_true")
    args = parser.parse_args()
    # The first fit of a process also loads libraries.
    measure(predictor(first := towns(5000), 0), first)
    if args.growth:
        return growth()
    rows = []
    for table, folder in TABLES.items():
        task = load(args.data / folder, table)
        task = task.with_rows(task.shuffled_rows()[: args.rows])
        for name, make in COMPARED.items():
            each = (measure(make(task, seed), task) for seed in range(args.seeds))
            rows += [{"table": table, "model": name} | found for found in each]
    loss, cpu = (pd.DataFrame(rows).pivot_table(key, "table", "model") for key in ("loss", "cpu"))
    ratios = loss[["skembed", "no places"]].div(loss["catboost"], axis=0)
    ratios["time over no places"] = cpu["skembed"] / cpu["no places"]
    ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
    print("Loss over CatBoost's", ratios.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
