"""A sample without ties takes a shorter path, which gives what the general one does."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from skembed._utils.summaries import draw_sample, quantiles, thin


@given(st.integers(1, 700), st.integers(4, 300))
def test_a_sample_without_ties(n_values, size):
    column, levels = np.random.default_rng(size).normal(size=n_values), np.linspace(0, 1, 9)
    sample = draw_sample(column, None, 0)
    found = quantiles(sample["values"], sample["weights"], levels)
    np.testing.assert_allclose(found, np.quantile(column, levels))
    np.testing.assert_equal(thin(sample, size), thin(sample | {"weights": np.ones(n_values)}, size))
