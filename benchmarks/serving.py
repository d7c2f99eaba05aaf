"""Serving the default regressor beside boosted trees, on a table of 20 mixed columns.

    python benchmarks/serving.py [--bulk] [--folds 1]

A cold start is a new process that loads the pickle and answers one request.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from speed import RNG, best_in_turns, numbers, words

import skembed

N_BULK_ROWS = 100_000
COLD_START = """
import json, re, sys, joblib
model, request = joblib.load(sys.argv[1]), json.loads(sys.argv[2])
if sys.argv[3] == "trees":
    import pandas as pd
    request = pd.DataFrame([request])
model.predict(request)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def mixed_table(n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    values, text = numbers(n_rows, 15), words(n_rows, [3, 8, 20, 50, 200])
    y = np.sin(values).sum(axis=1) + (text["w0"] == "level 0") + RNG.normal(size=n_rows)
    frame = pd.concat([pd.DataFrame(values).add_prefix("n"), text], axis=1)
    return frame[RNG.permutation(frame.columns)], y.to_numpy()


def cold_start(path: Path, request: dict[str, object]) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MB (on Linux)."""
    command = [sys.executable, "-c", COLD_START, str(path), json.dumps(request), path.stem]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, int(done.stdout) / 1024


def report(name: str, ours: float, theirs: float) -> None:
    print(f"| {name} | {ours:.3g} | {theirs:.3g} | {ours / theirs:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bulk", action="store_true", help="time the bulk prediction alone")
    parser.add_argument("--folds", type=int)
    args = parser.parse_args()
    X, y = mixed_table(N_BULK_ROWS)
    coded = X.astype({name: "category" for name in X if name.startswith("w")})
    ours = skembed.TabEmbedRegressor(n_folds=args.folds or "auto", random_state=0)
    ours.fit(X[:5000], y[:5000])
    trees = HistGradientBoostingRegressor(random_state=0).fit(coded[:5000], y[:5000])

    print("| work | skembed | trees | skembed over trees |\n|---|--:|--:|--:|")
    bulk = best_in_turns([lambda: ours.predict(X), lambda: trees.predict(coded)], 0.5)
    report(f"{N_BULK_ROWS:,} rows, ms", *1e3 * bulk)
    if args.bulk:
        return
    [request], row = X[:1].to_dict("records"), coded[:1]
    one = best_in_turns([lambda: ours.predict(request), lambda: trees.predict(row)], 0.5)
    report("one request, ms", *1e3 * one)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / "skembed.joblib", Path(folder) / "trees.joblib"]
        for model, path in zip((ours, trees), paths, strict=True):
            joblib.dump(model, path)
        starts = np.median(
            [[cold_start(path, request) for path in paths] for _ in range(9)], axis=0
        )
    report("cold start, s", *starts[:, 0])
    report("cold start, MB", *starts[:, 1])


if __name__ == "__main__":
    main()
