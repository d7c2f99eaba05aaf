"""Chooses whether the times that many rows share get vectors, as categories do.

That helps where the target jumps from one time to the next, as flight delays do from day to day.
Elsewhere such vectors would only fit noise.
"""

from dataclasses import replace
from operator import attrgetter

import numpy as np
from scipy import ndimage

from .._columns.base import FitContext
from .._columns.exact_values import MAX_OUTPUTS, MIN_COUNT, MIN_VALUES, recurring_values
from .._data.chunks import Chunk, ChunkList
from .._data.dataset import Folds
from .._forecast.observations import ratio
from .._model.spec import ModelSpec
from .._tasks.base import Supervised
from .chooser import choose


def _jumps(rows: ChunkList, task: Supervised, times: np.ndarray, has_groups: bool) -> bool:
    """Whether a held-out row's target is better predicted by the mean at its own time, than by
    that mean smoothed with those of the two neighbouring times."""
    _, codes, counts = np.unique(times, return_inverse=True, return_counts=True)
    is_used = (counts >= MIN_COUNT)[codes] & ~np.isnan(times)
    distinct, codes = np.unique(times[is_used], return_inverse=True)
    if len(distinct) < MIN_VALUES:
        return False
    y, weights, folds, clusters = (
        rows.stacked(read)[is_used]
        for read in (task.level_values, Chunk.row_weights, attrgetter("folds"), Chunk.clusters)
    )
    # By time and fold, the total weight and the weighted sums of the other folds' targets.
    sums = np.zeros((len(distinct), folds.max() + 2, 1 + y.shape[1]))
    np.add.at(sums, (codes, folds), np.c_[np.ones(len(y)), y] * weights[:, None])
    sums = sums.sum(axis=1, keepdims=True) - sums
    smoothed, own = ndimage.convolve1d(sums, [1, 2, 1], axis=0)[codes, folds], sums[codes, folds]
    # Where a fold holds out a time whole, the two are the same.
    own = np.where(own[:, :1] > 1e-9 * smoothed[:, :1], own, smoothed)
    errors = (y - ratio(x[:, 1:], x[:, :1], 0) for x in (smoothed, own))
    losses = [weights * np.square(x).sum(axis=1) for x in errors]
    return bool(choose("shared times", losses, clusters if has_groups else codes))


def with_shared_times(spec: ModelSpec, context: FitContext, folds: Folds) -> ModelSpec:
    """The ``spec``, with vectors for the recurring times of each column where they help."""
    group, shared = spec.times, {}
    if not (group.histories and isinstance(context.task, Supervised)):
        return spec
    rows = folds.for_choices(folds.rows.sampled())
    if (task := context.task.fitted_on(rows)).n_outputs > MAX_OUTPUTS:
        return spec
    tables = rows.gather(lambda chunk: spec.schema.view(chunk.table))
    for i in map(group.positions.index, group.histories):
        times = np.concatenate([group.rounded(i, table) for table in tables])
        if _jumps(rows, task, times, folds.assigner.has_groups):
            shared[i] = recurring_values(*np.unique(times[~np.isnan(times)], return_counts=True))
    groups = (replace(group, shared_times=shared) if own is group else own for own in spec.groups)
    return replace(spec, groups=tuple(groups))
