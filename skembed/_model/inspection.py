"""What a fitted model shows of itself: its preprocessors, its columns and their vectors, and for
the plots each column's way through its embedding."""

import copy
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from .._columns import Categories
from .._columns.numbers import Numbers
from .._columns.reading import TableReader
from .._columns.times import Times
from .._estimator import fitted_state, with_fit
from .._table import CATEGORICAL, NAIVE, Schema, Table, read_table
from .._utils.ops import NUMPY
from .._utils.summaries import between
from ..preprocessing._base import Preprocessor
from ..preprocessing.binning._bins import Bins
from ..preprocessing.binning._ramps import RampLayout
from .model import FittedModel
from .outputs import ColumnVectors

_N_POINTS, _N_PIXELS = 600, 300
_CYCLES_SHOWN = 3
_BATCH_SHARES = "batch_missing_share", "batch_unseen_share", "batch_out_of_range_share"
# The two ends of a plot's axis: numbers, or anything that pandas reads as a time.
Span = tuple[object, object]


def fitted_preprocessors(
    model: FittedModel,
) -> list[tuple[str, BaseEstimator, list[str] | list[int]]]:
    """The value of ``preprocessors_``. They are copies, so changing one leaves the model alone."""
    entries: list[tuple[str, BaseEstimator, list[str] | list[int]]] = []
    for group in model.spec.groups:
        for name, transformer, positions in group.preprocessors():
            schema = model.schema.select(positions)
            columns = schema.names if schema.is_named else list(positions)
            entries.append((name, _copy_for(schema, transformer), columns))
    return entries


def _copy_for(schema: Schema, transformer: BaseEstimator) -> BaseEstimator:
    """A copy of a fitted transformer that expects the column names of ``schema``."""
    own = copy.deepcopy(transformer)
    if isinstance(own, Preprocessor):
        fitted = fitted_state(own)
        return with_fit(own, replace(fitted, schema=fitted.schema.named_like(schema)))
    # A scaler of the user's was fitted on an array, and would warn of a frame's names.
    first = own.steps[0][1] if hasattr(own, "steps") else own
    if schema.is_named and "n_features_in_" in vars(first):
        vars(first).setdefault("feature_names_in_", np.array(schema.names, dtype=object))
    return own


def describe_columns(model: FittedModel, table: Table | None) -> pd.DataFrame:
    entries: dict[str, dict[int, int]] = {"n_bins": {}, "n_categories": {}}
    for group in model.spec.groups:
        for name, values in group.describe().items():
            entries.setdefault(name, {}).update(zip(group.positions, values, strict=True))
    positions = range(len(model.schema))
    columns = {
        "role": [column.role for column in model.schema.columns],
        "missing_share": model.spec.missing_shares,
        **{k: pd.array(list(map(v.get, positions)), "Int64") for k, v in entries.items()},
        "output_slice": [model.columns.embedding.slices[j] for j in positions],
        "text": [j in model.spec.categories.texts for j in positions],
        "importance": np.nan if model.importances is None else model.importances,
    }
    if table is not None:
        shares = np.transpose([model.batch_check.measure(table, j).shares for j in positions])
        columns |= zip(_BATCH_SHARES, shares, strict=True)
    return pd.DataFrame(columns, index=pd.Index(model.schema.names, name="column"))


def category_vectors(model: FittedModel, column: str | int) -> tuple[pd.DataFrame, np.ndarray]:
    """A frame with the vector of each category and then of [UNK], and the categories' counts."""
    j, names = model.schema.position(column, "column"), model.schema.names
    group = model.columns.group_of(j)
    if not isinstance(group, Categories):
        categorical = [names[i] for i in model.schema.positions(CATEGORICAL)]
        raise ValueError(f"Column {names[j]!r} is not categorical; {categorical} are.")
    tokens, vectors = group.vocabulary.columns[j], model.columns.category_vectors(j)
    index = pd.Index([*tokens.categories, "[UNK]"], dtype=object, name=names[j])
    outputs = [f"{names[j]}_emb{i}" for i in range(vectors.shape[1])]
    return pd.DataFrame(vectors, index, outputs), tokens.counts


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
    arguments = model.columns, group.positions.index(j), span
    if isinstance(group, Numbers):
        return _trace_number(group, *arguments)
    return _trace_time(group, *arguments) if isinstance(group, Times) else None


def place_map(model: FittedModel, i: int) -> tuple[np.ndarray, np.ndarray]:
    """The ``PlaceGrid.bounds`` of the ``i``-th place, and an image of the folds' mean score within
    them, from the south-west on. That is the score of the target, or the first of several."""
    first, *others = (fold.spec.places[i] for fold in model.folds)
    scores, bounds = first.mean_with(*others), first.features.bounds()
    points = np.meshgrid(*np.linspace(bounds[0], bounds[1], _N_PIXELS).T, indexing="ij")
    values = scores.features.design(np.reshape(points, (2, -1)).T).times(scores.weights)
    return bounds, (values + scores.bias)[:, int(scores.width == 2)].reshape(_N_PIXELS, -1)


def _trace_number(
    group: Numbers, columns: ColumnVectors, i: int, span: Span | None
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
    no_features = {
        f.name: np.zeros((len(raw), f.size), np.int32 if f.is_bag else np.float32)
        for f in group.features
    }
    inputs = group.encode(NUMPY, {"raw": numbers, "prepared": prepared} | no_features)
    [branch] = group.branches()
    embedding = columns.bind(NUMPY).part(branch, inputs)[:, i]
    stages = EmbeddingTrace(
        raw, group.numbers(inputs)[:, i], "scaled value", embedding, edges=edges
    )
    weights = columns.arrays(NUMPY).under(branch.name)
    if group.bins is not None:
        own = RampLayout(Bins([group.bins.edges[i]], group.bins.medians[[i]]), [], False)
        stages.basis = own.encode(NUMPY, raw[:, None], group.extrapolates, np.float32)
        stages.basis_name = "ramps"
    elif (basis := group.layer.basis(NUMPY, weights, group.numbers(inputs))) is not None:
        stages.basis, stages.basis_name = basis[:, i], "sinusoids"
    return stages


def _trace_time(group: Times, columns: ColumnVectors, i: int, span: Span | None) -> EmbeddingTrace:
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
        columns.bind(NUMPY).part(alone, {"times": features})[:, 0],
        features[:, : fourier.n_waves] if fourier.n_waves else None,
        "harmonics",
    )
