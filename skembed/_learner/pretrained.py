"""Checks on the ``pretrained`` parameter."""

import inspect
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from .._config_forms import resolve_backbone, resolve_embedding
from .._table import Table

# What the pretrained preprocessors and weights have fixed already.
_INHERITED = {
    "embedding_config": resolve_embedding,
    "backbone": resolve_backbone,
    **dict.fromkeys(
        [
            "scaler",
            "numerical",
            "categorical",
            "time",
            "missing_values",
            "min_frequency",
            "max_categories",
        ],
        lambda value: value,
    ),
}


def unwrap(pretrained: Any) -> Any:
    return pretrained.estimator if isinstance(pretrained, FrozenEstimator) else pretrained


def _comparable(value: Any) -> Any:
    if isinstance(value, BaseEstimator):
        return type(value), _comparable(value.get_params(deep=False))
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in value.items()}
    if not isinstance(value, str) and np.iterable(value):
        return [_comparable(item) for item in value]
    return value


def check_pretrained(estimator: Any, header: Table) -> Any:
    """The fitted estimator in ``estimator.pretrained``, if it suits the table and parameters."""
    source = unwrap(estimator.pretrained)
    if not hasattr(source, "n_features_in_"):
        raise ValueError(
            "pretrained is not fitted. Fit it first, and wrap it in sklearn.frozen.FrozenEstimator "
            "so that clone, GridSearchCV and cross-validation keep it fitted."
        )
    try:
        source._check_columns(header)
    except ValueError as error:
        raise ValueError(f"pretrained was fitted on other columns. {error}") from None
    defaults = inspect.signature(type(estimator)).parameters
    for name, resolve in _INHERITED.items():
        origin = source
        while (
            origin.pretrained is not None
            and _comparable(getattr(origin, name)) == defaults[name].default
        ):
            origin = unwrap(origin.pretrained)
        own, theirs = getattr(estimator, name), getattr(origin, name)
        is_default = _comparable(own) == defaults[name].default
        if not is_default and _comparable(resolve(own)) != _comparable(resolve(theirs)):
            raise ValueError(
                f"{name}={own!r} conflicts with pretrained, which was fitted with {theirs!r}. "
                f"Leave {name} at its default to inherit it."
            )
    return source
