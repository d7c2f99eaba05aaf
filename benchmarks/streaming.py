"""Stream the flights table, repeated, through skembed.dask on workers of one thread and 3 GB.

python benchmarks/streaming.py --data DIR [--rows 2000000] [--workers 1] [--small] [--accuracy]

Run each size in a process of its own, so that one's memory does not count for the next.
"""

import argparse
import math
import os
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask.dataframe as dd
import psutil
from dask.distributed import Client
from tables import Task, load

import skembed.dask
from skembed import MLPBackbone, TabEmbedClassifier, TabEmbedPipeline

ROWS_PER_FILE = 66_000


def write_parquet(task: Task, folder: str, n_rows: int) -> dd.DataFrame:
    """The training rows in their own order, over and over until there are ``n_rows``."""
    frame = task.X_train.assign(target=task.y_train).reset_index(drop=True)
    starts = range(0, len(frame), ROWS_PER_FILE)
    for repeat in range(math.ceil(n_rows / len(frame))):
        for start in starts:
            part = frame[start : start + ROWS_PER_FILE]
            part.to_parquet(f"{folder}/{repeat:05}-{start:09}.parquet", index=False)
    return dd.read_parquet(folder)


@contextmanager
def measured(name: str, n_rows: int, client: Client) -> Iterator[None]:
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    peaks, stop = [0] * len(processes), threading.Event()

    def watch() -> None:
        while not stop.wait(0.05):
            peaks[:] = map(max, peaks, (process.memory_info().rss for process in processes))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    start, cpu_before = time.perf_counter(), [sum(p.cpu_times()[:2]) for p in processes]
    yield
    cpu = [sum(p.cpu_times()[:2]) - before for p, before in zip(processes, cpu_before, strict=True)]
    rate = n_rows / (time.perf_counter() - start)
    stop.set()
    watcher.join()
    print(
        f"{name}: {n_rows:,} rows, {rate:,.0f} a second; peak MB: client {peaks[0] / 1e6:.0f}, "
        f"largest worker {max(peaks[1:]) / 1e6:.0f}; client's share of the CPU time "
        f"{cpu[0] / sum(cpu):.0%}",
        flush=True,
    )


def throughput(task: Task, frame: dd.DataFrame, client: Client, is_small: bool) -> None:
    X, n_rows = frame.drop(columns="target"), len(frame)
    pipe = TabEmbedPipeline(categorical=task.coded, max_epochs=1, random_state=0)
    if is_small:
        pipe.set_params(backbone=MLPBackbone(d_hidden=64), batch_size=2048)
    # Every process loads torch and Numba's kernels first.
    skembed.dask.fit(pipe, X.partitions[:2], frame["target"].partitions[:2])
    with measured("fit", n_rows, client):
        skembed.dask.fit(pipe, X, frame["target"])
    with measured("transform", n_rows, client):
        embedded = skembed.dask.transform(pipe, X)
        assert embedded.map_partitions(lambda part: len(part)).sum().compute() == n_rows


def accuracy(task: Task, folder: str) -> None:
    model = TabEmbedClassifier(categorical=task.coded, random_state=0)
    by_target = task.with_rows(task.y_train.argsort(kind="stable").to_numpy())
    for name, rows in {"on the cluster": task, "sorted by the target": by_target}.items():
        frame = write_parquet(rows, folder, 1)
        skembed.dask.fit(model, frame.drop(columns="target"), frame["target"])
        print(f"log loss {name}: {task.loss(model):.4f}", flush=True)
    print(f"log loss in memory: {task.loss(model.fit(task.X_train, task.y_train)):.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--small", action="store_true", help="a small network, for a quicker run")
    parser.add_argument("--accuracy", action="store_true", help="compare test losses instead")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", message="Column ")
    task = load(args.data, "flights")
    cluster = {"n_workers": args.workers, "threads_per_worker": 1, "memory_limit": "3GB"}
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(**cluster, host="127.0.0.1", dashboard_address=None) as client,
    ):
        if args.accuracy:
            accuracy(task, folder)
        else:
            throughput(task, write_parquet(task, folder, args.rows), client, args.small)


if __name__ == "__main__":
    main()
