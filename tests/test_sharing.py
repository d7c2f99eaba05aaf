"""One fitted estimator, shared by threads and by forked processes."""

import os
import sys
import threading

import joblib
import pytest
from helpers import every_estimator, fit, fitted, make, output, run_python, table_for

from skembed import TabEmbedRegressor


@pytest.mark.slow
@every_estimator
def test_threads_get_the_old_model_or_the_new_one_during_a_refit(name):
    tables = [table_for(name, 60, seed) for seed in (0, 1)]
    X = tables[0][0][:5]
    old, new = (output(fit(make(name), *table), X).tobytes() for table in tables)
    estimator, seen, done = fit(make(name), *tables[0]), [], threading.Event()

    def predict():
        while not done.is_set():
            try:
                seen.append(output(estimator, X).tobytes())
            except Exception as error:
                seen.append(error)

    thread, interval = threading.Thread(target=predict), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        for i in range(1, 4 if hasattr(estimator, "history_") else 20):
            fit(estimator, *tables[i % 2])
            assert output(estimator, X).tobytes() == (old, new)[i % 2]
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert old != new and seen and set(seen) <= {old, new}


def test_a_refit_without_names_forgets_them():
    estimator, X = fitted("zscore")
    assert not hasattr(estimator.fit(X.to_numpy()), "feature_names_in_")


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_predict_and_torch_is_never_loaded(tmp_path):
    X, y = table_for("regressor", 3000)
    model = TabEmbedRegressor(max_epochs=1, random_state=0).fit(X, y)
    joblib.dump((model, X, model.predict(X)), tmp_path / "model")
    code = """
import os
os.environ["OMP_NUM_THREADS"] = "2"
import multiprocessing, sys, joblib, numpy as np
model, X, expected = joblib.load(sys.argv[1])
def agrees(_):
    return bool(np.allclose(model.predict(X), expected, atol=1e-5))
agrees(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(agrees, range(2)).get(60), "torch" in sys.modules)
"""
    assert run_python(code, tmp_path / "model").strip() == "[True, True] False"
