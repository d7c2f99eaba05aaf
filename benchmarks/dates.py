"""Whether a date helps: skembed's loss with it as a time, beside the date dropped or categorical.

    python benchmarks/dates.py --data DIR [--tables king_county] [--rows 20000]

Every table under ``DIR`` that has a date is split in two ways: at random, and with its last fifth
of dates held out. Each finished fit is appended to ``--results``, and a second run skips it.
"""

import argparse
import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import measure, predictor
from sklearn.dummy import DummyRegressor
from tables import Task, describe, load

# The tables whose date is raw text, which datasets.json does not name.
WRITTEN = {"flight_fares": ("Date_of_Journey", "%d/%m/%Y")}
USES = {"random": ["time", "dropped", "categorical"], "later": ["time", "dropped"]}


def resplit(task: Task, name: str, split: str, max_rows: int) -> Task:
    X, y = pd.concat([task.X_train, task.X_test]), pd.concat([task.y_train, task.y_test])
    rows = np.random.default_rng(0).permutation(len(X))[:max_rows]
    X, y = X.iloc[rows], y.iloc[rows]
    column, layout = WRITTEN.get(name, (task.time, None))
    dates = pd.to_datetime(X[column], format=layout)
    held = dates > dates.quantile(0.8) if split == "later" else np.arange(len(X)) % 5 == 0
    return replace(
        task, X_train=X[~held], y_train=y[~held], X_test=X[held], y_test=y[held], time=column
    )


def with_date(task: Task, use: str) -> Task:
    if use == "dropped":
        train, test = (X.drop(columns=task.time) for X in (task.X_train, task.X_test))
        return replace(task, X_train=train, X_test=test)
    return replace(task, coded=[*task.coded, task.time]) if use == "categorical" else task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--rows", type=int, default=25_000, help="sample a longer table")
    parser.add_argument(
        "--results", type=Path, default=Path(__file__).parent / "results" / "dates.jsonl"
    )
    args = parser.parse_args()
    folders = {
        name: path.parent
        for path in sorted(args.data.rglob("datasets.json"))
        for name, about in describe(path.parent).items()
        if about["time"] or name in WRITTEN
    }
    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()
    done = [json.loads(line) for line in args.results.read_text().splitlines()]
    rows = []
    for name in args.tables or folders:
        cases = ((split, use) for split, uses in USES.items() for use in uses)
        for (split, use), seed in product(cases, range(args.seeds)):
            key = {"table": name, "split": split, "use": use, "rows": args.rows, "seed": seed}
            row = next((row for row in done if key.items() <= row.items()), None)
            if row is None:
                task = with_date(resplit(load(folders[name], name), name, split, args.rows), use)
                if task.X_train.shape[1]:
                    row = key | measure(predictor(task, seed), task)
                else:  # Only the mean is left to predict, and there is no fit to time.
                    row = key | measure(DummyRegressor(), task) | {"cpu": np.nan}
                with args.results.open("a") as results:
                    print(json.dumps(row), file=results)
                print(row, flush=True)
            rows.append(row)
    loss, cpu = (
        pd.DataFrame(rows).pivot_table(value, "table", ["split", "use"], dropna=False)
        for value in ("loss", "cpu")
    )
    report = {
        split: loss[split]["time"] / loss[split][uses[1:]].min(axis=1)
        for split, uses in USES.items()
    }
    report["fit time"] = cpu["random"]["time"] / cpu["random"]["dropped"]
    print(pd.DataFrame(report).round(3).to_string())


if __name__ == "__main__":
    main()
