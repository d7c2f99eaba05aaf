"""Awkward training data, where the choice of validation rows decides the result."""

from dataclasses import replace
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from skembed import TabEmbedClassifier, TabEmbedRegressor
from skembed._data.chunks import Chunk
from skembed._data.holdout import Holdout
from skembed._data.partitions import Partitions
from skembed._learner.plan import validation_size
from skembed._table import read_table


def holdout(seed, labels=None):
    return Holdout("auto", partial(validation_size, "auto", 0.1), seed, lambda chunk: labels)


@pytest.mark.parametrize("seed", range(3))
def test_one_positive_in_200_beats_the_base_rate(seed):
    x = np.random.default_rng(seed).normal(size=(22_000, 3))
    y = x[:, 0] + 0.5 * np.random.default_rng(9).normal(size=len(x)) > 2.88
    model = small(TabEmbedClassifier, max_epochs=10, random_state=seed).fit(x[:2000], y[:2000])
    base = log_loss(y[2000:], np.full(20_000, y.mean()))
    assert log_loss(y[2000:], model.predict_proba(x[2000:])) < 0.8 * base


@given(st.integers(2, 30), st.integers(0, 999))
def test_a_rare_class_is_on_both_sides(n_rare, seed):
    y = np.arange(1000) < n_rare
    [held], _ = holdout(seed, y).held(Chunk.of(read_table(np.arange(1000.0)[:, None]), y))
    assert 1 <= y[held].sum() <= np.ceil(n_rare / 10)


@pytest.mark.slow
@given(st.lists(st.booleans(), min_size=60, max_size=60).filter(lambda kept: sum(kept) > 2))
def test_rows_without_weight_are_as_if_absent(kept):
    x, kept = np.random.default_rng(0).normal(size=(60, 2)), np.array(kept)
    model = small(TabEmbedRegressor, max_epochs=1)
    weighted = model.fit(x, np.where(kept, x[:, 0], -99_999), kept).predict(x)
    assert_same(weighted, model.fit(x[kept], x[kept, 0]).predict(x))


@given(st.integers(2, 6), st.integers(0, 999))
def test_copies_do_not_validate_each_other(n_copies, seed):
    rng = np.random.default_rng(seed)
    rows = rng.permutation(100 * n_copies) % 100
    x = rng.normal(size=(100, 3))[rows]
    [held], _ = holdout(seed).held(Chunk.of(read_table(x[:, :2]), x[:, 2]))
    assert held.any() and not set(rows[held]) & set(rows[~held])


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


def test_on_dask_a_rows_side_does_not_depend_on_its_position():
    frame = dd.from_pandas(pd.DataFrame({"id": np.arange(2000.0)}), npartitions=4)
    shuffled = frame.map_partitions(lambda part: part.sample(frac=1))
    [split] = Partitions.of(shuffled, None).split(holdout(0)).splits
    training, held = (
        set(np.concatenate(side.gather(lambda c: c.table.numbers()[:, 0]))) for side in split
    )
    assert not training & held and len(training | held) == 2000 and 150 < len(held) < 250


@pytest.mark.parametrize("seed", range(3))
def test_held_time_blocks_are_spread_along_the_time(seed):
    days = np.random.default_rng(0).permutation(1000) // 5
    chunk = Chunk.of(read_table(days[:, None]), None)
    [held], _ = replace(holdout(seed), time_blocks=lambda c: days).held(chunk)
    assert (np.unique(days[held]) // 10).tolist() == list(range(20))
