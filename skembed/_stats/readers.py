"""Typed columns for a fitted encoding, from a table or from the inputs of an exported graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from .._table import Table
from .._utils.ops import NUMPY, Array, Ops
from .clocks import Clock
from .scalers import Scaler
from .text import Speller
from .vocabulary import Vocabulary


class Reader(Protocol[Array]):
    """Every method has applied the schema: markers and blank columns are missing."""

    @property
    def ops(self) -> Ops[Array]: ...

    def numbers(self, positions: Sequence[int]) -> Array:
        """float64 of shape (n_rows, len(positions)), with NaN for gaps."""

    def prepared(self, numbers: Array, positions: Sequence[int], scaler: Scaler) -> Array:
        """Those numbers after ``scaler.prepare``."""

    def tokens(
        self, positions: Sequence[int], vocabulary: Vocabulary, *, quiet: bool = False
    ) -> Array:
        """int64 of shape (n_rows, len(positions)); ``quiet`` if they are read twice."""

    def spellings(self, position: int, speller: Speller, vocabulary: Vocabulary) -> Array:
        """float32 of shape (n_rows, D_SPELLING)."""

    def seconds(self, position: int, clock: Clock) -> tuple[Array, Array]:
        """As ``Clock.read``."""


@dataclass
class TableReader:
    """Reads a table that a schema has viewed; ``quiet`` skips warnings of unseen values."""

    table: Table
    quiet: bool = False
    _seconds: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    ops = NUMPY

    def numbers(self, positions: Sequence[int]) -> np.ndarray:
        return self.table.numbers(positions)

    def prepared(self, numbers: np.ndarray, positions: Sequence[int], scaler: Scaler) -> np.ndarray:
        return scaler.prepare(numbers, [self.table.names[j] for j in positions])

    def tokens(
        self, positions: Sequence[int], vocabulary: Vocabulary, *, quiet: bool = False
    ) -> np.ndarray:
        tokens = np.empty((self.table.n_rows, len(positions)), dtype=np.int64)
        for i, j in enumerate(positions):
            tokens[:, i] = vocabulary.tokens(self.table, j, quiet=quiet or self.quiet)
        return tokens

    def spellings(self, position: int, speller: Speller, vocabulary: Vocabulary) -> np.ndarray:
        codes, keys = self.table.categories(position)
        return speller.spell(keys)[codes]

    def seconds(self, position: int, clock: Clock) -> tuple[np.ndarray, np.ndarray]:
        if position not in self._seconds:
            self._seconds[position] = clock.read(self.table, position)
        return self._seconds[position]
