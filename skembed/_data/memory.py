"""Training data that is in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._table import Table
from .chunks import Chunk, ChunkList, Summary
from .dataset import Splitter
from .dealer import Dealer
from .encoded import Encoded


@dataclass
class LoadedData:
    """A ``Dataset`` of one chunk."""

    chunk: Chunk
    # The rows before those without weight were dropped. A splitter counts by these.
    given: Chunk | None = None

    @property
    def header(self) -> Table:
        return self.chunk.table

    @property
    def has_target(self) -> bool:
        return self.chunk.target is not None

    @property
    def n_rows(self) -> int:
        return self.chunk.table.n_rows

    def sampled(self) -> ChunkList:
        return ChunkList([self.chunk])

    def trains_on_workers(self) -> bool:
        return False

    def distinct_targets(self) -> Chunk:
        return self.chunk

    def reduce(
        self, summarise: Callable[[Chunk], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        return summarise(self.chunk)

    def weighted(self, weigh: Callable[[Chunk], np.ndarray] | None) -> "LoadedData":
        chunk = self.chunk.weighted(weigh)
        if not chunk.table.n_rows:
            raise ValueError("Every row has a weight of zero, by class_weight or sample_weight.")
        return LoadedData(chunk.cached(), self.chunk)

    def _split(self, training: ArrayLike, validation: ArrayLike) -> tuple["LoadedData", ChunkList]:
        """The rows at these two sets of positions in the table that the user gave."""
        kept, aside = (
            self.chunk.rows(np.flatnonzero(np.isin(self.chunk.positions, positions)))
            for positions in (training, validation)
        )
        return LoadedData(kept), ChunkList([aside] if aside.table.n_rows else [])

    def split_last(self, n_rows: int) -> tuple["LoadedData", ChunkList]:
        return self._split(*np.split(self.chunk.positions, [self.n_rows - n_rows]))

    def split_by(self, splitter: Splitter) -> tuple["LoadedData", ChunkList]:
        given = self.given or self.chunk
        y = given.target.values if given.target else None
        # The last split is the one that trains on the most recent rows of a time series.
        *_, last = splitter.split(np.empty((given.table.n_rows, 1)), y, given.groups)
        return self._split(*last)

    def dealt(self, dealer: Dealer) -> tuple["LoadedData", Dealer]:
        chunk, dealer = dealer.deal_table(self.chunk)
        return LoadedData(chunk), dealer

    def epochs(
        self,
        encode: Callable[[Chunk], Encoded[np.ndarray]],
        seed: int,
        encoded_sample: list[Encoded[np.ndarray]],
    ) -> Callable[[], Iterator[Encoded[np.ndarray]]]:
        return lambda: iter(encoded_sample)
