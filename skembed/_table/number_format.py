"""Numbers that are written with a currency sign, a unit, or marks between their digits."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import pandas as pd

from .._utils.messages import warn
from .._utils.records import stored_as
from .cells import parse_number

_SIGN = r"[-+\u2212]?"
_CURRENCY = r"[A-Z]{0,2}[$¢£¤¥\u20a0-\u20c0]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|SEK|NOK|DKK|Rs\.?"
_SPACERS = r"'\u2019 \u00a0\u202f"
_CELL = re.compile(
    rf"(?P<bracket>\()?(?P<sign>{_SIGN})\s*(?P<prefix>{_CURRENCY})?\s*(?P<inner_sign>{_SIGN})"
    rf"(?P<digits>[.,]?\d(?:[\d.,{_SPACERS}]*\d)?)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<space>\s*)(?P<suffix>(?:[^\W\d_]|[%‰°$¢£¤¥\u20a0-\u20c0])[^\s\d()]{0,11}(?:[23]|100km)?)?"
    r"(?(bracket)\))"
)
# By the decimal mark. Indian numbers have groups of two digits.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{2,3}})*[{other}{_SPACERS}]\d{{3}})([{mark}]\d+)?"
    )
    for mark, other in (".,", ",.")
}
_POINT_CURRENCIES = ("$", "US$", "£", "¥", "₹", "USD", "GBP")
_MULTIPLIERS = {"k": 1e3, "thousand": 1e3, "mn": 1e6, "million": 1e6, "bn": 1e9, "billion": 1e9}
# pandas reads more than this, but some of it wrongly: to it, "1,5h" is 15 hours.
_DURATION = re.compile(r"-?(\d+(\.\d+)? ?[A-Za-z]+,? *)+")


def _unit(cell: re.Match[str]) -> str | None:
    """The currency sign or unit of a cell, or "" if it has none. None for a code, such as 12A."""
    prefix, suffix = cell["prefix"] or "", cell["suffix"] or ""
    is_glued = suffix[:1].isalpha() and not cell["space"]
    if is_glued and (re.fullmatch(r"[A-Z]|.*\d", suffix) or re.match(r"0\d", cell["digits"])):
        return None
    if suffix.lower().replace(".", "") in ("am", "pm"):
        return None
    # 1 day, 2 days.
    return prefix + (suffix.removesuffix("s") if len(suffix) > 3 else suffix)


@stored_as("number_format")
@dataclass(frozen=True)
class NumberFormat:
    unit: str
    decimal_mark: str
    # What a number that shows the unit is multiplied by, such as 1000 for "k".
    multiplier: float = 1.0
    # Whether the fit met bare texts such as 12.345 whose point separates thousands.
    has_bare_thousands: bool = True
    # Texts that recurred at fit and are no numbers. They count as missing without a warning.
    odd_texts: tuple[str, ...] = ()

    @property
    def example(self) -> str:
        return f"1{self.decimal_mark}5 {self.unit}".strip()

    def is_ambiguous(self, text: str) -> bool:
        """Whether ``text`` is a plain number too, but another than in this format."""
        if self.decimal_mark == "." or (plain := parse_number(text)) is None:
            return False
        return self.parse(text) not in (None, plain)

    def parse(self, text: str) -> float | None:
        """The number, if ``text`` has this format, with or without the unit."""
        cell = _CELL.fullmatch(text.strip())
        if not cell or _unit(cell) not in ("", self.unit):
            return None
        if not _DIGITS[self.decimal_mark].fullmatch(cell["digits"]):
            return None
        digits = re.sub(rf"[^\d{self.decimal_mark}]", "", cell["digits"]).replace(",", ".")
        is_negative = cell["bracket"] or (cell["sign"] + cell["inner_sign"]).strip("+")
        number = float(digits + (cell["exponent"] or ""))
        number *= self.multiplier if cell["suffix"] else 1
        return None if math.isinf(number) else -number if is_negative else number


@stored_as("duration_format")
@dataclass(frozen=True)
class DurationFormat(NumberFormat):
    """Durations such as ``2h 50m``, as seconds."""

    unit: str = "s"
    decimal_mark: str = "."

    @property
    def example(self) -> str:
        return "2h 50m"

    def parse(self, text: str) -> float | None:
        if not _DURATION.fullmatch(text.strip()) or re.search(r"\d ?M\b", text):
            return None
        # These are the spellings that every supported version of pandas takes.
        text = re.sub(r"(hr|min|sec)s", r"\1", text.lower())
        text = re.sub(r"(?<![a-z])[dw](?![a-z])", lambda unit: unit[0].upper(), text)
        duration = pd.to_timedelta(text, errors="coerce")
        return None if pd.isna(duration) else duration.total_seconds()


class Readings(NamedTuple):
    """The formats in which some texts can be read as numbers."""

    # The formats that fit the most texts, if they give different numbers.
    number_formats: list[NumberFormat]
    # The texts that they do not fit.
    odd: list[str]
    # Whether every text shows the unit.
    is_marked: bool
    # A text whose point was taken for a decimal point, though it could separate thousands.
    doubtful: str | None = None

    def warn_of_doubt(self, name: str) -> None:
        if self.doubtful is not None:
            warn(
                f"Column {name!r} holds {self.doubtful!r}, which is read as "
                f"{self.number_formats[0].parse(self.doubtful):g}. If its points separate "
                "thousands, remove them: column.str.replace('.', '')."
            )

    @property
    def only(self) -> NumberFormat | None:
        return self.number_formats[0] if len(self.number_formats) == 1 and not self.odd else None

    def advice(self, name: str, texts: Sequence[str]) -> str:
        """Words for a message: why the texts have no single reading, and how to fix that."""
        if self.odd:
            return (
                f"{self.odd[0]!r} is not written like the others. Correct it, or if it marks a "
                "gap, list it in missing_values"
            )
        first, second = self.number_formats
        text = next(text for text in texts if first.parse(text) != second.parse(text))
        return (
            f"{text!r} can be {first.parse(text):g} or {second.parse(text):g}. For the first, use "
            rf"pd.to_numeric(X[{name!r}].str.replace(r'[^-\d.]', '', regex=True)); for the second, "
            "swap its points and commas beforehand"
        )


def read_as_numbers(texts: Sequence[str], counts: Sequence[int] | None = None) -> Readings | None:
    """The readings of some stripped texts, each of which may occur several times. None unless most
    are numbers that share one unit, or have no unit."""
    counts = [1] * len(texts) if counts is None else counts
    units: Counter[str | None] = Counter()
    for cell, count in zip(map(_CELL.fullmatch, texts), counts, strict=True):
        units[_unit(cell) if cell else None] += count
    unit = next((unit for unit, _ in units.most_common() if unit), "")
    unit = unit if units[unit] >= units[""] else ""
    multiplier = _MULTIPLIERS.get(re.sub(_CURRENCY, "", unit), 1.0)
    parsed = {
        (n := NumberFormat(unit, mark, multiplier)): list(map(n.parse, texts)) for mark in ".,"
    }
    n_odd = {n: sum(compress(counts, (x is None for x in xs))) for n, xs in parsed.items()}
    if min(n_odd.values()) >= sum(counts) / 2:
        return None
    best, doubtful = [n for n in parsed if n_odd[n] == min(n_odd.values())], None
    if best[1:] and parsed[best[0]] == parsed[best[1]]:
        best = best[:1]
    elif best[1:] and unit in _POINT_CURRENCIES:
        pairs = zip(texts, *parsed.values(), strict=True)
        best, doubtful = best[:1], next((t for t, a, b in pairs if a != b and "." in t), None)
    elif best[1:] and unit == "%":
        # Nobody means thousands of per cent.
        best = [best[any("," in text for text in texts)]]
    odd = [text for text, number in zip(texts, parsed[best[0]], strict=True) if number is None]
    best = [replace(n, has_bare_thousands=any(map(n.is_ambiguous, texts))) for n in best]
    return Readings(best, odd, bool(unit) and units[unit] == sum(counts), doubtful)


def required_number_format(name: str, texts: Sequence[str]) -> NumberFormat | None:
    """The format of a column that must hold numbers. None if its texts are plain numbers, or fit no
    format."""
    if all(parse_number(text) is not None for text in texts):
        return None
    readings = read_as_numbers(texts)
    if readings is not None and readings.only is None:
        holds = readings.odd[0] if readings.odd else texts[0]
        raise ValueError(
            f"Column {name!r} is numerical but holds {holds!r}: {readings.advice(name, texts)}."
        )
    if readings is not None:
        readings.warn_of_doubt(name)
    return readings and readings.only
