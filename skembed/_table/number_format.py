"""Numbers that are written with a currency sign, a unit, or marks between their digits."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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


def _unit(cell: re.Match[str]) -> str | None:
    """The currency sign or unit of a cell, or "" if it has none. None for a code, such as 12A."""
    prefix, suffix = cell["prefix"] or "", cell["suffix"] or ""
    is_glued = suffix[:1].isalpha() and not cell["space"]
    if is_glued and (re.fullmatch(r"[A-Z]|.*\d", suffix) or re.match(r"0\d", cell["digits"])):
        return None
    # 1 day, 2 days.
    return prefix + (suffix.removesuffix("s") if len(suffix) > 3 else suffix)


@stored_as("number_format")
@dataclass(frozen=True)
class NumberFormat:
    unit: str
    decimal_mark: str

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
        return None if math.isinf(number) else -number if is_negative else number


class Readings(NamedTuple):
    """The formats in which some texts can be read as numbers."""

    # The formats that fit the most texts, if they give different numbers.
    number_formats: list[NumberFormat]
    # The texts that they do not fit.
    odd: list[str]
    # Whether every text shows the unit.
    is_marked: bool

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


def read_as_numbers(texts: Sequence[str]) -> Readings | None:
    """The readings of some stripped texts. None unless most are numbers that share one unit, or
    have no unit."""
    units = [cell and _unit(cell) for cell in map(_CELL.fullmatch, texts)]
    unit = next((unit for unit, _ in Counter(filter(None, units)).most_common(1)), "")
    unit = unit if units.count(unit) >= units.count("") else ""
    parsed = {(n := NumberFormat(unit, mark)): list(map(n.parse, texts)) for mark in ".,"}
    n_odd = min(numbers.count(None) for numbers in parsed.values())
    if n_odd >= len(texts) / 2:
        return None
    best = [
        number_format for number_format, numbers in parsed.items() if numbers.count(None) == n_odd
    ]
    if best[1:] and (parsed[best[0]] == parsed[best[1]] or unit in _POINT_CURRENCIES):
        best = best[:1]
    elif best[1:] and unit == "%":
        # Nobody means thousands of per cent.
        best = [best[any("," in text for text in texts)]]
    odd = [text for text, number in zip(texts, parsed[best[0]], strict=True) if number is None]
    return Readings(best, odd, bool(unit) and units.count(unit) == len(texts))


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
    return readings and readings.only
