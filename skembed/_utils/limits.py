"""Requests that are refused at once, because they could only exhaust the memory."""

import os
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

MAX_BINS = 65_535
MAX_HARMONICS = 10_000
MAX_WIDTH = 8_192


class TooLargeError(ValueError, MemoryError):
    """A parameter value whose result could not be held in memory."""


def _physical_memory() -> int:
    if not hasattr(os, "sysconf"):
        return 2**40
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


_MEMORY = _physical_memory()


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.1f} GB"


def check_memory(n_bytes: int, what: str, fix: str) -> None:
    if n_bytes > _MEMORY:
        raise TooLargeError(
            f"{what} would need {_size(n_bytes)} of memory, and this machine has "
            f"{_size(_MEMORY)}. {fix}"
        )


def check_width(name: str, value: int, limit: int) -> None:
    """Refuse an absurd number of outputs for one column."""
    if value > limit:
        raise TooLargeError(
            f"{name}={value} would need {_size(4 * int(value) * 10**6)} of memory for each column "
            f"of a million rows. Set {name} to at most {limit}."
        )


def allocate(
    shape: tuple[int, ...], dtype: DTypeLike, parameter: str, order: Literal["C", "F"] = "C"
) -> np.ndarray:
    """An empty output, if it fits. ``parameter`` names what sets its width."""
    n_bytes = np.dtype(dtype).itemsize
    for length in shape:
        n_bytes *= int(length)
    if n_bytes > _MEMORY:
        fix = f"Lower {parameter}, transform fewer rows at a time, or use skembed.dask."
        check_memory(n_bytes, f"An output of shape {tuple(map(int, shape))}", fix)
    return np.empty(shape, dtype, order)
