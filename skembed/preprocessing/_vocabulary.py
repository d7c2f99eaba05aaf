"""One integer token for each cell of a table."""

from itertools import repeat
from numbers import Integral
from typing import Any, ClassVar, TypedDict

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from .. import _params as rules
from .._limits import allocate
from .._messages import warn
from .._source import Chunk, Source
from .._state import public
from .._table import (
    CATEGORICAL,
    NUMERICAL,
    TIME,
    Table,
    TimeFormat,
    declared_roles,
    infer_role,
    merge_roles,
)
from ._base import Preprocessor
from ._spelling import fold, warn_of_twins, warn_of_unseen

VOCABULARY_RULES = {
    "numerical": rules.COLUMNS,
    "categorical": rules.COLUMNS,
    "time": rules.COLUMNS,
    "min_frequency": rules.integer(1) | rules.number(0, 1),
    "max_categories": rules.integer(1) | rules.NONE,
    "missing_values": rules.MISSING_VALUES,
}
_UNKNOWN, _NUMBER = "[UNK]", "[num]"
# With max_categories set, merging counts exactly up to this many values of a column.
_MAX_COUNTED = 1_000_000


class _ColumnSummary(TypedDict):
    role: str | None  # None while the column is all missing
    n_rows: int
    n_present: int
    values: np.ndarray  # categories, in order of first appearance
    counts: np.ndarray
    doubt: str | None  # a warning about the role


def _counted(keys: list[Any], counts: list[int]) -> tuple[np.ndarray, np.ndarray]:
    totals: dict[Any, int] = {}
    for key, count in zip(keys, counts, strict=True):
        if key is not None:
            totals[key] = totals.get(key, 0) + count
    return np.array(list(totals), dtype=object), np.array(list(totals.values()), dtype=np.int64)


def _most_frequent(counts: np.ndarray, minimum: float, limit: int | None) -> np.ndarray:
    ranked = np.argsort(-counts, kind="stable")[:limit]
    return np.sort(ranked[counts[ranked] >= minimum])


@public
class FeatureVocabulary(Preprocessor):
    """Give each cell an integer token, from one vocabulary for the whole table.

    Tokens 0 ... n_columns - 1 are each column's ``[UNK]``, for missing, unseen and too rare
    values. Then come, column by column, one ``[num]`` token for a numerical or time column, or
    the column's categories in order of first appearance.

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

    Examples
    --------
    >>> from skembed import FeatureVocabulary
    >>> FeatureVocabulary().fit_transform([["red", 1.5], ["blue", None]]).tolist()
    [[2, 4], [3, 1]]
    """

    _rules: ClassVar[dict[str, rules.Rule]] = VOCABULARY_RULES

    def __init__(
        self,
        *,
        numerical: Any = None,
        categorical: Any = None,
        time: Any = None,
        min_frequency: float = 1,
        max_categories: int | None = None,
        missing_values: Any = None,
    ) -> None:
        self.numerical = numerical
        self.categorical = categorical
        self.time = time
        self.min_frequency = min_frequency
        self.max_categories = max_categories
        self.missing_values = missing_values

    def _start(self, table: Table, source: Source) -> None:
        roles = declared_roles(
            table, numerical=self.numerical, categorical=self.categorical, time=self.time
        )
        self._declared = [roles.get(j) for j in range(table.n_columns)]
        self._roles = self._declared

    def _summarise(self, chunk: Chunk) -> list[_ColumnSummary]:
        table, summary = chunk.table, []
        for j, known in enumerate(self._roles):
            role, doubt = (known, None) if known else infer_role(table, j)
            values, counts = _counted([], [])
            if role == CATEGORICAL:
                codes, keys = table.categories(j)
                cells = np.bincount(codes % len(keys), minlength=len(keys))
                values, counts = _counted(keys, cells.tolist())
            is_valued = role in (NUMERICAL, TIME)
            n_present = int(self._present(table, j, role).sum() if is_valued else counts.sum())
            summary.append(
                _ColumnSummary(
                    role=role if n_present else None,
                    n_rows=table.n_rows,
                    n_present=n_present,
                    values=values,
                    counts=counts,
                    doubt=doubt,
                )
            )
        return summary

    def _present(self, table: Table, j: int, role: str | None) -> np.ndarray:
        """Which cells of a numerical or time column hold a value."""
        if role == NUMERICAL or table.column(j).dtype.kind in "fiu":
            return ~np.isnan(table.numbers([j])[:, 0])
        if self._declared[j] is None or table.column(j).dtype.kind == "M":
            return ~np.isnan(table.times(j, TimeFormat(timezone="UTC")).seconds)
        # Text that was declared a time may be in any layout.
        codes, keys = table.categories(j)
        return np.array([key is not None and fold(key) != "" for key in keys])[codes]

    def _merge(
        self, first: list[_ColumnSummary], second: list[_ColumnSummary]
    ) -> list[_ColumnSummary]:
        merged = []
        for a, b, name in zip(first, second, self._names, strict=True):
            values, counts = _counted(
                [*a["values"], *b["values"]], [*a["counts"].tolist(), *b["counts"].tolist()]
            )
            if self.max_categories is not None and len(counts) > _MAX_COUNTED:
                kept = _most_frequent(counts, 1, max(_MAX_COUNTED, self.max_categories))
                values, counts = values[kept], counts[kept]
            merged.append(
                _ColumnSummary(
                    role=merge_roles(a["role"], b["role"], name),
                    n_rows=a["n_rows"] + b["n_rows"],
                    n_present=a["n_present"] + b["n_present"],
                    values=values,
                    counts=counts,
                    doubt=a["doubt"] or b["doubt"],
                )
            )
        return merged

    def _min_count(self, column: _ColumnSummary) -> float:
        is_count = isinstance(self.min_frequency, Integral)
        return self.min_frequency * (1 if is_count else column["n_rows"] * (1 - 1e-12))

    def _kept(self, column: _ColumnSummary) -> np.ndarray:
        return _most_frequent(column["counts"], self._min_count(column), self.max_categories)

    def _finish(self, summary: list[_ColumnSummary]) -> None:
        earlier_roles = self._roles
        self._roles = [c["role"] or d for c, d in zip(summary, self._declared, strict=True)]
        self._blanked = [j for j, column in enumerate(summary) if column["role"] is None]
        self._categories, self._unseen_shares, sizes = [], [], []
        for name, column, earlier in zip(self._names, summary, earlier_roles, strict=True):
            if column["doubt"] and earlier is None:
                warn(column["doubt"])
            elif not column["doubt"]:
                warn_of_twins(name, column["values"])
            kept = self._kept(column)
            self._categories.append(column["values"][kept])
            # Good and Turing: a new cell lacks a token about as often as a training cell would,
            # had it been left out.
            counts = column["counts"][kept]
            n_covered = counts[counts - 1 >= self._min_count(column)].sum()
            self._unseen_shares.append(float(column["n_present"] - n_covered) / column["n_rows"])
            sizes.append(1 if column["role"] in (NUMERICAL, TIME) else len(kept))
        # The tokens of column j run from _offsets[j] up to _offsets[j + 1].
        self._offsets = np.cumsum([len(summary), *sizes])

    def _condense(self, summary: list[_ColumnSummary]) -> list[_ColumnSummary]:
        # Rare values may be identifiers, which have no place in a stored model.
        return [
            {**column, "values": values, "counts": column["counts"][self._kept(column)]}
            for column, values in zip(summary, self._categories, strict=True)
        ]

    def _output_dtype(self) -> Any:
        return np.int64

    def transform(self, X: Any) -> np.ndarray:
        """The tokens of a table, as an int64 array of the same shape."""
        table = self._read(X)
        output = allocate((table.n_rows, table.n_columns), np.int64, "the number of columns", "F")
        for rows, chunk in table.chunks(width=1):
            for j, role in enumerate(self._roles):
                if role == CATEGORICAL:
                    output[rows, j] = self._tokens(chunk, j)
                else:
                    output[rows, j] = np.where(self._present(chunk, j, role), self._offsets[j], j)
        return output

    def _tokens(self, table: Table, j: int, *, quiet: bool = False) -> np.ndarray:
        """The tokens of the categorical column ``j``."""
        lookup = self._cached("lookups", self._build_lookups)[j]
        codes, keys = table.categories(j)
        found = list(map(lookup.get, keys, repeat(-1)))
        tokens = np.array(found)
        if -1 in found:
            if not quiet:
                self._report_unseen(j, codes, keys, np.flatnonzero(tokens < 0))
            tokens[tokens < 0] = j
        return np.asarray(tokens[codes])

    def _build_lookups(self) -> list[dict[Any, int]]:
        return [
            {None: j} | {key: token for token, key in enumerate(values, int(self._offsets[j]))}
            for j, values in enumerate(self._categories)
        ]

    def _report_unseen(
        self, j: int, codes: np.ndarray, keys: list[Any], unseen: np.ndarray
    ) -> None:
        cells = np.bincount(codes[codes >= 0], minlength=len(keys))[unseen]
        values, counts = _counted([keys[i] for i in unseen], cells.tolist())
        warn_of_unseen(
            self._names[j],
            dict(zip(values, counts.tolist(), strict=True)),
            len(codes),
            self._unseen_shares[j],
            lambda: self._cached(f"folded {j}", lambda: {fold(k): k for k in self._categories[j]}),
        )

    def _entries(self, unknown: Any) -> tuple[np.ndarray, np.ndarray]:
        """The column position and the value of every token."""
        self._check_fitted()
        columns = np.arange(self.n_features_in_)
        owners = np.concatenate([columns, np.repeat(columns, np.diff(self._offsets))])
        values = np.full(len(owners), _NUMBER, dtype=object)
        values[columns] = unknown
        for start, categories in zip(self._offsets, self._categories, strict=False):
            values[start : start + len(categories)] = categories
        return owners, values

    @property
    def vocabulary_(self) -> pd.DataFrame:
        """A frame with the ``column``, ``value`` and ``token`` of every entry."""
        owners, values = self._entries(_UNKNOWN)
        return pd.DataFrame({
            "column": [self._names[j] for j in owners],
            "value": pd.Series(values, dtype=object),
            "token": np.arange(len(owners)),
        })  # fmt: skip

    def inverse_transform(self, X: Any) -> np.ndarray:
        """An object array of categories, with NaN for ``[UNK]`` and ``"[num]"`` for numbers."""
        owners, values = self._entries(np.nan)
        numbers = self._read_output(X, self.n_features_in_)
        tokens = np.nan_to_num(numbers).clip(0, len(owners) - 1).astype(np.intp)
        foreign = (tokens != numbers) | (owners[tokens] != np.arange(self.n_features_in_))
        if foreign.any():
            row, j = np.argwhere(foreign)[0]
            raise ValueError(
                f"{numbers[row, j]:g} is not a token of column {self._names[j]!r}; see vocabulary_."
            )
        return np.asarray(values[tokens])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Output names: those of the input columns."""
        return np.array(self._input_names(input_features), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags
