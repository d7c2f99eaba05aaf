"""Which rows validate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .. import _params as rules
from .._source import Chunk

VALIDATION = (
    rules.one_of("auto", "random", "last")
    | rules.Rule(
        "a scikit-learn splitter", lambda v: hasattr(v, "split") and hasattr(v, "get_n_splits")
    )
    | rules.NONE
)
# With fewer validation rows than this, "auto" trains on all rows instead.
_MIN_AUTO_ROWS = 5


@dataclass(frozen=True)
class Holdout:
    """The ``validation`` parameters of one fit."""

    validation: Any
    fraction: float
    seed: int
    has_classes: bool
    groups: Any = None
    # Numbers each row's stretch of time, when whole stretches are to be held out.
    time_blocks: Callable[[Chunk], np.ndarray] | None = None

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
            if self.has_classes and chunk.target:
                _release_whole_classes(is_held, chunk.target.labels(), priorities)
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)

    def holds(self, size: int, n_rows: int, chunk: Chunk, start: int) -> np.ndarray:
        """Which rows of a chunk are among about ``size`` held out of a table of ``n_rows``."""
        if self.validation == "last":
            return start + np.arange(chunk.table.n_rows) >= n_rows - size
        return self.priorities(chunk, [self.seed, start]) < size / n_rows

    def priorities(self, chunk: Chunk, row_seed: Any) -> np.ndarray:
        """A uniform number in [0, 1) for each row, shared by rows that must stay together."""
        if self.groups is not None:
            units = pd.factorize(np.asarray(self.groups))[0]
        elif self.time_blocks is not None:
            units = self.time_blocks(chunk)
        else:
            return np.random.default_rng(row_seed).random(chunk.table.n_rows)
        return np.asarray(pd.util.hash_array(units + (self.seed << 32)) / 2**64)


def _release_whole_classes(is_held: np.ndarray, labels: np.ndarray, priorities: np.ndarray) -> None:
    """A class that is held out entirely could not be learned."""
    codes = pd.factorize(labels)[0]
    unlearnable = ~np.isin(codes, codes[~is_held])
    is_held[np.isin(priorities, priorities[unlearnable])] = False


def time_blocks(vocabulary, layer, data):
    from .encoder import positions_of
    from .._table import TimeFormat
    from .._tune import T
    js = positions_of(vocabulary, "time")
    if not js:
        return None
    return lambda c: (c.table.times(js[0], TimeFormat()).seconds // (86400 * T("blocks", 0))).astype(np.int64)
