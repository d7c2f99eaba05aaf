"""A predictor's default network is narrow inside, and every public width stays."""

import pickle

import numpy as np
import pytest
from helpers import TYPES, assert_same, mixed_table

from skembed import MLPBackbone, PiecewiseLinearEmbeddings, TabEmbedPipeline, TabEmbedRegressor
from skembed._ensemble.fold import BoundFolds
from skembed._estimator import fitted_state
from skembed._network.encoder import encode_table
from skembed._utils.ops import NUMPY

X, Y = mixed_table()


def regressor(**params):
    return TabEmbedRegressor(max_epochs=1, n_folds=2, random_state=0).set_params(**params).fit(X, Y)


def inside(model):
    """The widths of a category's vector and of the hidden layers, and the number of members."""
    spec = fitted_state(model).spec
    return spec.categories.d_embedding, spec.backbone.d_hidden, spec.backbone.n_members


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, (8, 128, 1)),
        ({"n_folds": 1}, (8, 128, 4)),
        ({"backbone__dropout": 0.2, "embedding_config__bins": 8}, (8, 128, 1)),
        ({"backbone__d_hidden": 256}, (8, 256, 1)),
        ({"backbone__n_members": 3}, (8, 128, 3)),
        ({"embedding_config__d_embedding": 16}, (16, 128, 1)),
        (
            {"backbone": MLPBackbone(), "embedding_config": PiecewiseLinearEmbeddings()},
            (16, 256, 4),
        ),
    ],
)
def test_only_a_width_that_the_user_leaves_open_is_narrowed(params, expected):
    assert inside(regressor(**params)) == expected


def test_a_nested_parameter_at_its_default_changes_nothing():
    assert_same(regressor(backbone__dropout=0.1).predict(X), regressor().predict(X), 0)


@pytest.mark.slow
@pytest.mark.parametrize("config", [*TYPES, {"by_column": {"age": "periodic"}}])
def test_public_widths_are_those_of_a_pipeline(config):
    model = pickle.loads(pickle.dumps(regressor(embedding_config=config, text=["city"])))
    fresh = TabEmbedPipeline(config, max_epochs=0, text=["city"]).fit(X, Y)
    pipe = TabEmbedPipeline(pretrained=model, max_epochs=0).fit(X, Y)
    slices = model.describe_columns()["output_slice"]
    assert slices.tolist() == fresh.describe_columns()["output_slice"].tolist()
    assert list(pipe.get_feature_names_out()) == list(fresh.get_feature_names_out())
    rome = pipe.transform(X[:1].assign(city="Rome"))[0, slices["city"]]
    assert_same(model.category_embeddings("city").loc["Rome"], rome)
    assert_same(pipe.module_(*pipe.to_tensors(X)).detach(), pipe.transform(X))

    # The wide network computes each of the narrow one's hidden units twice.
    narrow, wide = fitted_state(model), fitted_state(pipe)
    hidden = []
    for fitted in (narrow, wide):
        inputs = encode_table(narrow.spec.encodings, narrow.schema.read(X, ""))
        hidden.append(BoundFolds(NUMPY, fitted.folds[:1], None).network.hidden(inputs))
    assert_same(hidden[1], np.repeat(hidden[0], 2, axis=-1), 1e-4)


def test_a_pipeline_trains_on_from_a_predictor_at_full_width():
    pipe = TabEmbedPipeline(
        pretrained=regressor(), backbone=MLPBackbone(), output="row", max_epochs=2
    )
    rows = pipe.fit_transform(X, Y)
    assert rows.shape == (120, 256) and not np.allclose(rows[:, ::2], rows[:, 1::2], atol=1e-3)


def test_a_predictor_that_is_retrained_starts_from_the_same_predictions():
    source = regressor(n_folds=1, validation=None, max_epochs=5)
    frozen = {"max_epochs": 1, "learning_rate": 1e-12, "validation": None, "random_state": 0}
    assert_same(
        TabEmbedRegressor(pretrained=source, **frozen).fit(X, Y).predict(X), source.predict(X)
    )
