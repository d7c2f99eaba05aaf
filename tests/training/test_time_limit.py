"""``time_limit``, on a clock that only training steps move."""

import time

import pytest
from helpers import assert_same, mixed_table, small
from sklearn.exceptions import ConvergenceWarning

from skembed import TabEmbedPipeline, TabEmbedRegressor
from skembed._stages import linear, relevance
from skembed._training.trainer import Trainer

X, Y = mixed_table(400)
X = X.drop(columns="when")
ENDLESS = {"max_epochs": 1000, "patience": 1000, "batch_size": 10}


@pytest.fixture
def steps(monkeypatch):
    """Each step adds an entry, and takes one second."""
    taken, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *args: taken.append(1) or step(*args))
    monkeypatch.setattr(time, "monotonic", lambda: 1000.0 + len(taken))
    return taken


@pytest.mark.parametrize(
    ("learner", "params"), [(TabEmbedPipeline, {}), (TabEmbedRegressor, {"n_folds": 5})]
)
def test_a_fit_stops_within_an_epoch_and_leaves_time_to_finish(learner, params, steps):
    model = small(learner, time_limit=110, **ENDLESS, **params).fit(X, Y)
    assert 100 <= len(steps) < 110 and model.n_iter_ in (3, 4)
    assert model.history_[-1]["validation_loss"] < 0.8


def test_fifty_steps_are_always_taken_with_a_warning(steps):
    with pytest.warns(ConvergenceWarning, match="time_limit left time for only 50 training steps"):
        small(TabEmbedRegressor, time_limit=5, **ENDLESS).fit(X, Y)
    assert len(steps) == 50


def test_a_fit_of_fewer_steps_that_ends_late_warns_too(steps):
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        small(TabEmbedRegressor, time_limit=5, max_epochs=1, batch_size=20).fit(X, Y)


def test_a_limit_that_is_not_reached_changes_nothing(steps):
    limited, free = (small(TabEmbedRegressor, time_limit=t).fit(X, Y) for t in (1e4, None))
    assert_same(limited.predict(X), free.predict(X), 0)


def test_the_linear_models_are_left_out_if_they_would_take_the_time(monkeypatch):
    now, build = [1000.0], linear._InputDesign.__init__
    monkeypatch.setattr(time, "monotonic", lambda: now[-1])
    monkeypatch.setattr(
        linear._InputDesign, "__init__", lambda *args: now.append(now[-1] + 10) or build(*args)
    )
    blends = [
        small(TabEmbedRegressor, n_folds=3, time_limit=t).fit(X, Y).settings_["blend"]
        for t in (200, 100)
    ]
    # With enough time, each fold has one design of the scaled columns and one of all alike.
    assert blends[0] and blends[1] is None and len(now) == 1 + 6 + 3


@pytest.mark.parametrize(("limit", "n_judged"), [(220, 5), (180, 1)])
def test_the_columns_are_judged_in_all_folds_or_given_up_after_one(limit, n_judged, monkeypatch):
    # Five folds take 50 seconds, and may have a quarter of the limit.
    now, judge = [1000.0], relevance._judge
    monkeypatch.setattr(time, "monotonic", lambda: now[-1])
    monkeypatch.setattr(relevance, "_judge", lambda *args: now.append(now[-1] + 10) or judge(*args))
    small(TabEmbedRegressor, n_folds=5, time_limit=limit).fit(X, Y)
    assert len(now) == 1 + n_judged
