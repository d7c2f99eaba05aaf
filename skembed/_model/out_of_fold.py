"""The vectors of a pipeline's own training rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._data.chunks import NO_FOLD
from .._table import Table
from .._utils.messages import quietly
from .model import FittedModel, Output


@dataclass(frozen=True)
class OutOfFold:
    """Gives each row its vector from a model that has not learned from that row's target."""

    # For each fold, the model of that fold alone. It is empty if the rows need no such care.
    by_fold: Sequence[FittedModel]
    # The mean of the folds, for the rows that are in none.
    mean: FittedModel

    def infer(
        self, table: Table, positions: np.ndarray, folds: np.ndarray, output: Output
    ) -> np.ndarray:
        """The vectors of a table, of which the rows at ``positions`` were dealt to ``folds``. A row
        that was shared out among several takes the last of them."""
        if not self.by_fold:
            return self.mean.infer(table, output)
        fold_of = np.full(table.n_rows, NO_FOLD)
        fold_of[positions] = folds
        vectors = self.mean.empty_output(table.n_rows, output)
        # The fit has given every warning about these rows.
        with quietly():
            for k, model in [*enumerate(self.by_fold), (NO_FOLD, self.mean)]:
                if len(rows := np.flatnonzero(fold_of == k)):
                    vectors[rows] = model.infer(table.rows(rows), output)
        return vectors
