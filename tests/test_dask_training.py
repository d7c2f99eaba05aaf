"""Training on the workers of a cluster of processes, on loopback."""

import os
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client
from helpers import MIXED, assert_same, mixed_table, small

import skembed.dask
from skembed import PowerZScore, TabEmbedClassifier, TabEmbedRegressor
from skembed._data import cluster, partitions
from skembed._training import rounds, trainer

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]

X, Y = mixed_table(6000)
FRAME = X.assign(y=Y, label=Y > 1)
BRISK = {"max_epochs": 4, "learning_rate": 0.01, "batch_size": 64, "n_jobs": 1}


def local_client(**options):
    # Dask serves health checks even without a dashboard; let the system choose their port.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    quiet = {"dashboard_address": None, "silence_logs": 50, "scheduler_kwargs": scheduler}
    return Client(host="127.0.0.1", **quiet, **options)


@pytest.fixture(scope="module")
def client():
    with local_client(n_workers=2, threads_per_worker=2) as client:
        yield client


def cut(table, *cuts):
    return dd.from_map(lambda a, b: table[a:b], (0, *cuts), (*cuts, len(table)), meta=table[:0])


def fitted(frame, learner=TabEmbedRegressor, target="y", **params):
    return skembed.dask.fit(small(learner, **BRISK | params), frame[MIXED], frame[target])


def assert_idle(client):
    deadline = time.monotonic() + 20
    while tasks := client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks)):
        assert time.monotonic() < deadline, tasks
        time.sleep(0.05)


def after_rounds(monkeypatch, n_rounds, action):
    """Call ``action`` on the client, once so many rounds are done."""
    restore, count = rounds._restore, iter(range(1, 10**6))

    def restore_and_count(*arguments):
        restore(*arguments)
        if next(count) == n_rounds:
            action()

    monkeypatch.setattr(rounds, "_restore", restore_and_count)


@pytest.mark.parametrize(
    ("cuts", "order"),
    [((), "y"), ((5, 5, 5000), "y"), (range(1000, 6000, 1000), "when")],
    ids=["one", "uneven", "even"],
)
def test_the_workers_train_on_every_row_and_the_client_on_none(client, monkeypatch, cuts, order):
    expected = small(TabEmbedRegressor, validation=None, **BRISK).fit(X, Y).score(X, Y)
    merged, restore = [], rounds._restore
    monkeypatch.setattr(rounds, "_restore", lambda *a: (merged.append(a[1]), restore(*a)))
    monkeypatch.setattr(trainer.Trainer, "step", None)
    monkeypatch.setattr(partitions, "_BUFFER_CELLS", 6 * 2000)
    model = fitted(cut(FRAME.sort_values(order, ignore_index=True), *cuts), validation=None)
    assert model.score(X, Y) > expected - 0.04
    assert sum(progress.n_rows for progress in merged) == 4 * 6000
    # Each of the two workers has taken half of the steps.
    assert merged[-1].n_steps == pytest.approx(4 * 6000 / 64 / 2, rel=0.3)
    assert_idle(client)


def test_states_are_averaged_by_their_rows():
    a = rounds._Progress([np.array([0.0, 4])], 3, False, 10, np.array([1, 10]))
    b = rounds._Progress([np.array([4.0, 0])], 5, False, 30, np.array([2, 30]))
    mean = rounds._mean(a, b)
    assert_same(mean.state, [[3, 1]])
    assert (mean.n_steps, mean.n_rows, *mean.sums) == (5, 40, 3, 40)


def test_a_seed_repeats_and_there_is_one_progress_bar(client, capsys):
    frame = cut(FRAME, 2000, 4000)
    first, second = (
        fitted(frame, TabEmbedClassifier, "label", max_epochs=2, verbose=v) for v in (False, True)
    )
    assert_same(first.predict_proba(X), second.predict_proba(X))
    assert capsys.readouterr().err.count("\n") == 1


def test_without_a_target_and_from_pretrained(client):
    frame = cut(FRAME, 3000)
    source = skembed.dask.fit(small(max_epochs=3), frame[MIXED])
    assert source.history_[-1]["train_loss"] < source.history_[0]["train_loss"]
    model = TabEmbedRegressor(pretrained=source, random_state=0, **BRISK)
    assert skembed.dask.fit(model, frame[MIXED], frame["y"]).score(X, Y) > 0.7


def test_sample_weight(client):
    table = pd.DataFrame({"x": 0.0, "y": np.tile([0.0, 1], 1500), "w": np.tile([1.0, 3], 1500)})
    table.loc[:999, ["y", "w"]] = 50, 0
    frame = cut(table, 1000, 2000)
    model = small(TabEmbedRegressor, **BRISK)
    skembed.dask.fit(model, frame[["x"]], frame["y"], sample_weight=frame["w"])
    assert model.predict({"x": 0})[0] == pytest.approx(0.75, abs=0.04)
    with pytest.raises(ValueError, match=r"Every sample_weight.*is zero"):
        skembed.dask.fit(model, frame[["x"]], frame["y"], sample_weight=0 * frame["w"])
    with pytest.raises(TypeError, match="PowerZScore takes no sample_weight"):
        skembed.dask.fit(PowerZScore(), frame[["x"]], sample_weight=frame["w"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_time_limit(client):
    model = fitted(cut(FRAME, 3000), max_epochs=50, patience=50, time_limit=1e-9, batch_size=72)
    # An epoch has 42 steps on each worker, and 50 are always taken.
    assert model.n_iter_ == 2
    assert_idle(client)


def test_workers_without_torch_leave_the_training_to_the_client(client, monkeypatch):
    monkeypatch.setattr(cluster, "_has_torch", lambda: False)
    monkeypatch.setattr(rounds, "_restore", None)
    assert fitted(cut(FRAME, 3000)).score(X, Y) > 0.7


def test_an_interrupt_leaves_no_task_and_the_old_model(client, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    model, frame = small(TabEmbedRegressor).fit(X, Y), cut(FRAME, 3000)
    before = model.predict(X)
    after_rounds(monkeypatch, 3, interrupt)
    with pytest.raises(KeyboardInterrupt) as kept:
        skembed.dask.fit(model, frame[MIXED], frame["y"])
    assert_idle(client)
    assert kept.traceback
    assert_same(model.predict(X), before, 0)


def test_a_fit_goes_on_after_a_worker_is_killed(client, monkeypatch):
    frame, victim = cut(FRAME, 2000, 4000), min(client.run(os.getpid).values())
    expected = fitted(frame, max_epochs=3).predict(X)
    after_rounds(monkeypatch, 5, lambda: os.kill(victim, 9))
    assert_same(fitted(frame, max_epochs=3).predict(X), expected, 1e-3)
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()


def test_a_fit_fails_once_no_worker_is_left(monkeypatch):
    monkeypatch.setattr(cluster, "_NO_WORKER_SECONDS", 1)
    with local_client(n_workers=1, threads_per_worker=1) as client:
        after_rounds(monkeypatch, 2, lambda: client.cluster.scale(0))
        with pytest.raises(RuntimeError, match="no worker for 1 seconds"):
            fitted(cut(FRAME, 3000), max_epochs=1000, patience=1000)
        assert_idle(client)


def test_a_fit_inside_a_task_gives_up_its_thread():
    frame, model = cut(FRAME[:600], 300), small(TabEmbedRegressor, **BRISK)
    with local_client(n_workers=1, threads_per_worker=1) as client:
        task = client.submit(lambda: skembed.dask.fit(model, frame[["age"]], frame["y"]).n_iter_)
        assert task.result(timeout=120) == 4


def test_the_workers_decide_whether_there_is_a_gpu(client, monkeypatch):
    def has_none(name):
        raise AssertionError("The client looked for the device.")

    monkeypatch.setattr("skembed._training.kernels.resolve_device", has_none)
    with pytest.raises(ValueError, match="torch finds no such GPU"):
        fitted(cut(FRAME, 3000), device="cuda:99")
