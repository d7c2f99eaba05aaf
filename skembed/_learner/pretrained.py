"""A fit that starts from ``pretrained``, and what a pickle keeps of that source."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from .._data.dataset import Dataset
from .._ensemble.fold import Fold
from .._ensemble.model import FittedModel
from .._ensemble.spec import ModelSpec, missing_shares
from .._estimator import fitted_state
from .._network.groups.base import FitContext
from .._network.tasks.base import Task
from .._network.tasks.classification import LogLoss
from .._persistence.state import parameter_defaults
from .._table import Schema, Table
from .._utils.messages import warn
from .._utils.tuned import TUNED
from ..config._base import comparable
from ..config._resolve import resolve_backbone, resolve_embedding
from ..preprocessing.vocabulary._counts import VOCABULARY_RULES
from ..preprocessing.vocabulary._vocabulary import extended_vocabulary
from .fit import Fit, train
from .parameters import TrainingParameters, unwrap
from .plan import FitCall, plan_fit
from .target import series_keys, with_target

# What the pretrained preprocessors and weights have fixed already.
_INHERITED = ["embedding_config", "backbone", "scaler", "text", "series", *VOCABULARY_RULES]
_RESOLVERS: dict[str, Callable[..., object]] = {
    "embedding_config": resolve_embedding,
    "backbone": resolve_backbone,
}


def _is_default(owner: BaseEstimator, name: str) -> bool:
    return bool(comparable(getattr(owner, name)) == parameter_defaults(type(owner))[name])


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
        trained = (model.settings or {}).get(name) if name in _RESOLVERS else None
        meant, *fitted = map(_RESOLVERS.get(name, comparable), (own, theirs, trained or theirs))
        if meant not in fitted:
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


def _extended(
    folds: list[Fold], context: FitContext
) -> tuple[list[ModelSpec], list[dict[str, np.ndarray]]]:
    """Each fold's spec, extended to the new rows, and the weights that it starts from."""
    # A group that the folds share must stay one object, so that its inputs are encoded once.
    groups = {id(group): group for fold in folds for group in fold.spec.active_groups}
    extended = {key: group.extended(context) for key, group in groups.items()}
    specs, starts = [], []
    for fold in folds:
        start, own = dict(fold.weights), list(fold.spec.groups)
        for i, group in enumerate(own):
            if group.positions:
                own[i], carry_over = extended[id(group)]
                start |= carry_over(fold.weights)
        shares = missing_shares(context.counts)
        specs.append(replace(fold.spec, groups=tuple(own), missing_shares=shares))
        starts.append(start)
    return specs, starts


def retrain_model(params: TrainingParameters, data: Dataset, call: FitCall) -> Fit:
    """Fit a model whose every fold starts from a fold of ``params.pretrained``."""
    source = pretrained_model(params, data.header)
    _warn_of_lost_classes(source.spec.task, call.task)
    schema = source.schema.named_like(Schema.of(data.header, None))
    named = (replace(fold, spec=replace(fold.spec, schema=schema)) for fold in source.folds)
    source, task = replace(source, folds=tuple(named)), call.task.fitted_on(data.sampled())
    continues = task.continues(source.spec.task)
    configs = {k: (source.settings or {}).get(k, inherited(params, k)) for k in _RESOLVERS}
    if params.max_epochs == 0 and (continues or not call.needs_outputs):
        plan = plan_fit(params, replace(source.spec, task=task), data, call)
        model = replace(source, history=[])
        return Fit(replace(model, settings=configs | plan.settings(model)), plan)

    limits = {k: inherited(params, k) for k in ("min_frequency", "max_categories")}
    vocabulary = copy.copy(source.spec.categories.preprocessor).set_params(**limits)
    vocabulary, counts = extended_vocabulary(vocabulary, data, schema)
    context = FitContext(data, schema, vocabulary, counts, call.task, call.seed)
    specs, starts = _extended(list(source.folds), context)
    if not continues:
        starts = [{k: x for k, x in own.items() if not k.startswith("head.")} for own in starts]
    if len(specs) > 1 and source.spec.task.name and task.name and source.fold_seed is not None:
        # A row that the source has seen must go to the fold that starts without its target.
        call = replace(call, automatic_folds=len(specs), fold_seed=source.fold_seed)
    plan = plan_fit(params, replace(specs[0], task=task), data, call)
    if source.spec.task.name is None and task.name is not None:
        rate = plan.schedule.learning_rate * TUNED.fine_tuning_lr_multiplier
        plan = replace(plan, schedule=replace(plan.schedule, learning_rate=rate))
    parents = np.arange(plan.folds.n_folds) * len(specs) // plan.folds.n_folds
    keys = series_keys(inherited(params, "series"), specs[0])
    earlier = replace(source, folds=source.folds[:1]) if continues else None
    specs, levels = with_target([specs[k] for k in parents], keys, context, plan.folds, earlier)
    return train(specs, levels, plan, [starts[k] for k in parents], configs)
