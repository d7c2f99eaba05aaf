"""Run in an environment that has no torch: the preprocessors fit, unpickle and transform."""

import importlib.util
import pickle

from helpers import PREPROCESSORS, assert_same, fitted

assert importlib.util.find_spec("torch") is None, "This environment has torch."
for name in PREPROCESSORS:
    estimator, X = fitted(name)
    assert_same(pickle.loads(pickle.dumps(estimator)).transform(X), estimator.transform(X), 0)
print(f"{len(PREPROCESSORS)} preprocessors work without torch")
