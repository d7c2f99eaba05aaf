"""Test loss from 200 labelled rows, with and without pretraining on 5,000 unlabelled ones.

python benchmarks/pretraining.py --data DIR
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from accuracy import embedder, predictor
from tables import load

import skembed

N_LABELLED, N_UNLABELLED = 200, 5000
TABLES = ["california_housing", "adult", "magic", "diamonds", "churn", "king_county"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="skembed|__main__")
    skembed.TabEmbedRegressor(max_epochs=1).fit([[0.0], [1.0]], [0.0, 1.0])  # loads torch
    rows = []
    for table in args.tables:
        task = load(args.data, table)
        order = task.shuffled_rows()
        *draws, rest = np.split(order, N_LABELLED * np.arange(1, args.seeds + 1))
        source = skembed.TabEmbedPipeline(categorical=task.coded, random_state=0)
        many, clock = task.with_rows(rest[:N_UNLABELLED]), [time.process_time()]
        for model, y in ((source, None), (embedder("row", task, 0), many.y_train)):
            model.fit(many.X_train, y)
            clock.append(time.process_time())
        seconds = dict(zip(["s without a target", "s with one"], np.diff(clock), strict=True))
        for seed, labelled in enumerate(draws):
            few = task.with_rows(labelled)
            models = {
                "boosting": peers.boosting(few, seed),
                "from scratch": predictor(few, seed),
                "pretrained": predictor(few, seed, pretrained=source),
            }
            losses = {n: few.loss(m.fit(few.X_train, few.y_train)) for n, m in models.items()}
            rows.append({"table": table, **losses, **seconds})
    means = pd.DataFrame(rows).groupby("table", sort=False).mean()
    print(means.assign(ratio=means["pretrained"] / means["from scratch"]).round(4).to_string())


if __name__ == "__main__":
    main()
