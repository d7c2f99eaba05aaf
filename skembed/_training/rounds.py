"""Training on a cluster: in each round, every worker takes some steps from the same state, and
their states are then averaged (local SGD; Stich, 2019)."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._data.encoded import Rows
from .._utils.tuned import TUNED
from ..nn._ops import isolated_torch_settings
from .kernels import resolve_device
from .schedule import Schedule
from .trainer import Trainer

if TYPE_CHECKING:
    from .._data.cluster import ClusterRounds


class _Progress(NamedTuple):
    """The state of a trainer as arrays, which travel between the client and the workers."""

    state: list[np.ndarray]
    n_steps: int
    is_repeat: bool
    # Of the rows in one round: their number, then their summed loss and the number of its terms.
    n_rows: int = 0
    sums: np.ndarray = np.zeros(2)


def _progress(trainer: Trainer, is_repeat: bool) -> _Progress:
    state = [tensor.detach().cpu().numpy().copy() for tensor in trainer.state()]
    return _Progress(state, trainer.optimiser.n_steps, is_repeat)


def _restore(trainer: Trainer, progress: _Progress) -> None:
    trainer.optimiser.n_steps = progress.n_steps
    with torch.no_grad():
        for tensor, array in zip(trainer.state(), progress.state, strict=True):
            tensor.copy_(torch.tensor(array))


def _local_steps(
    build: Callable[[Schedule], Trainer],
    schedule: Schedule,
    start: _Progress,
    rows: Rows,
    seed: int,
    n_threads: int,
) -> _Progress:
    """One worker's part of a round."""
    with isolated_torch_settings(schedule.n_threads or n_threads):
        trainer = build(replace(schedule, seed=seed, device=resolve_device(schedule.wanted_device)))
        _restore(trainer, start)
        sums = torch.stack([sums for sums, _ in trainer.steps([rows], start.is_repeat)])
        end = _progress(trainer, start.is_repeat)
        return end._replace(n_rows=rows.n_rows, sums=sums.sum(dim=0).cpu().numpy())


def _mean(a: _Progress, b: _Progress) -> _Progress:
    """The mean of two workers' states, weighted by their rows."""
    share = b.n_rows / (a.n_rows + b.n_rows)
    state = [x + share * (y - x) for x, y in zip(a.state, b.state, strict=True)]
    n_steps = max(a.n_steps, b.n_steps)
    return _Progress(state, n_steps, a.is_repeat, a.n_rows + b.n_rows, a.sums + b.sums)


def cluster_epoch(
    rounds: "ClusterRounds",
    build: Callable[[Schedule], Trainer],
    trainer: Trainer,
    schedule: Schedule,
    n_rows: int,
    is_repeat: bool,
) -> Iterator[tuple[Tensor, int]]:
    """Train on all ``n_rows``, with trainers that ``build`` makes on the workers. After each round,
    ``trainer`` has their mean state, and the round's sums and number of rows are yielded."""
    steps = n_rows / rounds.n_workers / schedule.batch_size / TUNED.rounds_per_epoch
    round_rows = schedule.batch_size * int(np.clip(steps, *TUNED.steps_per_round))
    # The scorer holds the estimator, which the workers do not need.
    work = partial(_local_steps, build, replace(schedule, scorer=None))
    for mean in rounds.epoch(work, _mean, partial(_progress, trainer, is_repeat), round_rows):
        _restore(trainer, mean)
        yield torch.tensor(mean.sums), mean.n_rows
