"""What a target is (classes or numbers), and its coding for a loss."""

from typing import TypedDict

import numpy as np
import pandas as pd

from .._source import Chunk, Source
from .._table import Target
from ._moments import Moments, mean_and_scale, merge_moments, moments_of, standardise

REGRESSION, CLASSIFICATION = "regression", "classification"
_MAX_INTEGER_CLASSES = 30
# The classes so far and whether they are integers; None once the task is known to be regression.
_Found = tuple[np.ndarray, bool] | None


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

    def within_limit(classes: np.ndarray, is_integer: bool) -> _Found:
        is_counts = task == "auto" and is_integer and len(classes) > _MAX_INTEGER_CLASSES
        return None if is_counts else (classes, is_integer)

    def summarise(chunk: Chunk) -> _Found:
        target = _target(chunk)
        is_numbers = target.kind == "floats" or (target.kind != "labels" and len(target.names) > 1)
        if task == "auto" and is_numbers:
            return None
        labels = target.labels()
        classes = np.sort(pd.unique(labels) if labels.dtype == object else np.unique(labels))
        return within_limit(classes, target.kind == "integers")

    def merge(first: _Found, second: _Found) -> _Found:
        return first and second and within_limit(np.union1d(first[0], second[0]), first[1])

    found = None if task == REGRESSION else source.reduce(summarise, merge)
    return None if found is None else found[0]


def fit_coding(source: Source, classes: np.ndarray | None) -> TargetCoding:
    if classes is not None:
        return TargetCoding(classes=classes, mean=np.empty(0), scale=np.empty(0))
    moments: Moments = source.reduce(lambda c: moments_of(_target(c).numbers()), merge_moments)
    mean, scale = mean_and_scale(moments)
    return TargetCoding(classes=None, mean=mean, scale=scale)


def encode_target(target: Target | None, coding: TargetCoding | None) -> np.ndarray | None:
    """Class codes of shape (n_rows,), or z-scores of shape (n_rows, n_targets)."""
    if target is None or coding is None:
        return None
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
