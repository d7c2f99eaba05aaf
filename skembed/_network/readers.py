"""How a column group reads its columns: from a table, or from the inputs of an ONNX graph."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from .._table import Table
from .._utils.ops import NUMPY, Array, Ops
from ..preprocessing.scaling._scalers import Scaler
from ..preprocessing.temporal._fourier import FourierFeatures
from ..preprocessing.vocabulary._text import NgramEncoder
from ..preprocessing.vocabulary._tokens import Vocabulary


class Reader(Protocol[Array]):
    """Gives typed columns. Markers of missing values and blank columns are already gaps."""

    @property
    def ops(self) -> Ops[Array]: ...

    def numbers(self, positions: Sequence[int]) -> Array:
        """float64 of shape (n_rows, len(positions)), with NaN for gaps."""

    def prepared(self, numbers: Array, positions: Sequence[int], scaler: Scaler) -> Array:
        """The block of ``numbers`` after ``scaler.prepare``."""

    def tokens(
        self,
        positions: Sequence[int],
        vocabulary: Vocabulary,
        *,
        quiet: bool = False,
        text: Collection[int] = (),
    ) -> Array:
        """int64 of shape (n_rows, len(positions)). Unseen values give a warning, unless ``quiet``;
        they are expected in the ``text`` columns."""

    def ngrams(self, position: int, encoder: NgramEncoder, vocabulary: Vocabulary) -> Array:
        """The encoded n-grams of a text column: float32 of shape (n_rows, D_NGRAMS)."""

    def seconds(self, position: int, fourier: FourierFeatures) -> tuple[Array, Array]:
        """A time column as elapsed seconds, and as seconds on its fitted wall clock."""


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
        self,
        positions: Sequence[int],
        vocabulary: Vocabulary,
        *,
        quiet: bool = False,
        text: Collection[int] = (),
    ) -> np.ndarray:
        tokens = np.empty((self.table.n_rows, len(positions)), dtype=np.int64)
        for i, j in enumerate(positions):
            tokens[:, i] = vocabulary.tokens(
                self.table, j, quiet=quiet or self.quiet, is_text=j in text
            )
        return tokens

    def ngrams(self, position: int, encoder: NgramEncoder, vocabulary: Vocabulary) -> np.ndarray:
        codes, keys = self.table.categories(position)
        return encoder.encode(keys)[codes]

    def seconds(self, position: int, fourier: FourierFeatures) -> tuple[np.ndarray, np.ndarray]:
        if position not in self._seconds:
            self._seconds[position] = fourier.read(self.table, position)
        return self._seconds[position]
