"""Shapley values of a prediction, with the input columns as the players.

An MLP's first layer, the skip connection and the linear model are all sums over the columns. So a
column can be left out, or take another row's value, without embedding the row again.
"""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from itertools import product

import numpy as np

from .._columns.reading import chunk_width, encode_table
from .._data.encoded import Rows
from .._forecast.level import Level, add_level
from .._head.backbones import NoBackbone, SharedMLP
from .._head.layer import Weights
from .._head.network import block_rows
from .._table import Table
from .._utils.limits import allocate
from .._utils.ops import NUMPY
from .._utils.parallel import thread_map
from .fold import BoundFolds, ColumnMeans, Fold
from .linear import Blend
from .model import FittedModel

# From (n_rows, width) to (n_members, n_rows, n_outputs).
Function = Callable[[np.ndarray], np.ndarray]

# All coalitions are evaluated if there are at most this many, and otherwise about this many.
_N_COALITIONS = 512
_MIN_ORDERS = 4
_SHAPLEY_FLOATS = 2**22


class ColumnTerms:
    """A fold's model, written as a function of a sum that has one term for each input column.

    ``of`` gives the terms, and ``finish`` takes their sum to the fold's outputs, before any level
    is added.
    """

    def __init__(self, fold: Fold, blend: Blend | None) -> None:
        self._fold, self._blend = fold, blend if fold.linear else None
        self._bound = BoundFolds(NUMPY, [fold], None).network
        self._n_columns, column_of = len(fold.spec.schema), fold.network.column_of
        self._matrix, self._rest = self._split_network()
        if fold.network.has_skip:
            self._matrix = np.hstack([self._matrix, fold.weights["output.skip"]])
        self._places = [np.flatnonzero(column_of == j) for j in range(self._n_columns)]
        self.width = self._matrix.shape[1] + fold.n_outputs * bool(self._blend)
        network = fold.network
        is_split = isinstance(network.backbone, SharedMLP | NoBackbone)
        # About how many numbers a row takes up in ``finish``.
        self.d_widest = max(self.width, network.n_member_outputs if is_split else network.d_widest)
        # About how many times less arithmetic that is than the whole network.
        self.saving = 1 + is_split * len(column_of) / (self._matrix.shape[1] + fold.n_outputs)

    def _split_network(self) -> tuple[np.ndarray, Function]:
        """The matrix that the backbone's input is first multiplied by, and all that follows."""
        backbone, weights = self._fold.network.backbone, self._fold.weights
        if isinstance(backbone, NoBackbone):
            return weights["output.weight"].T, lambda x: (x + weights["output.bias"])[None]
        if isinstance(backbone, SharedMLP):
            matrix, hidden = backbone.split(Weights(weights).under("backbone"))
            return matrix, lambda x: self._bound.output_layer(hidden(x)[None])[0]
        identity = np.eye(len(self._fold.network.column_of), dtype=np.float32)
        return identity, lambda x: self._bound.output_layer(self._bound.backbone(x[None]))[0]

    def _linear_terms(self, inputs: Mapping[str, np.ndarray], n_rows: int) -> np.ndarray:
        linear, n_outputs = self._fold.linear, self.width - self._matrix.shape[1]
        terms = np.zeros((n_rows, self._n_columns, n_outputs), np.float32)
        if linear is not None and self._blend is not None:
            for name, given in self._fold.spec.linear_inputs.items():
                own = linear.terms_by_column(name, inputs[name], len(given.positions))
                terms[:, list(given.positions)] += own
        return terms

    def _joined(self, embedded: np.ndarray, linear: np.ndarray) -> np.ndarray:
        network = [embedded[:, places] @ self._matrix[places] for places in self._places]
        return np.concatenate([np.stack(network, axis=1), linear], axis=2, dtype=np.float32)

    def of(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each column's term, of shape (n_rows, n_columns, width)."""
        embedded = self._bound.embed(inputs)[0]
        return self._joined(embedded, self._linear_terms(inputs, len(embedded)))

    def means(self, rows: Rows) -> ColumnMeans:
        embedded = self._bound.embed(rows.inputs)[0]
        linear = self._linear_terms(rows.inputs, rows.n_rows)
        return ColumnMeans(
            *(np.average(x, 0, rows.weights).astype(np.float32) for x in (embedded, linear))
        )

    def of_means(self, means: ColumnMeans) -> np.ndarray:
        """Each column's mean term, of shape (n_columns, width)."""
        return np.asarray(self._joined(means.embedded[None], means.linear[None])[0])

    def finish(self, sums: np.ndarray) -> np.ndarray:
        """Run the rest of the model on ``sums`` of the columns' terms, of shape (n_rows, width).
        The outputs have shape (n_members, n_rows, n_outputs)."""
        fold, stop = self._fold, self._matrix.shape[1]
        start = stop - fold.n_outputs * fold.network.has_skip
        outputs = self._rest(sums[:, :start])
        if fold.network.has_skip:
            outputs = outputs + sums[:, start:stop]
        if self._blend is None or fold.linear is None:
            return outputs
        terms = sums[:, stop:] + fold.linear.bias
        return self._blend.mix(NUMPY, outputs, terms, fold.linear.constant)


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
        weights = ((ranks == steps - 1) * 1.0 - (ranks == steps)).reshape(-1, n_columns)
        weights /= len(ranks)
    # In both cases, the first coalition is the empty one.
    return masks, np.c_[weights, np.arange(len(masks)) == 0]


def shapley_values(model: FittedModel, table: Table) -> np.ndarray:
    """The contributions and the baseline, of shape (n_rows, n_columns + 1, n_outputs)."""
    shape = table.n_rows, table.n_columns + 1, model.network.n_outputs
    values = allocate(shape, np.float64, None)
    values[:] = 0
    for fold in model.folds:
        game = _CoalitionValues(fold, ColumnTerms(fold, model.blend))
        for rows, chunk in table.chunks(chunk_width(fold.spec.encodings)):
            inputs = encode_table(fold.spec.encodings, chunk)
            blocks = [slice(i, i + game.n_rows) for i in range(0, chunk.n_rows, game.n_rows)]
            found = thread_map(partial(game.values, inputs), blocks, chunk.n_rows * 2**12)
            values[rows] += np.concatenate(found) / len(model.folds)
    return values


class _CoalitionValues:
    """One fold's prediction for each coalition: a set of columns that are present, while all others
    take their mean over the training rows."""

    def __init__(self, fold: Fold, column_terms: ColumnTerms) -> None:
        assert fold.means is not None
        self._fold = fold
        self._summands = column_terms
        self._means = column_terms.of_means(fold.means)
        self._masks, self._weights = coalitions(len(fold.spec.schema))
        width = max(column_terms.width, fold.network.n_member_outputs)
        self.n_rows = max(_SHAPLEY_FLOATS // (len(self._masks) * width), 1)
        self._levels: list[tuple[Level, bool, np.ndarray]] = []
        if level := fold.spec.level:
            keys = level.grid.key_positions
            cases, index = np.unique(
                self._masks[:, [*keys, level.grid.position]], axis=0, return_inverse=True
            )
            for i, (*has_keys, has_date) in enumerate(cases):
                averaged = level.averaged_except(np.compress(has_keys, keys).tolist())
                self._levels.append((averaged, has_date, index.ravel() == i))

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
