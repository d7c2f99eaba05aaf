"""The parameters that an estimator inherits from ``pretrained``, and what a pickle keeps of it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from .._estimator import fitted_state
from .._fit.parameters import unwrap
from .._model.model import FittedModel
from .._persistence.state import parameter_defaults
from .._table import Table
from ..config._base import comparable
from ..config._resolve import resolve_backbone, resolve_embedding
from ..preprocessing.vocabulary._counts import VOCABULARY_RULES

# What the pretrained preprocessors and weights have fixed already.
_INHERITED = ["embedding_config", "backbone", "scaler", "text", "text_encoder", "series"]
_INHERITED += ["feature_selection", "places", *VOCABULARY_RULES]


def _is_default(owner: BaseEstimator, name: str) -> bool:
    return bool(comparable(getattr(owner, name)) == parameter_defaults(type(owner))[name])


def inherited(estimator: BaseEstimator, name: str) -> Any:
    """A parameter's value, from the nearest ancestor that set it."""
    while estimator.pretrained is not None and _is_default(estimator, name):
        estimator = unwrap(estimator.pretrained)
    return getattr(estimator, name)


def inherits_target(estimator: BaseEstimator) -> bool:
    """Whether any ancestor of the estimator has learned a target."""
    # Only a fitted pipeline or predictor has a history. The fit refuses any other source.
    if not hasattr(source := unwrap(estimator.pretrained), "history_"):
        return False
    model: FittedModel = fitted_state(source)
    # A model that was stored before format 5 does not record it, but holds its own source.
    return model.has_learned_target or model.inherits_target or inherits_target(source)


def with_inherited(estimator: BaseEstimator) -> BaseEstimator:
    """A shallow copy of the estimator, in which what it inherits has become its own parameters."""
    own = object.__new__(type(estimator))
    own.__dict__ = vars(estimator) | {name: inherited(estimator, name) for name in _INHERITED}
    return own


def without_ancestors(pretrained: BaseEstimator) -> BaseEstimator:
    """A copy of ``pretrained`` to store, without its own source. What it inherited from that source
    becomes its own parameters."""
    source = unwrap(pretrained)
    if getattr(source, "pretrained", None) is None or not hasattr(source, "n_features_in_"):
        return pretrained
    alone = with_inherited(source)
    alone.pretrained = None
    return alone if source is pretrained else FrozenEstimator(alone)


def _agrees(name: str, own: Any, theirs: Any) -> bool:
    """Whether a parameter that the user has set describes the prefitted model too."""
    if name == "embedding_config":
        return resolve_embedding(own) == resolve_embedding(theirs)
    if name == "backbone":
        # A size that is left at its default is inherited, like a parameter of the estimator.
        own, theirs = resolve_backbone(own), resolve_backbone(theirs)
        sizes = (size for size in own.get_params() if not _is_default(own, size))
        is_same_type = type(own) is type(theirs)
        return is_same_type and all(getattr(own, k) == getattr(theirs, k) for k in sizes)
    return bool(comparable(own) == comparable(theirs))


def source_order(estimator: BaseEstimator, labels: Iterable[object] | None) -> list[str] | None:
    """The column names of the estimator's source, if a table has those ``labels`` in another order.
    A list of constraints goes by position, so with one the order cannot be changed."""
    names = list(getattr(getattr(estimator, "pretrained", None), "feature_names_in_", ()))
    given = [] if labels is None else list(labels)
    constraints = getattr(estimator, "monotonic_cst", None)
    is_reordered = names != given and Counter(names) == Counter(given)
    return names if is_reordered and isinstance(constraints, Mapping | None) else None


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
        # The config in settings_ differs in leaving out the time settings of a table without times.
        trained = (model.settings or {}).get(name, theirs) if name == "embedding_config" else theirs
        if not (_agrees(name, own, theirs) or _agrees(name, own, trained)):
            raise ValueError(
                f"{name}={own!r} conflicts with pretrained, which was fitted with {theirs!r}. "
                f"Leave {name} at its default to inherit it."
            )
    return model
