"""The fitted tokens of a table's columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

from ..._table import Key, Table
from ..._utils.records import stored_as
from ._lookalikes import kind_of, normalise, normalised_forms, same_category, warn_of_unseen


def counted(keys: Iterable[Key], counts: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys other than None, in order of first appearance, and their totals."""
    totals: dict[Key, int] = {}
    for key, count in zip(keys, counts, strict=True):
        if key is not None:
            totals[key] = totals.get(key, 0) + count
    return np.array(list(totals), dtype=object), np.array(list(totals.values()), dtype=np.int64)


@stored_as("column_tokens")
@dataclass(frozen=True)
class ColumnTokens:
    """The categories of one column that have a token."""

    categories: np.ndarray
    counts: np.ndarray
    # The share of new cells that can be expected to have no token.
    unseen_share: float
    # True for a column that is not categorical, which has one token for all of its values.
    has_value_token: bool

    @cached_property
    def normalised(self) -> dict[str, Key]:
        return {form: key for key in self.categories for form in normalised_forms(key)}

    @cached_property
    def _by_form(self) -> dict[str, list[Key]]:
        groups: dict[str, list[Key]] = {}
        for key in self.categories:
            groups.setdefault(normalise(key), []).append(key)
        return groups

    def respelt(self, key: Key) -> Key:
        """The category that an unseen ``key`` stands for in another spelling or type; if there is
        none, that key."""
        found = same_category(key, self._by_form.get(normalise(key), ()))
        return key if found is None else found

    @cached_property
    def kinds(self) -> set[str]:
        return set(map(kind_of, self.categories))


@stored_as("vocabulary")
@dataclass(frozen=True)
class Vocabulary:
    """Token j is column j's [UNK]. Its others run from ``offsets[j]`` up to ``offsets[j + 1]``."""

    columns: tuple[ColumnTokens, ...]

    @classmethod
    def listing(cls, categories: Mapping[int, Iterable[Key]], n_columns: int) -> "Vocabulary":
        """A vocabulary with these categories, by the column's position, and no others."""
        each = (list(categories.get(j, ())) for j in range(n_columns))
        return cls(
            tuple(ColumnTokens(*counted(keys, [0] * len(keys)), 0.0, False) for keys in each)
        )

    @cached_property
    def offsets(self) -> np.ndarray:
        sizes = [1 if column.has_value_token else len(column.categories) for column in self.columns]
        return np.cumsum([len(sizes), *sizes])

    @cached_property
    def owners(self) -> np.ndarray:
        """The column of each token, which is also the [UNK] token that stands in for it."""
        positions = np.arange(len(self.columns))
        return np.concatenate([positions, np.repeat(positions, np.diff(self.offsets))])

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each category's token occurred at fit; 0 for the other tokens."""
        counts = np.zeros(len(self.owners), dtype=np.float32)
        for start, column in zip(self.offsets, self.columns, strict=False):
            counts[start : start + len(column.counts)] = column.counts
        return counts

    @cached_property
    def lookups(self) -> list[dict[Key, int]]:
        """For each column, the token of each key."""
        return [
            {None: j} | {key: token for token, key in enumerate(column.categories, start)}
            for j, (column, start) in enumerate(
                zip(self.columns, self.offsets.tolist(), strict=False)
            )
        ]

    def tokens(
        self, table: Table, j: int, *, quiet: bool = False, is_text: bool = False
    ) -> np.ndarray:
        """The token of each cell of the categorical column ``j``.

        Unseen values give a warning, unless ``quiet``. They are expected if the column ``is_text``.
        """
        codes, keys = table.categories(j)
        found = list(map(self.lookups[j].get, keys, repeat(-1)))
        if -1 in found:
            lookup, respelt = self.lookups[j], self.columns[j].respelt
            pairs = zip(found, keys, strict=True)
            found = [lookup.get(respelt(key), -1) if own < 0 else own for own, key in pairs]
        tokens = np.array(found)
        if -1 in found:
            if not quiet:
                self._report_unseen(
                    table.names[j], j, codes, keys, np.flatnonzero(tokens < 0), is_text
                )
            tokens[tokens < 0] = j
        return tokens[codes]

    def _report_unseen(
        self,
        name: str,
        j: int,
        codes: np.ndarray,
        keys: list[Key],
        unseen: np.ndarray,
        is_text: bool,
    ) -> None:
        cells = np.bincount(codes[codes >= 0], minlength=len(keys))[unseen]
        values, counts = counted([keys[i] for i in unseen], cells.tolist())
        by_value = dict(zip(values, counts.tolist(), strict=True))
        warn_of_unseen(name, by_value, len(codes), self.columns[j], is_text)
