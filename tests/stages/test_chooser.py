"""Held-out rows choose by one rule, which respects groups."""

import numpy as np
import pandas as pd
import pytest
from helpers import sentences, small
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from skembed import TabEmbedRegressor
from skembed._estimator import fitted_state
from skembed._stages.chooser import MARGINS, choose


@given(st.integers(0, 999), st.integers(3, 40), st.floats(-0.3, 1))
def test_it_is_a_paired_t_test(seed, n_rows, gain):
    plain, other = np.random.default_rng(seed).normal(5, 1, (2, n_rows)) - [[0], [gain]]
    is_clear = stats.ttest_rel(plain, other).statistic > MARGINS["link"].standard_errors
    assert choose("link", [plain, other], np.arange(n_rows)) == is_clear


@given(st.integers(0, 999), st.floats(0, 1))
def test_copies_in_one_cluster_count_once(seed, gain):
    losses = np.random.default_rng(seed).normal(5, 1, (2, 20)) - [[0], [gain]]
    rows = np.arange(20).repeat(50)
    assert choose("link", losses[:, rows], rows) == choose("link", losses, np.arange(20))


def test_the_simplest_that_is_not_clearly_beaten_wins():
    noise, rows = np.resize([1, -1], 100), np.arange(100)
    assert choose("level", [noise * 0 + 9, noise + 5.05, noise * 0 + 5], rows) == 1
    assert choose("level", [noise * 0 + 5.009, noise * 0 + 5], rows) == 0
    assert choose("level", [noise * 0 + 5.011, noise * 0 + 5], rows) == 1
    assert choose("level", [noise * 0 + 9, noise * 0 + 5], 0 * rows) == 0


def by_group(X, groups, **params):
    """Fits without and with the groups, where all that the target holds is each group's own."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=groups.max() + 1)[groups] + rng.normal(0, 0.1, len(groups))
    fits = (small(TabEmbedRegressor, max_epochs=1, **params) for _ in range(2))
    return [model.fit(X, y, groups=own) for model, own in zip(fits, (None, groups), strict=True)]


@pytest.mark.parametrize("n_folds", [1, 5])
def test_words_that_only_name_a_group_are_not_used(n_folds):
    groups = np.arange(600) // 6
    names = pd.Series(groups).map("author{:03d}".format)
    X = sentences(600, lengths=(2, 2))[0].add(" " + names, axis=0)
    plain, grouped = by_group(X, groups, n_folds=n_folds, text=["note"])
    assert plain.settings_["text"] == ["note"] and grouped.settings_["text"] is None


@pytest.mark.parametrize("n_folds", [1, 5])
def test_days_that_are_groups_get_no_vectors_and_no_level(n_folds):
    days = np.arange(800) // 20
    X = pd.DataFrame({"day": pd.Timestamp("2021") + pd.to_timedelta(days, "D")})
    plain, grouped = (fitted_state(m).spec for m in by_group(X, days, n_folds=n_folds))
    assert plain.times.shared_times and not grouped.times.shared_times
    assert grouped.level is None


@pytest.mark.filterwarnings("ignore:The target")
def test_every_stage_counts_a_group_once(monkeypatch):
    found = {}

    def record(what, losses, clusters):
        found[what] = len(set(clusters))
        return int(what == "relevance")

    stages = "link_and_scaler", "scores", "levels", "shared_times", "relevance", "linear", "totals"
    for stage in stages:
        monkeypatch.setattr(f"skembed._stages.{stage}.choose", record)
    for module in ("refit", "rehearsal"):
        monkeypatch.setattr(f"skembed._refit.{module}.choose", record)
    rng, (X, _) = np.random.default_rng(0), sentences(600)
    X["x"], X["day"] = rng.lognormal(5, 2, 600), pd.to_datetime(np.arange(600) // 20, unit="D")
    X["lat"], X["lon"] = rng.uniform(size=(2, 600))
    y, groups = rng.lognormal(size=600), np.arange(600) % 15
    # An outlier brings in the total's slope, and rules out the link.
    for target in (y, np.r_[1e6, y[1:]]):
        model = small(TabEmbedRegressor, max_epochs=1).fit(X, target, groups=groups)
    small(max_epochs=1, pretrained=model).fit(X, target, groups=groups)
    assert found == dict.fromkeys(MARGINS, 15)
