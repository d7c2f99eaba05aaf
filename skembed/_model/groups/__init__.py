"""Column groups: all that one kind of column needs."""

from .base import ColumnGroup
from .categories import Categories
from .numbers import Numbers
from .times import Times

__all__ = ["GROUPS", "Categories", "ColumnGroup", "Times"]

# The groups of a new fit, in the order of their weights and of their parts.
GROUPS: list[type[ColumnGroup]] = [Numbers, Categories, Times]
