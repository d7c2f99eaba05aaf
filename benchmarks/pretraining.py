"""Test loss from 500 labelled rows, with and without pretraining on the other training rows.

python benchmarks/pretraining.py --data DIR
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from accuracy import predictor
from tables import load

import skembed

N_LABELLED = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", default=["california_housing", "adult", "magic"])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="skembed|__main__")
    rows = []
    for table in args.tables:
        task = load(args.data, table)
        order = task.shuffled_rows()
        *draws, rest = np.split(order, N_LABELLED * np.arange(1, args.seeds + 1))
        source = skembed.TabEmbedPipeline(categorical=task.coded, random_state=0)
        source.fit(task.X_train.iloc[rest])
        for seed, labelled in enumerate(draws):
            few = task.with_rows(labelled)
            models = {
                "boosting": peers.boosting(few, seed),
                "from scratch": predictor(few, seed),
                "pretrained": predictor(few, seed, pretrained=source),
            }
            losses = {n: few.loss(m.fit(few.X_train, few.y_train)) for n, m in models.items()}
            rows.append({"table": table, **losses})
    means = pd.DataFrame(rows).groupby("table", sort=False).mean()
    print(means.assign(ratio=means["pretrained"] / means["from scratch"]).round(4).to_string())


if __name__ == "__main__":
    main()
