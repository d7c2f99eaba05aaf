"""The vocabulary of a column of tags, and the finding of text that is a list of tags."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, repeat
from typing import Self

import numpy as np
from scipy import sparse

from ..._table import Key, Table
from ..._table.lists import split_tags
from ..._utils.limits import MAX_TAGS
from ..._utils.records import stored_as
from ._tokens import ColumnTokens

# Token 0 pads a short list. The known tags follow this one.
UNKNOWN_TAG = 1
_SEPARATORS = ",;|\t\n/+:"
_N_INSPECTED, _MIN_LISTS = 5000, 10


def _n_recurring(texts: Sequence[str], separator: str) -> int:
    """How many tags of these distinct texts are in another too; 0 if they are no lists of tags."""
    cells = [set(split_tags(text, separator) or ()) for text in texts]
    lists = [cell for cell in cells if len(cell) > 1]
    if len(lists) < max(_MIN_LISTS, len(cells) / 20):
        return 0
    counts = Counter(chain.from_iterable(cells))
    # A piece that nearly every cell has, as in "customer 17", says nothing.
    found = [
        (n, len(str(t))) for cell in lists for t in cell if (n := counts[t]) <= 0.9 * len(cells)
    ]
    recurring = [length for n, length in found if n > 1]
    # By their length too, since sentences often share a short last clause.
    is_list = len(recurring) > len(found) / 3 and sum(recurring) > sum(n for _, n in found) / 3
    return len(recurring) * is_list


def find_separator(keys: np.ndarray) -> str | None:
    """The character at which a column's distinct values split into tags that recur, if any."""
    texts = [key for key in keys[:: len(keys) // _N_INSPECTED + 1] if isinstance(key, str)]
    joined = "".join(texts)
    scores = {s: _n_recurring(texts, s) for s in _SEPARATORS if s in joined}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else None


def read_tags(
    table: Table, j: int, separator: str | None
) -> tuple[np.ndarray, list[list[Key] | None]]:
    """A column as codes into a list of cells, each a list of tags or None for a gap."""
    if separator is None:
        return np.arange(table.n_rows), table.tags(j)
    codes, keys = table.categories(j)
    return codes % len(keys), [split_tags(key, separator) for key in keys]


def count_tags(table: Table, j: int, separator: str | None) -> Counter[Key]:
    """How many rows hold each tag."""
    codes, cells = read_tags(table, j, separator)
    return Counter(chain.from_iterable(dict.fromkeys(cells[code] or ()) for code in codes.tolist()))


@stored_as("tag_vocabulary")
class TagVocabulary:
    """The tags of one column that have a token."""

    known: ColumnTokens
    # None if the cells are lists, and not text.
    separator: str | None = None
    # A cell's unknown tags count at most this many times. They all share one effect, which a list
    # of hundreds would otherwise multiply far beyond anything that was learned.
    max_unknown: int = MAX_TAGS

    @property
    def n_tokens(self) -> int:
        return UNKNOWN_TAG + 1 + len(self.known.categories)

    def _respelt(self, tags: list[Key]) -> list[Key]:
        """The tags, with each one that is another spelling of a known tag replaced by that tag."""
        respelt = {tag: self.known.respelt(tag) for tag in set(tags) - self.lookup.keys()}
        return list(map(respelt.get, tags, tags)) if respelt else tags

    @cached_property
    def lookup(self) -> dict[Key, int]:
        return {key: token for token, key in enumerate(self.known.categories, UNKNOWN_TAG + 1)}

    def with_tags(self, known: ColumnTokens) -> tuple[Self, np.ndarray]:
        """The vocabulary of other tags, and for each of its tokens the one that it had here."""
        earlier = [0, UNKNOWN_TAG, *map(self.lookup.get, known.categories, repeat(UNKNOWN_TAG))]
        return replace(self, known=known), np.array(earlier)

    def encode(self, cells: Sequence[list[Key] | None]) -> sparse.csr_array:
        """How often each cell has each token."""
        tags = self._respelt(list(chain.from_iterable(filter(None, cells))))
        tokens = np.fromiter(map(self.lookup.get, tags, repeat(UNKNOWN_TAG)), np.int32)
        starts = np.cumsum([0, *(len(cell or ()) for cell in cells)])
        ones = np.ones(len(tokens), np.float32)
        counts = sparse.csr_array((ones, tokens, starts), (len(cells), self.n_tokens))
        # It also sorts them, so that not even rounding depends on the tags' order.
        counts.sum_duplicates()
        is_unknown = counts.indices == UNKNOWN_TAG
        np.minimum(counts.data, self.max_unknown, out=counts.data, where=is_unknown)
        return counts

    def counts(self, table: Table, j: int) -> sparse.csr_array:
        """``encode`` of column ``j``."""
        codes, cells = read_tags(table, j, self.separator)
        return self.encode(cells)[codes]
