"""``explain`` and ``feature_importances_``, against formulas and scikit-learn."""

import itertools
import pickle
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, every_kind, mixed_table, output, run_python, small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import permutation_importance

from skembed import TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor
from skembed._columns.reading import encode_table
from skembed._estimator import fitted_state, with_fit
from skembed._model.explaining import coalitions
from skembed._model.fold import BoundFolds
from skembed._utils.ops import NUMPY

pytestmark = pytest.mark.filterwarnings("ignore::skembed.InputWarning")

X, Y = mixed_table(300)
every_backbone = pytest.mark.parametrize("backbone", ["mlp", "linear", "transformer"])


def regressor(**params):
    return small(TabEmbedRegressor, **params)


def by_all_orders(value, n_columns):
    """Shapley's definition: a column's mean gain in ``value(mask)``, over all orders of joining."""
    orders = list(itertools.permutations(range(n_columns)))
    values = {mask: value(np.array(mask)) for mask in itertools.product([0, 1], repeat=n_columns)}

    def worth(columns):
        return values[tuple(int(j in columns) for j in range(n_columns))]

    gains = [
        [worth(order[: order.index(j) + 1]) - worth(order[: order.index(j)]) for order in orders]
        for j in range(n_columns)
    ]
    return np.mean(gains, axis=1).T


def panel():
    """Two keys, of which only the shop matters; a step in time; and one more effect."""
    days = pd.DataFrame({"day": pd.date_range("2024", periods=100)})
    keys = pd.DataFrame({"shop": list("aabb"), "item": list("xyxy")})
    table, rng = keys.merge(days, how="cross"), np.random.default_rng(0)
    table["price"], table["noise"] = rng.normal(size=(2, 400))
    effects = {
        "shop": np.where(table["shop"] == "a", 20, -20),
        "item": 0,
        "day": np.where(table["day"] >= "2024-02-20", 10, -10),
        "price": 5 * (table["price"] - table["price"].mean()),
        "noise": 0,
    }
    effects = pd.DataFrame(effects)
    return table, effects.sum(axis=1) + rng.normal(size=400), effects


@given(st.integers(1, 5), st.integers(0, 99))
def test_few_columns_get_shapleys_own_values(n_columns, seed):
    worths = np.random.default_rng(seed).normal(size=(2,) * n_columns)
    masks, weights = coalitions(n_columns)
    found = worths[tuple(masks.T.astype(int))] @ weights
    assert_same(found[:-1], by_all_orders(lambda mask: worths[tuple(mask)], n_columns), 1e-9)
    assert found[-1] == worths.flat[0]


@given(st.integers(10, 200), st.integers(0, 99))
def test_many_columns_share_pairs_exactly(n_columns, seed):
    pairs = np.random.default_rng(seed).normal(size=(n_columns, n_columns))
    pairs[0] = pairs[:, 0] = 0
    masks, weights = coalitions(n_columns)
    found = (((masks @ pairs) * masks).sum(axis=1) + 7) @ weights
    assert_same(found, [*(pairs + pairs.T).sum(axis=1) / 2, 7], 1e-9)


@every_backbone
def test_contributions_match_all_coalitions_of_the_whole_network(backbone):
    model = regressor(
        backbone=backbone, validation=None, n_folds=1, config={"temporal": {"trend": False}}
    )
    [fold] = fitted_state(model.fit(X, Y)).folds
    network = BoundFolds(NUMPY, [fold], None).network
    embedded = network.embed(encode_table(fold.spec.encodings, fold.spec.schema.read(X, "")))
    # The table's columns, in the order and at the widths that the backbone takes them.
    column_of = np.repeat([1, 3, 5, 0, 4, 2], [1, 1, 1, 16, 16, 16])

    def value(mask):
        network.embed = lambda _: np.where(mask[column_of], embedded[:, :9], embedded.mean(axis=1))
        return fold.task.link(NUMPY, network.outputs({})[0])[:, 0]

    assert_same(model.explain(X[:9])[:, :-1], by_all_orders(value, 6), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y", "shape"),
    [
        (regressor(n_folds=3), Y, ()),
        (
            regressor(backbone="mlp", config={"strategy": "tree", "embedding_type": "piecewise"}),
            Y,
            (),
        ),
        (regressor(backbone="linear"), np.c_[Y, Y**2], (2,)),
        (regressor(backbone="transformer", loss="poisson"), Y**2, ()),
        (regressor(loss="quantile", quantile=[0.9, 0.1]), Y, (2,)),
        (small(TabEmbedClassifier), Y > 1, ()),
        (small(TabEmbedClassifier), Y.round().clip(0, 2), (3,)),
        (small(TabEmbedClassifier), np.c_[Y > 0, Y > 1], (2,)),
    ],
)
def test_a_row_sums_to_its_prediction(model, y, shape):
    table = X.join(every_kind()[0]).assign(title=X["city"] + " office")
    values = model.set_params(text=["title"], series=["city"]).fit(table, y).explain(table[:20])
    expected = output(model, table[:20])
    assert values.shape == (20, 13, *shape)
    assert_same(
        values.sum(axis=1), expected[:, -1] if expected.ndim > 1 + len(shape) else expected, 1e-4
    )
    assert np.ptp(values[:, -1], axis=0).max() < 1e-5
    assert_same(
        pickle.loads(pickle.dumps(model)).explain(table.iloc[7].to_dict()), values[7:8], 1e-4
    )


def test_a_panels_effects_are_found():
    table, y, effects = panel()
    model = regressor(max_epochs=10, series=["shop", "item"]).fit(table, y)
    errors = model.explain(table)[:, :-1] - effects
    # The step in time is smoothed over a few days.
    assert (errors.abs().mean() < [0.5, 0.5, 1.5, 0.5, 0.5]).all()
    shares = effects.var() / effects.var().sum()
    assert model.feature_importances_ == pytest.approx(shares, abs=0.07)


@pytest.mark.slow
def test_explain_needs_no_torch(tmp_path):
    model = regressor().fit(X, Y)
    joblib.dump((model, X[:2], model.explain(X[:2])), tmp_path / "model")
    run_python(
        "import sys, joblib, numpy as np\n"
        "model, X, expected = joblib.load(sys.argv[1])\n"
        "assert np.allclose(model.explain(X), expected) and 'torch' not in sys.modules",
        tmp_path / "model",
    )


@pytest.mark.slow
@every_backbone
def test_importances_are_scikit_learns_permutation_importances(backbone):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 4))
    y = 2 * x[:, 0] + np.abs(x[:, 1]) * x[:, 2] + rng.normal(size=4000)
    model = regressor(backbone=backbone, max_epochs=25, patience=25, batch_size=1000)
    model.fit(x[:2000], y[:2000], X_val=x[2000:], y_val=y[2000:])
    rises = permutation_importance(model, x[2000:], y[2000:], random_state=0).importances_mean
    assert model.feature_importances_ == pytest.approx(rises / rises.sum(), abs=0.04)
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("learner", [TabEmbedPipeline, TabEmbedRegressor])
def test_a_memorised_id_is_not_selected(learner):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": pd.Categorical(np.arange(1500) // 3), "x": rng.normal(size=1500)})
    model = small(learner, n_folds=3, max_epochs=8, patience=8)
    selector = SelectFromModel(model).fit(table, 0.5 * table["x"] + rng.normal(size=1500))
    assert selector.get_feature_names_out().tolist() == ["x"]
    assert selector.estimator_.feature_importances_[0] < 0.03


def test_where_no_column_helps_all_importances_are_zero():
    assert regressor().fit(np.ones((100, 2)), Y[:100]).feature_importances_.tolist() == [0, 0]


def test_what_lacks_importances_or_means_says_why():
    for model in (small().fit(X), regressor(validation=None, n_folds=1).fit(X, Y)):
        with pytest.raises(AttributeError, match="a target and held-out rows"):
            _ = model.feature_importances_
    state = fitted_state(model)
    stored = with_fit(model, replace(state, folds=(replace(state.folds[0], means=None),)))
    with pytest.raises(AttributeError, match=r"stored by a release.*Fit it again"):
        stored.explain(X)
