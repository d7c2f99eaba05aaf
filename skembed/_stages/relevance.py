"""Judges how relevant each column is, and scales it for the network, down to leaving it out.

A network mixes all of its inputs from the first step on, so it cannot ignore a column as a tree
can. So in each fold, extremely randomised trees are fitted on the columns and on a shuffled copy of
each. A useless column is as likely to be less important than its copy as to be more, which shows
where to draw the line (the knockoff filter; Barber and Candès, 2015). Above the line, a column's
relevance is the share of its importance that its copy lacks. So a column that is weak but certain
keeps its full scale. Trees also find the columns that matter only together.
"""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, cast

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from .._data.encoded import Rows, concatenate
from .._forecast.level import add_level
from .._model.linear import LinearModel
from .._model.spec import ModelSpec
from .._tasks.base import Supervised
from .._tasks.classification import LogLoss
from .._training.rows import FitRows
from .._training.schedule import Schedule, WarmStart
from .._utils.ops import token_counts
from .blend import linear_models
from .chooser import choose
from .linear import linear_losses, loss_on

# Fewer training rows say too little about the columns.
_MIN_ROWS = 100
# A target with more outputs is projected onto so many.
_MAX_OUTPUTS = 8
# The parts in which the scores of categories, tags and vectors are cross-fitted.
_N_PARTS = 4
# The trees are fitted on at most this many rows, or on this share of a larger table's.
_N_ROWS, _SHARE_OF_ROWS = 2000, 0.1
# Each fold gets so many trees, and more for each of their columns, up to a limit.
_N_TREES, _TREES_PER_COLUMN, _MAX_TREES = 10, 0.1, 24
_MAX_LEAVES, _MAX_SPLITS_TRIED = 500, 128
# The fewest rows in a leaf, and that among very many columns, where small leaves fit only noise.
_LEAF_ROWS = 4, 16
# Of more columns than the first, the trees are fitted again on the most important quarter. More
# than the second are always scaled.
_FEW_COLUMNS, _WIDE_COLUMNS = 64, 256
# At most about this share of the columns that a fold keeps may be useless.
_FALSE_SHARE = 0.2
# The greatest scale, and the least one of a column that must stay.
_MAX_SCALE, _KEPT_SCALE = 2, 0.5
# The trees may take this share of the time that is left.
_TIME_SHARE = 0.25


def _target(task: Supervised, rows: Rows, n_training: int) -> np.ndarray:
    """What a constant and any level leave of the target, as (n_rows, at most _MAX_OUTPUTS)."""
    assert rows.target is not None
    outputs = add_level(np.zeros((rows.n_rows, task.n_outputs)), rows.inputs)
    y = task.residuals(outputs, rows.target) / rows.inputs.get("spread", 1)
    if y.shape[1] > _MAX_OUTPUTS:
        y = y @ np.random.default_rng(0).normal(size=(y.shape[1], _MAX_OUTPUTS))
    y = y[:, 1:] if isinstance(task, LogLoss) and task.n_outputs == 2 else y
    y = y - y[:n_training].mean(axis=0)
    return (y / max(y[:n_training].std(), 1e-30)).clip(-8, 8)


def _scores(x: Any, y: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Each row's sum of the effects that the columns of ``x`` have alone, in the other ``parts``.
    For tokens, that is their mean target. Part -1 gives nothing to the others."""
    scores = np.zeros(y.shape)
    for part in range(-1, _N_PARTS):
        is_source = ((parts != part) & (parts >= 0)).astype(np.float64)
        effects = x.T @ (y * is_source[:, None]) / (5 + (x * x).T @ is_source)[:, None]
        scores[parts == part] = (x @ effects)[parts == part]
    return scores


def _features(
    spec: ModelSpec, rows: Rows, y: np.ndarray, parts: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """The numbers that stand for the columns among the trees: pairs of a column's position and a
    block of shape (n_rows, any)."""
    for name, (kind, positions, n_tokens, *_) in spec.linear_inputs.items():
        x = rows.inputs[name]
        for i, j in enumerate(positions):
            if kind == "numbers":
                below_all = np.fmin.reduce(x[:, i], initial=0) - 1
                yield j, np.where(np.isnan(x[:, [i]]), below_all, x[:, [i]])
            elif kind == "tokens":
                # Its code too, since a category may matter only together with another column.
                yield j, np.c_[x[:, i], _scores(token_counts(x[:, [i]], n_tokens, 0), y, parts)]
            elif kind == "bag":
                yield j, _scores(token_counts(x, n_tokens, 1), y, parts)
            else:
                yield j, _scores(x.reshape(len(x), len(positions), -1)[:, i], y, parts)
    start = 0
    for j, fourier in zip(spec.times.positions, spec.times.fouriers, strict=True):
        # The first sine and cosine of each period, and the trend.
        firsts = (np.cumsum(fourier.orders) - fourier.orders)[np.flatnonzero(fourier.orders)]
        picked = np.r_[firsts, firsts + fourier.n_waves // 2, fourier.n_waves : fourier.width]
        yield j, rows.inputs["times"][:, start + picked.astype(np.intp)]
        start += fourier.width


def _fit_trees(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Fit trees on the first ``len(weights)`` rows, with a shuffled copy beside each column of
    ``x``.

    It returns the importances of the columns and of their copies, of shape (2, width), and the
    predictions for the other rows.
    """
    n, width = len(weights), x.shape[1]
    training, held = np.empty((n, 2 * width), np.float32, order="F"), np.tile(x[n:], 2)
    training[:, :width], training[:, width:] = x[:n], x[rng.permutation(n)]
    held[:, width:] = x[rng.integers(n, size=len(held))]
    tree = ExtraTreeRegressor(
        min_samples_leaf=max(_LEAF_ROWS[width > _MAX_SPLITS_TRIED], n // _MAX_LEAVES),
        max_features=min(math.ceil(2 * width / 3), _MAX_SPLITS_TRIED),
        random_state=np.random.RandomState(rng.integers(2**31)),
    )
    importances, predictions = np.zeros(2 * width), np.zeros_like(y[n:])
    n_trees = min(_N_TREES + int(_TREES_PER_COLUMN * width), _MAX_TREES)
    for _ in range(n_trees):
        # Not fit, which MLflow's autologging would record as a model of the user's.
        tree._fit(training, y[:n], weights, check_input=False)
        importances += tree.tree_.compute_feature_importances(normalize=False)
        predictions += tree.tree_.predict(held).reshape(predictions.shape) / n_trees
    return importances.reshape(2, -1), predictions


def clear_gains(gains: np.ndarray) -> np.ndarray:
    """The ``gains``, with 0 for all below the lowest threshold that few useless columns pass. About
    as many of those lie above a threshold as lie below its negative."""
    thresholds = np.r_[0, np.sort(-gains[gains < 0])][:, None]
    is_sure = (gains < -thresholds).sum(axis=1) <= _FALSE_SHARE * (gains > thresholds).sum(axis=1)
    return np.where(gains > thresholds[is_sure.argmax()], gains, 0)


def _judge(spec: ModelSpec, training: Rows, held: Rows, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """One fold's relevance of each column. And the losses of the mean and of the trees on the
    ``held`` rows, of shape (2, n_rows)."""
    assert training.weights is not None
    rows, n, n_columns = concatenate([training, held]), training.n_rows, len(spec.schema)
    y = _target(cast(Supervised, spec.task), rows, n)
    parts = np.r_[np.arange(n) % _N_PARTS, np.full(held.n_rows, -1)]
    positions, blocks = zip(*_features(spec, rows, y, parts), strict=True)
    x = np.hstack(blocks, dtype=np.float32)
    column_of = np.repeat(positions, [block.shape[1] for block in blocks])
    rng, weights = np.random.default_rng(seed), training.weights.astype(np.float64)
    while True:
        importances, predictions = _fit_trees(x, y, weights, rng)
        own, of_copy = (np.bincount(column_of, side, n_columns) for side in importances)
        if (n_left := len(np.unique(column_of))) <= _FEW_COLUMNS:
            break
        # A copy's luck counts as a column's does, or the useless ones would no longer balance.
        best = np.argsort(-np.maximum(own, of_copy))[: max(n_left // 4, _FEW_COLUMNS)]
        is_left = np.isin(column_of, best)
        x, column_of = x[:, is_left], column_of[is_left]
    # Drawn halfway to the mean, since the predictions of so few trees are noisy.
    losses = np.square([y[n:], y[n:] - predictions / 2]).sum(axis=2) * held.weights
    return clear_gains(own - of_copy) / own.clip(1e-30), losses


def _scales(relevances: np.ndarray, kept: Collection[int]) -> np.ndarray:
    """The factors of the columns' vectors. They keep the size of the backbone's input, if they
    can."""
    scales = np.sqrt(relevances / relevances.max()) if relevances.any() else 1 + relevances
    scales /= max(np.sqrt(np.square(scales).mean()), 1 / _MAX_SCALE)
    scales[list(kept)] = scales[list(kept)].clip(_KEPT_SCALE)
    return scales.astype(np.float32)


def _with_scales(
    specs: Sequence[ModelSpec],
    rows: FitRows,
    held: Sequence[Rows],
    schedule: Schedule,
    kept: Collection[int],
) -> list[ModelSpec] | None:
    """The specs with each fold's ``column_scales``, found from that fold's training rows alone.

    The columns at ``kept`` are never left out. The result is None if there are too few rows or too
    little time, or if the trees do no better than the mean on the ``held`` rows.
    """
    start, found = time.monotonic(), []
    n_rows = max(_N_ROWS, int(_SHARE_OF_ROWS * rows.n_training))
    for k, spec in enumerate(specs):
        training = next(rows.sample(k).slices(n_rows))
        # The scales need all folds, so give up as soon as the first ones show that time is short.
        seconds_needed = (time.monotonic() - start) / max(k, 1) * len(specs)
        is_late = seconds_needed > _TIME_SHARE * (schedule.deadline - start)
        if training.n_rows < _MIN_ROWS or len(spec.schema) < 2 or is_late:
            return None
        found.append(_judge(spec, training, held[k], schedule.seed + k))
    losses = np.hstack([own for _, own in found])
    if not (choose("relevance", list(losses), rows.clusters(held)) or _is_wide(specs[0])):
        return None
    scales = [_scales(relevances, kept) for relevances, _ in found]
    unused = tuple(np.flatnonzero(~np.any(scales, axis=0)).tolist())
    widths = (own.network(1).d_hidden for own in (specs[0], replace(specs[0], unused=unused)))
    # A Transformer is as wide as its widest column, and the output's width must not change.
    unused = () if specs[0].backbone.is_nonlinear and len(set(widths)) > 1 else unused
    pairs = zip(specs, scales, strict=True)
    return [replace(spec, column_scales=own, unused=unused) for spec, own in pairs]


def _is_wide(spec: ModelSpec) -> bool:
    """Whether a table has too many columns for a network to learn from them all alike."""
    return len(spec.schema) > _WIDE_COLUMNS


def choose_columns(
    specs: Sequence[ModelSpec],
    rows: FitRows,
    held: Sequence[Rows],
    schedule: Schedule,
    starts: Sequence[WarmStart],
    kept: Collection[int] | None,
) -> tuple[Sequence[ModelSpec], list[LinearModel]]:
    """The specs with any ``column_scales``, and the folds' linear models.

    Two tests on the ``held`` rows must be passed: the trees beat the mean, and a linear model of
    all columns alike does not beat one of the scaled columns. It does where many each help a
    little. Networks that continue from the weights in ``starts`` keep their scales.
    """
    fit_linear = partial(linear_models, rows=rows, held=held, schedule=schedule, starts=starts)
    alike = [replace(spec, column_scales=None, unused=()) for spec in specs]
    is_warm, scaled = bool(starts[0].weights), None
    if is_warm and specs[0].column_scales is not None:
        scaled = list(specs)
    elif not is_warm and kept is not None and held and schedule.max_epochs:
        scaled = _with_scales(alike, rows, held, schedule, kept)
    if not scaled:
        return alike, fit_linear(alike)
    is_alike, linear = True, fit_linear(scaled)
    if linear and all(candidates := [linear, fit_linear(alike)]):
        loss = loss_on(cast(Supervised, specs[0].task).ensemble_loss, held)
        losses = [linear_losses(loss, own, held) for own in candidates]
        is_alike = bool(choose("all columns alike", losses, rows.clusters(held)))
        linear = min(zip(map(np.sum, losses), candidates, strict=True), key=itemgetter(0))[1]
    return scaled if is_warm or _is_wide(specs[0]) or not is_alike else alike, linear
