"""One pass over a table that finds each column's role and counts its categories."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TypedDict

import numpy as np

from ..._data.chunks import Chunk, ChunkSource, ColumnSubset
from ..._table import (
    CATEGORICAL,
    NUMERICAL,
    TAGS,
    VECTOR,
    Key,
    Schema,
    Table,
    TimeFormat,
    infer_role,
    merge_roles,
)
from ..._utils import rules
from ..._utils.messages import warn
from ._tokens import (
    ColumnTokens,
    Vocabulary,
    counted,
    main_spellings,
    normalise,
    warn_of_letter_case,
)

VOCABULARY_RULES = {
    "numerical": rules.COLUMNS,
    "categorical": rules.COLUMNS,
    "time": rules.COLUMNS,
    "min_frequency": rules.integer(1) | rules.number(0, 1),
    "max_categories": rules.integer(1) | rules.NONE,
    "missing_values": rules.MISSING_VALUES,
}
# With max_categories set, merging counts exactly up to this many values of a column.
_MAX_COUNTED = 1_000_000


class ColumnCounts(TypedDict):
    role: str | None  # None while the column is all missing
    n_rows: int
    n_present: int
    values: np.ndarray  # categories, in order of first appearance
    counts: np.ndarray
    warning: str | None  # a warning about the role


def _most_frequent(counts: np.ndarray, minimum: float, limit: int | None) -> np.ndarray:
    ranked = np.argsort(-counts, kind="stable")[:limit]
    return np.sort(ranked[counts[ranked] >= minimum])


def min_count(min_frequency: float, n_rows: int) -> float:
    """``min_frequency`` as a number of rows."""
    return min_frequency * (1 if isinstance(min_frequency, Integral) else n_rows * (1 - 1e-12))


def in_main_spellings(
    values: np.ndarray, counts: np.ndarray, known: Sequence[Key] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The counts with all spellings of a category merged. ``known`` categories stay as they are."""
    main = main_spellings(dict(zip(values, counts, strict=True)) | dict.fromkeys(known, math.inf))
    main |= {key: key for key in known} if main else {}
    return counted(map(main.get, values, values), counts.tolist()) if main else (values, counts)


def frequent_tokens(
    values: np.ndarray, counts: np.ndarray, n_cells: int, min_frequency: float, limit: int | None
) -> ColumnTokens:
    """The tokens of a column in whose ``n_cells`` these ``values`` were counted."""
    minimum = min_count(min_frequency, n_cells)
    recurring = values[counts >= minimum]
    values, counts = in_main_spellings(values, counts)
    main = set(values)
    spellings = tuple(key for key in recurring if key not in main)
    kept = _most_frequent(counts, minimum, limit)
    # Good and Turing: a new cell lacks a token about as often as a training cell would, had it
    # been left out.
    n_covered = counts[kept][counts[kept] - 1 >= minimum].sum()
    unseen_share = float(counts.sum() - n_covered) / max(n_cells, 1)
    return ColumnTokens(values[kept], counts[kept], unseen_share, False, spellings)


def extended_tokens(
    old: ColumnTokens,
    values: np.ndarray,
    counts: np.ndarray,
    n_cells: int,
    min_frequency: float,
    limit: int | None,
) -> ColumnTokens:
    """The ``old`` tokens, and after them the new ones among the ``frequent_tokens``."""
    recurring = values[counts >= min_count(min_frequency, n_cells)]
    values, counts = in_main_spellings(values, counts, list(old.categories))
    new = frequent_tokens(values, counts, n_cells, min_frequency, limit)
    before = dict(zip(old.categories, old.counts, strict=True))
    now = dict(zip(values, counts, strict=True))
    both, _ = counted([*before, *new.categories], [0] * (len(before) + len(new.counts)))
    each = np.array([[side.get(v, 0) for v in both] for side in (before, now)], np.int64)
    kept = np.sort(np.lexsort(-each)[:limit])
    spellings = tuple(dict.fromkeys([*old.spellings, *(k for k in recurring if k not in now)]))
    return replace(new, categories=both[kept], counts=each.max(axis=0)[kept], spellings=spellings)


def present_cells(table: Table, j: int, role: str | None, is_declared: bool) -> np.ndarray:
    """Which cells hold a value, in a column that is not categorical."""
    if role in (TAGS, VECTOR):
        return table.has_list(j)
    if role == NUMERICAL or table.column(j).dtype.kind in "fiu":
        return ~np.isnan(table.numbers([j])[:, 0])
    if not is_declared or table.column(j).dtype.kind == "M":
        return ~np.isnan(table.times(j, TimeFormat(timezone="UTC")).seconds)
    # Text that was declared a time may be in any layout.
    codes, keys = table.categories(j)
    return np.array([key is not None and normalise(key) != "" for key in keys])[codes]


@dataclass(frozen=True)
class CategoryCounter:
    """How roles and a vocabulary are fitted: ``finish(summarise(source))``."""

    # With the roles that are known so far.
    schema: Schema
    # The role that the user gave each column, if any.
    declared: list[str | None]
    min_frequency: float
    max_categories: int | None

    def summarise(self, source: ChunkSource, blank: Iterable[int] = ()) -> list[ColumnCounts]:
        everything = ColumnSubset(source, self.schema.with_blank(blank))
        return everything.reduce(self._summarise_chunk, self.merge)

    def _summarise_chunk(self, chunk: Chunk) -> list[ColumnCounts]:
        return [self._summarise_column(chunk.table, j) for j in range(len(self.schema))]

    def _summarise_column(self, table: Table, j: int) -> ColumnCounts:
        known = self.schema.columns[j].role
        role, warning = (known, None) if known else infer_role(table, j, self.declared[j])
        values, counts = counted([], [])
        if role == CATEGORICAL:
            codes, keys = table.categories(j)
            cells = np.bincount(codes % len(keys), minlength=len(keys))
            values, counts = counted(keys, cells.tolist())
        has_value_token = role not in (CATEGORICAL, None)
        is_declared = bool(self.declared[j])
        present = present_cells(table, j, role, is_declared) if has_value_token else counts
        n_present = int(present.sum())
        return ColumnCounts(
            role=role if n_present else None,
            n_rows=table.n_rows,
            n_present=n_present,
            values=values,
            counts=counts,
            warning=warning,
        )

    def merge(self, first: list[ColumnCounts], second: list[ColumnCounts]) -> list[ColumnCounts]:
        merged = []
        for a, b, name in zip(first, second, self.schema.names, strict=True):
            keys: Iterable[Key] = [*a["values"], *b["values"]]
            values, counts = counted(keys, [*a["counts"].tolist(), *b["counts"].tolist()])
            if self.max_categories is not None and len(counts) > _MAX_COUNTED:
                kept = _most_frequent(counts, 1, max(_MAX_COUNTED, self.max_categories))
                values, counts = values[kept], counts[kept]
            merged.append(
                ColumnCounts(
                    role=merge_roles(a["role"], b["role"], name),
                    n_rows=a["n_rows"] + b["n_rows"],
                    n_present=a["n_present"] + b["n_present"],
                    values=values,
                    counts=counts,
                    warning=a["warning"] or b["warning"],
                )
            )
        return merged

    def finish(self, summary: list[ColumnCounts]) -> tuple[Schema, Vocabulary]:
        """The schema with each column's role, and the vocabulary. A column that is all missing gets
        no role, unless one was declared."""
        vocabulary = Vocabulary(tuple(map(self._tokens, summary)))
        for spec, column, own in zip(self.schema.columns, summary, vocabulary.columns, strict=True):
            if not column["warning"]:
                warn_of_letter_case(spec.name, list(own.categories[own.counts > 1]))
            elif spec.role is None:
                warn(column["warning"])
        roles = [column["role"] or self.declared[j] for j, column in enumerate(summary)]
        blank = [j for j, column in enumerate(summary) if column["role"] is None]
        return self.schema.with_roles(roles).with_blank(blank), vocabulary

    def extend(self, vocabulary: Vocabulary, summary: list[ColumnCounts]) -> Vocabulary:
        """The vocabulary with the new categories of ``summary`` added after each column's old ones.

        At ``max_categories``, categories that no longer occur make way for them.
        """

        def extended(old: ColumnTokens, column: ColumnCounts) -> ColumnTokens:
            if old.has_value_token or not column["n_present"]:
                return old
            return extended_tokens(
                old, column["values"], column["counts"], column["n_rows"], *self._limits
            )

        return Vocabulary(tuple(map(extended, vocabulary.columns, summary)))

    @property
    def _limits(self) -> tuple[float, int | None]:
        return self.min_frequency, self.max_categories

    def _tokens(self, column: ColumnCounts) -> ColumnTokens:
        values, counts, n_rows = column["values"], column["counts"], column["n_rows"]
        tokens = frequent_tokens(values, counts, n_rows, *self._limits)
        # Values that were too rare even to be counted are unseen too.
        unseen = tokens.unseen_share + float(column["n_present"] - counts.sum()) / n_rows
        has_token = column["role"] not in (CATEGORICAL, None)
        return replace(tokens, unseen_share=unseen, has_value_token=has_token)
