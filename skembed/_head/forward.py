"""The forward pass, from named inputs to outputs, for all folds at once.

::

    inputs     by name, such as "numbers" and "tokens"   (n_rows, n_columns)
    embedding  a vector for each column, side by side    (n_folds, n_rows, width)
    backbone   hidden layers that mix the columns        (n_folds, n_members, n_rows, d_hidden)
    output     one linear layer                          (n_folds, n_members, n_rows, n_outputs)

Each fold is a network of its own. Its members are an ensemble that shares most of its weights; by
default there is one.
"""

from collections.abc import Callable, Mapping
from typing import Generic

from .._utils.ops import Array, Ops
from .layer import Weights
from .packing import PackedNetwork, fold_suffix, own_entries


class BoundNetwork(Generic[Array]):
    """A ``PackedNetwork`` with its weights and constants, as ``arrays`` of one back end."""

    def __init__(self, packed: PackedNetwork, ops: Ops[Array], arrays: Mapping[str, Array]) -> None:
        first = packed.networks[0]
        self.ops: Ops[Array] = ops
        self._parts: list[tuple[Callable[[Mapping[str, Array]], Array], bool]] = [
            (branch.bind(ops, arrays, first.backbone.is_nonlinear), branch.folds[0].adds_unit_wave)
            for branch in packed.branches
            if branch.folds[0].positions
        ]
        # It has no learned weight, so it is the same in every fold.
        main, of_first = packed.branches[0], Weights(own_entries(arrays, fold_suffix(0)))
        self._unit_wave: Array | None = main.folds[0].layer.unit_wave(
            ops, of_first.under(main.prefix)
        )
        self.backbone: Callable[[Array], Array] = first.backbone.bind(
            ops, Weights(arrays).under("backbone"), first.shapes, packed.n_folds
        )
        self._weight: Array = ops.permute(arrays["output.weight"], 0, 2, 1)
        self._bias: Array = arrays["output.bias"][:, None, :]
        self._skip: Array | None = arrays.get("output.skip")
        self._no_bias: Array = ops.xp.zeros_like(self._bias)
        self._scales: Array | None = arrays.get("input_scales")
        self._shapes = first.shapes

    def embed(self, inputs: Mapping[str, Array]) -> Array:
        """The backbone's input: the columns' vectors side by side, each times its column's scale,
        as (n_folds, n_rows, width)."""
        unit_wave = self._unit_wave
        parts = [
            embed(inputs) + unit_wave if adds_unit_wave and unit_wave is not None else embed(inputs)
            for embed, adds_unit_wave in self._parts
        ]
        joined = self.ops.join_parts(parts, self._shapes)
        return joined if self._scales is None else joined * self._scales

    def output_layer(self, hidden: Array) -> Array:
        """From the last hidden layer to the outputs: (n_folds, n_members, n_rows, d_hidden) to
        (n_folds, n_members, n_rows, n_outputs)."""
        n_folds, _, n_outputs = self._weight.shape
        outputs = self.ops.affine(self.ops.for_affine(hidden), self._weight, self._bias)
        return self.ops.reshape(outputs, n_folds, hidden.shape[1], -1, n_outputs)

    def last_layers(self, inputs: Mapping[str, Array]) -> tuple[Array, Array]:
        """The whole forward pass. It returns the last hidden layer, of shape (n_folds, n_members,
        n_rows, d_hidden), and the outputs."""
        joined = self.embed(inputs)
        outputs = self.output_layer(hidden := self.backbone(joined))
        if self._skip is None:
            return hidden, outputs
        return hidden, outputs + self.ops.affine(joined, self._skip, self._no_bias)[:, None, ...]

    def outputs(self, inputs: Mapping[str, Array]) -> Array:
        """The network's outputs, of shape (n_folds, n_members, n_rows, n_outputs)."""
        return self.last_layers(inputs)[1]
