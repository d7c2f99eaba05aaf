"""Whether a column is numerical, categorical or a time."""

import datetime as dt
import re
from itertools import takewhile

import numpy as np
import pandas as pd

from .._utils.rules import ColumnList
from .cells import BOOLS, DURATIONS, FEW_CELLS, INSTANTS, ISO_DATE, MONTH, NUMBERS, parse_number
from .dates import describe_readings, fitting_layouts, is_gap_among_times, readings
from .lists import are_vectors, holds_lists, list_cells, written_list
from .numbers import MAX_LENGTH, plain_numbers, read_as_numbers
from .table import Table, find_column
from .times import TimeFormat

NUMERICAL, CATEGORICAL, TIME = "numerical", "categorical", "time"
TAGS, VECTOR = "tags", "vector"

_DATE_LIKE = re.compile(
    rf"\W*([a-z]+,? )?(\d{{1,4}}([-/.]) ?\d{{1,2}}\3 ?\d{{2,4}}|\d{{1,2}}:\d\d"
    rf"|\d{{1,2}}[a-z.]*[ /-]?{MONTH}[ ,/-]*\d{{2}}|{MONTH} \d{{1,2}}[a-z]*,? \d{{4}})",
    re.IGNORECASE,
)
_DAY_AND_MONTH = re.compile(
    rf"(\d\d?(st|nd|rd|th|\.)?[ /-]?{MONTH}|{MONTH}[ /-]?\d\d?(st|nd|rd|th)?)$", re.IGNORECASE
)
_MINUTES = re.compile(r"\s*\d{1,3}:[0-5]\d(\.\d+)?\s*$")
_VALUES_INSPECTED = 1000


def declared_roles(names: list[str], **columns: ColumnList | None) -> list[str | None]:
    """Each column's role or None, from lists of columns keyed by role."""
    roles: dict[int, str] = {}
    for role, listed in columns.items():
        for column in () if listed is None else listed:
            j = find_column(column, names, role)
            if roles.setdefault(j, role) != role:
                raise ValueError(
                    f"Column {names[j]!r} is listed as both {roles[j]} and {role}. Keep one."
                )
    return [roles.get(j) for j in range(len(names))]


def infer_role(table: Table, j: int, declared: str | None) -> tuple[str | None, str | None]:
    """The role of a column, which may have been ``declared``, and any warning about it.

    A column that is all missing may get any role, or None.
    """
    column, name = table.column(j), table.names[j]
    if declared != TIME and holds_lists(column):
        roles = {CATEGORICAL: TAGS, NUMERICAL: VECTOR}
        return (roles[declared], None) if declared else _role_of_lists(table, j)
    if declared in (None, NUMERICAL) and _holds_written_vectors(table, j):
        return VECTOR, None
    if declared:
        return declared, None
    if column.dtype.kind == "b" or isinstance(column.dtype, pd.CategoricalDtype):
        return CATEGORICAL, None
    if column.dtype.kind == "M" or j in table.layouts:
        return TIME, None
    if column.dtype.kind in "fium" or j in table.number_formats:
        return NUMERICAL, None
    is_plain = isinstance(column, np.ndarray) and plain_numbers(column) is not None
    if is_plain and bool not in set(map(type, column)):
        return NUMERICAL, None

    codes, values = table.distinct(j)
    keys = table.markers_of(j).keys(values, name)
    present = [i for i, key in enumerate(keys) if key is not None]
    kinds = {_kind(kind) for kind in {type(values[i]) for i in present}}
    if not kinds:
        return None, None
    if kinds in ({NUMERICAL}, {TIME}):
        return kinds.pop(), None
    texts = [value for i in present if isinstance(value := values[i], str)]
    if kinds <= {"text", TIME} and _all_iso(table, j, texts):
        return TIME, None
    # A column that is text only because of its markers, as in "12", "?", "7".
    is_marked = any(isinstance(v, str) and k is None for v, k in zip(values, keys, strict=True))
    is_numeric = kinds <= {"text", NUMERICAL} and is_marked
    if is_numeric and all(parse_number(text) is not None for text in texts):
        return NUMERICAL, None
    counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
    inspected = [i for i in present[:_VALUES_INSPECTED] if not isinstance(keys[i], bool)]
    return CATEGORICAL, _lookalike(name, [str(keys[i]) for i in inspected], counts[inspected])


def _holds_written_vectors(table: Table, j: int) -> bool:
    """Whether a file has turned a column of vectors into text."""
    dtype = table.column(j).dtype
    if dtype.kind not in "OUT" or dtype.name == "category" or j in table.number_formats:
        return False
    # Most columns are ruled out by their first cells.
    for some in (table.rows(slice(FEW_CELLS)), table):
        texts, is_all_text = some.texts(j)
        cells = list(takewhile(lambda cell: cell is not None, map(written_list, texts)))
        if not is_all_text or len(cells) < len(texts):
            return False
    return len({len(cell) for cell in cells if cell}) == 1 and bool(are_vectors(cells))


def _role_of_lists(table: Table, j: int) -> tuple[str | None, str | None]:
    name = table.names[j]
    cells = list_cells(table.column(j), name, table.markers_of(j))
    if (is_vector := are_vectors(cells)) is not False:
        return is_vector and VECTOR, None
    first, *rest = (cell for cell in cells if cell is not None and len(cell))
    is_even = len(rest) > 1 and all(len(cell) == len(first) for cell in rest)
    if is_even and all(isinstance(x, NUMBERS) for x in first):
        return TAGS, (
            f"Column {name!r} is treated as tags, since it holds whole numbers such as "
            f"{first!r:.60}, though all of its lists have one length. If they are vectors, list "
            "the column in numerical=. To keep it as it is, list it in categorical=."
        )
    return TAGS, None


def _kind(cell_type: type) -> str:
    if issubclass(cell_type, str):
        return "text"
    if issubclass(cell_type, (*INSTANTS, dt.time)):
        return TIME
    is_number = issubclass(cell_type, NUMBERS + DURATIONS) and not issubclass(cell_type, BOOLS)
    return NUMERICAL if is_number else CATEGORICAL


def _all_iso(table: Table, j: int, texts: list[str]) -> bool:
    filled = [text for text in texts if not is_gap_among_times(text)]
    if not filled or not all(map(ISO_DATE.match, filled)):
        return False
    try:
        table.times(j, TimeFormat(timezone="UTC"))
    except ValueError:
        return False
    return True


def _lookalike(name: str, texts: list[str], counts: np.ndarray) -> str | None:
    filled = list(dict.fromkeys(filter(None, map(str.strip, texts))))
    if filled and len(found := readings(fitting_layouts(filled), filled)) > 1:
        return (
            f"Column {name!r} is treated as categorical: its text looks like dates, but "
            f"{filled[0]!r:.80} can be read as {describe_readings(found)}. To read it as times, "
            f"give the layout, as in embedding_config={{'temporal': {{'index': {name!r}, 'format': "
            f"{found[0]!r}}}, ...}}. To keep it as it is, list it in categorical=."
        )
    keep = "To keep it as it is, list it in categorical=."
    if example := _mostly(_DAY_AND_MONTH, texts, counts):
        return (
            f"Column {name!r} is treated as categorical: its text looks like dates ({example}), "
            f"but the year is missing. To read it as dates, add the year: column + ' 2024'. {keep}"
        )
    if example := _mostly(_MINUTES, texts, counts):
        return (
            f"Column {name!r} is treated as categorical, though it may be durations ({example}). "
            f"For minutes and seconds, use pd.to_timedelta('0:' + column). {keep}"
        )
    if example := _mostly(_DATE_LIKE, texts, counts):
        return (
            f"Column {name!r} is treated as categorical, though its text looks like dates "
            f"({example}). To read it as dates, convert it with pd.to_datetime(column, "
            f"format='mixed', errors='coerce'), and dayfirst=True if the day comes first. {keep}"
        )
    reading = read_as_numbers(dict(zip(map(str.strip, texts), counts.tolist(), strict=True)))
    # Zero-padded numbers are surely codes.
    if reading is None or any(re.match(r"0\d", text) for text in reading.numbers):
        return None
    fix = "To read it as numbers, list"
    if reading.odd:
        fix = (
            f"{reading.odd[0]!r:.80} is not written like the others. Correct it, or if it marks a "
            "gap, list it in missing_values. Then list"
        )
    return (
        f"Column {name!r} is treated as categorical, though its text looks like numbers "
        f"({reading.numbers[0]!r}). {fix} the column in numerical=. {keep}"
    )


def _mostly(pattern: re.Pattern[str], texts: list[str], counts: np.ndarray) -> str | None:
    """Examples, if most of the texts or of their cells match."""
    matches = np.array([bool(pattern.match(text, 0, MAX_LENGTH)) for text in texts], dtype=bool)
    if not matches.any() or max(matches.mean(), counts[matches].sum() / counts.sum()) <= 0.5:
        return None
    odd = "" if matches.all() else f", but also {texts[matches.argmin()]!r:.80}"
    return f"{texts[matches.argmax()]!r:.80}{odd}"


def merge_roles(first: str | None, second: str | None, name: str) -> str | None:
    """The role of a column whose chunks have these two; None stands for an empty chunk."""
    if first is not None and second is not None and first != second:
        raise ValueError(
            f"Column {name!r} is {first} in some rows and {second} in others. Give it one type, "
            "or declare its role with numerical=, categorical= or time=."
        )
    return first or second
