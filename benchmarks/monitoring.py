"""How near ``cv_score_`` is to the test score, and which batches are reported as broken.

    python benchmarks/monitoring.py --data DIR

Each table is cut to 20,000 training rows. The broken batches are 200 test rows whose most important
numerical column is multiplied by 100, or whose most important column is missing. The clean ones
are 60 runs of 1 to 1,000 test rows.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from accuracy import predictor
from sklearn.metrics import accuracy_score, r2_score
from tables import describe, load

from skembed import InputWarning

TABLES = {"": ["adult", "diamonds", "king_county", "churn"], "text": None, "ids": None}


def is_reported(model: Any, batch: pd.DataFrame) -> bool:
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(batch)
    return any(own.category is InputWarning for own in caught)


def check(folder: Path, table: str) -> dict[str, Any]:
    task = load(folder, table)
    task = task.with_rows(np.sort(task.shuffled_rows()[:20_000]))
    model, X = predictor(task, 0), task.X_test
    with warnings.catch_warnings(action="ignore"):
        held_out = model.fit_predict(task.X_train, task.y_train)
        test = model.score(X, task.y_test)
    columns = model.describe_columns().sort_values("importance", ascending=False)
    numbers = columns.index[columns["role"] == "numerical"][:1]
    starts = np.random.default_rng(0).integers(len(X), size=10)
    clean = [X[start : start + n] for start in starts for n in (1, 3, 10, 50, 200, 1000)]
    return {
        "cv_score_": model.cv_score_,
        "fit_predict": (r2_score if task.is_regression else accuracy_score)(task.y_train, held_out),
        "test": test,
        "times 100": [is_reported(model, X[:200].assign(**{c: X[c] * 100})) for c in numbers],
        "missing": is_reported(model, X[:200].assign(**{columns.index[0]: None})),
        "clean, of 60": sum(is_reported(model, batch) for batch in clean),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    args = parser.parse_args()
    rows = {
        table: check(args.data / folder, table)
        for folder, tables in TABLES.items()
        for table in tables or describe(args.data / folder)
    }
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())


if __name__ == "__main__":
    main()
