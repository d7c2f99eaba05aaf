"""The wall time of a fit under each ``n_jobs``, on an idle machine and with every core busy.

    python benchmarks/threads.py

Leave ``OMP_NUM_THREADS`` unset. Each time is the better of two fits.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd
from sklearn.datasets import make_friedman1

from skembed import TabEmbedRegressor

X, Y = make_friedman1(5000, n_features=12, noise=1, random_state=0)


@contextmanager
def busy(n_cores: int) -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", "while 1: pass"]) for _ in range(n_cores)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def seconds(n_jobs: int | None) -> float:
    model = TabEmbedRegressor(max_epochs=8, patience=8, n_jobs=n_jobs, random_state=0)
    start = time.perf_counter()
    model.fit(X, Y)
    return time.perf_counter() - start


def main() -> None:
    seconds(1)
    times = {}
    for name, n_cores in (("idle", 0), ("busy", os.cpu_count() or 1)):
        with busy(n_cores):
            times[name] = {f"n_jobs={n}": min(seconds(n), seconds(n)) for n in (None, 1, -1)}
    print(pd.DataFrame(times).round(1).to_string())


if __name__ == "__main__":
    main()
