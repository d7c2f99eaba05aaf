"""Time columns as a new fit has them: harmonics, the date itself, and the calendar.

A network that sees the date learns what happened on particular days. That helps inside the training
range and misleads beyond it. So there the date is veiled from the backbone, as it is in training
for some of the rows. Those are mostly recent ones, so a forecast follows the latest seasons.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from ..._data.chunks import Chunk, Dataset, Selection
from ..._stats.calendar import MONTH_STARTS, month_and_day
from ..._stats.clocks import NO_FENCES, Clock, ClockPlan, far_times, find_fences
from ..._stats.dates import settle_layouts
from ..._stats.harmonics import DAY, YEAR
from ..._stats.ramps import carried_steps
from ..._stats.timeline import Timeline
from ..._table import TIME, Schema
from ..._utils.messages import warn
from ..._utils.ops import Array, Ops
from ..._utils.records import stored_as
from ...config import EmbeddingLayer, TemporalEmbeddings
from ..embedding import Branch
from ..layers.categorical import TokenVectors
from ..layers.temporal import DatedTemporal
from .base import FitContext
from .harmonic_times import HarmonicTimes, temporal_branches

if TYPE_CHECKING:
    from torch import Tensor

_D_CALENDAR = 8
# The share of the latest rows that is veiled in training. It halves with each half-life of age.
_VEILED_SHARE = 0.5
_HALF_LIFE_YEARS = 2
# The last part of the range, and at most its last year, always trains.
_RECENT_SHARE = 0.05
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


def with_layouts(
    schema: Schema, declared: list[str | None], config: EmbeddingLayer, data: Dataset
) -> Schema:
    """The schema with layouts for the columns that are, or may be, times with no given format."""
    named, is_given = named_times(config, schema), bool(config.temp and config.temp.format)
    times = [j for j, role in enumerate(declared) if role == TIME]
    times = [j for j in times if not (is_given and (named is None or j in named))]
    undeclared = [j for j, role in enumerate(declared) if role is None]
    return settle_layouts(schema, data.sampled(), times + undeclared, required=times)


def _fit_timeline(
    context: FitContext, j: int, plan: ClockPlan, earlier: Clock | None = None
) -> Timeline:
    schema = context.schema

    def seconds(chunk: Chunk) -> np.ndarray:
        times = schema.view(chunk.table).times(j, plan.how)
        zone = plan.how.timezone or times.zone
        if times.is_mixed and plan.how.timezone is None:
            warn(
                f"Column {schema.names[j]!r} mixes offsets from UTC, so its hours are read in UTC. "
                "If they follow one place's clock, name its zone: embedding_config={'temporal': "
                "{'timezone': 'Europe/Oslo'}, ...}. If not, 'timezone': 'UTC' says so."
            )
        return np.stack([times.elapsed(zone), times.wall_clock(zone)])

    sample = np.concatenate(context.data.gather(seconds), axis=1)
    fences, name = find_fences(sample[0]), schema.names[j]
    [summary] = plan.summarise(Selection(context.data.sampled(), schema, [j]), [name], fences)
    is_far = far_times(sample[0], fences)
    sample = sample[:, ~np.isnan(sample[0]) & ~is_far]
    clock = earlier.widened(summary, name) if earlier else plan.finish(summary, name)
    return Timeline.of(clock, fences if is_far.any() else NO_FENCES, *sample)


def _caution(timeline: Timeline) -> int:
    """How many times more years a season is learned from.

    With many rows a day, a network soon learns the weather and mishaps of particular days.
    """
    return 3 if timeline.spacing < DAY else 1


def _calendar_parts(timeline: Timeline) -> dict[str, float]:
    """The parts that recur often enough to get vectors, and how often each value has recurred."""
    n_years = timeline.span / YEAR
    parts: dict[str, float] = {}
    if n_years < _MIN_YEARS * _caution(timeline):
        return parts
    if YEAR in timeline.periods:
        parts["month" if timeline.spacing >= 28 * DAY else "week"] = n_years
        if timeline.spacing < 2 * DAY:
            parts |= {"day of year": n_years, "day of month": 12 * n_years}
    return parts


def _calendar_tokens(ops: Ops[Array], wall: Array, parts: Mapping[str, float]) -> Array:
    """Shape (n_rows, len(parts)). Token 0 is for a gap."""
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
@dataclass(frozen=True)
class Times(HarmonicTimes):
    """For the backbone alone, each column also gives ``veiled i`` and perhaps ``calendar i``."""

    timelines: tuple[Timeline, ...]
    # For each column, the result of _calendar_parts.
    calendars: tuple[dict[str, float], ...]
    # For each column, whether each harmonic is used.
    heard: tuple[np.ndarray, ...]

    @classmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self:
        given, named = context.config.temp, named_times(context.config, context.schema)
        if named is None and not positions:
            raise ValueError(
                "embedding_config has temporal settings, but the table has no time column. Name "
                "one with its index, as in {'temporal': {'index': 't'}}."
            )
        timelines, widths, heard = [], [], []
        for j in positions:
            config = given if given and (named is None or j in named) else TemporalEmbeddings(None)
            timeline = _fit_timeline(context, j, ClockPlan.of(config))
            clock, is_auto = timeline.clock, isinstance(config.order, str)
            is_heard = [period in timeline.periods or not is_auto for period in clock.periods]
            heard.append(np.tile(np.repeat(np.array(is_heard, bool), clock.orders), 2))
            timelines.append(timeline)
            widths.append(int(config.d_embedding))
        clocks, calendars = (
            tuple(t.clock for t in timelines),
            tuple(map(_calendar_parts, timelines)),
        )
        return cls(positions, clocks, tuple(widths), tuple(timelines), calendars, tuple(heard))

    def renewed(
        self, context: FitContext, weights: Mapping[str, np.ndarray]
    ) -> tuple[Self, dict[str, np.ndarray]]:
        """The harmonics stay, and the curve of the date is carried over to a longer range."""
        timelines, changed = list(self.timelines), {}
        for i, (j, old) in enumerate(zip(self.positions, self.timelines, strict=True)):
            if not self.has_moved(context, i):
                continue
            timelines[i] = new = _fit_timeline(context, j, old.clock.plan, old.clock)
            if old.clock.trend:
                name = f"embedding.temporal.{i}.date_"
                steps = carried_steps(weights[name + "weight"][0], old.edge_times, new.edge_times)
                changed[name + "weight"] = steps[None]
                changed[name + "level"] = np.zeros((len(steps) + 1, steps.shape[1]), np.float32)
        clocks = tuple(timeline.clock for timeline in timelines)
        return replace(self, clocks=clocks, timelines=tuple(timelines)), changed

    @cached_property
    def histories(self) -> list[tuple[int, Timeline]]:
        """The position and timeline of each column along which the target may have a level."""
        return [
            pair for pair in zip(self.positions, self.timelines, strict=True) if pair[1].has_history
        ]

    def settle(self, ops: Ops[Array], i: int, elapsed: Array, wall: Array) -> tuple[Array, Array]:
        return self.timelines[i].settle(ops, elapsed, wall)

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        settled, inputs = dict(columns), {}
        for i, (timeline, calendar) in enumerate(zip(self.timelines, self.calendars, strict=True)):
            elapsed, wall = self.settle(ops, i, columns[f"elapsed {i}"], columns[f"wall {i}"])
            settled[f"elapsed {i}"], settled[f"wall {i}"] = elapsed, wall
            if timeline.has_history:
                low, high = timeline.clock.extent
                held = ops.clip(elapsed + 0, low, high) if timeline.clock.trend_clip else elapsed
                inputs[f"veiled {i}"] = ~((held >= low) & (held <= high))[:, None]
                inputs[f"age {i}"] = ops.cast((high - held) / YEAR, np.float32)[:, None]
            if calendar:
                inputs[f"calendar {i}"] = _calendar_tokens(ops, wall, calendar)
        return super().encode(ops, settled) | inputs

    def branches(self) -> list[Branch]:
        layers = [
            DatedTemporal(t.clock.n_waves, d, t.clock.trend, t.date_edges, heard)
            for t, d, heard in zip(self.timelines, self.d_embeddings, self.heard, strict=True)
        ]
        return [
            replace(branch, private_inputs=(f"veiled {i}",) * self.timelines[i].has_history)
            for i, branch in enumerate(temporal_branches(layers, self.positions))
        ]

    def context(self) -> list[Branch]:
        return [
            Branch(
                f"calendar.{i}",
                TokenVectors(1 + sum(_N_TOKENS[name] for name in calendar), _D_CALENDAR),
                (j,) * len(calendar),
                (f"calendar {i}",),
            )
            for i, (j, calendar) in enumerate(zip(self.positions, self.calendars, strict=True))
            if calendar
        ]

    def stretches(self, schema: Schema) -> Callable[[Chunk], np.ndarray] | None:
        """The latest rows are numbered infinity, so that they never validate."""
        numbered = super().stretches(schema)
        if numbered is None or self.clocks[0].is_time_of_day:
            return None
        j, timeline = self.positions[0], self.timelines[0]
        recent = timeline.clock.extent[1] - min(timeline.span * _RECENT_SHARE, YEAR)

        def stretches(chunk: Chunk) -> np.ndarray:
            times = schema.view(chunk.table).times(j, timeline.clock.how)
            elapsed = times.elapsed(timeline.clock.zone)
            return np.where(elapsed >= recent, math.inf, numbered(chunk))

        return stretches

    def hide(self, inputs: Mapping[str, "Tensor"], is_hidden: "Tensor") -> dict[str, "Tensor"]:
        hidden = super().hide(inputs, is_hidden)
        for i in range(len(self.positions)):
            for name, value in ((f"calendar {i}", 0), (f"veiled {i}", True)):
                if name in inputs:
                    hidden[name] = inputs[name].masked_fill(is_hidden[:, i : i + 1], value)
        return hidden

    def vary(
        self, inputs: Mapping[str, "Tensor"], uniform: Callable[[], "Tensor"], is_training: bool
    ) -> dict[str, "Tensor"]:
        varied = {}
        for i, (timeline, calendar) in enumerate(zip(self.timelines, self.calendars, strict=True)):
            if timeline.has_history:
                half_life = max(_HALF_LIFE_YEARS * _caution(timeline), 12 * timeline.spacing / YEAR)
                chance = (_VEILED_SHARE if is_training else 1) * 0.5 ** (
                    inputs[f"age {i}"] / half_life
                )
                varied[f"veiled {i}"] = inputs[f"veiled {i}"] | (uniform() < chance)
            if calendar and is_training:
                # As with rare categories, the less often a day recurs, the less it is trusted.
                tokens = inputs[f"calendar {i}"]
                draws = uniform()
                chances = draws.new_tensor([2 / (2 + n) for n in calendar.values()])
                varied[f"calendar {i}"] = tokens.masked_fill(draws < chances, 0)
        return varied
