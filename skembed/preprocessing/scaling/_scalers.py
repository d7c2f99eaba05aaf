"""The ways to bring numbers to a size that a network can take. Gaps stay NaN."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from sklearn.base import BaseEstimator

from ..._estimator import fitted_state
from ..._utils.ops import Array, Ops
from ..._utils.records import stored_as
from ._zscore import PowerZScore, rescaled

_RAW_MAX = float(np.finfo(np.float32).max)


class Transformer(Protocol):
    """A scaler of the user's."""

    def fit(self, X: Any, /) -> object: ...

    def transform(self, X: Any, /) -> np.ndarray: ...


class Scaler(ABC):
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

    @abstractmethod
    def scale(self, ops: Ops[Array], numbers: Array) -> Array: ...

    def extended(self, sample: np.ndarray, has_moved: np.ndarray) -> Self:
        """The scaler for a further fit, with at least the marked columns fitted anew on
        ``sample``."""
        return self

    @property
    def estimator(self) -> BaseEstimator | None:
        """The fitted scikit-learn transformer that does the scaling, if there is one."""
        return None


@stored_as("unscaled")
@dataclass(frozen=True)
class Unscaled(Scaler):
    is_bounded = False

    def prepare(self, numbers: np.ndarray, names: Sequence[str]) -> np.ndarray:
        if (too_large := np.abs(numbers) > _RAW_MAX).any():
            raise ValueError(
                f"Column {names[np.argwhere(too_large)[0, 1]]!r} holds {numbers[too_large][0]:g}, "
                "which float32 cannot hold. Use a scaler, such as scaler='robust'."
            )
        return numbers

    def scale(self, ops: Ops[Array], numbers: Array) -> Array:
        return numbers


@stored_as("standard")
@dataclass(frozen=True)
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
