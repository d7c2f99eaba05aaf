"""What a target is (classes or numbers), its coding for a loss, and the weights of its classes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._table import Target
from .._table.numbers import read_as_numbers
from .._utils import rules
from .._utils.messages import warn
from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as
from .._utils.summaries import mean_and_scale, merge_moments, moments_of, standardise, unstandardise
from .chunks import Chunk, ChunkSource

REGRESSION, CLASSIFICATION = "regression", "classification"
_MAX_INTEGER_CLASSES = 30
# The classes so far and whether they are integers; None once the task is known to be regression.
_Found = tuple[np.ndarray, bool] | None

_WEIGHT = rules.number(0, with_low=True)
_WEIGHTS = rules.dict_of("a dict that gives classes finite weights of at least 0", _WEIGHT)
CLASS_WEIGHT = rules.one_of("balanced") | _WEIGHTS | rules.NONE


def target_of(chunk: Chunk) -> Target:
    assert chunk.target is not None
    return chunk.target


def count_targets(source: ChunkSource) -> int:
    return source.reduce(lambda chunk: len(target_of(chunk).names), max)


def find_classes(source: ChunkSource, task: str) -> np.ndarray | None:
    """The sorted classes, or None if the task is regression."""

    def within_limit(classes: np.ndarray, is_integer: bool) -> _Found:
        is_counts = task == "auto" and is_integer and len(classes) > _MAX_INTEGER_CLASSES
        return None if is_counts else (classes, is_integer)

    def summarise(chunk: Chunk) -> _Found:
        target = target_of(chunk)
        is_numbers = target.kind == "floats" or (target.kind != "labels" and len(target.names) > 1)
        if task == "auto" and is_numbers:
            return None
        labels = target.labels()
        classes = np.sort(pd.unique(labels) if labels.dtype == object else np.unique(labels))
        return within_limit(classes, target.kind == "integers")

    def merge(first: _Found, second: _Found) -> _Found:
        return first and second and within_limit(np.union1d(first[0], second[0]), first[1])

    found = None if task == REGRESSION else source.reduce(summarise, merge)
    return None if found is None or _are_amounts(found[0], task) else found[0]


def _are_amounts(classes: np.ndarray, task: str) -> bool:
    """Whether ``task="auto"`` takes text labels such as "$1.50" for numbers. If they only might be
    numbers, it warns."""
    if not isinstance(classes[0], str):
        return False
    texts, is_many = [str(label).strip() for label in classes], len(classes) > _MAX_INTEGER_CLASSES
    if (reading := read_as_numbers(dict.fromkeys(texts, 1))) is None:
        return False
    has_units = reading.has_units
    # As with numbers, a few whole ones are classes.
    is_continuous = is_many or any((reading.number_format.parse(t) or 0) % 1 for t in texts)
    if task == "auto" and has_units and is_continuous and not reading.odd:
        return True
    if is_many and (task == "auto" or has_units):
        warn(
            f"The target holds text such as {texts[0]!r:.80}, which looks like numbers, and is "
            f"treated as {len(classes)} classes. To predict amounts, convert it to numbers, and "
            "use regression."
        )
    return False


@stored_as("class_codes")
class ClassCodes:
    """Labels as positions among ``classes``, of shape (n_rows,)."""

    classes: np.ndarray

    @classmethod
    def fit(cls, source: ChunkSource) -> "ClassCodes":
        classes = find_classes(source, CLASSIFICATION)
        assert classes is not None
        return cls(classes)

    def encode(self, target: Target) -> np.ndarray:
        labels = target.labels()
        codes = pd.Index(self.classes).get_indexer(pd.Index(labels))
        if (codes < 0).any():
            raise ValueError(
                f"The target {target.names[0]!r} holds {labels[codes < 0].tolist()[0]!r:.80}, "
                f"which is not among the training classes {self.classes.tolist()!r:.200}. Drop "
                "those rows."
            )
        return np.asarray(codes, dtype=np.int64)

    def extended(self, source: ChunkSource) -> "ClassCodes":
        """Add the new classes of a later chunk after the others, so that the earlier codes hold."""
        found = self.fit(source).classes
        return ClassCodes(np.concatenate([self.classes, np.setdiff1d(found, self.classes)]))


@stored_as("standard_scores")
class StandardScores:
    """Numbers as z-scores, of shape (n_rows, n_targets)."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(
        cls, source: ChunkSource, prepare: Callable[[Target], Target] = lambda target: target
    ) -> "StandardScores":
        """Fit on the source's targets, after ``prepare``."""
        moments = source.reduce(
            lambda c: moments_of(prepare(target_of(c)).numbers()), merge_moments
        )
        return cls(*mean_and_scale(moments))

    def encode(self, target: Target) -> np.ndarray:
        if len(target.names) != len(self.mean):
            raise ValueError(
                f"The target has the columns {target.names}, but {len(self.mean)} were fitted."
            )
        return standardise(NUMPY, target.numbers(), self.mean, self.scale)

    def decode(self, ops: Ops[Array], scores: Array) -> Array:
        return unstandardise(ops, scores, self.mean, self.scale)

    def extended(self, source: ChunkSource) -> "StandardScores":
        """Keep the mean and scale for a later chunk: any will do, as long as they stay the same."""
        return self


TargetCoding = ClassCodes | StandardScores


def fit_coding(source: ChunkSource, task: str) -> TargetCoding:
    classes = find_classes(source, task)
    return StandardScores.fit(source) if classes is None else ClassCodes(classes)


def _of_rows(coding: ClassCodes, weights: np.ndarray, chunk: Chunk) -> np.ndarray:
    return weights[coding.encode(target_of(chunk))]


def class_weigher(
    class_weight: str | Mapping[Any, float], coding: ClassCodes, source: ChunkSource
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
