"""Outputs as formats 1 to 3 computed them.

``ScaledRow`` and ``RepeatedRow`` stand in for ``RowVectors``. Each is an affine map too, but under
a linear backbone its matrix would grow with the square of the number of columns, and a wide model
could no longer be loaded.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate
from operator import add

import numpy as np

from ..._model.fold import Fold
from ..._model.model import FittedModel, ForwardPass, Output
from ..._model.outputs import RowVectors, normalised
from ..._utils.ops import Array, Ops
from ..._utils.records import stored_as


@stored_as("scaled_row")
class ScaledRow:
    """The first fold's last hidden layer, centred and scaled."""

    weights: dict[str, np.ndarray]
    softening: float | None

    @property
    def width(self) -> int:
        return len(self.weights["row_centre"])

    def apply(self, ops: Ops[Array], hidden: Array, outputs: Array) -> Array:
        row, weights = hidden[0, ...], {k: ops.constant(x) for k, x in self.weights.items()}
        if "head.inverse" in weights:
            # Move it so that the output layer alone would give the blend and the level.
            plain = ops.affine(row, ops.permute(weights["head.weight"], 1, 0), weights["head.bias"])
            moves = outputs[0, ...] * weights["head.emphasis"] - plain
            row = ops.affine(moves, weights["head.inverse"], row)
        return normalised(ops, (row - weights["row_centre"]) / weights["row_scale"], self.softening)


@stored_as("repeated_row")
class RepeatedRow:
    """A row whose coordinates are repeated, to fill a width that was not trained."""

    distinct: RowVectors | ScaledRow
    coordinates: np.ndarray

    @property
    def width(self) -> int:
        return len(self.coordinates)

    def apply(self, ops: Ops[Array], hidden: Array, outputs: Array) -> Array:
        distinct = self.distinct.apply(ops, hidden, outputs)
        return ops.take(distinct, ops.constant(self.coordinates), 1)


@stored_as("unlike_folds")
class UnlikeFolds(FittedModel):
    # Those that are not shaped like the first. Only predictions use them.
    other_folds: tuple[Fold, ...] = ()

    def forward_pass(self, ops: Ops[Array], output: Output) -> ForwardPass[Array]:
        if output != "predictions":
            return super().forward_pass(ops, output)
        alone = (FittedModel((fold,), self.blend, []) for fold in self.folds + self.other_folds)
        passes = [model.forward_pass(ops, output) for model in alone]

        def average(each: Sequence[Mapping[str, Array]]) -> Array:
            stops = accumulate(len(own.encodings) for own in passes)
            pairs = zip(passes, stops, strict=True)
            found = [own.function(each[stop - len(own.encodings) : stop]) for own, stop in pairs]
            return reduce(add, found) / len(passes)

        return ForwardPass([encoding for own in passes for encoding in own.encodings], average)
