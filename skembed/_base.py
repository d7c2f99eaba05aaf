"""What every estimator shares: checked parameters, fixed columns and an all-or-nothing fit."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ._messages import warn
from ._params import Rule, check_params
from ._source import Dataset
from ._state import Stored
from ._table import Table, read_table

Value = TypeVar("Value")


class TableEstimator(Stored):
    """Base of the estimators. Fitted state is replaced, never changed in place."""

    _rules: ClassVar[dict[str, Rule]]
    missing_values: Any
    _cache: dict[str, Any]
    _names: list[str]
    # The columns that were all missing at fit.
    _blanked: list[int]

    @contextmanager
    def _fitting(self, *, afresh: bool = True) -> Iterator[None]:
        """Check the parameters, and put the earlier state back if the fit does not finish."""
        check_params(self, self._rules)
        before = dict(vars(self))
        try:
            if afresh:
                for name in before:
                    if name.endswith("_") and not name.startswith("_"):
                        delattr(self, name)
            self._cache = {}
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _uses_target(self) -> bool:
        return False

    def _fit_data(self, data: Dataset) -> Self:
        raise NotImplementedError

    def _cached(self, key: str, build: Callable[[], Value]) -> Value:
        """Something derived from the fitted state, built on first use."""
        try:
            value: Value = self._cache[key]
        except KeyError:
            value = self._cache.setdefault(key, build())
        return value

    def _fix_columns(self, table: Table) -> None:
        self._names, self._blanked = table.names, []
        self._markers = copy.deepcopy(self.missing_values)
        self._labels = table.labels and [str(label) for label in table.labels]
        self.n_features_in_ = table.n_columns
        if table.labels is not None:
            is_text = {isinstance(label, str) for label in table.labels}
            if len(is_text) > 1:
                raise TypeError(
                    f"The column names {table.labels!r:.200} mix text with other types. Use "
                    "X.columns = X.columns.astype(str)."
                )
            if all(is_text):
                self.feature_names_in_ = np.array(table.names, dtype=object)

    def _check_columns(self, table: Table) -> None:
        owner = type(self).__name__
        if table.labels is not None and self._labels is not None:
            labels = [str(label) for label in table.labels]
            if labels != self._labels:
                raise ValueError(_describe_mismatch(self._labels, labels))
        elif hasattr(self, "feature_names_in_"):
            warn(f"X does not have valid feature names, but {owner} was fitted with feature names")
        elif table.labels is not None and isinstance(table.labels[0], str):
            warn(f"X has feature names, but {owner} was fitted without feature names")
        if table.n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {table.n_columns} features, but {owner} is expecting "
                f"{self.n_features_in_} features as input: {self._names!r:.400}."
            )

    def _check_fitted(self) -> None:
        if "n_features_in_" not in vars(self):
            check_is_fitted(self)

    def _read(self, X: Any) -> Table:
        """``X`` as a table with the fitted columns."""
        self._check_fitted()
        table = read_table(X, roles_known=True)
        self._check_columns(table)
        return self._view(table)

    def _view(self, table: Table) -> Table:
        """``table`` with the fitted names, markers and blanked columns."""
        return table.viewed_as(self._names, self._markers, self._blanked)

    def _input_names(self, input_features: Any) -> list[str]:
        """The argument of ``get_feature_names_out``, checked as scikit-learn does."""
        self._check_fitted()
        if input_features is None:
            return self._names
        names = [str(name) for name in input_features]
        if hasattr(self, "feature_names_in_") and names != self._names:
            raise ValueError("input_features is not equal to feature_names_in_")
        if len(names) != self.n_features_in_:
            raise ValueError(
                "input_features should have length equal to number of features "
                f"({self.n_features_in_}), got {len(names)}"
            )
        return names

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _describe_mismatch(fitted: list[str], given: list[str]) -> str:
    # The first words of each part are scikit-learn's, which its checks and its users look for.
    message = "The feature names should match those that were passed during fit.\n"
    added, lost = sorted(set(given) - set(fitted)), sorted(set(fitted) - set(given))
    for title, names in (
        ("unseen at fit time", added),
        ("seen at fit time, yet now missing", lost),
    ):
        if names:
            message += f"Feature names {title}:\n" + "".join(f"- {n}\n" for n in names[:20])
    if not added and not lost:
        moved = [name for name, other in zip(fitted, given, strict=False) if name != other]
        message += (
            "Feature names must be in the same order as they were in fit.\n"
            f"Out of place: {moved!r:.400}. Use X[estimator.feature_names_in_]."
        )
    return message
