"""The whole network: embedding, backbone, and an output layer."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._utils.tuned import TUNED
from .backbones import Backbone, Shapes
from .embedding import Embedding
from .layer import Declared, Weight, dense_weights, filled, prefixed

_CACHED_FLOATS, _BOUNDED_FLOATS = 2**18, 2**23


def block_rows(width: int) -> int:
    """How many rows to compute at a time, so that a layer of this width stays in the cache."""
    return max(_CACHED_FLOATS // width, min(_BOUNDED_FLOATS // width, 64), 1)


@dataclass(frozen=True)
class Network:
    """An architecture. All members share the output layer.

    Sharing it makes the members' mean hidden layer as informative as the ensemble.
    """

    embedding: Embedding
    # What only the backbone sees.
    auxiliary: Embedding
    backbone: Backbone
    n_outputs: int
    # Whether a linear map of the backbone's inputs is added to the outputs.
    has_skip: bool = False

    @cached_property
    def shapes(self) -> Shapes:
        """The (n_columns, width) of each part that the backbone takes."""
        return self.embedding.shapes + self.auxiliary.shapes

    @cached_property
    def column_of(self) -> np.ndarray:
        """For each of the backbone's inputs, the position of the column that it comes from."""
        branches = self.embedding.branches + self.auxiliary.branches
        return np.concatenate([np.repeat(branch.positions, branch.shape[1]) for branch in branches])

    @cached_property
    def d_hidden(self) -> int:
        return self.backbone.d_output(self.shapes)

    def declared(self) -> Declared:
        output = dense_weights(self.d_hidden, self.n_outputs)
        if self.has_skip:
            d_input = sum(n_columns * width for n_columns, width in self.shapes)
            zeros = filled(d_input, self.n_outputs, value=0)
            output["skip"] = replace(zeros, lr_multiplier=TUNED.skip_lr_multiplier)
        return {
            **prefixed("embedding", self.embedding.weights()),
            **prefixed("auxiliary", self.auxiliary.weights()),
            **prefixed("backbone", self.backbone.weights(self.shapes)),
            **prefixed("output", output),
        }

    def stored(self) -> dict[str, Weight]:
        return {name: item for name, item in self.declared().items() if isinstance(item, Weight)}

    def constants(self) -> dict[str, np.ndarray]:
        public = prefixed("embedding", self.embedding.constants())
        return public | prefixed("auxiliary", self.auxiliary.constants())

    def count_parameters(self) -> int:
        return sum(math.prod(w.shape) for w in self.stored().values() if w.is_learned)

    @property
    def d_widest(self) -> int:
        """About how many numbers a row takes up in the widest layer."""
        inner = self.backbone.d_widest(self.shapes)
        return max(self.embedding.d_widest, inner, self.n_member_outputs)

    def block_rows(self) -> int:
        return block_rows(self.d_widest)

    @property
    def n_member_outputs(self) -> int:
        return self.backbone.n_members * self.n_outputs

    @property
    def n_activations(self) -> int:
        """The fewest numbers that a training step holds for each row."""
        return 2 * self.embedding.d_widest + self.backbone.n_activations(self.shapes)
