"""Masks cells at random in training: as dropout, and as the objective of a fit without a target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .._columns.base import ColumnGroup
from .._data.encoded import Encoded
from .._head.forward import BoundNetwork
from .._head.packing import own_entries
from .._model.spec import PackedEncoding, PackedSpecs
from .._tasks.base import Objective
from .._tasks.classification import log_likelihood

# A row that loses this many times the usual share of its cells counts half.
_HALVING = 2.5

_MASKED_SHARE = 0.25
# Starts the names of the inputs as they were before any cell was masked.
_WHOLE = "whole "
# The input that marks the cells which the contrastive term changes.
_IS_CHANGED = "changed cells"
# The contrastive term: the share of cells that are changed, its temperature, and its weight. More
# of it suits search better, and clustering worse.
_CHANGED_SHARE, _TEMPERATURE, _CONTRASTIVE_WEIGHT = 0.25, 0.1, 0.15


class Masker:
    """Swaps cells for their column's [UNK]. All folds of a pack see the same cells masked."""

    def __init__(self, pack: PackedSpecs, generator: torch.Generator, device: torch.device) -> None:
        self._groups: list[PackedEncoding[ColumnGroup]] = pack.groups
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
        """The inputs with a share ``rate`` of the cells masked, and that mask, as (n_rows,
        n_columns).

        With ``by_rarity``, rare categories and tags are also swapped for [UNK] at random. Those
        cells are not in the mask that is returned.
        """
        masked, draws = dict(inputs), self.draw_cells(n_rows)
        for packed in self._groups:
            group, own = packed.encoding, own_entries(inputs, packed.suffix)
            own_draws = draws[:, list(group.positions)]
            changed = group.mask(own, own_draws < rate)
            if by_rarity:
                changed |= group.mask_rare(own | changed, (own_draws - rate) / (1 - rate))
            masked |= packed.named(changed)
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
        for packed in self._groups:
            own = own_entries(rows.inputs, packed.suffix)
            inputs |= packed.named(packed.encoding.augment(own, uniform, is_training))
        return replace(rows, inputs=inputs)


class MaskedCells(Objective):
    """Predict masked cells from the rest of their row: values first, then classes."""

    def __init__(self, groups: Sequence[ColumnGroup], sample: Encoded[Tensor]) -> None:
        groups = [group for group in groups if group.cells()]
        self._cells = [cells for group in groups if (cells := group.cells())]
        # For each cell, the position of its column in the table.
        self._positions = [
            np.array(g.positions)[c.columns] for g, c in zip(groups, self._cells, strict=True)
        ]
        self._order = sorted(range(len(groups)), key=lambda i: self._cells[i].n_classes > 0)
        self._n_classes = max((cells.n_classes for cells in self._cells), default=0)
        # A column counts as one cell, however many values it has.
        shares = [1 / np.bincount(c.columns)[c.columns] for c in self._cells if not c.n_classes]
        # NumPy arrays, since this object travels to a cluster's workers.
        self._shares: np.ndarray | Tensor = np.concatenate([np.empty(0), *shares])
        self._n_categories = sum(len(cells.columns) for cells in self._cells if cells.n_classes)
        self._n_masked = _MASKED_SHARE * sum(len(group.positions) for group in groups)
        self._moments = {
            i: _mean_and_scale(cells.of(sample.inputs))
            for i, cells in enumerate(self._cells)
            if cells.needs_scaling
        }

    @property
    def n_outputs(self) -> int:
        return max(len(self._shares) + self._n_categories * self._n_classes, 1)

    def prepare(self, rows: Encoded[Tensor], masker: Masker) -> Encoded[Tensor]:
        """The rows with some cells masked, and those cells as the target; NaN for the others."""
        inputs, is_masked = masker.mask(rows.inputs, rows.n_rows, _MASKED_SHARE)
        targets = [is_masked[:, :0].float()]
        for i in self._order:
            values = self._cells[i].of(rows.inputs)
            if i in self._moments:
                mean, scale = map(values.new_tensor, self._moments[i])
                values = ((values - mean) / scale).clamp(-10, 10)
            targets.append(values.masked_fill(~is_masked[:, self._positions[i]], math.nan))
        inputs |= {_WHOLE + name: x for name, x in rows.inputs.items()}
        inputs[_IS_CHANGED] = masker.draw_cells(rows.n_rows) < _CHANGED_SHARE
        assert rows.weights is not None
        target = torch.cat(targets, dim=1)[:, None].expand(-1, rows.weights.shape[1], -1)
        return Encoded(inputs, target, rows.weights)

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        asked, cells, n = ~target.isnan(), target.nan_to_num(), len(self._shares)
        self._shares = torch.as_tensor(self._shares).to(cells)  # Only the first call copies.
        errors = (outputs[..., :n] - cells[:, :n]).square() * self._shares
        losses = (errors * asked[:, :n]).sum(dim=-1)
        if self._n_categories:
            logits = outputs[..., n:].unflatten(-1, (-1, self._n_classes))
            losses -= (log_likelihood(logits, cells[:, n:].long()) * asked[:, n:]).sum(dim=-1)
        return losses.mean(dim=0) / self._n_masked


def contrastive_loss(
    network: BoundNetwork[Tensor], hidden: Tensor, inputs: Mapping[str, Tensor], column_of: Tensor
) -> Tensor:
    """The loss of picking each row out of its batch, given a copy in which some cells are another
    row's (SCARF; Bahri et al., 2022).

    ``hidden`` is the last hidden layer of ``inputs``, which ``MaskedCells.prepare`` gave.
    ``column_of`` has, for each of the backbone's inputs, the position of its column.
    """
    whole = {k.removeprefix(_WHOLE): x for k, x in inputs.items() if k.startswith(_WHOLE)}
    embedded = network.embed(whole)
    is_changed = inputs[_IS_CHANGED][:, column_of]
    changed = network.backbone(embedded.roll(1, 1).where(is_changed, embedded))
    # Both have shape (n_folds, n_rows, d_hidden).
    first, second = (x.float().mean(dim=1) for x in (hidden, changed))
    first, second = (functional.normalize(x - x.mean(1, True), dim=2) for x in (first, second))
    matches = (first @ second.mT / _TEMPERATURE).log_softmax(dim=2).diagonal(dim1=1, dim2=2)
    return -_CONTRASTIVE_WEIGHT * matches.mean(dim=1).sum()


def _mean_and_scale(values: Tensor) -> tuple[np.ndarray, np.ndarray]:
    mean = values.double().nanmean(dim=0).nan_to_num()
    scale = (values - mean).square().nanmean(dim=0).sqrt()
    return mean.numpy(force=True), torch.where(scale > 0, scale, 1).numpy(force=True)
