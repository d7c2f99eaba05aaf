"""One fold of a fitted model: a trained network, and the linear model beside it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Generic

import joblib
import numpy as np

from .._head.forward import BoundNetwork
from .._head.network import Network
from .._tasks.base import Supervised
from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import check_shapes, stored_as
from .linear import Blend, LinearModel, side_by_side
from .outputs import ColumnVectors, with_zeros
from .spec import ModelSpec, PackedSpecs


@stored_as("column_means")
class ColumnMeans:
    """Means over a fold's training rows, which stand in for a column that is left out."""

    # Of the backbone's input.
    embedded: np.ndarray
    # Of each column's term in the linear model, as (n_columns, n_outputs); empty without one.
    linear: np.ndarray


@stored_as("fold")
class Fold:
    """One fold's spec and all that it has learned."""

    spec: ModelSpec
    n_outputs: int
    weights: dict[str, np.ndarray]
    linear: LinearModel | None = None
    # None without a target, and in a model that was stored before fits recorded this.
    means: ColumnMeans | None = None

    def __post_init__(self) -> None:
        check_shapes(self.weights, {k: weight.shape for k, weight in self.network.stored().items()})

    @cached_property
    def network(self) -> Network:
        return self.spec.network(self.n_outputs)

    @property
    def task(self) -> Supervised:
        assert isinstance(self.spec.task, Supervised)
        return self.spec.task

    @cached_property
    def columns(self) -> ColumnVectors:
        """The embedding alone, as it was trained. Columns that were left out get zero weights."""
        spec, places = self.spec, self.spec.used_weights()
        whole = {name: x for name, x in self.weights.items() if name not in places}
        weights = with_zeros(spec.embedding, whole)
        for name, place in places.items():
            weights[name][place] = self.weights[name]
        groups = (group for group in spec.groups if group.branches() or not group.positions)
        return ColumnVectors(tuple(groups), weights)


class BoundFolds(Generic[Array]):
    """Folds of the same shape, run together in one back end: networks, blend and level."""

    def __init__(self, ops: Ops[Array], folds: Sequence[Fold], blend: Blend | None) -> None:
        self.ops: Ops[Array] = ops
        self.folds, self.pack = folds, PackedSpecs(tuple(fold.spec for fold in folds))
        packed = self.pack.network(folds[0].n_outputs)
        arrays = packed.pack(NUMPY, [fold.weights for fold in folds]) | packed.constants()
        self.network: BoundNetwork[Array] = BoundNetwork(
            packed, ops, {name: ops.constant(np.asarray(x)) for name, x in arrays.items()}
        )
        self._blend, self._linear = blend, None
        if blend is not None:
            names = [
                k for group in self.pack.groups for k in group.named(group.encoding.linear_inputs())
            ]
            self._linear = side_by_side([fold.linear for fold in folds if fold.linear], names)

    def _blended(self, outputs: Array, inputs: Mapping[str, Array]) -> Array:
        if self._linear is None or self._blend is None:
            return outputs
        ops, n_folds, n_outputs = self.ops, len(self.folds), self.folds[0].n_outputs
        terms = ops.reshape(self._linear.terms(ops, inputs), 1, -1, n_folds, n_outputs)
        constant = self._linear.constant.reshape(n_folds, 1, 1, n_outputs)
        return self._blend.mix(ops, outputs, ops.permute(terms, 2, 0, 1, 3), constant)

    def outputs(self, inputs: Mapping[str, Array]) -> Array:
        """The final outputs, of shape (n_folds, n_members, n_rows, n_outputs)."""
        outputs = self._blended(self.network.outputs(inputs), inputs)
        return self.pack.add_level(self.ops, outputs, inputs)

    def last_layers(self, inputs: Mapping[str, Array]) -> tuple[Array, Array]:
        """The members' mean last hidden layer and final outputs, as (n_folds, n_rows, ...)."""
        hidden, outputs = self.network.last_layers(inputs)
        outputs = self.pack.add_level(self.ops, self._blended(outputs, inputs), inputs)
        return self.ops.xp.mean(hidden, axis=1), self.ops.xp.mean(outputs, axis=1)

    def predictions(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Each fold's predictions, of shape (n_rows, n_outputs)."""
        ops, outputs, first = self.ops, self.outputs(inputs), self.folds[0]
        if not self._has_one_task:
            return [fold.task.link(ops, outputs[k, ...]) for k, fold in enumerate(self.folds)]
        # One call on all folds' rows, which saves a single request a third of its time.
        n_members, n_folds = first.spec.backbone.n_members, len(self.folds)
        rows = ops.reshape(ops.permute(outputs, 1, 0, 2, 3), n_members, -1, first.n_outputs)
        linked = ops.reshape(first.task.link(ops, rows), n_folds, -1, first.n_outputs)
        return [linked[k, ...] for k in range(n_folds)]

    @cached_property
    def _has_one_task(self) -> bool:
        return len({joblib.hash(fold.task) for fold in self.folds}) == 1
