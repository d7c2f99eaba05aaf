"""``settings_`` says what each "auto" became."""

import numpy as np
import pytest
from helpers import NUMBERS, mixed_table, small
from sklearn.model_selection import KFold
from stored_models import monthly_panel

from skembed import (
    EmbeddingLayer,
    MLPBackbone,
    PiecewiseLinearEmbeddings,
    TabEmbedRegressor,
    TemporalEmbeddings,
)

X, Y = mixed_table(200)


def test_a_panel():
    settings = small(TabEmbedRegressor, batch_size=7).fit(*monthly_panel()).settings_
    assert set(settings.pop("blend")) == {"network", "linear"}
    assert settings == {
        "embedding_config": EmbeddingLayer(
            PiecewiseLinearEmbeddings(8, bins=48), TemporalEmbeddings(None, d_embedding=7)
        ),
        "backbone": MLPBackbone(),
        "n_folds": 5,
        "validation": "random",
        "batch_size": 7,
        "max_epochs": 2,
        "patience": 20,
        "scaler": None,
        "series": ["city"],
        "text": None,
        "places": None,
        "unused": None,
        "link": "identity",
    }


@pytest.mark.parametrize(
    ("params", "arguments", "expected"),
    [
        ({}, {}, "random"),
        ({}, {"groups": np.arange(200) % 9}, "groups"),
        ({}, {"X_val": X[NUMBERS], "y_val": Y}, "X_val"),
        ({"validation": "last"}, {}, "last"),
        ({"validation": KFold()}, {}, "splitter"),
        ({"validation": None}, {}, None),
    ],
)
def test_how_the_validation_rows_were_chosen(params, arguments, expected):
    settings = small(**params).fit(X[NUMBERS], Y, **arguments).settings_
    assert settings["validation"] == expected and settings["series"] is None
    assert settings["n_folds"] == 5 and settings["blend"]


def test_the_blend_leans_on_the_linear_model_where_the_table_is_linear():
    x = np.random.default_rng(0).normal(size=(300, 5))
    blend = small(TabEmbedRegressor).fit(x, x.sum(axis=1)).settings_["blend"]
    assert blend["linear"] > 0.9 > 0.1 > blend["network"]
