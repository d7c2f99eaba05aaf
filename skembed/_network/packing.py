"""The networks of several folds, run as one on the same rows.

An input that differs between the folds, such as the bins of tree bins, has the fold's number at the
end of its name: ``bins@2``. So has a weight of a layer that each fold runs by itself.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal

import numpy as np

from .._utils.ops import Array, Ops
from .embedding import Branch, Embedding
from .layers.base import Item, Layer, Weights, prefixed
from .layers.numerical import Piecewise
from .network import Network


def fold_suffix(k: int) -> str:
    return f"@{k}"


def own_entries(entries: Mapping[str, Item], suffix: str) -> dict[str, Item]:
    """The shared entries and those of the fold with this suffix, all under their plain names."""
    return {
        name.removesuffix(suffix): entry
        for name, entry in entries.items()
        if "@" not in name.removesuffix(suffix)
    }


@dataclass(frozen=True)
class _PackedBranch:
    """One branch of every fold."""

    # The start of its weights' names, such as "embedding.numerical".
    prefix: str
    folds: tuple[Branch, ...]
    # One layer that is as wide as all folds' together, if they can run as one.
    joint: Layer | None

    def bind(
        self, ops: Ops[Array], arrays: Mapping[str, Array], for_backbone: bool
    ) -> Callable[[Mapping[str, Array]], Array]:
        """The function from the inputs to the part, as (n_folds, n_rows, n_columns, width)."""
        first, n_folds = self.folds[0], len(self.folds)
        (n_columns, width), d = first.shape, first.layer.d_embedding
        if self.joint is None:
            suffixes = [fold_suffix(k) for k in range(n_folds)]
            each = [
                branch.layer.bind(ops, Weights(own_entries(arrays, suffix)).under(self.prefix))
                for branch, suffix in zip(self.folds, suffixes, strict=True)
            ]

            def in_turn(inputs: Mapping[str, Array]) -> Array:
                parts = (
                    embed(*first.arguments(own_entries(inputs, suffix), for_backbone))
                    for embed, suffix in zip(each, suffixes, strict=True)
                )
                return ops.stack([ops.reshape(part, -1, n_columns, width) for part in parts])

            return in_turn
        embed_all = self.joint.bind(ops, Weights(arrays).under(self.prefix))

        def forward(inputs: Mapping[str, Array]) -> Array:
            joint = embed_all(*first.arguments(inputs, for_backbone))
            if n_folds == 1:
                return ops.reshape(joint, 1, -1, n_columns, width)
            if width > d:
                # The trend follows the vectors of all folds, and each of them gets a copy.
                vectors, trend = ops.reshape(joint[:, :-1], -1, n_folds, d), joint[:, None, -1:]
                joint = ops.concat([vectors, trend + ops.xp.zeros_like(vectors[..., :1])], -1)
            return ops.permute(ops.reshape(joint, -1, n_columns, n_folds, width), 2, 0, 1, 3)

        return forward


@dataclass(frozen=True)
class PackedNetwork:
    """Networks whose backbones take parts of the same shapes, with their weights in joint arrays.

    Where the folds embed the same inputs, their layers run as one wider layer, whose weights lie
    side by side on the last axis. The weights of the backbone and of the head are stacked on a new
    first axis, so each hidden layer is one batched matrix product.
    """

    networks: tuple[Network, ...]
    # The names of the branches whose inputs differ between the folds.
    own_branches: frozenset[str] = frozenset()

    @property
    def n_folds(self) -> int:
        return len(self.networks)

    @cached_property
    def branches(self) -> list[_PackedBranch]:
        packed = []
        for section in ("embedding", "context"):
            each: list[Embedding] = [getattr(network, section) for network in self.networks]
            for folds in zip(*(embedding.all_branches for embedding in each), strict=True):
                name, layer = folds[0].name, folds[0].layer
                joint: Layer | None = layer
                if self.n_folds > 1:
                    is_joint = layer.is_separable and name not in self.own_branches
                    joint = layer.with_width(self.n_folds * layer.d_embedding) if is_joint else None
                packed.append(_PackedBranch(f"{section}.{name}", folds, joint))
        return packed

    @cached_property
    def _layouts(self) -> dict[str, Literal["side by side", "stacked", "apart"]]:
        """How the folds' arrays of each weight are kept, by the weight's name."""
        layouts: dict[str, Any] = dict.fromkeys(self.networks[0].stored(), "stacked")
        for branch in self.branches:
            for name in prefixed(branch.prefix, branch.folds[0].layer.weights()):
                layouts[name] = "side by side" if branch.joint else "apart"
        return layouts

    def pack(self, ops: Ops[Array], folds: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
        """Join each fold's weights, or as many of them as are given."""
        packed: dict[str, Array] = {}
        for name, layout in self._layouts.items():
            if name not in folds[0]:
                continue
            each = [weights[name] for weights in folds]
            if layout == "apart":
                packed |= {name + fold_suffix(k): weight for k, weight in enumerate(each)}
            else:
                packed[name] = ops.stack(each) if layout == "stacked" else ops.concat(each, -1)
        return packed

    def unpack(self, packed: Mapping[str, Array], k: int) -> dict[str, Array]:
        """Views of the weights of fold ``k``."""
        weights = {}
        for name, layout in self._layouts.items():
            if layout == "apart":
                weights[name] = packed[name + fold_suffix(k)]
            elif layout == "stacked":
                weights[name] = packed[name][k]
            else:
                d = packed[name].shape[-1] // self.n_folds
                weights[name] = packed[name][..., k * d : (k + 1) * d]
        return weights

    def ramp_means(self) -> dict[tuple[str, str], np.ndarray]:
        """By the names of a piecewise layer's weight and bias, the mean of each of its ramps."""
        means = {}
        for branch in self.branches:
            for k, own in enumerate(branch.folds[:1] if branch.joint else branch.folds):
                if isinstance(layer := own.layer.core, Piecewise):
                    suffix = "" if branch.joint else fold_suffix(k)
                    names = f"{branch.prefix}.weight{suffix}", f"{branch.prefix}.bias{suffix}"
                    means[names] = layer.ramp_means()
        return means

    def constants(self) -> dict[str, np.ndarray]:
        constants: dict[str, np.ndarray] = {}
        for branch in self.branches:
            for k, own in enumerate(branch.folds[:1] if branch.joint else branch.folds):
                suffix = "" if branch.joint else fold_suffix(k)
                arrays = prefixed(branch.prefix, own.layer.constants())
                constants |= {name + suffix: array for name, array in arrays.items()}
        return constants


class BoundNetwork(Generic[Array]):
    """A packed network with its weights and constants, in one back end."""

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
        self._head: Array = ops.permute(arrays["head.weight"], 0, 2, 1)
        self._bias: Array = arrays["head.bias"][:, None, :]
        self._skip: Array | None = arrays.get("head.skip")
        self._no_bias: Array = ops.xp.zeros_like(self._bias)
        self._shapes = first.shapes

    def embed(self, inputs: Mapping[str, Array]) -> Array:
        """The backbone's input: all parts side by side, as (n_folds, n_rows, width)."""
        unit_wave = self._unit_wave
        parts = [
            embed(inputs) + unit_wave if adds_unit_wave and unit_wave is not None else embed(inputs)
            for embed, adds_unit_wave in self._parts
        ]
        return self.ops.join_parts(parts, self._shapes)

    def head(self, hidden: Array) -> Array:
        """The output layer, which gives shape (n_folds, n_members, n_rows, n_outputs)."""
        n_folds, _, n_outputs = self._head.shape
        outputs = self.ops.affine(self.ops.for_affine(hidden), self._head, self._bias)
        return self.ops.reshape(outputs, n_folds, hidden.shape[1], -1, n_outputs)

    def last_layers(self, inputs: Mapping[str, Array]) -> tuple[Array, Array]:
        """The last hidden layer and the outputs, both of shape (n_folds, n_members, n_rows,
        ...)."""
        joined = self.embed(inputs)
        outputs = self.head(hidden := self.backbone(joined))
        if self._skip is None:
            return hidden, outputs
        return hidden, outputs + self.ops.affine(joined, self._skip, self._no_bias)[:, None, ...]

    def outputs(self, inputs: Mapping[str, Array]) -> Array:
        """The network's outputs, of shape (n_folds, n_members, n_rows, n_outputs)."""
        return self.last_layers(inputs)[1]
