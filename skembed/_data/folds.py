"""The rows of a fit: those that each network trains on, and those that decide when to stop."""

import math
from dataclasses import dataclass

import numpy as np

from .chunks import Chunk, ChunkList
from .dataset import Dataset
from .dealer import Dealer


@dataclass(frozen=True)
class Folds:
    # Its chunks know each row's fold. A fold's network trains on the rows of all other folds.
    rows: Dataset
    dealer: Dealer
    # The validation rows decide when to stop. They are these, on which no network trains,
    set_aside: ChunkList
    # or else this share of the rows of each fold.
    validated_share: float
    # How the validation rows were chosen, in the words of ``settings_``; None if there are none.
    method: str | None
    # The rows that the final level is fitted on, if they are more than ``rows``.
    level_rows: Dataset | None = None

    @property
    def n_folds(self) -> int:
        return self.dealer.n_folds

    def training(self, k: int) -> ChunkList:
        """A sample of the rows that fold ``k`` trains on. In memory, it has them all."""
        return self.rows.sampled().mapped(lambda c: c.rows(np.flatnonzero(c.folds != k)))

    def validated(self, chunk: Chunk, k: int) -> np.ndarray:
        """The positions in a chunk of ``rows`` of those that validate fold ``k``."""
        held = np.flatnonzero(chunk.folds == k)
        size = math.ceil(self.validated_share * len(held))
        return np.sort(np.random.default_rng(self.dealer.seed).permutation(held)[:size])

    def validation(self, k: int) -> list[Chunk]:
        """The rows that validate fold ``k``."""
        own = self.rows.sampled().mapped(lambda chunk: chunk.rows(self.validated(chunk, k)))
        return self.set_aside.chunks or own.chunks
