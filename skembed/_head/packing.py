"""Packs the networks of several folds into one, which runs them all on the same rows.

Five small matrix products take about five times as long as one, but one batched product of five
does not. So the folds' weights are joined into common arrays.

An input that differs between the folds, such as the bins of tree bins, has the fold's number at the
end of its name: ``bins@2``. So has a weight of a layer that each fold runs by itself.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .._utils.ops import Array, Ops
from .embedding import Branch, Embedding
from .layer import Item, Layer, Weights, prefixed
from .network import Network
from .numerical import Piecewise


def fold_suffix(k: int) -> str:
    """What ends the names of the inputs and weights that belong to fold ``k`` alone."""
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
    """The same branch in the network of every fold."""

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
    side by side on the last axis. The weights of the backbone and of the output layer are stacked
    on a new first axis, so each hidden layer is one batched matrix product.
    """

    networks: tuple[Network, ...]
    # The names of the branches whose inputs differ between the folds.
    own_branches: frozenset[str] = frozenset()

    @property
    def n_folds(self) -> int:
        return len(self.networks)

    @cached_property
    def branches(self) -> list[_PackedBranch]:
        """The branches of the embedding, and then those that only the backbone sees."""
        packed = []
        for section in ("embedding", "auxiliary"):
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
        """Join the weights of the ``folds`` into common arrays. Names that they lack are
        skipped."""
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
        """The inverse of ``pack``: views of the weights of fold ``k``."""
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
        """The arrays that follow from the architectures, such as bin edges, and are not trained."""
        constants: dict[str, np.ndarray] = {}
        scales = [
            own.column_scales[own.column_of]
            for own in self.networks
            if own.column_scales is not None
        ]
        if scales:
            constants["input_scales"] = np.stack(scales)[:, None]
        for branch in self.branches:
            for k, own in enumerate(branch.folds[:1] if branch.joint else branch.folds):
                suffix = "" if branch.joint else fold_suffix(k)
                arrays = prefixed(branch.prefix, own.layer.constants())
                constants |= {name + suffix: array for name, array in arrays.items()}
        return constants
