"""What a target is (classes or numbers), and its coding for a loss."""

from typing import TypedDict

import numpy as np
import pandas as pd

from .._source import Chunk, Source
from .._table import Target
from ._moments import Moments, mean_and_scale, merge_moments, moments_of, standardise

REGRESSION, CLASSIFICATION = "regression", "classification"
_MAX_INTEGER_CLASSES = 30


class TargetCoding(TypedDict):
    """``classes`` for classification, or a ``mean`` and ``scale`` for each regression target."""

    classes: np.ndarray | None
    mean: np.ndarray
    scale: np.ndarray


def _target(chunk: Chunk) -> Target:
    assert chunk.target is not None
    return chunk.target


def find_classes(source: Source, task: str) -> np.ndarray | None:
    """The sorted classes, or None if the task is regression."""

    def within_limit(classes: np.ndarray, is_integer: bool) -> tuple[np.ndarray, bool] | None:
        is_counts = task == "auto" and is_integer and len(classes) > _MAX_INTEGER_CLASSES
        return None if is_counts else (classes, is_integer)

    def summarise(chunk: Chunk) -> tuple[np.ndarray, bool] | None:
        target = _target(chunk)
        is_numbers = target.kind == "floats" or (target.kind != "labels" and len(target.names) > 1)
        if task == "auto" and is_numbers:
            return None
        labels = target.labels()
        classes = np.sort(pd.unique(labels) if labels.dtype == object else np.unique(labels))
        return within_limit(classes, target.kind == "integers")

    if task == REGRESSION:
        return None
    found = source.reduce(
        summarise, lambda a, b: a and b and within_limit(np.union1d(a[0], b[0]), a[1])
    )
    return None if found is None else found[0]


def fit_coding(source: Source, classes: np.ndarray | None) -> TargetCoding:
    if classes is not None:
        return TargetCoding(classes=classes, mean=np.empty(0), scale=np.empty(0))
    moments: Moments = source.reduce(lambda c: moments_of(_target(c).numbers()), merge_moments)
    mean, scale = mean_and_scale(moments)
    return TargetCoding(classes=None, mean=mean, scale=scale)


def encode_target(target: Target, coding: TargetCoding) -> np.ndarray:
    """Class codes of shape (n_rows,), or z-scores of shape (n_rows, n_targets)."""
    if coding["classes"] is None:
        if len(target.names) != len(coding["mean"]):
            raise ValueError(
                f"The target has the columns {target.names}, but {len(coding['mean'])} were fitted."
            )
        return standardise(target.numbers(), coding["mean"], coding["scale"])
    labels = target.labels()
    codes = pd.Index(coding["classes"]).get_indexer(pd.Index(labels))
    if (codes < 0).any():
        raise ValueError(
            f"The target {target.names[0]!r} holds {labels[codes < 0].tolist()[0]!r}, which is "
            f"not among the training classes {coding['classes'].tolist()!r:.200}. Drop those rows."
        )
    return np.asarray(codes, dtype=np.int64)
