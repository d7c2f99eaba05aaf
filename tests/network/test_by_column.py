"""An embedding of its own for any numerical column."""

import pickle

import pytest
from helpers import NUMBERS, TYPES, assert_same, mixed_table, small
from sklearn.model_selection import GridSearchCV

from skembed import EmbeddingLayer, LinearEmbeddings, PeriodicEmbeddings, TabEmbedRegressor
from skembed.plot import plot_embedding

X, Y = mixed_table()


def widths(pipe):
    return pipe.describe_columns()["output_slice"].map(lambda s: s.stop - s.start).to_dict()


def test_named_columns_get_their_config_and_inherit_the_width():
    own = {"age": "identity", 3: {"embedding_type": "piecewise", "bins": 3}}
    config = {"embedding_type": "linear", "d_embedding": 4, "by_column": own}
    pipe = small(config=config).fit(X, Y)
    assert [widths(pipe)[name] for name in NUMBERS] == [1, 4, 4]
    assert pipe.describe_columns()["n_bins"].dropna().to_dict() == {"income": 3}
    alone = small(config="identity").fit_transform(X[["age"]], Y)
    assert_same(pipe.transform(X)[:, [4]], alone)


def test_the_other_columns_get_the_default():
    pipe = small(config={"by_column": {"visits": PeriodicEmbeddings(2)}}).fit(X, Y)
    assert pipe.describe_columns()["n_bins"].dropna().to_dict() == {"age": 48, "income": 48}
    assert widths(pipe)["visits"] == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:layernorm")
@pytest.mark.parametrize("name", TYPES)
def test_every_type_in_torch_in_a_pickle_and_in_a_plot(name):
    config = EmbeddingLayer(LinearEmbeddings(4), by_column={"age": name, "income": "piecewise"})
    pipe = small(config=config).fit(X, None if name == "linear" else Y)
    served = pickle.loads(pickle.dumps(pipe)).transform(X)
    assert_same(pipe.module_(*pipe.to_tensors(X)).detach(), served, 1e-3)
    if name == "piecewise":
        assert len(plot_embedding(pipe, "age").axes) == 3


def test_a_grid_reaches_into_it():
    model = small(TabEmbedRegressor, "identity", max_epochs=20, validation=None)
    grid = {
        "embedding_config__by_column__age": ["piecewise"],
        "embedding_config__by_column__age__bins": [1, 16],
    }
    best = GridSearchCV(model, grid, cv=2).fit(X[["age"]], (X["age"] // 10 % 2)).best_estimator_
    assert best.embedding_config["by_column"] == {
        "age": {"embedding_type": "piecewise", "bins": 16}
    }
    assert model.embedding_config == "identity"


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"hour": "linear"}, "'hour', which the table does not have"),
        ({"city": "linear"}, "'city', which is categorical"),
        ({"when": "linear"}, "'when', which is time"),
        ({"age": "linear", 1: "periodic"}, "'age' twice"),
        ({"age": "wavy"}, "entry for 'age'.*'wavy'"),
        ({"age": 3}, "column 'age' 3, which is not"),
    ],
)
def test_a_wrong_entry_is_named(own, message):
    with pytest.raises(ValueError, match=message):
        small(config={"by_column": own}).fit(X, Y)


def test_a_column_as_a_key_points_to_by_column():
    with pytest.warns(UserWarning, match="{'by_column': {'age': 'periodic'}}"):
        small(config={"age": "periodic"}).fit(X, Y)
