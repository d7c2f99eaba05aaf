"""Piecewise-linear encoding of numerical columns."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from ..._data.chunks import ChunkSource, ColumnSubset
from ..._data.target import fit_coding
from ..._estimator import fitted_state, with_fit
from ..._persistence.state import public
from ..._table import Schema
from ..._utils import rules
from ..._utils.limits import allocate
from ..._utils.records import stored_as
from ..._utils.rules import BinsLike, MissingValues, RandomState, TableLike
from ..._utils.summaries import blurred, thin
from .._base import Preprocessor, read_output, stored_in_models_as
from ._bins import BINS, STRATEGY, SUBSAMPLE, BinPlan, Bins, ColumnSample, bins_by_column
from ._ramps import RampLayout


@stored_as("fitted_binner")
class FittedBinner:
    schema: Schema
    plan: BinPlan
    summary: list[ColumnSample]
    bins: Bins

    @cached_property
    def layouts(self) -> dict[str, RampLayout]:
        """Where each column's outputs go, for each value of the ``encode`` parameter."""
        gapped = [j for j, column in enumerate(self.summary) if column["has_gaps"]]
        flagged = [j for j in gapped if j not in self.schema.blank]
        names = "piecewise", "ordinal"
        return {name: RampLayout(self.bins, flagged, name == "ordinal") for name in names}


@public
@stored_in_models_as("piecewise_binner")
class PiecewiseBinner(Preprocessor[FittedBinner]):
    """Encode each numerical column as ramps that fill up, one bin after another.

    With edges b[0] < ... < b[T], output t is ``clip((x - b[t]) / (b[t+1] - b[t]), 0, 1)``
    (Gorishniy et al., 2022). A missing value encodes as the training median, and a column
    that had gaps at ``fit`` also gets a 0/1 indicator. A constant or empty column gives zeros.

    Parameters
    ----------
    bins : int, list or dict, default=32
        The most bins a column gets. A list, or a dict by column, gives each column its own
        count or list of edges; a column that a dict leaves out gets 32.
    strategy : {"quantile", "uniform", "tree"}, default="quantile"
        Bins of equal count (a heavily tied value counts as one bin's share), of equal width,
        or split by a one-column decision tree on ``y``.
    encode : {"piecewise", "ordinal"}, default="piecewise"
        The ramps, or the bin's 0-based number.
    extrapolate : bool, default=False
        Let the two outer ramps run on beyond the training range.
    task : {"auto", "regression", "classification"}, default="auto"
        How tree bins read ``y``; see ``TabEmbedPipeline``.
    subsample : int or None, default=200_000
        Place the inner edges from this many values of each column. The outer edges are always
        the true minimum and maximum.
    missing_values : list or dict, optional
        Further values that mean missing, for all columns or by column.
    dtype : {np.float32, np.float64}, default=np.float32
        The output's type.
    random_state : int or RandomState, optional
        Seeds the subsample.

    Attributes
    ----------
    bin_edges_ : list of ndarray
        Each column's edges; a constant or empty column has one.
    {columns_in}

    Examples
    --------
    >>> from skembed import PiecewiseBinner
    >>> binner = PiecewiseBinner(bins=4).fit([[-2], [-1], [0], [1], [2]])
    >>> binner.transform([[0.5]]).tolist()
    [[1.0, 1.0, 0.5, 0.0]]
    """

    bins: BinsLike = 32
    _: KW_ONLY
    strategy: str = "quantile"
    encode: str = "piecewise"
    extrapolate: bool = False
    task: str = "auto"
    subsample: int | None = SUBSAMPLE
    missing_values: MissingValues | None = None
    dtype: DTypeLike = np.float32
    random_state: RandomState | None = None

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "bins": BINS,
        "strategy": STRATEGY,
        "encode": rules.one_of("piecewise", "ordinal"),
        "extrapolate": rules.BOOL,
        "task": rules.TASK,
        "subsample": rules.integer(1) | rules.NONE,
        "missing_values": rules.MISSING_VALUES,
        "dtype": rules.DTYPE,
        "random_state": rules.RANDOM_STATE,
    }

    def _uses_target(self) -> bool:
        return self.strategy == "tree"

    def _update(
        self, source: ChunkSource, schema: Schema, earlier: FittedBinner | None
    ) -> FittedBinner:
        if earlier is None:
            bins = bins_by_column(self.bins, schema, range(len(schema)))
            seed = rules.draw_seed(self.random_state)
            coding = fit_coding(source, self.task) if self._uses_target() else None
        else:
            bins, seed, coding = earlier.plan.bins, earlier.plan.seed, earlier.plan.coding
            coding = coding.extended(source) if coding and self._uses_target() else None
        plan = BinPlan(bins, self.strategy, self.subsample, seed, coding)
        summary = plan.summarise(ColumnSubset(source, schema))
        summary = summary if earlier is None else plan.merge(earlier.summary, summary)
        if self._is_in_model:
            summary = [column | {"sample": blurred(column["sample"])} for column in summary]
        empty = [j for j, column in enumerate(summary) if not len(column["sample"]["values"])]
        bins_found = plan.finish(summary)
        if self._is_in_model:
            summary = [column | {"sample": thin(column["sample"], 1)} for column in summary]
        return FittedBinner(schema.with_blank(empty), plan, summary, bins_found)

    def _condense(self, fitted: FittedBinner) -> FittedBinner:
        return replace(fitted, summary=fitted.plan.condense(fitted.summary))

    def _for_storage(self, fitted: FittedBinner) -> FittedBinner:
        return self._condense(fitted)

    def _fitted_attributes(self, fitted: FittedBinner) -> dict[str, object]:
        return super()._fitted_attributes(fitted) | {"bin_edges_": fitted.bins.edges}

    def transform(self, X: TableLike) -> np.ndarray:
        """Encode a table, as an array of shape (n_rows, n_outputs)."""
        fitted, table = self._read(X)
        layout = fitted.layouts[self.encode]
        output = allocate((table.n_rows, layout.width), self.dtype, "bins")
        for rows, chunk in table.chunks():
            layout.write(chunk.numbers(), self.extrapolate, output[rows])
        return output

    def inverse_transform(self, X: TableLike) -> np.ndarray:
        """The values that ramps stand for, or the bins' centres; NaN where flagged missing."""
        fitted = fitted_state(self)
        layout = fitted.layouts[self.encode]
        values = layout.invert(read_output(X, layout.width))
        values[:, list(fitted.schema.blank)] = np.nan
        return values

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> np.ndarray:
        """Output names: ``age_bin0``, ``age_bin1``, ..., ``age_missing``."""
        fitted = fitted_state(self)
        names = fitted.layouts[self.encode].names(fitted.schema.input_names(input_features))
        return np.array(names, dtype=object)


def widened_binner(
    binner: PiecewiseBinner, sample: np.ndarray, has_moved: np.ndarray
) -> PiecewiseBinner:
    """A copy of a fitted binner, with further bins in the columns that ``has_moved`` marks.

    The new bins cover the values of ``sample`` that lie beyond the present edges.
    """
    fitted = fitted_state(binner)
    return with_fit(binner, replace(fitted, bins=fitted.bins.widened(sample, has_moved)))
