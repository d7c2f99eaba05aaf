"""Fits the linear model, and scores its blends with a trained network."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, replace
from operator import itemgetter

import numpy as np
import torch
from scipy import optimize, sparse
from torch import Tensor

from .._columns.base import LinearInput
from .._data.encoded import Encoded
from .._forecast.level import add_level
from .._model.linear import Blend, LinearModel, number_features
from .._tasks.base import Objective, Supervised, Task
from .._training.monotonic import sign_bounds
from .._training.schedule import WarmStart
from .._utils.ops import NUMPY, token_counts
from .._utils.parallel import serial_blas
from .._utils.ridge import Design

# Of the sum of squared coefficients, beside the summed loss: tried in turn while they help.
_PENALTIES = (300, 100, 30, 10, 3, 1, 0.1)
_MAX_ITERATIONS = 30
_EARLIER_ODDS = 1e5
BLENDS = [
    Blend(gain * share / 10, gain * (1 - share / 10))
    for gain in (1, 1.1, 0.9, 1.25, 0.75, 0.5, 0.25, 0)
    for share in range(10, -1, -1)
]
# From outputs of shape (n_members, n_rows, n_outputs), their rows' summed loss.
Loss = Callable[[Tensor], Tensor]


def summed_loss(objective: Objective, rows: Encoded[np.ndarray]) -> Loss:
    """The function from outputs for these ``rows`` to their weighted sum of losses.

    If the rows have a level, that function adds it to the outputs first.
    """
    dense = {name: x for name, x in rows.inputs.items() if not sparse.issparse(x)}
    tensors = replace(rows, inputs=dense).map(torch.as_tensor)

    def loss(outputs: Tensor) -> Tensor:
        assert tensors.target is not None
        losses = objective.ensemble_loss(add_level(outputs, tensors.inputs), tensors.target)
        return (losses if tensors.weights is None else losses * tensors.weights).sum()

    return loss


def _minimise(
    loss: Loss,
    design: Design,
    offset: np.ndarray,
    start: np.ndarray,
    penalty: float,
    bounds: np.ndarray | None = None,
) -> np.ndarray:
    """The coefficients, of which the first row is not penalised. Any lower and upper ``bounds``
    lie along a further, first axis."""
    penalties = np.r_[0, np.full(len(start) - 1, penalty)][:, None]
    # In these units all coefficients curve about alike, so that few iterations are needed.
    squares = np.r_[np.einsum("ij,ij->j", design.dense, design.dense), design.sparse.sum(axis=0)]
    units = (squares[:, None] + 2 * penalties) ** -0.5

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
            bounds=None if bounds is None else optimize.Bounds(*(bounds / units).reshape(2, -1)),
            options=options,
        )
    return found.x.reshape(start.shape) * units


def best_constant(loss: Loss, n_rows: int, n_outputs: int) -> np.ndarray:
    ones = Design(np.ones((n_rows, 1)), sparse.csr_array((n_rows, 0)))
    return _minimise(loss, ones, np.zeros(1), np.zeros((1, n_outputs)), 0)[0].astype(np.float32)


class _Ridge:
    """Ridge fits of the same rows, under any penalty."""

    def __init__(
        self,
        inputs: Mapping[str, LinearInput],
        objective: Objective,
        constant: np.ndarray,
        rows: Encoded[np.ndarray],
    ) -> None:
        self._loss, self._constant = summed_loss(objective, rows), constant
        self._inputs, self._means, self._scales = inputs, {}, {}
        dense, one_hot = {"": np.ones((rows.n_rows, 1))}, {}
        for name, (kind, _, n_tokens, soft_clip, _) in inputs.items():
            x = rows.inputs[name]
            if kind == "vector":
                dense[name] = x.reshape(rows.n_rows, -1)
                continue
            if kind != "numbers":
                one_hot[name] = token_counts(x, n_tokens, int(kind == "bag")).astype(np.float64)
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
        self._design = Design(np.hstack(list(dense.values()), dtype=np.float32), tokens)
        blocks = dense | one_hot
        self._names, self._stops = list(blocks), np.cumsum([b.shape[1] for b in blocks.values()])
        self.zeros = np.zeros((self._stops[-1], len(constant)))
        self._bounds = self._sign_bounds(objective)

    def _sign_bounds(self, objective: Objective) -> np.ndarray | None:
        """The bounds that monotonic constraints put on the coefficients, if there are any."""
        signs = np.zeros(len(self.zeros))
        for name, start in zip(self._names[1:], self._stops, strict=False):
            if name in self._means:
                directions = self._inputs[name].directions
                signs[start : start + len(directions)] = directions
        if not signs.any():
            return None
        assert isinstance(objective, Supervised)
        return sign_bounds(np.outer(signs, objective.output_signs), signs[:, None] != 0)

    def coefficients_of(self, earlier: LinearModel) -> np.ndarray:
        """Those of an ``earlier`` model, with zeros for an input that has changed its size."""
        tables = earlier.slopes | earlier.effects | earlier.projections | earlier.bags
        parts = dict(zip(self._names, np.split(self.zeros.copy(), self._stops), strict=False))
        for name, part in parts.items():
            if name in tables and tables[name].shape == part.shape:
                part[:] = tables[name] * self._scales.get(name, 1)
        return np.concatenate(list(parts.values()))

    @property
    def is_absent(self) -> np.ndarray:
        """A mask of the coefficients of tokens that no row has."""
        is_absent = np.r_[np.zeros(self._design.widths[0], bool), self._design.sparse.sum(0) == 0]
        return is_absent[:, None]

    def path(self, prior: np.ndarray) -> Iterator[LinearModel]:
        """The fits under ever lower penalties on their distance from the ``prior``."""
        found, offset = self.zeros, self._constant + self._design.times(prior)
        bounds = None if self._bounds is None else self._bounds - prior
        for penalty in _PENALTIES:
            found = _minimise(self._loss, self._design, offset, found, penalty, bounds)
            yield self.model(prior + found)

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


def _terms(linear: LinearModel, rows: Encoded[np.ndarray]) -> np.ndarray:
    """What the linear model adds to its constant, of shape (n_rows, n_outputs)."""
    return linear.terms(NUMPY, rows.inputs) + np.zeros((rows.n_rows, 1), np.float32)


def fit_linear_model(
    inputs: Mapping[str, LinearInput],
    objective: Objective,
    constant: np.ndarray,
    training: Encoded[np.ndarray],
    held: Encoded[np.ndarray],
    deadline: float,
    start: WarmStart | None = None,
) -> LinearModel | None:
    """Fit a ridge model to the ``training`` rows, with the penalty that suits the ``held`` rows.

    A token that those rows lack keeps its effect in any linear model of the ``start``. If the
    network builds on its start, the ``held`` rows say whether the linear model should too.

    It gives up, and returns None, once ``time.monotonic()`` has passed the ``deadline``.
    """
    if time.monotonic() > deadline:
        return None
    ridge, held_loss = _Ridge(inputs, objective, constant, training), summed_loss(objective, held)
    priors, tried = [ridge.zeros], []
    if start and start.linear:
        earlier = ridge.coefficients_of(start.linear)
        priors = [earlier * ridge.is_absent]
        if start.weights:
            priors.append(earlier)
    for prior in priors:
        for i, model in enumerate(ridge.path(prior)):
            if time.monotonic() > deadline:
                return None
            outputs = torch.as_tensor(constant + _terms(model, held))
            tried.append((float(held_loss(outputs[None])), model))
            if i >= 2 and tried[-1][0] > tried[-3][0]:
                break
    return min(tried, key=itemgetter(0))[1]


def blend_losses(
    objective: Objective, linear: LinearModel, outputs: np.ndarray, held: Encoded[np.ndarray]
) -> np.ndarray:
    """The summed loss on the ``held`` rows of each of BLENDS, given a network's ``outputs``."""
    loss, terms = summed_loss(objective, held), _terms(linear, held)
    mixes = (blend.mix(NUMPY, outputs, terms, linear.constant) for blend in BLENDS)
    return np.array([float(loss(torch.as_tensor(mixed))) for mixed in mixes])


def likely_blend(task: Task, losses: np.ndarray, n_rows: int, earlier: Blend | None) -> Blend:
    """The mean of BLENDS by their likelihood, since on few rows the best one is mostly lucky.

    An ``earlier`` blend was chosen on rows that the new ones may not cover. So it stays, unless the
    held-out rows clearly speak against it.
    """
    assert isinstance(task, Supervised)
    odds = np.exp((losses.min() - losses) / [task.loss_per_nat(x / n_rows) for x in losses])
    if earlier:
        distances = np.square(np.subtract(list(map(astuple, BLENDS)), astuple(earlier))).sum(axis=1)
        odds[distances.argmin()] *= _EARLIER_ODDS
    return Blend(*np.average([astuple(blend) for blend in BLENDS], axis=0, weights=odds).tolist())
