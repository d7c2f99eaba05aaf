"""Run in an environment that has no torch: stored models answer, and the rest says why not."""

import importlib
import pickle

import onnxruntime
import pytest
import stored_models
from helpers import PREPROCESSORS, assert_same, feed, fitted

from skembed.onnx import to_onnx

assert not stored_models.HAS_TORCH, "This environment has torch."
for name in PREPROCESSORS:
    estimator, X = fitted(name)
    assert_same(pickle.loads(pickle.dumps(estimator)).transform(X), estimator.transform(X), 0)
for path, answers in stored_models.fixtures():
    stored_models.check_model(path, answers)

pipe = stored_models.load(stored_models.FIXTURES / "format_1" / "columns.joblib")
X = stored_models.columns_for(pipe, stored_models.rows())
expected = pipe.transform(X)
for needs_torch in (
    lambda: pipe.fit(X),
    lambda: pipe.module_,
    lambda: pipe.to_tensors(X),
    lambda: importlib.import_module("skembed.nn"),
):
    with pytest.raises(ImportError, match=r"needs torch.*pip install torch"):
        needs_torch()
assert_same(pipe.transform(X), expected, 0)

model = stored_models.load(stored_models.FIXTURES / "format_2" / "interval.joblib")
X = stored_models.columns_for(model, stored_models.rows())
session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
inputs = {given.name: feed(X[given.name], given.type) for given in session.get_inputs()}
assert_same(session.run(None, inputs)[0], model.predict(X), 1e-4)
print(f"{len(stored_models.fixtures())} stored models answer without torch")
