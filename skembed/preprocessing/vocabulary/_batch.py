"""Compares a batch of new rows with the training rows, and warns if it looks broken.

For each column it finds three shares of the cells: those that are missing, those that hold an
unseen category, and those far outside the training range. A share is reported if it exceeds
training's by a margin, and a binomial test rules out chance.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ..._table import CATEGORICAL, Key, Schema, Table
from ..._table.cells import is_gap_word
from ..._utils.messages import is_called_from, quietly, warn
from ._counts import present_cells
from ._tags import TagVocabulary, count_tags
from ._tokens import ColumnTokens, kind_of, normalise

# For gaps, unseen categories and far numbers.
_MARGINS = np.array([0.25, 0.25, 0.02])
# Rows of one day or one shop are alike. So the test allows for this part of the margin too.
_TOLERANCE, _P_VALUE = 0.2, 1e-5
# Of as many new rows as training had, at most about so many fall outside its range by chance.
_N_BEYOND = 8
# Fewer rows cannot pass the test. Of more than the second, a sample is checked.
_MIN_ROWS, _MAX_ROWS = 3, 1000
# A number is far out if it passes an end of the range by this share of that end, or by the range's
# width. So next year is not far out, but square metres in place of square feet are.
_FAR_SHARE = 0.25
_MAX_REPORTED = 10


@dataclass
class Baseline:
    """What the training rows held in one column."""

    missing_share: float = 1.0
    # Of a categorical column, or of the ``tags`` in its cells.
    known: ColumnTokens | None = None
    tags: TagVocabulary | None = None
    # If so, new values are to be expected.
    is_text: bool = False
    # The lowest and the highest number.
    ends: tuple[float, ...] = math.nan, math.nan


class Finding(NamedTuple):
    """What a batch holds in one column."""

    # Of the cells that are missing, unseen and far out. NaN if it does not apply to the column.
    shares: np.ndarray
    # How often each unseen category or tag occurs, and how many cells or tags there are in all.
    unseen: Mapping[Key, int]
    n_values: int


def _is_retyped(key: Key, known: ColumnTokens) -> bool:
    if "text" in known.kinds and isinstance(key, str):
        # "Node.js" and "ASP.NET" are new text, unlike an Enum's "Colour.RED".
        owner, _, name = key.partition(".")
        is_member = (name.isupper() and not owner.isupper()) or normalise(name) in known.normalised
        return kind_of(key) != "text" and is_member
    return bool(known.kinds) and kind_of(key) not in known.kinds


def _misspelling(found: Finding, baseline: Baseline) -> tuple[Key, str] | None:
    """An unseen value that looks like a known one in another spelling or type, and the advice.
    That is suspect even in a single row."""
    if not (known := baseline.known) or not found.shares[1] > known.unseen_share:
        return None
    near = Counter(
        {key: n for key, n in found.unseen.items() if normalise(key) in known.normalised}
    )
    if near.total() > known.unseen_share * found.n_values:
        [(key, _)] = near.most_common(1)
        fitted = known.normalised[normalise(key)]
        return key, f" It may be the fitted {fitted!r:.80}, but that is not certain."
    for key in (own for own in found.unseen if not baseline.is_text and _is_retyped(own, known)):
        return key, f" At fit it held {' and '.join(sorted(known.kinds))}: give it the same type."
    return None


@dataclass(frozen=True)
class BatchCheck:
    """Takes tables that the ``schema`` has viewed."""

    schema: Schema
    baselines: list[Baseline]
    # The number of training rows.
    n_rows: int

    def measure(self, table: Table, j: int) -> Finding:
        role, own = self.schema.columns[j].role, self.baselines[j]
        shares, n_values, values = np.full(3, np.nan), table.n_rows, Counter[Key]()
        if role == CATEGORICAL:
            codes, keys = table.categories(j)
            for key, count in zip(keys, np.bincount(codes % len(keys)).tolist(), strict=False):
                values[key if key is not None and str(key).strip() else None] += count
            shares[0] = values.pop(None, 0) / n_values
        else:
            shares[0] = 1 - present_cells(table, j, role, True).mean()
        if own.tags:
            n_values = (values := count_tags(table, j, own.tags.separator)).total() or 1
        unseen = {key: n for key, n in values.items() if n and own.known and own.known.lacks(key)}
        if own.known:
            shares[1] = sum(unseen.values()) / n_values
        if (low := own.ends[0]) < (high := own.ends[1]):
            below, above = (min(high - low, _FAR_SHARE * abs(end)) for end in own.ends)
            numbers = table.numbers([j])
            shares[2] = ((numbers < low - below) | (numbers > high + above)).mean()
        return Finding(shares, unseen, n_values)

    def _faults(self, table: Table, j: int) -> list[str]:
        """A sentence for each way in which column ``j`` differs from training."""
        found, own = self.measure(table, j), self.baselines[j]
        n = np.array([table.n_rows, found.n_values, table.n_rows])
        expected = np.array([own.missing_share, own.known.unseen_share if own.known else 0, 0])
        allowed = expected + _TOLERANCE * _MARGINS + [0, 0, _N_BEYOND / self.n_rows]
        chances = bdtrc(np.nan_to_num(found.shares * n) - 0.5, n, allowed.clip(0, 1))
        is_missing, is_unseen, is_far = (chances < _P_VALUE) & (found.shares > expected + _MARGINS)
        column, faults = f"Column {self.schema.names[j]!r}", []
        shares = [f"{a:.0%} of" for a in found.shares]
        if is_missing:
            faults += [f"{column} is missing in {shares[0]} the rows ({expected[0]:.0%} at fit)."]
        if (hint := _misspelling(found, own)) or (is_unseen and not own.is_text):
            example, advice = hint or (max(found.unseen, key=found.unseen.__getitem__), "")
            faults += [
                f"{column} holds categories unseen at fit in {shares[1]} the "
                f"{'tags' if own.tags else 'rows'} ({expected[1]:.0%} expected), such as "
                f"{example!r:.80}.{advice}"
            ]
        if is_far:
            faults += [
                f"{column} lies far outside its range of {own.ends[0]:g} to {own.ends[1]:g} in "
                f"{shares[2]} the rows (0% at fit)."
            ]
        return faults

    @cached_property
    def _with_categories(self) -> list[tuple[int, frozenset[object]]]:
        return [(j, own.known.keys) for j, own in enumerate(self.baselines) if own.known]

    def _suspects(self, table: Table) -> list[int]:
        """In a request of a few rows, the columns that may hold an unseen value. It must be quick,
        so it looks at the raw cells."""
        found = []
        for j, own in self._with_categories:
            for cell in table.column(j):
                is_gap = cell is None or (type(cell) is float and cell != cell)
                if not (is_gap or (type(cell) in (str, int, bool) and cell in own)):
                    found.append(j)
                    break
        return found

    def warn(self, table: Table) -> None:
        """Give one warning that names every column which differs from training."""
        n_rows, columns = table.n_rows, range(table.n_columns)
        if n_rows > _MAX_ROWS:
            table = table.rows(np.random.default_rng(0).integers(n_rows, size=_MAX_ROWS))
        if all(_is_empty(table, j) for j in columns):
            # A single gap is ordinary, and so are such rows in a table of mostly gaps.
            chance = math.prod(own.missing_share for own in self.baselines) ** n_rows
            faults = ["Every cell is missing."] * (chance < 0.01 and n_rows * len(columns) > 1)
        else:
            with quietly():
                checked = columns if n_rows >= _MIN_ROWS else self._suspects(table)
                read = (j for j in checked if j not in self.schema.blank)
                faults = [fault for j in read for fault in self._faults(table, j)]
        # Partial dependence gives all rows one value on purpose, which may be a gap or be rare.
        if faults and not is_called_from("sklearn.inspection"):
            more = [f"There are {len(faults)} such faults in all."] * (len(faults) > _MAX_REPORTED)
            warn(
                f"{' '.join(faults[:_MAX_REPORTED] + more)} So the answers for these {n_rows} "
                "row(s) may be wrong. Check that the columns are filled, and have the units and "
                "the spelling that they had at fit; or fit again."
            )


def _is_empty(table: Table, j: int) -> bool:
    if (cells := table.column(j)).dtype.kind == "M":
        return bool(pd.isna(cells).all())
    markers = table.markers_of(j)
    return all(is_gap_word(text) or text == "NaT" or text in markers for text in map(str, cells))
