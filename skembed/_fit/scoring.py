"""The ``scoring`` parameter: a scikit-learn scorer that early stopping watches, and that gives
``cv_score_``."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from .._data.chunks import Chunk
from .._data.dataset import Folds
from .._data.target import target_of
from .._model.model import FittedModel, OutOfFold, Output
from .._table import Table, Target
from .._tasks.base import Task
from .._tasks.classification import LogLoss
from .._tasks.regression import SquaredError
from .._utils import rules
from .._utils.messages import quietly, warn
from .._utils.ops import NUMPY

# These scorers match the columns of predict_proba to the classes that they find in y.
_NEEDS_EVERY_CLASS = re.compile(r"(neg|d2)_(log_loss|brier)\w*|top_k_accuracy")


def _is_scorer_name(value: object) -> bool:
    from sklearn.metrics import get_scorer_names

    return isinstance(value, str) and value in get_scorer_names()


Scoring = str | Callable[..., float] | None
SCORING = (
    rules.one_of("loss")
    | rules.NONE
    | rules.Rule("a callable scorer(estimator, X, y)", callable)
    | rules.Rule("one of sklearn.metrics.get_scorer_names()", _is_scorer_name)
)


@dataclass(frozen=True)
class ValidationScorer:
    scorer: Callable[..., float]
    # Wraps a model as a fitted estimator, which is what a scorer takes.
    estimator_of: Callable[[FittedModel], BaseEstimator]
    # The scorer's name, if it has one.
    name: str

    def __call__(self, held: list[Chunk], task: Task) -> Callable[[FittedModel], float]:
        """The function that scores a model on these rows."""
        parts = [chunk.table.as_container() for chunk in held]
        X = pd.concat(parts, ignore_index=True) if parts[1:] else parts[0]
        y = np.concatenate([_values(target_of(chunk), task) for chunk in held])
        # Without the class weights, which would change what the score means.
        weights = [chunk.sample_weight for chunk in held if chunk.sample_weight is not None]
        given = {"sample_weight": np.concatenate(weights)} if weights else {}

        absent = np.setdiff1d(task.coding.classes, y) if isinstance(task, LogLoss) else y[:0]
        if len(absent) and _NEEDS_EVERY_CLASS.fullmatch(self.name):
            # Each class that these rows lack gets a row of no weight.
            X = X.take(np.r_[: len(y), [0] * len(absent)], axis=0)
            given["sample_weight"] = np.r_[
                given.get("sample_weight", np.ones(len(y))), [0] * len(absent)
            ]
            y = np.concatenate([y.ravel(), absent])

        def score(model: FittedModel) -> float:
            if len(absent) and self.name.startswith("roc_auc_ov"):
                return math.nan
            try:
                with quietly():
                    return float(self.scorer(self.estimator_of(model), X, y, **given))
            except TypeError as error:
                if not (given and "sample_weight" in str(error)):
                    raise
            # As scikit-learn's searches do.
            warn(
                f"The scoring {self.name} does not support sample_weight, so the validation rows "
                "are scored without weights.",
                UserWarning,
            )
            given.clear()
            return score(model)

        return score


@dataclass(frozen=True)
class _Predicted(FittedModel):
    """Stands in for a model before a scorer, and gives predictions that are made already."""

    predictions: np.ndarray = field(kw_only=True)

    def infer(self, table: Table, output: Output) -> np.ndarray:
        # ``ValidationScorer`` adds a row of no weight for each class that the rows lack.
        if not 0 <= table.n_rows - len(self.predictions) < self.predictions.shape[1]:
            raise ValueError("Its scoring asks for predictions of other rows than X.")
        return np.resize(self.predictions, (table.n_rows, self.predictions.shape[1]))

    def decide(self, table: Table) -> np.ndarray:
        return self.supervised.decide(NUMPY, self.infer(table, "predictions"))


def cross_validated_score(models: OutOfFold, folds: Folds, scorer: ValidationScorer) -> float:
    """The score of all held-out rows together, each predicted by its fold's entry of ``models``."""
    held = folds.held_out()
    model = _Predicted(models.mean.folds, None, [], predictions=held.stacked(models.predict))
    return scorer(held.chunks, model.spec.task)(model)


def _values(target: Target, task: Task) -> np.ndarray:
    if not isinstance(task, SquaredError):
        return target.values
    return task.as_at_fit(target).numbers().reshape(target.values.shape)
