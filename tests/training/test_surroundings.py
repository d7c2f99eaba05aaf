"""Scalers of one's own, the caller's settings, and limits on memory."""

import mmap
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import NUMBERS, assert_same, mixed_table, run_python, small
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from skembed import TabEmbedClassifier, TabEmbedRegressor
from skembed._utils import limits

X, Y = mixed_table()
FULL = X[NUMBERS].fillna(1)


@pytest.mark.parametrize("columns", [(["visits", "age"], ["income"]), ([2, 0], [1])])
def test_a_column_transformer_as_the_scaler_keeps_the_columns_in_place(columns):
    scaler = make_column_transformer((MinMaxScaler(), columns[0]), (StandardScaler(), columns[1]))
    expected = MinMaxScaler().fit_transform(FULL)
    expected[:, 1] = StandardScaler().fit_transform(FULL)[:, 1]
    assert_same(small(config="identity", scaler=scaler).fit_transform(FULL, Y), expected)


def test_a_scaler_that_names_another_column_is_told_which_it_gets():
    scaler = make_column_transformer((MinMaxScaler(), ["city"]))
    with pytest.raises(ValueError, match=r"numerical columns \['age', 'income', 'visits'\] alone"):
        small(scaler=scaler).fit(X, Y)


@pytest.mark.parametrize("wrap", [pd.DataFrame, np.asarray])
def test_a_frozen_scaler_is_used_as_it_is(wrap):
    scaler = StandardScaler().fit(wrap(FULL * 2))
    pipe = small(config="identity", scaler=FrozenEstimator(scaler))
    assert_same(pipe.fit_transform(FULL, Y), scaler.transform(wrap(FULL)))


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.slow
@pytest.mark.parametrize(
    "mode",
    [
        lambda: torch.autocast("cpu"),
        torch.inference_mode,
        torch.no_grad,
        lambda: torch.device("meta"),
        lambda: default_dtype(torch.float64),
        lambda: default_dtype(torch.bfloat16),
    ],
)
@pytest.mark.parametrize("y", [Y, None], ids=["with y", "without y"])
def test_the_callers_torch_modes_have_no_effect(mode, y):
    with mode():
        pipe = small(output="row").fit(X, y)
        rows, module, tensors = pipe.transform(X), pipe.module_, pipe.to_tensors(X)
    assert_same(rows, small(output="row").fit(X, y).transform(X), 0)
    assert_same(module(*tensors).detach(), pipe.set_params(output="columns").transform(X))


def test_the_module_holds_no_float64():
    module = small().fit(X, Y).module_
    assert {b.dtype for b in module.buffers()} == {torch.float32, torch.int64}


@pytest.mark.slow
def test_numpys_global_seed_is_honoured():
    def embed(seed):
        np.random.seed(seed)
        return small(random_state=None).fit_transform(X, Y)

    assert_same(embed(0), embed(0), 0)
    assert not np.allclose(embed(0), embed(1))


@pytest.mark.slow
def test_threadpool_limits_is_honoured():
    code = """
import os
os.environ["OMP_NUM_THREADS"] = "2"
import numpy as np, threading, skembed, threadpoolctl
started, start, seen = [], threading.Thread.start, []
threading.Thread.start = lambda self: started.append(self) or start(self)
x = np.random.default_rng(0).normal(size=(100_000, 4))
def scorer(*_):
    import torch
    seen.append(torch.get_num_threads())
    return 0
with threadpoolctl.threadpool_limits(1):
    skembed.PowerZScore().fit_transform(x)
    print(len(started))
    skembed.TabEmbedRegressor(max_epochs=1, n_folds=1, scoring=scorer).fit(x[:99], x[:99, 0])
n_started = len(started)
skembed.PowerZScore().fit_transform(x)
print(seen, len(started) > n_started)
"""
    assert run_python(code).split() == ["0", "[1]", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's limits")
def test_a_limit_on_the_process_is_seen():
    import resource

    before = resource.getrlimit(resource.RLIMIT_DATA)
    limit = limits.memory_limit() - 1
    resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
    try:
        assert limits.memory_limit() == limit
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def test_activations_are_counted(monkeypatch):
    monkeypatch.setattr(limits, "_container_limits", lambda: [limits.memory_held() + 10**8])
    x = np.zeros((50_000, 1))
    with pytest.raises(MemoryError, match=r"batches of 50,000 rows .* may use .* GB. Lower batch"):
        small(backbone="mlp", batch_size=50_000, validation=None).fit(x, x[:, 0])
    assert small(backbone="mlp", batch_size=5000, max_epochs=1).fit(x, x[:, 0]).n_iter_ == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's limits")
def test_memory_that_is_held_already_counts_against_a_fit(monkeypatch):
    before = limits.memory_held()
    with mmap.mmap(-1, 10**8, mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        assert limits.memory_held() - before == pytest.approx(10**8, rel=0.1)
        monkeypatch.setattr(limits, "_container_limits", lambda: [10**8])
        with pytest.raises(MemoryError, match="Training a network"):
            small().fit([[0.0], [1.0]], [0.0, 1.0])


def test_many_classes_are_predicted_in_blocks(monkeypatch):
    x = np.arange(500.0)[:, None]
    model = small(TabEmbedClassifier, max_epochs=0).fit(x, np.arange(500))
    expected = model.predict_proba(x).argmax(axis=1)
    monkeypatch.setattr(limits, "_container_limits", lambda: [10**7])
    assert (model.predict(np.tile(x, (40, 1))) == np.tile(expected, 40)).all()
    with pytest.raises(MemoryError, match=r"Pass fewer rows at a time\.$"):
        model.predict_proba(np.tile(x, (40, 1)))


def test_training_takes_one_thread_unless_asked():
    seen = []

    def scorer(*_):
        seen.append(torch.get_num_threads())
        return 0

    x, before = np.arange(40.0)[:, None], torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        small(TabEmbedRegressor, max_epochs=1, n_folds=1, scoring=scorer).fit(x, x[:, 0])
        assert seen == [1] and torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
