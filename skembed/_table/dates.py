"""Dates that are written as text: which ``strptime`` layouts a column fits. pandas parses them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from .._utils.messages import warn
from .cells import ISO_DATE, is_gap_word

_CLOCK = re.compile(
    r"\d{1,2}(?:(?P<minutes>:\d\d)|(?= ?[ap]m))"
    r"(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?(?P<half> ?[ap]m)?"
    r"(?P<offset> ?(Z|UTC|GMT|[+-]\d\d:?\d\d))?$",
    re.IGNORECASE,
)
_FIELD = re.compile(r"(Q[1-4](?!\d)|\d+|[A-Za-z]{3,})")
_SEPARATOR = re.compile(r"[ ,./-]{0,3}|[TM]|[年月日] ?")
_MONTHS = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
]  # fmt: skip
_DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_WEEKDAYS = {day[:3]: "%a" for day in _DAYS} | dict.fromkeys(_DAYS, "%A")
# By directive: what takes its place in a layout, and what takes the place of each of its words.
# pandas would read the words in the locale's language.
_WORDS = {
    "%b": ("<%m>", {month[:3]: f"<{i}>" for i, month in enumerate(_MONTHS, 1)}),
    "%B": ("<%m>", {month: f"<{i}>" for i, month in enumerate(_MONTHS, 1)}),
    "%a": ("<>", {day[:3]: "<>" for day in _DAYS}),
    "%A": ("<>", dict.fromkeys(_DAYS, "<>")),
    "%q": ("<%m>", {f"q{i}": f"<{3 * i - 2}>" for i in range(1, 5)}),
    "%p": ("<>", {"am": "<>", "pm": "<>"}),
}
_ORDERS = {3: ("dmy", "mdy", "ymd"), 2: ("my", "ym")}
PLAUSIBLE_YEARS = 1700, 2200
# Dates that are spelt by digits alone, by their length. Ten digits would be POSIX time as well.
DIGIT_LAYOUTS = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def _look_up(words: Mapping[str, str], match: re.Match[str]) -> str:
    return words[match[0].lower()]


def parse(texts: Sequence[str], layout: str) -> pd.DatetimeIndex:
    """Parse texts as times in UTC, with NaT where one does not fit. ``%q`` is a quarter, such as
    Q3."""
    plain, plain_layout = list(texts), layout
    if layout == "ISO8601" or "%z" in layout:
        plain = [text[:-3] + "+00:00" if text.endswith(("UTC", "GMT")) else text for text in plain]
    for directive, (stand_in, words) in _WORDS.items():
        if directive in layout:
            pattern = re.compile("|".join(words), re.IGNORECASE | re.ASCII)
            plain = [pattern.sub(partial(_look_up, words), text) for text in plain]
            plain_layout = plain_layout.replace(directive, stand_in)
    parsed = pd.to_datetime(plain, format=plain_layout, utc=True, errors="coerce")
    if "%p" in layout and "%I" in layout:
        # Without %p, pandas takes every hour for the morning's.
        parsed += pd.to_timedelta([12 * ("pm" in text.lower()) for text in texts], "h")
    if layout in DIGIT_LAYOUTS.values():
        # pandas would read 2022111 too.
        return parsed.where([DIGIT_LAYOUTS.get(len(text)) == layout for text in texts])
    # pandas reads these two words under any layout.
    return parsed.where([text not in ("now", "today") for text in texts])


def is_gap_among_times(text: str) -> bool:
    """Whether a text among times says that the time is missing, as a lone dash does."""
    return is_gap_word(text) or not text.strip(" \t-\u2013\u2014?./")


def has_date(layout: str) -> bool:
    return "%y" in layout.lower()


def _directives(field: str, part: str) -> list[str]:
    """The ways to read a field as the day, the month or the year."""
    if field.isalpha():
        return ["%b", "%B"] if part == "m" else []
    if field.startswith("Q"):
        return ["%q"] if part == "m" else []
    if part == "y":
        return {4: ["%Y"], 2: ["%y"]}.get(len(field), [])
    return [f"%{part}"] if len(field) <= 2 else []


def _date_layouts(date: str) -> Iterator[str]:
    pieces = _FIELD.split(date)
    if pieces[0] or not all(map(_SEPARATOR.fullmatch, pieces[::2])):
        return
    pieces = [_WEEKDAYS.get(piece.lower(), piece) for piece in pieces]
    places = [i for i in range(1, len(pieces), 2) if not pieces[i].startswith("%")]
    fields = [pieces[i] for i in places]
    if all(field.isdigit() for field in fields):
        has_year, is_dotted = 4 in map(len, fields), "." in pieces
        # Decimals, ranges and version numbers are no dates.
        if len(fields) == 2 and (is_dotted or not has_year):
            return
        if not has_year and (" " in pieces[2:5] or (is_dotted and 1 in map(len, fields))):
            return
    for order in _ORDERS.get(len(fields), ()):
        for chosen in product(*map(_directives, fields, order)):
            by_place = dict(zip(places, chosen, strict=True))
            yield "".join(by_place.get(i, piece) for i, piece in enumerate(pieces))


def _candidates(text: str) -> list[str]:
    """The layouts that one text suggests."""
    if text.isdigit():
        return [DIGIT_LAYOUTS[len(text)]] if len(text) in DIGIT_LAYOUTS else []
    clock = _CLOCK.search(text)
    if clock is None:
        return list(_date_layouts(text))
    layout = ("%I" if clock["half"] else "%H") + ":%M" * bool(clock["minutes"])
    layout += ":%S" * bool(clock["seconds"]) + ".%f" * bool(clock["fraction"])
    for name, directive in (("half", "%p"), ("offset", "%z")):
        layout += " " * clock[name].startswith(" ") + directive if clock[name] else ""
    date = text[: clock.start()]
    return [start + layout for start in _date_layouts(date)] if date else [layout]


def fitting_layouts(texts: Sequence[str]) -> list[str]:
    """The layouts that all of these stripped texts fit. ISO 8601 needs no layout, and gets none."""
    if len(texts[0]) > 60 or ISO_DATE.match(texts[0]):
        return []
    return [
        layout
        for layout in _candidates(texts[0])
        if all(parse(some, layout).notna().all() for some in (texts[:20], texts))
    ]


def readings(layouts: Sequence[str], texts: Sequence[str]) -> list[str]:
    """The different things that some distinct texts can mean, given the layouts that they fit.

    Each is a layout, or words for a message. If there is only one, it is a layout.
    """
    dates = {}
    for layout in layouts:
        parsed = parse(texts, layout)
        first, last = PLAUSIBLE_YEARS
        is_plausible = np.mean((parsed.year >= first) & (parsed.year <= last))
        # A few numbers, or postcodes, can look like dates by chance.
        if layout in DIGIT_LAYOUTS.values():
            is_plausible *= is_plausible == 1 and len(texts) > (12 if layout == "%Y%m" else 1)
        # "May" fits both kinds of month name.
        if is_plausible > 0.5 and layout.replace("%B", "%b") not in dates:
            dates[layout] = parsed
    # Few write a short year first. It is ruled out if it would strew the dates over decades.
    spans = {layout: np.ptp(parsed.year) + 1 for layout, parsed in dates.items()}
    most = max(15, 3 * min(spans.values(), default=0))
    found = [layout for layout in dates if not layout.startswith("%y") or spans[layout] <= most]
    if len(found) == 1 and "%d" not in found[0] and has_date(found[0]):
        found += _other_meanings(found[0], dates[found[0]])
    return found


def _other_meanings(layout: str, months: pd.DatetimeIndex) -> list[str]:
    """In words, what else texts may mean that fit the layout of a month and a year."""
    years = months.year % 100
    if "%y" in layout and "%q" not in layout and 1 <= years.min() <= years.max() <= 31:
        # Days reach the end of a month, or at least are many within a run of a few months.
        n_months = months.month.nunique()
        is_short_run = np.ptp(months.month) + 1 == n_months < 12 and years.nunique() >= 7
        is_like_days = years.max() >= 28 or is_short_run
        if is_like_days or layout.startswith("%y") or n_months == 1:
            return ["a day of a month, with no year"]
    if layout.startswith("%Y") and "%m" in layout and (months.month == years + 1).all():
        return ["a season that spans two years"]
    return []


def describe_readings(found: Sequence[str]) -> str:
    return " or ".join(f"format={r!r}" if "%" in r else r for r in found)


def warn_of_centuries(name: str, layout: str, texts: list[str]) -> None:
    years = parse(texts, layout).year if "%y" in layout else [0]
    if np.max(years) > 2040:
        warn(
            f"Column {name!r} has years of two digits, and {texts[np.argmax(years)]!r:.80} is read "
            f"as {np.max(years)}. If that is a century off, write the years in full."
        )
