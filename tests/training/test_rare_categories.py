"""The penalty on the vectors of categories and tags."""

import numpy as np
import pandas as pd
import pytest
from helpers import small

from skembed import TabEmbedClassifier, TabEmbedRegressor
from skembed._training.optimiser import Optimiser
from skembed._training.trainer import Trainer

RNG = np.random.default_rng(0)
CODES = np.char.add("c", RNG.integers(300, size=(2000, 2)).astype(str))
X = pd.DataFrame(RNG.normal(size=(2000, 2)), columns=["a", "b"])
Y = X["a"] + RNG.normal(size=2000)


@pytest.mark.parametrize("cells", [CODES[:, 0], CODES.tolist()])
def test_the_penalty_holds_back_the_memorising_of_noise(cells, monkeypatch):
    def last_loss(**params):
        model = TabEmbedRegressor(max_epochs=12, patience=12, random_state=0, **params)
        return model.fit(X.assign(code=cells), Y).history_[-1]["validation_loss"]

    # By default the column is left out, so the penalty shows only where all columns are read.
    penalised = max(last_loss(), last_loss(feature_selection=None))
    monkeypatch.setattr(Trainer, "_penalties", lambda *_: None)
    assert penalised < 0.96 * last_loss(feature_selection=None)


@pytest.mark.parametrize("is_regression", [True, False])
def test_the_penalty_is_a_prior_of_precision_ten_in_the_units_of_the_loss(
    is_regression, monkeypatch
):
    seen, step = [], Optimiser.step
    monkeypatch.setattr(Optimiser, "step", lambda *own: (seen.append(own[2]), step(*own)))
    learner, y = (TabEmbedRegressor, Y) if is_regression else (TabEmbedClassifier, Y > 0)
    model = small(learner, max_epochs=20, batch_size=2000, n_folds=3, patience=20).fit(X, y)
    # A normal likelihood is the squared error over twice its mean.
    unit = 2 * model.history_[-1]["train_loss"] if is_regression else 1
    assert seen[-1].mean() == pytest.approx(10 / 2000 * unit, rel=0.01)
    assert len(seen[-1].unique()) == (3 if is_regression else 1)
