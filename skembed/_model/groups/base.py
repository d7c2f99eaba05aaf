"""What a column group does, and what it is given to do it with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from ..._data.chunks import Chunk, Dataset
from ..._stats.census import ColumnCounts
from ..._stats.own_scaler import Transformer
from ..._stats.readers import Reader
from ..._stats.vocabulary import Vocabulary
from ..._table import Schema
from ..._utils.ops import Array, Ops
from ...config import EmbeddingLayer
from ..embedding import Branch
from ..linear_path import LinearInput
from ..network import BoundNetwork
from ..tasks import Task

if TYPE_CHECKING:
    from torch import Tensor

N_POINTS = 600
# A column has moved if more than this share of a further fit's cells lies beyond its range.
MOVED_SHARE = 0.01
# The two ends of a plot's axis: numbers, or anything that pandas reads as a time.
Span = tuple[object, object]


@dataclass(frozen=True)
class FitContext:
    # With every column's role.
    schema: Schema
    vocabulary: Vocabulary
    counts: list[ColumnCounts]
    config: EmbeddingLayer
    scaler: str | Transformer | None
    task: Task
    seed: int
    data: Dataset
    # The rows that do not validate; None for a group that does not use the target.
    training: Dataset | None = None
    # Tells the names of a kind's further groups, and of their inputs, from the first one's.
    suffix: str = ""


class Cells(NamedTuple):
    """What reconstruction predicts for a group: values by squared error, or classes."""

    # For each cell, which of the group's columns it belongs to.
    columns: np.ndarray
    # From the inputs, a float matrix of the cells, with NaN where there is nothing to learn.
    of: Callable[[Mapping[str, "Tensor"]], "Tensor"]
    # 0 for values.
    n_classes: int = 0
    needs_scaling: bool = False


class Lookup(NamedTuple):
    """A weight whose rows are chosen by an input, so that training may never meet some."""

    weight: str
    input: str
    # For each row, the one that stands in for it then.
    fallback: np.ndarray


@dataclass
class Stages:
    """One column on its way through the embedding; each array has one row a point."""

    raw: np.ndarray
    scaled: np.ndarray
    scaled_name: str
    embedding: np.ndarray
    basis: np.ndarray | None = None
    basis_name: str = ""
    edges: np.ndarray = field(default_factory=lambda: np.empty(0))


class ColumnGroup(ABC):
    """The fitted columns of one kind, from a table to their embedding.

    ``read`` and ``encode`` give the named inputs that ``branches`` take. They are written in a
    reader's terms and in ``Ops``, so they are exported as they stand.
    """

    positions: tuple[int, ...]
    # If so, it is fitted after the validation rows are set aside.
    uses_target: ClassVar[bool] = False
    # Whether its inputs are too small to overflow a network.
    is_bounded = True

    @classmethod
    @abstractmethod
    def claims(cls, context: FitContext) -> Iterable[int]:
        """The positions of the columns that it embeds, unless a later group claims them too."""

    @classmethod
    def divide(
        cls, context: FitContext, positions: tuple[int, ...]
    ) -> list[tuple[FitContext, tuple[int, ...]]]:
        """The arguments of ``fit`` for each group that these columns form."""
        return [(context, positions)]

    @classmethod
    @abstractmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self: ...

    def renewed(
        self, context: FitContext, weights: Mapping[str, np.ndarray]
    ) -> tuple[Self, dict[str, np.ndarray]]:
        """The group extended to the data of a further fit, and those of its weights that change."""
        return self, {}

    def follows_target(self, context: FitContext) -> bool:
        """Whether it is so closely fitted to the target that each fold needs its own."""
        return False

    @abstractmethod
    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        """The group's columns, by any names of its own, each with a row on its first axis."""

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        """The network's inputs for some rows of what ``read`` gave."""
        return columns

    @abstractmethod
    def branches(self) -> list[Branch]: ...

    def context(self) -> list[Branch]:
        """Branches that only the backbone sees, so that the output keeps its width."""
        return []

    @property
    def chunk_width(self) -> float:
        """What a row counts for when a table is read in chunks."""
        return len(self.positions)

    def describe(self) -> dict[str, list[int]]:
        """Entries of ``describe_columns``, with a value for each of the group's columns."""
        return {}

    def stretches(self, schema: Schema) -> Callable[[Chunk], np.ndarray] | None:
        """A function that numbers the runs of rows that should validate together, if any."""
        return None

    def regressors(self, inputs: Mapping[str, np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        """Vectors of about unit size, with their column's position, whose effects on the target
        are to be kept out of its level in time."""
        return iter(())

    def linear_inputs(self) -> dict[str, LinearInput]:
        """The inputs that the linear path takes."""
        return {}

    def trace(self, network: BoundNetwork[np.ndarray], i: int, span: Span | None) -> Stages | None:
        """The group's ``i``-th column swept over ``span``, if its values have an order."""
        return None

    # In training, on torch's tensors.

    @abstractmethod
    def hide(self, inputs: Mapping[str, "Tensor"], is_hidden: "Tensor") -> dict[str, "Tensor"]:
        """The inputs that change if the cells of a (n_rows, n_columns) mask are missing."""

    def hide_rare(self, inputs: Mapping[str, "Tensor"], draws: "Tensor") -> dict[str, "Tensor"]:
        """The inputs that change if rare cells are hidden, by these uniform draws, so that [UNK]
        comes to stand for them."""
        return {}

    def vary(
        self, inputs: Mapping[str, "Tensor"], uniform: Callable[[], "Tensor"], is_training: bool
    ) -> dict[str, "Tensor"]:
        """Inputs that change at random in each epoch, or once for rehearsing a forecast on the
        validation rows. ``uniform()`` is (n_rows, 1)."""
        return {}

    @abstractmethod
    def cells(self) -> Cells: ...

    def lookups(self) -> list[Lookup]:
        return []
