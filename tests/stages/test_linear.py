"""The linear solver, against scikit-learn's."""

import numpy as np
import pytest
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from skembed._data.encoded import Encoded
from skembed._data.target import ClassCodes, StandardScores
from skembed._stages.linear import loss_on, penalised_fits, with_intercept
from skembed._tasks.classification import LogLoss
from skembed._tasks.regression import Poisson, SquaredError

UNIT = StandardScores(np.zeros(1), np.ones(1))


def fits(task, tables, penalty):
    """The outputs of one model for each (x, target, weights), all fitted together."""
    designs = [with_intercept(x.astype(np.float32)) for x, _, _ in tables]
    loss = loss_on(task.member_loss, [Encoded({"x": x}, y, w) for x, y, w in tables])
    offset = np.zeros((sum(len(x) for x, _, _ in tables), task.n_outputs))
    [found] = penalised_fits(designs, loss, offset, [penalty])
    return [design.times(own) for design, own in zip(designs, found, strict=True)]


@pytest.mark.parametrize("family", ["normal", "poisson", "binomial"])
@given(seed=st.integers(0, 99))
def test_each_fold_gets_the_model_that_scikit_learn_would_fit(family, seed):
    rng, tables, expected = np.random.default_rng(seed), [], []
    for n_rows, slopes in ((200, [1, -0.5]), (150, [0.2, 0.4, -1])):
        x, weights = rng.uniform(-1, 1, (n_rows, len(slopes))), rng.uniform(0.5, 2, n_rows)
        if family == "normal":
            y, peer = x @ slopes + rng.normal(size=n_rows), Ridge(alpha=4)
        elif family == "poisson":
            y, peer = rng.poisson(np.exp(x @ slopes)), PoissonRegressor(alpha=4 / weights.sum())
        else:
            y, peer = 1 * (x @ slopes > rng.logistic(size=n_rows)), LogisticRegression(C=1 / 4)
        peer.fit(x, y, sample_weight=weights)
        expected.append(x @ peer.coef_.ravel() + peer.intercept_)
        tables.append((x, y if family == "binomial" else y[:, None] * 1.0, weights))
    tasks = {"normal": SquaredError(UNIT), "poisson": Poisson(UNIT)}
    found = fits(tasks.get(family, LogLoss(ClassCodes(np.arange(2)))), tables, 4)
    for outputs, wanted in zip(found, expected, strict=True):
        assert_same(np.diff(outputs, prepend=0)[:, -1], wanted, 0.01)


def test_it_converges_on_collinear_columns_under_a_low_penalty():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 60)).cumsum(axis=1).cumsum(axis=1)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = 100 * np.diff(x[:, 30:33], 2) + rng.normal(0, 0.1, (300, 1))
    [found] = fits(SquaredError(UNIT), [(x, y, np.ones(300))], 1e-4)
    assert_same(found.ravel(), Ridge(alpha=1e-4).fit(x, y).predict(x).ravel(), 0.01)
