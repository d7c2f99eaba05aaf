"""Write, or check, a folder with a pickle of each estimator and its expected output.

    python tests/stored_models.py write|check FOLDER

``fixtures/format_N`` holds what the release that introduced format N wrote. Never rewrite one.
"""

import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from helpers import ESTIMATORS, MIXED, TYPES, assert_same, fit, mixed_table, output, small

from skembed import EmbeddingLayer, PeriodicEmbeddings, TemporalEmbeddings, TransformerBackbone


def estimators():
    models = {name: (make(), columns) for name, (make, columns) in ESTIMATORS.items()}
    for name in TYPES:
        config = {"embedding_type": name, "d_embedding": 4, "bins": 4, "frequencies": 4, "base": 10}
        models[name] = small(config=config, backbone="linear"), MIXED
    layer = EmbeddingLayer(PeriodicEmbeddings(4, 4, lite=True), TemporalEmbeddings("when", 1))
    models["transformer"] = (
        small(config=layer, output="row", backbone=TransformerBackbone(1)),
        MIXED,
    )
    return models


def write(folder):
    folder.mkdir(parents=True)
    X, y = mixed_table()
    rows = mixed_table(12, seed=1)[0]
    rows.loc[0, ["city", "when", "age"]] = "Quito", pd.Timestamp("2030-05-06 07:00"), np.nan
    rows.to_csv(folder / "rows.csv", index=False)
    expected = {}
    for name, (estimator, columns) in estimators().items():
        joblib.dump(fit(estimator, X[columns], y), folder / f"{name}.joblib", compress=9)
        expected[name] = output(estimator, rows[columns])
    np.savez_compressed(folder / "expected.npz", **expected)


def check(folder):
    rows = pd.read_csv(folder / "rows.csv")
    with np.load(folder / "expected.npz") as expected:
        assert set(expected) == {path.stem for path in folder.glob("*.joblib")} >= set(ESTIMATORS)
        for name in expected:
            estimator = joblib.load(folder / f"{name}.joblib")
            assert_same(output(estimator, rows[estimator.feature_names_in_]), expected[name])
            # Whole: its parameters still make sense to this release.
            X, y = mixed_table()
            fit(estimator, X[estimator.feature_names_in_], y)
    return len(expected.files)


if __name__ == "__main__":
    action, folder = sys.argv[1], Path(sys.argv[2])
    if action == "write":
        write(folder)
    print(check(folder), "stored estimators agree")
