"""``class_weight``, as weights of rows."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._data.chunks import Chunk, Source
from .._utils import rules
from .target import ClassCodes, target_of

_WEIGHT = rules.number(0, with_low=True)
CLASS_WEIGHT = (
    rules.one_of("balanced")
    | rules.Rule(
        "a dict that gives classes finite weights of at least 0",
        lambda v: isinstance(v, Mapping) and all(map(_WEIGHT.accepts, v.values())),
    )
    | rules.NONE
)


def _of_rows(coding: ClassCodes, weights: np.ndarray, chunk: Chunk) -> np.ndarray:
    return weights[coding.encode(target_of(chunk))]


def class_weigher(
    class_weight: str | Mapping[Any, float], coding: ClassCodes, source: Source
) -> Callable[[Chunk], np.ndarray]:
    """A function that gives what scikit-learn's ``compute_sample_weight`` would."""
    classes = coding.classes.tolist()
    if isinstance(class_weight, str):
        counts = source.reduce(
            lambda chunk: np.bincount(coding.encode(target_of(chunk)), minlength=len(classes)),
            lambda a, b: a + b,
        )
        return partial(_of_rows, coding, counts.sum() / (len(classes) * counts))
    unknown = [label for label in class_weight if label not in classes]
    # A fold of a search may lack a rare class. Only a class without a weight suggests a slip.
    if unknown and len(class_weight) - len(unknown) < len(classes):
        raise ValueError(
            f"class_weight names {unknown[0]!r}, which is not among the classes "
            f"{classes!r:.200}. Write each key as y holds it."
        )
    weights = np.array([class_weight.get(label, 1) for label in classes], np.float64)
    if not weights.any():
        raise ValueError("class_weight is zero for every class. At least one must be above zero.")
    return partial(_of_rows, coding, weights)
