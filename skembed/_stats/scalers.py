"""The ways to bring numbers to a size that a network can take. Gaps stay NaN."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from .._data.chunks import Chunk, Source
from .._table import read_table
from .._utils.ops import NUMPY, Array, Ops
from .._utils.parallel import map_blocks
from .._utils.records import stored_as
from .moments import (
    Moments,
    block_moments,
    mean_and_scale,
    merge_moments,
    standardise,
    unstandardise,
)
from .sample import Sample, draw_sample, merge_samples, quantiles

_SAMPLE_SIZE = 100_000
_CLIP = 3.0
# Scaled outliers stop here, so that their squares stay finite in float32.
LIMIT = 1e15
_RAW_MAX = float(np.finfo(np.float32).max)


class Scaler(ABC):
    """``scale(ops, prepare(numbers))`` is the scaled block."""

    # Whether the result is small enough that no network overflows on it.
    is_bounded = True
    # Why it cannot be exported, if prepare changes the numbers.
    export_obstacle: str | None = None
    # The b of a last step x / sqrt(1 + b * x**2).
    bend = 0.0

    def prepare(self, numbers: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """The step that only NumPy can take, and that may refuse a column by name."""
        return numbers

    @abstractmethod
    def scale(self, ops: Ops[Array], numbers: Array) -> Array: ...

    def renewed(self, sample: np.ndarray, is_moved: np.ndarray) -> Self:
        """Fitted anew on a block of numbers, at least for the columns that have moved."""
        return self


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


@stored_as("zscore")
@dataclass(frozen=True)
class ZScore(Scaler):
    """The z-score; with ``is_power``, that of sign(x) * log1p(|x|)."""

    mean: np.ndarray
    deviation: np.ndarray
    is_power: bool

    @staticmethod
    def summarise(source: Source, is_power: bool) -> Moments:
        def of_block(numbers: np.ndarray) -> Moments:
            return block_moments(NUMPY.signed_log1p(numbers) if is_power else numbers)

        def of_part(numbers: np.ndarray) -> list[Moments]:
            return map_blocks(lambda rows: of_block(numbers[rows]), *numbers.shape)

        def of_chunk(chunk: Chunk) -> Moments:
            blocks = (m for _, part in chunk.table.chunks() for m in of_part(part.numbers()))
            return reduce(merge_moments, blocks)

        return source.reduce(of_chunk, merge_moments)

    @classmethod
    def of(cls, moments: Moments, is_power: bool) -> Self:
        return cls(*mean_and_scale(moments), is_power)

    def scores(self, ops: Ops[Array], numbers: Array) -> Array:
        tamed = ops.signed_log1p(numbers) if self.is_power else numbers
        return standardise(ops, tamed, self.mean, self.deviation)

    def scale(self, ops: Ops[Array], numbers: Array) -> Array:
        return ops.clip(self.scores(ops, numbers), -LIMIT, LIMIT)

    def renewed(self, sample: np.ndarray, is_moved: np.ndarray) -> Self:
        new = self.of(self.summarise(Chunk(read_table(sample)), self.is_power), self.is_power)
        mean, deviation = np.where(is_moved, [new.mean, new.deviation], [self.mean, self.deviation])
        return replace(self, mean=mean, deviation=deviation)

    def invert(self, scores: np.ndarray) -> np.ndarray:
        values = unstandardise(NUMPY, scores, self.mean, self.deviation)
        return np.copysign(np.expm1(np.abs(values)), values) if self.is_power else values


@stored_as("robust")
@dataclass(frozen=True)
class Robust(Scaler):
    """Robust scaling with a smooth clip, as in RealMLP (Holzmüller et al., 2024)."""

    median: np.ndarray
    # The interquartile range, or half the range where that is zero.
    spread: np.ndarray
    bend = 1 / _CLIP**2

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
        stretch *= self.bend
        stretch += 1
        scores /= ops.xp.sqrt(stretch)
        return scores

    def renewed(self, sample: np.ndarray, is_moved: np.ndarray) -> Self:
        new = self.fit(Chunk(read_table(sample)), 0)
        return type(self)(*np.where(is_moved, [new.median, new.spread], [self.median, self.spread]))
