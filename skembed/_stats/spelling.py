"""Warnings about categories that are probably misspelt, padded or new."""

from collections.abc import Callable, Iterable

from .._table import Key
from .._utils.messages import warn

# A batch is suspect when its unseen share exceeds what training predicts by this much.
_EXCESS_UNSEEN = 0.25
_MIN_UNSEEN_CELLS = 5


def fold(key: Key) -> str:
    """What is left of a category without padding, letter case and its type."""
    text = str(key).strip().casefold()
    # A file reader turns a batch of codes like "007" into the numbers 7 or 7.0.
    return text.removesuffix(".0").lstrip("0") or "0" if text[:1].isdigit() else text


def warn_of_twins(name: str, keys: Iterable[Key]) -> None:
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
        bare = key.strip()
        twin = seen.setdefault(bare.casefold() if len(bare) > 2 else bare, key)
        if twin != key:
            warn(
                f"Column {name!r} holds both {twin!r} and {key!r}, which differ only by spaces or "
                "letter case and are treated as different categories. If they are one, clean the "
                "column with .str.strip() and .str.lower()."
            )
            return


def warn_of_unseen(
    name: str,
    unseen: dict[Key, int],
    n_rows: int,
    expected_share: float,
    folded: Callable[[], dict[str, Key]],
) -> None:
    """At transform: warn if more cells than expected hold values that have no token."""
    unseen = {key: count for key, count in unseen.items() if fold(key)}
    n_unseen = sum(unseen.values())
    if n_unseen <= expected_share * n_rows:
        return
    near = {key: count for key, count in unseen.items() if fold(key) in folded()}
    if sum(near.values()) > expected_share * n_rows:
        example = max(near, key=near.__getitem__)
        cause = (
            f"It differs from the fitted {folded()[fold(example)]!r} only by spaces, letter case "
            "or type: clean the column"
        )
    elif n_unseen >= _MIN_UNSEEN_CELLS and n_unseen > (expected_share + _EXCESS_UNSEEN) * n_rows:
        example = max(unseen, key=unseen.__getitem__)
        cause = "Check that the column is written as it was at fit, or fit again"
    else:
        return
    warn(
        f"Column {name!r} holds categories unseen at fit in {n_unseen / n_rows:.0%} of "
        f"{n_rows} row(s), such as {example!r}, and they are treated as missing. {cause}."
    )
