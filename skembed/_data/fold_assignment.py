"""Assigns rows to folds. Each fold's network trains on all rows but those of that fold.

A row's fold follows from a hash of its cells. So every partition of a Dask table can be assigned by
itself, and a refit holds most unchanged rows out of the network that never saw them.

Rows can be equal for three reasons, and each needs its own treatment:

- They are copies, as oversampling makes them. A copy in training would give away its original, so
  they stay together.
- They are separate observations that happen to agree. New rows will agree with them too, so they
  are spread over the folds like any others.
- The table is aggregated, with one row for each combination of cells and outcome. A network that
  saw only one outcome of some cells would be sure of it, so all rows of those cells stay together.
"""

import unicodedata
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from .._table import CATEGORICAL, NUMERICAL, VECTOR, Column, Schema, Table, TimeFormat
from .._utils.messages import quietly
from .._utils.records import stored_as
from .chunks import N_PARTS, NO_FOLD, Chunk

# Equal rows are copies if chance alone would give each fewer matches than this.
_CHANCE_MATCHES = 0.1
# More equal rows than this share are a feature of the data, such as accounts that are all zeros.
_MAX_SHARE = 0.1
# 2**64 divided by the golden ratio. Its multiples spread evenly over all uint64.
GOLDEN_STEP = np.uint64(0x9E3779B97F4A7C15)

# In an aggregated table, cells that stand for this many observations are shared out among the
# folds. Their mean then owes too little to any one observation to give its target away.
_MIN_SHARED_COUNT = 20


def mix(hashes: np.ndarray, more: np.ndarray | int) -> np.ndarray:
    """Combine two arrays of uint64 hashes into one that depends on both."""
    return pd.util.hash_array(hashes * GOLDEN_STEP + np.asarray(more).astype(np.uint64))


class RowHashes(NamedTuple):
    """For each row, a hash of its cells in some columns, and the logarithm of the chance that
    another row has the same cells, were those columns independent."""

    hashes: np.ndarray
    log_chances: np.ndarray


def hash_columns(columns: Iterable[Column], n_rows: int) -> RowHashes:
    hashes, log_chances = np.zeros(n_rows, np.uint64), np.zeros(n_rows)
    for column in columns:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        own = pd.util.hash_pandas_object(pd.Series(values), index=False, categorize=False)
        hashes = mix(hashes, own.to_numpy()[codes])
        log_chances += np.log(np.bincount(codes) / n_rows)[codes]
    return RowHashes(hashes, log_chances)


def _hash_target(chunk: Chunk) -> RowHashes:
    n_rows = chunk.table.n_rows
    return hash_columns(chunk.target.values.reshape(n_rows, -1).T if chunk.target else (), n_rows)


def _count_equal(hashes: np.ndarray) -> np.ndarray:
    """For each entry, how many other entries equal it."""
    codes = pd.factorize(hashes)[0]
    return np.bincount(codes)[codes] - 1


@dataclass(frozen=True)
class CopyFinder:
    """Compares rows by what their cells are read as, so that their spelling has no effect."""

    schema: Schema
    # By the position of each time column.
    time_formats: Mapping[int, TimeFormat]

    def _values(self, table: Table, j: int) -> Column:
        role = self.schema.columns[j].role
        if j in self.time_formats:
            return table.times(j, self.time_formats[j]).seconds
        if role == NUMERICAL:
            # As float32, a number survives a text file. Adding zero turns -0.0 into 0.0.
            with np.errstate(over="ignore"):
                return table.numbers([j])[:, 0].astype(np.float32) + 0
        if role == CATEGORICAL:
            codes, keys = table.categories(j)
            # A blank text is a gap.
            forms = (unicodedata.normalize("NFKC", str(key)).strip().casefold() for key in keys)
            texts = np.array([(form or "none").encode(errors="replace") for form in forms], object)
            return pd.util.hash_array(texts, categorize=False)[codes]
        if role == VECTOR:
            return np.array([zlib.crc32(row[~np.isnan(row)]) for row in table.vectors(j)])
        lists = (repr(sorted(map(str, tags or ()))) for tags in table.tags(j))
        return np.array([zlib.crc32(text.encode()) for text in lists])

    def hash_cells(self, chunk: Chunk) -> RowHashes:
        table = self.schema.view(chunk.table)
        with quietly():
            columns = (self._values(table, j) for j in range(table.n_columns))
            return hash_columns(columns, table.n_rows)

    def is_aggregated(self, chunks: list[Chunk]) -> bool:
        """Whether rows with equal cells agree in their target far less often than chance would
        have it. Separate observations and copies agree at least that often."""
        cells = np.concatenate([self.hash_cells(chunk).hashes for chunk in chunks])
        targets = np.concatenate([_hash_target(chunk).hashes for chunk in chunks])
        n_same_cells = _count_equal(cells)
        if len(repeated := targets[n_same_cells > 0]) == 0:
            return False
        chance = _count_equal(repeated).mean() / (len(repeated) - 1)
        n_agreeing_pairs = _count_equal(mix(cells, targets)).sum() / 2
        return bool(4 * (n_agreeing_pairs + 1) < chance * n_same_cells.sum() / 2)

    def hash_copies(self, chunk: Chunk, first_number: int = 0) -> np.ndarray:
        """A hash for each row, which only its copies share. It is that of the row's cells, plus its
        number among the rows that have those cells.

        Rows that are equal by chance are numbered from ``first_number``, so that they can be kept
        apart between chunks too.
        """
        n_rows, cells, target = chunk.table.n_rows, self.hash_cells(chunk), _hash_target(chunk)
        n_equal = _count_equal(rows := mix(cells.hashes, target.hashes))
        # Categories alone often settle a target, so there its agreement shows nothing.
        has_numbers = bool(self.schema.positions(NUMERICAL))
        by_chance = n_rows * np.exp(cells.log_chances + target.log_chances * has_numbers)
        # Where the same cells come with other targets too, they evidently recur by themselves.
        by_recurrence = (_count_equal(cells.hashes) - n_equal) * np.exp(target.log_chances)
        is_separate = np.maximum(by_chance, by_recurrence) >= _CHANCE_MATCHES
        is_separate |= n_equal >= _MAX_SHARE * n_rows
        numbers = pd.Series(rows).groupby(cells.hashes, sort=False).cumcount()
        of_original = numbers.groupby(rows, sort=False).transform("first")
        numbers = np.where(is_separate, numbers + first_number, of_original)
        return cells.hashes + numbers.astype(np.uint64)


def _parts_at(draws: np.ndarray, n_parts: int) -> np.ndarray:
    """Split rows by the later digits of their random numbers. The first digits give their folds."""
    return (draws * 2**20).astype(np.intp) % n_parts


class TimeBlocks(NamedTuple):
    """Every other block of time is assigned whole. Rows that are hours apart share conditions, so
    random rows alone would reward memorising particular days."""

    # Gives each row's time in seconds.
    seconds_of: Callable[[Chunk], np.ndarray]
    length: float

    def numbers(self, chunk: Chunk) -> np.ndarray:
        """The number of each row's block, with NaN for a row that is assigned by itself."""
        blocks = np.floor(self.seconds_of(chunk) / self.length)
        return np.where(blocks % 2 == 0, blocks / 2, np.nan)


@stored_as("fold_assignment")
class FoldAssignment:
    """What a model stores of its ``FoldAssigner``, so that a refit draws the same random number for
    an unchanged row."""

    seed: int
    block_seconds: float | None
    has_groups: bool = False


@dataclass(frozen=True)
class FoldAssigner:
    """Gives each row its fold, by a hash of its cells or of its group."""

    n_folds: int
    seed: int
    copies: CopyFinder
    # The share of the rows that the folds hold out between them. A single fold cannot take all.
    held_share: float = 1.0
    # Gives the class of each row, or None if the target has no classes.
    classes_of: Callable[[Chunk], np.ndarray | None] = lambda chunk: None
    # Whether all rows with the same cells stay together, and not just copies.
    is_aggregated: bool = False
    time_blocks: TimeBlocks | None = None
    # Whether the rows come with ``groups``.
    has_groups: bool = False

    @property
    def fold_assignment(self) -> FoldAssignment | None:
        seconds = self.time_blocks.length if self.time_blocks else None
        return FoldAssignment(self.seed, seconds, self.has_groups) if self.held_share else None

    def like(self, earlier: FoldAssignment) -> Self:
        """The assigner that gives a row the random number that it had in an ``earlier`` fit."""
        blocks, seconds = self.time_blocks, earlier.block_seconds
        blocks = blocks._replace(length=seconds) if blocks and seconds else blocks
        return replace(self, seed=earlier.seed, time_blocks=blocks)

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
            blocks = self.time_blocks.numbers(chunk)
            # Neighbouring blocks get far-apart numbers, so that every fold covers every period.
            steps = (np.nan_to_num(blocks).astype(np.int64) + self.seed).astype(np.uint64)
            hashes = np.where(np.isnan(blocks), hashes, steps * GOLDEN_STEP)
        return (hashes >> np.uint64(11)) / 2**53

    def with_parts(self, chunk: Chunk, n_parts: int) -> Chunk:
        """The chunk with every row in one of ``n_parts`` new folds, of about equal sizes."""
        return replace(chunk, folds=_parts_at(self._draws(chunk), n_parts))

    def _folds_at(self, places: np.ndarray) -> np.ndarray:
        """The places in [0, 1) that lie below ``held_share`` go to the folds, in equal parts."""
        return np.where(places < self.held_share, (places * self.n_folds).astype(np.intp), NO_FOLD)

    def assign_partition(self, chunk: Chunk) -> Chunk:
        """Assign a part of a table that is never seen whole. Its folds get about equal shares."""
        draws = self._draws(chunk, chunk.positions[0])
        return self._with_folds(chunk, self._folds_at(draws), draws)

    def assign_table(self, chunk: Chunk) -> Chunk:
        """Assign a whole table, so that its folds get equal shares of each class."""
        labels, draws = self.classes_of(chunk), self._draws(chunk)
        classes = 0 * chunk.folds if labels is None else pd.factorize(labels)[0]
        # A unit is a set of rows that stay together. They are numbered in the order of their draws.
        units, numbers = pd.factorize(draws, sort=True)
        by_rarity = np.argsort(np.bincount(classes), kind="stable")
        strata = np.full(len(numbers), len(by_rarity))
        np.minimum.at(strata, units, np.argsort(by_rarity)[classes])
        order, places = self._line_up(strata, np.bincount(units))
        folds = self._folds_at(places)
        if self.n_folds > 1 and len(np.unique(folds)) < self.n_folds:
            folds = np.arange(len(folds)) % self.n_folds
        folds = folds[np.argsort(order)][units]
        # A class that one fold held out whole could not be learned there, so it always trains.
        is_confined = pd.Series(folds).groupby(classes).nunique().to_numpy()[classes] == 1
        folds = np.where(np.isin(draws, draws[is_confined]), NO_FOLD, folds)
        return self._with_folds(chunk, folds, draws)

    def _with_folds(self, chunk: Chunk, folds: np.ndarray, draws: np.ndarray) -> Chunk:
        """The chunk with its ``folds``. Where the weights of an aggregated table count many
        observations, those are assigned one by one, and the row becomes one for each fold."""
        chunk = replace(chunk, folds=folds, parts=_parts_at(draws, N_PARTS))
        counts = chunk.sample_weight
        if not self.is_aggregated or counts is None or chunk.weights is None or (counts % 1).any():
            return chunk
        cells = pd.factorize(self.copies.hash_cells(chunk).hashes)[0]
        is_shared = np.bincount(cells, counts)[cells] >= _MIN_SHARED_COUNT
        if self.time_blocks:
            is_shared &= np.isnan(self.time_blocks.numbers(chunk))
        chances = [*[self.held_share / self.n_folds] * self.n_folds, 1 - self.held_share]
        rng = np.random.default_rng([self.seed, chunk.positions[0]])
        # A row's count in each fold, and last in none, which is also where NO_FOLD points.
        assigned = np.zeros((len(counts), self.n_folds + 1))
        assigned[np.arange(len(counts)), folds] = counts
        assigned[is_shared] = rng.multinomial(counts[is_shared].astype(np.int64), chances)
        rows, folds = np.nonzero(assigned)
        return replace(
            chunk.rows(rows),
            weights=chunk.weights[rows] * assigned[rows, folds] / counts[rows],
            sample_weight=assigned[rows, folds],
            folds=np.where(folds < self.n_folds, folds, NO_FOLD),
        )

    def _line_up(self, strata: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sort units, which are sets of rows that stay together, by their stratum and then by their
        hash.

        ``sizes`` has each unit's number of rows. It returns that order, and for each unit in it the
        share of its stratum's rows that come before it.
        """
        order = np.argsort(strata, kind="stable")
        strata, sizes = strata[order], sizes[order]
        totals = np.bincount(strata, sizes)
        before = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[strata]
        # Where there is room, the first fold gets a row of even the rarest class.
        is_crowded = len(totals) > max(sizes.sum() * self.held_share / self.n_folds / 4, 2)
        offsets = np.random.default_rng(self.seed).random(len(totals)) * is_crowded
        return order, (before + offsets[strata] * sizes) / totals[strata]
