"""Columns as float64, with NaN for gaps, also where the numbers are written as text.

It has the grammar of a written number, such as ``$1,200``, ``€1.2M``, ``(74 hp)`` or ``2h 50m``,
then the rule that says whether a column of text holds numbers, and then the conversion.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._utils.messages import warn
from .._utils.records import stored_as
from .cells import (
    INSTANTS,
    MONTH,
    Column,
    Factorise,
    Key,
    Markers,
    distinct,
    is_gap_word,
    parse_number,
)

# No number is longer, and the limit bounds the time that a pattern can take.
MAX_LENGTH = 60
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: 45, 0xFFE5: 165}
_SIGNS = r"$¢£¤¥฿৳֏៛\u20a0-\u20c0"
# The currencies of ISO 4217.
_CODES = (
    "AED|AFN|ALL|AMD|ANG|AOA|ARS|AUD|AWG|AZN|BAM|BBD|BDT|BGN|BHD|BIF|BMD|BND|BOB|BRL|BSD|BTN|BWP|"
    "BYN|BZD|CAD|CDF|CHF|CLP|CNY|COP|CRC|CUP|CVE|CZK|DJF|DKK|DOP|DZD|EGP|ERN|ETB|EUR|FJD|FKP|GBP|"
    "GEL|GHS|GIP|GMD|GNF|GTQ|GYD|HKD|HNL|HTG|HUF|IDR|ILS|INR|IQD|IRR|ISK|JMD|JOD|JPY|KES|KGS|KHR|"
    "KMF|KPW|KRW|KWD|KYD|KZT|LAK|LBP|LKR|LRD|LSL|LYD|MAD|MDL|MGA|MKD|MMK|MNT|MOP|MRU|MUR|MVR|MWK|"
    "MXN|MYR|MZN|NAD|NGN|NIO|NOK|NPR|NZD|OMR|PAB|PEN|PGK|PHP|PKR|PLN|PYG|QAR|RON|RSD|RUB|RWF|SAR|"
    "SBD|SCR|SDG|SEK|SGD|SHP|SLE|SOS|SRD|SSP|STN|SYP|SZL|THB|TJS|TMT|TND|TOP|TRY|TTD|TWD|TZS|UAH|"
    "UGX|USD|UYU|UZS|VES|VND|VUV|WST|XAF|XCD|XOF|XPF|YER|ZAR|ZMW|ZWG"
)
_CURRENCY = re.compile(rf"[A-Z]{{0,2}}[{_SIGNS}]|{_CODES}|(?:Rs|Rp|RM|kr|Ksh|zł)\.?|[元円원]")
# These are never written with a decimal comma.
_POINT_CURRENCY = re.compile(r"^(US)?\$|[£¥₹₩元円원]|USD|GBP|JPY|CNY|INR|Rs")
_RUPEES = re.compile("₹|৳|Rs|INR|PKR|NPR|LKR|BDT")
_MAGNITUDES = {
    **dict.fromkeys(["k", "thousand"], 1e3), "万": 1e4, "lakh": 1e5,
    **dict.fromkeys(["m", "mn", "mio", "million"], 1e6), "cr": 1e7, "crore": 1e7, "亿": 1e8,
    **dict.fromkeys(["b", "bn", "billion"], 1e9),
}  # fmt: skip
_SPACERS = r"'\u2019 \u00a0\u202f"
_NUMBER = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+]?)\s*"
    rf"(?P<prefix>{_CURRENCY.pattern}|(?P<word>[^\W\d_]{{1,3}}[./]?)(?=\s))?\s*(?P<inner_sign>[-+]?)"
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

# A column of text is numerical if this share of its cells is, or of its distinct texts.
_MIN_SHARE = 0.8
_MAX_ODD_TEXTS, _COMMON_COUNT = 1000, 5
# 05m may be minutes, but 007s is a code.
_ZERO_PADDED, _PADDED_WITH_UNIT = re.compile(r"0\d[\d.]*"), re.compile(r"0\d\d+[a-z]")

# How many cells hold each stripped text. Those that hold a number as it is count under None.
Texts = Counter[str | None]

_PLAIN_TYPES = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32}


def _match(text: str) -> re.Match[str] | None:
    text = text.strip()
    return _NUMBER.fullmatch(text.translate(_TO_ASCII)) if len(text) <= MAX_LENGTH else None


def _singular(unit: str) -> str:
    return unit.removesuffix("s") if len(unit) > 3 else unit


def _unit_and_factor(cell: re.Match[str], has_magnitudes: bool) -> tuple[str | None, float]:
    """A cell's currency or unit, which is None for a code such as 12A, and what multiplies it."""
    prefix, suffix, unit = cell["prefix"] or "", cell["suffix"], cell["unit"] or ""
    if size := cell["magnitude"]:
        # Beside any currency but rupees, or in capitals without one, CR marks a credit.
        currency = prefix + unit
        if size.lower() == "cr" and not _RUPEES.match(currency) and (currency or size == "CR"):
            return None, 1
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
class NumberFormat:
    unit: str
    decimal_mark: str
    # Whether K, M and B multiply a number that shows no currency.
    has_magnitudes: bool = False
    # Whether the fit met bare texts such as 12.345 whose point separates thousands.
    has_bare_thousands: bool = True
    # Texts that recurred at fit and are no numbers. They count as missing without a warning.
    odd_texts: tuple[str, ...] = ()
    # Whether the numbers are written as codes are: bare digits, or digits and one letter.
    may_be_codes: bool = False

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


@stored_as("rank_format")
class RankFormat(NumberFormat):
    """Ordered categories, as their ranks from 0."""

    order: tuple[str, ...] = ()

    @property
    def example(self) -> str:
        return self.order[0]

    def parse(self, text: str) -> float | None:
        return self.order.index(text) if text in self.order else None


class NumberReading(NamedTuple):
    """The format that fits the most cells of a column."""

    number_format: NumberFormat
    # The texts that fit it, and those that do not. Words for a gap are in neither.
    numbers: list[str]
    odd: list[str]
    # A text whose mark could be a decimal mark or separate thousands, if the column does not tell.
    doubtful: str | None = None

    @property
    def has_units(self) -> bool:
        cells = filter(None, map(_match, self.numbers))
        return all(cell["prefix"] or cell["suffix"] for cell in cells)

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


def _settled(first: NumberReading, cells: Mapping[str, re.Match[str] | None]) -> NumberReading:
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
    has_hundreds = any(c and re.fullmatch(r"\d{3}", c["digits"]) for c in cells.values())
    if has_hundreds or (as_thousands is point and _POINT_CURRENCY.search(unit)):
        return first._replace(number_format=as_thousands)
    is_price = _CURRENCY.search(unit) and not _POINT_CURRENCY.search(unit)
    return first._replace(number_format=as_thousands if is_price else point, doubtful=text)


def read_as_numbers(counts: Mapping[str, int]) -> NumberReading | None:
    """The best reading of some stripped texts, given how often each occurs. None if it would fit
    neither most cells nor most of the distinct texts."""
    cells = {text: _match(text) for text in counts if not is_gap_word(text)}

    # Any short word before a number is a currency, if some digits after it are in thousands.
    if not any(c and c["word"] and re.search(r"\d,\d{3}", c["digits"]) for c in cells.values()):
        cells = {text: None if cell and cell["word"] else cell for text, cell in cells.items()}

    def reading(number_format: NumberFormat, fits: list[bool]) -> NumberReading:
        sides = ([t for t, fit in zip(cells, fits, strict=True) if fit == side] for side in (1, 0))
        return NumberReading(number_format, *sides)  # type: ignore[arg-type]

    def n_odd(own: NumberReading) -> int:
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


def _may_be_codes(reading: NumberReading, has_other_text: bool) -> bool:
    """Whether the numbers are zero-padded, or are bare digits that a file reader was told to leave
    as text. Digits in groups are telephone numbers if they all have one length."""
    padded = _PADDED_WITH_UNIT if reading.number_format.unit else _ZERO_PADDED
    if any(map(padded.fullmatch, reading.numbers)):
        return True
    joined = "".join(reading.numbers)
    is_grouped = " " in joined and len(set(map(len, reading.numbers))) > 1
    return not (has_other_text or is_grouped or re.search(r"[^-+ 0-9]", joined))


def _merges_codes(reading: NumberReading, counts: Mapping[str, int]) -> bool:
    """Whether a column holds a few recurring texts, of which some would become one number, as the
    versions 3.1 and 3.10 would."""
    common = [text for text in reading.numbers if counts[text] >= _COMMON_COUNT]
    is_few = sum(counts[text] for text in common) >= _MIN_SHARE * sum(counts.values())
    return is_few and len(set(map(reading.number_format.parse, common))) < len(common)


def inferred_format(name: str, cells: Texts, min_rows: float) -> NumberFormat | None:
    """The format of an undeclared column, if its text is numbers or durations."""
    # 0 stands in for the cells that need no reading.
    texts = Counter({text or "0": n for text, n in cells.items()})
    if cells.keys() == {None} or (reading := read_as_numbers(texts)) is None:
        return None
    odd, n_odd = sorted(reading.odd, key=lambda t: -texts[t]), sum(texts[t] for t in reading.odd)
    share = max(1 - n_odd / cells.total(), 1 - len(odd) / len(texts))
    if share < _MIN_SHARE - 1e-9 or _may_be_codes(reading, len(reading.numbers) < len(texts)):
        return None
    if not cells[None] and _merges_codes(reading, texts):
        return None
    reading.warn_of_doubt(name)
    if odd:
        warn(
            f"Column {name!r} is read as numbers, but {n_odd} of its {cells.total()} cells are "
            f"not, such as {odd[0]!r:.80}. They count as missing, except that the estimators that "
            "train learn a vector for each that recurs. Correct them or list them in "
            "missing_values, or to treat the column as categories, list it in categorical=."
        )
    recurring = tuple(text for text in odd if cells[text] >= max(min_rows, 2))[:_MAX_ODD_TEXTS]
    may_be_codes = all(re.fullmatch(r"\d+[a-z]?", text) for text in reading.numbers)
    return replace(reading.number_format, odd_texts=recurring, may_be_codes=may_be_codes)


def required_format(name: str, cells: Texts) -> NumberFormat | None:
    """The format of a column that must hold numbers. None if its texts are plain numbers, or fit no
    format."""
    texts = {text: n for text, n in cells.items() if text is not None}
    if all(parse_number(text) is not None for text in texts):
        return None
    if (reading := read_as_numbers(texts)) is None:
        return None
    for text in reading.odd[:1]:
        raise ValueError(
            f"Column {name!r} is numerical, but {text!r:.80} is not written like its other cells. "
            "Correct it, or if it marks a gap, list it in missing_values."
        )
    reading.warn_of_doubt(name)
    return reading.number_format


def plain_numbers(cells: np.ndarray) -> np.ndarray | None:
    """``cells`` as float64 if a cast alone is right, else None."""
    if cells.dtype.kind in "fiub":
        return cells.astype(np.float64, copy=False)
    if cells.dtype == object and set(map(type, cells.flat)) <= _PLAIN_TYPES:
        try:
            return cells.astype(np.float64)
        except OverflowError:
            return None
    return None


def to_numbers(
    column: Column,
    name: str,
    markers: Markers,
    number_format: NumberFormat | None = None,
    factorise: Factorise = distinct,
) -> np.ndarray:
    """Convert one column. Durations become seconds, and text is parsed."""
    numbers = plain_numbers(column) if isinstance(column, np.ndarray) else None
    if numbers is None:
        if column.dtype.kind in "fiub":
            numbers = pd.array(column, copy=False).to_numpy(dtype=np.float64, na_value=np.nan)
        elif column.dtype.kind == "m":
            numbers = np.asarray(pd.TimedeltaIndex(column) / pd.Timedelta(seconds=1))
        else:
            codes, values = factorise(column, name)
            keys = markers.keys(values, name)
            if number_format is not None:
                keys = _parsed_by(number_format, keys, name)
            parsed = [_number(value, key, name) for value, key in zip(values, keys, strict=True)]
            numbers = np.array([*parsed, np.nan])[codes]
    if len(markers.numbers):
        numbers = np.where(np.isin(numbers, markers.numbers), np.nan, numbers)
    return numbers


def _parsed_by(number_format: NumberFormat, keys: list[Key], name: str) -> list[Key]:
    parsed: list[Key] = [number_format.parse(key) if isinstance(key, str) else key for key in keys]
    known, odd, ambiguous = set(number_format.odd_texts), [], []
    for i, key in enumerate(keys):
        if isinstance(key, str) and parsed[i] is None:
            odd += [key] * (key.strip() not in known and not is_gap_word(key))
        elif isinstance(key, str) and not number_format.has_bare_thousands:
            ambiguous += [key] * number_format.is_ambiguous(key)
    for text in odd[:1]:
        warn(
            f"Column {name!r} holds {text!r:.80}, which is not written like its numbers at fit "
            f"({number_format.example!r}), and counts as missing. Write it so, pass a plain "
            "number, or list it in missing_values."
        )
    for text in ambiguous[:1]:
        warn(
            f"Column {name!r} had decimal commas at fit, so {text!r:.80} is read as "
            f"{number_format.parse(text):g}. If its point is a decimal point, write a comma, or "
            "pass a number in place of text."
        )
    return parsed


def _number(value: object, key: Key, name: str) -> float:
    if key is None or (isinstance(key, str) and is_gap_word(key)):
        return math.nan
    number = None if isinstance(value, INSTANTS) else parse_number(str(key))
    if isinstance(key, bool):
        number = float(key)
    if number is None:
        raise ValueError(
            f"Column {name!r} is numerical but holds {value!r:.80}, which is not a number. Write "
            "it as a plain number, list it in missing_values, or treat the column as categorical."
        )
    return number


def refuse_infinite(numbers: np.ndarray, names: list[str]) -> None:
    """Raise on the first infinity in a block of shape (n_rows, len(names))."""
    infinite = np.isinf(numbers)
    if infinite.any():
        row, column = np.argwhere(infinite)[0]
        raise ValueError(
            f"Column {names[column]!r} holds {numbers[row, column]}, and infinity cannot be "
            "encoded. Replace it, or pass missing_values=[np.inf, -np.inf] to treat it as missing."
        )
