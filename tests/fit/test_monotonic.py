"""``monotonic_cst`` holds for every row and every value, whatever the target says."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import feed, job_titles, mixed_table, small
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.inspection import partial_dependence
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.preprocessing import MinMaxScaler
from stored_models import monthly_panel

import skembed.dask
from skembed import MLPBackbone, TabEmbedClassifier, TabEmbedRegressor

pytestmark = pytest.mark.filterwarnings("ignore::skembed.InputWarning")

X, _ = mixed_table(600)
X["title"] = job_titles(600)[0]["title"]
# Each recurring value has an effect of its own.
X["tariff"] = np.arange(600) % 30 * 10.0
SIGNS = {"age": 1, "income": -1, "tariff": 1}
# It goes against each constraint: in waves, in one city, and in jumps.
Y = (
    np.sin(X["age"] / 5)
    + X["age"] / 20 * np.where(X["city"] == "Rome", -1, 1)
    + np.log(X["income"].fillna(2e4)) * np.where(X["member"], 0.5, -1)
    + 2 * np.random.default_rng(0).normal(size=30)[np.arange(600) % 30]
    + X["title"].str.contains("Chief")
).to_numpy()
AMOUNTS = np.exp((Y - Y.mean()) / Y.std())
VALUES = np.r_[-1e30, -1e6, -1, 0, np.arange(5, 305, 5), np.geomspace(400, 1e6, 30), 1e30]


def constrained(learner=TabEmbedRegressor, config=None, **params):
    quick = {"monotonic_cst": SIGNS, "max_epochs": 4, "learning_rate": 0.02}
    return small(learner, config, **quick | params)


def swept(rows, name, values):
    return rows.loc[rows.index.repeat(len(values))].assign(**{name: np.tile(values, len(rows))})


def worst_step(predict, rows, signs=SIGNS, values=VALUES):
    """The largest step against a constraint, as a share of the predictions' size."""
    worst = 0
    for name, sign in signs.items():
        found = predict(swept(rows, name, values)).reshape(len(rows), len(values), -1)
        size = np.maximum(abs(found[:, 1:]), np.median(abs(found)))
        worst = max(worst, (-sign * np.diff(found, axis=1) / size).max())
    return worst


def assert_monotonic(model, rows=X[:25], signs=SIGNS, values=VALUES):
    has_classes = hasattr(model, "predict_proba")
    predict = (lambda x: model.predict_proba(x)[:, 1]) if has_classes else model.predict
    # The networks run in float32.
    assert worst_step(predict, rows, signs, values) < 1e-5


@pytest.fixture(scope="module")
def models():
    return [
        constrained().fit(X, Y),
        constrained(loss="tweedie").fit(X, AMOUNTS),
        constrained(TabEmbedClassifier).fit(X, np.median(Y) < Y),
    ]


def test_without_constraints_the_sweep_finds_wrong_steps():
    assert worst_step(constrained(monotonic_cst=None).fit(X, Y).predict, X[:25]) > 0.01


NUMBER = st.floats(-1e9, 1e9) | st.floats(0, 300)


@given(
    st.fixed_dictionaries(
        {
            "city": st.sampled_from(["Oslo", "Rome", "Kyiv", None]),
            "when": st.datetimes(pd.Timestamp("2000"), pd.Timestamp("2050")),
            "member": st.booleans(),
            "title": st.sampled_from(["Chief Police Clerk", "Cook", ""]),
            **dict.fromkeys([*SIGNS, "visits"], NUMBER | st.just(np.nan)),
        }
    ),
    st.lists(NUMBER, min_size=2, max_size=20).map(sorted),
)
def test_no_row_ever_steps_the_wrong_way(models, row, values):
    for model in models:
        assert_monotonic(model, pd.DataFrame([row])[list(X)], values=np.union1d(values, VALUES))


PIECEWISE = {"embedding_type": "piecewise", "d_embedding": 3, "bins": 8}


@pytest.mark.parametrize(
    "params",
    [
        {"config": "identity", "scaler": "zscore"},
        {"config": "linear", "scaler": "power"},
        {"config": "batchnorm", "scaler": MinMaxScaler()},
        {"config": PIECEWISE | {"version": "A", "activation": "tanh", "extrapolate": True}},
        {"config": PIECEWISE | {"strategy": "tree", "by_column": {"visits": "periodic"}}},
        {"backbone": "linear"},
        {"backbone": MLPBackbone(3, 12, n_members=2), "n_folds": 1},
        {"loss": "absolute_error"},
        {"loss": "quantile", "quantile": [0.9, 0.1, 0.5]},
    ],
    ids=str,
)
def test_it_holds_under_other_settings(params):
    assert_monotonic(constrained(**params).fit(X, Y))


def test_it_holds_for_several_targets_and_with_outliers():
    assert_monotonic(constrained().fit(X, np.c_[-Y, np.r_[1e6, -1e7, Y[2:]]]))


def test_it_holds_under_a_chosen_link():
    y = np.exp(np.sin(X["age"] / 5) / 2 + X["visits"] / 2 + X["member"])
    model = constrained().fit(X, y)
    assert model.settings_["link"] == "log"
    assert_monotonic(model)


def test_it_holds_on_top_of_each_series_level():
    panel, y = monthly_panel()
    panel["price"] = np.random.default_rng(0).uniform(0, 300, len(y))
    model = constrained(monotonic_cst={"price": -1}).fit(panel, y * (1 + panel["price"] / 900))
    assert model.settings_["series"] == ["city"]
    assert_monotonic(model, panel[::9], {"price": -1})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "params"),
    [
        ({"monotonic_cst": None}, {}),
        ({"monotonic_cst": None}, {"max_epochs": 0}),
        ({"monotonic_cst": {name: -sign for name, sign in SIGNS.items()}}, {}),
        ({}, {}),
        ({}, {"monotonic_cst": None}),
    ],
    ids=["free", "untrained", "opposite", "same", "inherited"],
)
def test_it_holds_after_a_refit(source, params):
    earlier = constrained(**source).fit(X[:400], Y[:400])
    later = X[200:].assign(age=X["age"] + 30)
    assert_monotonic(constrained(pretrained=earlier, **params).fit(later, Y[200:]))


def test_it_holds_after_pretraining_without_a_target():
    assert_monotonic(constrained(pretrained=small().fit(X)).fit(X, Y))


def test_it_holds_on_dask():
    frame = dd.from_pandas(X.assign(y=Y), npartitions=3)
    assert_monotonic(skembed.dask.fit(constrained(), frame[list(X)], frame["y"]))


def test_it_holds_in_a_pickle_and_in_onnx(models):
    assert_monotonic(pickle.loads(pickle.dumps(models[0])))
    pytest.importorskip("ndonnx")
    import onnxruntime

    from skembed.onnx import to_onnx

    session = onnxruntime.InferenceSession(to_onnx(models[1]).SerializeToString())

    def predict(rows):
        return session.run(None, {i.name: feed(rows[i.name], i.type) for i in session.get_inputs()})

    assert worst_step(lambda rows: predict(rows)[0], X[:25]) < 1e-5


def test_a_curve_is_the_isotonic_regression():
    x = np.random.default_rng(0).uniform(-3, 3, (2000, 1))
    y = x[:, 0] + 1.5 * np.sin(2 * x[:, 0])
    model = TabEmbedRegressor(monotonic_cst=[1], max_epochs=30, random_state=0).fit(x, y)
    assert rmse(IsotonicRegression().fit_transform(x, y), model.predict(x)) < 0.12


def test_constrained_columns_interact_and_a_gap_lies_outside_the_order():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0, 1, 2000), "is_steep": rng.random(2000) < 0.5})
    y = -table["x"] * np.where(table["is_steep"], 4, 1)
    table.loc[:299, "x"], y[:300] = np.nan, 3
    model = TabEmbedRegressor(monotonic_cst={"x": -1}, max_epochs=20, random_state=0).fit(table, y)
    rows = [{"x": x, "is_steep": b} for b in (False, True) for x in (0.1, 0.9, None)]
    assert model.predict(rows) == pytest.approx([-0.1, -0.9, 3, -0.4, -3.6, 3], abs=0.25)


def test_a_flag_can_be_constrained():
    model = constrained(monotonic_cst={"member": 1}).fit(X, -1.0 * X["member"] + X["age"] / 50)
    assert_monotonic(model, signs={"member": 1}, values=np.array([False, True]))


def test_partial_dependence_shows_the_constraint(models):
    curve = partial_dependence(models[2], X[:50], ["age"], grid_resolution=20)["average"][0]
    assert (np.diff(curve) >= 0).all() and curve[-1] > curve[0]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotonic_cst": [1, 0]}, "2 entries, but X has 8 columns"),
        ({"monotonic_cst": {"age": 2}}, "'monotonic_cst' parameter"),
        ({"monotonic_cst": {"aeg": 1}}, "monotonic_cst.*'aeg'"),
        ({"monotonic_cst": {"city": 1}}, "'city': its role is categorical"),
        ({"monotonic_cst": {"when": 1}}, "'when': its role is time"),
        ({"config": "periodic"}, "'age': the periodic embedding"),
        ({"config": "layernorm"}, "'age': the layernorm embedding"),
        ({"config": "sinusoidal"}, "'age': the sinusoidal embedding"),
        ({"backbone": "transformer"}, "under the Transformer"),
        ({"scaler": PCA()}, "'age': the scaler"),
        ({"series": ["tariff"]}, "'tariff': series names it"),
    ],
)
def test_what_cannot_keep_the_guarantee_is_refused_before_training(params, message, monkeypatch):
    monkeypatch.setattr("skembed._fit.fit.train_folds", None)
    with pytest.raises(ValueError, match=message):
        constrained(**params).fit(X.assign(income=X["income"].fillna(0)), Y)


@pytest.mark.parametrize("y", [np.arange(600) % 3, np.c_[Y > 0, Y > 1]])
def test_several_classes_or_labels_are_refused(y):
    with pytest.raises(ValueError, match="Fit one binary classifier for each"):
        constrained(TabEmbedClassifier).fit(X, y)


@pytest.mark.parametrize("order", [["low", "fair", "good", "best"], [1, 2, 3, 4]])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_ordered_column_is_constrained_along_its_order(order, sign):
    codes = np.arange(400) % 4
    grades = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, order, ordered=True)})
    y = sign * np.array([0, 2, 1, 3])[codes] + np.random.default_rng(0).normal(0, 0.1, 400)
    model = TabEmbedRegressor(monotonic_cst={"grade": sign}, random_state=0).fit(grades, y)
    model = pickle.loads(pickle.dumps(model))
    predicted = sign * model.predict([{"grade": grade} for grade in order])
    assert (np.diff(predicted) >= 0).all()
    np.testing.assert_allclose(predicted, [0, 1.5, 1.5, 3], atol=0.25)
