"""One fold of a fitted model: a trained network, and the linear model beside it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Generic, Self

import numpy as np

from .._forecast.level import add_level
from .._network.layers.base import dense
from .._network.network import BoundNetwork, Network
from .._network.tasks.base import Supervised
from .._utils.ops import Array, Ops
from .._utils.records import stored_as
from .linear import Blend, LinearModel
from .spec import ModelSpec


@stored_as("fold")
@dataclass(frozen=True)
class Fold:
    spec: ModelSpec
    n_outputs: int
    # The network's, and those of ``_row_weights``.
    weights: dict[str, np.ndarray]
    linear: LinearModel | None = None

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

    def bind(self, ops: Ops[Array], replaced: Mapping[str, np.ndarray] = {}) -> BoundNetwork[Array]:
        """The network with its weights in one back end, of which some may be ``replaced``."""
        arrays = {**self.weights, **self.network.constants(), **replaced}
        return BoundNetwork(
            self.network, ops, {name: ops.constant(np.asarray(x)) for name, x in arrays.items()}
        )


def _row_weights(network: Network, is_adjusted: bool) -> dict[str, np.ndarray]:
    """The arrays that turn the last hidden layer into ``output="row"``, before they are fitted."""
    one, zeros = np.ones((), np.float32), partial(np.zeros, dtype=np.float32)
    weights: dict[str, np.ndarray] = {"row_centre": zeros(network.d_hidden), "row_scale": one}
    if is_adjusted:
        weights["head.inverse"] = zeros((network.n_outputs, network.d_hidden))
        weights["head.emphasis"] = one
    return weights


@dataclass(frozen=True)
class BoundFold(Generic[Array]):
    """A fold's network in one back end, with the steps that follow it: the blend and the level."""

    network: BoundNetwork[Array]
    linear: LinearModel | None
    blend: Blend | None

    def _blend(self, outputs: Array, inputs: Mapping[str, Array]) -> Array:
        if self.linear is None or self.blend is None:
            return outputs
        ops = self.network.ops
        return self.blend.mix(ops, outputs, self.linear.terms(ops, inputs), self.linear.constant)

    def blended(self, inputs: Mapping[str, Array]) -> Array:
        """The outputs before any level is added, of shape (n_members, n_rows, n_outputs)."""
        return self._blend(self.network.outputs(inputs), inputs)

    def outputs(self, inputs: Mapping[str, Array]) -> Array:
        """The final outputs, of shape (n_members, n_rows, n_outputs)."""
        return add_level(self.blended(inputs), inputs)

    def mean_hidden(self, inputs: Mapping[str, Array]) -> Array:
        """The members' mean last hidden layer, of shape (n_rows, d_hidden).

        It is shifted so that the output layer alone turns it into the final outputs. That is how
        the blend and the level reach the estimator that comes next.
        """
        ops, head = self.network.ops, self.network.weights.under("head")
        mean = ops.xp.mean(self.network.hidden(inputs), axis=0)
        if self.linear is None and "centre" not in inputs:
            return mean
        plain = dense(ops, head, mean)
        final = add_level(self._blend(plain, inputs), inputs)
        return ops.affine(final * head["emphasis"] - plain, head["inverse"], mean)

    def row(self, inputs: Mapping[str, Array], softening: float | None) -> Array:
        """``output="row"``: the mean hidden layer, centred and scaled.

        With ``softening``, each row is then divided by sqrt(its squared length + softening).
        """
        ops, weights = self.network.ops, self.network.weights
        row = (self.mean_hidden(inputs) - weights["row_centre"]) / weights["row_scale"]
        if softening is None:
            return row
        return row * ops.rsqrt(ops.xp.sum(row * row, axis=1, keepdims=True) + softening)
