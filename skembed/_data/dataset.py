"""The interface that training rows have, whether they are in memory or on Dask."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from .._table import Schema, Table
from .chunks import Chunk, ChunkList, Source, Summary
from .dealer import Dealer
from .encoded import Encoded


class Splitter(Protocol):
    """A cross-validator of scikit-learn's."""

    def split(
        self, X: np.ndarray, y: np.ndarray | None, groups: ArrayLike | None, /
    ) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


class Rounds(Protocol):
    """Training rows that stay on a cluster's workers. Leaving its context frees them."""

    n_workers: int

    def __enter__(self) -> Self: ...

    def __exit__(self, *error: object) -> None: ...

    def epoch(
        self,
        work: Callable[[Summary, Encoded[np.ndarray], int, int], Summary],
        merge: Callable[[Summary, Summary], Summary],
        state: Callable[[], Summary],
        round_rows: int,
    ) -> Iterator[Summary]:
        """Go through all rows in rounds, and yield each round's merged results.

        In a round, each worker calls ``work(state(), rows, seed, its number of threads)`` on about
        ``round_rows`` of its rows. ``work`` must be the same in every epoch.
        """


class Dataset(Source, Protocol):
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

    def distinct_targets(self) -> Source:
        """Chunks whose targets together hold every value of ``y``. Their tables mean nothing."""

    def weighted(self, weigh: Callable[[Chunk], np.ndarray] | None) -> "Dataset":
        """The rows with their weights multiplied by ``weigh(chunk)``. Rows whose weight is then
        zero are dropped, before any of their cells is read."""

    def split_last(self, n_rows: int) -> tuple["Dataset", ChunkList]:
        """The table without its last ``n_rows``, and those rows."""

    def split_by(self, splitter: Splitter) -> tuple["Dataset", ChunkList]:
        """The training rows and the test rows of a splitter's last split."""

    def dealt(self, dealer: Dealer) -> tuple["Dataset", Dealer]:
        """The same rows, in chunks that know each row's fold; and the dealer with its cuts."""

    def epochs(
        self,
        encode: Callable[[Chunk], Encoded[np.ndarray]],
        seed: int,
        encoded_sample: list[Encoded[np.ndarray]],
    ) -> Callable[[], Iterator[Encoded[np.ndarray]]] | Rounds:
        """A function whose every call yields all rows, encoded, in well-mixed chunks. If a
        cluster's workers can train, the rows stay with them, as ``Rounds``.

        ``encoded_sample`` has the rows of ``sampled()``, encoded.
        """


def sampled_numbers(data: ChunkList, schema: Schema, positions: Sequence[int]) -> np.ndarray:
    """The sample's numerical columns at ``positions``, as one float64 block."""
    return np.concatenate(data.gather(lambda chunk: schema.view(chunk.table).numbers(positions)))
