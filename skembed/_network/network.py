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
from .layers.base import Declared, Weight, Weights, dense, dense_weights, prefixed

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

    @cached_property
    def shapes(self) -> Shapes:
        """The (n_columns, width) of each part that the backbone takes."""
        return self.embedding.shapes + self.context.shapes

    @cached_property
    def d_hidden(self) -> int:
        return self.backbone.d_output(self.shapes)

    def declared(self) -> Declared:
        return {
            **prefixed("embedding", self.embedding.weights()),
            **prefixed("context", self.context.weights()),
            **prefixed("backbone", self.backbone.weights(self.shapes)),
            **prefixed("head", dense_weights(self.d_hidden, self.n_outputs)),
        }

    def stored(self) -> dict[str, Weight]:
        return {name: item for name, item in self.declared().items() if isinstance(item, Weight)}

    def constants(self) -> dict[str, np.ndarray]:
        public = prefixed("embedding", self.embedding.constants())
        return public | prefixed("context", self.context.constants())

    def count_parameters(self) -> int:
        return sum(math.prod(w.shape) for w in self.stored().values() if w.is_learned)

    def d_widest(self, *, with_backbone: bool) -> int:
        """About how many numbers a row takes up in the widest layer."""
        embedding = self.embedding
        widths = [len(branch.positions) * branch.layer.d_widest for branch in embedding.branches]
        widths += [self.backbone.d_widest(self.shapes), self.n_member_outputs] * with_backbone
        return max(embedding.width, *widths)

    def block_rows(self, *, with_backbone: bool) -> int:
        """How many rows to compute at a time, so that the widest layer stays in the cache."""
        width = self.d_widest(with_backbone=with_backbone)
        return max(_CACHED_FLOATS // width, min(_BOUNDED_FLOATS // width, 64), 1)

    @property
    def n_member_outputs(self) -> int:
        return getattr(self.backbone, "n_members", 1) * self.n_outputs

    @property
    def n_activations(self) -> int:
        """The fewest numbers that a training step holds for each row."""
        return 2 * self.d_widest(with_backbone=False) + self.backbone.n_activations(self.shapes)


class BoundNetwork(Generic[Array]):
    """A network with its weights and constants, in one back end."""

    def __init__(
        self,
        network: Network,
        ops: Ops[Array],
        arrays: Mapping[str, Array],
    ) -> None:
        self.network = network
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
        """The last hidden layer, of shape (n_members, n_rows, d_hidden)."""
        parts = self.embedding.parts(inputs, self.network.backbone.is_nonlinear)
        return self._backbone(parts + self._context.parts(inputs))

    def outputs(self, inputs: Mapping[str, Array]) -> Array:
        """The output layer's values, of shape (n_members, n_rows, n_outputs)."""
        return dense(self.ops, self.weights.under("head"), self.hidden(inputs))
