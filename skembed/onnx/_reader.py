"""A graph's inputs, one for each raw column, read as the estimator reads a table."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

import ndonnx
import numpy as np

from .._table import (
    NAIVE,
    UNITS_PER_SECOND,
    Key,
    Markers,
    Schema,
    TimeFormat,
    Timestamps,
    read_table,
)
from .._table.dates import DIGIT_LAYOUTS, PLAUSIBLE_YEARS
from .._table.lists import TAG_PADDING
from .._table.numbers import RankFormat
from .._utils.limits import MAX_TAGS
from ..preprocessing.places import PlaceProjection
from ..preprocessing.scaling._scalers import Scaler
from ..preprocessing.temporal._calendar import DAY
from ..preprocessing.temporal._fourier import FourierFeatures
from ..preprocessing.text._features import TextFeatures, TextProjection
from ..preprocessing.vocabulary._tags import UNKNOWN_TAG, TagVocabulary
from ..preprocessing.vocabulary._tokens import Vocabulary, cleaned
from ._ops import OnnxOps
from ._text import GraphDesign, tokenised

# No zone changed its clock before 1800. After 2100 there are only yearly rules, and the calendar
# that they follow repeats every 400 years.
_START, _REPEATS_FROM = (
    float(np.datetime64(year, "s").astype(np.int64)) for year in ("1800", "2100")
)
_CYCLE = 146_097.0 * DAY

_EXACT_IN_FLOAT64 = 2**53


@cache
def _clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The instants at which the offset from UTC changes, and the offsets around them."""

    def offsets(seconds: np.ndarray) -> np.ndarray:
        return Timestamps(seconds, "UTC").wall_clock(zone) - seconds

    days = np.arange(_START, _REPEATS_FROM + _CYCLE + 2 * DAY, DAY)
    daily = offsets(days)
    changed = np.flatnonzero(np.diff(daily))
    before, after = days[changed], days[changed + 1]
    for _ in range(DAY.bit_length()):
        middle = np.floor((before + after) / 2)
        is_before = offsets(middle) == daily[changed]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return np.append(after, np.inf), np.append(daily[0], daily[changed + 1])


def wall_clock(ops: OnnxOps, seconds: ndonnx.Array, zone: str | None) -> ndonnx.Array:
    """For POSIX seconds, the seconds that a clock in ``zone`` shows."""
    if zone is None or zone in (NAIVE, "UTC"):
        return seconds
    changes, offsets = _clock_changes(zone)
    cycles = ops.clip(ndonnx.floor((seconds - _REPEATS_FROM) / _CYCLE), 0, np.inf)
    passed = ops.count_at_most(ops.constant(changes[None]), (seconds - cycles * _CYCLE)[None, :])
    return seconds + ops.take(ops.constant(offsets), passed[0, :])


class GraphReader:
    """A ``Reader`` that adds each column to the graph as an input, when it is first read."""

    def __init__(self, schema: Schema) -> None:
        self.ops, self._schema = OnnxOps(), schema
        self._inputs: dict[int, ndonnx.Array] = {}
        # By a text column's position: the input of its text_encoder's vectors, and its features.
        self._text_vectors: dict[int, ndonnx.Array] = {}
        self._designs: dict[int, GraphDesign] = {}

    def inputs(self) -> dict[str, ndonnx.Array]:
        inputs = {name: self._inputs[j] for j, name in enumerate(self._schema.names)}
        for j, vectors in sorted(self._text_vectors.items()):
            name = f"{self._schema.names[j]}_vectors"
            while name in inputs:
                name += "_"
            inputs[name] = vectors
        return inputs

    def _input(self, j: int, dtype: ndonnx.DType) -> ndonnx.Array:
        if j not in self._inputs:
            self._inputs[j] = ndonnx.argument(shape=("rows",), dtype=dtype)
        return self._inputs[j]

    def number(self, j: int, more_markers: Sequence[float] = ()) -> ndonnx.Array:
        """Column ``j`` as float64 of shape (n_rows,), with NaN for its markers."""
        if isinstance(written := self._schema.columns[j].number_format, RankFormat):
            ranks = self._look_up(j, {text: i for i, text in enumerate(written.order)}, -1)
            return self.ops.fill(self.ops.cast(ranks, np.float64), ranks < 0, math.nan)
        values = self._input(j, ndonnx.float64)
        if j in self._schema.blank:
            return ndonnx.full_like(values, math.nan)
        for marker in [*Markers(self._schema.columns[j].markers).numbers.tolist(), *more_markers]:
            values = self.ops.fill(values, values == marker, math.nan)
        # Infinity is refused, as by the estimator. A graph can only do so by an index out of range.
        is_infinite = self.ops.cast(ndonnx.abs(values) == math.inf, np.int64)
        return values + self.ops.take(self.ops.constant(np.zeros(1)), is_infinite)

    def numbers(self, positions: Sequence[int]) -> ndonnx.Array:
        return self.ops.concat([self.number(j)[:, None] for j in positions], 1)

    def prepared(
        self, numbers: ndonnx.Array, positions: Sequence[int], scaler: Scaler
    ) -> ndonnx.Array:
        if scaler.export_obstacle:
            raise ValueError(f"The estimator cannot be exported: {scaler.export_obstacle}.")
        return numbers

    def tokens(
        self, positions: Sequence[int], vocabulary: Vocabulary, text: Collection[int] = ()
    ) -> ndonnx.Array:
        columns = []
        for j in positions:
            lookup = vocabulary.columns[j].with_spellings(vocabulary.lookups[j])
            columns.append(self._look_up(j, lookup, j, j in text)[:, None])
        return self.ops.concat(columns, 1)

    def text_cells(self, position: int) -> tuple[ndonnx.Array, ndonnx.Array]:
        """A column of strings, and the mask of its gaps."""
        gaps = dict.fromkeys(["[UNK]", *map(str, self._schema.columns[position].markers)], 1)
        cells = self._input(position, ndonnx.utf8)
        is_gap = ndonnx.extensions.static_map(cells, gaps, 0) == 1
        return cells, is_gap | (position in self._schema.blank)

    def _vectors_of_text(self, position: int, features: TextFeatures) -> ndonnx.Array | None:
        if features.encoder is not None and position not in self._text_vectors:
            shape = "rows", len(features.centre)
            self._text_vectors[position] = ndonnx.argument(shape=shape, dtype=ndonnx.float32)
        return self._text_vectors.get(position)

    def text(self, position: int, projection: TextProjection) -> ndonnx.Array:
        ops, (cells, is_gap) = self.ops, self.text_cells(position)
        vectors = self._vectors_of_text(position, projection.features)
        if not projection.is_used:
            return ops.cast(is_gap, np.float32)[:, None] * ops.constant(projection.bias)
        if position not in self._designs:
            self._designs[position] = GraphDesign(ops, projection.features, cells, vectors)
        outputs = self._designs[position].times(projection)
        if projection.lookup:
            rows = self._look_up(position, projection.lookup, -1, is_text=True)
            listed = ops.take(ops.constant(projection.listed_outputs), rows)
            outputs = ndonnx.where((rows >= 0)[:, None], listed, outputs)
        return ops.fill(outputs, is_gap[:, None], 0)

    def place(self, projection: PlaceProjection) -> ndonnx.Array:
        ops, grid = self.ops, projection.features
        corners, shares = grid.encode(ops, self.numbers(grid.positions))
        terms = ops.take(ops.constant(projection.weights), corners) * shares[:, None]
        by_corner = ops.reshape(terms, 4 * len(grid.rates), -1, projection.width)
        return ndonnx.sum(by_corner, axis=0) + ops.constant(projection.bias)

    def tags(self, position: int, vocabulary: TagVocabulary) -> ndonnx.Array:
        assert vocabulary.separator
        separator, padding = (
            "".join(f"\\x{ord(c):02x}" for c in own) for own in (vocabulary.separator, TAG_PADDING)
        )
        cells, is_gap = self.text_cells(position)
        end = f"[^{separator}{padding}]"
        pieces = tokenised(cells, f"{end}(?:[^{separator}]*{end})?")[:, : 1 + MAX_TAGS]
        lookup = vocabulary.known.with_spellings(vocabulary.lookup)
        tokens = {str(tag): token for tag, token in lookup.items()} | {"": 0}
        found = ndonnx.extensions.static_map(pieces, tokens, UNKNOWN_TAG)
        is_unknown = found == UNKNOWN_TAG
        n_unknown = self.ops.cumsum(is_unknown.astype(ndonnx.int64), 1)
        is_surplus = is_unknown & (n_unknown > vocabulary.max_unknown)
        return ndonnx.where(is_gap[:, None] | is_surplus, 0, found)

    def has_list(self, position: int) -> ndonnx.Array:
        raise ValueError(
            f"The estimator cannot be exported: column {self._schema.names[position]!r} holds "
            "lists of any length, which an ONNX input cannot. Join each list into one text, as "
            "column.str.join(';') does, and fit again."
        )

    def vectors(self, position: int, length: int) -> ndonnx.Array:
        if position not in self._inputs:
            self._inputs[position] = ndonnx.argument(shape=("rows", length), dtype=ndonnx.float32)
        return self._inputs[position]

    def odd_texts(self, position: int, texts: Sequence[str]) -> ndonnx.Array:
        raise ValueError(
            f"The estimator cannot be exported: an ONNX graph takes column "
            f"{self._schema.names[position]!r} as numbers, but the estimator has learned from its "
            f"other cells too. Fit again with missing_values={list(texts)!r:.200}."
        )

    def _look_up(
        self, j: int, lookup: dict[Key, int], unknown: int, is_text: bool = False
    ) -> ndonnx.Array:
        """The entry of ``lookup`` for each cell of column ``j``, or ``unknown``. A marker of
        missing values was never counted as a category, so it is unknown too."""
        keys = [key for key in lookup if key is not None]
        numbers = [key for key in keys if isinstance(key, int | float)]
        tokens = [lookup[key] for key in keys]
        if keys and len(numbers) == len(keys) and not is_text:
            if all(isinstance(n, float) or abs(n) <= _EXACT_IN_FLOAT64 for n in numbers):
                return self._search(
                    self._input(j, ndonnx.float64), np.array(numbers, float), tokens, unknown
                )
            if all(isinstance(n, int) and -(2**63) <= n < 2**63 for n in numbers):
                return self._search(
                    self._input(j, ndonnx.int64), np.array(numbers, np.int64), tokens, unknown
                )
        texts = dict(zip(map(str, keys), tokens, strict=True))
        if len(texts) < len(keys) or any(isinstance(key, bytes) for key in keys):
            raise ValueError(
                f"The estimator cannot be exported: the categories of column "
                f"{self._schema.names[j]!r} are bytes, or are alike as text, as 7 and '7' are. "
                "Give the column one type, such as str, and fit again."
            )
        texts = {cleaned(text): token for text, token in texts.items()} | texts
        cells = self._input(j, ndonnx.utf8)
        return ndonnx.extensions.static_map(cells, texts or {"": unknown}, unknown)

    def _search(
        self, values: ndonnx.Array, keys: np.ndarray, tokens: list[int], unknown: int
    ) -> ndonnx.Array:
        ops, order = self.ops, np.argsort(keys)
        position, is_known = ops.find(keys[order], values)
        found = ops.take(ops.constant(np.array(tokens, np.int64)[order]), position)
        return ndonnx.where(is_known, found, unknown)

    def posix(self, j: int, time_format: TimeFormat, zone: str | None) -> ndonnx.Array:
        """A time column, which is fed in its ``unit``, as seconds."""
        per_second, dates = UNITS_PER_SECOND[time_format.unit], []
        time_format = replace(
            time_format, format=time_format.format or self._schema.columns[j].layout
        )
        for marker in self._schema.columns[j].markers:
            table = read_table([[marker]])
            try:
                if isinstance(marker, str) or time_format.format is not None:
                    dates.append(table.times(0, time_format).elapsed(zone)[0] * per_second)
            except ValueError:
                continue  # It is no time, so it is fed as NaN.
        values, layout = self.number(j, dates), self._schema.columns[j].layout
        for n_digits in (n for n, own in DIGIT_LAYOUTS.items() if own == layout):
            return self._spelt_times(values, n_digits, values / per_second)
        return values / per_second

    def _spelt_times(
        self, values: ndonnx.Array, n_digits: int, others: ndonnx.Array
    ) -> ndonnx.Array:
        """The seconds of those ``values`` whose digits spell a time, and elsewhere ``others``."""
        ops, (first, last) = self.ops, PLAUSIBLE_YEARS
        whole = ops.cast(ops.fill(values, ndonnx.isnan(values), 0), np.int64)
        digits = whole * 10 ** (14 - n_digits)
        day, hour, minute, second = (digits // 100**k % 100 for k in (3, 2, 1, 0))
        months = np.arange(f"{first}-01", f"{last + 1}-01", dtype="datetime64[M]")
        codes = (np.arange(first, last + 1)[:, None] * 100 + np.arange(1, 13)).ravel()
        position, is_date = ops.find(codes, digits // 10**8)
        start = ops.take(ops.constant(months.astype("datetime64[s]").astype(np.int64)), position)
        seconds = start + (((day - (n_digits > 6)) * 24 + hour) * 60 + minute) * 60 + second
        return ndonnx.where(is_date, ops.cast(seconds, np.float64), others)

    def seconds(self, position: int, fourier: FourierFeatures) -> tuple[ndonnx.Array, ndonnx.Array]:
        elapsed = self.posix(position, fourier.time_format, fourier.zone)
        return elapsed, wall_clock(self.ops, elapsed, fourier.zone)
