"""Work on a ``distributed`` cluster, through Dask's own futures.

Every task is a pure function of its arguments, so Dask can run it again if its worker dies.
"""

import importlib.util
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

import dask
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed

from .encoded import Rows, joined_rows

Item = TypeVar("Item")

# A fit fails once the cluster has had no worker for this many seconds.
_NO_WORKER_SECONDS = 60.0
_POLL_SECONDS = 1


def _current_client() -> Any:
    """The ``distributed.Client`` that Dask computes with, or None under another scheduler."""
    client = getattr(get_scheduler(), "__self__", None)
    return client if hasattr(client, "nthreads") else None


def outside_worker_threads() -> AbstractContextManager[object]:
    """Inside a Dask task, gives up the worker's thread, which the fit's own tasks need."""
    if _current_client() is not None:
        from distributed import get_worker, worker_client

        with suppress(ValueError):  # This is no task.
            get_worker()
            return worker_client()  # type: ignore[no-any-return,unused-ignore]
    return nullcontext()


def _wait(client: Any, futures: Sequence[Any]) -> list[Any]:
    """The futures' results. Dask by itself would wait for a worker for ever."""
    results, last_seen = list[Any](), time.monotonic()
    while len(results) < len(futures):
        with suppress(TimeoutError):
            results.append(futures[len(results)].result(timeout=_POLL_SECONDS))
            continue
        if futures[len(results)].status == "error":
            futures[len(results)].result()
        if client.nthreads():
            last_seen = time.monotonic()
        elif time.monotonic() > last_seen + _NO_WORKER_SECONDS:
            raise RuntimeError(
                f"The Dask cluster has had no worker for {_NO_WORKER_SECONDS:g} seconds, so the "
                "fit was given up. Start workers, or see their logs for why they died."
            )
    return results


def compute(*tasks: Delayed) -> list[Any]:
    """As ``dask.compute``, but it fails if a cluster is left without workers."""
    if (client := _current_client()) is None:
        return list(dask.compute(*tasks))
    futures = client.compute(list(tasks))
    try:
        return _wait(client, futures)
    except BaseException:
        client.cancel(futures)
        raise
    finally:
        # A timeout's traceback would keep them until the next garbage collection.
        for future in futures:
            future.release()


def merged_in_pairs(tasks: Sequence[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """Merge items in a balanced tree that keeps their order."""
    while len(tasks) > 1:
        merged = [merge(*pair) for pair in zip(tasks[::2], tasks[1::2], strict=False)]
        tasks = [*merged, *tasks[2 * len(merged) :]]
    return tasks[0]


def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def _held(value: Item) -> Item:
    return value


def _work_on_share(
    work: Callable[[Any, Rows, int, int], Item],
    state: object,
    rows: Rows | None,
    share: slice,
    seeds: tuple[int, int],
) -> list[Item]:
    """A list of the result on one round's share of a buffer; empty if that has no rows."""
    from distributed import get_worker

    positions = np.random.default_rng(seeds[0]).permutation(rows.n_rows if rows else 0)[share]
    if rows is None or not len(positions):
        return []
    return [work(state, rows.map(itemgetter(positions)), seeds[1], get_worker().state.nthreads)]


def merge_present(merge: Callable[[Item, Item], Item], a: list[Item], b: list[Item]) -> list[Item]:
    """Merge two lists that each hold one item, or none."""
    return [merge(a[0], b[0])] if a and b else a or b


def count_training_workers() -> int:
    """The workers of the current cluster, if they all have torch; otherwise 0."""
    if (client := _current_client()) is None:
        return 0
    found = client.run(_has_torch, on_error="ignore")
    return len(found) if all(found.values()) else 0


class ClusterRounds(AbstractContextManager["ClusterRounds"]):
    """Training rows that stay on a cluster's workers. Each worker holds one buffer of rows at a
    time, and the client none. Leaving its context frees them."""

    def __init__(
        self,
        draw_buffers: Callable[[], list[list[Delayed]]],
        n_rows: int,
        n_workers: int,
        seed: int,
    ) -> None:
        """``draw_buffers`` gives an epoch's buffers, each as tasks that encode pieces of the
        table."""
        self.n_workers, self._draw_buffers, self._n_rows = n_workers, draw_buffers, n_rows
        self._client, self._rng = _current_client(), np.random.default_rng(seed)
        self._buffers: list[Any] = []
        self._shared: list[Any] = []

    def __exit__(self, *error: object) -> None:
        # The tasks that depend on these are cancelled with them.
        self._client.cancel(self._buffers + self._shared)

    def _share(self, value: object) -> Any:
        # Not scattered, since the scheduler could not restore that after a worker's death.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            self._shared.append(self._client.submit(partial(_held, value), pure=False))
        return self._shared[-1]

    def _submit_to_each(self, function: Callable[..., object], each: list[list[Any]]) -> list[Any]:
        """One task for each list of arguments, spread evenly over the workers that are alive."""
        workers = sorted(self._client.nthreads())
        submit = partial(self._client.submit, function, pure=False)
        if not workers:
            return [submit(*arguments) for arguments in each]
        return [
            submit(*arguments, workers=[workers[i % len(workers)]], allow_other_workers=True)
            for i, arguments in enumerate(each)
        ]

    def _load(self, buffers: list[list[Delayed]]) -> None:
        self._client.cancel(self._buffers)
        pieces = iter(self._client.compute([task for buffer in buffers for task in buffer]))
        each = [[next(pieces) for _ in buffer] for buffer in buffers]
        self._buffers = self._submit_to_each(joined_rows, each)

    def epoch(
        self,
        work: Callable[[Item, Rows, int, int], Item],
        merge: Callable[[Item, Item], Item],
        state: Callable[[], Item],
        round_rows: int,
    ) -> Iterator[Item]:
        """Go through all rows in rounds, and yield each round's merged results.

        In a round, each worker calls ``work(state(), rows, seed, its number of threads)`` on about
        ``round_rows`` of its rows. ``work`` must be the same in every epoch.
        """
        shared_work = self._shared[0] if self._shared else self._share(work)
        buffers, n = self._draw_buffers(), self.n_workers
        n_rounds = math.ceil(self._n_rows / len(buffers) / round_rows)
        merge_two = partial(self._client.submit, partial(merge_present, merge), pure=False)
        for start in range(0, len(buffers), n):
            # A table that fits the workers' buffers is read only once.
            if len(buffers) > n or not self._buffers:
                self._load(buffers[start : start + n])
            order = int(self._rng.integers(2**31))
            for k in range(n_rounds):
                shared, seeds = self._share(state()), self._rng.integers(2**31, size=n).tolist()
                each = [
                    [shared_work, shared, rows, slice(k, None, n_rounds), (order, seed)]
                    for rows, seed in zip(self._buffers, seeds, strict=True)
                ]
                results = self._submit_to_each(_work_on_share, each)
                [found] = _wait(self._client, [merged_in_pairs(results, merge_two)])
                self._client.cancel(self._shared.pop())
                yield from found
