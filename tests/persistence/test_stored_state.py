"""Pickles: plain, versioned, and good in another process or release."""

import io
import pickle
import re
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
import stored_models
from helpers import (
    PREPROCESSORS,
    assert_same,
    every_estimator,
    fit,
    fitted,
    make,
    output,
    run_python,
    table_for,
)

import skembed
from skembed import FeatureVocabulary, MLPBackbone, PowerZScore, TabEmbedRegressor
from skembed._estimator import fitted_state
from skembed._persistence import state as _state
from skembed._utils.records import from_record, to_record

TESTS = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "answers"), stored_models.fixtures(), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_every_stored_model_gives_its_recorded_answers(path, answers):
    stored_models.check_model(path, answers)


def test_format_1_gives_the_answers_recorded_with_it():
    folder = stored_models.FIXTURES / "format_1"
    rows = pd.read_csv(folder / "rows.csv")
    with np.load(folder / "expected.npz") as expected:
        assert len(expected) == 16
        for name in expected:
            estimator = joblib.load(folder / f"{name}.joblib")
            assert_same(output(estimator, rows[estimator.feature_names_in_]), expected[name])


@pytest.mark.slow
def test_a_fresh_process_gives_equal_output(tmp_path):
    stored_models.write(tmp_path / "models", stored_models.first_estimators())
    code = "import sys, pathlib; sys.path.insert(0, sys.argv[1]); import stored_models\n"
    code += "print(stored_models.check(pathlib.Path(sys.argv[2])))"
    assert int(run_python(code, TESTS, tmp_path / "models")) == 16


@every_estimator
def test_state_is_arrays_builtins_and_public_classes(name):
    estimator, X = fitted(name)
    output(estimator, X)
    needed = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            needed.add((module, name))
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(estimator))).load()
    ours = {item for item in needed if not item[0].startswith("numpy")}
    assert ours and ours <= {("skembed", name) for name in skembed.__all__}


@pytest.mark.slow
@every_estimator
def test_size_does_not_follow_the_rows(name):
    few, many = (len(pickle.dumps(fit(make(name), *table_for(name, n)))) for n in (500, 5000))
    assert many < 1.1 * few


@every_estimator
def test_a_newer_format_is_refused(name, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(_state, "FORMAT_VERSION", _state.FORMAT_VERSION + 1)
        stored = pickle.dumps(fitted(name)[0])
    with pytest.raises(ValueError, match=r"newer skembed.*Upgrade"):
        pickle.loads(stored)


def test_migrations_run_in_order(monkeypatch):
    def appending(digit):
        def migrate(state):
            state["attributes"]["min_frequency"] = 10 * state["attributes"]["min_frequency"] + digit
            return state

        return migrate

    stored, version = pickle.dumps(FeatureVocabulary()), _state.FORMAT_VERSION
    monkeypatch.setattr(_state, "FORMAT_VERSION", version + 2)
    monkeypatch.setitem(_state.MIGRATIONS, version, appending(2))
    monkeypatch.setitem(_state.MIGRATIONS, version + 1, appending(3))
    assert pickle.loads(stored).min_frequency == 123


def restored(cls, state):
    estimator = cls.__new__(cls)
    estimator.__setstate__(state)
    return estimator


@pytest.mark.parametrize("estimator", [TabEmbedRegressor(patience=3), MLPBackbone(n_layers=5)])
def test_a_parameter_that_a_pickle_lacks_takes_its_default(estimator):
    for name, default in type(estimator)().get_params().items():
        state = estimator.__getstate__()
        del state["attributes"][name]
        assert restored(type(estimator), state).get_params() == estimator.get_params() | {
            name: default
        }


class RawState:
    """Loads in place of an estimator, and keeps the state as it was written."""

    def __setstate__(self, state):
        self.state = state


def written_state(version, monkeypatch):
    if version == _state.FORMAT_VERSION:
        state = fitted("regressor")[0].__getstate__()
        return state, state["fitted"]["folds"][0]["weights"]
    with monkeypatch.context() as patched:
        patched.setattr(skembed, "TabEmbedRegressor", RawState)
        state = joblib.load(TESTS / "fixtures" / f"format_{version}" / "regressor.joblib").state
    if version == 1:
        return state, state["_weights"]
    return state, state["fitted"].get("folds", [state["fitted"]])[0]["weights"]


@pytest.mark.parametrize("version", range(1, _state.FORMAT_VERSION + 1))
def test_every_weight_must_be_there_in_its_shape(version, monkeypatch):
    state, weights = written_state(version, monkeypatch)
    for name in list(weights):
        weight = weights.pop(name)
        # A migration may have changed the first part of its name.
        named = f"'(backbone.|output.|auxiliary.)?{re.sub(r'^(head|context).', '', name)}'|'{name}'"
        with pytest.raises(
            ValueError, match=f"TabEmbedRegressor cannot be loaded.*lacks.*({named})"
        ):
            restored(TabEmbedRegressor, state)
        weights[name] = weight[None]
        with pytest.raises(ValueError, match=f"({named}) has shape"):
            restored(TabEmbedRegressor, state)
        weights[name] = weight
    weights["stray"] = weight
    with pytest.raises(ValueError, match="'stray'"):
        restored(TabEmbedRegressor, state)


@pytest.mark.parametrize(
    ("change", "message"), [({"type": "oracle"}, "'oracle'"), ({"depth": 3}, "wrong entries")]
)
def test_an_unknown_part_is_named(change, message):
    state = fitted("regressor")[0].__getstate__()
    state["fitted"]["folds"][0]["spec"]["backbone"] |= change
    with pytest.raises(ValueError, match=message):
        restored(TabEmbedRegressor, state)


class Annotated(PowerZScore):
    def __init__(self, note=""):
        super().__init__(fill_value=0.0)
        self.note = note

    def fit(self, X, y=None):
        self.n_rows_ = len(X)
        return super().fit(X)


def test_a_subclass_and_the_users_own_attributes_are_stored():
    scaler = Annotated("mine").fit([[1], [3]])
    scaler.owner = {"type": "team"}
    loaded = pickle.loads(pickle.dumps(scaler))
    assert (loaded.note, loaded.n_rows_, loaded.owner) == ("mine", 2, {"type": "team"})
    assert loaded.transform([[None]]).tolist() == [[0]]


@pytest.mark.parametrize("path", [p for p, _ in stored_models.fixtures()], ids=lambda p: p.stem)
def test_a_stored_model_can_be_stored_again(path):
    estimator = stored_models.load(path)
    X = stored_models.columns_for(estimator, stored_models.training_table()[0][:4])
    assert_same(output(pickle.loads(pickle.dumps(estimator)), X), output(estimator, X), 0)


@every_estimator
def test_skops(name):
    estimator, X = fitted(name)
    stored = skops.io.dumps(estimator)
    trusted = skops.io.get_untrusted_types(data=stored)
    assert set(trusted) <= {f"skembed.{name}" for name in skembed.__all__} | {"numpy.dtype"}
    assert_same(output(skops.io.loads(stored, trusted=trusted), X), output(estimator, X), 0)


def test_skops_keeps_categories_of_mixed_types():
    X = np.array([[True, "a"], [False, 3], [None, 2.5]], dtype=object)
    stored = skops.io.dumps(FeatureVocabulary(categorical=[1]).fit(X))
    loaded = skops.io.loads(stored, trusted=["skembed.FeatureVocabulary"])
    assert loaded.transform(X).tolist() == [[2, 4], [3, 5], [0, 6]]


@every_estimator
def test_memory_mapped_pickles_work(name, tmp_path):
    estimator, X = fitted(name)
    joblib.dump(estimator, tmp_path / "model")
    assert_same(output(joblib.load(tmp_path / "model", mmap_mode="r"), X), output(estimator, X), 0)


@pytest.mark.slow
def test_preprocessors_never_load_torch():
    code = f"""
import pickle, sys
sys.path.insert(0, sys.argv[1])
from helpers import fitted
for name in {PREPROCESSORS}:
    estimator, X = fitted(name)
    pickle.loads(pickle.dumps(estimator)).transform(X)
print("torch" in sys.modules)
"""
    assert run_python(code, TESTS).strip() == "False"


def test_what_the_folds_share_is_stored_once():
    X, y = table_for("regressor")
    model = pickle.loads(pickle.dumps(make("regressor", n_folds=3).fit(X, y)))
    assert len({id(fold.spec.categories) for fold in fitted_state(model).folds}) == 1


def test_a_scaler_of_ours_may_mark_gaps_in_a_column_named_type():
    record = to_record(PowerZScore(missing_values={"type": [0]}).fit([{"type": 1}, {"type": 0}]))
    assert from_record(record).missing_values == {"type": [0]}
