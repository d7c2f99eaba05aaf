"""Column groups: for each kind of column, its preprocessors and the layers that they feed."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

import numpy as np

from .._head.embedding import Embedding
from .._table import Table
from .._utils.ops import NUMPY
from .base import ColumnGroup, FitContext
from .categories import Categories
from .lists import Tags, Vectors
from .numbers import Numbers
from .reading import TableReader
from .times import Times

__all__ = ["GROUPS", "Categories", "ColumnGroup", "Times", "embedding_of", "fit_groups"]

# The groups of a new fit, in the order of their weights and of their parts.
GROUPS: list[type[ColumnGroup]] = [Numbers, Categories, Times, Tags, Vectors]
_N_INDICATORS = 8


def fit_groups(context: FitContext) -> tuple[ColumnGroup, ...]:
    """Give each column to the last kind of group that claims it, and fit those groups."""
    column_of = {j: kind for kind in GROUPS for j in kind.claims(context)}
    positions = {
        kind: tuple(j for j in sorted(column_of) if column_of[j] is kind) for kind in GROUPS
    }
    return tuple(kind.fit(*own) for kind in GROUPS for own in kind.divide(context, positions[kind]))


def _regressors(group: ColumnGroup, reader: TableReader) -> Iterator[tuple[int, np.ndarray]]:
    """A group's columns of ``dense_design``, each with the position of the column that it shows."""
    if isinstance(group, Numbers):
        scaled = group.scaler.scale(NUMPY, group.read(reader)["prepared"]).astype(np.float64)
        for power in (1, 2):
            for j, column in zip(group.positions, scaled.T, strict=True):
                yield j, np.nan_to_num(column).clip(-5, 5) ** power
    elif isinstance(group, Categories):
        for j in group.positions:
            tokens = reader.tokens([j], group.vocabulary)[:, 0]
            by_frequency = np.argsort(-group.vocabulary.columns[j].counts, kind="stable")
            for token in group.vocabulary.offsets[j] + by_frequency[:_N_INDICATORS]:
                yield j, tokens == token


def dense_design(
    groups: Iterable[ColumnGroup], table: Table, limit: int, left_out: Collection[int]
) -> np.ndarray:
    """A small design matrix for the quick linear models that run before the head trains.

    It has each scaled number and its square, and an indicator of each column's commonest
    categories, except for the positions that are ``left_out``. Its shape is (n_rows, at most
    ``limit``).
    """
    reader = TableReader(table)
    each = (x for group in groups for j, x in _regressors(group, reader) if j not in left_out)
    columns = list(islice(each, limit))
    return np.array(columns, np.float32).reshape(len(columns), table.n_rows).T


def embedding_of(groups: Iterable[ColumnGroup]) -> Embedding:
    branches = [branch for group in groups for branch in group.branches()]
    return Embedding(tuple(sorted(branches, key=lambda branch: branch.comes_last)))
