"""The ``scoring`` parameter: a scikit-learn scorer that early stopping watches."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from .._data.chunks import Chunk
from .._data.target import target_of
from .._ensemble.model import FittedModel
from .._utils import rules
from .._utils.messages import quietly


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

    def __call__(self, held: list[Chunk]) -> Callable[[FittedModel], float]:
        """The function that scores a model on these rows."""
        parts = [chunk.table.as_container() for chunk in held]
        X = pd.concat(parts, ignore_index=True) if parts[1:] else parts[0]
        y = np.concatenate([target_of(chunk).values for chunk in held])
        weights = [chunk.weights for chunk in held if chunk.weights is not None]
        given = {"sample_weight": np.concatenate(weights)} if weights else {}

        def score(model: FittedModel) -> float:
            with quietly():
                return float(self.scorer(self.estimator_of(model), X, y, **given))

        return score
