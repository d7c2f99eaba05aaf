"""Which rows share a fold."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from skembed import TabEmbedClassifier, TabEmbedRegressor
from skembed._data.chunks import NO_FOLD
from skembed._data.partitions import Partitions


def assigned(X, y, learner=TabEmbedRegressor, sample_weight=None, groups=None, **params):
    """The rows of a fit, with their folds."""
    model = small(learner, max_epochs=0, backbone="linear", **params)
    return model._fit(X, y, sample_weight, groups).plan.folds.rows.chunk


def dealt_on_dask(table):
    """A frame of each row's ``y`` and fold."""
    model = small(TabEmbedRegressor, max_epochs=0, backbone="linear")
    fit = model._fit_dataset(lambda _: Partitions.of(table.drop(columns="y"), table["y"]))
    chunks = fit.plan.folds.rows.sampled().chunks
    return pd.concat(pd.DataFrame({"y": c.target.values, "fold": c.folds}) for c in chunks)


def numbers(n_rows, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, 3))


@given(st.lists(st.integers(5, 40), min_size=2, max_size=4), st.integers(2, 5), st.integers(0, 99))
def test_each_fold_gets_its_share_of_each_class(counts, n_folds, seed):
    y = np.repeat(np.arange(len(counts)), counts)
    folds = assigned(
        numbers(len(y)), y, TabEmbedClassifier, n_folds=n_folds, random_state=seed
    ).folds
    assert set(folds) == set(range(n_folds))
    for k in range(n_folds):
        assert np.abs(np.bincount(y[folds == k]) - np.array(counts) / n_folds).max() <= 1


@given(st.integers(2, 30), st.integers(0, 999))
def test_a_single_network_has_a_rare_class_on_both_sides(n_rare, seed):
    y = np.arange(1000) < n_rare
    folds = assigned(numbers(1000), y, TabEmbedClassifier, n_folds=1, random_state=seed).folds
    assert 1 <= y[folds == 0].sum() <= np.ceil(n_rare / 10)
    assert (folds == NO_FOLD).sum() == pytest.approx(900, abs=2)


@given(st.integers(2, 6), st.integers(0, 999), st.booleans())
def test_copies_stay_together(n_copies, seed, has_classes):
    rows, x = np.random.default_rng(seed).permutation(100 * n_copies) % 100, numbers(100, seed)
    y, learner = (x[:, 2] > 0, TabEmbedClassifier) if has_classes else (x[:, 2], TabEmbedRegressor)
    folds = assigned(x[rows, :2], y[rows], learner).folds
    assert (pd.Series(folds).groupby(rows).nunique() == 1).all() and len(set(folds)) == 5


def test_equal_rows_of_mixed_classes_are_spread_while_copies_stay_together():
    x, y = np.hstack([numbers(3000), numbers(3000, 2)]), np.random.default_rng(1).random(3000) < 0.5
    x[:180] = -9
    x[200:400], y[200:400] = x[400:600], y[400:600]
    folds = assigned(x, y, TabEmbedClassifier).folds
    assert pd.crosstab(folds[:180], y[:180]).to_numpy().min() >= 8
    assert (folds[200:400] == folds[400:600]).all()


@pytest.mark.slow
def test_rows_of_missing_codes_do_not_spoil_the_fit():
    rng = np.random.default_rng(0)
    x, is_coded = rng.normal(size=(9000, 5)), rng.random(9000) < 0.06
    y = rng.logistic(size=9000) < 2.5 * x[:, 0] * x[:, 1] * ~is_coded
    x[is_coded] = -9
    model = TabEmbedClassifier(random_state=0)
    found, apart = (
        log_loss(y[3000:], model.fit(x[:3000], y[:3000], groups=groups).predict_proba(x[3000:]))
        for groups in (None, np.arange(3000))
    )
    assert found < 1.01 * apart


def clicks(sizes, n_clicks=200_000):
    """A row for each combination of categories and outcome: X, y, its count, its true chance."""
    rng = np.random.default_rng(0)
    codes = {f"c{j}": rng.integers(size, size=n_clicks) for j, size in enumerate(sizes)}
    logits = sum(rng.normal(0, 0.7, c.max() + 1)[c] for c in codes.values()) - 1
    table = pd.DataFrame(codes).astype("category").assign(chance=1 / (1 + np.exp(-logits)))
    table["y"] = rng.random(n_clicks) < table["chance"]
    table = table.groupby(list(table), observed=True).size().reset_index(name="count")
    return table[list(codes)], table["y"], table["count"], table["chance"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Column .c0. is unique or rare")
@pytest.mark.parametrize("sizes", [(10, 8, 6), (20,)])
def test_counts_of_clicks_give_their_probabilities(sizes):
    X, y, counts, chances = clicks(sizes)
    found = TabEmbedClassifier(random_state=0).fit(X, y, counts).predict_proba(X)[:, 1]
    assert np.average(abs(found - chances), weights=counts) < 0.015


def test_the_outcomes_of_rarely_seen_cells_stay_together():
    X, y, counts, _ = clicks((12, 12, 12), 5000)
    rows = assigned(X, y, TabEmbedClassifier, counts)
    assert len(rows.folds) == len(X)
    assert (X.assign(f=rows.folds).groupby(list(X), observed=True)["f"].nunique() == 1).all()


def test_large_counts_are_shared_out_and_none_is_lost():
    X, y, counts, _ = clicks((4, 5))
    rows = assigned(X, y, TabEmbedClassifier, counts, class_weight={True: 3})
    assert np.bincount(rows.positions, rows.sample_weight).tolist() == counts.tolist()
    assert np.bincount(rows.positions, rows.weights) == pytest.approx(counts * (1 + 2 * y))
    assert np.bincount(rows.folds, rows.sample_weight) == pytest.approx([40_000] * 5, rel=0.02)


def test_ids_with_weights_are_not_taken_for_an_aggregated_table():
    rng = np.random.default_rng(0)
    ids = pd.DataFrame({"id": pd.Categorical(np.arange(600) % 30)})
    folds = assigned(ids, rng.random(600) < 0.5, TabEmbedClassifier, rng.integers(1, 9, 600)).folds
    assert len(folds) == 600 and pd.Series(folds).groupby(np.arange(600) % 30).nunique().min() > 2


def test_a_rows_fold_follows_from_its_cells():
    x = numbers(2000)
    folds = assigned(x[:, :2], x[:, 2]).folds
    # Other order, other targets, and a tenth of the rows gone. Only a few near a border move.
    kept = np.random.default_rng(1).permutation(2000)[:1800]
    assert np.mean(assigned(x[kept, :2], -x[kept, 2]).folds == folds[kept]) > 0.97
    assert np.mean(assigned(x[:, :2], x[:, 2], random_state=1).folds == folds) < 0.3


def test_on_dask_a_rows_fold_does_not_depend_on_its_partition():
    table = pd.DataFrame(numbers(1000), columns=["a", "b", "y"])
    copied = pd.concat([table, table.sample(frac=1, random_state=0)], ignore_index=True)
    found = dealt_on_dask(dd.from_pandas(copied, npartitions=4))
    assert len(found) == 2000 and (found.groupby("y")["fold"].nunique() == 1).all()
    assert found["fold"].value_counts().between(300, 500).tolist() == [True] * 5


@pytest.mark.parametrize("seed", range(3))
def test_held_blocks_of_time_are_spread_along_it(seed):
    days = np.arange(2000) // 5
    when = pd.Timestamp("2024") + pd.to_timedelta(days * 24 + np.arange(2000) % 5, "h")
    folds = assigned(pd.DataFrame({"t": when}), days * 1.0, random_state=seed).folds
    by_day = pd.Series(folds).groupby(days).agg(["first", "nunique"])
    whole = min(by_day[::2], by_day[1::2], key=lambda some: some["nunique"].max())
    assert (whole["nunique"] == 1).all()
    assert (whole["first"].groupby(np.arange(200) // 10).nunique() == 5).all()
