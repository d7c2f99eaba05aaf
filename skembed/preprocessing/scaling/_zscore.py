"""A signed logarithm, then a z-score."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from numbers import Real
from typing import ClassVar

import numpy as np

from ..._data.chunks import Chunk, Selection, Source
from ..._estimator import fitted_state, with_fit
from ..._persistence.state import public
from ..._table import NUMERICAL, Schema, Table, declared_roles, read_table
from ..._utils import rules
from ..._utils.limits import allocate
from ..._utils.moments import Moments, block_moments, merge_moments
from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.parallel import Result, map_blocks
from ..._utils.records import stored_as
from ..._utils.types import ColumnList, MissingValues, TableLike, TargetLike
from .._base import Preprocessor, read_output, stored_in_models_as
from ._scores import RobustZScore, Summary, ZScore


@stored_as("fitted_zscore")
@dataclass(frozen=True)
class FittedZScore:
    schema: Schema
    # These columns are blank in the schema, so their cells are never read.
    categorical: list[int]
    summary: Summary
    scaler: ZScore

    @classmethod
    def of(
        cls,
        schema: Schema,
        categorical: list[int],
        summary: Summary,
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

    mean_: np.ndarray
    scale_: np.ndarray
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "apply_power_transform": rules.BOOL,
        "robust": rules.BOOL,
        "fill_value": rules.Rule(
            "a finite number or NaN", lambda v: isinstance(v, Real) and not np.isinf(float(v))
        ),
        "categorical": rules.COLUMNS,
        "missing_values": rules.MISSING_VALUES,
    }

    def __init__(
        self,
        *,
        apply_power_transform: bool = True,
        robust: bool = False,
        fill_value: float = np.nan,
        categorical: ColumnList | None = None,
        missing_values: MissingValues | None = None,
    ) -> None:
        self.apply_power_transform = apply_power_transform
        self.robust = robust
        self.fill_value = fill_value
        self.categorical = categorical
        self.missing_values = missing_values

    def _categorical_positions(self, schema: Schema) -> list[int]:
        return [j for j, role in enumerate(self._declared_roles(schema)) if role != NUMERICAL]

    def _declared_roles(self, schema: Schema) -> list[str | None]:
        return [
            role or NUMERICAL for role in declared_roles(schema.names, categorical=self.categorical)
        ]

    def _update(self, source: Source, schema: Schema, earlier: FittedZScore | None) -> FittedZScore:
        categorical = earlier.categorical if earlier else self._categorical_positions(schema)
        is_power = earlier.scaler.is_power if earlier else bool(self.apply_power_transform)
        kind = type(earlier.scaler) if earlier else RobustZScore if self.robust else ZScore
        summary = kind.summarise(Selection(source, schema.with_blank(categorical)), is_power)
        summary = kind.merge(earlier.summary, summary) if earlier else summary
        return FittedZScore.of(schema, categorical, summary, kind, is_power)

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
        fitted = FittedZScore.of(
            schema, categorical, reduce(merge_moments, moments), ZScore, is_power
        )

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

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> np.ndarray:
        """Output names: those of the input columns."""
        return np.array(fitted_state(self).schema.input_names(input_features), dtype=object)


def rescaled(scaler: PowerZScore, sample: np.ndarray, has_moved: np.ndarray) -> PowerZScore:
    """A copy of a fitted scaler, in which the marked columns are fitted anew on ``sample``."""
    fitted = fitted_state(scaler)
    old = fitted.scaler
    found = old.summarise(Chunk.of(read_table(sample)), old.is_power)
    new, summary = old.of(found, old.is_power), old.choose(has_moved, found, fitted.summary)
    mean, deviation = np.where(has_moved, [new.mean, new.deviation], [old.mean, old.deviation])
    changed = replace(old, mean=mean, deviation=deviation)
    return with_fit(scaler, replace(fitted, summary=old.condense(summary), scaler=changed))
