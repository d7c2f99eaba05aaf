"""The architecture of one fold's network, and the weights that it declares."""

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
    """An embedding, a backbone and a linear output layer. ``forward.py`` runs it.

    The members of an ensemble share the output layer, so that their mean hidden layer tells as much
    as their mean output does.
    """

    embedding: Embedding
    # Further embeddings that feed the backbone, but are not in the output of ``transform``.
    auxiliary: Embedding
    backbone: Backbone
    n_outputs: int
    # Whether a linear map of the backbone's inputs is added to the outputs.
    has_skip: bool = False
    # For each column of the table, the factor by which the backbone takes its vectors; None for 1.
    column_scales: np.ndarray | None = None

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
        """The width of the last hidden layer."""
        return self.backbone.d_output(self.shapes)

    def declared(self) -> Declared:
        """All weights and dropout sites, under names such as "backbone.layers.0.weight"."""
        output = dense_weights(self.d_hidden, self.n_outputs)
        if self.has_skip:
            d_input = sum(n_columns * width for n_columns, width in self.shapes)
            zeros = filled(d_input, self.n_outputs, value=0)
            multiplier = TUNED.skip_lr_multiplier * min(1, TUNED.skip_inputs / d_input)
            output["skip"] = replace(zeros, lr_multiplier=multiplier)
        return {
            **prefixed("embedding", self.embedding.weights()),
            **prefixed("auxiliary", self.auxiliary.weights()),
            **prefixed("backbone", self.backbone.weights(self.shapes)),
            **prefixed("output", output),
        }

    def stored(self) -> dict[str, Weight]:
        """The weights that a fitted model stores, by name."""
        return {name: item for name, item in self.declared().items() if isinstance(item, Weight)}

    def count_parameters(self) -> int:
        return sum(math.prod(w.shape) for w in self.stored().values() if w.is_learned)

    @property
    def d_widest(self) -> int:
        """About how many numbers a row takes up in the widest layer."""
        inner = self.backbone.d_widest(self.shapes)
        return max(self.embedding.d_widest, inner, self.n_member_outputs)

    def block_rows(self) -> int:
        """How many rows to compute at a time, so that the widest layer stays in the cache."""
        return block_rows(self.d_widest)

    @property
    def n_member_outputs(self) -> int:
        """How many numbers all members together give for one row."""
        return self.backbone.n_members * self.n_outputs

    @property
    def n_activations(self) -> int:
        """The fewest numbers that a training step holds for each row."""
        return 2 * self.embedding.d_widest + self.backbone.n_activations(self.shapes)
