"""Requests that are refused at once, because they could only exhaust the memory."""

import os
import sys
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

MAX_BINS = 65_535
MAX_HARMONICS = 10_000
MAX_WIDTH = 8_192
MAX_TAGS = 2_000
MAX_VECTOR_LENGTH = 32_768
# Below this many bytes, the limits are not even looked up.
_HARMLESS = 2**26


class TooLargeError(ValueError, MemoryError):
    """A parameter value whose result could not be held in memory."""


def _container_limits() -> list[int]:
    """The memory limits of this process's Linux control groups (v1 and v2) and of their parents."""
    root, membership = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    folders = {folder for group in groups for folder in (group, *group.parents)}
    files = [root / folder / "memory.max" for folder in folders]
    files += [root / "memory" / folder / "memory.limit_in_bytes" for folder in folders]
    texts = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(text) for text in texts if text.isdigit()]


def memory_limit() -> int:
    """The least of the machine's memory and the limits on this process."""
    if sys.platform == "win32":
        return 2**40
    import resource

    own = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(limit for limit in (physical, *own, *_container_limits()) if limit > 0)


def memory_held() -> int:
    """The bytes that this process holds in memory, apart from mapped files. It is 0 outside
    Linux."""
    if not (pages := Path("/proc/self/statm")).exists():
        return 0
    resident, of_files = map(int, pages.read_text().split()[1:3])
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE")


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.1f} GB"


def check_memory(n_bytes: int, what: str, fix: str) -> None:
    if n_bytes > _HARMLESS and n_bytes > (limit := memory_limit()):
        raise TooLargeError(
            f"{what} would need {_size(n_bytes)} of memory, and this process may use "
            f"{_size(limit)}. {fix}"
        )


def check_width(name: str, value: int, limit: int) -> None:
    """Refuse an absurd number of outputs for one column."""
    if value > limit:
        raise TooLargeError(
            f"{name}={value} would need {_size(4 * int(value) * 10**6)} of memory for each column "
            f"of a million rows. Set {name} to at most {limit}."
        )


def allocate(
    shape: tuple[int, ...], dtype: DTypeLike, parameter: str | None, order: Literal["C", "F"] = "C"
) -> np.ndarray:
    """An empty output, if it fits. ``parameter`` names what sets its width."""
    n_bytes = np.dtype(dtype).itemsize
    for length in shape:
        n_bytes *= int(length)
    if n_bytes > _HARMLESS:
        fix = "Pass fewer rows at a time" + (f", or lower {parameter}." if parameter else ".")
        check_memory(n_bytes, f"An output of shape {tuple(map(int, shape))}", fix)
    return np.empty(shape, dtype, order)
