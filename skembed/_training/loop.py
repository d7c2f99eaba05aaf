"""The one training loop: epochs, until the validation loss stops falling or the time is up."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor
from tqdm.auto import tqdm

from .._model.model import History, best_epoch
from .._utils.messages import warn_unconverged
from .._utils.tuned import TUNED
from .rows import FitRows
from .schedule import Schedule
from .trainer import Trainer

# However little time there is, so many steps are taken.
_MIN_STEPS = 50

# Each fold's weights.
FoldWeights = list[dict[str, Tensor]]


# Taking an item trains on some rows, and gives the result of ``Trainer.step`` and their number.
Steps = Iterator[tuple[Tensor, int]]


class _Timer:
    """Says when to stop training, so that the work that follows still ends by the deadline."""

    def __init__(self, deadline: float, n_held: int, n_folds: int) -> None:
        self._deadline, self._start, self._n_trained = deadline, time.monotonic(), 0
        # The held-out rows are predicted twice more, each by one fold. That takes about as long as
        # training one fold on them.
        self._n_reserved = n_held / n_folds
        self.is_late = self.is_up = False

    def note_step(self, n_steps: int, n_rows: int) -> None:
        self._n_trained += n_rows
        now = time.monotonic()
        reserve = (now - self._start) / self._n_trained * self._n_reserved
        self.is_late = now + reserve >= self._deadline
        self.is_up = self.is_late and n_steps >= _MIN_STEPS


def _run_epoch(trainer: Trainer, steps: Steps, timer: _Timer) -> float:
    """Take all steps of an epoch, or as many as there is time for, and return their mean loss."""
    sums: Tensor | int = 0
    for more, n_rows in steps:
        sums = sums + more
        timer.note_step(trainer.optimiser.n_steps, n_rows)
        if timer.is_up:
            break
    total, count = torch.as_tensor(sums).tolist()
    return total / count


def _keeps_rising(history: History, n_idle: int) -> bool:
    """Whether the validation loss has risen steadily to its highest in the ``n_idle`` epochs since
    the best. A network seldom recovers from that."""
    if n_idle < TUNED.fewest_idle_epochs:
        return False
    losses = [entry["validation_loss"] for entry in history[-n_idle:]]
    is_rising = all(a < b for a, b in pairwise(losses[-TUNED.rises_in_a_row - 1 :]))
    return is_rising and losses[-1] == max(losses)


def run_epochs(
    trainer: Trainer,
    epoch: Callable[[bool], Steps],
    rows: FitRows,
    schedule: Schedule,
    score: Callable[[FoldWeights], float] | None,
) -> tuple[FoldWeights, History]:
    """Train, and return the weights of the best epoch, or without validation rows of the last.

    ``epoch`` is told whether the rows have been trained on before.
    """
    held = trainer.prepare_validation(rows.validation)
    n_held = sum(some.n_rows for some in rows.held)
    timer = _Timer(schedule.deadline, n_held, trainer.packed.n_folds)
    history, best = History(), trainer.averaged()
    epochs = range(1, schedule.max_epochs + 1)
    with tqdm(epochs, desc="skembed", unit="epoch", disable=not schedule.verbose) as progress:
        for number in progress:
            losses = {"train_loss": _run_epoch(trainer, epoch(number > 1), timer)}
            weights = trainer.averaged()
            if held:
                losses["validation_loss"] = trainer.validation_loss(weights, held)
            if not all(map(math.isfinite, losses.values())):
                raise ValueError(
                    f"The loss became NaN or infinite in epoch {number}. Lower learning_rate "
                    f"(now {schedule.learning_rate}), or use a scaler if the numbers are large."
                )
            losses |= {"validation_score": score(weights)} if score and held else {}
            history.append({"epoch": number, **losses})
            progress.set_postfix(losses, refresh=False)
            n_idle = number - best_epoch(history) if held else 0
            best = best if n_idle else weights
            overfits = schedule.stops_on_rise and _keeps_rising(history, n_idle)
            if n_idle >= schedule.patience or overfits or timer.is_up:
                break
    if timer.is_late and (n_steps := trainer.optimiser.n_steps) <= _MIN_STEPS:
        warn_unconverged(
            f"time_limit left time for only {n_steps} training steps, which are always taken, so "
            "the fit may end late and learn little. Raise time_limit, or fit on fewer rows."
        )
    return best, history
