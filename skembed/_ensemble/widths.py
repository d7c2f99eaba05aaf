"""A predictor's narrow network, at the widths that its parameters promise.

A predictor trains a network of half the width where the user has not set one. Its embeddings, and
a pipeline that is pretrained from it, must still have the full width. So each coordinate is given
twice, and the weights that read it are halved: the hidden layers compute what they did.
"""

from dataclasses import replace

import numpy as np

from .fold import Fold


def at_full_width(fold: Fold) -> Fold:
    """The fold as a pipeline would have it: at full width, and without the skip to the outputs."""
    if not fold.spec.halved and not fold.spec.has_skip:
        return fold
    spec = replace(fold.spec.resized(fold.spec.halved, 2), halved=(), has_skip=False)
    narrow, wide = fold.network, spec.network(fold.n_outputs)
    # For each input of the wide backbone, the narrow input that it copies.
    copies = [
        full // width
        for (n_columns, width), (_, full) in zip(narrow.shapes, wide.shapes, strict=True)
        for _ in range(n_columns * width)
    ]
    weights = {}
    for name, declared in wide.stored().items():
        weight = np.asarray(fold.weights[name])
        for axis, (size, full) in enumerate(zip(weight.shape, declared.shape, strict=True)):
            if size == full:
                continue
            is_input = (name, axis) in (
                ("backbone.layers.0.weight", 0),
                ("backbone.input_scale", 1),
            )
            counts = np.array(copies if is_input else [2] * size)
            if (declared.is_hidden_matrix and axis == 0) or name == "head.weight":
                weight = weight / np.expand_dims(counts, 1 - axis).astype(np.float32)
            weight = np.repeat(weight, counts, axis)
        weights[name] = weight
    return Fold.of(spec, wide, weights, fold.linear)
