"""What a fit takes from ``pretrained``, and what a pickle keeps of it."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from .._estimator import fitted_state
from .._model.fitted import FittedModel
from .._persistence.state import parameter_defaults
from .._stats.census import CENSUS_RULES
from .._table import Table
from ..config._forms import resolve_backbone, resolve_embedding

# What the pretrained preprocessors and weights have fixed already.
_INHERITED = ["embedding_config", "backbone", "scaler", "text", *CENSUS_RULES]
_RESOLVERS: dict[str, Callable[..., object]] = {
    "embedding_config": resolve_embedding,
    "backbone": resolve_backbone,
}


def unwrap(pretrained: BaseEstimator) -> BaseEstimator:
    return pretrained.estimator if isinstance(pretrained, FrozenEstimator) else pretrained


def _comparable(value: object) -> object:
    if isinstance(value, BaseEstimator):
        return type(value), _comparable(value.get_params(deep=False))
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str) and np.iterable(value):
        return [_comparable(item) for item in value]
    return value


def _is_default(owner: BaseEstimator, name: str) -> bool:
    return bool(_comparable(getattr(owner, name)) == parameter_defaults(type(owner))[name])


def inherited(estimator: BaseEstimator, name: str) -> Any:
    """A parameter's value, from the nearest ancestor that set it."""
    while estimator.pretrained is not None and _is_default(estimator, name):
        estimator = unwrap(estimator.pretrained)
    return getattr(estimator, name)


def without_ancestors(pretrained: BaseEstimator) -> BaseEstimator:
    """A stand-in that has what it inherited as its own parameters, and no ``pretrained``."""
    source = unwrap(pretrained)
    if getattr(source, "pretrained", None) is None or not hasattr(source, "n_features_in_"):
        return pretrained
    alone = object.__new__(type(source))
    settings = {name: inherited(source, name) for name in _INHERITED}
    alone.__dict__ = vars(source) | settings | {"pretrained": None}
    return alone if source is pretrained else FrozenEstimator(alone)


def pretrained_model(estimator: BaseEstimator, header: Table) -> FittedModel:
    """The model in ``estimator.pretrained``, if it suits the table and parameters."""
    source = unwrap(estimator.pretrained)
    if not hasattr(source, "n_features_in_"):
        raise ValueError(
            "pretrained is not fitted. Fit it first, and wrap it in sklearn.frozen.FrozenEstimator "
            "so that clone, GridSearchCV and cross-validation keep it fitted."
        )
    model: FittedModel = fitted_state(source)
    try:
        model.schema.check(header, type(source).__name__)
    except ValueError as error:
        raise ValueError(f"pretrained was fitted on other columns. {error}") from None
    for name in _INHERITED:
        if _is_default(estimator, name):
            continue
        own, theirs = getattr(estimator, name), inherited(source, name)
        meant, fitted = map(_RESOLVERS.get(name, _comparable), (own, theirs))
        if _comparable(meant) != _comparable(fitted):
            raise ValueError(
                f"{name}={own!r} conflicts with pretrained, which was fitted with {theirs!r}. "
                f"Leave {name} at its default to inherit it."
            )
    return model
