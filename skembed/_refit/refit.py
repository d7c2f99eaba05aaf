"""A fit that starts from ``pretrained``."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._columns.base import FitContext
from .._data.dataset import Dataset
from .._fit.columns import read_columns_as_before
from .._fit.fit import fit_model, new_spec, train
from .._fit.parameters import TrainingParameters, check_constraints
from .._fit.plan import Fit, FitCall, FitPlan, plan_fit
from .._model.model import FittedModel
from .._model.spec import ModelSpec
from .._stages.levels import series_keys, with_target
from .._stages.link_and_scaler import can_take_logarithm, with_link, with_log_link
from .._stages.shared_times import with_shared_times
from .._stages.text import with_text_scores
from .._table import NUMERICAL, Schema
from .._tasks.base import Task
from .._tasks.classification import LogLoss
from .._tasks.regression import LogLinkSquaredError, SquaredError
from .._training.schedule import WarmStart
from .._utils.messages import quietly
from .coordinates import RefitSource
from .parameters import inherited, pretrained_model, with_inherited
from .rehearsal import AbsentValues, Rehearsal
from .warm_start import extended_folds, for_new_target

# The source's errors are measured on at most so many rows.
_N_CHECKED = 2000
# A source that has not learned the target must cut the validation loss by this share. On few rows,
# less is mostly luck.
_MIN_GAIN = 0.02


def refit_model(params: TrainingParameters, data: Dataset, call: FitCall) -> Fit:
    """Fit a model whose every fold continues a fold of ``params.pretrained``."""
    source = _named_like(pretrained_model(params, data.header), data)
    call = _with_all_classes(source.spec.task, call)
    is_same = _is_same_target(source, call.task.fitted_on(data.sampled()), data)
    if is_same or source.spec.level or params.max_epochs == 0:
        call = _with_earlier_link(source.spec.task, call, data)
    if call.monotonic is None:
        call = replace(call, monotonic=source.spec.monotonic if is_same else ())
    task = call.task.fitted_on(data.sampled())
    continues = task.continues(source.spec.task)
    # Weights that were trained without a constraint do not keep it.
    has_new_constraints = bool(call.monotonic) and call.monotonic != source.spec.monotonic
    configs = {
        k: (source.settings or {}).get(k, inherited(params, k))
        for k in ("embedding_config", "backbone")
    }
    if params.max_epochs == 0 and (continues or not call.needs_outputs) and not has_new_constraints:
        plan = plan_fit(params, replace(source.spec, task=task), data, call)
        model = replace(source, history=[])
        return Fit(replace(model, settings=configs | plan.settings(model)), plan)

    params = with_inherited(params)
    if len(source.folds) > 1 and source.spec.task.name and task.name:
        call = replace(call, automatic_folds=len(source.folds))
    context = read_columns_as_before(params, source.spec, data, call)
    # A column that was empty changes every row's hash.
    if context.schema.blank == source.schema.blank:
        call = replace(call, fold_assignment=source.fold_assignment)
    further = _Refit(params, source, context, task, configs, is_same)
    if has_new_constraints or _has_new_roles(source.schema, context.schema):
        return further.with_new_groups(call)
    if is_same or task.name is None or (continues and source.spec.level):
        return further.with_extended_groups(call)

    # The source knows nothing of this target, so held-out rows say whether it helps at all.
    fit = further.with_extended_groups(replace(call, deadline=_halfway(call.deadline)))
    if _validation_loss(fit) == math.inf:
        return fit
    with quietly():
        # A pipeline needs the source's vocabulary, to keep its coordinates.
        fresh = (
            fit_model(params, data, call) if call.needs_outputs else further.with_new_groups(call)
        )
    return fit if _validation_loss(fit) < (1 - _MIN_GAIN) * _validation_loss(fresh) else fresh


def _halfway(deadline: float) -> float:
    return (time.monotonic() + deadline) / 2


def _validation_loss(fit: Fit) -> float:
    losses = (entry.get("validation_loss", math.inf) for entry in fit.model.history)
    return min(losses, default=math.inf)


@dataclass(frozen=True)
class _Refit:
    """The two ways to train on the new rows with what a ``source`` knows."""

    params: TrainingParameters
    source: FittedModel
    context: FitContext
    # Fitted on the new rows.
    task: Task
    configs: dict[str, object]
    is_same_target: bool

    def with_extended_groups(self, call: FitCall) -> Fit:
        """Continue the source's networks."""
        specs, starts = extended_folds(self.source, self.context)
        specs = [replace(spec, monotonic=call.monotonic or ()) for spec in specs]
        check_constraints(replace(specs[0], task=self.task))
        plan = plan_fit(self.params, replace(specs[0], task=self.task), self.context.data, call)
        parents = _parents(self.source, plan)
        specs, starts = [specs[k] for k in parents], [starts[k] for k in parents]
        has_enough = 2 * plan.folds.rows.n_rows >= self.source.spec.categories.n_fitted_rows
        if self.is_same_target and has_enough and self._may_have_seen(plan):
            starts = [WarmStart(linear=own.linear) for own in starts]
        return self._train(specs, starts, plan, call)

    def with_new_groups(self, call: FitCall) -> Fit:
        """Train networks from the start, on the source's extended vocabulary."""
        context = self.context
        spec = replace(new_spec(context, self.source.spec.backbone, call), task=self.task)
        plan = plan_fit(self.params, spec, context.data, call)
        spec = with_shared_times(spec, context, plan.folds)
        starts = [WarmStart()] * plan.folds.n_folds
        return self._train(spec.for_folds(context, plan.folds), starts, plan, call)

    def _may_have_seen(self, plan: FitPlan) -> bool:
        """Whether a fold of the source may have learned from rows that its new fold holds out."""
        assigner, earlier = plan.folds.assigner, self.source.fold_assignment
        # Each class has thresholds of its own, so other classes move some rows to other folds.
        is_assigned_alike = (
            earlier is not None
            and assigner.thresholds is earlier.thresholds
            and (self.is_same_target or not len(earlier.thresholds.labels))
        )
        is_supervised = self.source.has_learned_target and self.context.has_target
        return is_supervised and bool(assigner.held_share) and not is_assigned_alike

    def _train(
        self, specs: list[ModelSpec], starts: list[WarmStart], plan: FitPlan, call: FitCall
    ) -> Fit:
        source, context, is_same = self.source, self.context, self.is_same_target
        if not (is_same or source.spec.level):
            context = replace(context, task=with_link(context.task, specs[0], plan.folds))
        continues = type(context.task) is type(self.task) and self.task.continues(source.spec.task)
        specs = with_text_scores(
            specs, context, plan.folds, plan.schedule, continues and bool(starts[0].weights)
        )
        starts = [
            for_new_target(own, specs[0], context.has_target, continues, is_same) for own in starts
        ]
        keys = series_keys(self.params.series, specs[0])
        # Another quantity, or one that has outliers for the first time, needs a scale of its own.
        had, has = (bool(getattr(own, "tails", None)) for own in (source.spec.task, self.task))
        keeps_scale = is_same and has <= had
        earlier = source if continues and (keeps_scale or source.spec.level) else None
        if source.spec.level and set(source.spec.level.grid.key_positions) & {*context.constrained}:
            earlier = None
        earlier = earlier and earlier.with_tasks(lambda own: own.for_refit(self.task))
        specs, levels = with_target(specs, keys, context, plan.folds, earlier)
        absent_values, rehearsal = AbsentValues.between(source.spec, context), None
        if is_same and absent_values.columns:
            teachers = _teachers(source, plan, specs if earlier else ())
            rehearsal = Rehearsal(absent_values, context.schema, teachers, context.seed)
        may_leak = bool(starts[0].weights or rehearsal) and self._may_have_seen(plan)
        if needs_scratch := may_leak and not call.needs_outputs and len(specs) > 1:
            plan = replace(plan, schedule=replace(plan.schedule, deadline=_halfway(call.deadline)))
        fit = train(specs, levels, plan, starts, self.configs, rehearsal)
        if may_leak and starts[0].weights:
            # So that the next refit does not trust these folds either.
            fit = replace(fit, model=replace(fit.model, fold_assignment=None))
        if needs_scratch:
            with quietly():
                scratch = replace(self, is_same_target=False).with_new_groups(call)
            fit = replace(fit, from_scratch=scratch)
        return replace(fit, origin=RefitSource(source, context, absent_values, is_same))


def _named_like(source: FittedModel, data: Dataset) -> FittedModel:
    schema = source.schema.named_like(Schema.of(data.header, None))
    folds = (replace(fold, spec=replace(fold.spec, schema=schema)) for fold in source.folds)
    return replace(source, folds=tuple(folds))


def _with_all_classes(earlier: Task, call: FitCall) -> FitCall:
    """The call, if its rows have every class of the ``earlier`` task, or none of them."""
    if not (isinstance(earlier, LogLoss) and isinstance(call.task, LogLoss)):
        return call
    before, now = (own.coding.classes.tolist() for own in (earlier, call.task))
    if not 0 < len(lost := [label for label in before if label not in now]) < len(before):
        return call
    if call.needs_outputs:
        raise ValueError(
            f"pretrained has the class(es) {lost!r:.200}, which y lacks, so the new model would "
            "never predict them. Include some of their rows. If they are gone for good, fit "
            "without pretrained, or give the classes new labels."
        )
    return replace(call, task=earlier) if set(now) < set(before) else call


def _with_earlier_link(earlier: Task, call: FitCall, data: Dataset) -> FitCall:
    if not (isinstance(earlier, LogLinkSquaredError) and isinstance(call.task, SquaredError)):
        return call
    can = can_take_logarithm(call.task, data)
    return replace(call, task=with_log_link(call.task)) if can else call


def _has_new_roles(earlier: Schema, schema: Schema) -> bool:
    """Whether a column that was empty now needs other layers, so that no weights fit."""
    filled = earlier.blank - schema.blank
    return any(own.columns[j].role != NUMERICAL for j in filled for own in (earlier, schema))


def _parents(source: FittedModel, plan: FitPlan) -> list[int]:
    """For each new fold, the source's fold that it continues."""
    n_folds = plan.folds.n_folds
    return [k * len(source.folds) // n_folds for k in range(n_folds)]


def _is_same_target(source: FittedModel, task: Task, data: Dataset) -> bool:
    """Whether the source's predictions are of the new rows' target, and not of another quantity."""
    earlier = source.spec.task
    if isinstance(earlier, LogLoss) and isinstance(task, LogLoss):
        return set(earlier.coding.classes.tolist()) <= set(task.coding.classes.tolist())
    if isinstance(earlier, LogLinkSquaredError):
        earlier = SquaredError(earlier.coding)
    if not (isinstance(task, SquaredError) and task.continues(earlier)):
        return task.continues(earlier)
    assert isinstance(earlier, SquaredError)
    some = data.sampled().thinned(_N_CHECKED)
    with quietly():
        found = some.gather(lambda c: source.infer(source.schema.view(c.table), "predictions"))
        y = some.stacked(task.numbers)
    errors = np.abs(np.concatenate(found) - y).mean(axis=0)
    spread = np.abs(y - y.mean(axis=0)).mean(axis=0)
    return bool((errors <= np.maximum(4 * spread, earlier.coding.scale / 2)).all())


def _teachers(source: FittedModel, plan: FitPlan, specs: Sequence[ModelSpec]) -> list[FittedModel]:
    """For each new fold, the source's fold that it continues, as a model of its own. Those label
    the synthetic rows. Any new ``specs`` lend them their level."""
    # The new fit makes its own corrections.
    source = source.with_tasks(lambda own: own.for_refit(own))
    each = [FittedModel((source.folds[k],), source.blend, []) for k in _parents(source, plan)]
    if not (specs and specs[0].level and source.spec.level):
        return each
    return [
        own.with_levels([spec.level]) for own, spec in zip(each, specs, strict=True) if spec.level
    ]
