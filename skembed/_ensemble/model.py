"""All that a fit of a network has learned, as one immutable value."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import islice
from operator import add
from typing import Generic, Literal, Self

import numpy as np

from .._forecast.level import Level
from .._network.encoder import Encoder, Encoding, chunk_width, merged
from .._network.network import Network, block_rows
from .._network.readers import TableReader
from .._network.tasks.base import Supervised
from .._table import Schema, Table
from .._utils.limits import allocate
from .._utils.ops import NUMPY, Array, Ops
from .._utils.parallel import map_blocks
from .._utils.records import stored_as
from .._utils.types import Shape
from .fold import BoundFolds, Fold
from .linear import Blend
from .outputs import ColumnVectors, RowVectors
from .spec import ModelSpec
from .widths import at_full_width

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
class Program(Generic[Array]):
    """How an output is computed: ``function`` takes the inputs that each encoding gives."""

    encodings: list[Encoding]
    function: Callable[[Sequence[Mapping[str, Array]]], Array]


@stored_as("ensemble")
@dataclass(frozen=True)
class FittedModel:
    """A prediction is the mean of the folds'. So are the embeddings of a cross-fitted pipeline, and
    those of any other model are its first fold's.

    No method changes it, so threads can share it.
    """

    folds: tuple[Fold, ...]
    # None if the folds have no linear model.
    blend: Blend | None
    history: History
    # What each "auto" became. None in a model that was stored before fits recorded this.
    settings: dict[str, object] | None = None
    # See BoundFolds.row.
    row_softening: float | None = None
    # Weights of the embedding that ``transform`` uses in place of those that feed the backbone.
    output_weights: dict[str, np.ndarray] = field(default_factory=dict)
    # None without a target or held-out rows, and in a model that was stored without them.
    importances: np.ndarray | None = None
    # Only a cross-fitted pipeline has these.
    shared_columns: ColumnVectors | None = None
    shared_row: RowVectors | None = None

    @property
    def spec(self) -> ModelSpec:
        return self.folds[0].spec

    @cached_property
    def schema(self) -> Schema:
        return self.spec.schema

    @property
    def network(self) -> Network:
        return self.folds[0].network

    @cached_property
    def full_width_fold(self) -> Fold:
        """The first fold, at the widths that users see."""
        return at_full_width(self.folds[0])

    @cached_property
    def columns(self) -> ColumnVectors:
        return self.shared_columns or self.full_width_fold.columns(self.output_weights)

    @property
    def supervised(self) -> Supervised:
        return self.folds[0].task

    def with_levels(self, levels: Iterable[Level]) -> Self:
        """The model with a level for each fold, in place of the one that it trained on."""

        def refitted(fold: Fold, level: Level) -> Fold:
            spec = replace(fold.spec, level=level)
            shown = spec.level_weights(fold.network) if self.history else {}
            return replace(fold, spec=spec, weights=fold.weights | shown)

        return replace(self, folds=tuple(map(refitted, self.folds, levels)))

    def program(self, ops: Ops[Array], output: Output) -> Program[Array]:
        if output == "row" and (shared := self.shared_row):
            together: BoundFolds[Array] = BoundFolds(ops, self.folds, self.blend)
            return Program(
                [*together.pack.encodings],
                lambda each: shared.apply(ops, *together.last_layers(merged(each))),
            )
        if output == "row":
            row = BoundFolds(ops, self.folds[:1], self.blend).row
            return Program(self.spec.encodings, lambda each: row(merged(each), self.row_softening))
        if output != "predictions":
            embed = getattr(self.columns.bind(ops), output)
            return Program(
                [g for g in self.columns.groups if g.positions], lambda each: embed(merged(each))
            )
        # The folds of an older release may differ in shape, and then run one by one.
        is_alike = len({(tuple(f.network.shapes), f.spec.level is None) for f in self.folds}) == 1
        runs = [self.folds] if is_alike else [(fold,) for fold in self.folds]
        packs = [BoundFolds(ops, folds, self.blend) for folds in runs]

        def average(each: Sequence[Mapping[str, Array]]) -> Array:
            given = iter(each)
            first, *rest = (
                prediction
                for bound in packs
                for prediction in bound.predictions(
                    merged(islice(given, len(bound.pack.encodings)))
                )
            )
            return reduce(add, rest, first) / len(self.folds) if rest else first

        return Program([encoding for bound in packs for encoding in bound.pack.encodings], average)

    @cached_property
    def _programs(self) -> dict[Output, Program[np.ndarray]]:
        return {}

    def row_shape(self, output: Output) -> Shape:
        if output == "tokens":
            return len(self.schema), self.columns.embedding.token_width
        if output == "columns":
            return (self.columns.embedding.width,)
        if output == "row":
            return (self.shared_row.width if self.shared_row else self.network.d_hidden,)
        return (self.network.n_outputs,)

    def empty_output(self, n_rows: int, output: Output) -> np.ndarray:
        dtype = np.float64 if output == "predictions" else np.float32
        parameter = {"predictions": None, "row": "the backbone's width"}.get(output, "d_embedding")
        return allocate((n_rows, *self.row_shape(output)), dtype, parameter)

    def infer(self, table: Table, output: Output) -> np.ndarray:
        """An output for every row of a table that the schema has read."""
        result = self.empty_output(table.n_rows, output)
        if output not in self._programs:
            self._programs[output] = self.program(NUMPY, output)
        encodings, function = self._programs[output].encodings, self._programs[output].function
        if output in ("row", "predictions"):
            size = block_rows(len(self.folds) * (width := self.network.d_widest))
        else:
            size = block_rows(width := self.columns.embedding.d_widest)

        def write(encoder: Encoder[np.ndarray], part: np.ndarray, rows: slice) -> None:
            # Only unscaled numbers can overflow, and they are refused below.
            with np.errstate(over="ignore", invalid="ignore"):
                each, block = encoder.each(rows), part[rows]
                for start in range(0, len(block), size):
                    some = slice(start, start + size)
                    block[some] = function([{k: x[some] for k, x in one.items()} for one in each])

        for rows, chunk in table.chunks(chunk_width(encodings)):
            encoder = Encoder.of(encodings, TableReader(chunk))
            # Rows are encoded a few blocks at a time, since threads pay for each call to NumPy.
            # Leftover rows would make a block that is too small for Numba's kernels.
            map_blocks(partial(write, encoder, result[rows]), chunk.n_rows, width // 16, size)
        if not all(group.is_bounded for group in self.spec.groups):
            _refuse_overflow(result)
        return result

    def decide(self, table: Table) -> np.ndarray:
        """The result of ``predict``. It works in chunks, since the probabilities of many classes
        for all rows may not fit in memory."""
        parts = (
            self.infer(chunk, "predictions") for _, chunk in table.chunks(self.network.n_outputs)
        )
        return NUMPY.concat([self.supervised.decide(NUMPY, part) for part in parts], 0)


def _refuse_overflow(result: np.ndarray) -> None:
    # The extremes show any overflow without a mask of the output's shape.
    largest = np.finfo(result.dtype).max
    if not (-largest < result.min(initial=0) and result.max(initial=0) < largest):
        raise ValueError(
            f"The numbers in row {np.argwhere(~(np.abs(result) < largest))[0, 0]} overflow the "
            "network's float32. Fit with a scaler, such as scaler='robust'."
        )
