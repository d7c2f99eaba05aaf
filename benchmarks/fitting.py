"""The time of a default ``fit_transform`` and ``transform``, divided by that of another checkout.

    git worktree add ../released 7210170
    python benchmarks/fitting.py --data DIR --against ../released

``ONEDNN_MAX_CPU_ISA=AVX2`` turns bfloat16 off.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
FIT = """
import pathlib, sys, time, timeit, torch, skembed, tables
task = tables.load(pathlib.Path(sys.argv[1]), sys.argv[2])
kind = "regression" if task.is_regression else "classification"
pipe = skembed.TabEmbedPipeline(categorical=task.coded, task=kind, random_state=0)
skembed.TabEmbedPipeline(max_epochs=1).fit([[0.0], [1.0]], [0.0, 1.0])  # loads what it needs
start = time.perf_counter()
pipe.fit_transform(task.X_train, task.y_train)
seconds = time.perf_counter() - start
print(seconds, min(timeit.repeat(lambda: pipe.transform(task.X_train), number=1, repeat=7)))
"""


def time_fit(checkout: Path, data: Path, table: str) -> list[float]:
    """The seconds of ``fit_transform``, and of ``transform``."""
    command = [sys.executable, "-c", FIT, str(data.resolve()), table]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    printed = subprocess.check_output(command, cwd=HERE, env=environment)
    return [float(word) for word in printed.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--against", type=Path, required=True)
    tables = ["california_housing", "adult", "churn", "wine_quality", "magic", "bike_sharing"]
    parser.add_argument("--tables", nargs="+", default=tables)
    args = parser.parse_args()
    print("| table | fit_transform, s | transform, s | ratios |\n|---|--:|--:|--:|")
    ratios = []
    for table in args.tables:
        ours, theirs = (time_fit(root, args.data, table) for root in (HERE.parent, args.against))
        ratios.append(np.divide(ours, theirs))
        print(f"| {table} | {ours[0]:.3g} | {ours[1]:.3g} | {ratios[-1].round(2)} |", flush=True)
    print("Geometric means:", np.exp(np.log(ratios).mean(axis=0)).round(2))


if __name__ == "__main__":
    main()
