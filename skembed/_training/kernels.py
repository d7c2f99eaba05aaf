"""The arithmetic of a training step, where it differs from inference."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._head.backbones import MEMBERS_PER_ROW
from .._utils.ops import NUMPY
from .._utils.optional import working_device
from ..nn._ops import TorchOps


def hidden_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        # Older versions of torch have no public way to ask.
        features: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
        # oneDNN, which does the products, can be told to use fewer instructions than there are.
        allowed = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
        is_native = bool(
            features.get("avx512_bf16")
            and torch.backends.mkldnn.enabled
            and re.search("BF16|FP16|AMX|AVX10|ALL|DEFAULT", allowed)
        )
    return torch.bfloat16 if is_native else torch.float32


class _WaveProduct(torch.autograd.Function):
    """``Ops.wave_product`` without its bias. Autograd would write out the gradient of every wave
    at every row. This sums over the rows first, in two matrix products."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, rates: Tensor, for_cosines: Tensor, for_sines: Tensor
    ) -> Tensor:
        if x.is_cpu:
            # With Numba, these are several times as quick as torch's sines.
            cosines, sines = map(torch.from_numpy, NUMPY.waves(x.numpy(), rates.numpy()))
        else:
            cosines, sines = TorchOps().waves(x, rates)
        ctx.save_for_backward(x, cosines, sines, for_cosines, for_sines)
        # Transposed, since BLAS is quicker at a result of few rows than at one of few columns.
        product = (for_cosines.mT @ cosines.mT).baddbmm_(for_sines.mT, sines.mT)
        # The steps that follow go row by row, and are quickest if the memory does too.
        return product.permute(2, 0, 1).contiguous().transpose(0, 1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor, Tensor, Tensor]:
        x, cosines, sines, for_cosines, for_sines = ctx.saved_tensors
        both = torch.cat([gradients[0], x[..., None] * gradients[0]], dim=2)
        of_cosines, of_x_cosines = (cosines.mT @ both).chunk(2, dim=2)
        of_sines, of_x_sines = (sines.mT @ both).chunk(2, dim=2)
        of_rates = (for_sines * of_x_cosines - for_cosines * of_x_sines).sum(dim=2)
        return None, of_rates, of_cosines, of_sines


class TrainingOps(TorchOps):
    """Weights stay float32; hidden layers are computed in ``dtype``."""

    # A lookup's backward pass is slow.
    builds_ramps = True

    def __init__(self, seeds: Mapping[str, int], dtype: torch.dtype) -> None:
        super().__init__(is_training=True)
        self._dtype = dtype
        self._generators = {site: np.random.default_rng(seed) for site, seed in seeds.items()}
        self._pools: dict[str, Tensor] = {}
        # By the size of a batch: each row's members, one-hot.
        self._turns: dict[int, Tensor] = {}
        # By the number of bins.
        self._full_ramps: dict[int, Tensor] = {}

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
        """Give each row to at most MEMBERS_PER_ROW members. The rows are shuffled, and take
        turns."""
        n_rows, k = x.shape[1], scales.shape[1]
        n_copies = min(k, MEMBERS_PER_ROW)
        if n_rows not in self._turns:
            turns = torch.arange(n_rows + n_copies - 1, device=x.device).unfold(0, n_rows, 1) % k
            is_turn = turns[..., None] == torch.arange(k, device=x.device)
            self._turns[n_rows] = is_turn.to(self._dtype)
        return x.to(self._dtype)[:, None] * (self._turns[n_rows] @ scales.to(self._dtype)[:, None])

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        is_lowered = any(part.dtype == self._dtype for part in parts)
        parts = [part.to(self._dtype) for part in parts] if is_lowered else parts
        return super().concat(parts, axis)

    def ramp_product(self, matrices: Tensor, x: Tensor, bins: Tensor, fractions: Tensor) -> Tensor:
        n_bins = matrices.shape[1] - 3
        if n_bins not in self._full_ramps:
            # For each bin, the ramps below it and the bias; in a last row, the flag of a gap.
            table = x.new_ones((n_bins + 1, n_bins + 3), dtype=self._dtype).tril(-1)
            table[:-1, n_bins], table[-1], table[-1, n_bins + 1] = 1, 0, 1
            self._full_ramps[n_bins] = table
        x, missing = x.T, x.isnan().T
        rows = bins.T.masked_fill(missing, n_bins).flatten().long()
        features = self._full_ramps[n_bins].index_select(0, rows)
        cells = rows + torch.arange(0, features.numel(), n_bins + 3, device=x.device)
        along = fractions.T.masked_fill(missing, 0).flatten().to(self._dtype)
        features.view(-1).index_copy_(0, cells, along)
        features[:, -1] = x.masked_fill(missing, 0).flatten()
        return (features.view(*x.shape, -1) @ matrices.to(self._dtype)).transpose(0, 1)

    def wave_product(
        self, x: Tensor, rates: Tensor, for_cosines: Tensor, for_sines: Tensor, bias: Tensor
    ) -> Tensor:
        product: Tensor = _WaveProduct.apply(x, rates, for_cosines, for_sines)  # type: ignore[no-untyped-call]
        return product + bias

    def hidden_layer(
        self, weight: Tensor, bias: Tensor, dropout: float, site: str
    ) -> Callable[[Tensor], Tensor]:
        def layer(x: Tensor) -> Tensor:
            hidden = torch.baddbmm(bias.to(self._dtype), x.to(self._dtype), weight.to(self._dtype))
            if dropout:
                # Unseen by autograd, since relu passes no gradient to a zero anyway.
                hidden.data.mul_(self._kept(hidden, dropout, site))
            return hidden.relu_()

        return layer

    def affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if x.dtype == weight.dtype:
            return super().affine(x, weight, bias)
        return x @ weight.to(x.dtype) + bias


def resolve_device(name: str) -> str:
    """The torch device that the ``device`` parameter stands for on this machine."""
    device = working_device(name)
    if name not in ("auto", device):
        raise ValueError(f"device={name!r}, but torch finds no such GPU that works. Use 'cpu'.")
    return device
