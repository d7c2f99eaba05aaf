"""Warnings about categories that are probably misspelt, padded or new."""

import re
import unicodedata
from collections.abc import Iterable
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


def normalise(key: Key) -> str:
    """A category as text, without its padding, letter case, Unicode form and type."""
    text = key.decode(errors="replace") if isinstance(key, bytes) else str(key)
    text = unicodedata.normalize("NFKC", text).strip().casefold()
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


def warn_of_lookalikes(name: str, keys: Iterable[Key]) -> None:
    """At fit: warn of one blank category, or of one pair that differs only in spelling."""
    seen: dict[str, str] = {}
    for key in keys:
        if not isinstance(key, str):
            continue
        if not key.strip():
            warn(
                f"Column {name!r} holds the blank text {key!r}, which is treated as a category. "
                "If it marks a gap, pass missing_values=['']."
            )
            return
        # Short codes such as "m" and "M" often do differ by case alone.
        bare = unicodedata.normalize("NFKC", key).strip()
        other = seen.setdefault(bare.casefold() if len(bare) > 2 else bare, key)
        if other != key:
            warn(
                f"Column {name!r} holds both {other!r} and {key!r}, which differ only by spaces, "
                "letter case or Unicode form, and are treated as different categories. If they "
                "are one, clean the column with .str.normalize('NFKC').str.strip().str.lower()."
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
            f"It differs from the fitted {column.normalised[normalise(example)]!r} only by spaces, "
            "letter case, Unicode form or type: write it as it was at fit"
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
        f"{n_rows} {unit}(s), such as {example!r}, and they are {effect}. {cause}."
    )
