"""Which rows validate."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils import rules
from .chunks import Chunk
from .copies import identities, mix

VALIDATION = (
    rules.one_of("auto", "random", "last")
    | rules.Rule(
        "a scikit-learn splitter", lambda v: hasattr(v, "split") and hasattr(v, "get_n_splits")
    )
    | rules.NONE
)
# "auto" validates on at least this many rows, and trains on all of a smaller table than this.
_MIN_AUTO_ROWS, _MIN_AUTO_TABLE = 5, 25
# It doubles a share that gives fewer rows than this, which may all be easy ones.
_AMPLE_ROWS = 100
# On more rows than this, folds gain little and cost much.
_AUTO_FOLDS, _MAX_FOLDED_TABLE = 5, 20_000
# In time, validation takes its share from each run of this many stretches.
_RUN = 10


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
    n_folds: int | str = 1
    # Whether any column is numerical.
    has_numbers: bool = True
    # Under "auto", whole stretches of time are held out: rows that are close in time share
    # conditions, so a random share of them would reward memorising particular days.
    stretches: Callable[[Chunk], np.ndarray] | None = None

    def size(self, n_rows: int) -> int:
        """How many rows validate a single network."""
        size = round(self.fraction * n_rows)
        if self.validation is None:
            return 0
        if self.validation == "auto":
            size = max(size, min(2 * size, _AMPLE_ROWS))
            return min(max(size, _MIN_AUTO_ROWS), n_rows - 1) if n_rows >= _MIN_AUTO_TABLE else 0
        return min(max(size, 1), n_rows - 1)

    def split_by_splitter(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the training rows and of the validation rows."""
        assert not isinstance(self.validation, str | None)
        y = chunk.target.values if chunk.target else None
        # The last split is the one that trains on the most recent rows of a time series.
        *_, last = self.validation.split(np.empty((chunk.table.n_rows, 1)), y, chunk.groups)
        return np.asarray(last[0]), np.asarray(last[1])

    def held(self, chunk: Chunk) -> list[np.ndarray]:
        """For each fold, a mask of the rows that validate it."""
        n_rows = chunk.table.n_rows
        size = self.size(n_rows)
        if self.validation == "last" and size and chunk.groups is not None:
            raise ValueError("validation='last' cannot keep groups together. Use 'random'.")
        is_auto = isinstance(self.n_folds, str)
        wanted = _auto_folds(n_rows) if isinstance(self.n_folds, str) else self.n_folds
        if wanted == 1 and (not size or self.validation == "last"):
            return [np.arange(n_rows) >= n_rows - size]
        labels = self.strata(chunk)
        classes = np.zeros(n_rows, np.intp) if labels is None else pd.factorize(labels)[0]
        units, is_in_time = self._units(chunk), bool(self.stretches) and chunk.groups is None
        folds = _deal(units, classes, wanted, size, np.random.default_rng(self.seed), is_in_time)
        if is_in_time:
            expected = size if wanted == 1 else n_rows // wanted
            if len(folds) < wanted or any(self.is_lopsided(f.sum(), expected) for f in folds):
                return replace(self, stretches=None).held(chunk)
        if len(folds) < wanted and not is_auto and wanted > 1:
            raise ValueError(
                f"n_folds={wanted} needs as many rows, or groups of rows, that can be held out, "
                f"but there are {len(folds)}. Lower n_folds."
            )
        return folds or [np.zeros(n_rows, bool)]

    def _units(self, chunk: Chunk) -> np.ndarray:
        """A number from 0 for each set of rows that stay together; -1 for rows that must train."""
        if chunk.groups is not None:
            return _numbered(pd.factorize(chunk.groups)[0], pd.isna(chunk.groups))
        if self.stretches is None:
            return pd.factorize(identities(chunk, self.has_numbers))[0]
        stretches = self.stretches(chunk)
        return np.where(stretches == np.inf, -1, _numbered(stretches, np.isnan(stretches)))

    def holds(self, size: int, n_rows: int, chunk: Chunk, positions: np.ndarray) -> np.ndarray:
        """Which rows of a chunk are among about ``size`` held out of a table of ``n_rows``.

        A row's side follows from its cells, since a Dask partition may come in any order.
        """
        if self.validation == "last":
            return positions >= n_rows - size
        stretches = self.stretches(chunk) if self.stretches else np.full(chunk.table.n_rows, np.nan)
        hashes, is_undated = pd.util.hash_array(stretches), np.isnan(stretches)
        if is_undated.any():
            hashes = np.where(is_undated, identities(chunk, self.has_numbers, positions[0]), hashes)
        return (mix(hashes, self.seed) / 2**64 < size / n_rows) & (stretches != np.inf)

    def is_lopsided(self, n_held: int, size: int) -> bool:
        """Whether stretches of time are too few or uneven to hold out about ``size`` rows."""
        return self.stretches is not None and not size / 2 <= n_held <= size * 1.5


def spread_evenly(n_items: int, n_lots: int, rng: np.random.Generator) -> np.ndarray:
    """A random lot for each item, such that each run of ``n_lots`` items has every lot."""
    return rng.random((-(-n_items // n_lots), n_lots)).argsort(axis=1).ravel()[:n_items]


def _auto_folds(n_rows: int) -> int:
    return _AUTO_FOLDS if _MIN_AUTO_TABLE <= n_rows <= _MAX_FOLDED_TABLE else 1


def _numbered(keys: np.ndarray, is_alone: np.ndarray) -> np.ndarray:
    return np.where(is_alone, len(keys) + np.arange(len(keys)), pd.factorize(keys, sort=True)[0])


def _deal(
    units: np.ndarray,
    classes: np.ndarray,
    n_folds: int,
    size: int,
    rng: np.random.Generator,
    is_in_time: bool,
) -> list[np.ndarray]:
    """Masks of the folds that get any rows, or one of about ``size`` rows, each with its share of
    every class."""
    is_free = units >= 0
    if not is_free.any():
        return []
    codes = pd.factorize(units[is_free], sort=True)[0]
    # A unit counts for its rarest class.
    rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
    strata = np.full(codes.max() + 1, len(rarity))
    np.minimum.at(strata, codes, rarity[classes[is_free]])
    draws = rng.random(len(strata))
    if is_in_time:
        # So that no one spell decides when to stop.
        draws += spread_evenly(len(draws), _RUN, rng)
    order = np.lexsort((draws, strata))
    strata, sizes = strata[order], np.bincount(codes)[order]
    totals = np.bincount(strata, sizes)
    before = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[strata]
    # Where there is room, the first fold gets a row of even the rarest class.
    offsets = rng.random(len(totals)) * (len(totals) > max(size / 4, 2))
    places = (before + offsets[strata] * sizes) / totals[strata]
    folds = places >= size / is_free.sum() if n_folds == 1 else (places * n_folds).astype(np.intp)
    if n_folds > 1 and len(np.unique(folds)) < n_folds:
        folds = np.arange(len(folds)) % n_folds
    of_rows = np.full(len(units), -1)
    of_rows[is_free] = folds[np.argsort(order)][codes]
    masks = (_keep_classes(of_rows == fold, units, classes) for fold in range(n_folds))
    return [mask for mask in masks if mask.any()]


def _keep_classes(is_held: np.ndarray, units: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A class that is held out entirely could not be learned."""
    unlearnable = ~np.isin(classes, classes[~is_held])
    return is_held & ~np.isin(units, units[unlearnable])
