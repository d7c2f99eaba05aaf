"""Loss and fit time with further columns of noise, over those on the plain table.

    python benchmarks/noise.py --data DIR [--columns 30 100 1000] [--models skembed catboost]

Each table is cut to 2,000 training rows. A tenth of the noise columns are categories. With
``--ids``, boosted trees follow each encoder instead, on a table with a rare class and useless ids.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import MODELS, measure
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from tables import Task, load

from skembed import TabEmbedPipeline

TABLES = ["california_housing", "churn", "adult", "diamonds", "magic", "wine_quality"]


def with_noise(task: Task, n_columns: int) -> Task:
    rng = np.random.default_rng(n_columns)

    def widened(X: pd.DataFrame) -> pd.DataFrame:
        noise = {
            f"noise{j}": rng.choice(list("abcdefgh"), len(X))
            if j % 10 == 9
            else rng.normal(size=len(X))
            for j in range(n_columns)
        }
        return pd.concat([X, pd.DataFrame(noise, X.index)], axis=1)

    return replace(task, X_train=widened(task.X_train), X_test=widened(task.X_test))


def useless_ids(seed: int) -> float:
    """The trees' loss after the pipeline, over that after ``TargetEncoder``."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(13_000, 5))).add_prefix("x")
    y = pd.Series(X["x0"] + X["x1"] / 2 + rng.logistic(size=len(X)) > 3.5)
    X["id"] = np.char.add("id", rng.integers(600, size=len(X)).astype(str))
    task = Task(X[:3000], y[:3000], X[3000:], y[3000:], False, None, [])
    peer = make_column_transformer((TargetEncoder(), ["id"]), remainder="passthrough")
    ours, theirs = (
        measure(make_pipeline(encoder, HistGradientBoostingClassifier(random_state=seed)), task)
        for encoder in (TabEmbedPipeline(random_state=seed), peer)
    )
    return ours["loss"] / theirs["loss"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--columns", nargs="+", type=int, default=[30, 100, 1000])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["skembed"])
    parser.add_argument("--ids", action="store_true")
    args = parser.parse_args()
    if args.ids:
        print("Ratios for three seeds:", np.round(list(map(useless_ids, range(3))), 3))
        return
    rows = []
    for table in args.tables:
        task = load(args.data, table)
        task = task.with_rows(task.shuffled_rows()[:2000])
        for name in args.models:
            plain = measure(MODELS[name](task, 0), task)
            for n in args.columns:
                found = measure(MODELS[name](wide := with_noise(task, n), 0), wide)
                ratios = {key: round(found[key] / plain[key], 3) for key in ("loss", "cpu")}
                rows.append({"model": name, "table": table, "columns": n, **ratios})
                print(*rows[-1].values(), flush=True)
    print(pd.DataFrame(rows).groupby("model")[["loss", "cpu"]].agg(["mean", "max"]).round(3))


if __name__ == "__main__":
    main()
