"""The share of the test rows that a 5-95% interval holds.

python benchmarks/intervals.py --data DIR
"""

import argparse
from pathlib import Path

from accuracy import predictor
from tables import load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--tables", nargs="+", default=["california_housing", "diamonds", "king_county"]
    )
    args = parser.parse_args()
    for table in args.tables:
        task = load(args.data, table)
        model = predictor(task, 0, loss="quantile", quantile=[0.05, 0.95])
        low, high = model.fit(task.X_train, task.y_train).predict(task.X_test).T
        print(f"{table}: {task.y_test.between(low, high).mean():.1%}", flush=True)


if __name__ == "__main__":
    main()
