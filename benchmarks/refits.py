"""Last month's next model on the vectors of a refit, over its loss on last month's vectors.

    python benchmarks/refits.py --data DIR [--months 12] [--without-target] [--changes]

Each month, the oldest tenth of the rows makes way for new ones. The last two columns compare the
refit with a fit from scratch on the same rows, each before a linear model that is fitted anew.

With ``--changes``, the target of the new month changes instead. A predictor's refit is compared
with a fit from scratch, and with CatBoost that continues from last month's trees.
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
import peers
from accuracy import embedder, measure, predictor
from downstream import next_model
from tables import Task, load

OUTPUTS = ["columns", "row"]
TABLES = ["california_housing", "adult", "diamonds", "magic"]
CHANGING_TABLES = ["diamonds", "king_county", "lending_club"]
CHANGES = ["none", "shift", "slope", "categories"]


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


def changed(task: Task, change: str) -> Task:
    """The task in a month where its target has risen, or has another slope in the most correlated
    number, or has risen for the two rarest categories that have at least 5% of the rows."""
    X, spread = pd.concat([task.X_train, task.X_test]), task.y_train.std()
    added = pd.Series(spread * (change == "shift"), X.index)
    if change == "slope":
        x = X[task.X_train.select_dtypes("number").corrwith(task.y_train).abs().idxmax()]
        added = spread * (1 - 2 * x.rank(pct=True).fillna(0.5))
    elif change == "categories":
        cells = X[max(task.categorical, key=lambda name: X[name].nunique())]
        shares = cells.value_counts(normalize=True)
        added = spread * cells.isin(shares[shares >= min(0.05, shares.iloc[2])].index[-2:])
    moved = [y + added[y.index] for y in (task.y_train, task.y_test)]
    return replace(task, y_train=moved[0], y_test=moved[1])


def catboost_after(earlier: Any, task: Task) -> float:
    """The loss of CatBoost that continues from the trees of an ``earlier`` one."""
    model = peers.catboost(task, 0)
    model.fit(task.X_train, task.y_train, catboostregressor__init_model=earlier[-1])
    return task.loss(model)


def changing_months(folder: Path, tables: list[str], n_rows: int) -> None:
    found = {}
    for table in tables:
        whole = load(folder, table)
        rows = whole.shuffled_rows()
        first = whole.with_rows(rows[:n_rows])
        source = predictor(first, 0).fit(first.X_train, first.y_train)
        trees = peers.catboost(first, 0).fit(first.X_train, first.y_train)
        for change, n_new in product(CHANGES, [n_rows // 10, n_rows]):
            later = changed(whole.with_rows(rows[n_rows : n_rows + n_new]), change)
            refit = measure(predictor(later, 1, pretrained=source), later)
            scratch = measure(predictor(later, 1), later)
            found[table, change, n_new] = {
                "over scratch": refit["loss"] / scratch["loss"],
                "over init_model": refit["loss"] / catboost_after(trees, later),
                "time over scratch": refit["cpu"] / scratch["cpu"],
            }
    ratios = pd.DataFrame(found).T
    print(ratios.round(3).to_string(), np.exp(np.log(ratios).mean()).round(3), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--changes", action="store_true")
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--months", type=int, default=12)
    parser.add_argument("--without-target", dest="has_target", action="store_false")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.changes:
        return changing_months(args.data, args.tables or CHANGING_TABLES, args.rows)
    found = {}
    for table in args.tables or TABLES:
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
