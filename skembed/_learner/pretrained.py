"""A fit that starts from ``pretrained``, and what a pickle keeps of that source."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from .._data.dataset import Dataset
from .._ensemble.model import FittedModel
from .._estimator import fitted_state
from .._network.groups.base import FitContext
from .._network.tasks.base import Task
from .._network.tasks.classification import LogLoss
from .._persistence.state import parameter_defaults
from .._table import Schema, Table
from .._utils.messages import warn
from .._utils.tuned import TUNED
from ..config._resolve import resolve_backbone, resolve_embedding
from ..preprocessing.vocabulary._counts import VOCABULARY_RULES
from ..preprocessing.vocabulary._vocabulary import extended_vocabulary
from .fit import Fit, train
from .plan import FitCall, plan_fit
from .target import series_keys, with_target

# What the pretrained preprocessors and weights have fixed already.
_INHERITED = ["embedding_config", "backbone", "scaler", "text", "series", *VOCABULARY_RULES]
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
    """A copy of ``pretrained`` to store, without its own source. What it inherited from that source
    becomes its own parameters."""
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


def _warn_of_lost_classes(earlier: Task, task: Task) -> None:
    if not (isinstance(earlier, LogLoss) and isinstance(task, LogLoss)):
        return
    before, now = (own.coding.classes.tolist() for own in (earlier, task))
    # With no class in common, it is another target.
    if 0 < len(lost := [label for label in before if label not in now]) < len(before):
        warn(
            f"pretrained has the class(es) {lost!r:.200}, which y lacks, so the new model will "
            "never predict them. To keep them, include some of their rows."
        )


def retrain_model(estimator: BaseEstimator, data: Dataset, call: FitCall) -> Fit:
    """Fit one network that starts from the first fold of ``estimator.pretrained``."""
    source, task = pretrained_model(estimator, data.header), call.task
    _warn_of_lost_classes(source.spec.task, task)
    is_transformer, is_untrained = hasattr(estimator, "transform"), estimator.max_epochs == 0
    fold = source.full_width_fold if is_transformer else source.folds[0]
    schema = source.schema.named_like(Schema.of(data.header, None))
    spec = replace(fold.spec, schema=schema, task=task.fitted_on(data.sampled()), level=None)
    was_transformer = hasattr(unwrap(estimator.pretrained), "transform")
    continues = is_transformer == was_transformer and spec.task.continues(fold.spec.task)
    keeps_head = continues and not is_transformer
    start = {k: v for k, v in fold.weights.items() if keeps_head or not k.startswith("head.")}
    limits = {k: inherited(estimator, k) for k in ("min_frequency", "max_categories")}
    vocabulary = copy.copy(spec.categories.preprocessor).set_params(**limits)
    vocabulary, counts = extended_vocabulary(vocabulary, data, schema)
    context = FitContext(data, schema, vocabulary, counts, task, call.seed)
    if not is_untrained:
        spec, start = spec.extended(context, start)
    plan = plan_fit(estimator, spec, data, call)
    if keeps_head and is_untrained:
        fold = replace(fold, spec=replace(fold.spec, schema=schema))
        model = replace(source, folds=(fold,), history=[])
        return Fit(replace(model, settings=plan.settings(model)))
    if is_transformer and is_untrained and source.shared_columns:
        # Its embeddings are the mean of all folds.
        folds = (replace(own, spec=replace(own.spec, schema=schema)) for own in source.folds)
        model = replace(source, folds=tuple(folds), history=[])
        return Fit(replace(model, settings=plan.settings(model)))
    schedule = plan.schedule
    if fold.spec.task.name is None and task.name is not None:
        rate = schedule.learning_rate * TUNED.fine_tuning_lr_multiplier
        plan = replace(plan, schedule=replace(schedule, learning_rate=rate))
    adapts_outputs = is_transformer and not is_untrained
    keys = series_keys(inherited(estimator, "series"), spec)
    earlier = replace(source, folds=source.folds[:1]) if continues else None
    specs, levels = with_target([spec], keys, context, plan.folds, earlier)
    model = train(specs, levels, plan, start, adapts_outputs=adapts_outputs).model
    if is_untrained:
        # The embeddings stay exactly as the source gave them.
        kept = model.folds[0].weights | {k: fold.weights[k] for k in ("row_centre", "row_scale")}
        model = replace(
            source, folds=(replace(model.folds[0], weights=kept),), blend=None, history=[]
        )
    return Fit(replace(model, settings=plan.settings(model)))
