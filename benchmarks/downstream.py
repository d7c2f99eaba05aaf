"""How well the next model does on skembed's embeddings, beside other encoders.

    python benchmarks/downstream.py --data DIR [--tables adult text/open_payments] [--models trees]

Each figure is the test loss divided by that of the same model after ``TargetEncoder``. Each
finished fit is appended to ``--results``, and a second run skips it.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
from accuracy import embedder
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import Task, load

TABLES = [
    "ids/lecture_ratings",
    "text/employee_salaries",
    "text/videogame_sales",
    "text/open_payments",
    "adult",
    "lending_club",
]
N_NEIGHBOURS = 50
ENCODERS: dict[str, Callable[[Task, int], Any]] = {
    "TargetEncoder": peers.target_encoder,
    "TableVectorizer": peers.table_vectorizer,
    "columns": partial(embedder, "columns"),
    "row": partial(embedder, "row"),
}


def next_model(name: str, task: Task, encoder: str) -> Any:
    if name == "trees":
        trees = HistGradientBoostingRegressor, HistGradientBoostingClassifier
        return trees[not task.is_regression](random_state=0)
    neighbours = (KNeighborsRegressor, KNeighborsClassifier)[not task.is_regression](N_NEIGHBOURS)
    model = peers.default_linear(task) if name == "linear" else neighbours
    if encoder in ("columns", "row"):
        return model
    # The peers leave numbers unscaled, and their gaps unfilled.
    return make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), model)


def losses(task: Task, encoder: str, models: list[str]) -> dict[str, float]:
    step = ENCODERS[encoder](task, 0)
    encoded = replace(
        task,
        X_train=step.fit_transform(task.X_train, task.y_train),
        X_test=step.transform(task.X_test),
    )
    return {
        name: encoded.loss(next_model(name, task, encoder).fit(encoded.X_train, task.y_train))
        for name in models
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--models", nargs="+", default=["trees", "linear", "neighbours"])
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument(
        "--results", type=Path, default=Path(__file__).parent / "results" / "downstream.jsonl"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()
    done = [json.loads(line) for line in args.results.read_text().splitlines()]
    rows = []
    for path in (args.data / table for table in args.tables):
        for encoder in ENCODERS:
            key = {"table": path.name, "encoder": encoder, "split": args.split}
            found = (r for r in done if key.items() <= r.items() and set(args.models) <= set(r))
            if (row := next(found, None)) is None:
                row = key | losses(load(path.parent, path.name, args.split), encoder, args.models)
                with args.results.open("a") as results:
                    print(json.dumps(row), file=results)
                print(row, flush=True)
            rows.append(row)

    for name in args.models:
        loss = pd.DataFrame(rows).pivot_table(name, "table", "encoder", sort=False)
        ratio = loss.div(loss.pop("TargetEncoder"), axis=0)
        ratio.loc["geometric mean"] = np.exp(np.log(ratio).mean())
        print(f"\nBefore {name}", ratio.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
