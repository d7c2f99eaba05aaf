"""The loss of boosted trees after the pipeline under each way of validating, over the default's.

python benchmarks/validation.py --data DIR/ids --table lecture_ratings
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from accuracy import embedder
from downstream import next_model
from sklearn.model_selection import ShuffleSplit
from tables import Task, load

SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "X_val": {},
    "last": {"validation": "last"},
    "splitter": {"validation": ShuffleSplit(1, test_size=0.1, random_state=0)},
    "validation_fraction=0.2": {"validation_fraction": 0.2},
    "validation=None": {"validation": None},
}


def loss(task: Task, setting: str, output: str) -> float:
    given = {}
    if setting == "X_val":
        held, kept = np.split(task.shuffled_rows(), [len(task.X_train) // 10])
        given = {"X_val": task.X_train.iloc[held], "y_val": task.y_train.iloc[held]}
        task = task.with_rows(kept)
    pipe = embedder(output, task, 0).set_params(**SETTINGS[setting])
    vectors = pipe.fit_transform(task.X_train, task.y_train, **given)
    trees = next_model("trees", task, output).fit(vectors, task.y_train)
    return replace(task, X_test=pipe.transform(task.X_test)).loss(trees)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--table", default="lecture_ratings")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    task = load(args.data, args.table)
    losses = pd.DataFrame(
        {
            output: {name: loss(task, name, output) for name in SETTINGS}
            for output in ("columns", "row")
        }
    )
    print((losses / losses.loc["default"]).round(3).to_string())


if __name__ == "__main__":
    main()
