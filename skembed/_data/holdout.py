"""Chooses the rows that are held out of training, to validate it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils import rules
from .chunks import Chunk
from .copies import mix, row_hashes

VALIDATION = (
    rules.one_of("auto", "random", "last")
    | rules.Rule(
        "a scikit-learn splitter", lambda v: hasattr(v, "split") and hasattr(v, "get_n_splits")
    )
    | rules.NONE
)
# In time, validation takes its share from each run of this many time blocks.
_RUN = 10


class Splitter(Protocol):
    """A cross-validator of scikit-learn's."""

    def split(
        self, X: np.ndarray, y: np.ndarray | None, groups: ArrayLike | None, /
    ) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


@dataclass(frozen=True)
class Holdout:
    """The way in which one fit holds rows out."""

    validation: str | Splitter | None
    # From a table's number of rows, how many of them validate a single network.
    size: Callable[[int], int]
    seed: int
    # The class of each row, if the task has classes.
    strata: Callable[[Chunk], np.ndarray | None]
    n_folds: int = 1
    # Whether any column is numerical.
    has_numbers: bool = True
    # Numbers each row's block of time, with NaN for a row that is held out by itself. Rows that are
    # hours apart share conditions, so random rows alone would reward memorising particular days.
    time_blocks: Callable[[Chunk], np.ndarray] | None = None

    def split_by_splitter(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the training rows and of the validation rows."""
        assert not isinstance(self.validation, str | None)
        y = chunk.target.values if chunk.target else None
        # The last split is the one that trains on the most recent rows of a time series.
        *_, last = self.validation.split(np.empty((chunk.table.n_rows, 1)), y, chunk.groups)
        return np.asarray(last[0]), np.asarray(last[1])

    def method(self, has_groups: bool = False) -> str:
        """The name that ``settings_`` gives to this way of choosing the rows."""
        if self.validation == "last":
            return "last"
        return "groups" if has_groups else "time blocks" if self.time_blocks else "random"

    def held(self, chunk: Chunk) -> tuple[list[np.ndarray], str]:
        """For each fold a mask of the rows that validate it, and the ``method`` that chose them.

        There are fewer than ``n_folds`` if there are too few rows or groups to go round.
        """
        n_rows = chunk.table.n_rows
        size = self.size(n_rows)
        if self.validation == "last" and size and chunk.groups is not None:
            raise ValueError("validation='last' cannot keep groups together. Use 'random'.")
        if self.n_folds == 1 and (not size or self.validation == "last"):
            return [np.arange(n_rows) >= n_rows - size], self.method()
        labels = self.strata(chunk)
        classes = np.zeros(n_rows, np.intp) if labels is None else pd.factorize(labels)[0]
        units, is_in_time = self._units(chunk), bool(self.time_blocks) and chunk.groups is None
        rng = np.random.default_rng(self.seed)
        folds = _assign_folds(units, classes, self.n_folds, size, rng, is_in_time)
        if is_in_time:
            expected = size if self.n_folds == 1 else n_rows // self.n_folds
            if len(folds) < self.n_folds or any(
                self.is_unbalanced(f.sum(), expected) for f in folds
            ):
                return replace(self, time_blocks=None).held(chunk)
        return folds or [np.zeros(n_rows, bool)], self.method(chunk.groups is not None)

    def _units(self, chunk: Chunk) -> np.ndarray:
        """Number the sets of rows that stay together, from 0."""
        if chunk.groups is not None:
            return _numbered(pd.factorize(chunk.groups)[0], pd.isna(chunk.groups))
        copies = pd.factorize(row_hashes(chunk, self.has_numbers))[0]
        if self.time_blocks is None:
            return copies
        blocks = pd.factorize(self.time_blocks(chunk), sort=True)[0]
        return np.where(blocks < 0, len(blocks) + copies, blocks)

    def holds(self, size: int, n_rows: int, chunk: Chunk, positions: np.ndarray) -> np.ndarray:
        """A mask of the chunk's rows that are held out, if about ``size`` of the table's ``n_rows``
        are.

        Whether a row is held out follows from its cells, since a Dask partition may come in any
        order.
        """
        if self.validation == "last":
            return positions >= n_rows - size
        time_blocks = (
            self.time_blocks(chunk) if self.time_blocks else np.full(chunk.table.n_rows, np.nan)
        )
        hashes, is_alone = pd.util.hash_array(time_blocks), np.isnan(time_blocks)
        if is_alone.any():
            hashes = np.where(is_alone, row_hashes(chunk, self.has_numbers, positions[0]), hashes)
        return np.asarray(mix(hashes, self.seed) / 2**64 < size / n_rows)

    def is_unbalanced(self, n_held: int, size: int) -> bool:
        """Whether time blocks are too few or uneven to hold out about ``size`` rows."""
        return self.time_blocks is not None and not size / 2 <= n_held <= size * 1.5


def spread_evenly(n_items: int, n_parts: int, rng: np.random.Generator) -> np.ndarray:
    """Assign each item at random to one of ``n_parts``, such that every run of ``n_parts``
    neighbouring items reaches all of them."""
    return rng.random((-(-n_items // n_parts), n_parts)).argsort(axis=1).ravel()[:n_items]


def _numbered(keys: np.ndarray, is_alone: np.ndarray) -> np.ndarray:
    return np.where(is_alone, len(keys) + np.arange(len(keys)), pd.factorize(keys, sort=True)[0])


def _assign_folds(
    units: np.ndarray,
    classes: np.ndarray,
    n_folds: int,
    size: int,
    rng: np.random.Generator,
    is_in_time: bool,
) -> list[np.ndarray]:
    """A mask of the held-out rows of each fold that gets any. Each has its share of every class.

    Rows with the same number in ``units`` stay together. A single fold gets about ``size`` rows.
    """
    codes = pd.factorize(units, sort=True)[0]
    # A unit counts for its rarest class.
    rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
    strata = np.full(codes.max() + 1, len(rarity))
    np.minimum.at(strata, codes, rarity[classes])
    draws = rng.random(len(strata))
    if is_in_time:
        # So that no single period decides when to stop.
        draws += spread_evenly(len(draws), _RUN, rng)
    order = np.lexsort((draws, strata))
    strata, sizes = strata[order], np.bincount(codes)[order]
    totals = np.bincount(strata, sizes)
    before = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[strata]
    # Where there is room, the first fold gets a row of even the rarest class.
    offsets = rng.random(len(totals)) * (len(totals) > max(size / 4, 2))
    places = (before + offsets[strata] * sizes) / totals[strata]
    folds = places >= size / len(units) if n_folds == 1 else (places * n_folds).astype(np.intp)
    if n_folds > 1 and len(np.unique(folds)) < n_folds:
        folds = np.arange(len(folds)) % n_folds
    of_rows = folds[np.argsort(order)][codes]
    masks = (_keep_classes(of_rows == fold, units, classes) for fold in range(n_folds))
    return [mask for mask in masks if mask.any()]


def _keep_classes(is_held: np.ndarray, units: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a class to training if all of it is held out, since it could not be learned."""
    unlearnable = ~np.isin(classes, classes[~is_held])
    return is_held & ~np.isin(units, units[unlearnable])
