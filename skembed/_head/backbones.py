"""Backbones: the layers between the embeddings and the output layer.

A backbone takes the embeddings side by side, as (n_folds, n_rows, width), and gives the last hidden
layer, as (n_folds, n_members, n_rows, d_hidden).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import field

import numpy as np

from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as
from .layer import (
    Declared,
    DropoutSite,
    Weight,
    Weights,
    dense,
    dense_weights,
    filled,
    hidden_matrix,
    prefixed,
    uniform,
)

# The (n_columns, width) of each part.
Shapes = list[tuple[int, int]]
_MIN_D_MODEL = 32
# Each row of a batch trains this many members. More would repeat nearly the same gradient.
MEMBERS_PER_ROW = 2


def join(ops: Ops[Array], parts: list[Array], shapes: Shapes) -> Array:
    """Parts of shape (n_rows, n_columns, width) side by side, as (n_rows, total width)."""
    pairs = zip(parts, shapes, strict=True)
    return ops.concat([ops.reshape(part, -1, n * width) for part, (n, width) in pairs], 1)


def split(ops: Ops[Array], joined: Array, shapes: Shapes) -> list[Array]:
    """The inverse of ``join``: from (n_rows, total width) to parts of (n_rows, n_columns,
    width)."""
    stops = np.cumsum([n * width for n, width in shapes]).tolist()
    return [
        ops.reshape(joined[:, stop - n * width : stop], -1, n, width)
        for stop, (n, width) in zip(stops, shapes, strict=True)
    ]


class Backbone(ABC):
    """The hidden layers of a network. Its methods take ``shapes``, the (n_columns, width) of each
    part of the embedding, since those set its sizes."""

    # If so, it can learn what happened on particular days, and it gets the backbone's branches.
    is_nonlinear = True
    n_members = 1

    @abstractmethod
    def d_output(self, shapes: Shapes) -> int:
        """The width of the last hidden layer."""

    def d_widest(self, shapes: Shapes) -> int:
        """The most numbers that the backbone holds at once for one row."""
        return self.d_output(shapes)

    def n_activations(self, shapes: Shapes) -> int:
        """A lower bound on the numbers that training keeps of one row for the backward pass."""
        return 0

    def weights(self, shapes: Shapes) -> Declared:
        """One fold's weights and dropout sites, by name."""
        return {}

    @abstractmethod
    def bind(
        self, ops: Ops[Array], weights: Weights[Array], shapes: Shapes, n_folds: int
    ) -> Callable[[Array], Array]:
        """The function from the embeddings, (n_folds, n_rows, width), to the last hidden layer,
        (n_folds, n_members, n_rows, d_hidden).

        Every array in ``weights`` has the folds on a further, first axis.
        """


@stored_as("no_backbone")
class NoBackbone(Backbone):
    """``backbone="linear"``: no layer at all, so the model is linear in the embeddings."""

    is_nonlinear = False

    def d_output(self, shapes: Shapes) -> int:
        return sum(n_columns * width for n_columns, width in shapes)

    def bind(
        self, ops: Ops[Array], weights: Weights[Array], shapes: Shapes, n_folds: int
    ) -> Callable[[Array], Array]:
        return lambda joined: joined[:, None, ...]


@stored_as("shared_mlp")
class SharedMLP(Backbone):
    """A multilayer perceptron with ReLU and dropout.

    With several members it is an ensemble. Its members share all layers, and differ only in how
    they scale the input (TabM-mini; Gorishniy et al., 2025). So each layer is one plain matrix
    product.
    """

    n_layers: int
    d_hidden: int
    dropout: float
    n_members: int = field()

    def d_output(self, shapes: Shapes) -> int:
        return self.d_hidden

    def d_widest(self, shapes: Shapes) -> int:
        return self.n_members * max(self.d_hidden, sum(n * width for n, width in shapes))

    def n_activations(self, shapes: Shapes) -> int:
        d_input = sum(n * width for n, width in shapes)
        return min(self.n_members, MEMBERS_PER_ROW) * (2 * d_input + self.n_layers * self.d_hidden)

    def weights(self, shapes: Shapes) -> Declared:
        widths = [width for n_columns, width in shapes for _ in range(n_columns)]
        k, declared = self.n_members, Declared()
        for i, d_in in enumerate([sum(widths)] + [self.d_hidden] * (self.n_layers - 1)):
            layer = {
                "weight": hidden_matrix(d_in, self.d_hidden),
                "bias": uniform(self.d_hidden, fan=d_in),
            }
            declared |= prefixed(f"layers.{i}", layer)
        # The members differ at first by how they weigh each column.
        scales = Weight(
            (k, sum(widths)), lambda d: np.repeat(d.normal((k, len(widths))), widths, 1)
        )
        if k == 1:
            scales = filled(1, sum(widths), value=1)
        return declared | {"input_scale": scales, "dropout": DropoutSite()}

    def bind(
        self, ops: Ops[Array], weights: Weights[Array], shapes: Shapes, n_folds: int
    ) -> Callable[[Array], Array]:
        layers, scales = [], weights["input_scale"]
        for i in range(self.n_layers):
            matrix, bias = weights[f"layers.{i}.weight"], weights[f"layers.{i}.bias"][:, None, :]
            if i == 0 and self.n_members == 1:
                # Scaling the matrix once is cheaper than scaling every row.
                matrix = matrix * ops.permute(scales, 0, 2, 1)
            layers.append(ops.hidden_layer(matrix, bias, self.dropout, weights.prefix + "dropout"))
        n_copies = min(self.n_members, MEMBERS_PER_ROW) if ops.is_training else self.n_members

        def forward(hidden: Array) -> Array:
            if self.n_members > 1:
                hidden = ops.for_affine(ops.for_members(hidden, scales))
            for layer in layers:
                hidden = layer(hidden)
            return ops.reshape(hidden, n_folds, n_copies, -1, self.d_hidden)

        return forward

    def split(
        self, weights: Weights[np.ndarray]
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """One fold's MLP, cut after its first matrix product, which is a sum over the input
        columns.

        It returns that matrix, of shape (width, n_members * d_hidden), and the function from its
        product with the input to the last hidden layer, of shape (n_members, n_rows, d_hidden).
        """
        first, *rest = (weights.under(f"layers.{i}") for i in range(self.n_layers))
        layers = [NUMPY.hidden_layer(own["weight"], own["bias"], self.dropout, "") for own in rest]
        kept = np.float32(1 - self.dropout)

        def forward(products: np.ndarray) -> np.ndarray:
            hidden = products.reshape(len(products), self.n_members, -1) + kept * first["bias"]
            hidden = NUMPY.activate(hidden, "relu")
            for layer in layers:
                hidden = layer(hidden)
            return hidden.swapaxes(0, 1)

        return np.hstack([*(kept * weights["input_scale"][..., None] * first["weight"])]), forward


def _norm_weights(d: int) -> Declared:
    return {"weight": filled(d, value=1), "bias": filled(d, value=0)}


def _norm(ops: Ops[Array], weights: Weights[Array], x: Array) -> Array:
    return ops.layer_norm(x, weights["weight"], weights["bias"])


@stored_as("transformer")
class Transformer(Backbone):
    """Self-attention over the column tokens, read out through a learned summary token.

    Each column has its own projection to the model's width, so any embedding will do.
    """

    n_layers: int
    n_heads: int
    dropout: float

    def d_output(self, shapes: Shapes) -> int:
        widest = max([_MIN_D_MODEL] + [width for _, width in shapes])
        return self.n_heads * math.ceil(widest / self.n_heads)

    def d_widest(self, shapes: Shapes) -> int:
        n_tokens = 1 + sum(n_columns for n_columns, _ in shapes)
        return n_tokens * max(2 * self.d_output(shapes), self.n_heads * n_tokens)

    def n_activations(self, shapes: Shapes) -> int:
        n_tokens = 1 + sum(n_columns for n_columns, _ in shapes)
        return n_tokens * self.d_output(shapes) * (10 * self.n_layers - 6)

    def weights(self, shapes: Shapes) -> Declared:
        d = self.d_output(shapes)
        block = {
            **prefixed("attention_norm", _norm_weights(d)),
            **prefixed("mlp_norm", _norm_weights(d)),
            "attention.out_proj.weight": uniform(d, d, fan=d),
            "attention.out_proj.bias": uniform(d, fan=math.inf),
            # Glorot's bound.
            "attention.in_proj_weight": uniform(3 * d, d, fan=4 * d / 6),
            "attention.in_proj_bias": filled(3 * d, value=0),
            **prefixed("mlp.0", dense_weights(d, 2 * d)),
            "dropout": DropoutSite(),
            **prefixed("mlp.3", dense_weights(2 * d, d)),
        }
        declared: Declared = {
            **{f"weights.{i}": uniform(n, w, d, fan=w) for i, (n, w) in enumerate(shapes)},
            **{f"biases.{i}": uniform(n, 1, d, fan=d) for i, (n, _) in enumerate(shapes)},
            "summary": uniform(1, 1, d, fan=d),
        }
        for i in range(self.n_layers):
            declared |= prefixed(f"blocks.{i}", block)
        return declared | prefixed("norm", _norm_weights(d))

    def bind(
        self, ops: Ops[Array], weights: Weights[Array], shapes: Shapes, n_folds: int
    ) -> Callable[[Array], Array]:
        """The folds run in turn, each by ``bind_fold``."""
        names = [name for name, item in self.weights(shapes).items() if isinstance(item, Weight)]
        own = (
            {weights.prefix + name: weights[name][k, ...] for name in names} for k in range(n_folds)
        )
        folds = [self.bind_fold(ops, Weights(arrays, weights.prefix), shapes) for arrays in own]

        def forward(joined: Array) -> Array:
            each = [fold(split(ops, joined[k, ...], shapes)) for k, fold in enumerate(folds)]
            # An exported graph has lost track of these sizes.
            return ops.reshape(ops.stack(each), n_folds, self.n_members, -1, self.d_output(shapes))

        return forward

    def bind_fold(
        self, ops: Ops[Array], weights: Weights[Array], shapes: Shapes
    ) -> Callable[[list[Array]], Array]:
        """The function from one fold's parts, each of shape (n_rows, n_columns, width), to its last
        hidden layer, of shape (1, n_rows, d_hidden)."""
        n_tokens, d = 1 + sum(n_columns for n_columns, _ in shapes), self.d_output(shapes)

        def project(i: int, part: Array) -> Array:
            by_column = ops.permute(part, 1, 0, 2)
            mixed = ops.affine(by_column, weights[f"weights.{i}"], weights[f"biases.{i}"])
            return ops.permute(mixed, 1, 0, 2)

        def forward(parts: list[Array]) -> Array:
            projected: list[Array] = [project(i, part) for i, part in enumerate(parts)]
            summary = weights["summary"] + ops.xp.zeros_like(projected[0][:, :1, :])
            projected.insert(0, summary)
            tokens = ops.concat(projected, 1)
            for i in range(self.n_layers):
                n_queries = 1 if i == self.n_layers - 1 else n_tokens
                block = weights.under(f"blocks.{i}")
                tokens = self._block(ops, block, tokens, (n_queries, n_tokens, d))
            return ops.permute(_norm(ops, weights.under("norm"), tokens), 1, 0, 2)

        return forward

    def _block(
        self, ops: Ops[Array], weights: Weights[Array], tokens: Array, sizes: tuple[int, int, int]
    ) -> Array:
        """Update the first ``n_queries`` tokens from all of them."""
        n_queries, n_tokens, d = sizes
        normed = _norm(ops, weights.under("attention_norm"), tokens)
        matrix = ops.permute(weights["attention.in_proj_weight"], 1, 0)

        def heads(third: int, n: int) -> Array:
            own = slice(third * d, (third + 1) * d)
            mixed = ops.affine(
                normed[:, :n, :], matrix[:, own], weights["attention.in_proj_bias"][own]
            )
            by_head = ops.reshape(mixed, -1, n, self.n_heads, d // self.n_heads)
            return ops.permute(by_head, 0, 2, 1, 3)

        attended = ops.attend(heads(0, n_queries), heads(1, n_tokens), heads(2, n_tokens))
        attended = ops.reshape(ops.permute(attended, 0, 2, 1, 3), -1, n_queries, d)
        attended = dense(ops, weights.under("attention.out_proj"), attended)
        tokens = tokens[:, :n_queries, :] + attended
        wide = dense(ops, weights.under("mlp.0"), _norm(ops, weights.under("mlp_norm"), tokens))
        wide = ops.dropout(ops.activate(wide, "relu"), self.dropout, weights.prefix + "dropout")
        return tokens + dense(ops, weights.under("mlp.3"), wide)
