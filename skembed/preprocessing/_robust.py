"""Robust scaling with a smooth clip, as in RealMLP (Holzmüller et al., 2024)."""

from typing import TypedDict

import numpy as np

from .._source import Chunk, Source
from ._moments import standardise
from ._sample import Sample, draw_sample, merge_samples, quantiles

_SAMPLE_SIZE = 100_000
_CLIP = 3.0


class RobustScale(TypedDict):
    median: np.ndarray
    spread: np.ndarray


def fit_robust(source: Source, seed: int) -> RobustScale:
    """Each column's median and interquartile range, or half its range where that is zero."""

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
    return RobustScale(median=middle, spread=np.where(spread > 0, spread, 1.0))


def scale_robustly(numbers: np.ndarray, scale: RobustScale) -> np.ndarray:
    scores = standardise(numbers, scale["median"], scale["spread"], limit=1e100)
    stretch = scores * scores
    stretch *= 1 / _CLIP**2
    stretch += 1
    scores /= np.sqrt(stretch, out=stretch)
    return scores
