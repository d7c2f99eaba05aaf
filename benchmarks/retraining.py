"""Test loss after retraining from an earlier model, over that of a fresh fit on the same rows.

python benchmarks/retraining.py --data DIR
"""

import argparse
from pathlib import Path

import numpy as np
from accuracy import predictor
from tables import Task, load


def compare(name: str, task: Task, earlier_rows: np.ndarray, is_brief: bool) -> None:
    earlier = task.with_rows(earlier_rows)
    source = predictor(task, 1).fit(earlier.X_train, earlier.y_train)
    fresh = predictor(task, 0).fit(task.X_train, task.y_train)
    best = min(fresh.history_, key=lambda entry: entry["validation_loss"])["epoch"]
    model = predictor(task, 0, pretrained=source, max_epochs=best // 3 if is_brief else "auto")
    ratio = task.loss(model.fit(task.X_train, task.y_train)) / task.loss(fresh)
    print(f"{name}: {ratio:.3f} in {model.n_iter_} epochs; the fresh fit's best was epoch {best}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    diamonds, ratings = load(data, "diamonds"), load(data / "ids", "lecture_ratings")
    rows = diamonds.shuffled_rows()
    compare("diamonds, a fifth of the rows new", diamonds, rows[len(rows) // 5 :], is_brief=True)
    is_known = ratings.X_train["d"].factorize()[0] % 2 == 0
    compare("lecture_ratings, half of the lecturers new", ratings, np.flatnonzero(is_known), False)


if __name__ == "__main__":
    main()
