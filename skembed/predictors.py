"""The network of ``TabEmbedPipeline``, used as a regressor or a classifier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, column_or_1d

from ._data.chunks import Chunk
from ._data.dataset import Dataset
from ._data.target import CLASS_WEIGHT, ClassCodes, class_weigher, count_targets
from ._estimator import fitted_state
from ._fit.parameters import MONOTONIC, MonotonicLike, read_directions
from ._fit.plan import Fit
from ._learner import Learner
from ._model.explaining import shapley_values
from ._model.model import FittedModel
from ._persistence.state import public, with_constructor
from ._stages.totals import with_right_total
from ._table import read_target
from ._tasks.base import Task
from ._tasks.classification import LogLoss, MultiLabel
from ._tasks.regression import LOSSES, POWER, Pinball, SquaredError, regression_task
from ._utils import rules
from ._utils.ops import NUMPY
from ._utils.rules import TableLike, TargetLike
from ._utils.tuned import TUNED

_QUANTILE = rules.number(0, 1)
_QUANTILES = rules.parses(
    "a list of different ones",
    lambda v: rules.is_list(v) and all(map(_QUANTILE.accepts, v)) and len(set(v)) == len(v) > 0,
)


@with_constructor
class _Predictor(Learner):
    monotonic_cst: MonotonicLike = None

    _predicts = True
    _rules: ClassVar[dict[str, rules.Rule]] = {**Learner._rules, "monotonic_cst": MONOTONIC}

    def _directions(self, data: Dataset) -> tuple[int, ...] | None:
        return read_directions(self.monotonic_cst, data.header)

    def _automatic_folds(self, task: Task, n_rows: int) -> int:
        return TUNED.n_folds if n_rows <= TUNED.max_folded_rows else 1

    def _check_target(self, y: TargetLike | None) -> TargetLike | None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. To "
                "learn without one, use TabEmbedPipeline."
            )
        is_column = (y.shape if hasattr(y, "shape") else np.asarray(y, object).shape)[1:] == (1,)
        if is_column and not self.__sklearn_tags__().target_tags.multi_output:
            return column_or_1d(y, warn=True)
        return y

    def _decide(self, X: TableLike) -> np.ndarray:
        model, table = self._read(X)
        return model.decide(table)

    def fit_predict(
        self, X: TableLike, y: TargetLike, method: str = "predict", **fit_params: Any
    ) -> np.ndarray:
        """Fit, and give each row the prediction of the fold that held it out.

        The result is like that of scikit-learn's ``cross_val_predict``, but takes only one fit.

        Parameters
        ----------
        X, y, **fit_params
            As for ``fit``.
        method : {"predict", "predict_proba"}, default="predict"
            The method whose result is wanted. Only a classifier has the second.

        Raises
        ------
        ValueError
            If the fit has no ``cv_score_``, as under ``n_folds=1``. The estimator stays fitted.
        """
        methods = (own for own in ("predict", "predict_proba") if hasattr(self, own))
        rules.one_of(*methods).check(method, "method", "fit_predict")
        fit = self._fit(X, y, **fit_params)
        found = self._of_training_rows(X, fit, fit.held_out(), "predictions")
        return fit.model.supervised.decide(NUMPY, found) if method == "predict" else found

    def explain(self, X: TableLike) -> np.ndarray:
        """Each input column's contribution to each row's prediction, and then the baseline.

        The contributions are Shapley values, in which a column that is left out takes its mean
        embedding over the training rows. They are exact for up to nine columns, and estimated from
        fixed orders of the columns beyond that.

        Returns
        -------
        ndarray of shape (n_rows, n_columns + 1) or (n_rows, n_columns + 1, n_outputs)
            A row sums to ``predict``, or for a classifier to ``predict_proba``. There is a last
            axis for several outputs or more than two classes; with two, it is the second class
            that is explained.
        """
        model, table = self._read(X)
        if model.folds[0].means is None:
            raise AttributeError(
                f"This {type(self).__name__} cannot explain, since it was stored by a release of "
                "skembed that did not record its columns' means. Fit it again."
            )
        values = shapley_values(model, table)
        is_binary = isinstance(model.supervised, LogLoss) and values.shape[2] == 2
        return values[..., -1] if is_binary or values.shape[2] == 1 else values


@public
class TabEmbedRegressor(RegressorMixin, _Predictor):
    """Predict one or several numbers from a raw table.

    Parameters
    ----------
    {embedding_config}
    loss : str, default="squared_error"
        Or ``"absolute_error"``, ``"poisson"``, ``"tweedie"``, ``"gamma"`` or ``"quantile"``.
        Poisson and Tweedie need y >= 0 and gamma y > 0, and all three predict positive numbers.
    {power}
    quantile : float or list of float, optional
        For ``loss="quantile"``. A list gives a column for each, and they never cross.
    {monotonic_cst}
    {training}

    Attributes
    ----------
    {trained}
    {columns_in}

    Examples
    --------
    >>> import numpy as np
    >>> from skembed import TabEmbedRegressor
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> model = TabEmbedRegressor(max_epochs=30, random_state=0).fit(X, X[:, 0] ** 2)
    >>> model.score(X, X[:, 0] ** 2) > 0.95
    True
    """

    loss: str = "squared_error"
    power: float = 1.5
    quantile: float | Sequence[float] | None = None

    _rules: ClassVar[dict[str, rules.Rule]] = {
        **_Predictor._rules,
        "loss": rules.one_of(*LOSSES),
        "power": POWER,
        "quantile": _QUANTILE | _QUANTILES | rules.NONE,
    }

    def _choose_task(self, data: Dataset) -> Task:
        if self.loss != "quantile":
            return regression_task(self.loss, self.power)
        if self.quantile is None:
            raise ValueError("loss='quantile' needs quantile=, such as 0.9 or [0.05, 0.95].")
        if np.size(self.quantile) > 1 and isinstance(self.scoring, str) and self.scoring != "loss":
            raise ValueError(
                f"scoring={self.scoring!r} takes one prediction a row, but "
                f"quantile={self.quantile} gives several. Use scoring='loss', None, or a callable."
            )
        return Pinball(quantile=np.asarray(self.quantile, np.float64).tolist())

    def _finish(self, fit: Fit) -> Fit:
        if (fit := super()._finish(fit)).rows is None:
            return fit
        model = with_right_total(fit.model, fit.plan.folds, fit.plan.schedule.deadline)
        scratch = fit.from_scratch and self._finish(fit.from_scratch)
        return replace(fit, model=model, from_scratch=scratch)

    def predict(self, X: TableLike) -> np.ndarray:
        """Predictions of shape (n_rows,), (n_rows, n_targets) or (n_rows, n_quantiles)."""
        return self._decide(X)

    def score(self, X: TableLike, y: TargetLike, sample_weight: ArrayLike | None = None) -> float:
        """R², or for a list of quantiles their mean D² pinball score."""
        from sklearn.metrics import d2_pinball_score

        task = fitted_state(self).spec.task
        assert isinstance(task, SquaredError)
        y = task.as_at_fit(read_target(y, len(np.asarray(y)))).numbers()
        quantiles = getattr(task, "quantile", None)
        if not isinstance(quantiles, list):
            return super().score(X, y, sample_weight)
        pairs = zip(self.predict(X).T, quantiles, strict=True)
        scores = [d2_pinball_score(y, p, sample_weight=sample_weight, alpha=q) for p, q in pairs]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("poisson", "tweedie", "gamma")
        # Every loss takes several targets, but to scikit-learn the tag promises negative ones too.
        tags.target_tags.multi_output = not tags.target_tags.positive_only
        return tags


@public
class TabEmbedClassifier(ClassifierMixin, _Predictor):
    """Predict a class from a raw table.

    For several labels a row, pass ``y`` as a matrix of 0 and 1 with a column for each label.

    Parameters
    ----------
    {embedding_config}
    class_weight : "balanced" or dict, optional
        Multiplies each row's ``sample_weight``: by its class's entry, or inversely to its count.
    {monotonic_cst}
    {training}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted classes. With several labels a row, the positions of ``y``'s columns.
    {trained}
    {columns_in}

    Examples
    --------
    >>> from skembed import TabEmbedClassifier
    >>> X, y = [["red", 1.0], ["blue", None]] * 50, ["warm", "cold"] * 50
    >>> model = TabEmbedClassifier(max_epochs=10, random_state=0).fit(X, y)
    >>> model.predict([["blue", None]]).tolist()
    ['cold']
    """

    class_weight: str | Mapping[Any, float] | None = None

    _rules: ClassVar[dict[str, rules.Rule]] = {**_Predictor._rules, "class_weight": CLASS_WEIGHT}

    def _choose_task(self, data: Dataset) -> Task:
        if (n_columns := count_targets(data.sampled())) > 1:
            return MultiLabel(n_columns)
        return LogLoss(ClassCodes.fit(data.distinct_targets()))

    def _weigher(self, task: Task, data: Dataset) -> Callable[[Chunk], np.ndarray] | None:
        if self.class_weight is None:
            return None
        if not isinstance(task, LogLoss):
            raise ValueError(
                "class_weight needs one class a row, but y has several labels. Leave it out, or "
                "pass sample_weight to fit."
            )
        return class_weigher(self.class_weight, task.coding, data)

    def _fitted_attributes(self, fitted: FittedModel) -> dict[str, object]:
        task = fitted.supervised
        classes = task.coding.classes if isinstance(task, LogLoss) else np.arange(task.n_outputs)
        return super()._fitted_attributes(fitted) | {"classes_": classes}

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Probabilities of shape (n_rows, n_classes), in the order of ``classes_``."""
        model, table = self._read(X)
        return model.infer(table, "predictions")

    def predict(self, X: TableLike) -> np.ndarray:
        """The most probable class of each row. With several labels a row, a matrix of 0 and 1."""
        return self._decide(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
