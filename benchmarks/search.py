"""How often a row with two cells changed has its original as its nearest neighbour.

    python benchmarks/search.py --data DIR

Each changed cell takes the value of a random other row. The rows are embedded without a target, and
the peer is one-hot and scaled columns.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
from sklearn.neighbors import NearestNeighbors
from tables import load

import skembed

TABLES = ["adult", "churn", "diamonds", "wine_quality", "bank_marketing", "general/credit_g"]
N_ROWS, N_CHANGED = 4000, 2


def changed(X: pd.DataFrame) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    is_changed = rng.random(X.shape).argsort(axis=1) < N_CHANGED
    others = {name: column.sample(frac=1, random_state=rng).array for name, column in X.items()}
    return X.mask(is_changed, pd.DataFrame(others, X.index))


def found_share(encoder: Any, X: pd.DataFrame) -> float:
    index = NearestNeighbors(n_neighbors=1).fit(encoder.fit_transform(X))
    nearest = index.kneighbors(encoder.transform(changed(X)), return_distance=False)[:, 0]
    return float((nearest == np.arange(len(X))).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    shares = {}
    for path in (args.data / table for table in args.tables):
        task = load(path.parent, path.name)
        X = task.X_train.iloc[task.shuffled_rows()].drop_duplicates()[:N_ROWS]
        rows = skembed.TabEmbedPipeline(output="row", categorical=task.coded, random_state=0)
        encoders = {"one-hot and scaled": peers.linear(task, 0)[:-1], "row": rows}
        shares[path.name] = {name: found_share(encoder, X) for name, encoder in encoders.items()}
    table = pd.DataFrame(shares).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
