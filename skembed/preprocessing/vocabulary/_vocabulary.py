"""One integer token for each cell of a table."""

from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from ..._data.chunks import ChunkSource
from ..._data.formats import infer_layouts
from ..._estimator import fitted_state, with_fit
from ..._persistence.state import public
from ..._table import CATEGORICAL, Schema, declared_roles
from ..._utils import rules
from ..._utils.limits import allocate
from ..._utils.records import stored_as
from ..._utils.rules import ColumnList, MissingValues, TableLike
from .._base import Preprocessor, read_output, stored_in_models_as
from ._batch import Baseline, BatchCheck
from ._counts import VOCABULARY_RULES, CategoryCounter, ColumnCounts, present_cells
from ._tokens import Vocabulary

_UNKNOWN, _NUMBER = "[UNK]", "[num]"


@stored_as("fitted_vocabulary")
class FittedVocabulary:
    schema: Schema
    # The role that the user gave each column, if any.
    declared: list[str | None]
    summary: list[ColumnCounts]
    vocabulary: Vocabulary

    @cached_property
    def batch_check(self) -> BatchCheck:
        """It looks only for unseen categories."""
        columns = self.vocabulary.columns
        baselines = [Baseline(known=None if own.has_value_token else own) for own in columns]
        return BatchCheck(self.schema, baselines, self.summary[0]["n_rows"])

    def values(self, unknown: object) -> np.ndarray:
        """What each token stands for."""
        values = np.full(len(self.vocabulary.column_of), _NUMBER, dtype=object)
        values[: len(self.schema)] = unknown
        for start, column in zip(self.vocabulary.offsets, self.vocabulary.columns, strict=False):
            values[start : start + len(column.categories)] = column.categories
        return values


@public
@stored_in_models_as("feature_vocabulary")
class FeatureVocabulary(Preprocessor[FittedVocabulary]):
    """Give each cell an integer token, from one vocabulary for the whole table.

    Tokens 0 ... n_columns - 1 are each column's ``[UNK]``, for missing, unseen and too rare
    values. Then come, column by column, a categorical column's categories in order of first
    appearance, or one ``[num]`` token for any other column.

    Parameters
    ----------
    numerical, categorical, time : list, optional
        Names or positions of columns whose role should not be inferred.
    min_frequency : int or float, default=1
        The count, or fraction of the rows, that a category needs to get a token.
    max_categories : int, optional
        Keep at most this many categories of each column, the most frequent.
    missing_values : list or dict, optional
        Further values that mean missing, for all columns or by column.

    Attributes
    ----------
    vocabulary_ : DataFrame
        The ``column``, ``value`` and ``token`` of every entry.
    {columns_in}

    Examples
    --------
    >>> from skembed import FeatureVocabulary
    >>> FeatureVocabulary().fit_transform([["red", 1.5], ["blue", None]]).tolist()
    [[2, 4], [3, 1]]
    """

    _: KW_ONLY
    numerical: ColumnList | None = None
    categorical: ColumnList | None = None
    time: ColumnList | None = None
    min_frequency: float = 1
    max_categories: int | None = None
    missing_values: MissingValues | None = None

    _rules: ClassVar[dict[str, rules.Rule]] = VOCABULARY_RULES

    def _declared_roles(self, schema: Schema) -> list[str | None]:
        return declared_roles(
            schema.names, numerical=self.numerical, categorical=self.categorical, time=self.time
        )

    def _with_layouts(
        self, schema: Schema, source: ChunkSource, earlier: FittedVocabulary | None
    ) -> Schema:
        declared = earlier.declared if earlier else self._declared_roles(schema)
        unknown = [c.position for c in schema.columns if not (c.role or declared[c.position])]
        return infer_layouts(schema, source, unknown)

    def _update(
        self, source: ChunkSource, schema: Schema, earlier: FittedVocabulary | None
    ) -> FittedVocabulary:
        declared = earlier.declared if earlier else self._declared_roles(schema)
        counter = CategoryCounter(schema, declared, self.min_frequency, self.max_categories)
        summary = counter.summarise(source)
        summary = counter.merge(earlier.summary, summary) if earlier else summary
        schema, vocabulary = counter.finish(summary)
        return FittedVocabulary(schema, declared, summary, vocabulary)

    def _condense(self, fitted: FittedVocabulary) -> FittedVocabulary:
        # Rare values may be identifiers, which have no place in a stored model.
        summary: list[ColumnCounts] = [
            {**column, "values": kept.categories, "counts": kept.counts, "warning": None}
            for column, kept in zip(fitted.summary, fitted.vocabulary.columns, strict=True)
        ]
        return replace(fitted, summary=summary)

    def _output_dtype(self) -> DTypeLike:
        return np.int64

    def transform(self, X: TableLike) -> np.ndarray:
        """The tokens of a table, as an int64 array of the same shape."""
        fitted, table = self._read(X)
        vocabulary = fitted.vocabulary
        output = allocate((table.n_rows, table.n_columns), np.int64, "the number of columns", "F")
        for rows, chunk in table.chunks(width=1):
            for j, column in enumerate(fitted.schema.columns):
                if column.role == CATEGORICAL:
                    output[rows, j] = vocabulary.tokens(chunk, j)
                else:
                    present = present_cells(chunk, j, column.role, bool(fitted.declared[j]))
                    output[rows, j] = np.where(present, vocabulary.offsets[j], j)
        return output

    @property
    def vocabulary_(self) -> pd.DataFrame:
        """A frame with the ``column``, ``value`` and ``token`` of every entry."""
        fitted = fitted_state(self)
        column_of = fitted.vocabulary.column_of
        return pd.DataFrame({
            "column": [fitted.schema.names[j] for j in column_of],
            "value": pd.Series(fitted.values(_UNKNOWN), dtype=object),
            "token": np.arange(len(column_of)),
        })  # fmt: skip

    def inverse_transform(self, X: TableLike) -> np.ndarray:
        """An object array of categories, with NaN for ``[UNK]`` and ``"[num]"`` for numbers."""
        fitted = fitted_state(self)
        column_of, names = fitted.vocabulary.column_of, fitted.schema.names
        numbers = read_output(X, len(names))
        tokens = np.nan_to_num(numbers).clip(0, len(column_of) - 1).astype(np.intp)
        foreign = (tokens != numbers) | (column_of[tokens] != np.arange(len(names)))
        if foreign.any():
            row, j = np.argwhere(foreign)[0]
            raise ValueError(
                f"{numbers[row, j]:g} is not a token of column {names[j]!r}; see vocabulary_."
            )
        return np.asarray(fitted.values(np.nan)[tokens])


def extended_vocabulary(
    estimator: FeatureVocabulary, source: ChunkSource, schema: Schema
) -> tuple[FeatureVocabulary, list[ColumnCounts]]:
    """A copy of a fitted vocabulary that also has the new categories of ``source``, and the
    counts of that source. ``schema`` gives every column's role."""
    fitted, roles = fitted_state(estimator), [column.role for column in schema.columns]
    counter = CategoryCounter(schema, roles, estimator.min_frequency, estimator.max_categories)
    counts = counter.summarise(source, schema.blank)
    extended = replace(fitted, summary=counts, vocabulary=counter.extend(fitted.vocabulary, counts))
    if filled := fitted.schema.blank - schema.blank:
        pairs = zip(fitted.schema.columns, schema.columns, strict=True)
        columns = tuple(new if old.position in filled else old for old, new in pairs)
        extended = replace(extended, schema=replace(fitted.schema, columns=columns))
    return with_fit(estimator, estimator._condense(extended)), counts
