"""Test loss under monotonic constraints, over that of boosted trees under the same ones.

    python benchmarks/monotonic.py --data DIR [--rows 10000]

The three numerical columns that have the strongest rank correlation with the target are
constrained, each in the direction of its correlation.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from accuracy import predictor
from tables import Task, load

TABLES = ["california_housing", "diamonds", "king_county", "adult", "magic", "credit_default"]


def constraints(task: Task) -> dict[str, int]:
    numbers = task.X_train.drop(columns=task.categorical).select_dtypes("number")
    target = pd.Series(np.unique(task.y_train, return_inverse=True)[1], numbers.index)
    correlations = numbers.corrwith(target, method="spearman")
    return {name: int(np.sign(correlations[name])) for name in correlations.abs().nlargest(3).index}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--rows", type=int, help="train on a sample of this many rows")
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--free", action="store_true", help="also fit skembed without constraints")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    ratios = {}
    for table in args.tables:
        task = load(args.data, table, args.split)
        task = task.with_rows(task.shuffled_rows()[: args.rows])
        trees, given = peers.boosting(task, 0), constraints(task)
        trees[-1].set_params(monotonic_cst=given)
        models = {"constrained": predictor(task, 0, monotonic_cst=given)}
        models |= {"free": predictor(task, 0)} if args.free else {}
        baseline = task.loss(trees.fit(task.X_train, task.y_train))
        ratios[table] = {
            name: task.loss(model.fit(task.X_train, task.y_train)) / baseline
            for name, model in models.items()
        }
    found = pd.DataFrame(ratios).T
    found.loc["geometric mean"] = np.exp(np.log(found).mean())
    print(found.round(3).to_string())


if __name__ == "__main__":
    main()
