"""The arithmetic of ``PowerZScore``: plain z-scores, and robust ones.

Each kind is fitted from a summary of the rows, which can be merged with that of further rows.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np

from ..._data.chunks import Chunk, Source
from ..._utils.moments import (
    block_moments,
    mean_and_scale,
    merge_moments,
    standardise,
    unstandardise,
)
from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.parallel import map_blocks
from ..._utils.quantiles import Sample, draw_sample, merge_samples, quantiles, thin
from ..._utils.records import stored_as

# A network's inputs stop here, so that their squares stay finite in float32.
LIMIT = 1e15
# The quartiles come from a sample of this many values, of which a fitted scaler keeps a few.
_SAMPLE_SIZE, _KEPT_SIZE = 100_000, 128

# The ``Moments`` of all columns for plain z-scores, and each column's ``Sample`` for robust ones.
Summary = Any


@stored_as("zscore")
@dataclass(frozen=True)
class ZScore:
    """The z-score of each column's values x, or with ``is_power``, of sign(x) * log1p(|x|)."""

    mean: np.ndarray
    deviation: np.ndarray
    is_power: bool

    # If the last step is the soft clip x / sqrt(1 + b * x**2), that b.
    soft_clip: ClassVar[float] = 0.0

    @staticmethod
    def summarise(source: Source, is_power: bool) -> Summary:
        def of_block(numbers: np.ndarray) -> Summary:
            return block_moments(NUMPY.signed_log1p(numbers) if is_power else numbers)

        def of_part(numbers: np.ndarray) -> list[Summary]:
            return map_blocks(lambda rows: of_block(numbers[rows]), *numbers.shape)

        def of_chunk(chunk: Chunk) -> Summary:
            blocks = (m for _, part in chunk.table.chunks() for m in of_part(part.numbers()))
            return reduce(merge_moments, blocks)

        return source.reduce(of_chunk, merge_moments)

    @staticmethod
    def merge(first: Summary, second: Summary) -> Summary:
        return merge_moments(first, second)

    @staticmethod
    def choose(is_first: np.ndarray, first: Summary, second: Summary) -> Summary:
        """A summary that takes each column from one of two."""
        return {name: np.where(is_first, first[name], second[name]) for name in first}

    @staticmethod
    def condense(summary: Summary) -> Summary:
        """The summary, cut down to what a fitted scaler keeps."""
        return summary

    @staticmethod
    def is_empty(summary: Summary) -> np.ndarray:
        """A mask of the columns that have no value."""
        return np.asarray(summary["count"] == 0)

    @classmethod
    def of(cls, summary: Summary, is_power: bool) -> Self:
        return cls(*mean_and_scale(summary), is_power)

    def _standardised(self, ops: Ops[Array], numbers: Array, *limit: float) -> Array:
        tamed = ops.signed_log1p(numbers) if self.is_power else numbers
        return standardise(ops, tamed, self.mean, self.deviation, *limit)

    def scores(self, ops: Ops[Array], numbers: Array) -> Array:
        return self._standardised(ops, numbers)

    def network_scores(self, ops: Ops[Array], numbers: Array) -> Array:
        """The scores as a network takes them: float32, and within ±LIMIT."""
        return ops.cast(self._standardised(ops, numbers, LIMIT), np.float32)

    def invert(self, scores: np.ndarray) -> np.ndarray:
        values = unstandardise(NUMPY, scores, self.mean, self.deviation)
        return np.copysign(np.expm1(np.abs(values)), values) if self.is_power else values


@stored_as("robust_zscore")
@dataclass(frozen=True)
class RobustZScore(ZScore):
    """Robust scaling with a soft clip at ±3, as in RealMLP (Holzmüller et al., 2024).

    ``mean`` holds the medians, and ``deviation`` the interquartile ranges; or half the range, where
    the quartiles are equal.
    """

    soft_clip = 1 / 3**2

    @staticmethod
    def summarise(source: Source, is_power: bool) -> list[Sample]:
        def of_chunk(chunk: Chunk) -> list[Sample]:
            columns = (chunk.table.numbers([j])[:, 0] for j in range(chunk.table.n_columns))
            tamed = map(NUMPY.signed_log1p, columns) if is_power else columns
            return [draw_sample(column, _SAMPLE_SIZE, seed=0) for column in tamed]

        return source.reduce(of_chunk, RobustZScore.merge)

    @staticmethod
    def merge(first: list[Sample], second: list[Sample]) -> list[Sample]:
        return [merge_samples(a, b, _SAMPLE_SIZE) for a, b in zip(first, second, strict=True)]

    @staticmethod
    def choose(is_first: np.ndarray, first: list[Sample], second: list[Sample]) -> list[Sample]:
        return [a if own else b for own, a, b in zip(is_first, first, second, strict=True)]

    @staticmethod
    def condense(summary: list[Sample]) -> list[Sample]:
        return [thin(sample, _KEPT_SIZE) for sample in summary]

    @staticmethod
    def is_empty(summary: list[Sample]) -> np.ndarray:
        return np.array([not len(sample["values"]) for sample in summary])

    @classmethod
    def of(cls, summary: list[Sample], is_power: bool) -> Self:
        levels = np.linspace(0, 1, 5)
        low, lower, middle, upper, high = np.transpose([
            quantiles(s["values"], s["weights"], levels) if len(s["values"]) else np.zeros(5)
            for s in summary
        ])  # fmt: skip
        with np.errstate(over="ignore"):
            spread = np.where(upper > lower, np.nan_to_num(upper - lower), high / 2 - low / 2)
        return cls(middle, np.where(spread > 0, spread, 1.0), is_power)

    def _clipped(self, ops: Ops[Array], scores: Array) -> Array:
        stretch = scores * scores
        stretch *= self.soft_clip
        stretch += 1
        scores /= ops.xp.sqrt(stretch)
        return scores

    def scores(self, ops: Ops[Array], numbers: Array) -> Array:
        return self._clipped(ops, self._standardised(ops, numbers, LIMIT))

    def network_scores(self, ops: Ops[Array], numbers: Array) -> Array:
        return self._clipped(ops, super().network_scores(ops, numbers))

    def invert(self, scores: np.ndarray) -> np.ndarray:
        room = np.maximum(1 - self.soft_clip * scores**2, np.finfo(np.float64).eps)
        return super().invert(scores / np.sqrt(room))
