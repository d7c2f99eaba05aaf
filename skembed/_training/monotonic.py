"""The signs of the weights that keep a network's outputs monotonic in some columns.

Each coordinate of such a column's embedding, and each hidden unit, has a sign: 1 if it rises when
a constrained column moves the way that should raise the outputs, -1 if it falls, and 0 if it
ignores those columns. A weight that leaves a signed unit must have the product of the signs at
its two ends. Weights that leave an unsigned unit are free, so all columns still interact. A ReLU
of sign 1 adds a convex shape, and one of sign -1 a concave shape.
"""

from collections.abc import Sequence

import numpy as np

from .._head.backbones import SharedMLP
from .._head.network import Network
from .._head.numerical import NumericalLayer

# The signs of the hidden units, repeated over the layer.
_UNIT_SIGNS = [1, -1, 0, 1, -1, 1, -1, 0]


def sign_bounds(signs: np.ndarray, is_constrained: np.ndarray | bool = True) -> np.ndarray:
    """The lower and upper bounds, on a new first axis, of weights that must have these ``signs``
    or be zero."""
    low, high = np.where(signs < 0, -np.inf, 0), np.where(signs > 0, np.inf, 0)
    bounds = np.where(is_constrained, low, -np.inf), np.where(is_constrained, high, np.inf)
    return np.array(bounds, np.float32)


def _matrix_bounds(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return sign_bounds(np.outer(inputs, outputs), inputs[:, None] != 0)


def weight_bounds(
    network: Network, directions: Sequence[int], output_signs: np.ndarray
) -> dict[str, np.ndarray]:
    """By the name of each constrained weight, its lower and upper bounds, on a new first axis.

    ``directions`` has 1, 0 or -1 for each column of the table.
    """
    stored, bounds, parts = network.stored(), {}, []
    for branch in network.embedding.branches:
        own = np.take(directions, branch.positions)[:, None]
        # The first coordinate rises with the number, as one that has no weights does.
        rises = np.resize([1, -1], branch.shape[1]) * abs(own)
        parts.append((own * rises).ravel())
        layer = branch.layer.core
        for weight in layer.slope_weights or () if isinstance(layer, NumericalLayer) else ():
            shape = stored[name := f"embedding.{branch.name}.{weight}"].shape
            # Ramps have a further axis in the middle, for the bins.
            signs = rises[:, None].repeat(shape[1], 1) if len(shape) == 3 else rises.reshape(shape)
            bounds[name] = sign_bounds(signs, signs != 0)
    signs = np.concatenate(parts)
    signs = np.pad(signs, (0, len(network.column_of) - len(signs)))
    if network.has_skip:
        bounds["output.skip"] = _matrix_bounds(signs, output_signs)
    if isinstance(backbone := network.backbone, SharedMLP):
        scales = np.tile(abs(signs), (backbone.n_members, 1))
        bounds["backbone.input_scale"] = sign_bounds(scales, scales != 0)
        for i in range(backbone.n_layers):
            units = np.resize(_UNIT_SIGNS, backbone.d_hidden)
            bounds[f"backbone.layers.{i}.weight"], signs = _matrix_bounds(signs, units), units
    return bounds | {"output.weight": _matrix_bounds(signs, output_signs).swapaxes(1, 2)}
