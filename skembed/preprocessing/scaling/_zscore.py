"""``PowerZScore``: a signed logarithm, then a plain or a robust z-score.

Each kind of z-score is fitted from a summary of the rows, which can be merged with that of further
rows.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from functools import partial, reduce
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from ..._data.chunks import Chunk, ChunkSource, ColumnSubset
from ..._estimator import fitted_state, with_fit
from ..._persistence.state import public
from ..._table import NUMERICAL, Schema, Table, declared_roles, read_table
from ..._utils import rules
from ..._utils.limits import allocate
from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.parallel import Result, map_blocks
from ..._utils.records import stored_as
from ..._utils.rules import ColumnList, MissingValues, TableLike, TargetLike
from ..._utils.summaries import (
    Moments,
    Sample,
    block_moments,
    blurred,
    draw_sample,
    mean_and_scale,
    merge_moments,
    merge_samples,
    quantiles,
    standardise,
    thin,
    unstandardise,
)
from .._base import Preprocessor, read_output, stored_in_models_as

# A network's inputs stop here, so that their squares stay finite in float32.
LIMIT = 1e15
# The quartiles come from a sample of this many values, of which a fitted scaler keeps a few.
_SAMPLE_SIZE, _KEPT_SIZE = 100_000, 128

# The ``Moments`` of all columns for plain z-scores, and each column's ``Sample`` for robust ones.
ScoreSummary = Any


@stored_as("zscore")
class ZScore:
    """The z-score of each column's values x, or with ``is_power``, of sign(x) * log1p(|x|)."""

    mean: np.ndarray
    deviation: np.ndarray
    is_power: bool

    # If the last step is the soft clip x / sqrt(1 + b * x**2), that b.
    soft_clip: ClassVar[float] = 0.0

    @staticmethod
    def summarise(source: ChunkSource, is_power: bool) -> ScoreSummary:
        def of_block(numbers: np.ndarray) -> ScoreSummary:
            return block_moments(NUMPY.signed_log1p(numbers) if is_power else numbers)

        def of_part(numbers: np.ndarray) -> list[ScoreSummary]:
            return map_blocks(lambda rows: of_block(numbers[rows]), *numbers.shape)

        def of_chunk(chunk: Chunk) -> ScoreSummary:
            blocks = (m for _, part in chunk.table.chunks() for m in of_part(part.numbers()))
            return reduce(merge_moments, blocks)

        return source.reduce(of_chunk, merge_moments)

    @staticmethod
    def merge(first: ScoreSummary, second: ScoreSummary) -> ScoreSummary:
        return merge_moments(first, second)

    @staticmethod
    def condense(summary: ScoreSummary) -> ScoreSummary:
        """The summary, cut down to what a fitted scaler keeps."""
        return summary

    @staticmethod
    def is_empty(summary: ScoreSummary) -> np.ndarray:
        """A mask of the columns that have no value."""
        return np.asarray(summary["count"] == 0)

    @classmethod
    def of(cls, summary: ScoreSummary, is_power: bool) -> Self:
        return cls(*mean_and_scale(summary), is_power)

    def _standardised(self, ops: Ops[Array], numbers: Array, *limit: float) -> Array:
        tamed = ops.signed_log1p(numbers) if self.is_power else numbers
        return standardise(ops, tamed, self.mean, self.deviation, *limit)

    def scores(self, ops: Ops[Array], numbers: Array) -> Array:
        return self._standardised(ops, numbers)

    def network_scores(self, ops: Ops[Array], numbers: Array) -> Array:
        """The scores as a network takes them: float32, and within ±LIMIT."""
        return ops.cast(self._standardised(ops, numbers, LIMIT), np.float32)

    def invert(self, scores: np.ndarray) -> np.ndarray:
        values = unstandardise(NUMPY, scores, self.mean, self.deviation)
        return np.copysign(np.expm1(np.abs(values)), values) if self.is_power else values


@stored_as("robust_zscore")
class RobustZScore(ZScore):
    """Robust scaling with a soft clip at ±3, as in RealMLP (Holzmüller et al., 2024).

    ``mean`` holds the medians, and ``deviation`` the interquartile ranges; or half the range, where
    the quartiles are equal.
    """

    soft_clip = 1 / 3**2

    @staticmethod
    def summarise(source: ChunkSource, is_power: bool) -> list[Sample]:
        def of_chunk(chunk: Chunk) -> list[Sample]:
            columns = (chunk.table.numbers([j])[:, 0] for j in range(chunk.table.n_columns))
            tamed = map(NUMPY.signed_log1p, columns) if is_power else columns
            return [draw_sample(column, _SAMPLE_SIZE, seed=0) for column in tamed]

        return source.reduce(of_chunk, RobustZScore.merge)

    @staticmethod
    def merge(first: list[Sample], second: list[Sample]) -> list[Sample]:
        return [merge_samples(a, b, _SAMPLE_SIZE) for a, b in zip(first, second, strict=True)]

    @staticmethod
    def condense(summary: list[Sample]) -> list[Sample]:
        return [thin(sample, _KEPT_SIZE) for sample in summary]

    @staticmethod
    def is_empty(summary: list[Sample]) -> np.ndarray:
        return np.array([not len(sample["values"]) for sample in summary])

    @classmethod
    def of(cls, summary: list[Sample], is_power: bool) -> Self:
        levels = np.linspace(0, 1, 5)
        low, lower, middle, upper, high = np.transpose([
            quantiles(s["values"], s["weights"], levels) if len(s["values"]) else np.zeros(5)
            for s in summary
        ])  # fmt: skip
        with np.errstate(over="ignore"):
            spread = np.where(upper > lower, np.nan_to_num(upper - lower), high / 2 - low / 2)
        return cls(middle, np.where(spread > 0, spread, 1.0), is_power)

    def _clipped(self, ops: Ops[Array], scores: Array) -> Array:
        stretch = scores * scores
        stretch *= self.soft_clip
        stretch += 1
        scores /= ops.xp.sqrt(stretch)
        return scores

    def scores(self, ops: Ops[Array], numbers: Array) -> Array:
        return self._clipped(ops, self._standardised(ops, numbers, LIMIT))

    def network_scores(self, ops: Ops[Array], numbers: Array) -> Array:
        return self._clipped(ops, super().network_scores(ops, numbers))

    def invert(self, scores: np.ndarray) -> np.ndarray:
        room = np.maximum(1 - self.soft_clip * scores**2, np.finfo(np.float64).eps)
        return super().invert(scores / np.sqrt(room))


@stored_as("fitted_zscore")
class FittedZScore:
    schema: Schema
    # These columns are blank in the schema, so their cells are never read.
    categorical: list[int]
    summary: ScoreSummary
    scaler: ZScore

    @classmethod
    def of(
        cls,
        schema: Schema,
        categorical: list[int],
        summary: ScoreSummary,
        kind: type[ZScore],
        is_power: bool,
    ) -> "FittedZScore":
        empty = np.flatnonzero(kind.is_empty(summary)).tolist()
        return cls(schema.with_blank(empty), categorical, summary, kind.of(summary, is_power))

    def filled(self, ops: Ops[Array], scores: Array, fill_value: float) -> Array:
        """``scores`` with ``fill_value`` in the gaps, and 1 in the categorical columns."""
        if not np.isnan(fill_value):
            scores = ops.fill(scores, ops.gaps(scores), float(fill_value))
        if self.categorical:
            is_categorical = np.isin(np.arange(len(self.schema)), self.categorical)
            scores = ops.fill(scores, ops.constant(is_categorical), 1.0)
        return scores

    def encode(self, ops: Ops[Array], numbers: Array, fill_value: float) -> Array:
        return self.filled(ops, self.scaler.scores(ops, numbers), fill_value)


def _write(
    table: Table, write: Callable[[np.ndarray, np.ndarray], Result]
) -> tuple[np.ndarray, list[Result]]:
    """A new array of the table's shape, which ``write`` fills from each block of the table's
    numbers, and what it returns for each."""

    def on_block(numbers: np.ndarray, part: np.ndarray, rows: slice) -> Result:
        return write(np.asfortranarray(numbers[rows]), part[rows])

    output = allocate((table.n_rows, table.n_columns), np.float64, "the number of columns", "F")
    results: list[Result] = []
    for rows, chunk in table.chunks():
        work = partial(on_block, chunk.numbers(), output[rows])
        results += map_blocks(work, chunk.n_rows, chunk.n_columns)
    return output, results


@public
@stored_in_models_as("power_zscore")
class PowerZScore(Preprocessor[FittedZScore]):
    """Standardise numerical columns, after taming their tails with sign(x) * log1p(|x|).

    Parameters
    ----------
    apply_power_transform : bool, default=True
        Whether to take the signed logarithm first.
    robust : bool, default=False
        Use the median and the interquartile range in place of the mean and the standard deviation,
        and then draw each score z softly within ±3, as z / sqrt(1 + z² / 9).
    fill_value : float, default=np.nan
        What missing cells become: NaN keeps the gaps, 0.0 imputes the mean, and 1.0 is the
        choice of the token + value design.
    categorical : list, optional
        Names or positions of columns whose every cell becomes 1.0. Text in other columns is
        parsed as numbers.
    missing_values : list or dict, optional
        Further values that mean missing, for all columns or by column.

    Attributes
    ----------
    mean_, scale_ : ndarray of shape (n_columns,)
        The mean and standard deviation (ddof=1) after the logarithm; with ``robust``, the median
        and the interquartile range, or half the range if that is 0. A constant column has scale 1.
    {columns_in}

    Examples
    --------
    >>> from skembed import PowerZScore
    >>> scaler = PowerZScore(apply_power_transform=False, fill_value=0.0)
    >>> scaler.fit_transform([[10], [20], [None], [30]]).ravel().tolist()
    [-1.0, 0.0, 0.0, 1.0]
    """

    _: KW_ONLY
    apply_power_transform: bool = True
    robust: bool = False
    fill_value: float = np.nan
    categorical: ColumnList | None = None
    missing_values: MissingValues | None = None

    _preserved_dtypes: ClassVar[list[str]] = ["float64"]
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "apply_power_transform": rules.BOOL,
        "robust": rules.BOOL,
        "fill_value": rules.Rule(
            "a finite number or NaN", lambda v: isinstance(v, Real) and not np.isinf(float(v))
        ),
        "categorical": rules.COLUMNS,
        "missing_values": rules.MISSING_VALUES,
    }

    def _categorical_positions(self, schema: Schema) -> list[int]:
        return [j for j, role in enumerate(self._declared_roles(schema)) if role != NUMERICAL]

    def _declared_roles(self, schema: Schema) -> list[str | None]:
        declared = declared_roles(schema.names, categorical=self.categorical)
        return [role or NUMERICAL for role in declared]

    def _update(
        self, source: ChunkSource, schema: Schema, earlier: FittedZScore | None
    ) -> FittedZScore:
        categorical = earlier.categorical if earlier else self._categorical_positions(schema)
        is_power = earlier.scaler.is_power if earlier else bool(self.apply_power_transform)
        kind = type(earlier.scaler) if earlier else RobustZScore if self.robust else ZScore
        summary = kind.summarise(ColumnSubset(source, schema.with_blank(categorical)), is_power)
        summary = kind.merge(earlier.summary, summary) if earlier else summary
        if not (self._is_in_model and self.robust):
            return FittedZScore.of(schema, categorical, summary, kind, is_power)
        fitted = FittedZScore.of(schema, categorical, list(map(blurred, summary)), kind, is_power)
        return replace(fitted, summary=[thin(sample, 1) for sample in fitted.summary])

    def _condense(self, fitted: FittedZScore) -> FittedZScore:
        return replace(fitted, summary=fitted.scaler.condense(fitted.summary))

    def _for_storage(self, fitted: FittedZScore) -> FittedZScore:
        return self._condense(fitted)

    def _fitted_attributes(self, fitted: FittedZScore) -> dict[str, object]:
        statistics = {"mean_": fitted.scaler.mean, "scale_": fitted.scaler.deviation}
        return {**super()._fitted_attributes(fitted), **statistics}

    def transform(self, X: TableLike) -> np.ndarray:
        """Scale a table, as a float64 array of the same shape."""
        fitted, table = self._read(X)

        def write(numbers: np.ndarray, block: np.ndarray) -> None:
            block[:] = fitted.encode(NUMPY, numbers, self.fill_value)

        return _write(table, write)[0]

    def fit_transform(self, X: TableLike, y: TargetLike | None = None) -> np.ndarray:
        """``fit``, then ``transform``, taking each logarithm once."""
        self._check_params()
        if self.robust:
            return self.fit(X, y).transform(X)
        table, is_power = self._chunk(read_table(X), y).table, bool(self.apply_power_transform)
        schema = self._schema_of(table, Chunk.of(table))
        categorical = self._categorical_positions(schema)
        table = schema.with_blank(categorical).view(table)

        def write(numbers: np.ndarray, block: np.ndarray) -> Moments:
            block[:] = tamed = NUMPY.signed_log1p(numbers) if is_power else numbers
            return block_moments(tamed)

        output, moments = _write(table, write)
        summary = reduce(merge_moments, moments)
        fitted = FittedZScore.of(schema, categorical, summary, ZScore, is_power)

        def finish(rows: slice) -> None:
            block, scaler = output[rows], fitted.scaler
            if is_power:
                # Logarithms cannot overflow, so they are standardised in place.
                block -= scaler.mean
                block /= scaler.deviation
            scores = block if is_power else scaler.scores(NUMPY, block)
            block[:] = fitted.filled(NUMPY, scores, self.fill_value)

        map_blocks(finish, *output.shape)
        self._adopt(fitted)
        return output

    def inverse_transform(self, X: TableLike) -> np.ndarray:
        """The original numbers. Categorical and empty columns come back as NaN."""
        fitted = fitted_state(self)
        values = fitted.scaler.invert(read_output(X, len(fitted.schema)))
        values[:, list(fitted.schema.blank)] = np.nan
        return values


def rescaled(scaler: PowerZScore, sample: np.ndarray, has_moved: np.ndarray) -> PowerZScore:
    """A copy of a fitted scaler, in which the marked columns are fitted anew on ``sample``."""
    fitted = fitted_state(scaler)
    old = fitted.scaler
    found = old.summarise(Chunk.of(read_table(sample)), old.is_power)
    new = old.of(list(map(blurred, found)) if scaler.robust else found, old.is_power)
    mean, deviation = np.where(has_moved, [new.mean, new.deviation], [old.mean, old.deviation])
    changed = replace(old, mean=mean, deviation=deviation)
    return with_fit(scaler, replace(fitted, scaler=changed))
