"""Numba's kernels, each tested equal to a plain path. They start no threads, so forks are safe."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pickle import UnpicklingError
from typing import Any

import numba
import numpy as np

_compile = partial(numba.njit, nogil=True, error_model="numpy", fastmath={"contract"})


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function, through Numba's cache on disk for as long as that works."""
    compiled = [_compile()(function)]
    # Numba raises this if it has no folder to write to.
    with suppress(RuntimeError):
        compiled.append(_compile(cache=True)(function))

    def run(*arguments: object) -> Any:
        try:
            return compiled[-1](*arguments)
        except (OSError, EOFError, UnpicklingError, RuntimeError):
            compiled.append(_compile()(function))
            return compiled[-1](*arguments)

    return run


# Taylor's coefficients, highest first.
_SINE = tuple(np.float32((-1) ** k / math.factorial(2 * k + 1)) for k in range(5, -1, -1))
_COSINE = tuple(np.float32((-1) ** k / math.factorial(2 * k)) for k in range(6, -1, -1))
_ARTANH = tuple(2 / (2 * k + 1) for k in range(10, -1, -1))
_ROOT_OF_HALF = int(np.float64(0.5**0.5).view(np.int64))


@kernel
def ramp_sums(
    ends: np.ndarray, rises: np.ndarray, slopes: np.ndarray, x: np.ndarray, bins: np.ndarray,
    fractions: np.ndarray,
) -> np.ndarray:  # fmt: skip
    n_rows, n_columns = x.shape
    sums = np.empty((n_rows, n_columns, ends.shape[2]), np.float32)
    for i in range(n_rows):
        for j in range(n_columns):
            # An unsigned index spares Numba's check for a negative one.
            at = np.uintp(min(max(bins[i, j], 0), ends.shape[1] - 1))
            back, value = fractions[i, j] - np.float32(1), x[i, j]
            for k in range(ends.shape[2]):
                sums[i, j, k] = ends[j, at, k] + rises[j, at, k] * back + slopes[j, k] * value
    return sums


@kernel
def locate(
    values: np.ndarray, origins: np.ndarray, densities: np.ndarray, lowest_bins: np.ndarray,
    first_slots: np.ndarray, lefts: np.ndarray, widths: np.ndarray, depth: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    bins, fractions = np.empty(values.shape, np.intp), np.empty(values.shape)
    for i in range(len(values)):
        for j in range(values.shape[1]):
            value = values[i, j]
            cell = int(min(max((value - origins[j]) * densities[j], 0), lowest_bins.shape[1] - 1))
            slot = first_slots[j] + lowest_bins[j, np.uintp(cell)]
            for level in range(depth - 1, -1, -1):
                slot += (value >= lefts[np.uintp(slot + (1 << level))]) << level
            bins[i, j] = slot - first_slots[j]
            fractions[i, j] = (value - lefts[np.uintp(slot)]) / widths[np.uintp(slot)]
    return bins, fractions


@kernel
def waves(x: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosines and sines of ``x`` times ``rates``, both from Taylor series of half the angle."""
    shape = *x.shape, rates.shape[1]
    all_cosines, all_sines = np.empty(shape, np.float32), np.empty(shape, np.float32)
    for j in range(len(x)):
        cosines, sines = all_cosines[j].ravel(), all_sines[j].ravel()
        for i in range(x.shape[1]):
            for k in range(rates.shape[1]):
                all_sines[j, i, k] = x[j, i] * rates[j, k]
        for i in range(len(sines)):
            turns = sines[i] * (1 / math.tau)
            half = np.float32((turns - np.rint(turns)) * math.pi)
            square, sine, cosine = half * half, np.float32(0), np.float32(0)
            for k in range(len(_SINE)):
                sine = sine * square + _SINE[k]
            for k in range(len(_COSINE)):
                cosine = cosine * square + _COSINE[k]
            sine *= half
            cosines[i], sines[i] = np.float32(1) - (sine + sine) * sine, (sine + sine) * cosine
    return all_cosines, all_sines


@kernel
def signed_log1p(x: np.ndarray) -> np.ndarray:
    """sign(x) * log1p(|x|). It does not call the C library, so that it can use vector
    instructions."""
    logs = np.empty_like(x)
    for i in range(len(x)):
        size = abs(x[i])
        above = size + 1
        bits = np.float64(above).view(np.int64)
        exponent = (bits - _ROOT_OF_HALF) >> 52
        mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
        ratio, series = (mantissa - 1) / (mantissa + 1), 0.0
        for k in range(len(_ARTANH)):
            series = series * (ratio * ratio) + _ARTANH[k]
        # The last term undoes the rounding of the sum.
        log = np.int32(exponent) * math.log(2) + (ratio * series + (size - (above - 1)) / above)
        logs[i] = math.copysign(log, x[i])
    return logs
