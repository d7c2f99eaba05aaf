"""All that a fit of a network has learned, as one immutable value."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Generic, Literal

import numpy as np
import pandas as pd

from .._stats.readers import TableReader
from .._table import CATEGORICAL, Schema, Table
from .._utils.limits import allocate
from .._utils.ops import NUMPY, Array, Ops
from .._utils.parallel import map_blocks
from .._utils.records import stored_as
from .._utils.types import Shape
from .blueprint import Blueprint
from .encoder import Encoder, Encoding, chunk_width, merged
from .groups import Categories, ColumnGroup
from .groups.base import Span, Stages
from .level import Level
from .linear_path import LinearPath
from .network import BoundNetwork, Network
from .tasks import Supervised, Task

Output = Literal["columns", "tokens", "row", "predictions"]
History = list[dict[str, float]]


def best_epoch(history: History) -> int:
    """The first with the highest validation score, if any, and among those the lowest loss."""

    def rank(entry: dict[str, float]) -> tuple[float, float]:
        score = entry.get("validation_score", 0)
        return math.inf if math.isnan(score) else -score, entry["validation_loss"]

    return int(min(history, key=rank)["epoch"])


@dataclass(frozen=True)
class Program(Generic[Array]):
    """How an output is computed: a function of what each of some encodings gives."""

    encodings: list[Encoding]
    function: Callable[[Sequence[Mapping[str, Array]]], Array]


@stored_as("fold")
@dataclass(frozen=True)
class Fold:
    """How another fold's model differs from the first one's."""

    # None for each group that it shares.
    groups: tuple[ColumnGroup | None, ...]
    task: Task
    level: Level | None
    weights: dict[str, np.ndarray]
    linear: LinearPath | None


@stored_as("model")
@dataclass(frozen=True)
class FittedModel(Blueprint):
    """Its methods change nothing, so threads can share it."""

    n_outputs: int
    weights: dict[str, np.ndarray]
    history: History
    linear: LinearPath | None = None
    # See BoundNetwork.row.
    row_softening: float | None = None
    # Weights of the embedding that users see in place of those that feed the backbone.
    shown: dict[str, np.ndarray] = field(default_factory=dict)
    # They join in predictions, and in nothing else.
    other_folds: tuple[Fold, ...] = ()

    @classmethod
    def of(
        cls,
        blueprint: Blueprint,
        n_outputs: int,
        weights: dict[str, np.ndarray],
        history: History,
        linear: LinearPath | None,
    ) -> "FittedModel":
        settled = {f.name: getattr(blueprint, f.name) for f in fields(Blueprint)}
        return cls(**settled, n_outputs=n_outputs, weights=weights, history=history, linear=linear)

    def joined_by(self, others: Sequence["FittedModel"]) -> "FittedModel":
        def own_groups(other: FittedModel) -> tuple[ColumnGroup | None, ...]:
            pairs = zip(other.groups, self.groups, strict=True)
            return tuple(None if own is first else own for own, first in pairs)

        folds = (Fold(own_groups(m), m.task, m.level, m.weights, m.linear) for m in others)
        return replace(self, other_folds=tuple(folds))

    @cached_property
    def _others(self) -> list["FittedModel"]:
        def model_of(fold: Fold) -> FittedModel:
            groups = tuple(a or b for a, b in zip(fold.groups, self.groups, strict=True))
            own = replace(fold, groups=groups)
            return replace(self, **vars(own), other_folds=())

        return list(map(model_of, self.other_folds))

    def reused(self, schema: Schema) -> Blueprint:
        """The blueprint for a further fit, on the same columns under ``schema``'s names."""
        pairs = zip(self.schema.columns, schema.columns, strict=True)
        columns = tuple(replace(own, name=new.name, label=new.label) for own, new in pairs)
        renamed = Schema(columns, schema.is_named)
        return Blueprint(renamed, self.groups, self.task, self.backbone, self.missing_shares)

    def __post_init__(self) -> None:
        self.network.check(self.weights)
        self._others  # noqa: B018 (each checks its own weights)

    @cached_property
    def network(self) -> Network:
        return self.network_of(self.n_outputs, self.linear is not None)

    @property
    def supervised(self) -> Supervised:
        assert isinstance(self.task, Supervised)
        return self.task

    def bind(self, ops: Ops[Array], *, as_shown: bool = False) -> BoundNetwork[Array]:
        arrays = self.weights | self.network.constants() | (self.shown if as_shown else {})
        constants = {name: ops.constant(np.asarray(array)) for name, array in arrays.items()}
        return BoundNetwork(self.network, ops, constants, self.linear)

    @cached_property
    def _served(self) -> BoundNetwork[np.ndarray]:
        return self.bind(NUMPY, as_shown=True)

    def _prediction(self, ops: Ops[Array]) -> Callable[[Mapping[str, Array]], Array]:
        """That of this fold alone."""
        network = self.bind(ops)
        return lambda inputs: self.supervised.link(ops, network.outputs(inputs))

    def program(self, ops: Ops[Array], output: Output) -> Program[Array]:
        if output == "row":
            row = self.bind(ops).row
            return Program(self.encodings, lambda each: row(merged(each), self.row_softening))
        if output != "predictions":
            embed = getattr(self.bind(ops, as_shown=True).embedding, output)
            return Program([*self.active_groups], lambda each: embed(merged(each)))
        models = [self, *self._others]
        shared = {id(encoding): encoding for model in models for encoding in model.encodings}
        places = {key: i for i, key in enumerate(shared)}
        folds = [(m._prediction(ops), [places[id(e)] for e in m.encodings]) for m in models]

        def average(each: Sequence[Mapping[str, Array]]) -> Array:
            first, *rest = (predict(merged(each[i] for i in own)) for predict, own in folds)
            return reduce(add, rest, first) / len(folds) if rest else first

        return Program(list(shared.values()), average)

    @cached_property
    def _programs(self) -> dict[Output, Program[np.ndarray]]:
        return {}

    def row_shape(self, output: Output) -> Shape:
        if output == "tokens":
            return len(self.schema), self.network.embedding.token_width
        if output == "columns":
            return (self.network.embedding.width,)
        return (self.network.d_hidden if output == "row" else self.n_outputs,)

    def infer(self, table: Table, output: Output) -> np.ndarray:
        """An output for every row of a table that the schema has read."""
        dtype = np.float64 if output == "predictions" else np.float32
        parameter = {"predictions": None, "row": "the backbone's width"}.get(output, "d_embedding")
        result = allocate((table.n_rows, *self.row_shape(output)), dtype, parameter)
        if output not in self._programs:
            self._programs[output] = self.program(NUMPY, output)
        encodings, function = self._programs[output].encodings, self._programs[output].function
        with_backbone = output in ("row", "predictions")
        width = self.network.d_widest(with_backbone=with_backbone)
        size = self.network.block_rows(with_backbone=with_backbone)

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
            map_blocks(partial(write, encoder, result[rows]), chunk.n_rows, width // 16)
        if not all(group.is_bounded for group in self.groups):
            _refuse_overflow(result)
        return result

    def decide(self, table: Table) -> np.ndarray:
        """What ``predict`` gives. Many classes' probabilities are never all held at once."""
        parts = (self.infer(chunk, "predictions") for _, chunk in table.chunks(self.n_outputs))
        return NUMPY.concat([self.supervised.decide(NUMPY, part) for part in parts], 0)

    @property
    def spelled(self) -> list[int]:
        return [j for group in self.groups if isinstance(group, Categories) for j in group.spellers]

    def describe_columns(self) -> pd.DataFrame:
        entries: dict[str, dict[int, int]] = {"n_bins": {}, "n_categories": {}}
        for group in self.groups:
            for name, values in group.describe().items():
                entries.setdefault(name, {}).update(zip(group.positions, values, strict=True))
        positions = range(len(self.schema))
        columns = {
            "role": [column.role for column in self.schema.columns],
            "missing_share": self.missing_shares,
            **{k: pd.array(list(map(v.get, positions)), "Int64") for k, v in entries.items()},
            "output_slice": [self.network.embedding.slices[j] for j in positions],
            "text": [j in self.spelled for j in positions],
        }
        return pd.DataFrame(columns, index=pd.Index(self.schema.names, name="column"))

    def category_vectors(self, column: str | int) -> tuple[pd.DataFrame, np.ndarray]:
        """A row for each category and then for [UNK], and how often each category occurred."""
        j, names = self.schema.position(column, "column"), self.schema.names
        group = self._group_of(j)
        if not isinstance(group, Categories):
            categorical = [names[i] for i in self.schema.positions(CATEGORICAL)]
            raise ValueError(f"Column {names[j]!r} is not categorical; {categorical} are.")
        tokens, vectors = group.vocabulary.columns[j], group.vectors(self._served, j)
        index = pd.Index([*tokens.categories, "[UNK]"], dtype=object, name=names[j])
        outputs = [f"{names[j]}_emb{i}" for i in range(vectors.shape[1])]
        return pd.DataFrame(vectors, index, outputs), tokens.counts

    def trace(self, j: int, span: Span | None) -> Stages | None:
        """The stages of the column at position ``j``; None if its values have no order."""
        group = self._group_of(j)
        return group.trace(self._served, group.positions.index(j), span)

    def _group_of(self, j: int) -> ColumnGroup:
        return next(group for group in self.groups if j in group.positions)


def _refuse_overflow(result: np.ndarray) -> None:
    # The extremes show any overflow without a mask of the output's shape.
    largest = np.finfo(result.dtype).max
    if not (-largest < result.min(initial=0) and result.max(initial=0) < largest):
        raise ValueError(
            f"The numbers in row {np.argwhere(~(np.abs(result) < largest))[0, 0]} overflow the "
            "network's float32. Fit with a scaler, such as scaler='robust'."
        )
