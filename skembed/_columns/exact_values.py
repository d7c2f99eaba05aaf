"""The exact-value embedding, for numbers whose exact value says more than its size does.

A tax bracket or a tariff is such a number. Each of its recurring values gets a vector of its own,
which only the backbone and the linear model see.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from .._data.chunks import ChunkList
from .._data.dataset import Folds, sampled_numbers
from .._head.categorical import TokenVectors
from .._head.embedding import Branch
from .._tasks.base import Supervised
from .._utils.ops import Array, Ops, Tensor
from .._utils.records import stored_as
from ..preprocessing.binning._bins import SUBSAMPLE
from .base import ColumnGroup, FitContext, LinearInput
from .reading import Reader

_D_EMBEDDING, MAX_OUTPUTS = 8, 32
MIN_COUNT, MIN_VALUES, _MAX_VALUES = 5, 10, 1000
# The mean squared z-score of a value's target against its neighbours'. A smooth curve gives 1.
_MIN_ROUGHNESS = 3
# So that a few jumps, which bins can follow, do not decide.
_MAX_SQUARED_SCORE = 16


@stored_as("exact_values")
class ExactValues(ColumnGroup):
    """Numerical columns whose recurring values have vectors of their own.

    The input ``exact`` holds a token for each cell. Token 0 is for values without a vector.
    """

    positions: tuple[int, ...]
    # For each column, the rising values that have a vector.
    values: tuple[np.ndarray, ...]
    # The suffix of the ``Numbers`` group which embeds the same columns.
    suffix: str = ""

    @property
    def _name(self) -> str:
        return "exact" + self.suffix

    @property
    def _n_tokens(self) -> int:
        return 1 + sum(map(len, self.values))

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        return {"raw": reader.numbers(self.positions)}

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        tokens, first = [], 1
        for i, values in enumerate(self.values):
            # No cell is infinite, so in a column without values none is found.
            searched = values if len(values) else np.array([np.inf])
            position, is_known = ops.find(searched, columns["raw"][:, i])
            tokens.append(ops.fill(position + first, ~is_known, 0)[:, None])
            first += len(values)
        return {self._name: ops.concat(tokens, 1)}

    def backbone_branches(self) -> list[Branch]:
        layer = TokenVectors(self._n_tokens, _D_EMBEDDING)
        return [Branch(self._name, layer, self.positions, (self._name,))]

    def linear_inputs(self) -> dict[str, LinearInput]:
        return {self._name: LinearInput("tokens", self.positions, self._n_tokens)}

    def mask(self, inputs: Mapping[str, Tensor], is_masked: Tensor) -> dict[str, Tensor]:
        return {self._name: inputs[self._name].masked_fill(is_masked, 0)}


def find_exact_values(
    context: FitContext,
    folds: Folds,
    positions: tuple[int, ...],
    n_bins: Sequence[np.ndarray],
    suffix: str,
) -> list[ExactValues]:
    """A group for each fold, found from its own training rows; or none, if no fold needs one.

    ``n_bins`` gives each fold's number of bins in each column. The folds' networks must have the
    same shape, so every group has the same columns, though it may have no values for some.
    """
    schema, rows = context.schema, folds.rows.sampled()
    if not isinstance(context.task, Supervised):
        return []
    task = context.task.fitted_on(rows)
    if task.n_outputs > MAX_OUTPUTS:
        return []

    chunks = rows.thinned(SUBSAMPLE).chunks

    def read(j: int) -> np.ndarray:
        return sampled_numbers(ChunkList(chunks), schema, [j])[:, 0]

    def has_recurring_values(j: int) -> bool:
        counts = np.unique(read(j), return_counts=True)[1]
        return bool(np.count_nonzero(counts >= MIN_COUNT) >= MIN_VALUES)

    free = (i for i, j in enumerate(positions) if j not in context.constrained)
    candidates = [i for i in free if has_recurring_values(positions[i])]
    if not candidates:
        return []
    # A row's copies would make each of its values look special.
    firsts = (np.unique(folds.assigner.copies.hash_copies(c), return_index=True)[1] for c in chunks)
    chunks = [chunk.rows(np.sort(own)) for chunk, own in zip(chunks, firsts, strict=True)]
    target = np.concatenate([task.level_values(chunk) for chunk in chunks])
    is_training = np.concatenate([chunk.is_training(len(n_bins)) for chunk in chunks])
    days = np.concatenate([context.days(chunk) for chunk in chunks])
    found = {}
    for i in candidates:
        column = read(positions[i])
        values, codes = np.unique(column, return_inverse=True)
        # A value counts once a day, or a day's temperature would stand for all that happened then.
        is_repeat = pd.DataFrame({"value": codes, "day": days}).duplicated() & ~np.isnan(days)
        kept = is_training & ~(np.isnan(column) | is_repeat.to_numpy())[:, None]
        each = [
            _rough_values(values, codes[own], target[own], 2 * bins[i])
            for own, bins in zip(kept.T, n_bins, strict=True)
        ]
        if any(map(len, each)):
            found[positions[i]] = each
    return [ExactValues(tuple(found), own, suffix) for own in zip(*found.values(), strict=True)]


def _rough_values(
    values: np.ndarray, codes: np.ndarray, target: np.ndarray, n_resolved: int
) -> np.ndarray:
    """The recurring ``values`` of a column, if the target jumps between neighbours; else none.

    ``codes`` gives each row's value, and ``target`` has shape (n_rows, k). A column of at most
    ``n_resolved`` values needs none, since its bins tell them apart.
    """
    counts = np.bincount(codes)
    is_frequent = counts >= MIN_COUNT
    if np.count_nonzero(counts) <= n_resolved or is_frequent.sum() < MIN_VALUES:
        return values[:0]
    means = np.transpose([np.bincount(codes, y) / np.maximum(counts, 1) for y in target.T])
    scatter = np.bincount(codes, ((target - means[codes]) ** 2).sum(axis=1))
    means, scatter, n = means[is_frequent], scatter[is_frequent], counts[is_frequent]
    bends = ((means[1:-1] - (means[:-2] + means[2:]) / 2) ** 2).sum(axis=1)
    # The variance among each three neighbours, drawn a little towards that of all rows.
    pooled = np.convolve(scatter, np.ones(3), "valid") + MIN_COUNT * target.var(axis=0).sum()
    variances = pooled / (np.convolve(n - 1, np.ones(3), "valid") + MIN_COUNT)
    expected = np.maximum(variances * np.convolve(1 / n, [0.25, 1, 0.25], "valid"), 1e-300)
    if np.minimum(bends / expected, _MAX_SQUARED_SCORE).mean() < _MIN_ROUGHNESS:
        return values[:0]
    return recurring_values(values, counts)


def recurring_values(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Those of some rising ``values`` that get a vector: the commonest, if they occur twice."""
    commonest = np.argsort(-counts, kind="stable")[:_MAX_VALUES]
    return values[np.sort(commonest[counts[commonest] > 1])]
