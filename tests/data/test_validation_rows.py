"""Awkward training data, where the choice of validation rows decides the result."""

import numpy as np
import pytest
from helpers import assert_same, small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from skembed import TabEmbedClassifier, TabEmbedRegressor


@pytest.mark.parametrize("seed", range(3))
def test_one_positive_in_200_beats_the_base_rate(seed):
    x = np.random.default_rng(seed).normal(size=(22_000, 3))
    y = x[:, 0] + 0.5 * np.random.default_rng(9).normal(size=len(x)) > 2.88
    model = small(TabEmbedClassifier, max_epochs=10, random_state=seed).fit(x[:2000], y[:2000])
    base = log_loss(y[2000:], np.full(20_000, y.mean()))
    assert log_loss(y[2000:], model.predict_proba(x[2000:])) < 0.8 * base


@pytest.mark.slow
@given(st.lists(st.booleans(), min_size=60, max_size=60).filter(lambda kept: sum(kept) > 2))
def test_rows_without_weight_are_as_if_absent(kept):
    x, kept = np.random.default_rng(0).normal(size=(60, 2)), np.array(kept)
    model = small(TabEmbedRegressor, max_epochs=1)
    weighted = model.fit(x, np.where(kept, x[:, 0], -99_999), kept).predict(x)
    assert_same(weighted, model.fit(x[kept], x[kept, 0]).predict(x))


def test_copied_rows_fit_about_as_well():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3400, 4))
    y = np.sin(2 * x[:, 0]) + rng.normal(size=3400)
    plain, copied = (
        small(TabEmbedRegressor, max_epochs=20).fit(x[rows], y[rows]).score(x[400:], y[400:])
        for rows in (np.arange(400), np.arange(2000) % 400)
    )
    assert copied > plain - 0.05 > 0.1


@pytest.mark.parametrize("seed", range(2))
def test_forty_rows_of_noise_teach_nothing(seed):
    x = np.random.default_rng(seed).normal(size=(2040, 6))
    model = TabEmbedRegressor(max_epochs=20, random_state=seed).fit(x[:40, 1:], x[:40, 0])
    assert model.score(x[40:, 1:], x[40:, 0]) > -0.15
