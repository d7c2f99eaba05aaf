"""Small cases whose answers were worked out apart from the code."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, small

from skembed import FeatureVocabulary, PiecewiseBinner, PowerZScore, TemporalFeaturizer

TEXT = (
    "Occupation\tAge\tCity\tIncome\n"
    "Engineer\t30\t[UNK]\t500,000\n"
    "Doctor\t[UNK]\tSan Francisco\t1,000,000\n"
    "[UNK]\t35\tLos Angeles\t200,000\n"
    "Artist\t35\tLos Angeles\t[UNK]\n"
)
PEOPLE = {
    "Occupation": ["Engineer", "Doctor", None, "Artist"],
    "Age": [30, None, 35, 35],
    "City": [None, "San Francisco", "Los Angeles", "Los Angeles"],
    "Income": [500_000, 1_000_000, 200_000, None],
}
TOKENS = [[4, 7, 2, 10], [5, 1, 8, 10], [0, 7, 9, 10], [6, 7, 9, 3]]
VALUES = [[1, -1.1547, 1, -0.1650], [1, 1, 1, 1.0722], [1, 0.5774, 1, -0.9073], [1, 0.5774, 1, 1]]
LINE = np.linspace(-2, 2, 400)[:, None]
WAVES = {"periods": (2, 4), "order": (2, 1), "d_embedding": 4}


def check_people(X, **params):
    assert FeatureVocabulary(**params).fit_transform(X).tolist() == TOKENS
    scaler = PowerZScore(apply_power_transform=False, fill_value=1.0, categorical=[0, 2], **params)
    assert_same(scaler.fit_transform(X), VALUES, 1e-4)


def test_people(make_frame):
    check_people(make_frame(PEOPLE))


def test_people_as_rows_with_a_marker():
    rows = [
        ["[UNK]" if v is None else v for v in row] for row in zip(*PEOPLE.values(), strict=True)
    ]
    check_people(rows, missing_values=["[UNK]"])


def test_people_from_text():
    check_people(pd.read_csv(io.StringIO(TEXT), sep="\t", thousands=",", na_values="[UNK]"))


def test_people_from_text_with_a_marker():
    check_people(pd.read_csv(io.StringIO(TEXT), sep="\t"), missing_values=["[UNK]"])


def test_people_read_plainly_warn():
    with pytest.warns(UserWarning) as caught:
        FeatureVocabulary().fit(pd.read_csv(io.StringIO(TEXT), sep="\t"))
    age, income = (str(warning.message) for warning in caught)
    assert "'Age'" in age and "missing_values" in age
    assert "'Income'" in income and "missing_values" in income


def test_four_bins():
    binner = PiecewiseBinner(4).fit(LINE)
    assert_same(binner.bin_edges_[0], [-2, -1, 0, 1, 2], 1e-12)
    assert_same(binner.transform([[0.5]]), [[1, 1, 0.5, 0]])


def test_trend_and_six_basis_functions():
    features = TemporalFeaturizer(periods=(2, 4), order=(2, 1)).fit(LINE).transform([[0.5]])
    angles = 2 * np.pi * 0.5 * np.array([1 / 2, 2 / 2, 1 / 4])
    assert_same(features, [[*np.sin(angles), *np.cos(angles), 0.4313913]], 1e-6)


def test_identity_without_a_scaler():
    assert small(config="identity", scaler=None).fit(LINE, LINE[:, 0]).transform([[0.5]]) == 0.5


def test_temporal_width():
    pipe = small(config={"temporal": {"index": 0, **WAVES}}).fit(LINE)
    assert pipe.transform([[0.5]]).shape == (1, 5)
    # The three networks' weights lie side by side.
    assert pipe.module_.temporal[0].weight.shape == (6, 3 * 4)
    assert pipe.set_params(n_folds=1).fit(LINE).module_.temporal[0].weight.shape == (6, 4)


def test_linear_and_time_end_with_the_trend():
    config = {"embedding_type": "linear", "d_embedding": 4, "temporal": {"index": 0, **WAVES}}
    embedded = small(config=config).fit(np.hstack([LINE, LINE]), LINE[:, 0]).transform([[0.5, 1]])
    assert embedded.shape == (1, 9)
    assert embedded[0, -1] == pytest.approx(0.4313913)


def test_untrained_piecewise_b_is_a_straight_line():
    embedded = small(config="piecewise", scaler=None, max_epochs=0).fit_transform(LINE, LINE[:, 0])
    assert_same(embedded, np.linspace(embedded[0], embedded[-1], 400))
    assert np.ptp(embedded, axis=0).min() > 0
