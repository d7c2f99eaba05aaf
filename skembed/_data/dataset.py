"""The training rows: the interface that they have in memory and on Dask, its implementation in
memory, and the rows together with their folds."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike

from .._table import Key, Schema, Table
from .._utils.tuned import TUNED
from .chunks import NO_FOLD, Chunk, ChunkList, ChunkSource, Merge, Summary
from .encoded import Rows
from .fold_assignment import FoldAssigner

if TYPE_CHECKING:
    from .cluster import ClusterRounds


class Splitter(Protocol):
    """A cross-validator of scikit-learn's."""

    def split(
        self, X: np.ndarray, y: np.ndarray | None, groups: ArrayLike | None, /
    ) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


class Dataset(ChunkSource, Protocol):
    """Rows that a network can be trained on. Only ``reduce`` and an epoch read all of them."""

    @property
    def header(self) -> Table:
        """A table with the data's columns."""

    @property
    def has_target(self) -> bool: ...

    @property
    def n_rows(self) -> int:
        """The number of rows: exact in memory, and estimated from the sample on Dask."""

    def sampled(self) -> ChunkList:
        """A fair sample that is small enough for memory. Of a table in memory, it is all rows."""

    def trains_on_workers(self) -> bool:
        """Whether a cluster takes the training steps, and not this process."""

    def distinct_targets(self) -> ChunkSource:
        """Chunks whose targets together hold every value of ``y``. Their tables mean nothing."""

    def weighted(self, weigh: Callable[[Chunk], np.ndarray] | None) -> "Dataset":
        """The rows with their weights multiplied by ``weigh(chunk)``. Rows whose weight is then
        zero are dropped, before any of their cells is read."""

    def split_last(self, n_rows: int) -> tuple["Dataset", ChunkList]:
        """The table without its last ``n_rows``, and those rows."""

    def split_by(self, splitter: Splitter) -> tuple["Dataset", ChunkList]:
        """The training rows and the test rows of a splitter's last split."""

    def assigned(self, assigner: FoldAssigner) -> "Dataset":
        """The same rows, in chunks that know each row's fold."""

    def epochs(
        self, encode: Callable[[Chunk], Rows], seed: int, encoded_sample: list[Rows]
    ) -> "Callable[[], Iterator[Rows]] | ClusterRounds":
        """A function whose every call yields all rows, encoded, in well-mixed chunks. If a
        cluster's workers can train, the rows stay with them, as ``ClusterRounds``.

        ``encoded_sample`` has the rows of ``sampled()``, encoded.
        """


def declared_order(data: "Dataset", schema: Schema, j: int) -> list[Key]:
    """The categories of column ``j`` from the lowest, if its type declares an order; else none."""
    return max(data.sampled().gather(lambda chunk: schema.view(chunk.table).order(j)), key=len)


def sampled_numbers(data: ChunkList, schema: Schema, positions: Sequence[int]) -> np.ndarray:
    """The sample's numerical columns at ``positions``, as one float64 block."""
    return data.stacked(lambda chunk: schema.view(chunk.table).numbers(positions))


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

    def reduce(self, summarise: Callable[[Chunk], Summary], merge: Merge[Summary]) -> Summary:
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

    def assigned(self, assigner: FoldAssigner) -> "LoadedData":
        return LoadedData(assigner.assign_table(self.chunk))

    def epochs(
        self, encode: Callable[[Chunk], Rows], seed: int, encoded_sample: list[Rows]
    ) -> Callable[[], Iterator[Rows]]:
        return lambda: iter(encoded_sample)


@dataclass(frozen=True)
class Folds:
    """The training rows with each one's fold, and the validation rows, which decide when to
    stop."""

    # Its chunks know each row's fold. A fold's network trains on the rows of all other folds.
    rows: Dataset
    assigner: FoldAssigner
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
        return self.assigner.n_folds

    def training(self, k: int) -> ChunkList:
        """A sample of the rows that fold ``k`` trains on. In memory, it has them all."""
        return self.rows.sampled().mapped(lambda c: c.rows(np.flatnonzero(c.folds != k)))

    def held_out(self) -> ChunkList:
        """A sample of the rows that some fold holds out. In memory, it has them all."""
        return self.rows.sampled().mapped(lambda c: c.rows(np.flatnonzero(c.folds != NO_FOLD)))

    def for_choices(self, rows: ChunkList) -> ChunkList:
        """Some ``rows`` of the fit, in at least two folds, so that each can judge a choice.

        Those are the fit's own folds, if it has several and they hold these rows. Otherwise the
        rows are assigned anew, by the same rule.
        """
        if self.n_folds > 1 and all((chunk.folds >= 0).any() for chunk in rows.chunks):
            return rows
        return rows.mapped(lambda chunk: self.assigner.with_parts(chunk, TUNED.n_folds))

    def validated(self, chunk: Chunk, k: int) -> np.ndarray:
        """The positions in a chunk of ``rows`` of those that validate fold ``k``."""
        held = np.flatnonzero(chunk.folds == k)
        size = math.ceil(self.validated_share * len(held))
        return np.sort(np.random.default_rng(self.assigner.seed).permutation(held)[:size])

    def validation(self, k: int) -> list[Chunk]:
        """The rows that validate fold ``k``."""
        own = self.rows.sampled().mapped(lambda chunk: chunk.rows(self.validated(chunk, k)))
        return self.set_aside.chunks or own.chunks
