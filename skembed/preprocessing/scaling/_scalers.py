"""What the ``scaler`` parameter offers: ways to bring numbers to a size that a network can take.
Gaps stay NaN."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from ..._data.dataset import Dataset, sampled_numbers
from ..._estimator import fitted_state
from ..._table import Schema
from ..._utils import rules
from ..._utils.ops import Array, Ops
from ..._utils.records import stored_as
from ..._utils.summaries import blurred, draw_sample
from .._base import fit_on_columns
from ..binning._bins import SUBSAMPLE, Bins
from ._zscore import LIMIT, PowerZScore, rescaled

_RAW_MAX = float(np.finfo(np.float32).max)

# The ranks are exact at about twice so many values of a column, and linear between them.
_N_RANK_LEVELS = 24

SCALER = rules.one_of("auto", "power", "zscore", "robust", "rank") | rules.TRANSFORMER | rules.NONE
# So that a mistyped number cannot move a prediction without end.
_POWER_LIMIT = 6.0
_RISING_SCALERS = {
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
    PowerZScore,
}


class SklearnTransformer(Protocol):
    """A scaler of the user's."""

    def fit(self, X: Any, /) -> object: ...

    def transform(self, X: Any, /) -> np.ndarray: ...


class Scaler:
    """Scales a block of numbers in two steps: ``scale(ops, prepare(numbers))``."""

    # Whether the result is small enough that no network overflows on it.
    is_bounded = True
    # The reason why it cannot be exported to ONNX, if there is one.
    export_obstacle: str | None = None
    # If its last step is the soft clip x / sqrt(1 + b * x**2), that b.
    soft_clip = 0.0
    # Whether each result is sure to rise with its own number, and to ignore the others.
    keeps_order = True

    @property
    def name(self) -> str | None:
        """Its name as a value of the ``scaler`` parameter, if it has one."""
        return None

    def prepare(self, numbers: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """The part of the scaling that runs only in NumPy. It may refuse a column by name."""
        return numbers

    def scale(self, ops: Ops[Array], numbers: Array) -> Array:
        """The part of the scaling that every back end runs, on (n_rows, n_columns)."""
        return numbers

    def extended(self, sample: np.ndarray, has_moved: np.ndarray) -> Self:
        """The scaler for a refit, with at least the marked columns fitted anew on
        ``sample``."""
        return self

    @property
    def estimator(self) -> BaseEstimator | None:
        """The fitted scikit-learn transformer that does the scaling, if there is one."""
        return None


@stored_as("unscaled")
class Unscaled(Scaler):
    is_bounded = False

    def prepare(self, numbers: np.ndarray, names: Sequence[str]) -> np.ndarray:
        if (too_large := np.abs(numbers) > _RAW_MAX).any():
            raise ValueError(
                f"Column {names[np.argwhere(too_large)[0, 1]]!r} holds {numbers[too_large][0]:g}, "
                "which float32 cannot hold. Use a scaler, such as scaler='robust'."
            )
        return numbers


@stored_as("standard")
class Standard(Scaler):
    """``scaler="robust"``, ``"power"`` or ``"zscore"``: a fitted ``PowerZScore``."""

    zscore: PowerZScore
    # If there is one, the scores are cut off at plus and minus this.
    limit: float | None = None

    @property
    def name(self) -> str:
        is_power = fitted_state(self.zscore).scaler.is_power
        return "robust" if self.soft_clip else "power" if is_power else "zscore"

    def scale(self, ops: Ops[Array], numbers: Array) -> Array:
        scores = fitted_state(self.zscore).scaler.network_scores(ops, numbers)
        return scores if self.limit is None else ops.clip(scores, -self.limit, self.limit)

    @property
    def soft_clip(self) -> float:  # type: ignore[override]
        return fitted_state(self.zscore).scaler.soft_clip

    def extended(self, sample: np.ndarray, has_moved: np.ndarray) -> Self:
        return replace(self, zscore=rescaled(self.zscore, sample, has_moved))

    @property
    def estimator(self) -> PowerZScore:
        return self.zscore


def _ranks(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of a column's values, and the z-scores of their ranks. Ties share their mean rank."""
    sample = blurred(draw_sample(column, SUBSAMPLE, seed=0))
    values, weights = sample["values"], sample["weights"]
    if len(values) < 2:
        return np.r_[values, 0][:1], np.zeros(1)
    shares = weights / weights.sum()
    ranks = shares.cumsum() - shares / 2
    # The values on both sides of each level, so that the jump beside a frequent value stays sharp.
    above = ranks.searchsorted(np.linspace(0, 1, _N_RANK_LEVELS + 1))
    kept = np.unique(np.r_[above - 1, above].clip(0, len(values) - 1))
    return values[kept], (ranks[kept] - 0.5) / np.sqrt(shares @ (ranks - 0.5) ** 2)


def _knots(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ``_ranks``, and one more point on each side, so that a later fit can still tell apart
    the numbers that lie a little beyond this range."""
    values, scores = _ranks(column)
    with np.errstate(over="ignore"):
        width = np.ptp(values) or max(abs(values[0]), 1)
        values = np.nan_to_num(np.r_[values[0] - width, values, values[-1] + width])
    values, kept = np.unique(values, return_index=True)
    return values, np.r_[scores[0] - 1, scores, scores[-1] + 1][kept]


@stored_as("ranks")
class Ranks(Scaler):
    """``scaler="rank"``: a rising, piecewise linear function of each column."""

    # For each column, rising values and their scores.
    values: list[np.ndarray]
    scores: list[np.ndarray]

    @classmethod
    def fit(cls, sample: np.ndarray) -> Self:
        values, scores = zip(*map(_knots, sample.T), strict=True)
        return cls(list(values), list(scores))

    name = "rank"

    @cached_property
    def _bins(self) -> Bins:
        return Bins(self.values, np.zeros(len(self.values)))

    @cached_property
    def _lines(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the bins of all columns in a row, the score at each one's start and its rise; and
        where each column's first bin is."""
        counts = self._bins.counts
        starts, rises = [own[:-1] for own in self.scores], list(map(np.diff, self.scores))
        return np.concatenate(starts), np.concatenate(rises), counts.cumsum() - counts

    def scale(self, ops: Ops[Array], numbers: Array) -> Array:
        starts, rises, first_bins = map(ops.constant, self._lines)
        bins, fractions = self._bins.locate(ops, numbers, extrapolate=False)
        places = ops.reshape(bins + first_bins, -1)
        scores = ops.take(starts, places) + ops.take(rises, places) * ops.reshape(fractions, -1)
        scores = ops.reshape(scores, -1, len(self.values))
        return ops.xp.where(ops.xp.isnan(numbers), numbers, scores)

    def extended(self, sample: np.ndarray, has_moved: np.ndarray) -> Self:
        values, scores = list(self.values), list(self.scores)
        for i in np.flatnonzero(has_moved):
            values[i], scores[i] = _knots(sample[:, i])
        return type(self)(values, scores)


def _uses_names(transformer: Any) -> bool:
    """Whether it was fitted on named columns, or has a ColumnTransformer that names some."""
    if isinstance(transformer, FrozenEstimator):
        return hasattr(transformer, "feature_names_in_")
    parts = transformer.get_params().values() if hasattr(transformer, "get_params") else ()
    entries = [
        entry for part in (transformer, *parts) for entry in getattr(part, "transformers", ())
    ]
    return any(
        callable(columns) or np.asarray(columns).dtype.kind in "UO"
        for *_, columns in entries
        if not isinstance(columns, slice)
    )


@stored_as("custom_scaler")
class CustomScaler(Scaler):
    transformer: SklearnTransformer
    # If it takes a frame, that frame's columns.
    names: list[str] | None = None
    # If it moves the columns, where each one's output is.
    order: np.ndarray | None = None

    export_obstacle = (
        "its scaler is a transformer of your own, whose arithmetic skembed cannot see. Fit with "
        "scaler='robust', 'zscore', 'power', 'rank' or None"
    )

    @property
    def keeps_order(self) -> bool:  # type: ignore[override]
        own = self.transformer
        return type(own.estimator if isinstance(own, FrozenEstimator) else own) in _RISING_SCALERS

    @classmethod
    def fit(cls, transformer: SklearnTransformer, sample: np.ndarray, names: list[str]) -> Self:
        # Imported here, since a server that only loads models does not need them.
        from sklearn.impute import SimpleImputer
        from sklearn.pipeline import make_pipeline

        own, is_named = clone(transformer, safe=False), _uses_names(transformer)
        if not (hasattr(own, "__sklearn_tags__") and get_tags(own).input_tags.allow_nan):
            imputer = SimpleImputer(strategy="median", keep_empty_features=True)
            own = make_pipeline(imputer.set_output(transform="pandas" if is_named else None), own)
        try:
            return cls(own, names if is_named else None)._fitted(sample)
        except (ValueError, KeyError, IndexError) as error:
            raise ValueError(
                f"scaler is given the numerical columns {names!r:.400} alone, and failed: {error}"
            ) from error

    def _fitted(self, sample: np.ndarray) -> Self:
        if not isinstance(self.transformer, FrozenEstimator):
            self.transformer.fit(self._argument(sample))
        # Move one column at a time, to see which output follows it.
        low, high = np.nan_to_num([np.fmin.reduce(sample), np.fmax.reduce(sample)])
        probes = np.where(np.eye(len(low) + 1, len(low), dtype=bool), high, low)
        *moved, still = self._transform(np.asarray(probes))
        columns, outputs = np.nonzero(~np.isclose(moved, still, 1e-9, 0, equal_nan=True))
        is_by_column = len(set(columns)) == len(set(outputs)) == len(columns)
        if not is_by_column or (columns == outputs).all():
            return self
        order = np.full(len(low), -1)
        order[columns] = outputs
        order[order < 0] = np.setdiff1d(np.arange(len(low)), outputs)
        return replace(self, order=order)

    def extended(self, sample: np.ndarray, has_moved: np.ndarray) -> Self:
        return type(self)(clone(self.transformer, safe=False), self.names)._fitted(sample)

    @property
    def estimator(self) -> BaseEstimator:
        return self.transformer

    def _argument(self, numbers: np.ndarray) -> np.ndarray | pd.DataFrame:
        # A copy, since the scaler may work in place and the block may be the caller's.
        block = np.array(numbers)
        return block if self.names is None else pd.DataFrame(block, columns=self.names)

    def _transform(self, numbers: np.ndarray) -> np.ndarray:
        scaled = self.transformer.transform(self._argument(numbers))
        if np.shape(scaled) != numbers.shape:
            raise ValueError(
                f"scaler must give one output for each column, but it turned shape "
                f"{numbers.shape} into {np.shape(scaled)}."
            )
        scaled = np.asarray(scaled, dtype=np.float64)
        return scaled if self.order is None else scaled[:, self.order]

    def prepare(self, numbers: np.ndarray, names: Sequence[str]) -> np.ndarray:
        scaled, missing = self._transform(numbers), np.isnan(numbers)
        if (broken := ~np.isfinite(scaled) & ~missing).any():
            raise ValueError(
                f"scaler turned {numbers[broken][0]:g} in column "
                f"{names[np.argwhere(broken)[0, 1]]!r} into {scaled[broken][0]}. Use a scaler that "
                "is defined for all of the column."
            )
        return np.where(missing, np.nan, scaled).clip(-LIMIT, LIMIT)


def fit_scaler(
    scaler: str | SklearnTransformer | None, data: Dataset, schema: Schema, positions: Sequence[int]
) -> Scaler:
    """Fit what the ``scaler`` parameter names, on the columns at ``positions``."""
    if scaler is None:
        return Unscaled()
    if not isinstance(scaler, str):
        names = [schema.names[j] for j in positions]
        return CustomScaler.fit(scaler, sampled_numbers(data.sampled(), schema, positions), names)
    if scaler == "rank":
        return Ranks.fit(sampled_numbers(data.sampled(), schema, positions))
    zscore = PowerZScore(apply_power_transform=scaler == "power", robust=scaler == "robust")
    fit_on_columns(zscore, data.sampled(), schema, positions)
    return Standard(zscore, _POWER_LIMIT if scaler == "power" else None)
