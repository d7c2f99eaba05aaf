"""A network in training: its steps, and the running average of its weights, which is the result."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .._data.encoded import Encoded
from .._forecast.level import add_level
from .._network.groups.base import ColumnGroup
from .._network.layers.base import Weight
from .._network.network import BoundNetwork, Network
from .._network.tasks.base import Objective
from ..nn._ops import TorchDraws, TorchOps
from .kernels import TrainingOps, hidden_dtype
from .masking import Masker
from .optimiser import Optimiser
from .reconstruction import MaskedCells
from .schedule import Schedule

_AVERAGED_EPOCHS = 6
_HEAD_START = 0.1
_PIECE_CELLS = 2**23


def _first_weights(network: Network, seed: int) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """The weights, and a seed for each dropout site."""
    draws, weights, seeds = TorchDraws(torch.Generator().manual_seed(seed)), {}, {}
    for name, item in network.declared().items():
        if isinstance(item, Weight):
            weights[name] = item.start(draws)
        else:
            seeds[name] = draws.seed()
    return weights, seeds


def _weighted(losses: Tensor, rows: Encoded[Tensor]) -> Tensor:
    return losses if rows.weights is None else losses * rows.weights


class Trainer:
    def __init__(
        self,
        network: Network,
        groups: Sequence[ColumnGroup],
        objective: Objective,
        schedule: Schedule,
        n_rows: int,
        pretrained: Mapping[str, np.ndarray],
        constant: np.ndarray,
    ) -> None:
        """The outputs start near ``constant``."""
        self._network, self._objective, self._schedule = network, objective, schedule
        self._device = device = torch.device(schedule.device)
        weights, seeds = _first_weights(network, schedule.seed)
        weights |= {"head.weight": weights["head.weight"] * _HEAD_START, "head.bias": constant}
        weights |= {name: pretrained[name] for name in weights if name in pretrained}
        self.average = {k: torch.tensor(v, device=device) for k, v in weights.items()}
        self._batch_rows = schedule.batch_size
        horizon = min(max(_AVERAGED_EPOCHS * n_rows / self._batch_rows, 20), 2000)
        self._optimiser = Optimiser(self.average, network.stored(), schedule, horizon)
        self._constants = {
            k: torch.tensor(v, device=device) for k, v in network.constants().items()
        }
        self._ops = TrainingOps(seeds, hidden_dtype(device))
        self._generator = torch.Generator().manual_seed(schedule.seed)
        self._masker = Masker(groups, self._generator, device)
        # For each lookup, which of its rows training has met.
        self._lookups = [
            (lookup, torch.full(lookup.fallback.shape, False, device=device))
            for group in groups
            for lookup in group.lookups()
        ]
        self._pretrained = {
            lookup.weight: self.average[lookup.weight].clone()
            for lookup, _ in self._lookups
            if lookup.weight in pretrained
        }
        self._block_rows = network.block_rows(with_backbone=True)

    def _zero(self) -> Tensor:
        return torch.zeros((), dtype=torch.float32, device=self._device)

    def _averaged(self) -> BoundNetwork[Tensor]:
        return BoundNetwork(self._network, TorchOps(), self.average | self._constants)

    def arrays(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: self.average[name].cpu().numpy().copy() for name in names}

    def to_device(self, rows: Encoded[np.ndarray]) -> Encoded[Tensor]:
        return rows.map(lambda array: torch.as_tensor(array, device=self._device))

    def prepare(self, rows: Encoded[Tensor], *, is_training: bool) -> Encoded[Tensor]:
        """The rows as the groups vary them, with the target that reconstruction makes."""
        if is_training or self._schedule.masks_validation_dates:
            inputs = self._masker.augment(rows.inputs, rows.n_rows, is_training=is_training)
            rows = Encoded(inputs, rows.target, rows.weights)
        objective = self._objective
        return objective.prepare(rows, self._masker) if isinstance(objective, MaskedCells) else rows

    def _batches(self, rows: Encoded[Tensor]) -> Iterator[Encoded[Tensor]]:
        for lookup, is_seen in self._lookups:
            is_seen[rows.inputs[lookup.input].flatten()] = True
        order = torch.randperm(rows.n_rows, generator=self._generator, device="cpu")
        # A piece at a time, so that the shuffled and masked copies stay small.
        n_pieces = math.ceil(rows.n_rows / max(_PIECE_CELLS // rows.width, self._batch_rows))
        for some in order.to(self._device).tensor_split(n_pieces):
            piece = rows.map(partial(torch.index_select, dim=0, index=some))
            piece = self.prepare(piece, is_training=True)
            if rate := float(self._schedule.token_dropout):
                piece = self._masker.drop_tokens(piece, rate)
            # Equal batches, since a last one of a few rows would take a wild step.
            n_batches = math.ceil(piece.n_rows / self._batch_rows)
            yield from piece.slices(math.ceil(piece.n_rows / n_batches))

    def run_epoch(self, chunks: Iterable[Encoded[np.ndarray]]) -> float:
        total, n_rows = self._zero(), 0
        for chunk in chunks:
            for batch in self._batches(self.to_device(chunk)):
                total, n_rows = total + self._step(batch) * batch.n_rows, n_rows + batch.n_rows
        self._reset_unseen_rows()
        return float(total) / n_rows

    def _step(self, batch: Encoded[Tensor]) -> Tensor:
        assert batch.target is not None
        network = BoundNetwork(self._network, self._ops, self._optimiser.current | self._constants)
        losses = self._objective.member_loss(
            add_level(network.outputs(batch.inputs), batch.inputs), batch.target
        )
        loss = _weighted(losses, batch).mean()
        self._optimiser.step(loss)
        return loss.detach()

    def _reset_unseen_rows(self) -> None:
        """Categories that training lacks get their pretrained vector, or their column's [UNK]."""
        for lookup, is_seen in self._lookups:
            weight = self.average[lookup.weight]
            others = self._pretrained.get(lookup.weight, weight[lookup.fallback])
            weight.copy_(torch.where(is_seen[:, None], weight, others))

    def evaluate(self, rows: Encoded[Tensor]) -> float:
        network, total = self._averaged(), self._zero()
        for block in rows.slices(self._block_rows):
            assert block.target is not None
            losses = self._objective.ensemble_loss(
                add_level(network.outputs(block.inputs), block.inputs), block.target
            )
            total += _weighted(losses, block).sum()
        return float(total / (rows.n_rows if rows.weights is None else rows.weights.sum()))

    def head_outputs(self, rows: Encoded[Tensor]) -> Tensor:
        network, size, n_outputs = self._averaged(), self._block_rows, self._network.n_outputs
        shape = self._network.n_member_outputs // n_outputs, rows.n_rows, n_outputs
        # Filled in place: small results kept between large blocks would fragment the heap.
        outputs = self._zero().new_empty(shape)
        for part, block in zip(outputs.split(size, dim=1), rows.slices(size), strict=True):
            part.copy_(network.outputs(block.inputs))
        return outputs
