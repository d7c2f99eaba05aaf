"""Time columns: their Fourier features, a curve of the date, and the calendar.

A network that sees the date learns what happened on particular days. That helps inside the training
range and misleads beyond it. So beyond the range the date is masked from the backbone, as it is in
training for some rows. Those are mostly recent, so a forecast follows the latest seasons.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Self

import numpy as np

from .._data.fold_assignment import TimeBlocks
from .._head.categorical import TokenVectors
from .._head.embedding import Branch
from .._head.temporal import DatedTemporal, Temporal
from .._table import TIME, Schema, Table, TimeFormat
from .._utils.ops import NUMPY, Array, Ops, Tensor
from .._utils.records import stored_as
from ..config import EmbeddingLayer, TemporalEmbeddings
from ..preprocessing import TemporalFeaturizer
from ..preprocessing.temporal._calendar import DAY, MONTH_STARTS, YEAR, month_and_day
from ..preprocessing.temporal._fourier import TEMPORAL_RULES, FourierFeatures
from ..preprocessing.temporal._timeline import Timeline
from .base import ColumnGroup, FitContext, NamedPreprocessor, ReconstructionTargets
from .reading import Reader

_D_CALENDAR = 8
# The backbone needs this many units to mix a column's harmonics, however narrow its vector is.
_D_MIXED_WAVES = 16
_N_TIME_BLOCKS = 1000
# Training masks the date in about this share of all rows, but in at most this of the latest ones.
# More would cost accuracy on dates that were seen. A row's chance halves with each half-life of
# age.
_MASKED_SHARE, _MAX_MASKED_CHANCE = 0.17, 0.6
_HALF_LIFE_YEARS = 2
_MIN_YEARS = 2.9
_N_TOKENS = {"month": 12, "week": 53, "day of year": 366, "day of month": 31}


def named_times(config: EmbeddingLayer, schema: Schema) -> list[int] | None:
    """The positions that the temporal config names; None if it is for all time columns."""
    if config.temp is None:
        return []
    index = config.temp.index
    if index is None:
        return None
    columns = [index] if isinstance(index, str | int | np.integer) else index
    return [schema.position(column, "The temporal index") for column in columns]


def temporal_branches(layers: Sequence[Temporal], positions: Sequence[int]) -> list[Branch]:
    branches, start = [], 0
    for i, (layer, j) in enumerate(zip(layers, positions, strict=True)):
        span = start, (start := start + layer.n_waves + layer.trend)
        branches.append(Branch(f"temporal.{i}", layer, (j,), ("times",), span, comes_last=True))
    return branches


def _years_multiplier(timeline: Timeline) -> int:
    """How many times more years of data a season needs, if there are several rows a day.

    With so many rows, a network soon learns the weather and mishaps of particular days.
    """
    return 3 if timeline.spacing < DAY else 1


def _masking_chances(timeline: Timeline, ages: Tensor) -> Tensor:
    """The chance that training masks the date of a row, given its age in years."""
    half_life = max(_HALF_LIFE_YEARS * _years_multiplier(timeline), 12 * timeline.spacing / YEAR)
    mean_decay = np.mean(0.5 ** np.linspace(0, timeline.span / YEAR / half_life, 100))
    return min(_MASKED_SHARE / float(mean_decay), _MAX_MASKED_CHANCE) * 0.5 ** (ages / half_life)


def _calendar_parts(timeline: Timeline) -> dict[str, float]:
    """The parts of the calendar that recur often enough to get vectors, each with the number of
    times that its values have recurred."""
    n_years = timeline.span / YEAR
    parts: dict[str, float] = {}
    if n_years < _MIN_YEARS * _years_multiplier(timeline):
        return parts
    if YEAR in timeline.periods:
        parts["month" if timeline.spacing >= 28 * DAY else "week"] = n_years
        if timeline.spacing < 2 * DAY:
            parts |= {"day of year": n_years, "day of month": 12 * n_years}
    return parts


def _calendar_tokens(ops: Ops[Array], wall: Array, parts: Mapping[str, float]) -> Array:
    """A token for each part of the calendar, as (n_rows, len(parts)). Token 0 is for a gap."""
    missing = ops.gaps(wall)
    months, days = month_and_day(ops, ops.clip(ops.fill(wall, missing, 0) + 0, -1e15, 1e15))
    month = months - 12 * ops.xp.floor(months / 12)
    in_year = ops.take(ops.constant(MONTH_STARTS), ops.cast(month, np.int64)) + days
    values = {
        "month": month,
        "week": ops.xp.floor(in_year / 7),
        "day of year": in_year,
        "day of month": days,
    }
    first, tokens = 1, []
    for name in parts:
        tokens.append(ops.fill(values[name] + first, missing, 0)[:, None])
        first += _N_TOKENS[name]
    return ops.cast(ops.concat(tokens, 1), np.int64)


@stored_as("times")
class Times(ColumnGroup):
    """The time columns. Its input ``times`` holds their featurizers' outputs side by side.

    For the backbone alone, column i also gives ``masked i``, which says whether its date is masked,
    with enough years of data the tokens ``calendar i``, and if the target jumps between times the
    token ``date i``.
    """

    positions: tuple[int, ...]
    timelines: tuple[Timeline, ...]
    d_embeddings: tuple[int, ...]
    # For each column, the parts of the calendar that get vectors.
    calendars: tuple[dict[str, float], ...]
    # For each column, whether each harmonic is used.
    active_harmonics: tuple[np.ndarray, ...]
    # By the column's index among these, the rising times that get vectors.
    shared_times: dict[int, np.ndarray] = field(default_factory=dict)
    # By their index, the columns whose harmonics the backbone also mixes in a layer of its own.
    mixed_waves: tuple[int, ...] = ()

    @classmethod
    def claims(cls, context: FitContext) -> tuple[int, ...]:
        return context.schema.positions(TIME)

    @classmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self:
        given, named = context.config.temp, named_times(context.config, context.schema)
        timelines, widths, active = [], [], []
        for j in positions:
            config = given if given and (named is None or j in named) else TemporalEmbeddings(None)
            parameters = {name: getattr(config, name) for name in TEMPORAL_RULES}
            featurizer = TemporalFeaturizer(**parameters)
            timeline = Timeline.fit(featurizer, context.data, context.schema, j)
            fourier, is_auto = timeline.fourier, isinstance(config.order, str)
            is_active = [period in timeline.periods or not is_auto for period in fourier.periods]
            active.append(np.tile(np.repeat(np.array(is_active, bool), fourier.orders), 2))
            timelines.append(timeline)
            widths.append(int(config.d_embedding))
        calendars = tuple(map(_calendar_parts, timelines))
        mixed = tuple(i for i, d in enumerate(widths) if d < _D_MIXED_WAVES and active[i].any())
        return cls(positions, tuple(timelines), tuple(widths), calendars, tuple(active), {}, mixed)

    @cached_property
    def fouriers(self) -> list[FourierFeatures]:
        return [timeline.fourier for timeline in self.timelines]

    @property
    def time_formats(self) -> dict[int, TimeFormat]:
        return {j: f.time_format for j, f in zip(self.positions, self.fouriers, strict=True)}

    def with_widths(self, widths: Sequence[int]) -> Self:
        return replace(self, d_embeddings=tuple(widths))

    def preprocessors(self) -> list[NamedPreprocessor]:
        return [
            NamedPreprocessor(f"temporal_{i}", timeline.featurizer, (j,))
            for i, (j, timeline) in enumerate(zip(self.positions, self.timelines, strict=True))
        ]

    @cached_property
    def histories(self) -> dict[int, Timeline]:
        """The columns whose date is learned, by position. The target may have a level along
        them."""
        pairs = zip(self.positions, self.timelines, strict=True)
        return {j: timeline for j, timeline in pairs if timeline.has_history}

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        if not self.positions:
            return {"none": reader.numbers(())}
        columns = {}
        for i, (j, fourier) in enumerate(zip(self.positions, self.fouriers, strict=True)):
            columns[f"elapsed {i}"], columns[f"wall {i}"] = reader.seconds(j, fourier)
        return columns

    @property
    def chunk_width(self) -> float:
        return sum(fourier.width for fourier in self.fouriers)

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        features, inputs = [], {}
        for i, (timeline, calendar) in enumerate(zip(self.timelines, self.calendars, strict=True)):
            seconds = columns[f"elapsed {i}"], columns[f"wall {i}"]
            elapsed, wall = timeline.mask_and_round(ops, *seconds)
            features.append(timeline.fourier.features(ops, elapsed, wall, np.float32))
            if self.positions[i] in self.histories:
                low, high = timeline.fourier.extent
                held = ops.clip(elapsed + 0, low, high) if timeline.fourier.trend_clip else elapsed
                inputs[f"masked {i}"] = ~((held >= low) & (held <= high))[:, None]
                inputs[f"age {i}"] = ops.cast((high - held) / YEAR, np.float32)[:, None]
                if i in self.shared_times:
                    index, is_known = ops.find(self.shared_times[i], held)
                    inputs[f"date {i}"] = ops.fill(index + 1, ~is_known, 0)[:, None]
            if calendar:
                inputs[f"calendar {i}"] = _calendar_tokens(ops, wall, calendar)
        times = ops.concat(features or [ops.cast(columns["none"], np.float32)], 1)
        return {"times": times} | inputs

    def branches(self) -> list[Branch]:
        layers = []
        for i, own in enumerate(self.timelines):
            sizes = own.fourier.n_waves, self.d_embeddings[i], own.fourier.trend
            layers.append(DatedTemporal(*sizes, own.date_edges, self.active_harmonics[i]))
        return [
            replace(branch, backbone_inputs=(f"masked {i}",) * self.timelines[i].has_history)
            for i, branch in enumerate(temporal_branches(layers, self.positions))
        ]

    def _waves_branch(self, i: int) -> Branch:
        start, fourier = sum(f.width for f in self.fouriers[:i]), self.fouriers[i]
        edges, active = self.timelines[i].date_edges, self.active_harmonics[i]
        layer = DatedTemporal(fourier.n_waves, _D_MIXED_WAVES, False, edges, active)
        span = start, start + fourier.n_waves
        return Branch(f"waves.{i}", layer, (self.positions[i],), ("times",), span)

    def _token_branch(self, name: str, i: int, n_tokens: int, n_inputs: int) -> Branch:
        layer = TokenVectors(1 + n_tokens, _D_CALENDAR)
        return Branch(f"{name}.{i}", layer, (self.positions[i],) * n_inputs, (f"{name} {i}",))

    def backbone_branches(self) -> list[Branch]:
        branches = [self._token_branch("date", i, len(x), 1) for i, x in self.shared_times.items()]
        branches += map(self._waves_branch, self.mixed_waves)
        for i, parts in enumerate(self.calendars):
            if n_tokens := sum(_N_TOKENS[name] for name in parts):
                branches.append(self._token_branch("calendar", i, n_tokens, len(parts)))
        return branches

    def rounded(self, i: int, table: Table) -> np.ndarray:
        """The elapsed seconds of the ``i``-th column, rounded as at fit; NaN for gaps."""
        seconds = self.fouriers[i].read(table, self.positions[i])
        return self.timelines[i].mask_and_round(NUMPY, *seconds)[0]

    def time_blocks(self, schema: Schema) -> TimeBlocks | None:
        """None unless the first date column has several times a day. The blocks test the model on
        days that it has not seen, and the rows between them on days that it has."""
        j, timeline = next(iter(self.histories.items()), (0, None))
        if timeline is None or timeline.spacing >= DAY:
            return None
        time_format, length = timeline.fourier.time_format, timeline.span / _N_TIME_BLOCKS
        if length > DAY / 8:
            length = math.ceil(length / DAY) * DAY
        return TimeBlocks(lambda c: schema.view(c.table).times(j, time_format).seconds, length)

    def mask(self, inputs: Mapping[str, Tensor], is_masked: Tensor) -> dict[str, Tensor]:
        masked = {"times": inputs["times"].masked_fill(is_masked[:, self.cells().columns], 0)}
        for i in range(len(self.positions)):
            for name, value in ((f"calendar {i}", 0), (f"date {i}", 0), (f"masked {i}", True)):
                if name in inputs:
                    masked[name] = inputs[name].masked_fill(is_masked[:, i : i + 1], value)
        return masked

    def augment(
        self, inputs: Mapping[str, Tensor], uniform: Callable[[], Tensor], is_training: bool
    ) -> dict[str, Tensor]:
        changed = {}
        for i, (timeline, calendar) in enumerate(zip(self.timelines, self.calendars, strict=True)):
            if self.positions[i] in self.histories:
                chance = _masking_chances(timeline, inputs[f"age {i}"])
                changed[f"masked {i}"] = is_masked = inputs[f"masked {i}"] | (uniform() < chance)
                if i in self.shared_times:
                    changed[f"date {i}"] = inputs[f"date {i}"].masked_fill(is_masked, 0)
            if calendar and is_training:
                # As with rare categories, the less often a day recurs, the less it is trusted.
                tokens = inputs[f"calendar {i}"]
                draws = uniform()
                chances = draws.new_tensor([2 / (2 + n) for n in calendar.values()])
                changed[f"calendar {i}"] = tokens.masked_fill(draws < chances, 0)
        return changed

    def cells(self) -> ReconstructionTargets:
        widths = [fourier.width for fourier in self.fouriers]
        columns = np.repeat(np.arange(len(widths)), widths)
        return ReconstructionTargets(columns, lambda inputs: inputs["times"])
