"""The MLP backbone of format 1."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..._network.layers.backbones import FoldByFold, Shapes, join
from ..._network.layers.base import (
    Declared,
    DropoutSite,
    Weight,
    Weights,
    filled,
    prefixed,
    uniform,
)
from ..._utils.ops import Array, Ops
from ..._utils.records import stored_as


@stored_as("batch_ensemble")
@dataclass(frozen=True)
class BatchEnsemble(FoldByFold):
    """MLPs that share their matrices. Each member rescales the matrices' rows and columns."""

    n_layers: int
    d_hidden: int
    dropout: float
    n_members: int = field()

    def d_output(self, shapes: Shapes) -> int:
        return self.d_hidden

    def d_widest(self, shapes: Shapes) -> int:
        return self.n_members * self.d_hidden

    def n_activations(self, shapes: Shapes) -> int:
        return self.n_members * self.n_layers * self.d_hidden

    def weights(self, shapes: Shapes) -> Declared:
        widths = [width for n_columns, width in shapes for _ in range(n_columns)]
        k, d_out, declared = self.n_members, self.d_hidden, Declared()
        for i, d_in in enumerate([sum(widths)] + [d_out] * (self.n_layers - 1)):
            layer = {
                "weight": uniform(d_in, d_out, fan=d_in),
                "input_scale": filled(k, d_in, 1, value=1),
                "output_scale": filled(k, 1, d_out, value=1),
                "bias": uniform(k, 1, d_out, fan=d_in),
            }
            declared |= prefixed(f"layers.{i}", layer)
        if k > 1:
            # The members differ at first by how they weigh each column. This is drawn last.
            del declared["layers.0.input_scale"]
            declared["layers.0.input_scale"] = Weight(
                (k, sum(widths), 1), lambda d: np.repeat(d.normal((k, len(widths), 1)), widths, 1)
            )
        return declared | {"dropout": DropoutSite()}

    def bind_fold(
        self, ops: Ops[Array], weights: Weights[Array], shapes: Shapes
    ) -> Callable[[list[Array]], Array]:
        # Scaling the weights is cheaper than scaling a batch before and after.
        layers = [
            (layer["weight"] * layer["input_scale"] * layer["output_scale"], layer["bias"])
            for layer in (weights.under(f"layers.{i}") for i in range(self.n_layers))
        ]

        def forward(parts: list[Array]) -> Array:
            hidden = join(ops, parts, shapes)
            for matrices, bias in layers:
                hidden = ops.activate(ops.affine(hidden, matrices, bias), "relu")
                hidden = ops.dropout(hidden, self.dropout, weights.prefix + "dropout")
            return hidden

        return forward
