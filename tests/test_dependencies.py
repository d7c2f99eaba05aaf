"""What skembed assumes of the libraries and the system around it."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, mixed_table, run_python, small
from sklearn.utils import all_estimators

from skembed import TemporalFeaturizer
from skembed._table import TimeFormat, Timestamps, read_table


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It forks.")
def test_a_child_that_is_forked_while_blas_is_limited_gets_its_threads_back():
    run_python(
        """
import os
os.environ["OPENBLAS_NUM_THREADS"] = "2"
import threading, threadpoolctl
from skembed._utils.parallel import serial_blas

def n_threads():
    pools = threadpoolctl.threadpool_info()
    return min(pool["num_threads"] for pool in pools if pool["user_api"] == "blas")

def hold():
    with serial_blas():
        inside.set()
        done.wait()

before = n_threads()
inside, done = threading.Event(), threading.Event()
threading.Thread(target=hold, daemon=True).start()
inside.wait()
assert n_threads() == 1
if not os.fork():
    os._exit(n_threads())
assert os.waitstatus_to_exitcode(os.wait()[1]) == before
"""
    )


@pytest.mark.slow
def test_names_in_dates_are_english_in_any_locale(tmp_path, monkeypatch):
    command = ["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8"]
    if not shutil.which("localedef") or subprocess.run(command, check=False).returncode:
        pytest.skip("The system cannot build a German locale.")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    run_python(
        """
import locale, time
locale.setlocale(locale.LC_ALL, "de_DE.UTF-8")
assert time.strftime("%B", (2024, 10, 1, 0, 0, 0, 0, 1, 0)) == "Oktober"
from skembed import TemporalFeaturizer
written = [["Tuesday, 1 October 2024 3:00 PM"], ["Friday, 13 December 2024 12:30 AM"]]
iso = [["2024-10-01T15:00"], ["2024-12-13T00:30"]]
first, second = (TemporalFeaturizer().fit_transform(rows) for rows in (written, iso))
assert (first == second).all()
"""
    )


def test_a_far_date_in_iso_text_is_a_time():
    cells = ["2024-01-02", "9999-12-31", "0001-01-01T06:00"]
    seconds = read_table(pd.DataFrame({"t": cells})).times(0, TimeFormat()).seconds
    assert_same(seconds, np.array(cells, "datetime64[s]").astype(float), 0)
    with pytest.raises(ValueError, match="'t' is a time column but holds '9999-13-31'"):
        TemporalFeaturizer().fit(pd.DataFrame({"t": ["2024-01-02", "9999-13-31"]}))


def test_summer_time_goes_on_after_2037():
    noons = np.array(["2050-01-01T12", "2050-07-01T12"], "datetime64[s]").astype(float)
    assert (Timestamps(noons, "UTC").wall_clock("Europe/Oslo") - noons).tolist() == [3600, 7200]
    assert (noons - Timestamps(noons, "naive").elapsed("Europe/Oslo")).tolist() == [3600, 7200]


@pytest.mark.slow
@pytest.mark.parametrize("n_folds", [1, 3])
def test_no_estimator_of_scikit_learns_is_fitted_for_mlflow_to_log(n_folds, monkeypatch):
    for _, cls in all_estimators():
        monkeypatch.setattr(cls, "fit", None, raising=False)
    assert small(n_folds=n_folds).fit_transform(*mixed_table()).shape == (120, 48)
