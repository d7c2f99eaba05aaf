"""One pass over a table that finds each column's role and counts its categories."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TypedDict

import numpy as np

from ..._data.chunks import Chunk, Selection, Source
from ..._table import (
    CATEGORICAL,
    NUMERICAL,
    TIME,
    Key,
    Schema,
    Table,
    TimeFormat,
    infer_role,
    merge_roles,
)
from ..._utils import rules
from ..._utils.messages import warn
from ._lookalikes import normalise, warn_of_lookalikes
from ._tokens import ColumnTokens, Vocabulary, counted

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


def present_cells(table: Table, j: int, role: str | None, is_declared: bool) -> np.ndarray:
    """Which cells of a numerical or time column hold a value."""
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

    def summarise(self, source: Source, blank: Iterable[int] = ()) -> list[ColumnCounts]:
        everything = Selection(source, self.schema.with_blank(blank))
        return everything.reduce(self._summarise_chunk, self.merge)

    def _summarise_chunk(self, chunk: Chunk) -> list[ColumnCounts]:
        return [self._summarise_column(chunk.table, j) for j in range(len(self.schema))]

    def _summarise_column(self, table: Table, j: int) -> ColumnCounts:
        known = self.schema.columns[j].role or self.declared[j]
        role, warning = (known, None) if known else infer_role(table, j)
        values, counts = counted([], [])
        if role == CATEGORICAL:
            codes, keys = table.categories(j)
            cells = np.bincount(codes % len(keys), minlength=len(keys))
            values, counts = counted(keys, cells.tolist())
        has_value_token = role in (NUMERICAL, TIME)
        present = (
            present_cells(table, j, role, bool(self.declared[j])) if has_value_token else counts
        )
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
        for spec, column in zip(self.schema.columns, summary, strict=True):
            if not column["warning"]:
                warn_of_lookalikes(spec.name, column["values"])
            elif spec.role is None:
                warn(column["warning"])
        roles = [column["role"] or self.declared[j] for j, column in enumerate(summary)]
        blank = [j for j, column in enumerate(summary) if column["role"] is None]
        vocabulary = Vocabulary(tuple(map(self._tokens, summary)))
        return self.schema.with_roles(roles).with_blank(blank), vocabulary

    def extend(self, vocabulary: Vocabulary, summary: list[ColumnCounts]) -> Vocabulary:
        """The vocabulary with the new categories of ``summary`` added after each column's old ones.

        At ``max_categories``, categories that no longer occur make way for them.
        """

        def extended(old: ColumnTokens, column: ColumnCounts) -> ColumnTokens:
            if old.has_value_token or not column["n_present"]:
                return old
            new, before = self._tokens(column), dict(zip(old.categories, old.counts, strict=True))
            values, _ = counted([*before, *new.categories], [0] * (len(before) + len(new.counts)))
            now = dict(zip(column["values"], column["counts"], strict=True))
            counts = np.array(
                [[side.get(v, 0) for v in values] for side in (before, now)], np.int64
            )
            kept = np.sort(np.lexsort(-counts)[: self.max_categories])
            return replace(
                old,
                categories=values[kept],
                counts=counts.max(axis=0)[kept],
                unseen_share=new.unseen_share,
            )

        return Vocabulary(tuple(map(extended, vocabulary.columns, summary)))

    def _tokens(self, column: ColumnCounts) -> ColumnTokens:
        is_count = isinstance(self.min_frequency, Integral)
        minimum = self.min_frequency * (1 if is_count else column["n_rows"] * (1 - 1e-12))
        kept = _most_frequent(column["counts"], minimum, self.max_categories)
        counts = column["counts"][kept]
        # Good and Turing: a new cell lacks a token about as often as a training cell would,
        # had it been left out.
        n_covered = counts[counts - 1 >= minimum].sum()
        return ColumnTokens(
            column["values"][kept],
            counts,
            float(column["n_present"] - n_covered) / column["n_rows"],
            column["role"] in (NUMERICAL, TIME),
        )
