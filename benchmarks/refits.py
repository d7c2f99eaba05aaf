"""Last month's next model on the vectors of a refit, over its loss on last month's vectors.

    python benchmarks/refits.py --data DIR [--months 12] [--without-target]

Each month, the oldest tenth of the rows makes way for new ones. The last two columns compare the
refit with a fit from scratch on the same rows, each before a linear model that is fitted anew.
"""

import argparse
import pickle
import warnings
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from accuracy import embedder
from downstream import next_model
from tables import Task, load

OUTPUTS = ["columns", "row"]


def loss(model: Any, pipe: Any, task: Task, output: str) -> float:
    return replace(task, X_test=pipe.set_params(output=output).transform(task.X_test)).loss(model)


def next_models(pipe: Any, task: Task, has_target: bool) -> dict[tuple[str, str], Any]:
    """Fit the pipeline, and on each of its outputs a linear model and boosted trees."""
    models, y = {}, task.y_train if has_target else None
    for output in OUTPUTS:
        vectors = pipe.set_params(output=output).fit_transform(task.X_train, y)
        for name in ("linear", "trees"):
            models[output, name] = next_model(name, task, output).fit(vectors, task.y_train)
    return models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--tables", nargs="+", default=["california_housing", "adult", "diamonds", "magic"]
    )
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--months", type=int, default=12)
    parser.add_argument("--without-target", dest="has_target", action="store_false")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    found = {}
    for table in args.tables:
        whole = load(args.data, table)
        starts = np.arange(args.months + 1) * args.rows // 10
        first, *later = (whole.with_rows(whole.shuffled_rows()[i : i + args.rows]) for i in starts)
        models = next_models(pipe := embedder("row", first, 0), first, args.has_target)
        before = {key: loss(model, pipe, whole, key[0]) for key, model in models.items()}
        for month, task in enumerate(later, 1):
            pipe = embedder("row", task, month).set_params(pretrained=pipe)
            anew = next_models(pipe, task, args.has_target) if month == args.months else {}
            pipe = (
                pipe if anew else pipe.fit(task.X_train, task.y_train if args.has_target else None)
            )
            if month in (1, args.months):
                ratios = {k: loss(m, pipe, whole, k[0]) / before[k] for k, m in models.items()}
                found[month, table] = ratios | {("pickle", "MB"): len(pickle.dumps(pipe)) / 1e6}
        scratch = next_models(fresh := embedder("row", task, 0), task, args.has_target)
        for key in product(OUTPUTS, ["linear"]):
            ratio = loss(anew[key], pipe, whole, key[0]) / loss(scratch[key], fresh, whole, key[0])
            found[args.months, table][key[0], "over scratch"] = ratio
    for month, rows in pd.DataFrame(found).T.groupby(level=0):
        rows = rows.droplevel(0).dropna(axis=1, how="all")
        rows.loc["geometric mean"] = np.exp(np.log(rows).mean())
        print(f"After {month} refit(s)", rows.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
