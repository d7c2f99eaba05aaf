"""AdamW, and the running average of the weights that it moves."""

from collections.abc import Mapping

import torch
from torch import Tensor

from .._network.layers.base import Weight
from .schedule import Schedule


class Optimiser:
    """It calls the fused kernel itself: torch.optim costs a tenth of each step, and its first
    use imports the compiler, which takes longer than a small fit."""

    def __init__(
        self,
        start: dict[str, Tensor],
        stored: Mapping[str, Weight],
        schedule: Schedule,
        horizon: float,
    ) -> None:
        self.average = start
        self.current = {name: tensor.clone() for name, tensor in start.items()}
        self._horizon, self._n_steps = horizon, 0
        self._learned = [
            self.current[k].requires_grad_() for k, w in stored.items() if w.is_learned
        ]
        # By learning rate and decay, the positions in that list.
        self._groups: dict[tuple[float, float], list[int]] = {}
        for i, name in enumerate(name for name in stored if stored[name].is_learned):
            is_decayed = not any(word in name for word in ("bias", "scale", "norm"))
            rate = float(schedule.learning_rate) * stored[name].lr_multiplier
            decay = float(schedule.weight_decay) * is_decayed
            self._groups.setdefault((rate, decay), []).append(i)
        self._moments = [(torch.zeros_like(w), torch.zeros_like(w)) for w in self._learned]
        self._count = self._learned[0].new_zeros(())

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._learned, allow_unused=True)
        self._n_steps += 1
        with torch.no_grad():
            self._count += 1
            for (rate, decay), members in self._groups.items():
                used = [
                    (self._learned[i], gradient.contiguous(), *self._moments[i])
                    for i in members
                    if (gradient := gradients[i]) is not None
                ]
                if used:
                    weights, slopes, means, squares = map(list, zip(*used, strict=True))
                    torch._fused_adamw_(
                        weights, slopes, means, squares, [], [self._count] * len(used),
                        lr=rate, beta1=0.9, beta2=0.999, weight_decay=decay, eps=1e-8,
                        amsgrad=False, maximize=False,
                    )  # fmt: skip
            lr_multiplier = max(1 / self._horizon, 9 / (self._n_steps + 8))
            torch._foreach_lerp_(
                list(self.average.values()), list(self.current.values()), lr_multiplier
            )
