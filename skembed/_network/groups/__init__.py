"""Column groups: for each kind of column, its preprocessors and the layers that they feed."""

from collections.abc import Iterable

from ..embedding import Embedding
from .base import ClaimingGroup, ColumnGroup, FitContext
from .categories import Categories
from .lists import Tags, Vectors
from .numbers import Numbers
from .times import Times

__all__ = ["GROUPS", "Categories", "ColumnGroup", "Times", "embedding_of", "fit_groups"]

# The groups of a new fit, in the order of their weights and of their parts.
GROUPS: list[type[ClaimingGroup]] = [Numbers, Categories, Times, Tags, Vectors]


def fit_groups(context: FitContext) -> tuple[ColumnGroup, ...]:
    """Give each column to the last kind of group that claims it, and fit those groups."""
    owners = {j: kind for kind in GROUPS for j in kind.claims(context)}
    return tuple(
        kind.fit(*arguments)
        for kind in GROUPS
        for arguments in kind.divide(context, tuple(j for j in sorted(owners) if owners[j] is kind))
    )


def embedding_of(groups: Iterable[ColumnGroup]) -> Embedding:
    branches = [branch for group in groups for branch in group.branches()]
    return Embedding(tuple(sorted(branches, key=lambda branch: branch.comes_last)))
