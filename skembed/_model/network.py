"""The whole network: embedding, backbone, and an output layer."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Generic

import numpy as np

from .._utils.ops import Array, Ops
from .embedding import BoundEmbedding, Embedding
from .layers.backbones import Backbone, Shapes
from .layers.base import Declared, Weight, Weights, dense, dense_weights, filled, prefixed
from .layers.temporal import TrendGate
from .linear_path import LinearPath

_CACHED_FLOATS, _BOUNDED_FLOATS = 2**18, 2**23


@dataclass(frozen=True)
class Network:
    """An architecture. All members share the output layer, ``head``.

    Sharing it makes the members' mean hidden layer as informative as the ensemble.
    """

    embedding: Embedding
    # What only the backbone sees.
    context: Embedding
    backbone: Backbone
    n_outputs: int
    # Whether the outputs are more than the head's: they ride on a level, or join a linear path.
    is_steered: bool

    @cached_property
    def shapes(self) -> Shapes:
        """Of the backbone's parts."""
        return self.embedding.shapes + self.context.shapes

    @cached_property
    def d_hidden(self) -> int:
        return self.backbone.d_output(self.shapes)

    @cached_property
    def gates(self) -> dict[int, TrendGate]:
        """By the position of their part."""
        branches = self.embedding.branches if self.backbone.can_memorise else []
        return {i: branch.gate for i, branch in enumerate(branches) if branch.gate}

    def declared(self) -> Declared:
        declared = prefixed("embedding", self.embedding.weights())
        declared |= prefixed("context", self.context.weights())
        declared |= prefixed("backbone", self.backbone.weights(self.shapes))
        for i, gate in self.gates.items():
            declared |= prefixed(f"gates.{i}", gate.weights(self.d_hidden))
        if self.is_steered:
            declared["head.inverse"] = filled(
                self.n_outputs, self.d_hidden, value=0, is_learned=False
            )
            declared["head.emphasis"] = filled(value=1, is_learned=False)
        return declared | {
            **prefixed("head", dense_weights(self.d_hidden, self.n_outputs)),
            "row_centre": filled(self.d_hidden, value=0, is_learned=False),
            "row_scale": filled(value=1, is_learned=False),
        }

    def stored(self) -> dict[str, Weight]:
        return {name: item for name, item in self.declared().items() if isinstance(item, Weight)}

    def constants(self) -> dict[str, np.ndarray]:
        public = prefixed("embedding", self.embedding.constants())
        return public | prefixed("context", self.context.constants())

    def count_parameters(self) -> int:
        return sum(math.prod(w.shape) for w in self.stored().values() if w.is_learned)

    def check(self, weights: Mapping[str, np.ndarray]) -> None:
        """Refuse weights that are not exactly this network's."""
        stored = self.stored()
        for name, weight in stored.items():
            if name not in weights:
                raise ValueError(f"it lacks the weight {name!r}")
            if np.shape(weights[name]) != weight.shape:
                raise ValueError(
                    f"its weight {name!r} has shape {np.shape(weights[name])}, not {weight.shape}"
                )
        for name in weights.keys() - stored.keys():
            raise ValueError(f"it holds the weight {name!r}, for which its network has no place")

    def d_widest(self, *, with_backbone: bool) -> int:
        """About how many numbers a row takes up in the widest layer."""
        embedding = self.embedding
        widths = [len(branch.positions) * branch.layer.d_widest for branch in embedding.branches]
        widths += [self.backbone.d_widest(self.shapes), self.n_member_outputs] * with_backbone
        return max(embedding.width, *widths)

    def block_rows(self, *, with_backbone: bool) -> int:
        """So many rows at a time keep the widest layer in the cache, or at least in bounds."""
        width = self.d_widest(with_backbone=with_backbone)
        return max(_CACHED_FLOATS // width, min(_BOUNDED_FLOATS // width, 64), 1)

    @property
    def n_member_outputs(self) -> int:
        return getattr(self.backbone, "n_members", 1) * self.n_outputs

    @property
    def n_activations(self) -> int:
        """The fewest numbers that a training step holds for each row."""
        return 2 * self.d_widest(with_backbone=False) + self.backbone.n_activations(self.shapes)


def on_level(outputs: Array, inputs: Mapping[str, Array]) -> Array:
    """The outputs as they ride on the level, if the inputs hold one."""
    return inputs["centre"] + inputs["spread"] * outputs if "centre" in inputs else outputs


class BoundNetwork(Generic[Array]):
    """A network with its weights and constants, in one back end."""

    def __init__(
        self,
        network: Network,
        ops: Ops[Array],
        arrays: Mapping[str, Array],
        linear: LinearPath | None = None,
    ) -> None:
        self.network, self._linear = network, linear
        self.ops: Ops[Array] = ops
        self.weights: Weights[Array] = Weights(arrays)
        self.embedding: BoundEmbedding[Array] = network.embedding.bind(
            ops, self.weights.under("embedding")
        )
        self._context: BoundEmbedding[Array] = network.context.bind(
            ops, self.weights.under("context")
        )
        self._backbone: Callable[[list[Array]], Array] = network.backbone.bind(
            ops, self.weights.under("backbone"), network.shapes
        )

    def hidden(self, inputs: Mapping[str, Array]) -> Array:
        """Shape (n_members, n_rows, d_hidden)."""
        parts = self.embedding.parts(inputs, self.network.backbone.can_memorise)
        shown = parts + self._context.parts(inputs)
        for i, gate in self.network.gates.items():
            shown[i] = gate.hide(self.ops, self.weights.under(f"gates.{i}"), parts[i])
        hidden = self._backbone(shown)
        for i, gate in self.network.gates.items():
            hidden = gate.adjust(self.ops, self.weights.under(f"gates.{i}"), hidden, parts[i])
        return hidden

    def head(self, inputs: Mapping[str, Array]) -> Array:
        """Shape (n_members, n_rows, n_outputs)."""
        return dense(self.ops, self.weights.under("head"), self.hidden(inputs))

    def _blend(self, outputs: Array, inputs: Mapping[str, Array]) -> Array:
        if self._linear is None:
            return outputs
        return self._linear.mix(self.ops, outputs, self._linear.terms(self.ops, inputs))

    def blended(self, inputs: Mapping[str, Array]) -> Array:
        return self._blend(self.head(inputs), inputs)

    def outputs(self, inputs: Mapping[str, Array]) -> Array:
        return on_level(self.blended(inputs), inputs)

    def mean_hidden(self, inputs: Mapping[str, Array]) -> Array:
        """Shape (n_rows, d_hidden), moved so that the head alone gives the outputs."""
        mean, head = self.ops.xp.mean(self.hidden(inputs), axis=0), self.weights.under("head")
        if not self.network.is_steered:
            return mean
        plain = dense(self.ops, head, mean)
        steered = on_level(self._blend(plain, inputs), inputs)
        return self.ops.affine(steered * head["emphasis"] - plain, head["inverse"], mean)

    def row(self, inputs: Mapping[str, Array], softening: float | None) -> Array:
        """That, centred and scaled; with ``softening``, drawn towards a length of 1."""
        row = (self.mean_hidden(inputs) - self.weights["row_centre"]) / self.weights["row_scale"]
        if softening is None:
            return row
        return row * self.ops.rsqrt(self.ops.xp.sum(row * row, axis=1, keepdims=True) + softening)
