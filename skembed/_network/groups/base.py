"""What a column group does, and what it is given to do it with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from ..._data.chunks import Chunk
from ..._data.dataset import Dataset
from ..._data.folds import Folds
from ..._table import Schema
from ..._utils.ops import Array, Ops
from ...config import EmbeddingLayer
from ...preprocessing import FeatureVocabulary
from ...preprocessing.scaling._scalers import Transformer
from ...preprocessing.text._encoders import TextEncoderLike
from ...preprocessing.vocabulary._counts import ColumnCounts, min_count
from ..embedding import Branch, ServedEmbedding
from ..readers import Reader
from ..tasks.base import Task

if TYPE_CHECKING:
    from torch import Tensor

N_POINTS = 600
# The width of a category beside the numerical types that have no d_embedding.
_DEFAULT_WIDTH = 16
# A column has moved if more than this share of a further fit's cells lies beyond its range.
MOVED_SHARE = 0.01
# The two ends of a plot's axis: numbers, or anything that pandas reads as a time.
Span = tuple[object, object]
# From a pretrained network's weights, new values for those that an extended group changes.
CarryOver = Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]


@dataclass(frozen=True)
class FitContext:
    """What the column groups are fitted from."""

    data: Dataset
    # The table's schema, with every column's role.
    schema: Schema
    # Fitted on all columns. The counts also hold the values that were too rare for a token.
    vocabulary: FeatureVocabulary
    counts: list[ColumnCounts]
    task: Task
    seed: int
    config: EmbeddingLayer = field(default_factory=EmbeddingLayer)
    scaler: str | Transformer | None = None
    # The positions of the text columns; None leaves the choice to their values.
    text: Collection[int] | None = None
    text_encoder: TextEncoderLike = None
    device: str = "auto"
    verbose: bool = False
    # The positions of the columns in which the model must be monotonic.
    constrained: Collection[int] = ()
    # Ends the names of a group's branches and inputs, if there are several groups of its kind.
    suffix: str = ""
    # Gives each row's day, or NaN if it has none. It is set once the time columns are fitted.
    days: Callable[[Chunk], np.ndarray] = lambda chunk: np.full(chunk.table.n_rows, np.nan)

    @property
    def token_width(self) -> int:
        """The width of a column that is neither a number nor a time."""
        return int(getattr(self.config.num, "d_embedding", _DEFAULT_WIDTH))

    @property
    def has_target(self) -> bool:
        return self.task.name is not None

    @property
    def min_rows(self) -> float:
        """How many rows must hold a value for the model to store it."""
        return min_count(self.vocabulary.min_frequency, self.counts[0]["n_rows"])


class NamedPreprocessor(NamedTuple):
    name: str
    transformer: BaseEstimator
    # The columns of the table that it takes.
    positions: tuple[int, ...]


class Cells(NamedTuple):
    """The cells of a group that a fit without a target learns to reconstruct."""

    # For each cell, which of the group's columns it belongs to.
    columns: np.ndarray
    # From the inputs, a float matrix of the cells, with NaN where there is nothing to learn.
    of: Callable[[Mapping[str, "Tensor"]], "Tensor"]
    # It is 0 if the cells are values, and not classes.
    n_classes: int = 0
    needs_scaling: bool = False


class LinearInput(NamedTuple):
    """How the linear model takes one input."""

    # Numbers may have gaps and are scaled, unlike a vector. A bag is tokens that 0 pads.
    kind: Literal["numbers", "vector", "tokens", "bag"]
    # The positions of the columns that it holds, in its own order.
    positions: tuple[int, ...]
    n_tokens: int = 0
    # The soft clip of the numbers' scaler, which the linear model undoes.
    soft_clip: float = 0.0
    # Under monotonic constraints, the sign of each number's slopes, or 0 if they are free.
    directions: tuple[int, ...] = ()


class LinearWeight(NamedTuple):
    """A weight in which its layer is linear. Its vectors lie along its last axis."""

    # For each entry of its first axis, which of the branch's columns it serves; -1 for none.
    columns: np.ndarray
    # Whether adding a vector to it adds that vector to the embedding of every cell that it serves.
    is_intercept: bool


class Lookup(NamedTuple):
    """A table of vectors whose rows are picked by an input, so training may never meet some."""

    weight: str
    input: str
    # For each of its rows, the row that stands in if training never meets it.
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
    """All columns of one kind: their fitted preprocessors, and the layers that take the output.

    ``read`` and ``encode`` turn a table into named inputs, and ``branches`` says which layer takes
    which. Written with a ``Reader`` and ``Ops``, the same code is exported to ONNX.
    """

    positions: tuple[int, ...]
    # Whether its inputs are sure to be too small to overflow a network.
    is_bounded = True

    def for_folds(self, context: FitContext, folds: Folds) -> list[list["ColumnGroup"]]:
        """For each fold, the groups that take this one's place.

        Whatever a group learns from the target, it learns here, from that fold's training rows
        alone.
        """
        return [[self]] * folds.n_folds

    def with_widths(self, widths: Sequence[int]) -> Self:
        """A copy whose columns have vectors of these widths. Except for times, all are equal."""
        return self

    def for_serving(self) -> Self:
        """The group as the fitted model keeps it, once the training rows are encoded."""
        return self

    def merged(
        self, folds: Sequence[Self], weights: Sequence[Mapping[str, np.ndarray]]
    ) -> tuple[Self, list[dict[str, np.ndarray]]]:
        """One group whose inputs can serve the layers of all ``folds``, of which this is the first;
        and each fold's ``weights`` for those inputs."""
        return self, list(map(dict, weights))

    def linear_weights(self, branch: Branch) -> dict[str, LinearWeight]:
        """All weights of one of its branches, if that is linear in them. The mean of several folds'
        layers is then one layer."""
        return {}

    def preprocessors(self) -> list[NamedPreprocessor]:
        """The fitted estimators that give its inputs, for ``preprocessors_``."""
        return []

    def extended(self, context: FitContext) -> tuple[Self, CarryOver]:
        """The group, extended to the new categories or ranges of a further fit; and the function
        that carries a network's weights over to it."""
        return self, lambda weights: {}

    @abstractmethod
    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        """The group's columns, by any names of its own, each with a row on its first axis."""

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        """The network's inputs for some rows of what ``read`` gave."""
        return columns

    @abstractmethod
    def branches(self) -> list[Branch]:
        """The layers that embed the group's columns."""

    def backbone_branches(self) -> list[Branch]:
        """Further layers, whose output goes to the backbone but not into ``transform``'s result."""
        return []

    @property
    def chunk_width(self) -> float:
        """About how many numbers one row takes up, which sets how many rows are read at once."""
        return len(self.positions)

    def describe(self) -> dict[str, list[int]]:
        """Entries of ``describe_columns``, with a value for each of the group's columns."""
        return {}

    def regressors(self, reader: Reader[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        """Vectors of about unit size, each with its column's position. Their effects on the target
        are kept out of its level in time."""
        return iter(())

    def linear_inputs(self) -> dict[str, LinearInput]:
        """The inputs that the linear model takes, by name."""
        return {}

    def trace(self, served: ServedEmbedding, i: int, span: Span | None) -> Stages | None:
        """For plots: the stages of the group's ``i``-th column as its value sweeps over ``span``.
        None if its values have no order."""
        return None

    # In training, on torch's tensors.

    @abstractmethod
    def mask(self, inputs: Mapping[str, "Tensor"], is_masked: "Tensor") -> dict[str, "Tensor"]:
        """The inputs that change when the cells that ``is_masked`` marks count as missing. That
        mask has shape (n_rows, n_columns)."""

    def mask_rare(self, inputs: Mapping[str, "Tensor"], draws: "Tensor") -> dict[str, "Tensor"]:
        """The inputs that change when rare values are swapped for [UNK] at random, so that [UNK]
        learns to stand for them. ``draws`` holds a uniform number for each cell."""
        return {}

    def augment(
        self, inputs: Mapping[str, "Tensor"], uniform: Callable[[], "Tensor"], is_training: bool
    ) -> dict[str, "Tensor"]:
        """The inputs that are changed at random: in each epoch for training rows, and once for
        validation rows. ``uniform()`` draws a tensor of shape (n_rows, 1)."""
        return {}

    @abstractmethod
    def cells(self) -> Cells | None:
        """What a fit without a target reconstructs, unless another group has these columns."""

    def lookups(self) -> list[Lookup]:
        return []


class ClaimingGroup(ColumnGroup):
    """A kind of group that claims columns of the table, and is fitted on them."""

    @classmethod
    @abstractmethod
    def claims(cls, context: FitContext) -> Iterable[int]:
        """The positions of the columns that it embeds, unless a later group claims them too."""

    @classmethod
    def divide(
        cls, context: FitContext, positions: tuple[int, ...]
    ) -> list[tuple[FitContext, tuple[int, ...]]]:
        """Split the claimed columns into groups, and give the arguments of ``fit`` for each."""
        return [(context, positions)]

    @classmethod
    @abstractmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self:
        """Fit the group's preprocessors on all rows, without looking at the target."""
