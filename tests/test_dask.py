"""skembed.dask on a real cluster of two worker processes."""

import os
import pickle
import time

import cloudpickle
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, as_completed, futures_of
from helpers import (
    ESTIMATORS,
    MIXED,
    NUMBERS,
    assert_same,
    every_estimator,
    make,
    mixed_table,
    small,
)
from sklearn.model_selection import GridSearchCV

import skembed.dask
from skembed import FeatureVocabulary, PiecewiseBinner, PowerZScore, TabEmbedRegressor

pytestmark = pytest.mark.xdist_group("cluster")

X, Y = mixed_table(6000)
X.loc[:999, ["income", "city"]] = None
FRAME = X.assign(y=Y, label=np.where(Y > 1, "high", "low"))
BRISK = {"max_epochs": 4, "learning_rate": 0.01, "batch_size": 64}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Dask serves health checks even without a dashboard; let the system choose their port.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


@pytest.fixture
def frame(client):
    """The first and a middle partition are empty, and the second lacks two columns' values."""
    cuts = [0, 0, 1000, 2500, 2500, 4000, 6000]
    return dd.from_map(lambda a, b: FRAME[a:b], cuts[:-1], cuts[1:], meta=FRAME[:0])


@pytest.mark.slow
def test_tokens_equal_the_in_memory_fit(frame):
    streamed = skembed.dask.fit(FeatureVocabulary(min_frequency=5), frame[MIXED])
    expected = FeatureVocabulary(min_frequency=5).fit(X)
    pd.testing.assert_frame_equal(streamed.vocabulary_, expected.vocabulary_)


def test_moments_equal_the_in_memory_fit(frame):
    streamed, expected = (
        skembed.dask.fit(PowerZScore(), frame[NUMBERS]),
        PowerZScore().fit(X[NUMBERS]),
    )
    assert_same([streamed.mean_, streamed.scale_], [expected.mean_, expected.scale_], 1e-9)


def test_edges_are_within_one_percent_in_rank(frame):
    binner = skembed.dask.fit(
        PiecewiseBinner(10, subsample=1800, random_state=0), frame[["income"]]
    )
    values = X["income"].dropna().to_numpy()[:, None]
    ranks = (values <= binner.bin_edges_[0]).mean(axis=0)
    np.testing.assert_allclose(ranks, np.linspace(0, 1, 11), atol=0.01)


def test_tree_bins(frame):
    binner = skembed.dask.fit(
        PiecewiseBinner(2, strategy="tree"), frame[["age"]], frame["age"] > 71
    )
    assert binner.bin_edges_[0][1] == pytest.approx(71, abs=0.1)


@pytest.mark.slow
@every_estimator
def test_outputs_are_lazy_and_match_the_estimators_own(name, frame):
    columns = ESTIMATORS[name][1]
    estimator = make(name)
    skembed.dask.fit(estimator, frame[columns], frame["label" if name == "classifier" else "y"])
    assert b"dask" not in pickle.dumps(estimator)
    method = "transform" if hasattr(estimator, "transform") else "predict"
    lazy = getattr(skembed.dask, method)(estimator, frame[columns])
    result, expected = lazy.compute(), getattr(estimator, method)(X[columns])
    assert result.index.equals(X.index)
    if method == "transform":
        assert list(lazy.columns) == list(result.columns) == list(estimator.get_feature_names_out())
        assert set(lazy.dtypes) == set(result.dtypes) == {expected.dtype}
    if name == "classifier":
        assert result.tolist() == expected.tolist()
    else:
        assert_same(result, expected)


@pytest.mark.slow
@pytest.mark.parametrize("validation", ["auto", "last"])
def test_a_streamed_fit_of_sorted_rows_learns(client, monkeypatch, validation):
    monkeypatch.setattr("skembed._data.partitions._BUFFER_CELLS", 6 * 3000)
    ordered = FRAME.sort_values("y", ignore_index=True) if validation == "auto" else FRAME
    frame = dd.from_pandas(ordered, npartitions=4)
    model = small(TabEmbedRegressor, validation=validation, **BRISK)
    skembed.dask.fit(model, frame[MIXED], frame["y"])
    assert "validation_loss" in model.history_[0]
    assert model.score(X, Y) > small(TabEmbedRegressor, **BRISK).fit(X, Y).score(X, Y) - 0.05


@pytest.mark.slow
def test_fit_without_a_target(frame):
    assert skembed.dask.fit(small(), frame[MIXED]).transform(X).shape[0] == len(X)


def test_the_estimator_is_in_the_graph_once(client):
    pipe = small(config={"embedding_type": "linear", "d_embedding": 2000}, max_epochs=0).fit(X)
    graph = skembed.dask.transform(pipe, dd.from_pandas(X, npartitions=20)).optimize().dask
    sizes = [len(cloudpickle.dumps(task)) for task in dict(graph).values()]
    assert sum(size > len(pickle.dumps(pipe)) / 2 for size in sizes) == 1


@every_estimator
def test_a_plain_fit_refuses_a_dask_frame(name, frame):
    with pytest.raises(TypeError, match=r"skembed\.dask\.fit"):
        make(name).fit(frame[NUMBERS], frame["y"])


def test_misaligned_targets_are_refused(frame):
    with pytest.raises(ValueError, match="differ in their rows"):
        skembed.dask.fit(small(), frame[MIXED], frame[frame["age"] > 30]["y"])


@pytest.mark.slow
def test_grid_search_on_the_cluster(client):
    search = GridSearchCV(
        small(TabEmbedRegressor), {"embedding_config": ["linear", "piecewise"]}, cv=2
    )
    expected = search.fit(X[-300:], Y[-300:]).cv_results_["mean_test_score"]
    with joblib.parallel_config(backend="dask", n_jobs=2):
        assert_same(search.fit(X[-300:], Y[-300:]).cv_results_["mean_test_score"], expected, 1e-4)


@pytest.mark.slow
def test_a_killed_worker_changes_nothing(client):
    def slowly(partition):
        time.sleep(0.1)
        return partition

    pipe = small().fit(X, Y)
    frame = dd.from_pandas(X, npartitions=16).map_partitions(slowly, meta=X[:0])
    running = skembed.dask.transform(pipe, frame).persist()
    next(as_completed(futures_of(running)))
    victim = next(iter(client.run(os.getpid).values()))
    assert not all(future.done() for future in futures_of(running))
    os.kill(victim, 9)
    assert_same(running.compute(), pipe.transform(X))
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()
