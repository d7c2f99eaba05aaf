"""Decides which equal rows must be held out together.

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
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._table import CATEGORICAL, NUMERICAL, VECTOR, Column, Schema, Table, TimeFormat
from .._utils.messages import quietly
from .chunks import Chunk

# Equal rows are copies if chance alone would give each fewer matches than this.
_CHANCE_MATCHES = 0.1
# More equal rows than this share are a feature of the data, such as accounts that are all zeros.
_MAX_SHARE = 0.1
# 2**64 divided by the golden ratio. Its multiples spread evenly over all uint64.
GOLDEN_STEP = np.uint64(0x9E3779B97F4A7C15)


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
            texts = np.array([form or "none" for form in forms], object)
            return pd.util.hash_array(texts, categorize=False)[codes]
        if role == VECTOR:
            return np.array([zlib.crc32(row[~np.isnan(row)]) for row in table.vectors(j)])
        lists = (repr(sorted(map(str, tags or ()))) for tags in table.tags(j))
        return np.array([zlib.crc32(text.encode()) for text in lists])

    def hash_cells(self, chunk: Chunk) -> RowHashes:
        table = self.schema.view(chunk.table)
        with quietly():
            return hash_columns(
                map(partial(self._values, table), range(table.n_columns)), table.n_rows
            )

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
