"""ONNX as a back end: ndonnx records the operations that it is given."""

import ndonnx
import numpy as np
import spox.opset.ai.onnx.v21 as opset

from .._utils.ops import Ops

_MAX_BYTES = 2e9


def check_size(n_bytes: int) -> None:
    if n_bytes > _MAX_BYTES:
        raise ValueError(
            "The estimator cannot be exported: its graph would pass ONNX's limit of 2 GB. Fit it "
            "with a lower n_folds, d_embedding or max_categories."
        )


class OnnxOps(Ops[ndonnx.Array]):
    xp = ndonnx

    def __init__(self) -> None:
        self._n_bytes = 0

    def constant(self, array: np.ndarray) -> ndonnx.Array:
        if array.dtype == object:
            # Labels are all of one kind. Those that ONNX has no type for, such as intervals, are
            # given as text.
            array = np.array(array.tolist())
            array = array.astype(str) if array.dtype == object else array
        self._n_bytes += array.nbytes
        check_size(self._n_bytes)
        return ndonnx.asarray(np.array(array))

    def matmul(self, a: ndonnx.Array, b: ndonnx.Array) -> ndonnx.Array:
        if not b.shape[-2]:
            return a @ b
        # ndonnx's own product guards against empty matrices, with a large graph that builds slowly.
        return ndonnx.asarray(opset.matmul(a.unwrap_spox(), b.unwrap_spox()))

    def bag_sums(self, table: ndonnx.Array, tokens: ndonnx.Array) -> ndonnx.Array:
        padded = ndonnx.concat([ndonnx.zeros_like(table[:1, :]), table[1:, :]], axis=0)
        vectors = ndonnx.asarray(opset.gather(padded.unwrap_spox(), tokens.unwrap_spox()))
        return ndonnx.sum(vectors, axis=1)

    def rsqrt(self, x: ndonnx.Array) -> ndonnx.Array:
        # ONNX Runtime's optimiser breaks some graphs that hold a * (1 / b).
        return x**-0.5

    def activate(self, x: ndonnx.Array, name: str) -> ndonnx.Array:
        return ndonnx.maximum(x, 0) if name == "relu" else super().activate(x, name)
