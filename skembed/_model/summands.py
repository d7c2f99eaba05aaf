"""A fold's model as a function of a sum that has one term for each input column.

An MLP's first layer, the skip and the linear model are all sums over the columns. So a column can
be left out, or take another row's value, without embedding the row again.
"""

from collections.abc import Callable, Mapping

import numpy as np

from .._data.encoded import Encoded
from .._network.layers.backbones import NoBackbone, SharedMLP
from .._network.layers.base import Weights
from .._utils.ops import NUMPY
from .fold import BoundFolds, ColumnMeans, Fold
from .linear import Blend

# From (n_rows, width) to (n_members, n_rows, n_outputs).
Function = Callable[[np.ndarray], np.ndarray]


class Summands:
    """``finish(of(inputs).sum(axis=1))`` is a fold's outputs, before any level is added."""

    def __init__(self, fold: Fold, blend: Blend | None) -> None:
        self._fold, self._blend = fold, blend if fold.linear else None
        self._bound = BoundFolds(NUMPY, [fold], None).network
        self._n_columns, owners = len(fold.spec.schema), fold.network.owners
        self._matrix, self._rest = self._split_network()
        if fold.network.has_skip:
            self._matrix = np.hstack([self._matrix, fold.weights["head.skip"]])
        self._places = [np.flatnonzero(owners == j) for j in range(self._n_columns)]
        self.width = self._matrix.shape[1] + fold.n_outputs * bool(self._blend)
        network = fold.network
        is_split = isinstance(network.backbone, SharedMLP | NoBackbone)
        # About how many numbers a row takes up in ``finish``.
        self.d_widest = max(self.width, network.n_member_outputs if is_split else network.d_widest)
        # About how many times less arithmetic that is than the whole network.
        self.saving = 1 + is_split * len(owners) / (self._matrix.shape[1] + fold.n_outputs)

    def _split_network(self) -> tuple[np.ndarray, Function]:
        """The matrix that the backbone's input is first multiplied by, and all that follows."""
        backbone, weights = self._fold.network.backbone, self._fold.weights
        if isinstance(backbone, NoBackbone):
            return weights["head.weight"].T, lambda x: (x + weights["head.bias"])[None]
        if isinstance(backbone, SharedMLP):
            matrix, hidden = backbone.split(Weights(weights).under("backbone"))
            return matrix, lambda x: self._bound.head(hidden(x)[None])[0]
        identity = np.eye(len(self._fold.network.owners), dtype=np.float32)
        return identity, lambda x: self._bound.head(self._bound.backbone(x[None]))[0]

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

    def means(self, rows: Encoded[np.ndarray]) -> ColumnMeans:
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
