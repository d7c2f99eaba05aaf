"""One fold of a fitted model: a trained network, and the linear model beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Generic, Self

import numpy as np

from .._network.network import Network
from .._network.packing import BoundNetwork
from .._network.tasks.base import Supervised
from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as
from .linear import Blend, LinearModel, side_by_side
from .outputs import ColumnVectors
from .pack import Pack
from .spec import ModelSpec


@stored_as("column_means")
@dataclass(frozen=True)
class ColumnMeans:
    """Means over a fold's training rows, which stand in for a column that is left out."""

    # Of the backbone's input.
    embedded: np.ndarray
    # Of each column's term in the linear model, as (n_columns, n_outputs); empty without one.
    linear: np.ndarray


@stored_as("fold")
@dataclass(frozen=True)
class Fold:
    spec: ModelSpec
    n_outputs: int
    # The network's, and those of ``_row_weights``.
    weights: dict[str, np.ndarray]
    linear: LinearModel | None = None
    # None without a target, and in a model that was stored before fits recorded this.
    means: ColumnMeans | None = None

    def __post_init__(self) -> None:
        expected = {name: weight.shape for name, weight in self.network.stored().items()}
        expected |= {k: x.shape for k, x in _row_weights(self.network, self.is_adjusted).items()}
        for name, wanted in expected.items():
            if name not in self.weights:
                raise ValueError(f"it lacks the weight {name!r}")
            if (shape := np.shape(self.weights[name])) != wanted:
                raise ValueError(f"its weight {name!r} has shape {shape}, not {wanted}")
        for name in self.weights.keys() - expected.keys():
            raise ValueError(f"it holds the weight {name!r}, for which its network has no place")

    @classmethod
    def of(
        cls,
        spec: ModelSpec,
        network: Network,
        weights: Mapping[str, np.ndarray],
        linear: LinearModel | None = None,
    ) -> Self:
        """A fold from a network's ``weights``, whose row output is not centred or scaled yet."""
        start = _row_weights(network, linear is not None or spec.level is not None)
        return cls(spec, network.n_outputs, start | dict(weights), linear)

    @cached_property
    def network(self) -> Network:
        return self.spec.network(self.n_outputs)

    @property
    def is_adjusted(self) -> bool:
        """Whether a level or a linear model changes the network's outputs."""
        return self.linear is not None or self.spec.level is not None

    @property
    def task(self) -> Supervised:
        assert isinstance(self.spec.task, Supervised)
        return self.spec.task

    def columns(self, replaced: Mapping[str, np.ndarray] | None = None) -> ColumnVectors:
        """The embedding alone, with some of its weights ``replaced``."""
        groups = tuple(
            group for group in self.spec.groups if group.branches() or not group.positions
        )
        return ColumnVectors(groups, self.weights | dict(replaced or {}))


def _row_weights(network: Network, is_adjusted: bool) -> dict[str, np.ndarray]:
    """The arrays that turn the last hidden layer into ``output="row"``, before they are fitted."""
    one, zeros = np.ones((), np.float32), partial(np.zeros, dtype=np.float32)
    weights: dict[str, np.ndarray] = {"row_centre": zeros(network.d_hidden), "row_scale": one}
    if is_adjusted:
        weights["head.inverse"] = zeros((network.n_outputs, network.d_hidden))
        weights["head.emphasis"] = one
    return weights


class BoundFolds(Generic[Array]):
    """Folds of the same shape, run together in one back end: networks, blend and level."""

    def __init__(self, ops: Ops[Array], folds: Sequence[Fold], blend: Blend | None) -> None:
        self.ops: Ops[Array] = ops
        self.folds, self.pack = folds, Pack(tuple(fold.spec for fold in folds))
        packed = self.pack.network(folds[0].n_outputs)
        arrays = packed.pack(NUMPY, [fold.weights for fold in folds]) | packed.constants()
        self.network: BoundNetwork[Array] = BoundNetwork(
            packed, ops, {name: ops.constant(np.asarray(x)) for name, x in arrays.items()}
        )
        self._blend, self._linear = blend, None
        if blend is not None:
            names = [
                k for group in self.pack.groups for k in group.named(group.origin.linear_inputs())
            ]
            self._linear = side_by_side([fold.linear for fold in folds if fold.linear], names)

    def _blended(self, outputs: Array, inputs: Mapping[str, Array]) -> Array:
        if self._linear is None or self._blend is None:
            return outputs
        ops, n_folds, n_outputs = self.ops, len(self.folds), self.folds[0].n_outputs
        terms = ops.reshape(self._linear.terms(ops, inputs), 1, -1, n_folds, n_outputs)
        constant = self._linear.constant.reshape(n_folds, 1, 1, n_outputs)
        return self._blend.mix(ops, outputs, ops.permute(terms, 2, 0, 1, 3), constant)

    def blended(self, inputs: Mapping[str, Array]) -> Array:
        """The outputs before any level is added: (n_folds, n_members, n_rows, n_outputs)."""
        return self._blended(self.network.outputs(inputs), inputs)

    def outputs(self, inputs: Mapping[str, Array]) -> Array:
        """The final outputs, of shape (n_folds, n_members, n_rows, n_outputs)."""
        return self.pack.add_level(self.ops, self.blended(inputs), inputs)

    def last_layers(self, inputs: Mapping[str, Array]) -> tuple[Array, Array]:
        """The members' mean last hidden layer and final outputs, as (n_folds, n_rows, ...)."""
        hidden, outputs = self.network.last_layers(inputs)
        outputs = self.pack.add_level(self.ops, self._blended(outputs, inputs), inputs)
        return self.ops.xp.mean(hidden, axis=1), self.ops.xp.mean(outputs, axis=1)

    def predictions(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Each fold's predictions, of shape (n_rows, n_outputs)."""
        outputs = self.outputs(inputs)
        return [fold.task.link(self.ops, outputs[k, ...]) for k, fold in enumerate(self.folds)]

    def mean_hidden(self, inputs: Mapping[str, Array]) -> Array:
        """For a single fold, its members' mean last hidden layer, of shape (n_rows, d_hidden).

        It is shifted so that the output layer alone turns it into the final outputs. That is how
        the blend and the level reach the estimator that comes next.
        """
        ops, [fold] = self.ops, self.folds
        mean = ops.xp.mean(self.network.hidden(inputs), axis=1, keepdims=True)
        if not fold.is_adjusted:
            return mean[0, 0, ...]
        plain = self.network.head(mean)
        final = self.pack.add_level(ops, self._blended(plain, inputs), inputs)
        moves = final * ops.constant(np.asarray(fold.weights["head.emphasis"])) - plain
        inverse = ops.constant(np.asarray(fold.weights["head.inverse"]))
        return ops.affine(moves[0, 0, ...], inverse, mean[0, 0, ...])

    def row(self, inputs: Mapping[str, Array], softening: float | None) -> Array:
        """``output="row"`` of a single fold: the mean hidden layer, centred and scaled.

        With ``softening``, each row is then divided by sqrt(its squared length + softening).
        """
        ops, [fold] = self.ops, self.folds
        centre, scale = (
            ops.constant(np.asarray(fold.weights[k])) for k in ("row_centre", "row_scale")
        )
        row = (self.mean_hidden(inputs) - centre) / scale
        if softening is None:
            return row
        return row * ops.rsqrt(ops.xp.sum(row * row, axis=1, keepdims=True) + softening)
