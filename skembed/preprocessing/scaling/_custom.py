"""The ``scaler`` parameter, which may be a transformer of the user's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from ..._data.dataset import Dataset, sampled_numbers
from ..._table import Schema
from ..._utils import rules
from ..._utils.ops import Array, Ops
from ..._utils.records import stored_as
from .._base import fit_on_columns
from ._ranks import Ranks
from ._scalers import Scaler, Standard, Transformer, Unscaled
from ._scores import LIMIT
from ._zscore import PowerZScore

SCALER = (
    rules.one_of("auto", "power", "zscore", "robust", "rank")
    | rules.Rule("a transformer", lambda v: hasattr(v, "fit") and hasattr(v, "transform"))
    | rules.NONE
)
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
@dataclass(frozen=True)
class CustomScaler(Scaler):
    transformer: Transformer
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
    def fit(cls, transformer: Transformer, sample: np.ndarray, names: list[str]) -> Self:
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

    def scale(self, ops: Ops[Array], numbers: Array) -> Array:
        return numbers


def fit_scaler(
    scaler: str | Transformer | None,
    data: Dataset,
    schema: Schema,
    positions: Sequence[int],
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
