"""Where training rows come from: one table in memory, or (in ``skembed.dask``) many."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .._table import Schema, Table, Target, read_target, read_weights
from .._utils.ops import Array
from .._utils.types import TargetLike

if TYPE_CHECKING:
    from torch import Tensor

    from .holdout import Holdout

Summary = TypeVar("Summary")
Other = TypeVar("Other", np.ndarray, "Tensor")


@dataclass
class Chunk:
    """Some rows of the training data."""

    table: Table
    target: Target | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        table: Table,
        y: TargetLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        if groups is not None and np.shape(groups) != (table.n_rows,):
            raise ValueError(f"groups has shape {np.shape(groups)}, expected ({table.n_rows},).")
        target = None if y is None else read_target(y, table.n_rows)
        weights = read_weights(sample_weight, table.n_rows)
        return cls(table, target, weights, None if groups is None else np.asarray(groups))

    def weighed_by(self, weigh: Callable[["Chunk"], np.ndarray] | None) -> Self:
        if weigh is None:
            return self
        return replace(self, weights=weigh(self) * (1 if self.weights is None else self.weights))

    def rows(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            table=self.table.rows(rows),
            target=self.target and self.target.rows(rows),
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    def reduce(
        self, summarise: Callable[["Chunk"], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        """A chunk is also a ``Source`` of one chunk."""
        return summarise(self)


class Source(Protocol):
    """Training data, seen one chunk at a time."""

    def reduce(
        self, summarise: Callable[[Chunk], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        """Summarise every chunk, and merge the summaries of neighbours, earlier rows first."""


@dataclass(frozen=True)
class Selection:
    """A source as a schema reads it; with ``positions``, only those columns."""

    source: Source
    schema: Schema
    positions: Sequence[int] | None = None

    def reduce(
        self, summarise: Callable[[Chunk], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        # The function travels to Dask workers, so it must not hold the source.
        schema, positions = self.schema, self.positions

        def summarise_selected(chunk: Chunk) -> Summary:
            table = schema.view(chunk.table)
            return summarise(replace(chunk, table=table.select(positions) if positions else table))

        return self.source.reduce(summarise_selected, merge)


@dataclass(frozen=True)
class Encoded(Generic[Array]):
    """Rows as a network takes them: its inputs by name, the coded target and the weights."""

    inputs: dict[str, Array]
    target: Array | None
    weights: Array | None

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.inputs.values())))

    @property
    def width(self) -> int:
        """How many numbers a row's inputs hold."""
        return max(sum(math.prod(x.shape[1:]) for x in self.inputs.values()), 1)

    def slices(self, size: int) -> Iterator["Encoded[Array]"]:
        starts = range(0, self.n_rows, size)
        return (self.map(itemgetter(slice(i, i + size))) for i in starts)

    def map(self, function: Callable[[Array], Other]) -> "Encoded[Other]":
        target, weights = (None if a is None else function(a) for a in (self.target, self.weights))
        return Encoded({name: function(a) for name, a in self.inputs.items()}, target, weights)


def concatenate(pieces: list[Encoded[np.ndarray]]) -> Encoded[np.ndarray]:
    def join(parts: list[np.ndarray | None]) -> np.ndarray | None:
        present = [part for part in parts if part is not None]
        return np.concatenate(present) if present else None

    if len(pieces) == 1:
        return pieces[0]
    return Encoded(
        {name: np.concatenate([p.inputs[name] for p in pieces]) for name in pieces[0].inputs},
        join([piece.target for piece in pieces]),
        join([piece.weights for piece in pieces]),
    )


class Sampled(Protocol):
    def gather(self, function: Callable[[Chunk], Summary]) -> list[Summary]:
        """Apply ``function`` to chunks that hold a fair sample, small enough for memory."""


class Dataset(Source, Sampled, Protocol):
    """A source that a network can be trained on. Only ``reduce`` and an epoch read all of it."""

    @property
    def header(self) -> Table:
        """A table with the data's columns."""

    @property
    def has_target(self) -> bool: ...

    @property
    def n_rows(self) -> int:
        """Exact, or estimated from the sample."""

    def sampled(self) -> Source:
        """The chunks that ``gather`` sees."""

    def distinct_targets(self) -> Source:
        """Chunks whose targets hold every value; their tables mean nothing."""

    def weighted(self, weigh: Callable[[Chunk], np.ndarray] | None) -> "Dataset":
        """With each row's weight times what ``weigh`` gives, less the rows where that is zero."""

    def split(self, holdout: "Holdout") -> list["Split"]:
        """One for each fold."""

    def epochs(
        self, encode: Callable[[Chunk], Encoded[np.ndarray]], seed: int, width: int
    ) -> Callable[[], Iterator[Encoded[np.ndarray]]]:
        """A function whose every call yields all rows, encoded, in well-mixed chunks.

        An encoded row holds ``width`` numbers.
        """


class Split(NamedTuple):
    training: Dataset
    validation: Sampled | None
