"""The time and memory of a default fit on one column of strings that nearly all differ.

python benchmarks/text_growth.py --rows 1000000 [--words 30]
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd
import psutil

import skembed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--words", type=int, default=3)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    words = np.array(list(map("".join, rng.choice(list("aeioulnrstkm"), (300, 6)))), object)
    picks = rng.integers(300, size=(args.rows, args.words))
    X = pd.DataFrame({"name": list(map(" ".join, words[picks]))})
    y = rng.normal(size=300)[picks].sum(axis=1) + rng.normal(size=args.rows)
    skembed.TabEmbedRegressor(max_epochs=1).fit([[0.0], [1.0]], [0.0, 1.0])  # loads torch
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    model = skembed.TabEmbedRegressor(random_state=0).fit(X, y)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert model.describe_columns()["text"].all()
    print(f"{args.rows:,} strings: {seconds:.0f} s, {(1024 * peak - before) / 1e6:.0f} MB more")


if __name__ == "__main__":
    main()
