"""The network of ``TabEmbedPipeline``, used as a regressor or a classifier."""

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, column_or_1d

from ._learner.estimator import Learner
from ._model.fitted import FittedModel
from ._model.tasks import LogLoss
from ._persistence.state import public
from ._stats.target import CLASSIFICATION, REGRESSION
from ._utils.ops import NUMPY
from ._utils.types import TableLike, TargetLike


class _Predictor(Learner):
    def _check_target(self, y: TargetLike | None) -> TargetLike | None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. To "
                "learn without one, use TabEmbedPipeline."
            )
        return y

    def _decide(self, X: TableLike) -> np.ndarray:
        model, table = self._read(X)
        return model.supervised.decide(NUMPY, model.infer(table, "predictions"))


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

    def predict(self, X: TableLike) -> np.ndarray:
        """Predictions of shape (n_rows,), or (n_rows, n_targets) for several targets."""
        return self._decide(X)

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

    classes_: np.ndarray

    def _requested_task(self) -> str:
        return CLASSIFICATION

    def _check_target(self, y: TargetLike | None) -> TargetLike | None:
        y = super()._check_target(y)
        return column_or_1d(y, warn=True) if np.asarray(y).ndim == 2 else y

    def _fitted_attributes(self, fitted: FittedModel) -> dict[str, object]:
        assert isinstance(fitted.task, LogLoss)
        return super()._fitted_attributes(fitted) | {"classes_": fitted.task.coding.classes}

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Probabilities of shape (n_rows, n_classes), in the order of ``classes_``."""
        model, table = self._read(X)
        return model.infer(table, "predictions")

    def predict(self, X: TableLike) -> np.ndarray:
        """The most probable class of each row."""
        return self._decide(X)
