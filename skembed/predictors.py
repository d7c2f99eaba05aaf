"""The network of ``TabEmbedPipeline``, used as a regressor or a classifier."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, column_or_1d

from ._learner.estimator import Learner
from ._state import public
from .preprocessing._moments import unstandardise
from .preprocessing._target import CLASSIFICATION, REGRESSION


class _Predictor(Learner):
    def _check_target(self, y: Any) -> Any:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. To "
                "learn without one, use TabEmbedPipeline."
            )
        return y

    def _predict(self, X: Any, kind: str) -> np.ndarray:
        self._check_fitted()
        return self._infer(X, kind, (self._architecture["n_outputs"],), np.float64)


@public
class TabEmbedRegressor(RegressorMixin, _Predictor):
    """Predict one or several numbers from a raw table.

    The parameters are those of ``TabEmbedPipeline``, less ``output`` and ``task``.

    Attributes
    ----------
    history_ : list of dict
        The ``epoch``, ``train_loss`` and ``validation_loss`` of each epoch.

    Examples
    --------
    >>> import numpy as np
    >>> from skembed import TabEmbedRegressor
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> model = TabEmbedRegressor(max_epochs=30, random_state=0).fit(X, X[:, 0] ** 2)
    >>> model.score(X, X[:, 0] ** 2) > 0.95
    True
    """

    def _requested_task(self) -> str:
        return REGRESSION

    def predict(self, X: Any) -> np.ndarray:
        """Predictions of shape (n_rows,), or (n_rows, n_targets) for several targets."""
        scores = self._predict(X, "values")
        assert self._coding is not None
        values = unstandardise(scores, self._coding["mean"], self._coding["scale"])
        return values[:, 0] if values.shape[1] == 1 else values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@public
class TabEmbedClassifier(ClassifierMixin, _Predictor):
    """Predict a class from a raw table.

    The parameters are those of ``TabEmbedPipeline``, less ``output`` and ``task``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    history_ : list of dict
        The ``epoch``, ``train_loss`` and ``validation_loss`` of each epoch.

    Examples
    --------
    >>> from skembed import TabEmbedClassifier
    >>> X, y = [["red", 1.0], ["blue", None]] * 50, ["warm", "cold"] * 50
    >>> model = TabEmbedClassifier(max_epochs=10, random_state=0).fit(X, y)
    >>> model.predict([["blue", None]]).tolist()
    ['cold']
    """

    def _requested_task(self) -> str:
        return CLASSIFICATION

    def _check_target(self, y: Any) -> Any:
        y = super()._check_target(y)
        return column_or_1d(y, warn=True) if np.asarray(y).ndim == 2 else y

    @property
    def classes_(self) -> np.ndarray:
        self._check_fitted()
        assert self._coding is not None and self._coding["classes"] is not None
        return self._coding["classes"]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities of shape (n_rows, n_classes), in the order of ``classes_``."""
        return self._predict(X, "probabilities")

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        most_probable = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[most_probable])
