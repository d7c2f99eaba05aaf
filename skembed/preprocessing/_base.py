"""What the four preprocessors share: ``fit``, ``partial_fit`` and Dask take the same steps."""

from typing import Self

import numpy as np
from sklearn.base import TransformerMixin

from .._data.chunks import Chunk, Dataset, Source
from .._data.memory import LoadedData
from .._estimator import Fitted, TableEstimator, fitted_state
from .._stats.written import settle_numbers
from .._table import NUMERICAL, Schema, Table, read_table, warn_of_file_faults
from .._utils.types import MissingValues, TableLike, TargetLike


class Preprocessor(TransformerMixin, TableEstimator[Fitted]):
    """Base of the preprocessors, whose fitted value keeps a summary for ``partial_fit``."""

    missing_values: MissingValues | None

    def _update(self, source: Source, schema: Schema, earlier: Fitted | None) -> Fitted:
        """Summarise ``source``, merge that with the ``earlier`` summary, and finish."""
        raise NotImplementedError

    def _condense(self, fitted: Fitted) -> Fitted:
        """What ``fit`` keeps of its summary."""
        return fitted

    def _learn(self, data: Dataset) -> Fitted:
        return self._condense(
            self._update(data, self._schema_of(data.header, data.sampled()), None)
        )

    def _declared_roles(self, schema: Schema) -> list[str | None]:
        return [NUMERICAL] * len(schema)

    def _schema_of(self, header: Table, source: Source) -> Schema:
        schema = Schema.of(header, self.missing_values)
        return settle_numbers(schema, source, self._declared_roles(schema))

    def _chunk(self, table: Table, y: TargetLike | None) -> Chunk:
        if y is None and self._uses_target():
            raise ValueError("strategy='tree' requires y to be passed, but the target y is None.")
        warn_of_file_faults(table)
        return Chunk.of(table, y if self._uses_target() else None)

    def fit(self, X: TableLike, y: TargetLike | None = None) -> Self:
        """Learn from a table, forgetting any earlier fit.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            A pandas or polars frame, an Arrow table, a NumPy array, or a list of rows or dicts.
        y : array-like of shape (n_rows,), optional
            Used only by ``PiecewiseBinner(strategy="tree")``.
        """
        return self._fit_dataset(lambda _: LoadedData(self._chunk(read_table(X), y)))

    def partial_fit(self, X: TableLike, y: TargetLike | None = None) -> Self:
        """Learn from one more chunk of rows; the arguments are those of ``fit``.

        Tokens, edges and the output's width can move until the last chunk.
        """
        self._check_params()
        earlier = fitted_state(self) if hasattr(self, "_fitted") else None
        if earlier is None:
            table = read_table(X)
            schema = self._schema_of(table, Chunk(table))
        else:
            table = earlier.schema.wrap(X, type(self).__name__)
            schema = earlier.schema.with_blank(())
        self._adopt(self._update(self._chunk(table, y), schema, earlier))
        return self


def read_output(X: TableLike, width: int) -> np.ndarray:
    """The argument of ``inverse_transform``, as float64."""
    numbers = read_table(X).numbers()
    if numbers.shape[1] != width:
        raise ValueError(f"X has {numbers.shape[1]} columns, but transform gives {width}.")
    return numbers
