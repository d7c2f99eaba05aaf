"""How well k-means finds the classes: on scaled columns, and on rows embedded without a target.

python benchmarks/clustering.py --data DIR
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale
from tables import load

import skembed


def agreement(vectors: np.ndarray, y: np.ndarray, seed: int) -> float:
    found = KMeans(len(np.unique(y)), n_init=10, random_state=seed).fit_predict(vectors)
    return float(adjusted_rand_score(y, found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    names = "iris", "wine", "breast_cancer", "digits"
    tables = {name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in names}
    letter = load(args.data, "letter")
    rows = []
    for name, (X, y) in (tables | {"letter": (letter.X_train, letter.y_train)}).items():
        for seed in range(args.seeds):
            embedded = skembed.TabEmbedPipeline(output="row", random_state=seed).fit_transform(X)
            scores = {"scaled": agreement(scale(X), y, seed), "row": agreement(embedded, y, seed)}
            rows.append({"table": name, **scores})
    means = pd.DataFrame(rows).groupby("table", sort=False).mean()
    means.loc["mean"] = means.mean()
    print("Adjusted Rand index", means.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
