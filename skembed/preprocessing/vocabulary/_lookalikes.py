"""Categories that are spelt or typed in several ways, and warnings about those that are new."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from ..._table import Key
from ..._table.cells import parse_number
from ..._utils.messages import warn

# A batch is suspect when its unseen share exceeds what training predicts by this much.
_EXCESS_UNSEEN = 0.25
_MIN_UNSEEN_CELLS = 5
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


def same_category(key: Key, candidates: Sequence[Key]) -> Key:
    """Which of the fitted categories that have its normalised form an unseen ``key`` stands for;
    None if that is not clear."""
    if isinstance(key, str):
        # As text, 007 and 7 are different codes.
        text, texts = cleaned(key), {cleaned(c): c for c in candidates if isinstance(c, str)}
        if text in texts:
            return texts[text]
        others = [c for c in candidates if not isinstance(c, str)]
        candidates = others + [c for t, c in texts.items() if t.casefold() == text.casefold()]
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


class FittedCategories(Protocol):
    @property
    def unseen_share(self) -> float: ...

    @property
    def normalised(self) -> dict[str, Key]: ...

    @property
    def kinds(self) -> set[str]: ...


def _is_retyped(key: Key, column: FittedCategories) -> bool:
    if "text" in column.kinds and isinstance(key, str):
        # "Node.js" and "ASP.NET" are new text, unlike an Enum's "Colour.RED".
        owner, _, name = key.partition(".")
        is_member = (name.isupper() and not owner.isupper()) or normalise(name) in column.normalised
        return kind_of(key) != "text" and is_member
    return bool(column.kinds) and kind_of(key) not in column.kinds


def warn_of_unseen(
    name: str,
    unseen: dict[Key, int],
    n_rows: int,
    column: FittedCategories,
    is_text: bool,
    unit: str = "row",
) -> None:
    """At transform: warn if more cells than expected hold values that have no token."""
    unseen = {key: count for key, count in unseen.items() if normalise(key)}
    n_unseen, expected_share = sum(unseen.values()), column.unseen_share
    if n_unseen <= expected_share * n_rows:
        return
    near = {key: count for key, count in unseen.items() if normalise(key) in column.normalised}
    if sum(near.values()) > expected_share * n_rows:
        example = max(near, key=near.__getitem__)
        cause = (
            f"It may be the fitted {column.normalised[normalise(example)]!r:.80}, but that is not "
            "certain: write it as it was at fit"
        )
    elif is_text:
        return
    elif retyped := [key for key in unseen if _is_retyped(key, column)]:
        example = retyped[0]
        cause = f"At fit it held {' and '.join(sorted(column.kinds))}: give it the same type"
    elif n_unseen >= _MIN_UNSEEN_CELLS and n_unseen > (expected_share + _EXCESS_UNSEEN) * n_rows:
        example = max(unseen, key=unseen.__getitem__)
        cause = "Check that the column is written as it was at fit, or fit again"
    else:
        return
    effect = "known only by their words or tags" if is_text else "treated as missing"
    warn(
        f"Column {name!r} holds categories unseen at fit in {n_unseen / n_rows:.0%} of "
        f"{n_rows} {unit}(s), such as {example!r:.80}, and they are {effect}. {cause}."
    )
