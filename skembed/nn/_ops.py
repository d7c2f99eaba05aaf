"""torch as a back end for the layers' arithmetic, and as the source of their first weights."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn

from .._utils.ops import NORM_EPSILON, Ops
from .._utils.rules import Shape

ACTIVATION_MODULES: dict[str, type[nn.Module]] = {
    "identity": nn.Identity,
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "softplus": nn.Softplus,
    "hardtanh": nn.Hardtanh,
    "tanhshrink": nn.Tanhshrink,
}
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: module().forward for name, module in ACTIVATION_MODULES.items()},
    "relu": torch.relu_,
}


class TorchRandomNumbers:
    """Draws first weights from a generator, or from torch's global one."""

    def __init__(self, generator: torch.Generator | None = None) -> None:
        self._generator = generator

    def _empty(self, shape: Shape, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device="cpu")

    def uniform(self, shape: Shape, bound: float) -> np.ndarray:
        return self._empty(shape).uniform_(-bound, bound, generator=self._generator).numpy()

    def normal(self, shape: Shape) -> np.ndarray:
        return self._empty(shape).normal_(generator=self._generator).numpy()

    def seed(self) -> int:
        return int(self._empty((), torch.int64).random_(2**31, generator=self._generator))


class TorchOps(Ops[Tensor]):
    xp = torch

    def __init__(
        self,
        is_training: bool = False,
        activations: Mapping[str, Callable[[Tensor], Tensor]] | None = None,
    ) -> None:
        self.is_training = is_training
        self._activations = activations or _ACTIVATIONS

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        return x.to(getattr(torch, np.dtype(dtype).name))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0] if len(parts) == 1 else torch.cat(list(parts), axis)

    def permute(self, x: Tensor, *axes: int) -> Tensor:
        return x.permute(axes)

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return x.reshape(shape)

    def contiguous(self, x: Tensor) -> Tensor:
        return x.contiguous()

    def take(self, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
        return x.index_select(axis, indices)

    def bag_sums(self, table: Tensor, tokens: Tensor) -> Tensor:
        if not (tokens.is_cpu and _is_eager()):
            return (table[tokens] * (tokens > 0)[..., None]).sum(dim=1)
        # Most places are padding, which is skipped where the shapes are free to vary.
        rows, places = tokens.nonzero(as_tuple=True)
        vectors = table.index_select(0, tokens[rows, places])
        return table.new_zeros((len(tokens), table.shape[1])).index_add(0, rows, vectors)

    def pair_lookup(self, first: Tensor, second: Tensor) -> Callable[[Tensor], Sequence[Tensor]]:
        # One lookup for both, since its backward pass costs more than all the rest.
        table = torch.cat([first, second], dim=2).flatten(0, 1)
        return lambda rows: table.index_select(0, rows).chunk(2, dim=1)

    def take_along_rows(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.gather(1, indices)

    def cumsum(self, x: Tensor, axis: int) -> Tensor:
        return x.cumsum(axis)

    def count_at_most(self, rising: Tensor, values: Tensor) -> Tensor:
        return torch.searchsorted(rising, values, right=True)

    def gaps(self, x: Tensor) -> Tensor | None:
        # A traced graph must serve any batch, and a GPU must not wait to be asked.
        may_look = x.is_cpu and _is_eager()
        # A sum finds out quickest whether there is any NaN.
        return None if may_look and not x.detach().sum().isnan() else x.isnan()

    def fill(self, x: Tensor, where: Tensor | None, value: float) -> Tensor:
        return x if where is None else x.masked_fill(where, value)

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        return x.clamp(low, high)

    def add_product(self, base: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.addcmul(base, a, b)

    def affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if weight.ndim == 2:
            if x.ndim == 2:
                return torch.addmm(bias, x, weight)
            return nn.functional.linear(x, weight.T, bias)
        return torch.baddbmm(bias, x if x.ndim == 3 else x.expand(weight.shape[0], -1, -1), weight)

    def activate(self, x: Tensor, name: str) -> Tensor:
        return self._activations[name](x)

    def rsqrt(self, x: Tensor) -> Tensor:
        return x.rsqrt()

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return nn.functional.layer_norm(x, weight.shape, weight, bias, NORM_EPSILON)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return nn.functional.scaled_dot_product_attention(queries, keys, values)

    @torch.no_grad()
    def track(self, statistic: Tensor, value: Tensor, momentum: float) -> None:
        statistic.lerp_(value, momentum)


def _is_eager() -> bool:
    return not (torch.jit.is_tracing() or torch.compiler.is_compiling())  # type: ignore[attr-defined, no-untyped-call]


@contextmanager
def isolated_torch_settings(n_threads: int) -> Iterator[None]:
    """Give torch ``n_threads`` threads, turn gradients on and autocast off, and make new tensors
    on the CPU."""
    before = torch.get_num_threads()
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in ("cpu", "cuda"):
            stack.enter_context(torch.autocast(device, enabled=False))
        # Only if need be, since this mode slows every call.
        if not torch.empty(0).is_cpu:
            stack.enter_context(torch.device("cpu"))
        if n_threads != before:
            stack.callback(torch.set_num_threads, before)
            torch.set_num_threads(n_threads)
        yield
