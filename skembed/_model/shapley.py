"""Shapley values of a prediction, with the input columns as the players."""

import math
from functools import lru_cache, partial
from itertools import product

import numpy as np

from .._forecast.level import Level, add_level
from .._network.encoder import chunk_width, encode_table
from .._network.network import block_rows
from .._table import Table
from .._utils.limits import allocate
from .._utils.ops import NUMPY
from .._utils.parallel import thread_map
from .fold import Fold
from .model import FittedModel
from .summands import Summands

# All coalitions are evaluated if there are at most this many, and otherwise about this many.
_N_COALITIONS = 512
_MIN_ORDERS = 4
_BLOCK_FLOATS = 2**22


@lru_cache(1)
def coalitions(n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the columns that are present, as (n_coalitions, n_columns), and the matrix that
    takes the coalitions' values to each column's contribution and then the baseline."""
    if 2**n_columns <= _N_COALITIONS:
        masks = np.array(list(product([False, True], repeat=n_columns)))
        # The chance that, in a random order, just these s others come before a given column.
        chances = np.array(
            [1 / (n_columns * math.comb(n_columns - 1, s)) for s in range(n_columns)]
        )
        others = masks.sum(axis=1, keepdims=True) - masks
        weights = np.where(masks, 1, -1) * chances[others]
    else:
        # The columns join in a few fixed orders. With each order also reversed, interactions of
        # two columns are shared exactly.
        n_orders = max(_N_COALITIONS // (n_columns + 1), _MIN_ORDERS) // 2
        ranks = np.random.default_rng(0).random((n_orders, n_columns)).argsort(axis=1)
        ranks = np.concatenate([ranks, n_columns - 1 - ranks])[:, None, :]
        steps = np.arange(n_columns + 1)[:, None]
        masks = (ranks < steps).reshape(-1, n_columns)
        weights = ((ranks == steps - 1) * 1.0 - (ranks == steps)).reshape(-1, n_columns) / len(
            ranks
        )
    # In both cases, the first coalition is the empty one.
    return masks, np.c_[weights, np.arange(len(masks)) == 0]


def shapley_values(model: FittedModel, table: Table) -> np.ndarray:
    """The contributions and the baseline, of shape (n_rows, n_columns + 1, n_outputs)."""
    shape = table.n_rows, table.n_columns + 1, model.network.n_outputs
    values = allocate(shape, np.float64, None)
    values[:] = 0
    for k, fold in enumerate(model.folds):
        game = _Game(fold, Summands(fold, model.blend))
        for rows, chunk in table.chunks(chunk_width(fold.spec.encodings)):
            inputs = encode_table(fold.spec.encodings, chunk, quiet=k > 0)
            blocks = [slice(i, i + game.n_rows) for i in range(0, chunk.n_rows, game.n_rows)]
            found = thread_map(partial(game.values, inputs), blocks, chunk.n_rows * 2**12)
            values[rows] += np.concatenate(found) / len(model.folds)
    return values


class _Game:
    """One fold's prediction, where a column that is absent takes its mean over the training
    rows."""

    def __init__(self, fold: Fold, summands: Summands) -> None:
        assert fold.means is not None
        self._fold, self._summands, self._means = fold, summands, summands.of_means(fold.means)
        self._masks, self._weights = coalitions(len(fold.spec.schema))
        width = max(summands.width, fold.network.n_member_outputs)
        self.n_rows = max(_BLOCK_FLOATS // (len(self._masks) * width), 1)
        self._levels: list[tuple[Level, bool, np.ndarray]] = []
        if level := fold.spec.level:
            keys = level.grid.key_positions
            cases, index = np.unique(
                self._masks[:, [*keys, level.grid.position]], axis=0, return_inverse=True
            )
            self._levels = [
                (
                    level.averaged_except(np.compress(case[:-1], keys).tolist()),
                    case[-1],
                    index.ravel() == i,
                )
                for i, case in enumerate(cases)
            ]

    def _level_inputs(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The centre and spread of each row under each coalition, one row after another."""
        if not self._levels:
            return {}
        series, cells = inputs["series"][:, 0], inputs["cell"][:, 0]
        shape = len(series), len(self._masks), self._fold.n_outputs
        both = {name: np.empty(shape, np.float32) for name in ("centre", "spread")}
        for level, has_date, is_case in self._levels:
            for name, x in level.at(NUMPY, series, cells if has_date else cells * np.nan).items():
                both[name][:, is_case] = x[:, None]
        return {name: x.reshape(-1, shape[2]) for name, x in both.items()}

    def values(self, inputs: dict[str, np.ndarray], rows: slice) -> np.ndarray:
        inputs = {name: x[rows] for name, x in inputs.items()}
        changes = self._summands.of(inputs) - self._means
        sums = self._masks.astype(np.float32) @ changes
        sums += self._means.sum(axis=0)
        sums = sums.reshape(-1, sums.shape[-1])
        size = block_rows(self._summands.d_widest)
        parts = [self._summands.finish(sums[i : i + size]) for i in range(0, len(sums), size)]
        outputs = add_level(np.concatenate(parts, axis=1), self._level_inputs(inputs))
        predictions = self._fold.task.link(NUMPY, outputs)
        return np.asarray(self._weights.T @ predictions.reshape(len(changes), len(self._masks), -1))
