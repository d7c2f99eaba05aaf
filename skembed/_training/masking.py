"""Masks cells of the table at random, in training."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from .._data.encoded import Encoded
from .._model.pack import Pack, Scoped
from .._network.groups import ColumnGroup
from .._network.packing import own_entries

# A row that loses this many times the usual share of its cells counts half.
_HALVING = 2.5


class Masker:
    """Swaps cells for their column's [UNK]. All folds of a pack see the same cells masked."""

    def __init__(self, pack: Pack, generator: torch.Generator, device: torch.device) -> None:
        self._groups: list[Scoped[ColumnGroup]] = pack.groups
        self._n_columns = len(pack.specs[0].schema)
        self._generator, self._device = generator, device

    def _uniform(self, *shape: int) -> Tensor:
        draws = torch.rand(shape, generator=self._generator, dtype=torch.float32, device="cpu")
        return draws.to(self._device)

    def draw_cells(self, n_rows: int) -> Tensor:
        """A uniform number for each cell, as (n_rows, n_columns)."""
        return self._uniform(n_rows, self._n_columns)

    def mask(
        self, inputs: Mapping[str, Tensor], n_rows: int, rate: float, *, by_rarity: bool = False
    ) -> tuple[dict[str, Tensor], Tensor]:
        """The inputs with a share of the cells masked, and that mask, as (n_rows, n_columns).

        With ``by_rarity``, further cells are masked for being rare. Those are not in the mask.
        """
        masked, draws = dict(inputs), self.draw_cells(n_rows)
        for scoped in self._groups:
            group, own = scoped.origin, own_entries(inputs, scoped.suffix)
            own_draws = draws[:, list(group.positions)]
            changed = group.mask(own, own_draws < rate)
            if by_rarity:
                changed |= group.mask_rare(own | changed, (own_draws - rate) / (1 - rate))
            masked |= scoped.named(changed)
        return masked, draws < rate

    def drop_tokens(self, rows: Encoded[Tensor], rate: float) -> Encoded[Tensor]:
        """Apply ``token_dropout``, and lower the weight of rows that lose much of themselves.

        Their large errors would drown the others'. Under Adam the [UNK] vectors, which only such
        rows reach, learn as fast as before.
        """
        assert rows.weights is not None
        inputs, is_masked = self.mask(rows.inputs, rows.n_rows, rate, by_rarity=True)
        factors = 1 / (1 + is_masked.float().mean(dim=1, keepdim=True) / (_HALVING * rate))
        return Encoded(inputs, rows.target, rows.weights * factors / factors.mean())

    def augment(self, rows: Encoded[Tensor], *, is_training: bool) -> Encoded[Tensor]:
        """The rows with the random changes that their column groups ask for."""
        inputs, uniform = dict(rows.inputs), partial(self._uniform, rows.n_rows, 1)
        for scoped in self._groups:
            own = own_entries(rows.inputs, scoped.suffix)
            inputs |= scoped.named(scoped.origin.augment(own, uniform, is_training))
        return replace(rows, inputs=inputs)
