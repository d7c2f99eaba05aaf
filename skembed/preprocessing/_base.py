"""What the four preprocessors share: ``fit``, ``partial_fit`` and Dask take the same steps."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from .._data.chunks import Chunk, ChunkSource, ColumnSubset
from .._data.dataset import Dataset, LoadedData
from .._data.formats import infer_number_formats
from .._estimator import Fitted, TableEstimator, fitted_state, with_fit
from .._persistence.state import parameter_defaults
from .._table import NUMERICAL, Schema, Table, read_table, warn_of_file_faults
from .._utils.messages import merging_warnings
from .._utils.records import Class, register
from .._utils.rules import MissingValues, TableLike, TargetLike


class Preprocessor(TransformerMixin, TableEstimator[Fitted]):
    """Base of the preprocessors, whose fitted value keeps a summary for ``partial_fit``."""

    missing_values: MissingValues | None
    _preserved_dtypes: ClassVar[list[str]] = []
    # Inside a model, it must not store the numbers of single rows, so it keeps no sample of them.
    _is_in_model = False

    def _update(self, source: ChunkSource, schema: Schema, earlier: Fitted | None) -> Fitted:
        """Summarise ``source``, merge that with the ``earlier`` summary, and finish."""
        raise NotImplementedError

    def _condense(self, fitted: Fitted) -> Fitted:
        """The fitted value with its summary cut down to what ``fit`` keeps."""
        return fitted

    def _uses_target(self) -> bool:
        return False

    def _fit_dataset(self, read: Callable[[bool], Dataset]) -> None:
        self._check_params()
        data = read(self._uses_target())
        with merging_warnings():
            schema = self._with_layouts(self._schema_of(data.header, data.sampled()), data, None)
            fitted = self._update(data, schema, None)
        self._adopt(self._condense(fitted))

    def _declared_roles(self, schema: Schema) -> list[str | None]:
        return [NUMERICAL] * len(schema)

    def _schema_of(self, header: Table, source: ChunkSource) -> Schema:
        schema = Schema.of(header, self.missing_values)
        return infer_number_formats(schema, source, self._declared_roles(schema))

    def _with_layouts(self, schema: Schema, source: ChunkSource, earlier: Fitted | None) -> Schema:
        """The schema with the layout of each column of text that is read as times."""
        return schema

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
        self._fit_dataset(lambda _: LoadedData(self._chunk(read_table(X), y)))
        return self

    def partial_fit(self, X: TableLike, y: TargetLike | None = None) -> Self:
        """Learn from one more chunk of rows; the arguments are those of ``fit``.

        Tokens, edges and the output's width can move until the last chunk.
        """
        self._check_params()
        earlier = fitted_state(self) if hasattr(self, "_fitted") else None
        if earlier is None:
            table = read_table(X)
            schema = self._schema_of(table, Chunk.of(table))
        else:
            table = earlier.schema.wrap(X, type(self).__name__)
            schema = earlier.schema.with_blank(())
        chunk = self._chunk(table, y)
        self._adopt(self._update(chunk, self._with_layouts(schema, chunk, earlier), earlier))
        return self

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> np.ndarray:
        """Output names: those of the input columns."""
        return np.array(fitted_state(self).schema.input_names(input_features), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._uses_target()
        tags.transformer_tags.preserves_dtype = self._preserved_dtypes
        return tags


def fit_on_columns(
    preprocessor: Preprocessor[Fitted],
    source: ChunkSource,
    schema: Schema,
    positions: Sequence[int],
) -> Fitted:
    """Fit a preprocessor in place, on some columns of a table whose formats ``schema`` knows.

    This is how the estimators that train fit theirs. Returns the fitted value with all of its
    summary, of which the preprocessor itself keeps less.
    """
    own = schema.select(positions)
    preprocessor.set_params(missing_values=own.missing_values)
    preprocessor._is_in_model = True
    fitted = preprocessor._update(ColumnSubset(source, schema, positions), own, None)
    preprocessor._adopt(preprocessor._condense(fitted))
    return fitted


def stored_in_models_as(name: str) -> Callable[[Class], Class]:
    """Inside a model's pickle, store a fitted preprocessor as a record of this type.

    So the pickle names no class but the model's own, which is all that skops is told to trust.
    """

    def entries_of(preprocessor: Preprocessor[Any]) -> dict[str, object]:
        defaults = parameter_defaults(type(preprocessor))
        given = {k: v for k, v in preprocessor.get_params().items() if v is not defaults[k]}
        return {"parameters": given, "fitted": fitted_state(preprocessor)}

    def decorate(cls: Class) -> Class:
        register(
            name, cls, entries_of, lambda parameters, fitted: with_fit(cls(**parameters), fitted)
        )
        return cls

    return decorate


def read_output(X: TableLike, width: int) -> np.ndarray:
    """The argument of ``inverse_transform``, as float64."""
    numbers = read_table(X).numbers()
    if numbers.shape[1] != width:
        raise ValueError(f"X has {numbers.shape[1]} columns, but transform gives {width}.")
    return numbers
