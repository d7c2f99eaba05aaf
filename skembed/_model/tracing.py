"""Follows one column through its embedding as its value sweeps over a range, for the plots."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from .._columns.numbers import Numbers
from .._columns.reading import TableReader
from .._columns.times import Times
from .._head.embedding import ServedEmbedding
from .._table import NAIVE, read_table
from .._utils.ops import NUMPY
from .._utils.summaries import between
from ..preprocessing.binning._bins import Bins
from ..preprocessing.binning._ramps import RampLayout
from .model import FittedModel

_N_POINTS = 600
_CYCLES_SHOWN = 3
# The two ends of a plot's axis: numbers, or anything that pandas reads as a time.
Span = tuple[object, object]


@dataclass
class EmbeddingTrace:
    """One column on its way through the embedding; each array has one row a point."""

    raw: np.ndarray
    scaled: np.ndarray
    scaled_name: str
    embedding: np.ndarray
    basis: np.ndarray | None = None
    basis_name: str = ""
    edges: np.ndarray = field(default_factory=lambda: np.empty(0))


def trace(model: FittedModel, j: int, span: Span | None) -> EmbeddingTrace | None:
    """The trace of the column at position ``j``; None if its values have no order."""
    group = model.columns.group_of(j)
    arguments = model.columns.served(), group.positions.index(j), span
    if isinstance(group, Numbers):
        return _trace_number(group, *arguments)
    return _trace_time(group, *arguments) if isinstance(group, Times) else None


def _trace_number(
    group: Numbers, served: ServedEmbedding, i: int, span: Span | None
) -> EmbeddingTrace:
    """The trace of the ``i``-th column, with the other numerical columns held at their
    means."""
    low, centre, high = group.extent
    ends = np.array([low[i], high[i]] if span is None else span, dtype=np.float64)
    edges = np.empty(0) if group.bins is None else group.bins.edges[i]
    edges = edges[(ends[0] <= edges) & (edges <= ends[1])]
    raw = np.sort(np.append(between(ends[0], ends[1], np.linspace(0, 1, _N_POINTS)), edges))
    numbers = np.tile(centre, (len(raw), 1))
    numbers[:, i] = raw
    prepared = TableReader(read_table(numbers)).prepared(numbers, range(len(centre)), group.scaler)
    no_odd_text = {f.name: np.zeros((len(raw), 1), np.int32) for f in group.features}
    inputs = group.encode(NUMPY, {"raw": numbers, "prepared": prepared} | no_odd_text)
    [branch] = group.branches()
    embedding = served.bound.part(branch, inputs)[:, i]
    stages = EmbeddingTrace(
        raw, group.numbers(inputs)[:, i], "scaled value", embedding, edges=edges
    )
    weights = served.weights.under(branch.name)
    if group.bins is not None:
        own = RampLayout(Bins([group.bins.edges[i]], group.bins.medians[[i]]), [], False)
        stages.basis = own.encode(NUMPY, raw[:, None], group.extrapolates, np.float32)
        stages.basis_name = "ramps"
    elif (basis := group.layer.basis(NUMPY, weights, group.numbers(inputs))) is not None:
        stages.basis, stages.basis_name = basis[:, i], "sinusoids"
    return stages


def _trace_time(group: Times, served: ServedEmbedding, i: int, span: Span | None) -> EmbeddingTrace:
    """The trace of the ``i``-th column: by default, over the last few cycles of its shortest
    period."""
    fourier = group.fouriers[i]
    zone = None if fourier.zone == NAIVE else fourier.zone
    if span is None:
        low, high = fourier.extent
        periods = [p for p, order in zip(fourier.periods, fourier.orders, strict=True) if order]
        low = max(low, high - _CYCLES_SHOWN * min(periods)) if periods else low
        ends = pd.to_datetime([low, high], unit="s")
        ends = ends if zone is None else ends.tz_localize("UTC").tz_convert(zone)
    else:
        ends = pd.to_datetime(list(span))
        ends = ends.tz_localize(zone) if ends.tz is None else ends
    raw = pd.date_range(ends[0], ends[1], periods=_N_POINTS)
    seconds = fourier.read(read_table(pd.DataFrame({"time": raw})), 0)
    features = fourier.features(
        NUMPY, *group.timelines[i].mask_and_round(NUMPY, *seconds), np.float32
    )
    alone = replace(group.branches()[i], span=None)
    days = np.asarray((raw - raw[0]) / pd.Timedelta(days=1))
    return EmbeddingTrace(
        raw.tz_localize(None).to_numpy(),
        features[:, -1] if fourier.trend else days,
        "trend" if fourier.trend else "days elapsed",
        served.bound.part(alone, {"times": features})[:, 0],
        features[:, : fourier.n_waves] if fourier.n_waves else None,
        "harmonics",
    )
