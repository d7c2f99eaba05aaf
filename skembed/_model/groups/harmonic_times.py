"""Time columns: harmonics and a trend, with one branch for each column."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from ..._data.chunks import Chunk, Selection
from ..._stats.clocks import Clock
from ..._stats.harmonics import DAY
from ..._stats.readers import Reader
from ..._table import NAIVE, TIME, Schema, read_table
from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.records import stored_as
from ..embedding import Branch
from ..layers.temporal import Temporal, TrendGate
from ..network import BoundNetwork
from .base import N_POINTS, Cells, ColumnGroup, FitContext, Span, Stages

if TYPE_CHECKING:
    from torch import Tensor

_N_STRETCHES = 1000
_CYCLES_SHOWN = 3


def temporal_branches(layers: Sequence[Temporal], positions: Sequence[int]) -> list[Branch]:
    branches, start = [], 0
    for i, (layer, j) in enumerate(zip(layers, positions, strict=True)):
        span = start, (start := start + layer.n_waves + layer.trend)
        branches.append(Branch(f"temporal.{i}", layer, (j,), ("times",), span, comes_last=True))
    return branches


@stored_as("gated_times")
@dataclass(frozen=True)
class HarmonicTimes(ColumnGroup):
    """Its input is ``times``: the columns' features side by side.

    Models of format 1 have it as it is, with a ``TrendGate``. ``Times`` builds on it.
    """

    positions: tuple[int, ...]
    clocks: tuple[Clock, ...]
    d_embeddings: tuple[int, ...]

    @classmethod
    def claims(cls, context: FitContext) -> tuple[int, ...]:
        return context.schema.positions(TIME)

    @classmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self:
        raise NotImplementedError("Only stored models have this group.")

    def has_moved(self, context: FitContext, i: int) -> bool:
        """Whether a further fit's ``i``-th column reaches beyond the range."""
        schema, j, clock = context.schema, self.positions[i], self.clocks[i]

        def read(chunk: Chunk) -> np.ndarray:
            return self.settle(NUMPY, i, *clock.read(schema.view(chunk.table), j))[0]

        times = np.concatenate(context.data.gather(read))
        # Even a few later rows matter, since a forecast starts from the last ones.
        return bool(((times < clock.extent[0]) | (times > clock.extent[1])).any())

    def renewed(
        self, context: FitContext, weights: Mapping[str, np.ndarray]
    ) -> tuple[Self, dict[str, np.ndarray]]:
        clocks = list(self.clocks)
        for i, j in enumerate(self.positions):
            if self.has_moved(context, i):
                source, name = (
                    Selection(context.data.sampled(), context.schema, [j]),
                    context.schema.names[j],
                )
                clocks[i] = clocks[i].widened(clocks[i].plan.summarise(source, [name])[0], name)
        return replace(self, clocks=tuple(clocks)), {}

    @property
    def chunk_width(self) -> float:
        return sum(clock.width for clock in self.clocks)

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        if not self.positions:
            return {"none": reader.numbers(())}
        columns = {}
        for i, (j, clock) in enumerate(zip(self.positions, self.clocks, strict=True)):
            columns[f"elapsed {i}"], columns[f"wall {i}"] = reader.seconds(j, clock)
        return columns

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        features = [
            clock.features(ops, columns[f"elapsed {i}"], columns[f"wall {i}"], np.float32)
            for i, clock in enumerate(self.clocks)
        ]
        return {"times": ops.concat(features or [ops.cast(columns["none"], np.float32)], 1)}

    def settle(self, ops: Ops[Array], i: int, elapsed: Array, wall: Array) -> tuple[Array, Array]:
        """The times of the ``i``-th column, as they count."""
        return elapsed, wall

    def branches(self) -> list[Branch]:
        pairs = list(zip(self.clocks, self.d_embeddings, strict=True))
        layers = [Temporal(clock.n_waves, d, clock.trend) for clock, d in pairs]
        return [
            replace(branch, gate=TrendGate(*clock.trend_range, d) if clock.trend else None)
            for branch, (clock, d) in zip(
                temporal_branches(layers, self.positions), pairs, strict=True
            )
        ]

    def stretches(self, schema: Schema) -> Callable[[Chunk], np.ndarray] | None:
        """Stretches of the first time column: days, if it can."""
        if not self.positions:
            return None
        j, how, (low, high) = self.positions[0], self.clocks[0].how, self.clocks[0].extent
        length = (high - low) / _N_STRETCHES
        if not length > 0:
            return None
        if length > DAY / 8:
            length = math.ceil(length / DAY) * DAY
        return lambda chunk: np.floor(schema.view(chunk.table).times(j, how).seconds / length)

    def trace(self, network: BoundNetwork[np.ndarray], i: int, span: Span | None) -> Stages:
        """By default, over the last few cycles of the shortest period."""
        clock = self.clocks[i]
        zone = None if clock.zone == NAIVE else clock.zone
        if span is None:
            low, high = clock.extent
            periods = [p for p, order in zip(clock.periods, clock.orders, strict=True) if order]
            low = max(low, high - _CYCLES_SHOWN * min(periods)) if periods else low
            ends = pd.to_datetime([low, high], unit="s")
            ends = ends if zone is None else ends.tz_localize("UTC").tz_convert(zone)
        else:
            ends = pd.to_datetime(list(span))
            ends = ends.tz_localize(zone) if ends.tz is None else ends
        raw = pd.date_range(ends[0], ends[1], periods=N_POINTS)
        seconds = clock.read(read_table(pd.DataFrame({"time": raw})), 0)
        features = clock.features(NUMPY, *self.settle(NUMPY, i, *seconds), np.float32)
        alone = replace(self.branches()[i], span=None)
        days = np.asarray((raw - raw[0]) / pd.Timedelta(days=1))
        return Stages(
            raw.tz_localize(None).to_numpy(),
            features[:, -1] if clock.trend else days,
            "trend" if clock.trend else "days elapsed",
            network.embedding.part(alone, {"times": features})[:, 0],
            features[:, : clock.n_waves] if clock.n_waves else None,
            "harmonics",
        )

    def hide(self, inputs: Mapping[str, "Tensor"], is_hidden: "Tensor") -> dict[str, "Tensor"]:
        return {"times": inputs["times"].masked_fill(is_hidden[:, self.cells().columns], 0)}

    def cells(self) -> Cells:
        columns = np.repeat(np.arange(len(self.clocks)), [clock.width for clock in self.clocks])
        return Cells(columns, lambda inputs: inputs["times"])
