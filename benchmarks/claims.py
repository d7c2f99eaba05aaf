"""Insurance portfolios: Tweedie deviance beside LightGBM's, and predicted totals.

    python benchmarks/claims.py --data DIR/claims [--seeds 3]

Every model learns the amount per unit of exposure, with the exposure as its weight. A total is the
predicted amount over the true one, on the training rows.
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import predictor
from lightgbm import LGBMRegressor, early_stopping
from sklearn.metrics import mean_tweedie_deviance
from tables import Task, describe, load

POWER = 1.5


def lightgbm(task: Task, exposure: pd.Series, seed: int, is_stopped: bool) -> np.ndarray:
    """Its test predictions: with its defaults, or with small trees and early stopping."""
    both = pd.concat([task.X_train, task.X_test]).astype(
        dict.fromkeys(task.categorical, "category")
    )
    X, new = both[: len(task.X_train)], both[len(task.X_train) :]
    model = LGBMRegressor(
        objective="tweedie", tweedie_variance_power=POWER, random_state=seed, verbose=-1
    )
    if not is_stopped:
        return np.asarray(model.fit(X, task.y_train, sample_weight=exposure).predict(new))
    held = np.random.default_rng(seed).random(len(X)) < 0.2
    model.set_params(n_estimators=2000, learning_rate=0.02, num_leaves=8, min_child_samples=200)
    model.fit(
        X[~held],
        task.y_train[~held],
        sample_weight=exposure[~held],
        eval_set=[(X[held], task.y_train[held])],
        eval_sample_weight=[exposure[held]],
        callbacks=[early_stopping(50, verbose=False)],
    )
    return np.asarray(model.predict(new))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--losses", nargs="+", default=["tweedie", "poisson", "squared_error"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = []
    for table in args.tables or describe(args.data):
        task, name = load(args.data, table, args.split), describe(args.data)[table]["exposure"]
        exposure, later = task.X_train.pop(name), task.X_test.pop(name)
        task = replace(task, y_train=task.y_train / exposure, y_test=task.y_test / later)
        for seed in range(args.seeds):
            mean = np.average(task.y_train, weights=exposure)
            found = {"the mean": np.full(len(later), mean)}
            found["LightGBM"] = lightgbm(task, exposure, seed, is_stopped=False)
            found["LightGBM, stopped"] = lightgbm(task, exposure, seed, is_stopped=True)
            totals = {}
            for loss in args.losses:
                model = predictor(task, seed, loss=loss).fit(task.X_train, task.y_train, exposure)
                found[loss] = model.predict(task.X_test)
                totals[loss] = np.average(model.predict(task.X_train), weights=exposure) / mean
            for model, own in found.items():
                # Squared error can predict an amount that is not positive.
                deviance = np.nan
                if own.min() > 0:
                    deviance = mean_tweedie_deviance(
                        task.y_test, own, sample_weight=later, power=POWER
                    )
                rows.append((table, model, deviance, totals.get(model)))
    results = pd.DataFrame(rows, columns=["table", "model", "deviance", "total"])
    summary = results.groupby(["table", "model"], sort=False).agg(
        deviance=("deviance", "mean"), lowest_total=("total", "min"), highest_total=("total", "max")
    )
    print(summary.round(4).to_string())


if __name__ == "__main__":
    main()
