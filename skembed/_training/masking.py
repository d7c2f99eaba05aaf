"""The cells of the table that training hides at random."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .._data.encoded import Encoded
from .._network.groups.base import ColumnGroup

# A row that loses this many times the usual share of its cells counts half.
_HALVING = 2.5


class Masker:
    """Swaps cells for their column's [UNK]."""

    def __init__(
        self, groups: Sequence[ColumnGroup], generator: torch.Generator, device: torch.device
    ) -> None:
        self._groups, self._generator, self._device = groups, generator, device

    def _uniform(self, *shape: int) -> Tensor:
        draws = torch.rand(shape, generator=self._generator, dtype=torch.float32, device="cpu")
        return draws.to(self._device)

    def mask(
        self, inputs: Mapping[str, Tensor], n_rows: int, rate: float, *, by_rarity: bool = False
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The inputs with a share of cells hidden, and each group's mask of those cells.

        Further cells that are hidden for their rarity are not in the masks.
        """
        hidden, masks = dict(inputs), []
        for group in self._groups:
            draws = self._uniform(n_rows, len(group.positions))
            masks.append(draws < rate)
            hidden |= group.mask(inputs, masks[-1])
            if by_rarity:
                hidden |= group.mask_rare(hidden, (draws - rate) / (1 - rate))
        return hidden, masks

    def drop_tokens(self, rows: Encoded[Tensor], rate: float) -> Encoded[Tensor]:
        """Rows that lose much count for little, or their large errors would drown the others'.

        Under Adam the [UNK] vectors, which only such rows reach, learn as fast as before.
        """
        inputs, masks = self.mask(rows.inputs, rows.n_rows, rate, by_rarity=True)
        trust = 1 / (1 + torch.cat(masks, dim=1).float().mean(dim=1) / (_HALVING * rate))
        trust /= trust.mean()
        return Encoded(inputs, rows.target, trust if rows.weights is None else trust * rows.weights)

    def augment(
        self, inputs: Mapping[str, Tensor], n_rows: int, *, is_training: bool
    ) -> dict[str, Tensor]:
        varied = dict(inputs)
        for group in self._groups:
            varied |= group.augment(inputs, lambda: self._uniform(n_rows, 1), is_training)
        return varied
