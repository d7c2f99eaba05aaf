"""A fitted network, run on the CPU in blocks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .network import build_network


class Inference:
    """Arrays in, arrays out. Calls change nothing, so threads can share one."""

    def __init__(self, architecture: dict[str, Any], weights: dict[str, np.ndarray]) -> None:
        self.network = network = build_network(architecture, weights=weights)
        self._blocks = {flag: network.rows_per_block(with_backbone=flag) for flag in (False, True)}
        self._outputs: dict[str, Callable[..., Tensor]] = {
            "columns": network.embedding.forward,
            "tokens": network.embedding.tokens,
            "row": network.row,
            "values": lambda *inputs: network(*inputs).mean(dim=0),
            "probabilities": lambda *inputs: network(*inputs).double().softmax(-1).mean(dim=0),
        }

    @staticmethod
    def tensors(inputs: Sequence[np.ndarray]) -> tuple[Tensor, ...]:
        return tuple(map(torch.from_numpy, inputs))

    def run(self, kind: str, inputs: Sequence[np.ndarray], output: np.ndarray) -> None:
        """Write one of the network's outputs into ``output``."""
        compute, target = self._outputs[kind], torch.from_numpy(output)
        size = self._blocks[kind not in ("columns", "tokens")]
        with torch.inference_mode():
            for start in range(0, len(output), size):
                rows = slice(start, start + size)
                target[rows] = compute(*self.tensors([array[rows] for array in inputs]))

    @torch.inference_mode()
    def category_vectors(self, tokens: np.ndarray) -> np.ndarray:
        return self.network.embedding._embed_tokens(torch.from_numpy(tokens)).numpy()

    @torch.inference_mode()
    def trace_numbers(
        self, inputs: Sequence[np.ndarray], i: int
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """The basis, if there is one, and the embedding of the ``i``-th numerical column."""
        embedder, tensors = self.network.embedding.numerical, self.tensors(inputs)
        basis = embedder._basis(tensors[0])
        return None if basis is None else basis[:, i].numpy(), embedder(*tensors)[:, i].numpy()

    @torch.inference_mode()
    def trace_times(self, features: np.ndarray, i: int) -> np.ndarray:
        """The embedding of the ``i``-th time column."""
        return np.asarray(self.network.embedding.temporal[i](torch.from_numpy(features)))
