"""Which rows validate."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils import rules
from .chunks import Chunk

VALIDATION = (
    rules.one_of("auto", "random", "last")
    | rules.Rule(
        "a scikit-learn splitter", lambda v: hasattr(v, "split") and hasattr(v, "get_n_splits")
    )
    | rules.NONE
)
# With fewer validation rows than this, "auto" trains on all rows instead.
_MIN_AUTO_ROWS = 5


class Splitter(Protocol):
    """A cross-validator of scikit-learn's."""

    def split(
        self, X: np.ndarray, y: np.ndarray | None, groups: ArrayLike | None, /
    ) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


@dataclass(frozen=True)
class Holdout:
    """The ``validation`` parameters of one fit."""

    validation: str | Splitter | None
    fraction: float
    seed: int
    # The class of each row, if the task has classes.
    strata: Callable[[Chunk], np.ndarray | None]
    groups: ArrayLike | None = None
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
            y = chunk.target.values if chunk.target else None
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
            if (labels := self.strata(chunk)) is not None:
                _release_whole_classes(is_held, labels, priorities)
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)

    def holds(self, size: int, n_rows: int, chunk: Chunk, start: int) -> np.ndarray:
        """Which rows of a chunk are among about ``size`` held out of a table of ``n_rows``."""
        if self.validation == "last":
            return start + np.arange(chunk.table.n_rows) >= n_rows - size
        return self.priorities(chunk, [self.seed, start]) < size / n_rows

    def is_lopsided(self, n_held: int, size: int) -> bool:
        """Whether stretches of time are too few or uneven to hold out about ``size`` rows."""
        return self.stretches is not None and not size / 2 <= n_held <= size * 1.5

    def priorities(self, chunk: Chunk, row_seed: int | list[int]) -> np.ndarray:
        """A uniform number for each row, shared by rows that stay together; 1 if it must train."""
        alone = np.random.default_rng(row_seed).random(chunk.table.n_rows)
        if self.groups is not None:
            units = pd.factorize(np.asarray(self.groups))[0].astype(np.float64)
        elif self.stretches is not None:
            units = self.stretches(chunk)
        else:
            return alone
        shared = np.where(
            units == np.inf, 1, pd.util.hash_array(units + self.seed * 2.0**20) / 2**64
        )
        return np.where(np.isnan(units), alone, shared)


def _release_whole_classes(is_held: np.ndarray, labels: np.ndarray, priorities: np.ndarray) -> None:
    """A class that is held out entirely could not be learned."""
    codes = pd.factorize(labels)[0]
    unlearnable = ~np.isin(codes, codes[~is_held])
    is_held[np.isin(priorities, priorities[unlearnable])] = False
