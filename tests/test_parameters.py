"""Every parameter has an effect. A new one fails here until it is given a case."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import LEARNERS, NUMBERS, fit, job_titles, make, mixed_table, output, small, spelling
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer

import skembed
from skembed import LinearEmbeddings, TabEmbedPipeline, TemporalEmbeddings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = mixed_table(200)
X = X.assign(
    text=X["visits"].astype(str),
    title=job_titles(200)[0]["title"] + np.where(Y > 1.5, " (full time)", "").astype(object),
    posix=(X["when"] - pd.Timestamp(0)).dt.total_seconds(),
    written=X["when"].dt.strftime("2021-%m-0") + (X["visits"] + 1).astype(str),
)
# Rows beyond the training range.
NEW = X[:30].assign(age=X["age"] * 3, when=X["when"] + pd.Timedelta(days=900))
FALLING = itertools.count(0, -1)
COUNTS = np.round(Y * 2).astype(int)

# A value that changes the result, and after it any other parameters that the case needs.
COLUMNS = {
    "numerical": [["text"]],
    "categorical": [["visits"]],
    "time": [["posix"]],
    "missing_values": [[1, "Oslo"]],
    "min_frequency": [40],
    "max_categories": [2],
}
TIMES = {
    "periods": [[86_400, 604_800, 3_000, 50_000]],
    "order": [2],
    "trend": [False],
    "trend_clip": [True],
    "unit": ["ms"],
    "format": ["%Y-%d-%m"],
    "timezone": ["Asia/Tokyo"],
}
BINS = {"bins": [3], "strategy": ["uniform"], "extrapolate": [True]}
TRAINING = COLUMNS | {
    "embedding_config": ["linear"],
    "backbone": ["linear"],
    "scaler": ["zscore"],
    "max_epochs": [3],
    "patience": [1, {"max_epochs": 30, "learning_rate": 0.3}],
    "batch_size": [50],
    "learning_rate": [0.001],
    "weight_decay": [5],
    "validation": ["last"],
    "validation_fraction": [0.3],
    "token_dropout": [0.3],
    # Enough steps that the limit cuts whole epochs, whichever epoch turns out best.
    "time_limit": [1e-9, {"batch_size": 4, "max_epochs": 4, "patience": 4}],
    "pretrained": [FrozenEstimator(small(random_state=5, categorical=["text"]).fit(X, Y))],
    "random_state": [1],
    "output": ["row"],
    "task": ["regression"],
    "n_folds": [2],
    "loss": ["tweedie"],
    "power": [1.1, {"loss": "tweedie"}],
    "monotonic_cst": [{"age": -1}],
    "quantile": [0.9, {"loss": "quantile", "quantile": 0.5}],
    "class_weight": [{True: 5}],
    "scoring": [lambda model, X, y: next(FALLING), {"max_epochs": 6, "validation": "last"}],
    "text": [["city"]],
    "text_encoder": [FunctionTransformer(spelling), {"text": ["title"]}],
    "series": [["city"]],
    "feature_selection": [None],
    "places": [[("age", "posix")]],
}
# These leave the result alone; the tests in training/ check what they do.
ELSEWHERE = {"verbose", "device", "n_jobs"}
PREPROCESSORS = {
    "binner": BINS
    | {
        "encode": ["ordinal"],
        "task": ["regression", {"strategy": "tree"}],
        "subsample": [20],
        "missing_values": [[1]],
        "dtype": [np.float64],
        "random_state": [1, {"subsample": 20, "random_state": 0}],
    },
    "vocabulary": COLUMNS | {"time": [["text"]]},
    "zscore": {
        "apply_power_transform": [False],
        "robust": [True],
        "fill_value": [0.5],
        "categorical": [["age"]],
        "missing_values": [[1]],
    },
    "temporal": TIMES | {"missing_values": [[X["posix"][0]]], "dtype": [np.float64]},
}
CONFIGS = TIMES | BINS | {
    "d_embedding": [3],
    "activation": ["tanh"],
    "frequencies": [3],
    "frequencies_init_scale": [1.0],
    "lite": [True],
    "version": ["A"],
    "base": [10],
    "index": [["posix"]],
    "num": [LinearEmbeddings()],
    "temp": [TemporalEmbeddings(None, 1)],
    "by_column": [{"age": "linear"}],
    "n_layers": [1],
    "d_hidden": [8],
    "dropout": [0.5],
    "n_members": [2],
    "n_heads": [2],
}  # fmt: skip


RESULTS = {}


def result(estimator, columns):
    """The output and the number of epochs. Many cases start from one estimator, so it is kept."""
    if (key := (repr(estimator.get_params()), type(estimator), *columns)) not in RESULTS:
        fit(estimator, X[columns], COUNTS)
        RESULTS[key] = output(estimator, NEW[columns]), len(getattr(estimator, "history_", ()))
    return RESULTS[key]


def assert_differ(first, second, columns):
    (a, a_epochs), (b, b_epochs) = result(first, columns), result(second, columns)
    is_alike = (a.shape, a.dtype, a_epochs) == (b.shape, b.dtype, b_epochs)
    assert not (is_alike and np.allclose(a, b, atol=1e-5, equal_nan=True))


def check_case(estimator, name, case, columns):
    estimator.set_params(**(case[1] if case[1:] else {}))
    assert_differ(estimator, clone(estimator).set_params(**{name: case[0]}), columns)


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in PREPROCESSORS for name in make(kind).get_params()]
)
def test_preprocessors(kind, name):
    times = ["written"] if name == "format" else ["when", "posix"]
    columns = {"temporal": times, "vocabulary": list(X)}.get(kind, NUMBERS)
    check_case(make(kind), name, PREPROCESSORS[kind][name], columns)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "name"),
    [(cls, name) for cls in LEARNERS for name in cls().get_params() if name not in ELSEWHERE],
)
def test_estimators_that_train(learner, name):
    check_case(small(learner), name, TRAINING[name], list(X))


def default(config):
    return config(["posix", "when"]) if config is TemporalEmbeddings else config()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "name"),
    [
        (config, name)
        for config in (getattr(skembed, name) for name in skembed.config.__all__)
        for name in default(config).get_params()
    ],
)
def test_configs_inside_the_pipeline(config, name):
    first, second = default(config), default(config).set_params(**{name: CONFIGS[name][0]})
    if name == "index":
        first.index = ["when"]
    if name == "format":
        first.index = second.index = ["written"]
    where = "backbone" if "Backbone" in config.__name__ else "embedding_config"
    pipes = (small(TabEmbedPipeline).set_params(**{where: value}) for value in (first, second))
    assert_differ(*pipes, list(X))
