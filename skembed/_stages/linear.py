"""Fits linear models under any task's loss, with a ridge penalty.

The models of all folds are fitted in one run of SciPy's L-BFGS, as one sum of losses. That takes
one call of torch for each step, and lets all held-out rows together choose the penalty.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import add
from typing import Any

import numpy as np
import torch
from scipy import optimize, sparse
from torch import Tensor

from .._data.encoded import Rows, concatenate
from .._forecast.level import add_level
from .._model.linear import LinearModel, number_features
from .._model.spec import ModelSpec
from .._tasks.base import Supervised
from .._training.monotonic import sign_bounds
from .._training.schedule import WarmStart
from .._utils.ops import NUMPY, token_counts
from .._utils.parallel import serial_blas
from .._utils.ridge import Design
from .chooser import choose

# Of the sum of squared coefficients, beside the summed loss. They are tried in turn while they
# help.
_PENALTIES = 10 ** np.arange(5, -4.1, -0.5)
# The first one that is tried is at most the greater of this, and so much for each dense column.
_FIRST_PENALTY, _FIRST_PENALTY_PER_COLUMN = 320, 10
# A held-out loss that changes by less than this share has stopped changing.
_NEGLIGIBLE = 2e-5
_MAX_ITERATIONS = 30
# A column that the network leaves out has this scale in the linear model.
_LEAST_SCALE = 0.01
# So many columns are decorrelated at a time, so that the cost grows only with their number.
_BLOCK_COLUMNS = 512

# From outputs of shape (n_members, n_rows, n_outputs), each row's weighted loss.
Loss = Callable[[Tensor | np.ndarray], Tensor]


def _for_loss(rows: Rows) -> Rows:
    """The rows with no inputs but those of a level, which is all that a loss reads."""
    names = rows.inputs.keys() & {"centre", "spread"}
    return replace(rows, inputs={name: rows.inputs[name] for name in names})


def loss_on(loss: Callable[[Tensor, Tensor], Tensor], each: Sequence[Rows]) -> Loss:
    """One of a task's two losses, on ``each`` set of rows, one set after another. If the rows have
    a level, it is added to the outputs first."""
    rows = concatenate(list(map(_for_loss, each))).map(torch.as_tensor)

    def weighted(outputs: Tensor | np.ndarray) -> Tensor:
        assert rows.target is not None and rows.weights is not None
        return loss(add_level(torch.as_tensor(outputs), rows.inputs), rows.target) * rows.weights

    return weighted


def _value_and_slopes(loss: Loss, outputs: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed loss of ``outputs`` (n_rows, n_outputs), and its gradient in the same shape."""
    tensor = torch.from_numpy(outputs[None]).requires_grad_()
    value = loss(tensor).sum()
    return value.item(), torch.autograd.grad(value, tensor)[0][0].numpy()


def _principal_axes(design: Design, is_rotated: bool) -> list[tuple[np.ndarray, Any]]:
    """For each block of a design's columns, the sum of squares along each axis, and the axes.

    If ``is_rotated``, the dense columns after the first get their principal axes. The others keep
    their own.
    """
    n_dense = design.widths[0]
    of_dense = np.einsum("ij,ij->j", design.dense, design.dense)
    squares = np.r_[of_dense, design.sparse.power(2).sum(axis=0)]
    blocks: list[tuple[np.ndarray, Any]] = [(squares[:1], np.eye(1))]
    for start in range(1, n_dense, _BLOCK_COLUMNS) if is_rotated else ():
        columns = design.dense[:, start : start + _BLOCK_COLUMNS].astype(np.float64)
        blocks.append(np.linalg.eigh(columns.T @ columns))
    rest = squares[n_dense if is_rotated else 1 :]
    return [*blocks, (rest, sparse.eye_array(len(rest)))]


def penalised_fits(
    designs: Sequence[Design],
    loss: Loss,
    offset: np.ndarray,
    penalties: Iterable[float],
    bounds: np.ndarray | None = None,
) -> Iterator[list[np.ndarray]]:
    """For each penalty in turn, the best coefficients of each design, as (width, n_outputs).

    Parameters
    ----------
    designs : sequence of Design
        The first column of each is all ones, and is not penalised.
    loss : function
        The loss on the rows of all designs, one design after another.
    offset : array of shape (n_rows of all designs, n_outputs)
        What is added to the outputs.
    penalties : iterable of float
        Each weighs the sum of squared coefficients. Each fit starts from the one before.
    bounds : array of shape (2, width of all designs, n_outputs), optional
        The lower and upper bounds of the coefficients.
    """
    ends = np.cumsum([sum(design.widths) for design in designs])
    row_ends = np.cumsum([len(design.dense) for design in designs])
    is_penalised = ~np.isin(np.arange(ends[-1]), [0, *ends])[:, None]
    # L-BFGS needs few steps along axes on which the loss curves alike, however collinear the
    # columns are. Bounds hold only along the columns' own axes.
    blocks = [block for design in designs for block in _principal_axes(design, bounds is None)]
    squares = np.concatenate([own for own, _ in blocks]).clip(0)[:, None]
    axes = sparse.block_diag([own for _, own in blocks], "csr")
    inverse, step = axes.T, np.random.default_rng(0).normal(0, 0.3, offset.shape)
    change = _value_and_slopes(loss, offset + step)[1] - _value_and_slopes(loss, offset)[1]
    curvature = max(np.vdot(change, step) / np.vdot(step, step), 1e-3)

    def value_and_gradient(
        flat: np.ndarray, units: np.ndarray, penalty: np.ndarray
    ) -> tuple[float, np.ndarray]:
        rotated = flat.reshape(len(units), -1) * units
        outputs = map(Design.times, designs, np.split(axes @ rotated, ends[:-1]))
        value, slopes = _value_and_slopes(loss, np.concatenate(list(outputs)) + offset)
        each = map(Design.transpose_times, designs, np.split(slopes, row_ends[:-1]))
        gradient = inverse @ np.concatenate(list(each)) + 2 * penalty * rotated
        return value + (penalty * rotated**2).sum(), (gradient * units).ravel()

    found = np.zeros((ends[-1], offset.shape[1]))
    for penalty in penalties:
        units = (curvature * squares + 2 * penalty * is_penalised) ** -0.5
        limits = None if bounds is None else optimize.Bounds(*(bounds / units).reshape(2, -1))
        with serial_blas():
            result = optimize.minimize(
                value_and_gradient,
                (found / units).ravel(),
                (units, penalty * is_penalised),
                jac=True,
                method="L-BFGS-B",
                bounds=limits,
                options={"maxiter": _MAX_ITERATIONS, "ftol": 1e-6},
            )
        found = result.x.reshape(found.shape) * units
        yield np.split(axes @ found, ends[:-1])


def with_intercept(x: np.ndarray) -> Design:
    """The design that has a column of ones, and then the columns of ``x``."""
    return Design(np.c_[np.ones(len(x), np.float32), x], sparse.csr_array((len(x), 0)))


def best_constant(task: Supervised, rows: Rows) -> np.ndarray:
    """The constant outputs that have the lowest loss on these rows, of shape (n_outputs,)."""
    assert rows.target is not None
    ones = with_intercept(np.empty((len(rows.target), 0), np.float32))
    offset = np.zeros((len(rows.target), task.n_outputs))
    [[found]] = penalised_fits([ones], loss_on(task.ensemble_loss, [rows]), offset, [0])
    return found[0].astype(np.float32)


class _InputDesign:
    """The design matrix of one fold's encoded rows, and which of its columns each input has."""

    def __init__(self, spec: ModelSpec, rows: Rows) -> None:
        """Under the spec's ``column_scales``, the penalty on a column falls with the square of its
        scale."""
        self._inputs, self._means, self._scales = spec.linear_inputs, {}, {}
        # For each column of the design, the position of the table's column that it comes from.
        column_of: dict[str, Any] = {"": [0]}
        dense, one_hot = {"": np.ones((rows.n_rows, 1))}, {}
        for name, (kind, positions, n_tokens, soft_clip, _) in self._inputs.items():
            x = rows.inputs[name]
            column_of[name] = column_of[name + " gaps"] = positions
            if kind == "vector":
                dense[name] = x.reshape(rows.n_rows, -1)
            elif kind == "numbers":
                n_present = np.maximum((~np.isnan(x)).sum(axis=0), 1)
                means = (np.nansum(x, axis=0, dtype=np.float64) / n_present).astype(np.float32)
                features = number_features(NUMPY, x, means, soft_clip).astype(np.float64)
                values, gaps = np.hsplit(features, 2)
                spreads = values.std(axis=0)
                self._means[name], self._scales[name] = means, np.where(spreads > 1e-6, spreads, 1)
                dense[name] = values / self._scales[name]
                one_hot[name + " gaps"] = sparse.csr_array(gaps)
            else:
                one_hot[name] = token_counts(x, n_tokens, int(kind == "bag"))
            if kind == "tokens":
                column_of[name] = np.full(n_tokens, positions[0])
                column_of[name][x] = positions
        empty = sparse.csr_array((rows.n_rows, 0))
        tokens = sparse.hstack([empty, *one_hot.values()], format="csr", dtype=np.float64)
        numbers, blocks = np.hstack(list(dense.values()), dtype=np.float32), dense | one_hot
        self._factors = np.ones(numbers.shape[1] + tokens.shape[1])
        if (column_scales := spec.column_scales) is not None:
            each = [
                np.repeat(column_of[k], x.shape[1] // len(column_of[k])) for k, x in blocks.items()
            ]
            self._factors[1:] = np.maximum(column_scales[np.concatenate(each)[1:]], _LEAST_SCALE)
            numbers *= self._factors[: numbers.shape[1]]
            tokens.data *= self._factors[numbers.shape[1] + tokens.indices]
        self.design = Design(numbers, tokens)
        # The rows' targets, weights and level, without the inputs that the design holds.
        self.targets = _for_loss(rows)
        self._names, self._ends = list(blocks), np.cumsum([x.shape[1] for x in blocks.values()])

    def _by_name(self, coefficients: np.ndarray) -> dict[str, np.ndarray]:
        """Views of each input's rows of ``coefficients``."""
        return dict(zip(self._names, np.split(coefficients, self._ends[:-1]), strict=True))

    @property
    def signs(self) -> np.ndarray:
        """For each column, 1 or -1 if a monotonic constraint fixes its sign, and otherwise 0."""
        signs = np.zeros(self._ends[-1])
        for name in self._means:
            self._by_name(signs)[name][:] = self._inputs[name].directions or 0
        return signs

    @property
    def is_absent(self) -> np.ndarray:
        """A mask of shape (width, 1) of the tokens that no row has."""
        is_absent = np.r_[np.zeros(self.design.widths[0], bool), self.design.sparse.sum(0) == 0]
        return is_absent[:, None]

    def coefficients_of(self, earlier: LinearModel | None, n_outputs: int) -> np.ndarray:
        """Those of an ``earlier`` model, with zeros for an input that has changed its size."""
        coefficients = np.zeros((self._ends[-1], n_outputs))
        if earlier is None:
            return coefficients
        tables = earlier.effects | earlier.projections | earlier.bags
        for name in self._means.keys() & earlier.slopes.keys():
            slopes, tables[name + " gaps"] = np.vsplit(earlier.slopes[name], 2)
            tables[name] = slopes * self._scales[name][:, None]
        for name, part in self._by_name(coefficients).items():
            if name in tables and tables[name].shape == part.shape:
                part[:] = tables[name]
        return coefficients / self._factors[:, None]

    def model(self, constant: np.ndarray, coefficients: np.ndarray) -> LinearModel:
        parts = self._by_name((coefficients * self._factors[:, None]).astype(np.float32))
        slopes = {}
        for name, scales in self._scales.items():
            both = parts[name] / scales[:, None], parts[name + " gaps"]
            slopes[name] = np.vstack(both, dtype=np.float32)
        soft_clips = {name: self._inputs[name].soft_clip for name in slopes}
        tokens, vectors, bags = (
            {name: parts[name] for name, given in self._inputs.items() if given.kind == kind}
            for kind in ("tokens", "vector", "bag")
        )
        bias = parts[""][0]
        return LinearModel(constant, bias, self._means, slopes, soft_clips, tokens, vectors, bags)


def linear_outputs(model: LinearModel, rows: Rows) -> np.ndarray:
    """A linear model's outputs for encoded rows, of shape (n_rows, n_outputs)."""
    zeros = np.zeros((rows.n_rows, 1), np.float32)
    return model.constant + model.terms(NUMPY, rows.inputs) + zeros


def linear_losses(loss: Loss, models: Sequence[LinearModel], rows: Sequence[Rows]) -> np.ndarray:
    """The ``loss`` of each fold's model on that fold's rows, one fold after another."""
    return loss(np.concatenate(list(map(linear_outputs, models, rows)))[None]).numpy()


def _models_by_penalty(
    each: Sequence[_InputDesign],
    task: Supervised,
    constants: Sequence[np.ndarray],
    prior: Sequence[np.ndarray],
) -> Iterator[list[LinearModel]]:
    """The folds' models under ever lower penalties on their distance from the ``prior``."""
    designs, bounds = [own.design for own in each], None
    offset = np.concatenate(list(map(add, constants, map(Design.times, designs, prior))))
    if (signs := np.concatenate([own.signs for own in each])[:, None]).any():
        bounds = sign_bounds(signs * task.output_signs, signs != 0) - np.concatenate(prior)
    highest = max(_FIRST_PENALTY, _FIRST_PENALTY_PER_COLUMN * designs[0].widths[0])
    loss = loss_on(task.ensemble_loss, [own.targets for own in each])
    for found in penalised_fits(designs, loss, offset, _PENALTIES[highest >= _PENALTIES], bounds):
        yield list(map(_InputDesign.model, each, constants, map(add, prior, found)))


def fit_linear_models(
    specs: Sequence[ModelSpec],
    task: Supervised,
    training: Iterable[Rows],
    held: Sequence[Rows],
    clusters: np.ndarray,
    deadline: float,
    starts: Sequence[WarmStart] = (),
) -> list[LinearModel]:
    """For each fold, a model of its ``training`` rows, under the penalty that suits all ``held``
    rows. The list is empty if ``time.monotonic()`` passes the ``deadline`` first.

    In a refit, a token that the rows lack keeps its effect in the linear model of the fold's entry
    of ``starts``. If the networks build on their starts, the penalty draws all coefficients towards
    that model's, unless drawing them towards zero is clearly better. ``choose`` takes the
    ``clusters``.
    """
    if time.monotonic() > deadline:
        return []
    held_loss, starts = loss_on(task.ensemble_loss, held), starts or [WarmStart()] * len(specs)
    each = list(map(_InputDesign, specs, training))
    constants = [best_constant(task, own.targets) for own in each]
    earlier = [
        x.coefficients_of(s.linear, task.n_outputs) for x, s in zip(each, starts, strict=True)
    ]
    priors = [earlier] if starts[0].linear and starts[0].weights else []
    priors.append([own * x.is_absent for own, x in zip(earlier, each, strict=True)])
    best = []
    for prior in priors:
        tried: list[tuple[np.ndarray, list[LinearModel]]] = []
        for models in _models_by_penalty(each, task, constants, prior):
            if time.monotonic() > deadline:
                return []
            tried.append((linear_losses(held_loss, models, held), models))
            if len(tried) > 2 and tried[-1][0].sum() > (1 - _NEGLIGIBLE) * tried[-3][0].sum():
                break
        best.append(min(tried, key=lambda pair: pair[0].sum()))
    return best[choose("fresh linear model", [losses for losses, _ in best], clusters)][1]
