"""A fit that starts from ``pretrained``."""

import copy
from dataclasses import replace

import numpy as np

from .._data.dataset import Dataset
from .._model.fold import Fold
from .._model.spec import ModelSpec, missing_shares
from .._network.groups.base import FitContext
from .._network.tasks.base import Task
from .._network.tasks.classification import LogLoss
from .._table import Schema
from .._utils.messages import warn
from .._utils.tuned import TUNED
from ..preprocessing.vocabulary._vocabulary import extended_vocabulary
from .fit import Fit, train
from .parameters import TrainingParameters
from .plan import FitCall, plan_fit
from .pretrained import inherited, pretrained_model
from .target import series_keys, with_target
from .text_scores import with_text_scores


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


def _for_text_scores(
    spec: ModelSpec, start: dict[str, np.ndarray], continues: bool
) -> dict[str, np.ndarray]:
    """The weights, with zeros for any text scores that are new or predict another target."""
    name, group = "context.text.projection", spec.text_scores
    if group is None or name not in start:
        return start
    if continues and start[name].shape[1] == group.d_components + group.scores[0].width:
        return start
    padding = [(0, 0), (0, group.scores[0].width), (0, 0)]
    return start | {name: np.pad(start[name][:, : group.d_components], padding)}


def retrain_model(params: TrainingParameters, data: Dataset, call: FitCall) -> Fit:
    """Fit a model whose every fold starts from a fold of ``params.pretrained``."""
    source = pretrained_model(params, data.header)
    _warn_of_lost_classes(source.spec.task, call.task)
    schema = source.schema.named_like(Schema.of(data.header, None))
    named = (replace(fold, spec=replace(fold.spec, schema=schema)) for fold in source.folds)
    source, task = replace(source, folds=tuple(named)), call.task.fitted_on(data.sampled())
    continues = task.continues(source.spec.task)
    configs = {
        k: (source.settings or {}).get(k, inherited(params, k))
        for k in ("embedding_config", "backbone")
    }
    if params.max_epochs == 0 and (continues or not call.needs_outputs):
        plan = plan_fit(params, replace(source.spec, task=task), data, call)
        model = replace(source, history=[])
        return Fit(replace(model, settings=configs | plan.settings(model)), plan)

    limits = {k: inherited(params, k) for k in ("min_frequency", "max_categories")}
    vocabulary = copy.copy(source.spec.categories.preprocessor).set_params(**limits)
    vocabulary, counts = extended_vocabulary(vocabulary, data, schema)
    context = FitContext(data, schema, vocabulary, counts, call.task, call.seed)
    context = replace(context, verbose=params.verbose)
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
    specs = with_text_scores([specs[k] for k in parents], context, plan, continues)
    starts = [_for_text_scores(specs[0], starts[k], continues) for k in parents]
    specs, levels = with_target(specs, keys, context, plan.folds, earlier)
    return train(specs, levels, plan, starts, configs)
