"""The embedding of a whole table: one layer for each kind of column, and the order of their
outputs."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, Self

import numpy as np

from .._utils.ops import Array, Ops
from .backbones import Shapes, join
from .layer import Declared, Layer, PickedColumns, Weights, prefixed


@dataclass(frozen=True)
class Branch:
    """One layer of the embedding, with the columns that it embeds and the names of its inputs."""

    # The prefix of its weights.
    name: str
    layer: Layer
    positions: tuple[int, ...]
    inputs: tuple[str, ...]
    # If the inputs hold other branches' columns too, where its own are: (start, stop).
    span: tuple[int, int] | None = None
    # Its columns follow all others in the output.
    comes_last: bool = False
    # Whether its cells are no numbers, and so get the ``Layer.unit_wave`` of the sinusoidal type.
    adds_unit_wave: bool = False
    # Further inputs that it takes when it feeds a nonlinear backbone.
    backbone_inputs: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of its output for one row: (n_columns, width)."""
        return len(self.positions), self.layer.d_embedding + self.layer.trend

    def without(self, unused: Collection[int]) -> Self:
        """The branch without the columns at these positions, as far as its layer can omit them."""
        layer, positions = self.layer, self.positions
        if all(j in unused for j in positions):
            return replace(self, layer=layer.core.with_columns([]), positions=())
        kept = [i for i, j in enumerate(positions) if j not in unused or not layer.can_omit(i)]
        if len(kept) == len(positions):
            return self
        picked = PickedColumns(layer.with_columns(kept), tuple(kept))
        return replace(self, layer=picked, positions=tuple(positions[i] for i in kept))

    def arguments(self, inputs: Mapping[str, Array], for_backbone: bool) -> list[Array]:
        """The layer's arguments, picked from all of the head's ``inputs``."""
        given = [inputs[name] for name in self.inputs if name in inputs]
        if self.span is not None:
            given = [x[:, self.span[0] : self.span[1]] for x in given]
        return given + [inputs[name] for name in self.backbone_inputs if for_backbone]


class ColumnOutput(NamedTuple):
    """One column's place in the table, and the size of its vector in the output."""

    position: int
    d_embedding: int
    has_trend: bool


@dataclass(frozen=True)
class Embedding:
    """The branches of all column groups, and where each column's vector goes in the output.

    The output of one branch is called a part. It has shape (n_rows, n_columns, width). Branches
    that have ``comes_last`` must be given last.
    """

    all_branches: tuple[Branch, ...]

    @cached_property
    def branches(self) -> list[Branch]:
        """The branches that have columns."""
        return [branch for branch in self.all_branches if branch.positions]

    @cached_property
    def shapes(self) -> Shapes:
        """The (n_columns, width) of each part."""
        return [branch.shape for branch in self.branches]

    @cached_property
    def n_sorted(self) -> int:
        """The number of parts whose columns go into the output in the table's order."""
        return sum(not branch.comes_last for branch in self.branches)

    @cached_property
    def columns(self) -> list[ColumnOutput]:
        """The position and width of each column, in the order of the output."""
        keyed = [
            (branch.comes_last, ColumnOutput(j, branch.layer.d_embedding, branch.layer.trend))
            for branch in self.branches
            for j in branch.positions
        ]
        return [column for _, column in sorted(keyed)]

    @cached_property
    def slices(self) -> dict[int, slice]:
        """Where each column is in the output, by position."""
        slices, start = {}, 0
        for j, width, has_trend in self.columns:
            slices[j] = slice(start, start := start + width + has_trend)
        return slices

    @cached_property
    def width(self) -> int:
        """How many numbers the vectors of one row have in all."""
        return sum(n_columns * width for n_columns, width in self.shapes)

    @cached_property
    def d_widest(self) -> int:
        """About how many numbers a row takes up in the widest layer."""
        return max(self.width, *(len(b.positions) * b.layer.d_widest for b in self.branches))

    @cached_property
    def piece_width(self) -> int:
        """The greatest common divisor of the widths of the parts that are put into the table's
        order. Moving pieces of this width is quicker than moving single numbers."""
        return math.gcd(*(width for _, width in self.shapes[: self.n_sorted]))

    @cached_property
    def order(self) -> np.ndarray:
        """For each piece of the output, its index among the pieces of the parts side by side."""
        column_of = [
            j
            for branch in self.branches[: self.n_sorted]
            for j in branch.positions
            for _ in range(branch.shape[1] // self.piece_width)
        ]
        return np.argsort(column_of, kind="stable").astype(np.int64)

    @property
    def token_width(self) -> int:
        """The width of every column's token. A time column's trend may be its last coordinate."""
        widths = sorted({branch.layer.d_embedding for branch in self.branches})
        if any(widths[-1] not in (b.layer.d_embedding, b.shape[1]) for b in self.branches):
            raise ValueError(
                f"Tokens need one width, but the columns have widths {widths}. "
                "Use an embedding_type that has d_embedding, and set the same d_embedding for "
                "time columns: {'embedding_type': 'linear', 'd_embedding': 8, "
                "'temporal': {'d_embedding': 8}}."
            )
        return widths[-1]

    def without(self, unused: Collection[int]) -> "Embedding":
        """The embedding without the columns at these positions, for a network to train."""
        if not unused:
            return self
        each = (branch.without(unused) for branch in self.all_branches)
        # The main numerical layer stays even without columns, for its unit wave.
        return Embedding(tuple(own for own in each if own.positions or own.name == "numerical"))

    def weights(self) -> Declared:
        declared = Declared()
        for branch in self.all_branches:
            declared |= prefixed(branch.name, branch.layer.weights())
        return declared

    def constants(self) -> dict[str, np.ndarray]:
        constants = {"order": self.order}
        for branch in self.all_branches:
            constants |= prefixed(branch.name, branch.layer.constants())
        return constants

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> "BoundEmbedding[Array]":
        # The main numerical layer comes first.
        waves = (b.layer.unit_wave(ops, weights.under(b.name)) for b in self.all_branches[:1])
        return BoundEmbedding(
            self,
            ops,
            {b.name: b.layer.bind(ops, weights.under(b.name)) for b in self.branches},
            next(waves, None),
            None if self.is_in_order else weights["order"],
        )

    @cached_property
    def is_in_order(self) -> bool:
        """Whether the parts, side by side, have their columns in the table's order already."""
        return bool((np.diff(self.order) > 0).all())


@dataclass(frozen=True)
class BoundEmbedding(Generic[Array]):
    """An ``Embedding`` with its weights, in one back end. It computes the outputs of
    ``transform``."""

    embedding: Embedding
    ops: Ops[Array]
    # By branch name.
    functions: Mapping[str, Callable[..., Array]]
    unit_wave: Array | None
    # None if the parts are in output order as they come.
    order: Array | None

    def bare_part(self, branch: Branch, inputs: Mapping[str, Array]) -> Array:
        """The output of one branch's layer alone, of shape (n_rows, n_columns, width)."""
        part = self.functions[branch.name](*branch.arguments(inputs, for_backbone=False))
        return self.ops.reshape(part, -1, *branch.shape)

    def part(self, branch: Branch, inputs: Mapping[str, Array]) -> Array:
        """One branch's output, plus the ``Layer.unit_wave`` if that is added to its cells."""
        part = self.bare_part(branch, inputs)
        return (
            part + self.unit_wave if branch.adds_unit_wave and self.unit_wave is not None else part
        )

    def parts(self, inputs: Mapping[str, Array]) -> list[Array]:
        return [self.part(branch, inputs) for branch in self.embedding.branches]

    def columns(self, inputs: Mapping[str, Array]) -> Array:
        """All columns' vectors side by side, of shape (n_rows, width)."""
        return self._side_by_side(self.parts(inputs), self.embedding.shapes)

    def tokens(self, inputs: Mapping[str, Array]) -> Array:
        """One vector for each column, of shape (n_rows, n_columns, d). Where a time column's
        trend would make it wider, it is added to the last entry of its vector."""
        ops, d, parts = self.ops, self.embedding.token_width, self.parts(inputs)
        for i, branch in enumerate(self.embedding.branches):
            if branch.shape[1] > d:
                last = parts[i][..., d - 1 : d] + parts[i][..., d:]
                parts[i] = ops.concat([parts[i][..., : d - 1], last], -1)
        joined = self._side_by_side(parts, [(n, d) for n, _ in self.embedding.shapes])
        return ops.reshape(joined, -1, len(self.embedding.columns), d)

    def _side_by_side(self, parts: list[Array], shapes: Shapes) -> Array:
        if self.order is None:
            return join(self.ops, parts, shapes)
        n_sorted: int = self.embedding.n_sorted
        shape = len(self.embedding.order), self.embedding.piece_width
        pieces = self.ops.reshape(join(self.ops, parts[:n_sorted], shapes[:n_sorted]), -1, *shape)
        last = parts[n_sorted:]
        last.insert(0, self.ops.take(pieces, self.order, 1))
        return join(self.ops, last, [shape, *shapes[n_sorted:]])
