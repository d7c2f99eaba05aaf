"""The arithmetic of a training step, where it differs from inference."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from .._network.layers.backbones import MEMBERS_A_ROW
from ..nn._ops import TorchOps


def hidden_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        # The second is false under ONEDNN_MAX_CPU_ISA=AVX2, and the first on emulating AVX-512.
        is_native = bool(
            getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
            and torch.backends.mkldnn.enabled
            and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
    return torch.bfloat16 if is_native else torch.float32


class TrainingOps(TorchOps):
    """Weights stay float32; hidden layers are computed in ``dtype``."""

    def __init__(self, seeds: Mapping[str, int], dtype: torch.dtype) -> None:
        super().__init__(is_training=True)
        self._dtype = dtype
        self._generators = {site: np.random.default_rng(seed) for site, seed in seeds.items()}
        self._pools: dict[str, Tensor] = {}
        # By the size of a batch: each row's members, one-hot.
        self._turns: dict[int, Tensor] = {}

    def _kept(self, x: Tensor, rate: float, site: str) -> Tensor:
        """A mask of ones and zeros: a window on one random sequence for each site.

        On a CPU, drawing a new mask costs more than the layer that it follows.
        """
        generator, size = self._generators[site], x.numel()
        if site not in self._pools or len(self._pools[site]) < 2 * size:
            draws = generator.random(2 * size, dtype=np.float32)
            self._pools[site] = torch.as_tensor(draws >= rate, dtype=x.dtype, device=x.device)
        pool = self._pools[site]
        start = int(generator.integers(len(pool) - size))
        return pool[start : start + size].view(x.shape)

    def dropout(self, x: Tensor, rate: float, site: str) -> Tensor:
        return x * (self._kept(x, rate, site) / (1 - rate)) if rate else x

    def for_members(self, x: Tensor, scales: Tensor) -> Tensor:
        """Shape (at most MEMBERS_A_ROW, n_rows, d). The rows, which are shuffled, take turns."""
        n_rows, k = len(x), len(scales)
        n_copies = min(k, MEMBERS_A_ROW)
        if n_rows not in self._turns:
            turns = torch.arange(n_rows + n_copies - 1, device=x.device).unfold(0, n_rows, 1) % k
            is_turn = turns[..., None] == torch.arange(k, device=x.device)
            self._turns[n_rows] = is_turn.to(self._dtype)
        return x.to(self._dtype) * (self._turns[n_rows] @ scales.to(self._dtype))

    def hidden_layer(
        self, weight: Tensor, bias: Tensor, dropout: float, site: str
    ) -> Callable[[Tensor], Tensor]:
        def layer(x: Tensor) -> Tensor:
            hidden = torch.addmm(bias.to(x.dtype), x.flatten(0, 1), weight.to(x.dtype))
            if dropout:
                # Unseen by autograd, since relu passes no gradient to a zero anyway.
                hidden.data.mul_(self._kept(hidden, dropout, site))
            return hidden.relu_().view(*x.shape[:2], -1)

        return layer

    def affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if x.dtype == weight.dtype:
            return super().affine(x, weight, bias)
        return x @ weight.to(x.dtype) + bias


def resolve_device(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device={name!r}, but torch finds no such GPU. Use 'cpu' or 'auto'.")
    return name
