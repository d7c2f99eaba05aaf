"""All that a fit of a network has learned, as one immutable value."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Generic, Literal, Self

import numpy as np

from .._columns.reading import Encoder, Encoding, TableReader, chunk_width, merged, read_all
from .._data.chunks import NO_FOLD, Chunk
from .._data.fold_assignment import FoldAssignment
from .._forecast.level import Level
from .._head.network import Network, block_rows
from .._table import Schema, Table
from .._tasks.base import Supervised
from .._utils.limits import allocate
from .._utils.messages import quietly
from .._utils.ops import NUMPY, Array, Ops
from .._utils.parallel import map_blocks
from .._utils.records import stored_as
from .._utils.rules import Shape
from ..preprocessing.vocabulary._batch import BatchCheck
from .fold import BoundFolds, Fold
from .linear import Blend
from .outputs import ColumnVectors, RowVectors
from .spec import ModelSpec

Output = Literal["columns", "tokens", "row", "predictions"]
History = list[dict[str, float]]


def best_epoch(history: History) -> int:
    """The epoch whose weights are kept: the first with the highest validation score, if there are
    scores, and among those the lowest validation loss."""

    def rank(entry: dict[str, float]) -> tuple[float, float]:
        score = entry.get("validation_score", 0)
        return math.inf if math.isnan(score) else -score, entry["validation_loss"]

    return int(min(history, key=rank)["epoch"])


@dataclass(frozen=True)
class ForwardPass(Generic[Array]):
    """How one output of a model is computed. Each of the ``encodings`` turns the table into some
    inputs, and ``function`` takes a list of those."""

    encodings: list[Encoding]
    function: Callable[[Sequence[Mapping[str, Array]]], Array]


@stored_as("ensemble")
class FittedModel:
    """The trained folds. A prediction is the mean of theirs, and so is a pipeline's vector.

    No method changes it, so threads can share it.
    """

    folds: tuple[Fold, ...]
    # None if the folds have no linear model.
    blend: Blend | None
    history: History
    # What each "auto" became. None in a model that was stored before fits recorded this.
    settings: dict[str, object] | None = None
    # None without a target or held-out rows, and in a model that was stored without them.
    importances: np.ndarray | None = None
    # A pipeline's outputs. Without the first, the columns' vectors are those of the first fold.
    # Without the second, as where the network has no hidden layer, they also serve as the row's.
    column_vectors: ColumnVectors | None = None
    row_vectors: RowVectors | None = None
    # How the rows were assigned to the folds. None if none was held out, or this was not recorded.
    fold_assignment: FoldAssignment | None = None
    # The factor by which a refitted pipeline shows effects in the unit that its source had.
    effect_gain: float = 1
    # The ``n_learned_rows`` of the model whose networks a refit has continued.
    n_earlier_rows: int = 0
    # Whether its source in a refit, or any ancestor of that source, had learned a target.
    inherits_target: bool = False
    # ``cv_score_``, or the reason why there is none.
    cv_score: float | str = "It was stored by a release that did not record one. Fit it again."

    @property
    def spec(self) -> ModelSpec:
        return self.folds[0].spec

    @cached_property
    def schema(self) -> Schema:
        return self.spec.schema

    @cached_property
    def batch_check(self) -> BatchCheck:
        return self.spec.batch_check()

    @property
    def network(self) -> Network:
        return self.folds[0].network

    @cached_property
    def columns(self) -> ColumnVectors:
        return self.column_vectors or self.folds[0].columns

    @property
    def supervised(self) -> Supervised:
        return self.folds[0].task

    @property
    def has_learned_target(self) -> bool:
        """Whether it had a target, and was trained for at least one epoch."""
        return bool(self.history) and isinstance(self.spec.task, Supervised)

    @property
    def n_learned_rows(self) -> int:
        """The most rows that its networks have learned from in one fit. Those of several fits may
        overlap, so they are not added up."""
        return max(self.spec.categories.n_fitted_rows, self.n_earlier_rows)

    def each_fold(self) -> list[Self]:
        """Each fold as a model of its own."""
        return [replace(self, folds=(fold,)) for fold in self.folds]

    def with_levels(self, levels: Sequence[Level]) -> Self:
        """The model with another level in each fold."""
        pairs = zip(self.folds, levels, strict=True)
        folds = (replace(fold, spec=replace(fold.spec, level=level)) for fold, level in pairs)
        return replace(self, folds=tuple(folds))

    def with_tasks(self, change: Callable[[Supervised], Supervised]) -> Self:
        """The model with a ``change`` to each fold's task."""
        folds = (replace(f, spec=replace(f.spec, task=change(f.task))) for f in self.folds)
        return replace(self, folds=tuple(folds))

    def with_row_vectors(self) -> Self:
        """The model with an ``output="row"``. A predictor has none of its own, so a pipeline that
        copies it gets the last hidden layer of its first fold."""
        if self.row_vectors or not self.network.backbone.is_nonlinear:
            return self
        d, n_folds = self.network.d_hidden, len(self.folds)
        maps = np.zeros((n_folds, d, d), np.float32)
        maps[0] = n_folds * np.eye(d)
        row = RowVectors(np.empty((self.network.n_outputs, 0)), maps, maps[:, :1] * 0)
        return replace(self, row_vectors=row)

    def _computed_as(self, output: Output) -> Output:
        return "columns" if output == "row" and self.row_vectors is None else output

    def forward_pass(self, ops: Ops[Array], output: Output) -> ForwardPass[Array]:
        if (output := self._computed_as(output)) in ("columns", "tokens"):
            groups: list[Encoding] = [group for group in self.columns.groups if group.positions]
            embed = getattr(self.columns.bind(ops), output)
            return ForwardPass(groups, lambda each: embed(merged(each)))
        bound: BoundFolds[Array] = BoundFolds(ops, self.folds, self.blend)

        def compute(each: Sequence[Mapping[str, Array]]) -> Array:
            if output == "row" and self.row_vectors:
                return self.row_vectors.apply(ops, *bound.last_layers(merged(each)))
            first, *rest = bound.predictions(merged(each))
            return reduce(add, rest, first) / len(self.folds) if rest else first

        return ForwardPass([*bound.pack.encodings], compute)

    @cached_property
    def _forward_passes(self) -> dict[Output, ForwardPass[np.ndarray]]:
        return {}

    def row_shape(self, output: Output) -> Shape:
        """The shape of an output for one row."""
        if output == "tokens":
            return len(self.schema), self.columns.embedding.token_width
        if output == "row" and self.row_vectors:
            return (self.row_vectors.width,)
        return (
            self.network.n_outputs if output == "predictions" else self.columns.embedding.width,
        )

    def empty_output(self, n_rows: int, output: Output) -> np.ndarray:
        dtype = np.float64 if output == "predictions" else np.float32
        parameter = {"predictions": None, "row": "the backbone's width"}.get(output, "d_embedding")
        return allocate((n_rows, *self.row_shape(output)), dtype, parameter)

    def infer(self, table: Table, output: Output) -> np.ndarray:
        """An output for every row of a table that the schema has read."""
        result = self.empty_output(table.n_rows, output := self._computed_as(output))
        if output not in self._forward_passes:
            self._forward_passes[output] = self.forward_pass(NUMPY, output)
        encodings = self._forward_passes[output].encodings
        function = self._forward_passes[output].function
        if output in ("row", "predictions"):
            size = block_rows(len(self.folds) * (width := self.network.d_widest))
        else:
            size = block_rows(width := self.columns.embedding.d_widest)

        def write(encoder: Encoder[np.ndarray], part: np.ndarray, rows: slice) -> None:
            # Only unscaled numbers can overflow, and they are refused below.
            with np.errstate(over="ignore", invalid="ignore"):
                each, block = encoder(rows), part[rows]
                for start in range(0, len(block), size):
                    some = slice(start, start + size)
                    block[some] = function([{k: x[some] for k, x in one.items()} for one in each])

        for rows, chunk in table.chunks(chunk_width(encodings)):
            encoder = read_all(encodings, TableReader(chunk))
            # Rows are encoded a few blocks at a time, since threads pay for each call to NumPy.
            # Leftover rows would make a block that is too small for Numba's kernels.
            map_blocks(partial(write, encoder, result[rows]), chunk.n_rows, width // 16, size)
        if not all(group.is_bounded for group in self.spec.groups):
            _refuse_overflow(result)
        return result

    def decide(self, table: Table) -> np.ndarray:
        """The result of ``predict``. It works in chunks, since the probabilities of many classes
        for all rows may not fit in memory."""
        chunks = table.chunks(self.network.n_outputs)
        parts = (self.infer(chunk, "predictions") for _, chunk in chunks)
        return NUMPY.concat([self.supervised.decide(NUMPY, part) for part in parts], 0)


def _refuse_overflow(result: np.ndarray) -> None:
    # The extremes show any overflow without a mask of the output's shape.
    largest = np.finfo(result.dtype).max
    if not (-largest < result.min(initial=0) and result.max(initial=0) < largest):
        raise ValueError(
            f"The numbers in row {np.argwhere(~(np.abs(result) < largest))[0, 0]} overflow the "
            "network's float32. Fit with a scaler, such as scaler='robust'."
        )


@dataclass(frozen=True)
class OutOfFold:
    """Gives each row its vector from a model that has not learned from that row's target."""

    # For each fold, the model of that fold alone. It is empty if the rows need no such care.
    by_fold: Sequence[FittedModel]
    # The mean of the folds, for the rows that are in none.
    mean: FittedModel

    def infer(
        self, table: Table, positions: np.ndarray, folds: np.ndarray, output: Output
    ) -> np.ndarray:
        """The vectors of a table, of which the rows at ``positions`` were assigned to ``folds``. A
        row that was shared out among several takes the last of them."""
        if not self.by_fold:
            return self.mean.infer(table, output)
        fold_of = np.full(table.n_rows, NO_FOLD)
        fold_of[positions] = folds
        vectors = self.mean.empty_output(table.n_rows, output)
        # The fit has given every warning about these rows.
        with quietly():
            for k, model in [*enumerate(self.by_fold), (NO_FOLD, self.mean)]:
                if len(rows := np.flatnonzero(fold_of == k)):
                    vectors[rows] = model.infer(table.rows(rows), output)
        return vectors

    def predict(self, chunk: Chunk) -> np.ndarray:
        """Each row's prediction by the fold that holds it out."""
        table = self.mean.schema.view(chunk.table)
        return self.infer(table, np.arange(table.n_rows), chunk.folds, "predictions")
