"""Deals rows to folds. Each fold's network trains on all rows but those dealt to it.

A row's fold follows from a hash of its cells. So every partition of a Dask table can be dealt by
itself, and a later fit with the same seed holds a row out of the network that never saw it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .chunks import NO_FOLD, Chunk
from .copies import GOLDEN_STEP, CopyFinder, hash_columns, mix

# In an aggregated table, cells that stand for this many observations are shared out among the
# folds. Their mean then owes too little to any one observation to give its target away.
_MIN_SHARED_COUNT = 20


@dataclass(frozen=True)
class Dealer:
    """The rule that gives each row its fold."""

    n_folds: int
    seed: int
    copies: CopyFinder
    # The share of the rows that the folds hold out between them. A single fold cannot take all.
    held_share: float = 1.0
    # Gives the class of each row, or None if the target has no classes.
    classes_of: Callable[[Chunk], np.ndarray | None] = lambda chunk: None
    # Whether all rows with the same cells stay together, and not just copies.
    is_aggregated: bool = False
    # Numbers each row's block of time, with NaN for a row that is dealt by itself. Rows that are
    # hours apart share conditions, so random rows alone would reward memorising particular days.
    time_blocks: Callable[[Chunk], np.ndarray] | None = None

    def _draws(self, chunk: Chunk, first_position: int = 0) -> np.ndarray:
        """A random number in [0, 1) for each row. Rows that must stay together get the same."""
        if chunk.groups is not None:
            hashes = hash_columns([chunk.groups], len(chunk.groups)).hashes
            hashes += (pd.isna(chunk.groups) * np.arange(len(hashes))).astype(np.uint64)
        elif self.is_aggregated:
            hashes = self.copies.hash_cells(chunk).hashes
        else:
            hashes = self.copies.hash_copies(chunk, first_position)
        hashes = mix(hashes, self.seed)
        if self.time_blocks:
            blocks = self.time_blocks(chunk)
            # Neighbouring blocks get far-apart numbers, so that every fold covers every period.
            steps = (np.nan_to_num(blocks).astype(np.int64) + self.seed).astype(np.uint64)
            hashes = np.where(np.isnan(blocks), hashes, steps * GOLDEN_STEP)
        return (hashes >> np.uint64(11)) / 2**53

    def _folds_at(self, places: np.ndarray) -> np.ndarray:
        """Cut the range from 0 to ``held_share`` into one equal part for each fold."""
        folds = (places * self.n_folds).astype(np.intp)
        return np.where(places < self.held_share, folds, NO_FOLD)

    def deal_partition(self, chunk: Chunk) -> Chunk:
        """Deal a part of a table. The folds get about equal shares of it."""
        return self._with_folds(chunk, self._folds_at(self._draws(chunk, chunk.positions[0])))

    def deal_table(self, chunk: Chunk) -> Chunk:
        """Deal a whole table. The folds get equal shares of it, and of each class."""
        labels, n_rows = self.classes_of(chunk), chunk.table.n_rows
        classes = np.zeros(n_rows, np.intp) if labels is None else pd.factorize(labels)[0]
        # A unit is a set of rows that stay together. They are numbered in the order of their draws.
        units = pd.factorize(self._draws(chunk), sort=True)[0]
        order, places = self._line_up(units, classes)
        folds = self._folds_at(places)
        if self.n_folds > 1 and len(np.unique(folds)) < self.n_folds:
            folds = np.arange(len(folds)) % self.n_folds
        folds = folds[np.argsort(order)][units]
        # A class that one fold held out whole could not be learned there, so it always trains.
        is_confined = pd.Series(folds).groupby(classes).nunique().to_numpy()[classes] == 1
        return self._with_folds(chunk, np.where(np.isin(units, units[is_confined]), NO_FOLD, folds))

    def _with_folds(self, chunk: Chunk, folds: np.ndarray) -> Chunk:
        """The chunk with its ``folds``. Where the weights of an aggregated table count many
        observations, those are dealt one by one, and the row becomes one for each fold."""
        chunk, counts = replace(chunk, folds=folds), chunk.sample_weight
        if not self.is_aggregated or counts is None or chunk.weights is None or (counts % 1).any():
            return chunk
        cells = pd.factorize(self.copies.hash_cells(chunk).hashes)[0]
        is_shared = np.bincount(cells, counts)[cells] >= _MIN_SHARED_COUNT
        if self.time_blocks:
            is_shared &= np.isnan(self.time_blocks(chunk))
        chances = [*[self.held_share / self.n_folds] * self.n_folds, 1 - self.held_share]
        rng = np.random.default_rng([self.seed, chunk.positions[0]])
        # A row's count in each fold, and last in none, which is also where NO_FOLD points.
        dealt = np.zeros((len(counts), self.n_folds + 1))
        dealt[np.arange(len(counts)), folds] = counts
        dealt[is_shared] = rng.multinomial(counts[is_shared].astype(np.int64), chances)
        rows, folds = np.nonzero(dealt)
        return replace(
            chunk.rows(rows),
            weights=chunk.weights[rows] * dealt[rows, folds] / counts[rows],
            sample_weight=dealt[rows, folds],
            folds=np.where(folds < self.n_folds, folds, NO_FOLD),
        )

    def _line_up(self, units: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sort the units by their rarest class, and by their number within it. Returns that order,
        and for each unit in it the share of its class's rows that come before it."""
        rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
        strata = np.full(units.max() + 1, len(rarity))
        np.minimum.at(strata, units, rarity[classes])
        order = np.argsort(strata, kind="stable")
        strata, sizes = strata[order], np.bincount(units)[order]
        totals = np.bincount(strata, sizes)
        before = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[strata]
        # Where there is room, the first fold gets a row of even the rarest class.
        is_crowded = len(totals) > max(len(units) * self.held_share / self.n_folds / 4, 2)
        offsets = np.random.default_rng(self.seed).random(len(totals)) * is_crowded
        return order, (before + offsets[strata] * sizes) / totals[strata]
