"""Which rows validate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .. import _params as rules
from .._source import Chunk
from .._table import TIME
from ..preprocessing import FeatureVocabulary, TemporalFeaturizer
from ..preprocessing._harmonics import DAY

VALIDATION = (
    rules.one_of("auto", "random", "last")
    | rules.Rule(
        "a scikit-learn splitter", lambda v: hasattr(v, "split") and hasattr(v, "get_n_splits")
    )
    | rules.NONE
)
# With fewer validation rows than this, "auto" trains on all rows instead.
_MIN_AUTO_ROWS = 5
_N_STRETCHES = 1000


@dataclass(frozen=True)
class Holdout:
    """The ``validation`` parameters of one fit."""

    validation: Any
    fraction: float
    seed: int
    has_classes: bool
    groups: Any = None
    # Under "auto", whole stretches of time are held out: rows that are close in time share
    # conditions, so a random share of them would reward memorising particular days.
    stretches: Callable[[Chunk], np.ndarray] | None = None

    def size(self, n_rows: int) -> int:
        size = round(self.fraction * n_rows)
        if self.validation is None or (self.validation == "auto" and size < _MIN_AUTO_ROWS):
            return 0
        return min(max(size, 1), n_rows - 1)

    def split(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the training rows and of the validation rows."""
        n_rows = chunk.table.n_rows
        if self.groups is not None and np.shape(self.groups) != (n_rows,):
            raise ValueError(f"groups has shape {np.shape(self.groups)}, expected ({n_rows},).")
        if not isinstance(self.validation, str | None):
            y = chunk.target and chunk.target.values
            # The last split is the one that trains on the most recent rows of a time series.
            *_, last = self.validation.split(np.empty((n_rows, 1)), y, self.groups)
            return np.asarray(last[0]), np.asarray(last[1])
        size = self.size(n_rows)
        is_held = np.zeros(n_rows, dtype=bool)
        if size and self.validation == "last":
            if self.groups is not None:
                raise ValueError("validation='last' cannot keep groups together. Use 'random'.")
            is_held[-size:] = True
        elif size:
            priorities = self.priorities(chunk, self.seed)
            is_held = priorities <= np.partition(priorities, size - 1)[size - 1]
            is_held &= priorities < priorities.max()
            if self.is_lopsided(int(is_held.sum()), size):
                return replace(self, stretches=None).split(chunk)
            if self.has_classes and chunk.target:
                _release_whole_classes(is_held, chunk.target.labels(), priorities)
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)

    def holds(self, size: int, n_rows: int, chunk: Chunk, start: int) -> np.ndarray:
        """Which rows of a chunk are among about ``size`` held out of a table of ``n_rows``."""
        if self.validation == "last":
            return start + np.arange(chunk.table.n_rows) >= n_rows - size
        return self.priorities(chunk, [self.seed, start]) < size / n_rows

    def is_lopsided(self, n_held: int, size: int) -> bool:
        """Whether stretches of time are too few or uneven to hold out about ``size`` rows."""
        return self.stretches is not None and not size / 2 <= n_held <= size * 1.5

    def priorities(self, chunk: Chunk, row_seed: Any) -> np.ndarray:
        """A uniform number in [0, 1) for each row, shared by rows that must stay together."""
        alone = np.random.default_rng(row_seed).random(chunk.table.n_rows)
        if self.groups is not None:
            units = pd.factorize(np.asarray(self.groups))[0].astype(np.float64)
        elif self.stretches is not None:
            units = self.stretches(chunk)
        else:
            return alone
        shared = pd.util.hash_array(units + self.seed * 2.0**20) / 2**64
        return np.where(np.isnan(units), alone, shared)


def time_stretches(
    vocabulary: FeatureVocabulary, featurizer: TemporalFeaturizer
) -> Callable[[Chunk], np.ndarray] | None:
    """A function that numbers each row's stretch of the first time column: days, if it can."""
    j, elapsed = vocabulary._roles.index(TIME), featurizer._summary[0]["elapsed"]
    length = float(elapsed["high"][0] - elapsed["low"][0]) / _N_STRETCHES
    if not length > 0:
        return None
    if length > DAY / 8:
        length = math.ceil(length / DAY) * DAY
    how = featurizer._time_format()
    return lambda chunk: np.floor(vocabulary._view(chunk.table).times(j, how).seconds / length)


def _release_whole_classes(is_held: np.ndarray, labels: np.ndarray, priorities: np.ndarray) -> None:
    """A class that is held out entirely could not be learned."""
    codes = pd.factorize(labels)[0]
    unlearnable = ~np.isin(codes, codes[~is_held])
    is_held[np.isin(priorities, priorities[unlearnable])] = False
