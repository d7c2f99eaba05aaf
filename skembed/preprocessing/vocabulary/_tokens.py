"""The fitted tokens of a table's columns, and how a category finds its token when it is spelt or
typed in another way."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count, filterfalse, repeat

import numpy as np

from ..._table import Key, Table
from ..._table.cells import parse_number
from ..._utils.messages import warn
from ..._utils.records import stored_as

_LARGEST_SINGLE = 3e38
_MEMBER = re.compile(r"([A-Z]\w*)\.[A-Za-z_]\w*")


def cleaned(text: str) -> str:
    """A text without its outer spaces, in one Unicode form."""
    return unicodedata.normalize("NFKC", text).strip()


def normalise(key: Key) -> str:
    """A category as text, without its padding, letter case, Unicode form and type."""
    text = key.decode(errors="replace") if isinstance(key, bytes) else str(key)
    text = cleaned(text).casefold()
    text = {"true": "1", "false": "0"}.get(text, text)
    # A file reader turns a batch of codes like "007" into the numbers 7 or 7.0.
    number = parse_number(text) if text.lstrip("-.")[:1].isdigit() else None
    if number is None or abs(number) > _LARGEST_SINGLE:
        return text
    return str(np.float32(number)) if number % 1 else text.removesuffix(".0").lstrip("0") or "0"


def normalised_forms(key: Key) -> list[str]:
    """The normalised forms in which a fitted category may return: as it was, or rounded to
    float32."""
    is_large = isinstance(key, int) and 2**24 < abs(key) < _LARGEST_SINGLE
    return [normalise(key), *([str(int(np.float32(key)))] if is_large else [])]


def kind_of(key: Key) -> str:
    """The kind of a category, in words: numbers, text, or members of an Enum such as
    "Colour.RED"."""
    if not isinstance(key, str):
        return "bytes" if isinstance(key, bytes) else "numbers"
    member = _MEMBER.fullmatch(key)
    return f"members of {member[1]}" if member else "text"


def main_spellings(counts: Mapping[Key, float]) -> dict[Key, Key]:
    """For each text that is a rarer spelling of another, that other; None for a blank text.

    Outer spaces and Unicode form never tell texts apart. Letter case does where several spellings
    recur.
    """
    groups: dict[str, list[str]] = {}
    for key in counts:
        if isinstance(key, str):
            groups.setdefault(cleaned(key).casefold(), []).append(key)
    main: dict[Key, Key] = dict.fromkeys(groups.pop("", ()))
    for group in (group for group in groups.values() if len(group) > 1):
        by_case: dict[str, list[str]] = {}
        for key in sorted(group, key=lambda key: -counts[key]):
            by_case.setdefault(cleaned(key), []).append(key)
        totals = {own[0]: sum(map(counts.__getitem__, own)) for own in by_case.values()}
        is_apart = sum(total > 1 for total in totals.values()) > 1
        for own in by_case.values():
            main |= dict.fromkeys(own, own[0] if is_apart else max(totals, key=totals.__getitem__))
    return main


def same_category(key: Key, candidates: Sequence[Key], ignores_case: bool) -> Key:
    """Which of the fitted categories that have its normalised form an unseen ``key`` stands for;
    None if that is not clear."""
    if isinstance(key, str):
        # As text, 007 and 7 are different codes.
        text, texts = cleaned(key), {cleaned(c): c for c in candidates if isinstance(c, str)}
        if text in texts:
            return texts[text]
        others = [c for c in candidates if not isinstance(c, str)]
        twins = [c for own, c in texts.items() if own.casefold() == text.casefold()]
        candidates = others + twins if ignores_case else others
    return candidates[0] if len(candidates) == 1 else None


def warn_of_letter_case(name: str, categories: Sequence[Key]) -> None:
    """At fit: warn of one pair of categories that differ only by letter case."""
    seen: dict[str, str] = {}
    # Short codes such as "m" and "M" often do.
    for key in (key for key in categories if isinstance(key, str) and len(key.strip()) > 2):
        if (other := seen.setdefault(cleaned(key).casefold(), key)) != key:
            warn(
                f"Column {name!r} holds both {other!r:.80} and {key!r:.80} more than once, so they "
                "are treated as different categories. If they are one, use column.str.lower()."
            )
            return


def counted(keys: Iterable[Key], counts: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys other than None, in order of first appearance, and their totals."""
    totals: dict[Key, int] = {}
    for key, n in zip(keys, counts, strict=True):
        if key is not None:
            totals[key] = totals.get(key, 0) + n
    return np.array(list(totals), dtype=object), np.array(list(totals.values()), dtype=np.int64)


@stored_as("column_tokens")
class ColumnTokens:
    """The categories of one column that have a token."""

    categories: np.ndarray
    counts: np.ndarray
    # The share of new cells that can be expected to have no token.
    unseen_share: float
    # True for a column that is not categorical, which has one token for all of its values.
    has_value_token: bool
    # The other spellings of the categories that recurred at fit.
    spellings: tuple[Key, ...] = ()

    @cached_property
    def normalised(self) -> dict[str, Key]:
        return {form: key for key in self.categories for form in normalised_forms(key)}

    @cached_property
    def _by_form(self) -> dict[str, list[Key]]:
        groups: dict[str, list[Key]] = {}
        for key in self.categories:
            groups.setdefault(normalise(key), []).append(key)
        return groups

    @cached_property
    def _ignores_case(self) -> bool:
        """False if some categories differ only by letter case, which shows that it matters."""
        texts = {cleaned(key) for key in self.categories if isinstance(key, str)}
        return len(set(map(str.casefold, texts))) == len(texts)

    def with_spellings(self, lookup: dict[Key, int]) -> dict[Key, int]:
        """A lookup by category, with entries for the other ``spellings`` too."""
        known = filterfalse(self.lacks, self.spellings)
        return {key: lookup[self.respelt(key)] for key in known} | lookup

    def respelt(self, key: Key) -> Key:
        """The category that an unseen ``key`` stands for in another spelling or type; if there is
        none, that key."""
        found = same_category(key, self._by_form.get(normalise(key), ()), self._ignores_case)
        return key if found is None else found

    @cached_property
    def keys(self) -> frozenset[object]:
        return frozenset(self.categories)

    def lacks(self, key: Key) -> bool:
        """Whether ``key`` is none of the categories, in any spelling."""
        return key not in self.keys and self.respelt(key) not in self.keys

    @cached_property
    def kinds(self) -> set[str]:
        return set(map(kind_of, self.categories))


@stored_as("vocabulary")
class Vocabulary:
    """Token j is column j's [UNK]. Its others run from ``offsets[j]`` up to ``offsets[j + 1]``."""

    columns: tuple[ColumnTokens, ...]

    @classmethod
    def listing(cls, categories: Mapping[int, Iterable[Key]], n_columns: int) -> "Vocabulary":
        """A vocabulary with these categories, by the column's position, and no others."""
        each = (list(categories.get(j, ())) for j in range(n_columns))
        columns = (ColumnTokens(*counted(keys, [0] * len(keys)), 0.0, False) for keys in each)
        return cls(tuple(columns))

    @cached_property
    def offsets(self) -> np.ndarray:
        sizes = [1 if column.has_value_token else len(column.categories) for column in self.columns]
        return np.cumsum([len(sizes), *sizes])

    @cached_property
    def column_of(self) -> np.ndarray:
        """The column of each token, which is also the [UNK] token that stands in for it."""
        positions = np.arange(len(self.columns))
        return np.concatenate([positions, np.repeat(positions, np.diff(self.offsets))])

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each category's token occurred at fit; 0 for the other tokens."""
        counts = np.zeros(len(self.column_of), dtype=np.float32)
        for start, column in zip(self.offsets, self.columns, strict=False):
            counts[start : start + len(column.counts)] = column.counts
        return counts

    @cached_property
    def lookups(self) -> list[dict[Key, int]]:
        """For each column, the token of each key."""
        pairs = enumerate(zip(self.columns, self.offsets.tolist(), strict=False))
        return [{None: j} | dict(zip(own.categories, count(start))) for j, (own, start) in pairs]

    def tokens(self, table: Table, j: int) -> np.ndarray:
        """The token of each cell of the categorical column ``j``."""
        (codes, keys), lookup = table.categories(j), self.lookups[j]
        found = list(map(lookup.get, keys, repeat(-1)))
        if -1 in found:
            pairs, respelt = zip(found, keys, strict=True), self.columns[j].respelt
            found = [lookup.get(respelt(key), j) if own < 0 else own for own, key in pairs]
        return np.array(found)[codes]
