"""Harmonics and a trend for time columns."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import ClassVar, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..._data.chunks import ChunkSource, ColumnSubset
from ..._data.formats import infer_layouts
from ..._estimator import fitted_state, with_fit
from ..._persistence.state import public
from ..._table import TIME, Schema
from ..._utils import rules
from ..._utils.limits import allocate
from ..._utils.ops import NUMPY
from ..._utils.parallel import map_blocks
from ..._utils.records import stored_as
from ..._utils.rules import MissingValues, Orders, Periods, TableLike, Zone
from .._base import Preprocessor, stored_in_models_as
from ._calendar import PERIODS
from ._fourier import TEMPORAL_RULES, FourierFeatures, FourierPlan, merge_times

Fourier = TypeVar("Fourier", FourierFeatures, FourierPlan)


def _with_current_parameters(settings: "TemporalFeaturizer", fitted: Fourier) -> Fourier:
    """Apply the parameters that ``set_params`` may change without a new fit."""
    time_format = replace(fitted.time_format, unit=settings.unit, format=settings.format)
    trend, trend_clip = bool(settings.trend), bool(settings.trend_clip)
    if (time_format, trend, trend_clip) == (fitted.time_format, fitted.trend, fitted.trend_clip):
        return fitted
    return replace(fitted, time_format=time_format, trend=trend, trend_clip=trend_clip)


@stored_as("fitted_featurizer")
class FittedFeaturizer:
    schema: Schema
    plan: FourierPlan
    columns: tuple[FourierFeatures, ...]

    def columns_under(self, settings: "TemporalFeaturizer") -> list[FourierFeatures]:
        return [_with_current_parameters(settings, fourier) for fourier in self.columns]


def _write(
    fourier: FourierFeatures, elapsed: np.ndarray, wall: np.ndarray, output: np.ndarray, rows: slice
) -> None:
    start = 0
    for piece in fourier.feature_rows(NUMPY, elapsed[rows], wall[rows], output.dtype):
        output[rows, start : (start := start + len(piece))] = piece.T


@public
@stored_in_models_as("temporal_featurizer")
class TemporalFeaturizer(Preprocessor[FittedFeaturizer]):
    """Encode each time column as harmonics of some periods, and a trend.

    A column gives sin(2πkt/P) for each period P and k = 1 ... its order, then the cosines in
    the same order, then the trend (t - mean) / std. Phases follow the wall clock and the trend
    follows elapsed time. A missing time gives zeros.

    Parameters
    ----------
    periods : list of seconds or timedeltas, default=(year, month, week, day)
        The cycles that the harmonics follow.
    order : list of int, int or "auto", default=(4, 1, 7, 0)
        The number of harmonics of each period. ``"auto"`` drops the periods that the
        data covers less than 1.5 times, and resolves the hour of day where the data does.
    trend : bool, default=True
        Whether to add the trend.
    trend_clip : bool, default=False
        Hold the trend to its training range.
    unit : {"s", "ms", "us", "ns"}, default="s"
        The unit of columns that hold POSIX time as numbers.
    format : str, optional
        The ``strptime`` layout of text. By default, ISO 8601 or the one layout that all of a
        column fits.
    timezone : str, optional
        The zone whose clock gives the phases, and which naive times are in. By default, the
        column's zone at ``fit``.
    missing_values : list or dict, optional
        Further values that mean missing, for all columns or by column.
    dtype : {np.float32, np.float64}, default=np.float32
        The output's type.

    Attributes
    ----------
    order_ : list of list of int
        For each column, the number of harmonics of each period.
    {columns_in}

    Examples
    --------
    >>> from skembed import TemporalFeaturizer
    >>> times = [["2024-05-01T06:00"], ["2024-05-02T18:00"]]
    >>> daily = TemporalFeaturizer(periods=[86_400], order=[1]).fit(times)
    >>> daily.get_feature_names_out().tolist()
    ['x0_sin0', 'x0_cos0', 'x0_trend']
    >>> daily.transform(times)[:, 0].tolist()
    [1.0, -1.0]
    """

    _: KW_ONLY
    periods: Periods = PERIODS
    order: Orders = (4, 1, 7, 0)
    trend: bool = True
    trend_clip: bool = False
    unit: str = "s"
    format: str | None = None
    timezone: Zone | None = None
    missing_values: MissingValues | None = None
    dtype: DTypeLike = np.float32

    _rules: ClassVar[dict[str, rules.Rule]] = {
        **TEMPORAL_RULES,
        "missing_values": rules.MISSING_VALUES,
        "dtype": rules.DTYPE,
    }

    def _declared_roles(self, schema: Schema) -> list[str | None]:
        return [TIME] * len(schema)

    def _with_layouts(
        self, schema: Schema, source: ChunkSource, earlier: FittedFeaturizer | None
    ) -> Schema:
        if self.format is not None:
            return schema
        unseen = sorted(earlier.schema.blank) if earlier else range(len(schema))
        return infer_layouts(schema, source, unseen, required=unseen)

    def _update(
        self, source: ChunkSource, schema: Schema, earlier: FittedFeaturizer | None
    ) -> FittedFeaturizer:
        plan = _with_current_parameters(self, earlier.plan) if earlier else FourierPlan.of(self)
        summary = plan.summarise(ColumnSubset(source, schema), schema.names)
        if earlier:
            before = [column.summary for column in earlier.columns]
            summary = list(map(merge_times, before, summary, schema.names))
        empty = [j for j, column in enumerate(summary) if not column["elapsed"]["count"][0]]
        columns = tuple(map(plan.finish, summary, schema.names))
        return FittedFeaturizer(schema.with_blank(empty), plan, columns)

    def _fitted_attributes(self, fitted: FittedFeaturizer) -> dict[str, object]:
        orders = [fourier.orders for fourier in fitted.columns]
        return super()._fitted_attributes(fitted) | {"order_": orders}

    def transform(self, X: TableLike) -> np.ndarray:
        """Encode a table of times, as an array of shape (n_rows, n_outputs)."""
        fitted, table = self._read(X)
        columns = fitted.columns_under(self)
        stops = np.cumsum([fourier.width for fourier in columns])
        output = allocate((table.n_rows, stops[-1]), self.dtype, "order", "F")
        for rows, chunk in table.chunks(width=1):
            for j, part in enumerate(np.split(output[rows], stops[:-1], axis=1)):
                write = partial(_write, columns[j], *columns[j].read(chunk, j), part)
                map_blocks(write, chunk.n_rows, columns[j].n_waves // 8)
        return output

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> np.ndarray:
        """Output names: ``t_sin0``, ..., ``t_cos0``, ..., ``t_trend``."""
        fitted, names = fitted_state(self), []
        for name, fourier in zip(
            fitted.schema.input_names(input_features), fitted.columns, strict=True
        ):
            names += [f"{name}_{w}{i}" for w in ("sin", "cos") for i in range(sum(fourier.orders))]
            names += [f"{name}_trend"] * bool(self.trend)
        return np.array(names, dtype=object)


def widened_featurizer(featurizer: TemporalFeaturizer, source: ChunkSource) -> TemporalFeaturizer:
    """A copy of a fitted featurizer whose range also covers ``source``. The harmonics stay."""
    fitted = fitted_state(featurizer)
    names = fitted.schema.names
    summary = fitted.plan.summarise(source, names)
    columns = tuple(map(FourierFeatures.widened, fitted.columns, summary, names))
    return with_fit(featurizer, replace(fitted, columns=columns))
