"""What ``transform`` computes: each column's vector, or one vector for the row."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from .._columns import ColumnGroup, embedding_of
from .._columns.categories import Categories
from .._head.embedding import BoundEmbedding, Branch, Embedding
from .._head.layer import Declared, Layer, Weight, Weights, filled, prefixed
from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as


def member_prefix(i: int) -> str:
    """The start of the names of a member's weights. The first member's have their usual names."""
    return f"fold{i}_" if i else ""


@dataclass(frozen=True)
class FoldMean(Layer):
    """Runs its members on the same inputs, and maps each column's joined vectors to one vector.

    A member is one fold's layer, or one wide layer that holds all folds. A trend is passed on as it
    is, unless ``maps_trend``.
    """

    members: tuple[Layer, ...]
    n_columns: int
    d_embedding: int
    trend: bool = field()
    maps_trend: bool = False

    @property
    def d_widest(self) -> int:
        return max(self.d_embedding, sum(member.d_widest for member in self.members))

    def weights(self) -> Declared:
        d_joined = sum(member.d_embedding for member in self.members) + self.maps_trend
        d_output = self.d_embedding + self.maps_trend
        return {
            member_prefix(i) + name: weight
            for i, member in enumerate(self.members)
            for name, weight in member.weights().items()
        } | {
            "maps": filled(self.n_columns, d_joined, d_output, value=0),
            "shifts": filled(self.n_columns, 1, d_output, value=0),
        }

    def constants(self) -> dict[str, np.ndarray]:
        return {
            member_prefix(i) + name: array
            for i, member in enumerate(self.members)
            for name, array in member.constants().items()
        }

    def bind(self, ops: Ops[Array], weights: Weights[Array]) -> Callable[..., Array]:
        each = []
        for i, member in enumerate(self.members):
            own = Weights(weights.arrays, weights.prefix + member_prefix(i))
            each.append((member.bind(ops, own), member.d_embedding))

        def forward(*inputs: Array) -> Array:
            parts = [ops.reshape(f(*inputs), -1, self.n_columns, d + self.trend) for f, d in each]
            vectors = [x[..., :d] for x, (_, d) in zip(parts, each, strict=True)]
            joined = ops.concat(vectors + [parts[0][..., -1:]] * self.maps_trend, -1)
            mapped = ops.affine(ops.permute(joined, 1, 0, 2), weights["maps"], weights["shifts"])
            mapped = ops.permute(mapped, 1, 0, 2)
            is_passed = self.trend and not self.maps_trend
            return ops.concat([mapped, parts[0][..., -1:]], -1) if is_passed else mapped

        return forward


@stored_as("column_vectors")
class ColumnVectors:
    """The embedding that users see, which gives ``output="columns"``."""

    groups: tuple[ColumnGroup, ...]
    # Named as in a network, so each name starts with "embedding.".
    weights: dict[str, np.ndarray]
    # By the name of a branch that holds several folds, the widths of its members. See FoldMean.
    member_widths: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # The names of those whose maps include their trend.
    mapped_trends: tuple[str, ...] = ()

    def _with_members(self, branch: Branch) -> Branch:
        if branch.name not in self.member_widths:
            return branch
        layer = branch.layer
        members = tuple(map(layer.with_width, self.member_widths[branch.name]))
        maps_trend = branch.name in self.mapped_trends
        mean = FoldMean(members, len(branch.positions), layer.d_embedding, layer.trend, maps_trend)
        return replace(branch, layer=mean)

    @cached_property
    def embedding(self) -> Embedding:
        return Embedding(tuple(map(self._with_members, embedding_of(self.groups).all_branches)))

    def arrays(self, ops: Ops[Array]) -> Weights[Array]:
        """The weights and constants in one back end."""
        arrays = self.weights | prefixed("embedding", self.embedding.constants())
        own = {k: np.asarray(x) for k, x in arrays.items() if k.startswith("embedding.")}
        return Weights({k: ops.constant(x) for k, x in own.items()}).under("embedding")

    def bind(self, ops: Ops[Array]) -> BoundEmbedding[Array]:
        return self.embedding.bind(ops, self.arrays(ops))

    def category_vectors(self, j: int) -> np.ndarray:
        """The vector of each category of the column at position ``j``, and then of its [UNK]."""
        return cast(Categories, self.group_of(j)).vectors(self.bind(NUMPY), self.arrays(NUMPY), j)

    def group_of(self, j: int) -> ColumnGroup:
        """The group that embeds the column at position ``j``."""
        return next(group for group in self.groups if j in group.positions)


def with_zeros(embedding: Embedding, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The ``weights``, and zeros for each weight of the ``embedding`` that they lack."""
    declared = prefixed("embedding", embedding.weights()).items()
    lacking = ((k, own) for k, own in declared if isinstance(own, Weight) and k not in weights)
    return {**weights, **{k: np.zeros(own.shape, np.float32) for k, own in lacking}}


def embedding_weights(weights: Mapping[str, np.ndarray], branch: Branch) -> dict[str, np.ndarray]:
    """One branch's weights among a network's, under the names that its layer gives them."""
    return {name: weights[f"embedding.{branch.name}.{name}"] for name in branch.layer.weights()}


@stored_as("row_vectors")
class RowVectors:
    """An affine map from the folds' last layers to ``output="row"``: first their mean outputs, then
    the mean of their hidden layers in a common space."""

    # Of shape (n_outputs, n_leading): from the outputs to the first coordinates.
    directions: np.ndarray
    # Of shapes (n_folds, d_hidden, n_mapped) and (n_folds, 1, n_mapped).
    maps: np.ndarray
    shifts: np.ndarray
    # If it is set, each row is then divided by sqrt(its squared length + softening). That gives a
    # length near 1 to all rows but the most ordinary, whose direction means little.
    softening: float | None = None
    # After a refit, the matrix and the shift that lead on to the earlier coordinates.
    last_map: tuple[np.ndarray, np.ndarray] | None = None
    # If it is set, the outputs are logarithms that the user did not ask for. They are cut off
    # there, and undone.
    max_logarithm: float | None = None

    @property
    def width(self) -> int:
        if self.last_map:
            return len(self.last_map[1])
        return self.directions.shape[1] + self.maps.shape[2]

    def of_fold(self, k: int) -> "RowVectors":
        return replace(self, maps=self.maps[k : k + 1], shifts=self.shifts[k : k + 1])

    def apply(self, ops: Ops[Array], hidden: Array, outputs: Array) -> Array:
        """The rows' vectors, from each fold's last hidden layer and outputs, which both have shape
        (n_folds, n_rows, ...)."""
        parts = []
        if self.directions.size:
            no_bias = ops.constant(np.zeros(self.directions.shape[1], np.float32))
            if self.max_logarithm is not None:
                outputs = ops.xp.exp(ops.clip(outputs, -math.inf, self.max_logarithm)) - 1
            mean = ops.xp.mean(outputs, axis=0)
            parts.append(ops.affine(mean, ops.constant(self.directions), no_bias))
        if self.maps.size:
            mapped = ops.affine(hidden, ops.constant(self.maps), ops.constant(self.shifts))
            parts.append(ops.xp.mean(mapped, axis=0))
        rows = normalised(ops, ops.concat(parts, 1), self.softening)
        return ops.affine(rows, *map(ops.constant, self.last_map)) if self.last_map else rows


def normalised(ops: Ops[Array], rows: Array, softening: float | None) -> Array:
    """The rows drawn towards a length of 1, unless ``softening`` is None."""
    if softening is None:
        return rows
    return rows * ops.rsqrt(ops.xp.sum(rows * rows, axis=1, keepdims=True) + softening)
