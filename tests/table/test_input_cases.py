"""Awkward and bad input, for every estimator that it applies to."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from helpers import (
    ESTIMATORS,
    LEARNERS,
    PREPROCESSORS,
    TYPES,
    assert_same,
    broken_batches,
    every_estimator,
    fit,
    fitted,
    make,
    mixed_table,
    output,
    small,
    table_for,
    taking_mixed,
    taking_numbers,
)
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skembed import (
    MLPBackbone,
    PiecewiseBinner,
    TabEmbedClassifier,
    TabEmbedRegressor,
    TemporalFeaturizer,
)
from skembed._utils import limits

STRATEGIES = ["quantile", "uniform", "tree"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "transformer",
    [
        *(PiecewiseBinner(strategy=s) for s in STRATEGIES),
        *(small(config={"embedding_type": "piecewise", "strategy": s}) for s in STRATEGIES),
        *(small(config=name) for name in TYPES),
    ],
)
def test_a_flag_that_one_fold_sees_constant(transformer):
    X = np.c_[np.arange(60) == 5, np.random.default_rng(0).normal(size=(60, 2))]
    model = make_pipeline(transformer, Ridge())
    assert np.isfinite(cross_val_score(model, X, X[:, 1], cv=3, error_score="raise")).all()


@pytest.mark.parametrize("scaler", ["robust", "zscore"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-300, 0), (8e306, 0), (1, 1e14)])
def test_networks_see_the_same_columns_at_any_scale(scaler, scale, shift):
    x = np.arange(-20.0, 21)[:, None]
    pipe = small(scaler=scaler, max_epochs=0).fit(x * scale + shift)
    assert_same(
        pipe.transform(x * scale + shift), small(scaler=scaler, max_epochs=0).fit_transform(x)
    )
    assert np.isfinite(pipe.transform([[1.7e308], [-1.7e308]])).all()


@taking_numbers
@pytest.mark.parametrize("value", [np.inf, -np.inf, "oops"])
@pytest.mark.parametrize("n_rows", [3, 120])
def test_a_bad_number_is_named(name, value, n_rows):
    estimator, X = fitted(name)
    X["age"] = [1.0, value, *X["age"][2:]]
    with pytest.raises(ValueError, match=f"'age'.* holds '?{value}"):
        output(estimator, X[:n_rows])
    if value != "oops":
        with pytest.raises(ValueError, match=f"'age' holds {value}"):
            fit(make(name), X)


@pytest.mark.parametrize("estimator", [*map(small, LEARNERS), PiecewiseBinner(strategy="tree")])
@pytest.mark.parametrize("value", [np.nan, np.inf, None])
def test_a_gap_in_the_target_is_named(estimator, value):
    with pytest.raises(ValueError, match="the target 'price' holds"):
        estimator.fit([[1], [2], [3]], pd.Series([1.0, value, 0.0], name="price"))


@every_estimator
@broken_batches
def test_an_empty_column_filled_later_and_a_first_gap(name):
    X, y = table_for(name)
    estimator = fit(make(name), X.assign(empty=np.nan), y)
    expected = output(estimator, X.assign(empty=np.nan))
    assert_same(output(estimator, X.assign(empty="anything")), expected, 0)
    gaps = output(estimator, pd.DataFrame([[None] * (X.shape[1] + 1)], columns=[*X, "empty"]))
    assert gaps.shape[1:] == expected.shape[1:]
    assert np.isnan(gaps).all() if name == "zscore" else np.isfinite(gaps).all()


@pytest.mark.parametrize("seed", range(4))
def test_an_unseen_category_predicts_the_typical_value(seed):
    codes = np.arange(1000) % 10
    X = pd.DataFrame({"c": [f"c{code}" for code in codes]})
    model = TabEmbedRegressor(max_epochs=10, random_state=seed).fit(X, codes * 1.0)
    assert model.predict(pd.DataFrame({"c": ["new"]}))[0] == pytest.approx(4.5, abs=1)


@every_estimator
def test_a_row_does_not_depend_on_its_batch(name):
    estimator, X = fitted(name)
    expected = output(estimator, X)
    assert_same(np.concatenate([output(estimator, X[i : i + 1]) for i in range(9)]), expected[:9])
    order = np.random.default_rng(0).permutation(np.arange(12_000) % 120)
    batch = X.iloc[order].reset_index(drop=True)
    if "age" in X:
        batch.loc[0, "age"] = 1e30
    assert_same(output(estimator, batch)[1:], expected[order[1:]])


@every_estimator
def test_chunks_and_threads_change_nothing(name, monkeypatch):
    X, y = table_for(name, 700)
    expected = output(fit(make(name), X, y), X)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr("skembed._table.table._CHUNK_CELLS", 2400)
    monkeypatch.setattr("skembed._utils.parallel._BLOCK_CELLS", 64)
    estimator = fit(make(name), X, y)
    assert_same(output(estimator, X), expected)
    assert_same(output(estimator, pl.from_pandas(X)), expected)


@pytest.mark.parametrize("name", list(ESTIMATORS)[:6])
def test_pandas_output_keeps_the_index(name):
    estimator, X = fitted(name)
    expected = estimator.transform(X)
    X.index = np.arange(120)[::-1] // 2
    frame = estimator.set_output(transform="pandas").transform(X)
    assert frame.index.equals(X.index)
    assert_same(frame, expected, 0)


@every_estimator
def test_changed_columns_are_named(name):
    X, y = table_for(name)
    X["copy"] = X.iloc[:, 0]
    estimator = fit(make(name), X, y)
    repeated = pd.concat([X, X[["copy"]]], axis=1)
    for changed in (X.drop(columns="copy"), X.rename(columns={"copy": "other"}), repeated):
        with pytest.raises(ValueError, match="copy"):
            output(estimator, changed)
    for changed in (X[X.columns[::-1]], X.assign(copy2=1)) if name in PREPROCESSORS else ():
        with pytest.raises(ValueError, match="copy"):
            output(estimator, changed)
    with pytest.raises(ValueError, match=r"\['copy'\] are repeated"):
        fit(estimator, repeated, y)


def test_reordered_integer_labels_are_noticed():
    X = pd.DataFrame(np.eye(3))
    with pytest.raises(ValueError, match="same order"):
        PiecewiseBinner().fit(X).transform(X[[2, 1, 0]])


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("backbone", ["mlp", "transformer"])
@pytest.mark.parametrize("columns", [["city", "member"], ["age"], ["when"]])
@pytest.mark.parametrize("n_rows", [1, 3, 60])
def test_narrow_and_short_tables(learner, backbone, columns, n_rows):
    X, y = mixed_table(n_rows)
    estimator = fit(small(learner, backbone=backbone, max_epochs=1), X[columns], y)
    assert np.isfinite(output(estimator, X[columns])).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_class_with_one_row_is_trained_on(seed):
    X, y = np.r_[np.zeros(19), 1][:, None], ["a"] * 19 + ["b"]
    model = small(TabEmbedClassifier, validation="random", validation_fraction=0.8)
    model.set_params(max_epochs=30, patience=30, learning_rate=0.03, random_state=seed)
    assert model.fit(X, y).predict([[1]]) == ["b"]


@every_estimator
def test_what_is_not_a_table(name):
    estimator, X = fitted(name)
    with pytest.raises(ValueError, match="0 sample"):
        output(estimator, X[:0])
    with pytest.raises(TypeError, match="Sparse"):
        output(estimator, scipy.sparse.csr_array(np.eye(3)))
    with pytest.raises(TypeError, match="collect"):
        output(estimator, pl.from_pandas(X).lazy())
    with pytest.raises(ValueError, match="differ in length"):
        output(estimator, [[1, 2], [3]])
    lists, dicts = (X.assign(**{X.columns[0]: [cell] * len(X)}) for cell in ([1, 2], {"a": 1}))
    for call in (partial(output, estimator, lists), partial(fit, make(name), dicts)):
        with pytest.raises(TypeError, match=f"'{X.columns[0]}' holds the"):
            call()


def test_identifiers_warn_and_are_not_stored():
    X, y = mixed_table(3000)
    X["id"] = [f"customer-{i}" for i in range(3000)]
    with pytest.warns(UserWarning, match="'id' is unique"):
        pipe = small(max_epochs=1).fit(X, y)
    assert b"customer-" not in pickle.dumps(pipe)
    assert np.isfinite(pipe.transform(X)).all()


@every_estimator
@pytest.mark.parametrize("random_state", [None, 0])
def test_global_state_is_untouched(name, random_state):
    def snapshot():
        numpy_state = pickle.dumps(np.random.get_state())
        return numpy_state, torch.get_rng_state().tolist(), torch.get_num_threads()

    estimator, (X, y), before = make(name), table_for(name), snapshot()
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=random_state)
    output(fit(estimator, X, y), X)
    # As in scikit-learn, None draws a seed from NumPy's global state.
    assert snapshot()[random_state is None :] == before[random_state is None :]


@pytest.mark.slow
def test_fits_in_threads_equal_serial_ones():
    X, y = mixed_table()

    def embed(seed):
        return small(output="row", backbone="transformer", random_state=seed).fit_transform(X, y)

    with ThreadPoolExecutor(3) as pool:
        assert_same(list(pool.map(embed, range(3))), [embed(seed) for seed in range(3)])


@every_estimator
def test_the_callers_data_is_unchanged(name):
    X, y = table_for(name)
    frame, markers = X.copy(), {X.columns[0]: [-1]}
    output(fit(make(name, missing_values=markers), frame, y), frame)
    pd.testing.assert_frame_equal(frame, X)
    assert markers == {X.columns[0]: [-1]}
    array = np.random.default_rng(0).uniform(size=(120, 3))
    array.flags.writeable = y.flags.writeable = False
    assert np.isfinite(output(fit(make(name), array, y), array)).all()


def test_the_config_dict_is_unchanged():
    config = {"embedding_type": "piecewise", "bins": {"age": 3}, "temporal": {"index": "when"}}
    before = copy.deepcopy(config)
    small(config=config).fit(*mixed_table())
    assert config == before


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_failed_fit_leaves_no_half_fitted_estimator(learner, monkeypatch):
    X, y = mixed_table()
    diverging = small(learner, learning_rate=1e30)
    with pytest.raises(ValueError, match=r"NaN.*learning_rate"):
        fit(diverging, X, y)
    with pytest.raises(NotFittedError):
        output(diverging, X)

    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    earlier = fit(small(learner), X, y)
    expected = output(earlier, X)
    monkeypatch.setattr(torch.autograd, "grad", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(earlier, X[["age"]], y)
    assert_same(output(earlier, X), expected, 0)


@every_estimator
def test_eight_threads_share_one_estimator(name):
    estimator, X = fitted(name)
    loaded = pickle.loads(pickle.dumps(estimator))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: output(loaded, X[i:]), range(32)))
    for i, result in enumerate(results):
        assert_same(result, output(estimator, X[i:]), 0)


@taking_mixed
@broken_batches
def test_roles_hold_when_a_gap_changes_a_dtype(name):
    estimator, X = fitted(name)
    row = X[:1].to_dict("records")[0] | {"city": np.nan, "when": None, "visits": None}
    expected = output(estimator, X.assign(city=None, when=pd.NaT, visits=np.nan))[:1]
    assert_same(output(estimator, pd.DataFrame([row])), expected)


@every_estimator
def test_every_parameter_is_validated(name):
    X, y = table_for(name)
    for parameter in make(name).get_params(deep=False):
        with pytest.raises(ValueError, match=f"'{parameter}' parameter of .* must be"):
            fit(make(name).set_params(**{parameter: object()}), X, y)


@pytest.mark.parametrize(
    ("estimator", "parameter"),
    [
        (PiecewiseBinner(10**9), "bins"),
        (TemporalFeaturizer(order=10**8), "order"),
        (small(config={"embedding_type": "linear", "d_embedding": 10**9}), "d_embedding"),
        (small(config={"embedding_type": "piecewise", "bins": 10**9}), "bins"),
        (small(backbone=MLPBackbone(n_layers=4000, d_hidden=8000)), "backbone"),
    ],
)
def test_absurd_sizes_are_refused(estimator, parameter):
    with pytest.raises(ValueError, match=f"would need .* GB.*{parameter}"):
        estimator.fit([[1.0], [2.0]], [1.0, 2.0])


@every_estimator
def test_an_output_beyond_the_memory_is_refused(name, monkeypatch):
    estimator, X = fitted(name)
    monkeypatch.setattr(limits, "_HARMLESS", 0)
    monkeypatch.setattr(limits, "memory_limit", lambda: 100)
    with pytest.raises(MemoryError, match=r"shape \(120, \d+\) would need .* fewer rows"):
        output(estimator, X)
