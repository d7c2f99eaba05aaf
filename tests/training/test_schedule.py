"""What each training setting does, against worked values."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import NUMBERS, TYPES, assert_same, mixed_table, small
from hypothesis import given
from hypothesis import strategies as st

from skembed import MLPBackbone, TemporalEmbeddings
from skembed._estimator import fitted_state
from skembed._training.trainer import Trainer, batch_slices

X, Y = mixed_table()
ONE_STEP = {"validation": None, "batch_size": 1000, "learning_rate": 0.01}


def weights_before_and_after_a_step(config, **params):
    pipes = (small(config=config, max_epochs=n, **ONE_STEP, **params).fit(X, Y) for n in (0, 1))
    stored = (fitted_state(pipe).folds[0].weights for pipe in pipes)
    return [{k.removeprefix("embedding."): v for k, v in w.items()} for w in stored]


@pytest.mark.parametrize(
    ("name", "lr_multiplier"), [("linear", 1), ("periodic", 0.05), ("piecewise", 0.6)]
)
def test_adams_first_step_is_the_learning_rate_times_the_weights_multiplier(name, lr_multiplier):
    before, after = weights_before_and_after_a_step(
        {"embedding_type": name, "bins": 48}, weight_decay=0
    )
    steps = {key: np.abs(after[key] - before[key]).max() for key in before if "numer" in key}
    assert steps["numerical.weight"] == pytest.approx(0.01 * lr_multiplier, rel=1e-3)
    if name != "piecewise":
        assert steps["numerical.bias"] == pytest.approx(0.01, rel=1e-3)
        return
    # Its ramps are centred in training, so it is the curve's mean that takes the step.
    means = (47.5 - np.arange(48))[:, None] / 48
    moved = after["numerical.bias"] - before["numerical.bias"]
    moved += (means * after["numerical.weight"]).sum(axis=1)
    assert np.median(np.abs(moved[:2])) == pytest.approx(0.01, rel=0.02)


def test_weight_decay_shrinks_weights_and_spares_biases():
    start, plain = weights_before_and_after_a_step("linear", weight_decay=0)
    _, decayed = weights_before_and_after_a_step("linear", weight_decay=3)
    key = "numerical.weight"
    assert_same(plain[key] - decayed[key], 0.01 * 3 * start[key], 1e-6)
    assert_same(plain["numerical.bias"], decayed["numerical.bias"], 0)


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "n_epochs"), [(10, 120), (100_000, 14), (300_000, 8)])
def test_automatic_epochs(n_rows, n_epochs):
    x = np.random.default_rng(0).normal(size=(n_rows, 1))
    pipe = small(config="identity", backbone="linear", validation=None, batch_size=n_rows)
    assert len(pipe.set_params(max_epochs="auto").fit(x, x[:, 0]).history_) == n_epochs


@pytest.mark.parametrize(("n_rows", "size"), [(100, 16), (1600, 200), (10_000, 256), (64_000, 500)])
def test_automatic_batches(n_rows, size):
    x = np.random.default_rng(0).normal(size=(n_rows, 1))
    auto, fixed = (
        small(config="identity", max_epochs=1, validation=None, batch_size=rows).fit(x, x[:, 0])
        for rows in ("auto", size)
    )
    assert auto.history_ == fixed.history_


@given(st.integers(1, 5000), st.integers(1, 300))
def test_batches_cover_every_row_and_many_have_one_size(n_rows, size):
    batches = [range(n_rows)[rows] for rows in batch_slices(n_rows, size)]
    assert {row for batch in batches for row in batch} == set(range(n_rows))
    sizes = [len(batch) for batch in batches]
    assert max(sizes) <= size and sum(sizes) < n_rows + size
    assert set(sizes) == {size} if n_rows >= 32 * size else min(sizes) >= max(sizes) - len(sizes)


@pytest.mark.parametrize("name", TYPES)
def test_the_automatic_scaler(name):
    meant = "power" if name == "sinusoidal" else "robust"
    auto, named = (
        small(config=name, scaler=scaler, max_epochs=0).fit(X[NUMBERS]).to_tensors(X[NUMBERS])[0]
        for scaler in ("auto", meant)
    )
    torch.testing.assert_close(auto, named, equal_nan=True)


@pytest.mark.slow
def test_dropout_acts_in_training_alone():
    plain, dropped = (MLPBackbone(d_hidden=16, dropout=rate) for rate in (0, 0.9))
    pipe = small(backbone=dropped, output="row").fit(X, Y)
    assert_same(pipe.transform(X), pipe.transform(X), 0)
    calm, noisy = (
        small(backbone=b, max_epochs=20).fit(X, Y).history_[-1]["train_loss"]
        for b in (plain, dropped)
    )
    assert noisy > calm


@pytest.mark.parametrize("extrapolate", [False, True])
def test_the_outer_ramp_runs_on_or_stops(extrapolate):
    config = {"embedding_type": "piecewise", "version": "A", "bins": [[30, 40]]}
    pipe = small(config=config | {"extrapolate": extrapolate}).fit(X[["age"]], Y)
    low, high, far = pipe.transform(pd.DataFrame({"age": [30, 40, 60]}))
    assert_same(far, high + 2 * extrapolate * (high - low))


@pytest.mark.parametrize("trend_clip", [False, True])
def test_the_trend_runs_on_or_stops(trend_clip):
    when = X[["when"]]
    pipe = small(config=TemporalEmbeddings(None, trend_clip=trend_clip)).fit(when, Y)
    later = pd.Timestamp("2040-01-01")
    shown = when["when"].max() if trend_clip else later
    trend = pipe.transform(pd.DataFrame({"when": [later]}))[0, -1]
    assert trend == pytest.approx((shown - when["when"].mean()) / when["when"].std(), rel=1e-5)


@pytest.mark.parametrize(("n_rows", "patience"), [(100, 20), (5000, 8), (30_000, 4)])
def test_automatic_patience(n_rows, patience):
    x = np.random.default_rng(0).normal(size=(n_rows, 1))
    pipe = small(config="identity", max_epochs=0, validation=None).fit(x, x[:, 0])
    assert pipe.settings_["patience"] == patience


RISING = [9, 5, 6, 7, 8, 9, 10, *[11] * 20]


@pytest.mark.parametrize(
    ("losses", "params", "n_epochs"),
    [
        (RISING, {}, 7),
        ([9, 5, 6, 7, 6.5, *range(8, 30)], {}, 8),
        # It rises, but stays under where it has been.
        ([9, 5, 40, *range(6, 30)], {}, 22),
        # It reaches new heights, but never by three rises in a row.
        ([9, 5, *(n + step for n in range(6, 20) for step in (0.5, 0, 1))], {}, 22),
        ([9, 5, 6, 7, 8, 9, 4, *range(5, 30)], {}, 12),
        (RISING, {"patience": 8}, 10),
        (RISING, {"scoring": lambda *_: 0}, 22),
    ],
)
def test_a_steady_rise_after_the_best_epoch_ends_the_automatic_patience(
    losses, params, n_epochs, monkeypatch
):
    each = iter(losses)
    monkeypatch.setattr(Trainer, "validation_loss", lambda *_: next(each))
    model = small(max_epochs=25, n_folds=1, **params).fit(X[["age"]], Y)
    assert model.n_iter_ == n_epochs


def test_frequencies_step_at_four_times_the_learning_rate():
    before, after = weights_before_and_after_a_step("periodic", weight_decay=0)
    steps = np.abs(after["numerical.frequencies"] - before["numerical.frequencies"])
    assert steps.max() == pytest.approx(0.04, rel=1e-3)
