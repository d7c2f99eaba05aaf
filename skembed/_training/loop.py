"""The one training loop."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from .network import Network
from .objectives import Objective
from .rows import Masker, TokenTable, TrainingRows

# A category seen this many times is swapped for [UNK] half of the time.
_RARE_COUNT = 2
_AVERAGED_EPOCHS = 3


@dataclass(frozen=True)
class Schedule:
    """The estimator's training parameters, with every "auto" resolved."""

    n_rows: int
    max_epochs: int
    patience: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    token_dropout: float
    device: str
    seed: int
    verbose: bool
    is_pretrained: bool


def _resolve_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device={name!r}, but torch finds no such GPU. Use 'cpu' or 'auto'.")
    return device


def _parameter_groups(network: Network, schedule: Schedule) -> list[dict[str, Any]]:
    paces = {"embedding.numerical.weight": network.embedding.numerical._weight_pace}
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        rate = schedule.learning_rate * paces.get(name, 1)
        is_decayed = not any(word in name for word in ("bias", "scale", "norm"))
        groups.setdefault((rate, schedule.weight_decay * is_decayed), []).append(parameter)
    return [{"params": p, "lr": rate, "weight_decay": decay} for (rate, decay), p in groups.items()]


class _Trainer:
    """A network being trained, and the running average of its weights, which is the result."""

    def __init__(
        self, network: Network, objective: Objective, tokens: TokenTable, schedule: Schedule
    ) -> None:
        self.objective, self.schedule = objective, schedule
        self.device = _resolve_device(schedule.device)
        self.average = network.to(self.device)
        self.network = copy.deepcopy(self.average).train()
        self._pairs = list(
            zip(self.average.state_dict().values(), self.network.state_dict().values(), strict=True)
        )
        self.optimizer = torch.optim.AdamW(_parameter_groups(self.network, schedule), fused=True)
        self.generator = torch.Generator().manual_seed(schedule.seed)
        self.masker = Masker(tokens, self.generator, self.device)
        # The rarer a category, the more it is swapped: [UNK] is to stand for rare ones.
        rarity = _RARE_COUNT / (_RARE_COUNT + torch.tensor(tokens.counts, device=self.device))
        self.token_rates = schedule.token_dropout + (1 - schedule.token_dropout) * rarity
        self.is_trained = torch.full(
            tokens.unknown.shape, schedule.is_pretrained, device=self.device
        )
        self.n_steps = 0
        self.horizon = min(max(_AVERAGED_EPOCHS * schedule.n_rows / schedule.batch_size, 20), 2000)

    def to_device(self, rows: TrainingRows) -> TrainingRows:
        return rows.map(lambda array: torch.as_tensor(array, device=self.device))

    def _batches(self, rows: TrainingRows) -> Iterator[TrainingRows]:
        self.is_trained[rows.inputs[1].flatten()] = True
        order = torch.randperm(rows.n_rows, generator=self.generator).to(self.device)
        rows = self.objective.prepare(rows.map(lambda t: t.index_select(0, order)), self.masker)
        if self.schedule.token_dropout:
            inputs, _ = self.masker.hide(rows.inputs, self.schedule.token_dropout, self.token_rates)
            rows = rows._replace(inputs=inputs)
        # Equal batches, since a last one of a few rows would take a wild step.
        n_batches = math.ceil(rows.n_rows / self.schedule.batch_size)
        return _slices(rows, math.ceil(rows.n_rows / n_batches))

    def run_epoch(self, chunks: Iterable[TrainingRows]) -> float:
        total, n_rows = torch.zeros((), device=self.device), 0
        for chunk in chunks:
            for batch in self._batches(self.to_device(chunk)):
                losses = self.objective.member_loss(self.network(*batch.inputs), batch.target)
                loss = _weighted(losses, batch).mean()
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()
                self._update_average()
                total, n_rows = total + loss.detach() * batch.n_rows, n_rows + batch.n_rows
        return float(total) / n_rows

    def _update_average(self) -> None:
        self.n_steps += 1
        pace = max(1 / self.horizon, 9 / (self.n_steps + 8))
        for average, current in self._pairs:
            average.lerp_(current, pace)

    @torch.no_grad()
    def forget_untrained_tokens(self) -> None:
        """Categories that occur only in validation rows get their column's [UNK] vector."""
        if (categorical := self.average.embedding.categorical) is not None:
            fallback = categorical.weight[self.masker.unknown]
            categorical.weight[~self.is_trained] = fallback[~self.is_trained]

    @torch.no_grad()
    def evaluate(self, rows: TrainingRows) -> float:
        total = sum(
            _weighted(self.objective.ensemble_loss(self.average(*b.inputs), b.target), b).sum()
            for b in _slices(rows, self.average.rows_per_block())
        )
        return float(total / (rows.n_rows if rows.weights is None else rows.weights.sum()))


def _slices(rows: TrainingRows, size: int) -> Iterator[TrainingRows]:
    return (rows.map(itemgetter(slice(i, i + size))) for i in range(0, rows.n_rows, size))


def _weighted(losses: Tensor, rows: TrainingRows) -> Tensor:
    return losses if rows.weights is None else losses * rows.weights


@torch.no_grad()
def _calibrate_rows(network: Network, rows: TrainingRows) -> None:
    """Centre ``output="row"``, and give it the spread of the network's own outputs.

    At that scale a linear model's default penalty is mild enough to match the network, and strong
    enough for its solver to converge.
    """
    blocks = _slices(rows, network.rows_per_block())
    hidden = torch.cat([network.hidden(*block.inputs).mean(dim=0) for block in blocks])
    network.row_centre.copy_(hidden.double().mean(dim=0))
    centred = hidden - network.row_centre
    spread, wanted = (
        float(layer.double().square().mean(dim=0).sum().sqrt())
        for layer in (centred, centred @ network.head.weight.T)
    )
    # Faint outputs do not shrink it below a spread of 1, and rounding noise is never blown up.
    network.row_scale.fill_(min(spread / wanted, max(spread, 1)) if wanted > 0 else 1)


# The caller may have turned gradients off.
@torch.inference_mode(False)
@torch.enable_grad()
def train(
    network: Network,
    objective: Objective,
    epoch: Callable[[], Iterable[TrainingRows]],
    validation: TrainingRows | None,
    sample: TrainingRows,
    tokens: TokenTable,
    schedule: Schedule,
) -> list[dict[str, Any]]:
    """Train ``network`` in place, leave it with its best weights, and return the history.

    ``epoch()`` yields all training rows in chunks, and ``sample`` holds a few of them.
    """
    trainer = _Trainer(network, objective, tokens, schedule)
    if validation is not None:
        validation = objective.prepare(trainer.to_device(validation), trainer.masker)
    history: list[dict[str, Any]] = []
    best_loss, best_epoch, best_weights = math.inf, 0, None
    epochs = range(1, schedule.max_epochs + 1)
    with tqdm(epochs, desc="skembed", unit="epoch", disable=not schedule.verbose) as progress:
        for number in progress:
            losses = {"train_loss": trainer.run_epoch(epoch())}
            trainer.forget_untrained_tokens()
            if validation is not None:
                losses["validation_loss"] = trainer.evaluate(validation)
            if not all(map(math.isfinite, losses.values())):
                raise ValueError(
                    f"The loss became NaN or infinite in epoch {number}. Lower learning_rate "
                    f"(now {schedule.learning_rate}), or use a scaler if the numbers are large."
                )
            history.append({"epoch": number, **losses})
            progress.set_postfix(losses, refresh=False)
            if validation is None:
                continue
            if losses["validation_loss"] < best_loss:
                best_loss, best_epoch = losses["validation_loss"], number
                best_weights = copy.deepcopy(network.state_dict())
            elif number - best_epoch >= schedule.patience:
                break
    if best_weights is not None:
        network.load_state_dict(best_weights)
    if history or not schedule.is_pretrained:
        _calibrate_rows(network, trainer.to_device(sample))
    return history
