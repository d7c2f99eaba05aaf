"""A signed logarithm, then a z-score."""

from collections.abc import Callable
from functools import partial, reduce
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from .. import _params as rules
from .._limits import allocate
from .._parallel import map_blocks
from .._source import Chunk, Source
from .._state import public
from .._table import Table, declared_roles
from ._base import Preprocessor
from ._moments import (
    Moments,
    block_moments,
    mean_and_scale,
    merge_moments,
    moments_of,
    standardise,
    unstandardise,
)


@public
class PowerZScore(Preprocessor):
    """Standardise numerical columns, after taming their tails with sign(x) * log1p(|x|).

    Parameters
    ----------
    apply_power_transform : bool, default=True
        Whether to take the signed logarithm first.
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
        The mean and standard deviation (ddof=1) after the logarithm. A constant column has
        scale 1.

    Examples
    --------
    >>> from skembed import PowerZScore
    >>> scaler = PowerZScore(apply_power_transform=False, fill_value=0.0)
    >>> scaler.fit_transform([[10], [20], [None], [30]]).ravel().tolist()
    [-1.0, 0.0, 0.0, 1.0]
    """

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "apply_power_transform": rules.BOOL,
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
        fill_value: float = np.nan,
        categorical: Any = None,
        missing_values: Any = None,
    ) -> None:
        self.apply_power_transform = apply_power_transform
        self.fill_value = fill_value
        self.categorical = categorical
        self.missing_values = missing_values

    def _start(self, table: Table, source: Source) -> None:
        self._categorical = sorted(declared_roles(table, categorical=self.categorical))
        self._is_power = bool(self.apply_power_transform)

    def _power(self, numbers: np.ndarray) -> np.ndarray:
        if not self._is_power:
            return numbers
        logs = np.abs(numbers)
        return np.asarray(np.copysign(np.log1p(logs, out=logs), numbers, out=logs))

    def _view(self, table: Table) -> Table:
        return table.viewed_as(self._names, self._markers, self._blanked + self._categorical)

    def _summarise(self, chunk: Chunk) -> Moments:
        def summarise(numbers: np.ndarray) -> list[Moments]:
            return map_blocks(lambda r: block_moments(self._power(numbers[r])), *numbers.shape)

        blocks = (m for _, part in chunk.table.chunks() for m in summarise(part.numbers()))
        return reduce(merge_moments, blocks)

    def _merge(self, first: Moments, second: Moments) -> Moments:
        return merge_moments(first, second)

    def _finish(self, summary: Moments) -> None:
        self.mean_, self.scale_ = mean_and_scale(summary)
        self._blanked = np.flatnonzero(summary["count"] == 0).tolist()

    def _output_dtype(self) -> Any:
        return np.float64

    def _scale(self, numbers: np.ndarray) -> np.ndarray:
        return standardise(self._power(numbers), self.mean_, self.scale_)

    def transform(self, X: Any) -> np.ndarray:
        """Scale a table, as a float64 array of the same shape."""
        return self._write(self._read(X), lambda numbers: self._fill(self._scale(numbers)))

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """``fit``, then ``transform``, taking each logarithm once."""
        chunk = self._read_chunk(X, y)
        with self._fitting():
            self._fix_columns(chunk.table)
            self._start(chunk.table, chunk)
            output = self._write(self._view(chunk.table), self._power)
            self._summary = moments_of(output)
            self._finish(self._summary)

        def finish(rows: slice) -> None:
            output[rows] = self._fill(standardise(output[rows], self.mean_, self.scale_))

        map_blocks(finish, *output.shape)
        return output

    def _fill(self, scores: np.ndarray) -> np.ndarray:
        if not np.isnan(self.fill_value):
            scores[np.isnan(scores)] = self.fill_value
        scores[:, self._categorical] = 1.0
        return scores

    def _write(self, table: Table, compute: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A new array of ``compute`` on each block of the table's numbers."""

        def write(numbers: np.ndarray, part: np.ndarray, rows: slice) -> None:
            part[rows] = compute(np.asfortranarray(numbers[rows]))

        output = allocate((table.n_rows, table.n_columns), np.float64, "the number of columns", "F")
        for rows, chunk in table.chunks():
            map_blocks(partial(write, chunk.numbers(), output[rows]), chunk.n_rows, chunk.n_columns)
        return output

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The original numbers. Categorical and empty columns come back as NaN."""
        self._check_fitted()
        values = unstandardise(self._read_output(X, self.n_features_in_), self.mean_, self.scale_)
        if self._is_power:
            values = np.copysign(np.expm1(np.abs(values)), values)
        values[:, self._blanked] = np.nan
        return values

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Output names: those of the input columns."""
        return np.array(self._input_names(input_features), dtype=object)
