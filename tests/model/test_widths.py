"""What is trained is what is shown."""

import numpy as np
import pytest
from helpers import NUMBERS, TYPES, assert_same, mixed_table, small

from skembed import MLPBackbone, TabEmbedRegressor
from skembed._estimator import fitted_state
from skembed.config._configs import NUMERICAL_TYPES

X, Y = mixed_table()


def widths(model):
    return [own.stop - own.start for own in model.describe_columns()["output_slice"]]


@pytest.mark.parametrize("y", [Y, None], ids=["with y", "without y"])
def test_by_default_every_column_gets_eight_coordinates(y):
    pipe = small().fit(X, y)
    assert widths(pipe) == [8] * 6 and pipe.get_feature_names_out()[-1] == "when_trend"
    assert_same(pipe.transform_tokens(X).reshape(120, 48), pipe.transform(X), 0)
    assert pipe.set_params(output="row").transform(X).shape == (120, 128)


@pytest.mark.parametrize("name", TYPES)
def test_a_name_a_dict_and_a_config_are_the_same_model(name):
    first, *others = (
        small(TabEmbedRegressor, config, max_epochs=1).fit(X[NUMBERS], Y).predict(X[NUMBERS])
        for config in (name, {"embedding_type": name}, NUMERICAL_TYPES[name]())
    )
    assert_same(others, [first, first], 0)


@pytest.mark.parametrize("n_folds", [1, 5])
def test_mlp_is_the_default_mlp_backbone(n_folds):
    first, *others = (
        small(TabEmbedRegressor, n_folds=n_folds).set_params(**params).fit(X, Y).predict(X)
        for params in ({}, {"backbone": MLPBackbone()}, {"backbone__d_hidden": 128})
    )
    assert_same(others, [first, first], 0)


@pytest.mark.parametrize("n_folds", [1, 3])
@pytest.mark.parametrize("name", ["piecewise", "periodic"])
@pytest.mark.parametrize(("d", "d_hidden"), [(1, 1), (3, 5), (20, 300)])
def test_a_width_that_is_set_is_exact_and_no_coordinate_is_a_copy(d, d_hidden, name, n_folds):
    config = {"embedding_type": name, "d_embedding": d, "activation": "identity"}
    pipe = small(config=config, backbone=MLPBackbone(d_hidden=d_hidden), n_folds=n_folds)
    columns = pipe.fit_transform(table := X[[*NUMBERS, "city"]], Y)
    rows, spec = pipe.set_params(output="row").transform(table), fitted_state(pipe).spec
    assert (spec.categories.d_embedding, spec.backbone.d_hidden) == (d, d_hidden)
    assert columns.shape[1] == 4 * d and rows.shape[1] == d_hidden
    for vectors in (columns, rows):
        # A single network may have units that never fire.
        live = vectors[:, np.ptp(vectors, axis=0) > 0] if n_folds == 1 else vectors
        assert np.unique(live, axis=1).shape == live.shape


def test_a_predictor_shows_the_vectors_that_it_trained():
    model = small(TabEmbedRegressor).fit(X, Y)
    trained = fitted_state(model).folds[0].weights["embedding.categorical.weight"]
    shown = model.category_embeddings("city").to_numpy()
    assert shown.shape == (4, 8) and widths(model) == [8] * 6
    assert all((row == trained).all(axis=1).any() for row in shown)


def test_without_a_hidden_layer_the_row_is_the_columns():
    pipe = small(backbone="linear").fit(X, Y)
    columns = pipe.transform(X)
    assert_same(pipe.set_params(output="row").transform(X), columns, 0)
    assert pipe.get_feature_names_out()[-1] == "row47"
