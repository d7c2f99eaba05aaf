"""One column traced through a fitted pipeline: raw values, basis and embedding."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .._table import NAIVE, read_table
from ..preprocessing._sample import between
from .encoder import Encoder

_N_POINTS = 600
_CYCLES_SHOWN = 3


@dataclass
class Stages:
    """Arrays with one row a point; ``basis`` is None if the embedding type has none."""

    raw: Any
    scaled: np.ndarray
    scaled_name: str
    embedding: np.ndarray
    basis: np.ndarray | None = None
    basis_name: str = ""
    edges: np.ndarray = field(default_factory=lambda: np.empty(0))


def trace_number(encoder: Encoder, inference: Any, j: int, span: Any) -> Stages:
    """Sweep column ``j`` over ``span``, with the other numerical columns at their centres."""
    i, binner = encoder.numerical.index(j), encoder.parts["binner"]
    low, centre, high = encoder.parts["extent"]
    ends = np.array([low[i], high[i]] if span is None else span, dtype=np.float64)
    raw = between(ends[0], ends[1], np.linspace(0, 1, _N_POINTS))
    edges = np.empty(0) if binner is None else binner.bin_edges_[i]
    edges = edges[(ends[0] <= edges) & (edges <= ends[1])]
    raw = np.sort(np.concatenate([raw, edges]))
    numbers = np.tile(centre, (len(raw), 1))
    numbers[:, i] = raw
    inputs = encoder.encode_numbers(numbers)
    basis, embedding = inference.trace_numbers(inputs, i)
    stages = Stages(raw, inputs[0][:, i], "scaled value", embedding, basis, "sinusoids")
    if binner is not None:
        starts, widths, width = binner._layout()
        ramps = np.empty((len(raw), width), dtype=np.float32)
        binner._encode(numbers, ramps)
        stages.basis, stages.basis_name = ramps[:, starts[i] : starts[i] + widths[i]], "ramps"
        stages.edges = edges
    return stages


def trace_time(encoder: Encoder, inference: Any, j: int, span: Any) -> Stages:
    """Sweep column ``j`` over ``span``, or the last few cycles of its shortest period."""
    i = encoder.time.index(j)
    featurizer = encoder.parts["featurizers"][i]
    column, orders = featurizer._summary[0], featurizer.order_[0]
    zone = None if column["zone"] == NAIVE else column["zone"]
    if span is None:
        low, high = column["elapsed"]["low"][0], column["elapsed"]["high"][0]
        periods = sorted(p for p, order in zip(featurizer._periods, orders, strict=True) if order)
        low = max(low, high - _CYCLES_SHOWN * periods[0]) if periods else low
        ends = pd.to_datetime([low, high], unit="s")
        ends = ends if zone is None else ends.tz_localize("UTC").tz_convert(zone)
    else:
        ends = pd.to_datetime(list(span))
        ends = ends.tz_localize(zone) if ends.tz is None else ends
    raw = pd.date_range(ends[0], ends[1], periods=_N_POINTS)
    features = np.empty((len(raw), encoder.time_widths[i]), dtype=np.float32)
    featurizer._encode(read_table(pd.DataFrame({"time": raw})), 0, features)
    n_waves = 2 * sum(orders)
    days = np.asarray((raw - raw[0]) / pd.Timedelta(days=1))
    return Stages(
        raw.tz_localize(None),
        features[:, -1] if featurizer.trend else days,
        "trend" if featurizer.trend else "days elapsed",
        inference.trace_times(features, i),
        features[:, :n_waves] if n_waves else None,
        "harmonics",
    )
