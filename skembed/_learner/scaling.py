"""The ``scaler`` parameter: numerical columns as float32 of a size that a network can take."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

from .. import _params as rules
from .._parallel import map_blocks
from .._source import Source
from .._table import Table
from ..preprocessing import PowerZScore
from ..preprocessing._robust import fit_robust, scale_robustly

SCALER = (
    rules.one_of("auto", "power", "zscore", "robust")
    | rules.Rule("a transformer", lambda v: hasattr(v, "fit") and hasattr(v, "transform"))
    | rules.NONE
)
# Scaled outliers stop here, so that their squares stay finite in float32.
_LIMIT = 1e15
_RAW_LIMIT = float(np.finfo(np.float32).max)


def fit_scaler(
    scaler: Any, header: Table, source: Source, sample: Callable[[], np.ndarray], seed: int
) -> tuple[str, Any]:
    """The kind of scaler and its fitted state. A user's own is fitted on ``sample()``."""
    if scaler is None:
        return "raw", None
    if scaler == "robust":
        return "robust", fit_robust(source, seed)
    if isinstance(scaler, str):
        zscore = PowerZScore(apply_power_transform=scaler == "power")
        return "zscore", zscore._fit_source(header, source)
    own = clone(scaler, safe=False)
    if not (hasattr(own, "__sklearn_tags__") and get_tags(own).input_tags.allow_nan):
        own = make_pipeline(SimpleImputer(strategy="median", keep_empty_features=True), own)
    own.fit(np.array(sample()))
    return "own", own


def scale(scaler: tuple[str, Any], numbers: np.ndarray, names: list[str]) -> np.ndarray:
    """Scale a float64 block. Gaps stay NaN."""
    kind, state = scaler
    if kind == "own":
        numbers = _apply_own(state, numbers, names)
    elif kind == "raw" and (too_large := np.abs(numbers) > _RAW_LIMIT).any():
        raise ValueError(
            f"Column {names[np.argwhere(too_large)[0, 1]]!r} holds {numbers[too_large][0]:g}, "
            "which float32 cannot hold. Use a scaler, such as scaler='robust'."
        )
    scaled = np.empty(numbers.shape, dtype=np.float32)

    def scale_block(rows: slice) -> None:
        block = numbers[rows]
        if kind == "robust":
            scaled[rows] = scale_robustly(block, state)
        elif kind == "raw":
            scaled[rows] = block
        else:
            scaled[rows] = (state._scale(block) if kind == "zscore" else block).clip(
                -_LIMIT, _LIMIT
            )

    map_blocks(scale_block, *numbers.shape)
    return scaled


def _apply_own(scaler: Any, numbers: np.ndarray, names: list[str]) -> np.ndarray:
    # A copy, since the scaler may work in place and the block may be the caller's.
    scaled = scaler.transform(np.array(numbers))
    if np.shape(scaled) != numbers.shape:
        raise ValueError(
            f"scaler must give one output for each column, but it turned shape {numbers.shape} "
            f"into {np.shape(scaled)}."
        )
    scaled, missing = np.asarray(scaled, dtype=np.float64), np.isnan(numbers)
    broken = ~np.isfinite(scaled) & ~missing
    if broken.any():
        raise ValueError(
            f"scaler turned {numbers[broken][0]:g} in column {names[np.argwhere(broken)[0, 1]]!r} "
            f"into {scaled[broken][0]}. Use a scaler that is defined for all of the column."
        )
    return np.where(missing, np.nan, scaled)
