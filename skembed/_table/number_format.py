"""The grammar of a written number, such as ``$1,200``, ``€1.2M``, ``(74 hp)`` or ``2h 50m``."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from .._utils.messages import warn
from .._utils.records import stored_as
from .cells import MONTH, is_gap_word, parse_number

# No number is longer, and the limit bounds the time that a pattern can take.
MAX_LENGTH = 60
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: 45, 0xFFE5: 165}
_SIGNS = r"$¢£¤¥\u20a0-\u20c0"
_CODES = "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|SEK|NOK|DKK"
_CURRENCY = re.compile(rf"[A-Z]{{0,2}}[{_SIGNS}]|{_CODES}|Rs\.?|[元円원]")
# These are never written with a decimal comma.
_POINT_CURRENCY = re.compile(r"^(US)?\$|[£¥₹₩元円원]|USD|GBP|JPY|CNY|INR|Rs")
_MAGNITUDES = {
    **dict.fromkeys(["k", "thousand"], 1e3), "万": 1e4, "lakh": 1e5,
    **dict.fromkeys(["m", "mn", "mio", "million"], 1e6), "cr": 1e7, "crore": 1e7, "亿": 1e8,
    **dict.fromkeys(["b", "bn", "billion"], 1e9),
}  # fmt: skip
_SPACERS = r"'\u2019 \u00a0\u202f"
_NUMBER = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+]?)\s*(?P<prefix>{_CURRENCY.pattern})?\s*(?P<inner_sign>[-+]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,{_SPACERS}]*\d)?)(?P<exponent>[eE][-+]?\d+)?(?P<space>\s*)"
    rf"(?P<suffix>(?:(?P<magnitude>(?i:{'|'.join(_MAGNITUDES)}))(?:(?<=\w\w\w)s)?"
    rf"(?:(?={_CODES})|(?![A-Za-z\d]))\s*)?"
    rf"(?P<unit>(?:[^\W\d_]|[%‰°{_SIGNS}])[^\s\d()]{{0,11}}?(?:[23]|100km)?)?)"
    r"(?P<minus>-?)(?(bracket)\))"
)
# By the decimal mark. Indian numbers have groups of two digits.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{2,3}})*[{other}{_SPACERS}]\d{{3}})([{mark}]\d+)?"
    )
    for mark, other in (".,", ",.")
}
_NO_UNIT = re.compile(rf"[ap]\.?m\.?|{MONTH}", re.IGNORECASE)
# pandas reads more than this, but some of it wrongly: to it, "1,5h" is 15 hours.
_DURATION = re.compile(r"-?(\d+(\.\d+)? ?[A-Za-z]+,? *)+")
# The units that show "m" to mean minutes, and not months or metres.
_CLOCK_UNIT = re.compile(r"\d ?(h|s|min)", re.IGNORECASE)


def _match(text: str) -> re.Match[str] | None:
    text = text.strip()
    return _NUMBER.fullmatch(text.translate(_TO_ASCII)) if len(text) <= MAX_LENGTH else None


def _singular(unit: str) -> str:
    return unit.removesuffix("s") if len(unit) > 3 else unit


def _unit_and_factor(cell: re.Match[str], has_magnitudes: bool) -> tuple[str | None, float]:
    """A cell's currency or unit, which is None for a code such as 12A, and what multiplies it."""
    prefix, suffix, unit = cell["prefix"] or "", cell["suffix"], cell["unit"] or ""
    if size := cell["magnitude"]:
        # By itself, one of these letters may as well be kelvins, metres or a seat.
        is_sure = size not in "KMmBb" or prefix or _CURRENCY.fullmatch(unit)
        if is_sure or has_magnitudes:
            return prefix + _singular(unit), _MAGNITUDES[size.lower()]
    is_glued = suffix[:1].isalpha() and not cell["space"]
    is_code = is_glued and (re.fullmatch(r"[A-Z]|.*\d", suffix) or re.match(r"0\d", cell["digits"]))
    # 2- is a grade.
    is_grade = cell["minus"] and cell["digits"].isdigit() and not prefix + suffix
    is_number = not (is_code or is_grade or _NO_UNIT.fullmatch(suffix))
    return prefix + _singular(suffix) if is_number else None, 1


@stored_as("number_format")
@dataclass(frozen=True)
class NumberFormat:
    unit: str
    decimal_mark: str
    # Whether K, M and B multiply a number that shows no currency.
    has_magnitudes: bool = False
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
        return self.number_in(_match(text))

    def number_in(self, cell: re.Match[str] | None) -> float | None:
        if not (cell and _DIGITS[self.decimal_mark].fullmatch(cell["digits"])):
            return None
        (unit, factor), minus = _unit_and_factor(cell, self.has_magnitudes), cell["minus"]
        # A stored model's unit may be all that follows the digits, as in "$m".
        if (cell["prefix"] or "") + _singular(cell["suffix"] + minus) == self.unit:
            unit, factor, minus = self.unit, 1, ""
        if unit not in ("", self.unit):
            return None
        digits = re.sub(rf"[^\d{self.decimal_mark}]", "", cell["digits"]).replace(",", ".")
        number = float(digits + (cell["exponent"] or "")) * factor
        is_negative = cell["bracket"] or "-" in cell["sign"] + cell["inner_sign"] + minus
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
        text = text.strip()
        if len(text) > MAX_LENGTH or not _DURATION.fullmatch(text) or re.search(r"\d ?M\b", text):
            return None
        # These are the spellings that every supported version of pandas takes.
        text = re.sub(r"(hr|min|sec)s", r"\1", text.lower())
        text = re.sub(r"(?<![a-z])[dw](?![a-z])", lambda unit: unit[0].upper(), text)
        duration = pd.to_timedelta(text, errors="coerce")
        return None if pd.isna(duration) else duration.total_seconds()


class Reading(NamedTuple):
    """The format that fits the most cells of a column."""

    number_format: NumberFormat
    # The texts that fit it, and those that do not. Words for a gap are in neither.
    numbers: list[str]
    odd: list[str]
    # A text whose mark could be a decimal mark or separate thousands, if the column does not tell.
    doubtful: str | None = None

    @property
    def has_units(self) -> bool:
        return all(
            not cell or cell["prefix"] or cell["suffix"] for cell in map(_match, self.numbers)
        )

    def warn_of_doubt(self, name: str) -> None:
        if self.doubtful is not None:
            mark = "," if "," in self.doubtful else "."
            is_decimal = mark == self.number_format.decimal_mark
            other = "separates thousands" if is_decimal else "is a decimal mark"
            wanted = "" if is_decimal else "."
            swap = "" if mark == wanted else f".str.replace({mark!r}, {wanted!r})"
            warn(
                f"Column {name!r} holds {self.doubtful!r}, which is read as "
                f"{self.number_format.parse(self.doubtful):g}. If its {mark!r} {other}, use "
                rf"pd.to_numeric(column{swap}.str.replace(r'[^-\d.]', '', regex=True))."
            )


def _settled(first: Reading, cells: Mapping[str, re.Match[str] | None]) -> Reading:
    """Choose the decimal mark of a column in which either would fit."""
    point, unit = first.number_format, first.number_format.unit
    comma = replace(point, decimal_mark=",")
    text = next((t for t, c in cells.items() if point.number_in(c) != comma.number_in(c)), None)
    if text is None or not (unit or "," in text):
        return first
    as_thousands, as_decimals = (point, comma) if "," in text else (comma, point)
    if unit == "%":
        return first._replace(number_format=as_decimals)
    # Beside 950, 1,200 is no fraction.
    has_hundreds = any(
        c and len(c["digits"]) == 3 and c["digits"].isdigit() for c in cells.values()
    )
    if has_hundreds or (as_thousands is point and _POINT_CURRENCY.search(unit)):
        return first._replace(number_format=as_thousands)
    is_price = _CURRENCY.search(unit) and not _POINT_CURRENCY.search(unit)
    return first._replace(number_format=as_thousands if is_price else point, doubtful=text)


def read_as_numbers(counts: Mapping[str, int]) -> Reading | None:
    """The best reading of some stripped texts, given how often each occurs. None if it would fit
    neither most cells nor most of the distinct texts."""
    cells = {text: _match(text) for text in counts if not is_gap_word(text)}

    def reading(number_format: NumberFormat, fits: list[bool]) -> Reading:
        sides = ([t for t, fit in zip(cells, fits, strict=True) if fit == side] for side in (1, 0))
        return Reading(number_format, *sides)  # type: ignore[arg-type]

    def n_odd(own: Reading) -> int:
        return sum(counts[text] for text in own.odd)

    tried = []
    may_have_magnitudes = any(c and c["magnitude"] in ("k", "K", "M") for c in cells.values())
    for has_magnitudes in {False, may_have_magnitudes}:
        units: Counter[str | None] = Counter()
        for text, cell in cells.items():
            units[cell and _unit_and_factor(cell, has_magnitudes)[0]] += counts[text]
        unit = next((unit for unit, n in units.most_common() if unit and n >= units[""]), "")
        for own in (NumberFormat(unit, mark, has_magnitudes) for mark in ".,"):
            tried.append(reading(own, [own.number_in(c) is not None for c in cells.values()]))
    if min(map(n_odd, tried)) and any(_CLOCK_UNIT.search(text[:MAX_LENGTH]) for text in cells):
        own = DurationFormat()
        tried.append(reading(own, [own.parse(text) is not None for text in cells]))
    best = min(tried, key=n_odd)
    if 2 * n_odd(best) >= sum(map(counts.__getitem__, cells)) and len(best.odd) >= len(
        best.numbers
    ):
        return None
    if replace(best.number_format, decimal_mark=",") in (
        own.number_format for own in tried if own is not best and own.odd == best.odd
    ):
        best = _settled(best, cells)
    is_met = any(map(best.number_format.is_ambiguous, best.numbers))
    return best._replace(number_format=replace(best.number_format, has_bare_thousands=is_met))
