"""Fits the linear model, and scores its blends with a trained network."""

import time
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass
from functools import cache, cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, sparse
from torch import Tensor

from .._data.encoded import Encoded, concatenate
from .._ensemble.linear import Blend, LinearModel, number_features
from .._forecast.level import add_level
from .._network.groups.base import LinearInput
from .._network.tasks.base import Objective, Supervised, Task
from .._utils.ops import NUMPY, token_counts
from .._utils.parallel import serial_blas

# Of the sum of squared coefficients, beside the summed loss: tried in turn while they help.
_PENALTIES = (300, 100, 30, 10, 3, 1, 0.1)
_MAX_ITERATIONS = 30
BLENDS = [
    Blend(gain * share / 10, gain * (1 - share / 10))
    for gain in (1, 1.1, 0.9, 1.25, 0.75, 0.5, 0.25, 0)
    for share in range(10, -1, -1)
]
# From outputs of shape (n_members, n_rows, n_outputs), their rows' summed loss.
Loss = Callable[[Tensor], Tensor]


def summed_loss(objective: Objective, rows: Encoded[np.ndarray]) -> Loss:
    """Of outputs that do not ride on the level yet."""
    tensors = rows.map(torch.as_tensor)

    def loss(outputs: Tensor) -> Tensor:
        assert tensors.target is not None
        losses = objective.ensemble_loss(add_level(outputs, tensors.inputs), tensors.target)
        return (losses if tensors.weights is None else losses * tensors.weights).sum()

    return loss


@dataclass(frozen=True)
class _Design:
    """The matrix of a linear model: dense columns, then sparse ones."""

    dense: np.ndarray
    one_hot: sparse.csr_array

    def first_rows(self, n_rows: int) -> "_Design":
        return _Design(self.dense[:n_rows], self.one_hot[:n_rows])

    @cached_property
    def squares(self) -> np.ndarray:
        """Each column's sum of squares."""
        return np.r_[np.einsum("ij,ij->j", self.dense, self.dense), self.one_hot.sum(axis=0)]

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        n_dense = self.dense.shape[1]
        return (
            self.dense @ coefficients[:n_dense].astype(np.float32)
            + self.one_hot @ coefficients[n_dense:]
        )

    def transpose_times(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([self.dense.T @ values.astype(np.float32), self._transposed @ values])

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self.one_hot.T


def _minimise(
    loss: Loss, design: _Design, offset: np.ndarray, start: np.ndarray, penalty: float
) -> np.ndarray:
    """The coefficients, of which the first row is not penalised."""
    penalties = np.r_[0, np.full(len(start) - 1, penalty)][:, None]
    # In these units all coefficients curve about alike, so that few iterations are needed.
    units = (design.squares[:, None] + 2 * penalties) ** -0.5

    def value_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = flat.reshape(start.shape) * units
        outputs = torch.from_numpy((design.times(coefficients) + offset)[None]).requires_grad_()
        value = loss(outputs)
        slopes = design.transpose_times(torch.autograd.grad(value, outputs)[0][0].numpy())
        total = value.item() + (penalties * coefficients**2).sum()
        return total, ((slopes + 2 * penalties * coefficients) * units).ravel()

    options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-6}
    with serial_blas():
        found = optimize.minimize(
            value_and_gradient,
            (start / units).ravel(),
            jac=True,
            method="L-BFGS-B",
            options=options,
        )
    return found.x.reshape(start.shape) * units


def best_constant(loss: Loss, n_rows: int, n_outputs: int) -> np.ndarray:
    ones = _Design(np.ones((n_rows, 1)), sparse.csr_array((n_rows, 0)))
    return _minimise(loss, ones, np.zeros(1), np.zeros((1, n_outputs)), 0)[0].astype(np.float32)


class _Ridge:
    """Ridge fits on the leading rows of one design."""

    def __init__(
        self,
        inputs: Mapping[str, LinearInput],
        objective: Objective,
        constant: np.ndarray,
        rows: Encoded[np.ndarray],
    ) -> None:
        self._objective, self._constant, self._rows = objective, constant, rows
        self._inputs, self._means, self._scales = inputs, {}, {}
        dense, one_hot = {"": np.ones((rows.n_rows, 1))}, {}
        for name, (kind, _, n_tokens, soft_clip) in inputs.items():
            x = rows.inputs[name]
            if kind == "vector":
                dense[name] = x.reshape(rows.n_rows, -1)
                continue
            if kind != "numbers":
                one_hot[name] = token_counts(x, n_tokens, x >= (kind == "bag")).astype(np.float64)
                continue
            n_present = np.maximum((~np.isnan(x)).sum(axis=0), 1)
            means = (np.nansum(x, axis=0, dtype=np.float64) / n_present).astype(np.float32)
            features = number_features(NUMPY, x, means, soft_clip).astype(np.float64)
            spreads = features[:, : x.shape[1]].std(axis=0)
            # Flags stay as they are, like the tokens.
            scales = np.r_[np.where(spreads > 1e-6, spreads, 1), np.ones(x.shape[1])]
            dense[name] = features / scales
            self._means[name], self._scales[name] = means, scales[:, None]
        tokens = sparse.hstack(
            [sparse.csr_array((rows.n_rows, 0)), *one_hot.values()], format="csr"
        )
        design, blocks = (
            _Design(np.hstack(list(dense.values()), dtype=np.float32), tokens),
            dense | one_hot,
        )
        self._first_rows = cache(design.first_rows)
        self._names, self._stops = list(blocks), np.cumsum([b.shape[1] for b in blocks.values()])
        self.zeros = np.zeros((self._stops[-1], len(constant)))

    def solve(self, n_rows: int, penalty: float, start: np.ndarray) -> np.ndarray:
        loss = summed_loss(self._objective, next(self._rows.slices(n_rows)))
        return _minimise(loss, self._first_rows(n_rows), self._constant, start, penalty)

    def model(self, coefficients: np.ndarray) -> LinearModel:
        parts = dict(zip(self._names, np.split(coefficients, self._stops), strict=False))
        parts = {k: (v / self._scales.get(k, 1)).astype(np.float32) for k, v in parts.items()}
        slopes = {name: parts.pop(name) for name in self._means}
        soft_clips = {name: self._inputs[name].soft_clip for name in slopes}
        tokens, vectors, bags = (
            {name: parts[name] for name, given in self._inputs.items() if given.kind == kind}
            for kind in ("tokens", "vector", "bag")
        )
        return LinearModel(
            self._constant, parts[""][0], self._means, slopes, soft_clips, tokens, vectors, bags
        )


class LinearFit(NamedTuple):
    model: LinearModel
    # The model that was fitted without the held-out rows, and what it adds to the constant on them.
    held_model: LinearModel
    held_terms: np.ndarray


def fit_linear_model(
    inputs: Mapping[str, LinearInput],
    objective: Objective,
    constant: np.ndarray,
    training: Encoded[np.ndarray],
    held: Encoded[np.ndarray],
    deadline: float,
    *,
    refits: bool = False,
) -> LinearFit | None:
    """Choose the penalty by the ``held`` rows. With ``refits``, they then join the fit.

    It gives up, and returns None, once ``time.monotonic()`` has passed the ``deadline``.
    """
    if time.monotonic() > deadline:
        return None
    ridge = _Ridge(inputs, objective, constant, concatenate([training, held]))
    held_loss = summed_loss(objective, held)
    found, tried = ridge.zeros, []
    for penalty in _PENALTIES:
        found = ridge.solve(training.n_rows, penalty, found)
        if time.monotonic() > deadline:
            return None
        terms = ridge.model(found).terms(NUMPY, held.inputs) + np.zeros(
            (held.n_rows, 1), np.float32
        )
        tried.append(
            (float(held_loss(torch.as_tensor(constant + terms)[None])), penalty, found, terms)
        )
        if len(tried) > 2 and tried[-1][0] > tried[-3][0]:
            break
    _, penalty, found, terms = min(tried, key=itemgetter(0))
    held_model = ridge.model(found)
    if refits:
        found = ridge.solve(training.n_rows + held.n_rows, penalty, found)
    return LinearFit(ridge.model(found), held_model, terms)


def blend_losses(
    objective: Objective, linear: LinearFit, outputs: np.ndarray, held: Encoded[np.ndarray]
) -> np.ndarray:
    """The summed loss on the ``held`` rows of each of BLENDS, given a network's ``outputs``."""
    loss, constant = summed_loss(objective, held), linear.model.constant
    mixes = (blend.mix(NUMPY, outputs, linear.held_terms, constant) for blend in BLENDS)
    return np.array([float(loss(torch.as_tensor(mixed))) for mixed in mixes])


def likely_blend(task: Task, losses: np.ndarray, n_rows: int) -> Blend:
    """The mean of BLENDS by their likelihood, since on few rows the best one is mostly lucky."""
    assert isinstance(task, Supervised)
    least = losses.min()
    odds = np.exp((least - losses) / task.loss_per_nat(least / n_rows))
    return Blend(*np.average([astuple(blend) for blend in BLENDS], axis=0, weights=odds).tolist())
