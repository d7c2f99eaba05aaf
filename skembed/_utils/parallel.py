"""Cache-sized blocks of NumPy work, spread over threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_BLOCK_CELLS = 2**16
_MAX_THREADS = 8
_cpu_count = cache(cpu_count)
_controller = cache(ThreadpoolController)
_LIMITING = threading.Lock()
# The limit that serial_blas has set, while it lasts.
_limits: list[Any] = []


def _n_cores() -> int:
    # joblib and Dask set this variable in their workers, to share the cores out.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(limit) if limit.isdigit() else _cpu_count(), 1)


def _thread_limit() -> int | None:
    """The number of threads that ``threadpool_limits`` allows, or None if it sets no limit. As in
    scikit-learn, it is read from OpenMP."""
    pools = _controller().select(user_api="openmp").lib_controllers
    # torch sets its pool to suit itself.
    own = [pool for pool in pools if "torch" not in pool.filepath.split(os.sep)] or pools
    limit = min((pool.num_threads for pool in own), default=_n_cores())
    return limit if limit < _n_cores() else None


def _n_threads() -> int:
    return min(_thread_limit() or _n_cores(), _MAX_THREADS)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread while our own threads use the cores. Only the first of several
    callers sets the limit, so that the right value is restored."""
    if not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        _limits.append(_controller().limit(limits=1, user_api="blas"))
        yield
    finally:
        _lift_limit()


def _lift_limit() -> None:
    while _limits:
        _limits.pop().restore_original_limits()
    if _LIMITING.locked():
        _LIMITING.release()


if hasattr(os, "register_at_fork"):
    # The thread that would lift the limit does not exist in a forked child.
    os.register_at_fork(after_in_child=_lift_limit)


def thread_map(work: Callable[[Item], Result], items: Sequence[Item], cells: int) -> list[Result]:
    """``work`` on each item, in threads if the ``cells`` that they cover make it pay."""
    n_threads = min(_n_threads(), len(items)) if cells > 2 * _BLOCK_CELLS else 1
    if n_threads <= 1:
        return [work(item) for item in items]
    # Neighbouring items go to one thread, so that threads write to different pages.
    size = -(-len(items) // n_threads)
    shares = [items[start : start + size] for start in range(0, len(items), size)]
    with serial_blas(), ThreadPoolExecutor(n_threads) as pool:
        done = pool.map(lambda share: [work(item) for item in share], shares)
        return [result for share in done for result in share]


def map_blocks(
    work: Callable[[slice], Result], n_rows: int, width: int, multiple: int = 1
) -> list[Result]:
    """``work`` on consecutive runs of rows, each of about one cache's worth of cells. All but the
    last have a multiple of ``multiple`` rows."""
    size = max(_BLOCK_CELLS // max(width, 1), 64)
    size += -size % multiple
    blocks = [slice(start, start + size) for start in range(0, n_rows, size)]
    return thread_map(work, blocks, n_rows * width)
