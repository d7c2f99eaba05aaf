"""Pickles: plain, versioned, and good in another process or release."""

import io
import pickle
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
from skembed import FeatureVocabulary, _state

TESTS = Path(__file__).parent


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
    stored, version = pickle.dumps(FeatureVocabulary()), _state.FORMAT_VERSION
    monkeypatch.setattr(_state, "FORMAT_VERSION", version + 2)
    monkeypatch.setitem(_state.MIGRATIONS, version, lambda name, state: state | {"path": [name]})
    monkeypatch.setitem(_state.MIGRATIONS, version + 1, lambda _, s: s | {"path": [*s["path"], 2]})
    assert pickle.loads(stored).path == ["FeatureVocabulary", 2]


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
