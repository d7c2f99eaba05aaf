"""Tables and estimators that several test files use."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier

from skembed import (
    FeatureVocabulary,
    PiecewiseBinner,
    PowerZScore,
    TabEmbedClassifier,
    TabEmbedPipeline,
    TabEmbedRegressor,
    TemporalFeaturizer,
)
from skembed._estimator import fitted_state, with_fit

TYPES = ["identity", "linear", "periodic", "piecewise", "batchnorm", "layernorm", "sinusoidal"]
NUMBERS = ["age", "income", "visits"]
MIXED = ["city", "age", "when", "income", "member", "visits"]
LEARNERS = [TabEmbedPipeline, TabEmbedRegressor, TabEmbedClassifier]


def mixed_table(n=120, seed=0):
    """Numbers, categories, gaps and times, with a target that depends on each."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Rome", "Lima"], n),
            "age": rng.uniform(18, 80, n),
            "when": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 20_000, n), "h"),
            "income": rng.lognormal(10, 1, n),
            "member": rng.random(n) < 0.5,
            "visits": rng.integers(0, 6, n),
        }
    )
    y = np.sin(X["age"] / 8) + (X["city"] == "Rome") + X["when"].dt.hour.between(8, 17)
    X.loc[rng.random(n) < 0.1, "income"] = np.nan
    X.loc[rng.random(n) < 0.1, "city"] = None
    return X, y.to_numpy() + rng.normal(0, 0.05, n)


def small(learner=TabEmbedPipeline, config=None, **params):
    """An estimator of the default shape that trains in a blink."""
    defaults = {"max_epochs": 2, "random_state": 0, "device": "cpu"}
    return learner(config, **defaults | params)


# name: (how to make it, the columns of mixed_table that it takes)
ESTIMATORS = {
    "binner": (lambda **p: PiecewiseBinner(4, **p), NUMBERS),
    "vocabulary": (FeatureVocabulary, MIXED),
    "zscore": (PowerZScore, NUMBERS),
    "temporal": (lambda **p: TemporalFeaturizer(order="auto", **p), ["when"]),
    "columns": (small, MIXED),
    "row": (lambda **p: small(output="row", **p), MIXED),
    "regressor": (lambda **p: small(TabEmbedRegressor, **p), MIXED),
    "classifier": (lambda **p: small(TabEmbedClassifier, **p), MIXED),
}
PREPROCESSORS = list(ESTIMATORS)[:4]
every_estimator = pytest.mark.parametrize("name", ESTIMATORS)
# For tests that pass far numbers or empty columns on purpose.
broken_batches = pytest.mark.filterwarnings("ignore:.*So the answers for these")
taking_numbers = pytest.mark.parametrize("name", [n for n in ESTIMATORS if n != "temporal"])
taking_mixed = pytest.mark.parametrize("name", [n for n, e in ESTIMATORS.items() if e[1] is MIXED])


def make(name, **params):
    return ESTIMATORS[name][0](**params)


def table_for(name, n=120, seed=0):
    X, y = mixed_table(n, seed)
    return X[ESTIMATORS[name][1]].copy(), y


def fit(estimator, X, y=None):
    y = np.arange(len(X)) % 7 * 0.5 if y is None else y
    y = np.exp(y) if getattr(estimator, "loss", None) in ("poisson", "tweedie", "gamma") else y
    return estimator.fit(X, y > 1 if is_classifier(estimator) else y)


@cache
def _fitted_once(name):
    return fit(make(name), *table_for(name))


def fitted(name, **params):
    """An estimator and the table that it was fitted on. Both are the caller's to change."""
    X, y = table_for(name)
    if params:
        return fit(make(name, **params), X, y), X
    shared = _fitted_once(name)
    return with_fit(shared, replace(fitted_state(shared))), X


def output(estimator, X):
    methods = ("transform", "predict_proba", "predict")
    return next(getattr(estimator, m) for m in methods if hasattr(estimator, m))(X)


def validated_networks(model, X, y, X_val, y_val):
    """Fit for one epoch, and return each fold's network as a predictor of its own."""
    networks = []
    model.set_params(max_epochs=1, scoring=lambda network, *_: networks.append(network) or 0)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    # The last call was for cv_score_.
    return networks[:-1] if hasattr(model, "cv_score_") else networks


def assert_same(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def run_python(code, *args):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def job_titles(n=400, seed=0):
    """Titles made of a rank, a field and a job, and a pay that each part adds to."""
    parts = [
        {"Junior": 0, "Senior": 2, "Chief": 4, "Acting": 1},
        {"Police": 1, "Library": -1, "Transit": 0, "Health": 2, "Housing": -2},
        {"Officer": 0, "Clerk": -2, "Engineer": 2, "Inspector": 1},
        {"I": 0, "II": 0, "III": 0},
    ]
    rng = np.random.default_rng(seed)
    words = np.transpose([rng.choice(list(part), n) for part in parts])
    pay = [sum(part[w] for part, w in zip(parts, row, strict=True)) for row in words]
    X = pd.DataFrame({"title": list(map(" ".join, words)), "age": rng.uniform(20, 60, n)})
    return X, pay + rng.normal(0, 0.1, n)


def feed(column, kind):
    """A column for an ONNX input, as docs/production.md says."""
    if kind == "tensor(float)":
        return np.array(np.broadcast_arrays(*column), np.float32)
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp("1970", tz=column.dt.tz and "UTC")).dt.total_seconds()
    if kind == "tensor(string)":
        return column.astype(object).where(column.notna(), "[UNK]").map(str).to_numpy(object)
    if kind == "tensor(int64)":
        return column.to_numpy(np.int64)
    return pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)


CODES = [f"{i * 40_503 % 65_536:04x}" for i in range(200)]
GRADES = [f"g{i * 7 % 30}" for i in range(30)]


def tagged(n=3000, seed=0):
    """Lists of one to six codes, and the sum of their effects."""
    effects = dict(zip(CODES, np.random.default_rng(0).normal(size=200), strict=True))
    rng = np.random.default_rng(seed + 1)
    cells = [rng.choice(CODES, rng.integers(1, 7), replace=False).tolist() for _ in range(n)]
    return pd.Series(cells), np.array([sum(map(effects.get, cell)) for cell in cells])


WORDS = ["".join(word) for word in np.random.default_rng(0).choice(list("aeioulnrst"), (200, 6))]


def sentences(n, words=WORDS, separator=" ", lengths=(6, 8), seed=0, first=0):
    """Notes of random words, from the ``first`` on, and the sum of those words' effects."""
    effects, rng = np.random.default_rng(0).normal(size=len(words)), np.random.default_rng(seed + 1)
    sizes = rng.integers(lengths[0], lengths[1] + 1, n)
    picks = [rng.integers(first, len(words), size) for size in sizes]
    notes = [separator.join(words[i] for i in own) for own in picks]
    return pd.DataFrame({"note": notes}), np.array([effects[own].sum() for own in picks])


def spelling(texts):
    """A text_encoder's function, which counts some letters."""
    return np.array([[text.count(letter) for letter in "aeioul"] for text in texts], float)


def every_kind(n=300, seed=0):
    rng, (tags, y) = np.random.default_rng(seed), tagged(n, seed)
    vectors, ranks = rng.normal(size=(n, 5)), rng.integers(30, size=n)
    X = pd.DataFrame(
        {
            "tags": tags.mask(np.arange(n) == 3),
            "size": np.where(np.arange(n) % 10, rng.integers(99, size=n).astype(str), "Varies"),
            "joined": tags.str.join("; ").mask(np.arange(n) == 4),
            "vector": pd.Series(list(vectors)).mask(np.arange(n) == 5),
            "grade": pd.Categorical.from_codes(ranks, GRADES, ordered=True),
        }
    )
    return X, y + vectors[:, 0] + ranks / 10


SIGNAL = ["bend", "left", "right", "shop"]


def noisy_table(n=1000, n_noise=30, seed=0):
    """A curve, a product and a category make the target. No other column has any part in it."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3 + n_noise)), columns=[*SIGNAL[:3], *range(n_noise)])
    X = X.rename(columns=lambda name: name if name in SIGNAL else f"noise{name}")
    X = X.assign(shop=rng.choice(list("abcd"), n), code=rng.choice(list("uvwxyz"), n))
    X["seen"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=n), "D")
    y = np.abs(X["bend"]) + X["left"] * X["right"] + (X["shop"] == "a") + rng.normal(0, 0.3, n)
    return X, y.to_numpy()


def patchwork(n=600, seed=0, centre=(47.0, 8.0)):
    """Places in degrees, and a target that is a chessboard on the map plus a size. Neither
    coordinate says anything alone."""
    rng = np.random.default_rng(seed)
    north, east = rng.uniform(-1, 1, (2, n))
    X = pd.DataFrame({"lat": centre[0] + north, "size": rng.normal(size=n)})
    X["lng"] = (centre[1] + east + 180) % 360 - 180
    y = np.sin(2 * np.pi * north) * np.sin(2 * np.pi * east) + X["size"] / 4
    return X, y.to_numpy() + rng.normal(0, 0.1, n)
