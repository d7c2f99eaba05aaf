"""Muon for the hidden matrices, AdamW for all other weights, and their running average."""

from collections.abc import Mapping
from functools import reduce

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from .._head.layer import Weight
from .._utils.tuned import TUNED
from .schedule import Schedule

# Far under AdamW's epsilon. Between two flushes a moment falls by a factor of about 1,000.
_NEGLIGIBLE, _FLUSH_EVERY = 1e-12, 64


def _norms(matrices: Tensor) -> Tensor:
    """The Frobenius norm of each matrix of a stack, of shape (n_matrices, 1, 1)."""
    return torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-20)


class Orthogonaliser:
    """Brings the singular values of each of a stack of matrices near to 1, by the Newton-Schulz
    iteration of Muon (Jordan et al., 2024).

    The iteration comes to a product with one square matrix. Momentum changes slowly, so that
    factor is kept for a few steps, which then cost one product each.
    """

    def __init__(self, n_steps: int) -> None:
        self._n_steps, self._n_calls = n_steps, 0

    def __call__(self, matrices: Tensor) -> Tensor:
        if matrices.shape[1] > matrices.shape[2]:
            return self(matrices.mT).mT
        self._n_calls += 1
        if (self._n_calls - 1) % self._n_steps:
            x = self._factor @ matrices
            return x.mul_(self._size / _norms(x))
        x, factors = matrices / _norms(matrices), []
        for a, b, c in TUNED.newton_schulz:
            gram = x @ x.mT
            factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
            factors[-1].diagonal(dim1=1, dim2=2).add_(a)
            x = factors[-1] @ x
        self._factor: Tensor = reduce(torch.bmm, reversed(factors))
        self._size: Tensor = _norms(x)
        return x


class Optimiser:
    """Steps the ``current`` weights. Their running ``average`` is the result of training.

    It calls torch's AdamW as a function: the first use of a ``torch.optim`` class imports the
    compiler, which takes longer than a small fit.
    """

    def __init__(
        self,
        start: Mapping[str, Tensor],
        declared: Mapping[str, Weight],
        schedule: Schedule,
        horizon: float,
        dtype: torch.dtype,
        bounds: Mapping[str, tuple[Tensor, Tensor]] | None = None,
    ) -> None:
        """The average spans about ``horizon`` steps, and Muon multiplies matrices in ``dtype``.
        After each step, a weight is clamped to any lower and upper ``bounds`` that it has."""
        self._bounds = bounds or {}
        self.average = dict(start)
        self.current = {name: tensor.clone() for name, tensor in start.items()}
        self.n_steps, self._horizon, self._dtype = 0, horizon, dtype
        self._rate, self._decay = float(schedule.learning_rate), float(schedule.weight_decay)
        self._learned = {
            k: w.requires_grad_() for k, w in self.current.items() if declared[k].is_learned
        }
        # Muon's momentum for each matrix; AdamW's two moments and its step count for each other.
        self._momenta: dict[str, Tensor] = {}
        self._adam: dict[tuple[float, float], dict[str, tuple[Tensor, Tensor, Tensor]]] = {}
        for name, weight in self._learned.items():
            if declared[name].is_hidden_matrix:
                self._momenta[name] = torch.zeros_like(weight)
                continue
            is_decayed = not any(word in name for word in ("bias", "scale", "norm"))
            settings = self._rate * declared[name].lr_multiplier, self._decay * is_decayed
            state = weight.new_zeros(n := weight.numel()), weight.new_zeros(n), weight.new_zeros(())
            self._adam.setdefault(settings, {})[name] = state
        self._starts = {k: start[k].clone() for k in self._learned if declared[k].is_penalised}
        self._orthogonalisers = {
            name: Orthogonaliser(schedule.orthogonalise_every) for name in self._momenta
        }

    def state(self) -> list[Tensor]:
        """All tensors that the next steps depend on, always in the same order."""
        adam = [x for states in self._adam.values() for state in states.values() for x in state]
        by_name = self.current, self.average, self._starts, self._momenta
        return [x for tensors in by_name for x in tensors.values()] + adam

    def step(self, loss: Tensor, penalties: Tensor | None = None) -> None:
        """Take one step down the gradient of ``loss``, and update the running average.

        Any ``penalties``, of shape (n_folds,), weigh half the squared distance of each fold's
        penalised weights from their initial values.
        """
        found = torch.autograd.grad(loss, list(self._learned.values()), allow_unused=True)
        gradients = {k: g for k, g in zip(self._learned, found, strict=True) if g is not None}
        self.n_steps += 1
        with torch.no_grad():
            if penalties is not None:
                gradients |= self._penalised(gradients, penalties)
            self._step_muon(gradients)
            self._step_adamw(gradients)
            for name, (low, high) in self._bounds.items():
                self.current[name].clamp_(low, high)
            # Early on, the average forgets the first weights more quickly.
            share = max(1 / self._horizon, 9 / (self.n_steps + 8))
            for name, average in self.average.items():
                average.lerp_(self.current[name], share)
            if self.n_steps % _FLUSH_EVERY == 0:
                self._flush()

    def _penalised(self, gradients: Mapping[str, Tensor], penalties: Tensor) -> dict[str, Tensor]:
        """The gradients of the penalised weights, with those of their penalty.

        AdamW's decay would not do: it shrinks all vectors alike, after Adam has given a token of
        three rows nearly as long a step as one of thousands.
        """
        penalised = {}
        for name in self._starts.keys() & gradients.keys():
            # Such a weight is one fold's, or has the folds side by side.
            fold = name.partition("@")[2]
            own = penalties[int(fold), None] if fold else penalties
            moved = (self.current[name] - self._starts[name]).unflatten(-1, (len(own), -1))
            penalised[name] = moved.mul_(own[:, None]).flatten(-2).add_(gradients[name])
        return penalised

    def _flush(self) -> None:
        """Set negligible values to zero.

        Whatever gets no gradient, such as a dead unit, decays towards the subnormal numbers, with
        which Intel's processors compute up to a hundred times more slowly.
        """
        tensors = [*self._learned.values(), *self._momenta.values()]
        tensors += [self.average[name] for name in self._learned]
        for states in self._adam.values():
            for mean, square, _ in states.values():
                square.masked_fill_(square < _NEGLIGIBLE**2, 0)
                tensors.append(mean)
        for x in tensors:
            x.masked_fill_(x.abs() < _NEGLIGIBLE, 0)

    def _step_muon(self, gradients: Mapping[str, Tensor]) -> None:
        rate, beta = self._rate * TUNED.muon_lr_multiplier, TUNED.muon_momentum
        for name, momentum in self._momenta.items():
            weight, gradient = self._learned[name], gradients[name]
            nesterov = gradient.lerp(momentum.lerp_(gradient, 1 - beta), beta)
            size = rate * max(1, weight.shape[2] / weight.shape[1]) ** 0.5
            weight.mul_(1 - rate * self._decay * TUNED.muon_decay_multiplier)
            weight.sub_(self._orthogonalisers[name](nesterov.to(self._dtype)), alpha=size)

    def _step_adamw(self, gradients: Mapping[str, Tensor]) -> None:
        for (rate, decay), states in self._adam.items():
            # Flat, since torch 2.4 wants equal strides on a GPU, even along an axis of size 1.
            used = [
                (self._learned[name].view(-1), gradients[name].contiguous().view(-1), *state)
                for name, state in states.items()
                if name in gradients
            ]
            if used:
                weights, slopes, means, squares, counts = map(list, zip(*used, strict=True))
                adamw(
                    weights, slopes, means, squares, [], counts, fused=True, amsgrad=False,
                    beta1=0.9, beta2=0.999, lr=rate, weight_decay=decay, eps=1e-8, maximize=False,
                )  # fmt: skip
