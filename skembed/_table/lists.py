"""Cells that hold several values: lists of tags, and vectors."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import dropwhile
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._utils.limits import MAX_TAGS, MAX_VECTOR_LENGTH, allocate
from .cells import Column, Key, Markers

LISTS = (list, tuple, set, frozenset, np.ndarray)
# Around a tag in text. The brackets and quotes are those of a list that was saved as text.
TAG_PADDING = " \t\r\n[](){}'\""


def holds_lists(column: Column) -> bool:
    return column.dtype == object and any(issubclass(t, LISTS) for t in set(map(type, column)))


def written_list(text: str) -> list[float] | None:
    """The numbers in a text such as ``[0.12, -1.3]`` or ``40.71, -74.01``; None for other text."""
    text = text.strip()
    has_brackets = text[:1] + text[-1:] in ("[]", "()", "{}")
    pieces = re.findall(r"[^,\s]+", text[1:-1] if has_brackets else text)
    if not has_brackets and (
        len(pieces) < 2 or text.count(".") < len(pieces) / 2 or "," not in text
    ):
        return None
    try:
        return [int(piece) if piece.lstrip("-").isdigit() else float(piece) for piece in pieces]
    except ValueError:
        return None


def list_cells(column: Column, name: str, markers: Markers) -> list[Collection[Any] | None]:
    """Each cell's list, or None for a gap."""
    cells: list[Collection[Any] | None] = []
    for cell in column:
        if isinstance(cell, LISTS) and getattr(cell, "ndim", 1) == 1:
            cells.append(cell)
        elif not isinstance(cell, LISTS) and markers.keys([cell], name) == [None]:
            cells.append(None)
        elif isinstance(cell, str) and (numbers := written_list(cell.strip() or "[]")) is not None:
            cells.append(numbers)
        else:
            raise TypeError(
                f"Column {name!r} holds flat lists, but also {cell!r:.60}. Make that cell a flat "
                "list too, or if it marks a gap, list it in missing_values."
            )
    return cells


def are_vectors(cells: Sequence[Collection[Any] | None]) -> bool | None:
    """Whether some lists are no tags: they hold floats, or are all as long and hold whole numbers
    that are negative or repeat. None if they are all empty."""
    filled = [cell for cell in cells if cell is not None and len(cell)]

    def has_float(cell: Collection[Any]) -> bool:
        if isinstance(cell, np.ndarray) and cell.dtype != object:
            return cell.dtype.kind == "f" and not np.isnan(cell).all()
        return any(
            isinstance(x, Real | Decimal) and not isinstance(x, Integral) and x == x for x in cell
        )

    def cannot_be_ids(cell: Collection[Any]) -> bool:
        if not all(isinstance(x, Integral | np.bool_) for x in cell):
            return False
        # Lists of ids are often padded with 0 or -1.
        rest = list(dropwhile(lambda x: x in (0, -1), reversed(list(cell))))
        return len(set(rest)) < len(rest) or min(rest, default=0) < 0

    if not filled:
        return None
    is_even = len(set(map(len, filled))) == 1
    return any(map(has_float, filled)) or (is_even and any(map(cannot_be_ids, filled)))


def to_tags(column: Column, name: str, markers: Markers) -> list[list[Key] | None]:
    """Each cell's tags as category keys, or None for a gap. A missing tag is left out."""
    tags: list[list[Key] | None] = []
    for cell in list_cells(column, name, markers):
        if cell is not None and len(cell) > MAX_TAGS:
            raise ValueError(
                f"Column {name!r} holds a cell of {len(cell):,} tags, and the limit is "
                f"{MAX_TAGS:,}. Keep the most telling ones, or if the cells are vectors, list the "
                "column in numerical=."
            )
        values = cell.tolist() if isinstance(cell, np.ndarray) else list(cell or ())
        keys = [key for key in markers.keys(values, name) if key is not None]
        # A set's order changes from one process to the next.
        keys = sorted(keys, key=repr) if isinstance(cell, set | frozenset) else keys
        tags.append(None if cell is None else [*keys])
    return tags


def split_tags(key: Key, separator: str) -> list[Key] | None:
    """The tags in a cell of text, or None for a gap. Those beyond the limit are left out."""
    if key is None:
        return None
    pieces = (piece.strip(TAG_PADDING) for piece in str(key).split(separator, MAX_TAGS)[:MAX_TAGS])
    return [piece for piece in pieces if piece]


def to_vectors(column: Column, name: str, markers: Markers, length: int | None) -> np.ndarray:
    """float32 of shape (n_rows, length), with NaN throughout for a gap or an empty list.

    If ``length`` is None, it is that of the first vector.
    """
    cells = [c if c is not None and len(c) else None for c in list_cells(column, name, markers)]
    length = length or next((len(cell) for cell in cells if cell is not None), 0)
    if length > MAX_VECTOR_LENGTH:
        raise ValueError(
            f"Column {name!r} holds vectors of {length:,} numbers, and the limit is "
            f"{MAX_VECTOR_LENGTH:,}. Shorten them, with PCA for instance."
        )
    vectors = allocate((len(cells), length), np.float32, None)
    for vector, cell in zip(vectors, cells, strict=True):
        if cell is not None and len(cell) != length:
            raise ValueError(
                f"Column {name!r} holds vectors of length {length}, but {cell!r:.60} has length "
                f"{len(cell)}. Give them one length, or if they are tags, list the column in "
                "categorical=."
            )
        try:
            with np.errstate(over="ignore"):
                vector[:] = np.nan if cell is None else cell
        except (TypeError, ValueError):
            raise TypeError(
                f"Column {name!r} holds vectors, but {cell!r:.60} is not a list of numbers. "
                "Convert it, or if the cells are tags, list the column in categorical=."
            ) from None
    if np.isinf(vectors).any():
        raise ValueError(
            f"Column {name!r} holds {cells[np.isinf(vectors).any(axis=1).argmax()]!r:.60}, which "
            "has infinity or a number beyond float32. Replace that number by NaN."
        )
    return vectors
