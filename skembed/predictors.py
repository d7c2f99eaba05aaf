"""The network of ``TabEmbedPipeline``, used as a regressor or a classifier."""

from numbers import Integral
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, column_or_1d

from ._data.chunks import Dataset
from ._data.holdout import Splitter
from ._data.memory import LoadedData
from ._learner.estimator import Learner
from ._model.fitted import FittedModel
from ._model.tasks import LogLoss
from ._persistence.state import public
from ._stats.scalers import Transformer
from ._stats.target import CLASSIFICATION, REGRESSION
from ._utils import rules
from ._utils.ops import NUMPY
from ._utils.types import ColumnList, MissingValues, RandomState, TableLike, TargetLike
from .config._forms import BackboneLike, EmbeddingLike


class _Predictor(Learner):
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **Learner._rules,
        "n_folds": rules.one_of("auto") | rules.integer(1),
        "n_jobs": rules.Rule(
            "an integer other than 0", lambda v: isinstance(v, Integral) and v != 0
        )
        | rules.NONE,
    }
    _predicts = True

    def __init__(
        self,
        embedding_config: EmbeddingLike = None,
        *,
        backbone: BackboneLike = "mlp",
        scaler: str | Transformer | None = "auto",
        numerical: ColumnList | None = None,
        categorical: ColumnList | None = None,
        time: ColumnList | None = None,
        missing_values: MissingValues | None = None,
        min_frequency: float = 2,
        max_categories: int | None = 10_000,
        max_epochs: int | str = "auto",
        patience: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float = 6e-3,
        weight_decay: float = 0.15,
        validation: str | Splitter | None = "auto",
        validation_fraction: float = 0.1,
        token_dropout: float = 0.01,
        pretrained: BaseEstimator | None = None,
        device: str = "auto",
        random_state: RandomState | None = None,
        verbose: bool = False,
        n_folds: int | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            embedding_config,
            backbone=backbone,
            scaler=scaler,
            numerical=numerical,
            categorical=categorical,
            time=time,
            missing_values=missing_values,
            min_frequency=min_frequency,
            max_categories=max_categories,
            max_epochs=max_epochs,
            patience=patience,
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            validation=validation,
            validation_fraction=validation_fraction,
            token_dropout=token_dropout,
            pretrained=pretrained,
            device=device,
            random_state=random_state,
            verbose=verbose,
        )
        self.n_folds = n_folds
        self.n_jobs = n_jobs

    def _count_folds(self, data: Dataset, given: Dataset | None) -> int | str:
        obstacles = {
            "X_val": given is not None,
            "pretrained": self.pretrained is not None,
            "skembed.dask.fit": not isinstance(data, LoadedData),
            f"validation={self.validation!r}": self.validation != "auto",
            f"validation_fraction={self.validation_fraction}": self.validation_fraction != 0.1,
        }
        obstacle = next((name for name, applies in obstacles.items() if applies), None)
        if obstacle is None:
            return self.n_folds
        if self.n_folds not in ("auto", 1):
            raise ValueError(
                f"n_folds={self.n_folds} conflicts with {obstacle}, under which one network is "
                "trained. Leave one of them out."
            )
        return 1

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
