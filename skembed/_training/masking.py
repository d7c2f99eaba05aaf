"""What training hides at random: cells of the table, and entries of hidden layers."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .._model.groups import ColumnGroup


class Masker:
    """Swaps cells for their column's [UNK]."""

    def __init__(
        self, groups: Sequence[ColumnGroup], generator: torch.Generator, device: torch.device
    ) -> None:
        self._groups, self._generator, self._device = groups, generator, device

    def hide(
        self, inputs: Mapping[str, Tensor], n_rows: int, rate: float, *, by_rarity: bool = False
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The inputs with a share of cells hidden, and each group's mask of those cells."""
        hidden, masks = dict(inputs), []
        for group in self._groups:
            draws = _uniform((n_rows, len(group.positions)), self._generator).to(self._device)
            masks.append(draws < rate + (1 - rate) * (group.rarity(inputs) if by_rarity else 0))
            hidden |= group.hide(inputs, masks[-1])
        return hidden, masks

    def vary(
        self, inputs: Mapping[str, Tensor], n_rows: int, *, is_training: bool
    ) -> dict[str, Tensor]:
        varied = dict(inputs)
        for group in self._groups:
            varied |= group.vary(
                inputs, lambda: _uniform((n_rows, 1), self._generator).to(self._device), is_training
            )
        return varied


class PooledDropout:
    """Dropout whose masks are windows on one random sequence for each site.

    On a CPU, drawing a new mask costs more than the layer that it follows.
    """

    def __init__(self, seeds: Mapping[str, int]) -> None:
        self._generators = {site: torch.Generator().manual_seed(s) for site, s in seeds.items()}
        self._pools: dict[str, Tensor] = {}

    def __call__(self, x: Tensor, rate: float, site: str) -> Tensor:
        generator, size = self._generators[site], x.numel()
        if site not in self._pools or len(self._pools[site]) < 2 * size:
            self._pools[site] = (_uniform((2 * size,), generator) >= rate).to(x) / (1 - rate)
        pool = self._pools[site]
        start = int(torch.randint(len(pool) - size, (), generator=generator, device="cpu"))
        return x * pool[start : start + size].view(x.shape)


def _uniform(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")
