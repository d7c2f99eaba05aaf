"""Test loss and fit time of skembed and its peers, as a ratio to a suite's baseline.

    python benchmarks/accuracy.py --data DIR [--tables adult churn] [--models skembed catboost]

``DIR`` holds one suite: the main tables, or a folder that is named in ``SUITES``. Each finished fit
is appended to ``--results``, and a second run skips what is there. Set ``OMP_NUM_THREADS=1`` to
give every model one thread.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from tables import Task, describe, load

import skembed
from skembed.config._configs import NUMERICAL_TYPES

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def predictor(task: Task, seed: int, **params: Any) -> Any:
    model = skembed.TabEmbedRegressor if task.is_regression else skembed.TabEmbedClassifier
    return model(categorical=task.coded, random_state=seed, **task.objective, **params)


def embedder(output: str, task: Task, seed: int) -> Any:
    kind = "regression" if task.is_regression else "classification"
    return skembed.TabEmbedPipeline(
        output=output, categorical=task.coded, task=kind, random_state=seed
    )


def then_linear(output: str, task: Task, seed: int) -> Any:
    linear = Ridge() if task.is_regression else LogisticRegression()
    return make_pipeline(embedder(output, task, seed), linear)


MODELS: dict[str, Callable[[Task, int], Any]] = {
    "skembed": predictor,
    "skembed-row": partial(then_linear, "row"),
    "skembed-columns": partial(then_linear, "columns"),
    "skembed-no-text": partial(predictor, text=None),
    "skembed-minilm": partial(predictor, text_encoder=SENTENCE_MODEL),
    "skrub": peers.skrub,
    "skrub-minilm": partial(peers.skrub, sentence_model=SENTENCE_MODEL),
    "boosting": peers.boosting,
    "catboost": peers.catboost,
    "rtdl-mlp": peers.rtdl_mlp,
    "realmlp": partial(peers.pytabkit, "RealMLP_TD"),
    "tabm": partial(peers.pytabkit, "TabM_D"),
    "one-hot-linear": peers.linear,
    "cv-linear": peers.cross_validated_linear,
    "one-hot-ridge": peers.one_hot_ridge,
    "untrained": peers.untrained,
    "last-season": peers.LastSeason,
}
OURS = ["skembed", "skembed-row"]
# By folder: the models whose best is the baseline, and the others that run by default.
SUITES = {
    "": (["boosting"], [*OURS, "catboost", "rtdl-mlp", "one-hot-linear"]),
    "general": (["catboost"], ["skembed"]),
    "forecast": (["boosting", "last-season"], OURS),
    "small": (["catboost", "cv-linear"], [*OURS, "skembed-columns", "untrained"]),
    "ids": (["one-hot-ridge"], OURS),
    "counts": (["boosting"], ["skembed"]),
    "tags": (["catboost", "skrub"], ["skembed"]),
    "messy": (["catboost", "skrub"], ["skembed"]),
    "text": (["skrub"], ["skembed", "skembed-no-text"]),
    "prose": (["skrub"], ["skembed", "skembed-minilm", "skrub-minilm"]),
}
OBJECTIVES = {"poisson": {"loss": "poisson"}, "0.9": {"loss": "quantile", "quantile": 0.9}}
VARIANTS: dict[str, Callable[[Task, int], Any]] = {
    **{name: partial(predictor, embedding_config=name, n_folds=1) for name in NUMERICAL_TYPES},
    **{
        f"{b}-backbone": partial(predictor, backbone=b, n_folds=1)
        for b in ("linear", "transformer")
    },
}


def measure(model: Any, task: Task) -> dict[str, Any]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        start, cpu_start = time.perf_counter(), time.process_time()
        model.fit(task.X_train, task.y_train)
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
        loss = task.loss(model)
    converged = not any(issubclass(w.category, ConvergenceWarning) for w in caught)
    return {"loss": loss, "seconds": seconds, "cpu": cpu, "converged": converged}


def report(
    results: pd.DataFrame, tables: list[str], models: list[str], baselines: list[str]
) -> None:
    def by_table(value: str) -> pd.DataFrame:
        return results.pivot_table(value, "table", "model").loc[tables, models]

    loss = by_table("loss")
    ratio = loss.div(loss[baselines].min(axis=1), axis=0)
    ratio.loc["geometric mean"] = np.exp(np.log(ratio).mean())
    print("Loss", loss.to_string(float_format="{:.5g}".format), sep="\n")
    print(f"\nRatio to the best of {baselines}", ratio.round(3).to_string(), sep="\n")
    for title, value in (("Seconds", "seconds"), ("CPU seconds", "cpu")):
        times = by_table(value)
        times.loc["total"] = times.sum()
        print(f"\n{title} to fit", times.round(1).to_string(), sep="\n")
    stalled = results[~results["converged"]]
    print("\nConvergence warnings:", stalled[["table", "model"]].to_numpy().tolist() or "none")


def main() -> None:
    known = MODELS | VARIANTS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--models", nargs="+", choices=known)
    parser.add_argument("--variants", action="store_true", help="every embedding and backbone")
    parser.add_argument("--rows", type=int, help="train on a sample of this many rows")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument(
        "--results", type=Path, default=Path(__file__).parent / "results" / "accuracy.jsonl"
    )
    args = parser.parse_args()
    tables = args.tables or list(describe(args.data))
    if args.data.name == "counts":
        tables = [f"{table}:{objective}" for objective in OBJECTIVES for table in tables]
    baselines, others = SUITES.get(args.data.name, SUITES[""])
    chosen = VARIANTS if args.variants else args.models or others
    models = list(dict.fromkeys([*baselines, *chosen]))
    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()
    done = [json.loads(line) for line in args.results.read_text().splitlines()]
    rows = []
    for table in tables:
        file, _, objective = table.partition(":")
        task = replace(load(args.data, file, args.split), objective=OBJECTIVES.get(objective, {}))
        if args.rows:
            task = task.with_rows(task.shuffled_rows()[: args.rows])
        for name in models:
            for seed in range(args.seeds):
                key = {"table": table, "model": name, "seed": seed, "split": args.split}
                key["rows"] = len(task.X_train)
                row = next((row for row in done if key.items() <= row.items()), None)
                if row is None:
                    row = key | measure(known[name](task, seed), task)
                    with args.results.open("a") as results:
                        print(json.dumps(row), file=results)
                    print(row, flush=True)
                rows.append(row)
    report(pd.DataFrame(rows), tables, models, baselines)


if __name__ == "__main__":
    main()
