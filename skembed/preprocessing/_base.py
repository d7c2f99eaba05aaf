"""Fitting as "summarise a chunk, merge summaries, finish"."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin

from .._base import TableEstimator
from .._source import Chunk, Dataset, Source
from .._table import Table, read_table, warn_of_empty_rows


class Preprocessor(TransformerMixin, TableEstimator):
    """Base of the preprocessors: ``fit``, ``partial_fit`` and Dask share the steps below."""

    # Plain arrays and builtins, since it is stored for a later partial_fit.
    _summary: Any

    def _start(self, table: Table, source: Source) -> None:
        """Resolve the parameters against the columns, before the first summary."""

    def _summarise(self, chunk: Chunk) -> Any:
        raise NotImplementedError

    def _merge(self, first: Any, second: Any) -> Any:
        raise NotImplementedError

    def _finish(self, summary: Any) -> None:
        """Set the fitted attributes, ``_blanked`` among them."""
        raise NotImplementedError

    def _condense(self, summary: Any) -> Any:
        """What ``fit`` keeps of its summary."""
        return summary

    def _output_dtype(self) -> Any:
        return self.dtype

    def _fit_data(self, data: Dataset) -> Self:
        return self._fit_source(data.header, data)

    def _summarise_source(self, source: Source) -> Any:
        self._blanked = []
        return source.reduce(
            lambda chunk: self._summarise(replace(chunk, table=self._view(chunk.table))),
            self._merge,
        )

    def _fit_source(self, header: Table, source: Source) -> Self:
        """Fit on all of ``source``, whose columns are those of ``header``."""
        with self._fitting():
            self._fix_columns(header)
            self._start(header, source)
            summary = self._summarise_source(source)
            self._finish(summary)
            self._summary = self._condense(summary)
        return self

    def _read_chunk(self, X: Any, y: Any) -> Chunk:
        chunk = Chunk.read(X, y if self._uses_target() else None)
        warn_of_empty_rows(chunk.table)
        return chunk

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a table, forgetting any earlier fit.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            A pandas or polars frame, an Arrow table, a NumPy array or a list of rows.
        y : array-like of shape (n_rows,), optional
            Used only by ``PiecewiseBinner(strategy="tree")``.
        """
        chunk = self._read_chunk(X, y)
        return self._fit_source(chunk.table, chunk)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one more chunk of rows; the arguments are those of ``fit``.

        Tokens, edges and the output's width can move until the last chunk.
        """
        chunk = self._read_chunk(X, y)
        is_first = not hasattr(self, "n_features_in_")
        with self._fitting(afresh=False):
            if is_first:
                self._fix_columns(chunk.table)
                self._start(chunk.table, chunk)
            else:
                self._check_columns(chunk.table)
            summary = self._summarise_source(chunk)
            self._summary = summary if is_first else self._merge(self._summary, summary)
            self._finish(self._summary)
        return self

    def _read_output(self, X: Any, width: int) -> np.ndarray:
        """The argument of ``inverse_transform``, as float64."""
        numbers = read_table(X).numbers()
        if numbers.shape[1] != width:
            raise ValueError(f"X has {numbers.shape[1]} columns, but transform gives {width}.")
        return numbers
