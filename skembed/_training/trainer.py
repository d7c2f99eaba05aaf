"""A training step of all folds at once, and the batches that it is taken on."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from .._data.encoded import Encoded, Rows, padded
from .._head.backbones import SharedMLP
from .._head.forward import BoundNetwork
from .._head.layer import Weight
from .._head.network import Network
from .._model.spec import ModelSpec, PackedSpecs
from .._tasks.base import Objective, Supervised
from .._utils.ops import NUMPY
from .._utils.tuned import TUNED
from ..nn._ops import TorchOps, TorchRandomNumbers
from .kernels import TrainingOps, hidden_dtype
from .masking import MaskedCells, Masker, contrastive_loss
from .monotonic import weight_bounds
from .optimiser import Optimiser
from .schedule import Schedule

_PIECE_CELLS = 2**23
_MANY_BATCHES = 32

Pieces = list[Encoded[Tensor]]


def batch_slices(n_rows: int, batch_size: int) -> list[slice]:
    """Batches of about equal size, since a last one of a few rows would take a wild step.

    Many batches all get exactly ``batch_size`` rows, and the last overlaps the one before. torch
    keeps a compiled kernel for each size, so a stream of ever new sizes would fill the memory.
    """
    if (n_batches := math.ceil(n_rows / batch_size)) >= _MANY_BATCHES:
        starts = [*range(0, n_rows - batch_size, batch_size), n_rows - batch_size]
        return [slice(start, start + batch_size) for start in starts]
    size = math.ceil(n_rows / n_batches)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def _first_weights(network: Network, seed: int) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """One fold's initial weights by name, and a seed for each of its dropout sites."""
    draws, weights, seeds = TorchRandomNumbers(torch.Generator().manual_seed(seed)), {}, {}
    for name, item in network.declared().items():
        if isinstance(item, Weight):
            weights[name] = item.start(draws)
        else:
            seeds[name] = draws.seed()
    return weights, seeds


def _by_member(outputs: Tensor) -> Tensor:
    """Reshape outputs for a loss, which takes each fold's copy of a row as a row of its own: from
    (n_folds, n_members, n_rows, n_outputs) to (n_members, n_rows * n_folds, n_outputs)."""
    return outputs.permute(1, 2, 0, 3).flatten(1, 2)


class _SingleFold:
    """One fold's network by itself, as it runs on the rows that this fold holds out."""

    def __init__(self, spec: ModelSpec, n_outputs: int, device: torch.device) -> None:
        self.pack = PackedSpecs((spec,))
        self.network = self.pack.network(n_outputs)
        self._constants = _on_device(self.network.constants(), device)

    def bind(self, weights: Mapping[str, Tensor]) -> BoundNetwork[Tensor]:
        ops = TorchOps()
        return BoundNetwork(self.network, ops, self.network.pack(ops, [weights]) | self._constants)


def _on_device(arrays: Mapping[str, np.ndarray], device: torch.device) -> dict[str, Tensor]:
    return {
        name: torch.tensor(np.ascontiguousarray(x), device=device) for name, x in arrays.items()
    }


class Trainer:
    """Trains the networks of all folds on the same batches. A fold ignores the loss of the rows
    that it holds out, since those have a weight of zero for it."""

    def __init__(
        self,
        pack: PackedSpecs,
        objective: Objective,
        n_rows: int,
        pretrained: Sequence[Mapping[str, np.ndarray]],
        constants: Sequence[np.ndarray],
        schedule: Schedule,
    ) -> None:
        """Each fold starts from any weights that its entry of ``pretrained`` has, and otherwise
        with outputs near its entry of ``constants``."""
        self._pack, self._objective, self._schedule = pack, objective, schedule
        self._device = device = torch.device(schedule.device)
        self.packed = packed = pack.network(objective.n_outputs)
        starts = []
        for k, (network, constant) in enumerate(zip(packed.networks, constants, strict=True)):
            weights, seeds = _first_weights(network, schedule.seed + k)
            weights["output.weight"] = weights["output.weight"] * TUNED.output_init_scale
            weights["output.bias"] = constant
            given = {name: x for name, x in pretrained[k].items() if name in weights}
            if np.shape(given.get("output.bias", constant)) != constant.shape:
                del given["output.weight"], given["output.bias"]
            starts.append(weights | given)
        means = packed.ramp_means()
        self._ramp_means = {k: torch.tensor(m, device=device) for k, m in means.items()}
        start, bounds = _on_device(packed.pack(NUMPY, starts), device), self._bounds()
        for name, (low, high) in bounds.items():
            start[name] = start[name].clamp(low, high)
        start = self._recentred(start, 1)
        first = packed.networks[0]
        stored = first.stored()
        dtype = hidden_dtype(device) if isinstance(first.backbone, SharedMLP) else torch.float32
        declared = {name: stored[name.partition("@")[0]] for name in start}
        if isinstance(objective, MaskedCells) and pack.specs[0].categories.texts:
            # At the higher rate of such a fit, a text's own vector would drown its words.
            name, share = "embedding.categorical.weight", 1 / TUNED.lr_multiplier_without_target
            declared[name] = replace(declared[name], lr_multiplier=share)
        n_averaged = TUNED.averaged_epochs * n_rows / schedule.batch_size
        horizon = np.clip(n_averaged, *TUNED.averaged_steps)
        self.optimiser = Optimiser(start, declared, schedule, float(horizon), dtype, bounds)
        self._constants = _on_device(packed.constants(), device)
        self._ops = TrainingOps(seeds, dtype)
        self._generator = torch.Generator().manual_seed(schedule.seed)
        self._masker = Masker(pack, self._generator, device)
        self._single_folds = [_SingleFold(spec, objective.n_outputs, device) for spec in pack.specs]
        self._block_rows = first.block_rows()
        self._owners = torch.tensor(first.column_of, device=device)
        # For each lookup, the weight of the training rows that have met each of its rows, by fold.
        lookups = (own for group in pack.specs[0].active_groups for own in group.embedding_tables())
        zeros = partial(torch.zeros, dtype=torch.float32, device=device)
        self._tables = [
            (own, zeros(len(own.fallback), packed.n_folds))
            for own in lookups
            if own.weight in stored
        ]
        tables = {lookup.weight for lookup, _ in self._tables}
        pretrained_tables = ({k: own[k] for k in tables & own.keys()} for own in pretrained)
        self._pretrained = [_on_device(own, device) for own in pretrained_tables]

    def _bounds(self) -> dict[str, tuple[Tensor, Tensor]]:
        """The lower and upper bounds of the weights that monotonic constraints restrict."""
        if not (directions := self._pack.specs[0].monotonic):
            return {}
        assert isinstance(self._objective, Supervised)
        signs, packed = self._objective.output_signs, self.packed
        each = [weight_bounds(network, directions, signs) for network in packed.networks]
        sides = ([{k: x[i] for k, x in own.items()} for own in each] for i in (0, 1))
        low, high = (_on_device(packed.pack(NUMPY, side), self._device) for side in sides)
        return {name: (low[name], high[name]) for name in low}

    def _recentred(self, weights: Mapping[str, Tensor], sign: int) -> dict[str, Tensor]:
        """The weights with the biases that suit ramps from which their means are subtracted
        (``sign`` 1), or back again (``sign`` -1).

        The optimiser works on centred ramps. There a step of one bin's weight bends the curve. With
        plain ramps it would also lift the curve for nearly all rows.
        """
        biases = {
            bias: weights[bias] + sign * (means * weights[weight]).sum(dim=1)
            for (weight, bias), means in self._ramp_means.items()
        }
        return {**weights, **biases}

    def state(self) -> list[Tensor]:
        """All tensors that the next steps depend on, always in the same order."""
        return self.optimiser.state() + [seen_weight for _, seen_weight in self._tables]

    def to_device(self, rows: Rows) -> Encoded[Tensor]:
        """The rows as tensors on the training device, with lists of tags padded to one length."""
        return rows.map(lambda array: torch.as_tensor(padded(array), device=self._device))

    def _piece_rows(self, rows: Rows) -> int:
        """How many rows go to torch at once, so that their padded and masked copies stay small."""
        n_rows = 0 if rows.has_long_lists else _PIECE_CELLS // rows.width
        return max(n_rows, self._schedule.batch_size)

    def _prepare(
        self, rows: Encoded[Tensor], masker: Masker, *, is_training: bool
    ) -> Encoded[Tensor]:
        """The rows after their column groups' random changes, such as hiding a date. In a fit
        without a target, some cells are then masked and become the target."""
        if is_training or self._schedule.masks_validation_dates:
            rows = masker.augment(rows, is_training=is_training)
        objective = self._objective
        return objective.prepare(rows, masker) if isinstance(objective, MaskedCells) else rows

    def prepare_validation(self, held: Sequence[Rows]) -> list[Pieces]:
        """Each fold's validation rows as tensors, in pieces. Their random changes are drawn once,
        so that all epochs are judged alike."""
        maskers = (
            Masker(alone.pack, self._generator, self._device) for alone in self._single_folds
        )
        return [
            [
                self._prepare(self.to_device(piece), masker, is_training=False)
                for piece in rows.slices(self._piece_rows(rows))
            ]
            for rows, masker in zip(held, maskers, strict=False)
        ]

    def batches(self, chunk: Rows, *, is_repeat: bool) -> Iterator[Encoded[Tensor]]:
        """The batches of a chunk of rows, shuffled and with some cells masked. ``is_repeat`` says
        that an earlier epoch has trained on these rows."""
        if not chunk.n_rows:
            return
        batch_size = self._schedule.batch_size
        order = torch.randperm(chunk.n_rows, generator=self._generator, device="cpu").numpy()
        for some in np.array_split(order, math.ceil(chunk.n_rows / self._piece_rows(chunk))):
            piece = self.to_device(chunk.map(itemgetter(some)))
            if not is_repeat:
                self._note_seen(piece)
            piece = self._prepare(piece, self._masker, is_training=True)
            if rate := float(self._schedule.token_dropout):
                piece = self._masker.drop_tokens(piece, rate)
            yield from map(piece.map, map(itemgetter, batch_slices(piece.n_rows, batch_size)))

    def steps(self, chunks: Iterable[Rows], is_repeat: bool) -> Iterator[tuple[Tensor, int]]:
        """Train on the rows of these ``chunks``. After each step it yields the result of ``step``,
        and the number of rows in that batch."""
        for chunk in chunks:
            for batch in self.batches(chunk, is_repeat=is_repeat):
                yield self.step(batch), batch.n_rows

    def _note_seen(self, rows: Encoded[Tensor]) -> None:
        """Record which tokens each fold has trained on, for ``averaged``."""
        assert rows.weights is not None
        for lookup, seen_weight in self._tables:
            for tokens in rows.inputs[lookup.input].T:
                seen_weight.index_add_(0, tokens, rows.weights)

    def step(self, batch: Encoded[Tensor]) -> Tensor:
        """Take one step of the optimiser on a batch, for all folds.

        The batch's target has shape (n_rows, n_folds, ...), and its weights (n_rows, n_folds). The
        result holds two numbers: the summed loss, and how many terms that sum has.
        """
        assert batch.target is not None and batch.weights is not None
        current = self._recentred(self.optimiser.current, -1)
        network = BoundNetwork(self.packed, self._ops, current | self._constants)
        hidden, outputs = network.last_layers(batch.inputs)
        outputs = self._pack.add_level(self._ops, outputs, batch.inputs)
        losses = self._objective.member_loss(_by_member(outputs), batch.target.flatten(0, 1))
        total = losses @ batch.weights.flatten()
        loss = total / batch.n_rows
        if isinstance(self._objective, MaskedCells):
            contrast = contrastive_loss(network, hidden, batch.inputs, self._owners)
            self.optimiser.step(loss + contrast)
        else:
            self.optimiser.step(loss, self._penalties(losses.detach(), batch.weights))
        return torch.stack([total.detach(), batch.weights.count_nonzero()])

    def _penalties(self, losses: Tensor, weights: Tensor) -> Tensor:
        """The strength of each fold's L2 penalty on its tokens' vectors, of shape (n_folds,).

        It grows with that fold's own errors: where the target has little noise, a single row is
        enough to learn a category.
        """
        assert isinstance(self._objective, Supervised)
        means = (losses.view_as(weights) * weights).sum(dim=0) / weights.sum(dim=0).clamp(min=1e-20)
        penalties = torch.full_like(means, self._schedule.token_penalty)
        return penalties * self._objective.loss_per_nat(means)

    def averaged(self) -> list[dict[str, Tensor]]:
        """A copy of each fold's weights, averaged over the recent steps.

        A category that a fold has not trained on gets its vector in the source of a refit, or else
        that of its column's [UNK].
        """
        folds, average = [], self._recentred(self.optimiser.average, -1)
        for k in range(self.packed.n_folds):
            weights = {name: x.clone() for name, x in self.packed.unpack(average, k).items()}
            for lookup, seen_weight in self._tables if self.optimiser.n_steps else ():
                table = weights[lookup.weight]
                others = self._pretrained[k].get(lookup.weight, table[lookup.fallback])
                weights[lookup.weight] = torch.where(seen_weight[:, k, None] > 0, table, others)
            folds.append(weights)
        return folds

    def validation_loss(
        self, folds: Sequence[Mapping[str, Tensor]], held: Sequence[Pieces]
    ) -> float:
        """The mean loss over each fold's validation rows, under that fold's weights."""
        total = weight = torch.zeros((), dtype=torch.float32, device=self._device)
        for alone, weights, pieces in zip(self._single_folds, folds, held, strict=True):
            network = alone.bind(weights)
            for block in (some for piece in pieces for some in piece.slices(self._block_rows)):
                assert block.target is not None and block.weights is not None
                outputs = network.outputs(block.inputs)
                outputs = alone.pack.add_level(network.ops, outputs, block.inputs)
                losses = self._objective.ensemble_loss(outputs[0], block.target[:, 0])
                total, weight = total + losses @ block.weights[:, 0], weight + block.weights.sum()
        return float(total / weight)
