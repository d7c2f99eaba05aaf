"""A column group joins the preprocessors of one kind of column to the layers of the head."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from .._data.chunks import Chunk
from .._data.dataset import Dataset, Folds
from .._head.embedding import Branch
from .._table import Schema
from .._tasks.base import Task
from .._utils.ops import Array, Ops, Tensor
from ..config import EmbeddingLayer
from ..preprocessing import FeatureVocabulary
from ..preprocessing.scaling._scalers import SklearnTransformer
from ..preprocessing.text._encoders import TextEncoderLike
from ..preprocessing.vocabulary._counts import ColumnCounts, min_count
from .reading import Reader

# The width of a category beside the numerical types that have no d_embedding.
_DEFAULT_WIDTH = 16


@dataclass(frozen=True)
class FitContext:
    """All that a column group may use to fit itself: the rows, their schema and the parameters."""

    data: Dataset
    # The table's schema, with every column's role.
    schema: Schema
    # Fitted on all columns. The counts also hold the values that were too rare for a token.
    vocabulary: FeatureVocabulary
    counts: list[ColumnCounts]
    task: Task
    seed: int
    config: EmbeddingLayer = field(default_factory=EmbeddingLayer)
    scaler: str | SklearnTransformer | None = None
    # The positions of the text columns; None leaves the choice to their values.
    text: Collection[int] | None = None
    text_encoder: TextEncoderLike = None
    # The positions of the (north, east) pairs of columns that may be scored as places.
    places: Sequence[tuple[int, int]] = ()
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
    """One entry of ``preprocessors_``."""

    name: str
    transformer: BaseEstimator
    # The columns of the table that it takes.
    positions: tuple[int, ...]


class ReconstructionTargets(NamedTuple):
    """The values of a group's columns that a fit without a target learns to predict when they are
    masked."""

    # For each cell, which of the group's columns it belongs to.
    columns: np.ndarray
    # From the inputs, a float matrix of the cells, with NaN where there is nothing to learn.
    of: Callable[[Mapping[str, Tensor]], Tensor]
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


class EmbeddingTable(NamedTuple):
    """A table of vectors whose rows are picked by an input, so training may never meet some."""

    weight: str
    input: str
    # For each of its rows, the row that stands in if training never meets it.
    fallback: np.ndarray


class OptionalMethods:
    """What a ``ColumnGroup`` may override. Every default is right for a plain kind of column."""

    positions: tuple[int, ...]
    # Whether its inputs are sure to be too small to overflow a network.
    is_bounded = True

    # ---- In a fit

    @classmethod
    def divide(
        cls, context: FitContext, positions: tuple[int, ...]
    ) -> list[tuple[FitContext, tuple[int, ...]]]:
        """Split the claimed columns into groups, and give the arguments of ``fit`` for each."""
        return [(context, positions)]

    def for_folds(self, context: FitContext, folds: Folds) -> list[list[Any]]:
        """For each fold, a list of the groups that take this one's place.

        Whatever a group learns from the target, it learns here, from that fold's training rows
        alone.
        """
        return [[self]] * folds.n_folds

    def backbone_branches(self) -> list[Branch]:
        """Further layers, whose output goes to the backbone but not into ``transform``'s result."""
        return []

    @property
    def chunk_width(self) -> float:
        """About how many numbers one row takes up, which sets how many rows are read at once."""
        return len(self.positions)

    def linear_inputs(self) -> dict[str, LinearInput]:
        """The inputs that the linear model takes, by name."""
        return {}

    # ---- In training, on torch's tensors

    def mask_rare(self, inputs: Mapping[str, Tensor], draws: Tensor) -> dict[str, Tensor]:
        """The inputs that change when rare values are swapped for [UNK] at random, so that [UNK]
        learns to stand for them. ``draws`` holds a uniform number for each cell."""
        return {}

    def augment(
        self, inputs: Mapping[str, Tensor], uniform: Callable[[], Tensor], is_training: bool
    ) -> dict[str, Tensor]:
        """The inputs that are changed at random: in each epoch for training rows, and once for
        validation rows. ``uniform()`` draws a tensor of shape (n_rows, 1)."""
        return {}

    def cells(self) -> ReconstructionTargets | None:
        """What a fit without a target reconstructs of these columns; None for nothing."""
        return None

    def embedding_tables(self) -> list[EmbeddingTable]:
        """The weights that have a vector for each token. A token that a fold never trains on gets
        the vector of its fallback."""
        return []

    # ---- For the vectors of a pipeline

    def with_widths(self, widths: Sequence[int]) -> Self:
        """A copy whose columns have vectors of these widths. Except for times, all are equal."""
        return self

    def merged(
        self, folds: Sequence[Self], weights: Sequence[Mapping[str, np.ndarray]]
    ) -> tuple[Self, list[dict[str, np.ndarray]]]:
        """One group that can serve the layers of all ``folds``, though their bins differ; and each
        fold's ``weights``, transferred to that group. It is called on the first fold's group."""
        return self, list(map(dict, weights))

    def linear_weights(self, branch: Branch) -> dict[str, LinearWeight]:
        """By name, all weights of a branch whose output is linear in them; otherwise nothing.

        The mean of several folds' layers is then one layer, which has their mean weights.
        """
        return {}

    # ---- For what a fitted estimator shows of itself

    def preprocessors(self) -> list[NamedPreprocessor]:
        """The fitted estimators that give its inputs, for ``preprocessors_``."""
        return []

    def describe(self) -> dict[str, list[int]]:
        """Entries of ``describe_columns``, with a value for each of the group's columns."""
        return {}


class ColumnGroup(OptionalMethods, ABC):
    """All columns of one kind: their fitted preprocessors, and the layers that take the output.

    A new kind of column writes the six methods below, and has the field ``positions``: where its
    columns are in the table. ``claims`` and ``fit`` make the group. ``read`` and ``encode`` turn a
    table into named inputs, and ``branches`` says which layer of the head takes which. ``mask``
    hides cells in training. Written with a ``Reader`` and ``Ops``, the same code runs in NumPy and
    is exported to ONNX.
    """

    @classmethod
    def claims(cls, context: FitContext) -> Iterable[int]:
        """The positions of the columns that it embeds, unless a later group claims them too.

        A group that only adds inputs to the columns of another, as text scores do, claims none.
        """
        return ()

    @classmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self:
        """Fit the preprocessors of the claimed columns on all rows, without the target."""
        raise NotImplementedError

    @abstractmethod
    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        """The group's columns, under any names, each with the rows on its first axis."""

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        """The head's inputs, by name, for some rows of the ``columns`` that ``read`` gave."""
        return columns

    def branches(self) -> list[Branch]:
        """The layers that embed the group's columns, each with the names of its inputs."""
        return []

    @abstractmethod
    def mask(self, inputs: Mapping[str, Tensor], is_masked: Tensor) -> dict[str, Tensor]:
        """The inputs that change when the cells that ``is_masked`` marks count as missing. That
        mask has shape (n_rows, len(positions))."""
