"""The ways to bring numbers to a size that a network can take. Gaps stay NaN."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from sklearn.base import BaseEstimator

from ..._data.chunks import Chunk, Source
from ..._estimator import fitted_state
from ..._table import read_table
from ..._utils.moments import (
    standardise,
)
from ..._utils.ops import Array, Ops
from ..._utils.quantiles import Sample, draw_sample, merge_samples, quantiles
from ..._utils.records import stored_as
from ._zscore import PowerZScore, rescaled

_SAMPLE_SIZE = 100_000
_CLIP = 3.0
# Scaled outliers stop here, so that their squares stay finite in float32.
LIMIT = 1e15
_RAW_MAX = float(np.finfo(np.float32).max)


class Transformer(Protocol):
    """A scaler of the user's."""

    def fit(self, X: Any, /) -> object: ...

    def transform(self, X: Any, /) -> np.ndarray: ...


class Scaler(ABC):
    """Scales a block of numbers in two steps: ``scale(ops, prepare(numbers))``."""

    # Whether the result is small enough that no network overflows on it.
    is_bounded = True
    # The reason why it cannot be exported to ONNX, if there is one.
    export_obstacle: str | None = None
    # If its last step is the soft clip x / sqrt(1 + b * x**2), that b.
    soft_clip = 0.0

    def prepare(self, numbers: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """The part of the scaling that runs only in NumPy. It may refuse a column by name."""
        return numbers

    @abstractmethod
    def scale(self, ops: Ops[Array], numbers: Array) -> Array: ...

    def extended(self, sample: np.ndarray, has_moved: np.ndarray) -> Self:
        """The scaler for a further fit, with at least the marked columns fitted anew on
        ``sample``."""
        return self

    @property
    def estimator(self) -> BaseEstimator | None:
        """The fitted scikit-learn transformer that does the scaling, if there is one."""
        return None


@stored_as("unscaled")
@dataclass(frozen=True)
class Unscaled(Scaler):
    is_bounded = False

    def prepare(self, numbers: np.ndarray, names: Sequence[str]) -> np.ndarray:
        if (too_large := np.abs(numbers) > _RAW_MAX).any():
            raise ValueError(
                f"Column {names[np.argwhere(too_large)[0, 1]]!r} holds {numbers[too_large][0]:g}, "
                "which float32 cannot hold. Use a scaler, such as scaler='robust'."
            )
        return numbers

    def scale(self, ops: Ops[Array], numbers: Array) -> Array:
        return numbers


@stored_as("standard")
@dataclass(frozen=True)
class Standard(Scaler):
    """What ``scaler="zscore"`` and ``scaler="power"`` mean: a fitted ``PowerZScore``."""

    zscore: PowerZScore

    def scale(self, ops: Ops[Array], numbers: Array) -> Array:
        scores = fitted_state(self.zscore).encode(ops, numbers, self.zscore.fill_value)
        return ops.clip(scores, -LIMIT, LIMIT)

    def extended(self, sample: np.ndarray, has_moved: np.ndarray) -> Self:
        return type(self)(rescaled(self.zscore, sample, has_moved))

    @property
    def estimator(self) -> PowerZScore:
        return self.zscore


@stored_as("robust")
@dataclass(frozen=True)
class Robust(Scaler):
    """Robust scaling with a smooth clip, as in RealMLP (Holzmüller et al., 2024)."""

    median: np.ndarray
    # The interquartile range, or half the range where that is zero.
    spread: np.ndarray
    soft_clip = 1 / _CLIP**2

    @classmethod
    def fit(cls, source: Source, seed: int) -> Self:
        def summarise(chunk: Chunk) -> list[Sample]:
            columns = (chunk.table.numbers([j])[:, 0] for j in range(chunk.table.n_columns))
            return [draw_sample(column, _SAMPLE_SIZE, seed) for column in columns]

        def merge(first: list[Sample], second: list[Sample]) -> list[Sample]:
            return [merge_samples(a, b, _SAMPLE_SIZE) for a, b in zip(first, second, strict=True)]

        levels = np.linspace(0, 1, 5)
        low, lower, middle, upper, high = np.transpose([
            quantiles(s["values"], s["weights"], levels) if len(s["values"]) else np.zeros(5)
            for s in source.reduce(summarise, merge)
        ])  # fmt: skip
        with np.errstate(over="ignore"):
            spread = np.where(upper > lower, np.nan_to_num(upper - lower), high / 2 - low / 2)
        return cls(middle, np.where(spread > 0, spread, 1.0))

    def scale(self, ops: Ops[Array], numbers: Array) -> Array:
        scores = ops.cast(standardise(ops, numbers, self.median, self.spread, LIMIT), np.float32)
        stretch = scores * scores
        stretch *= self.soft_clip
        stretch += 1
        scores /= ops.xp.sqrt(stretch)
        return scores

    def extended(self, sample: np.ndarray, has_moved: np.ndarray) -> Self:
        new = self.fit(Chunk(read_table(sample)), 0)
        return type(self)(
            *np.where(has_moved, [new.median, new.spread], [self.median, self.spread])
        )
