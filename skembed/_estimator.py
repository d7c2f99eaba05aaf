"""What every estimator shares: checked parameters, and a fit that is swapped in whole."""

from collections.abc import Callable
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from ._data.dataset import Dataset
from ._persistence.state import Stored
from ._table import Schema, Table
from ._utils.messages import HELD_WARNINGS
from ._utils.records import from_record, to_record
from ._utils.rules import Rule, check_params


class HasSchema(Protocol):
    @property
    def schema(self) -> Schema: ...


Fitted = TypeVar("Fitted", bound=HasSchema)
Estimator = TypeVar("Estimator", bound="TableEstimator[Any]")


class TableEstimator(Stored, Generic[Fitted]):
    """Base of the estimators.

    A method takes the fitted value once, with ``fitted_state``, and works on that alone. So it sees
    the old fit or the new one, whatever another thread is doing.
    """

    _rules: ClassVar[dict[str, Rule]]
    # Whether it picks its columns by name. Otherwise they must be exactly those of the fit.
    _reads_by_name: ClassVar[bool] = False

    def _check_params(self) -> None:
        check_params(self, self._rules)

    def _output_dtype(self) -> DTypeLike:
        """The dtype of what ``transform`` returns."""
        return getattr(self, "dtype", np.float64)

    def _fitted_attributes(self, fitted: Fitted) -> dict[str, object]:
        """The public attributes that a fit sets."""
        attributes: dict[str, object] = {"n_features_in_": len(fitted.schema)}
        if fitted.schema.is_named:
            attributes["feature_names_in_"] = np.array(fitted.schema.names, dtype=object)
        return attributes

    def _without_fit(
        self, attributes: dict[str, object], fitted: Fitted | None
    ) -> dict[str, object]:
        owned = set() if fitted is None else {"_fitted", *self._fitted_attributes(fitted)}
        return {name: value for name, value in attributes.items() if name not in owned}

    def _adopt(self, fitted: Fitted) -> None:
        attributes = vars(self).copy()
        kept = self._without_fit(attributes, attributes.get("_fitted"))
        self.__dict__ = {**kept, **self._fitted_attributes(fitted), "_fitted": fitted}

    def _fit_dataset(self, read: Callable[[bool], Dataset]) -> object:
        """Fit on ``read(whether the target is needed)``. A fit that fails leaves the old one."""
        raise NotImplementedError

    def _read(self, X: object) -> tuple[Fitted, Table]:
        """The fitted value, and ``X`` as its schema reads it. A batch that looks broken gives a
        warning."""
        fitted = fitted_state(self)
        table = fitted.schema.read(X, type(self).__name__, by_name=self._reads_by_name)
        if HELD_WARNINGS.get() is None and (check := getattr(fitted, "batch_check", None)):
            check.warn(table)
        return fitted, table

    def _for_storage(self, fitted: Fitted) -> Fitted:
        return fitted

    def _split_state(self) -> tuple[dict[str, object], object]:
        attributes = vars(self).copy()
        fitted = attributes.get("_fitted")
        record = None if fitted is None else to_record(self._for_storage(fitted))
        return self._without_fit(attributes, fitted), record

    def _restore_fit(self, record: object) -> None:
        self._adopt(from_record(record))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def fitted_state(estimator: TableEstimator[Fitted]) -> Fitted:
    """All that an estimator has learned."""
    try:
        return vars(estimator)["_fitted"]
    except KeyError:
        raise NotFittedError(
            f"This {type(estimator).__name__} instance is not fitted yet. Call 'fit' with "
            "appropriate arguments before using this estimator."
        ) from None


def with_fit(estimator: Estimator, fitted: object) -> Estimator:
    """A shallow copy of an estimator, which has ``fitted`` in place of what it has learned."""
    other = object.__new__(type(estimator))
    other.__dict__ = vars(estimator).copy()
    other._adopt(fitted)
    return other
