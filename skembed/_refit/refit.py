"""A fit that starts from ``pretrained``. ``docs/refits.md`` states its four rules.

Two models are trained: one that continues the source, and one from scratch. The validation rows
choose between them and, if the new rows are few, the source as it is.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .._columns.base import ColumnGroup, FitContext
from .._columns.numbers import Numbers
from .._columns.times import Times
from .._data.chunks import Chunk
from .._data.dataset import Dataset
from .._data.encoded import Encoded
from .._fit.columns import read_columns_as_before
from .._fit.fit import fit_from_scratch, fit_model, new_spec, train
from .._fit.parameters import TrainingParameters, check_constraints, unwrap
from .._fit.plan import Fit, FitCall, plan_fit
from .._model.model import FittedModel
from .._model.spec import ModelSpec
from .._stages.chooser import choose
from .._stages.linear import loss_on
from .._stages.link_and_scaler import can_take_logarithm, with_link, with_log_link
from .._table import NUMERICAL, Schema
from .._tasks.base import Supervised, Task
from .._tasks.classification import LogLoss
from .._tasks.regression import LogLinkSquaredError, SquaredError
from .._training.rows import SyntheticRows
from .._training.schedule import WarmStart
from .._utils.messages import quietly
from .coordinates import RefitSource
from .parameters import inherited, pretrained_model, with_inherited
from .rehearsal import AbsentValues, Rehearsal
from .warm_start import extended_folds, for_new_target


def refit_model(params: TrainingParameters, data: Dataset, call: FitCall) -> Fit:
    """Fit a model that uses as much of ``params.pretrained`` as its validation rows confirm."""
    source = _named_like(pretrained_model(params, data.header), data)
    call = _with_all_classes(source.spec.task, call)
    if call.monotonic is None:
        call = replace(call, monotonic=source.spec.monotonic)
    if bool(source.spec.task.name) == data.has_target:
        n_folds = len(source.folds) if len(source.folds) > 1 else call.automatic_folds
        call = replace(call, automatic_folds=n_folds, fold_assignment=source.fold_assignment)
    recorded = source.settings or {}
    configs = {k: recorded.get(k, inherited(params, k)) for k in ("embedding_config", "backbone")}
    task = _with_earlier_link(source.spec.task, call.task, data).fitted_on(data.sampled())
    keeps_constraints = not call.monotonic or call.monotonic == source.spec.monotonic
    can_serve = keeps_constraints and task.continues(source.spec.task)
    if params.max_epochs == 0 and (can_serve or not call.needs_outputs):
        plan = plan_fit(params, replace(source.spec, task=task), data, call)
        model = replace(source, history=[])
        return Fit(replace(model, settings=configs | plan.settings(model)), plan)

    now, before = (getattr(x, "class_weight", None) for x in (params, unwrap(params.pretrained)))
    params = with_inherited(params)
    context = read_columns_as_before(params, source.spec, data, call)
    absent_values = AbsentValues.between(source.spec, context)
    rehearsal = Rehearsal.confirmed(source, absent_values, context, task)
    can_extend = keeps_constraints and not _has_new_roles(source.schema, context.schema)
    extended = extended_folds(source, context) if can_extend else None
    refit = _Refit(params, source, context, task, configs, rehearsal, extended)
    if data.has_target and params.max_epochs != 0:
        fit = refit.best(call, can_serve and now == before)
    else:
        fit = refit.continued(call, is_warm=True)
    if call.needs_outputs and not refit.synthetic:
        return fit  # It has neither coordinates nor absent categories to keep.
    has_changed = not can_serve or refit.beats_source(fit)
    return replace(fit, origin=RefitSource(source, context, absent_values, rehearsal, has_changed))


@dataclass(frozen=True)
class _Refit:
    """The ways to train on the new rows, with more or less of what the ``source`` knows."""

    params: TrainingParameters
    source: FittedModel
    context: FitContext
    # Fitted on the new rows, and with the source's link if they allow it.
    task: Task
    configs: dict[str, object]
    # None if the source says nothing of the new target.
    rehearsal: Rehearsal | None
    # The result of ``extended_folds``; None if the source's layers cannot take the new columns.
    extended: tuple[list[ModelSpec], list[WarmStart]] | None

    @property
    def synthetic(self) -> SyntheticRows | None:
        rehearsal = self.rehearsal
        return rehearsal.copies if rehearsal and rehearsal.absent_values.columns else None

    @property
    def _has_few_rows(self) -> bool:
        return 2 * self.context.data.n_rows < self.source.n_learned_rows

    def best(self, call: FitCall, can_serve: bool) -> Fit:
        """The fit that the validation rows choose. The source itself is a candidate if it
        ``can_serve`` the new task."""
        halfway = (time.monotonic() + call.deadline) / 2
        continued = self.continued(replace(call, deadline=halfway), is_warm=True)
        folds, source = continued.plan.folds, self.source
        if not (folds.method or folds.n_folds > 1):
            return continued
        # The first fit has given every warning about these rows.
        with quietly():
            scratch = self.from_scratch(call)
            # Held-out rows cannot show all that the source knows of other words and times. So the
            # continued fit wins a tie if the source knows this target, and otherwise loses it.
            remembers = bool(self.rehearsal or source.spec.level)
            candidates = [continued, scratch] if remembers else [scratch, continued]
            is_alike = can_serve and len(source.folds) == folds.n_folds and not source.spec.level
            if is_alike and self._has_few_rows and source.has_learned_target:
                candidates.insert(0, Fit(source, continued.plan))
            fit = self._chosen("refit", candidates) if folds.method else continued
            if fit is scratch and self.rehearsal:
                fit = self._chosen("refit", [self.continued(call, is_warm=False), scratch])
        return fit if fit is scratch or folds.n_folds == 1 else replace(fit, from_scratch=scratch)

    def beats_source(self, fit: Fit) -> bool:
        """Whether a model of the new rows is clearly better than the source, or cannot be compared
        with it. Unless the rows are few, that is the ``fit``'s model from scratch."""
        folds, source = fit.plan.folds, self.source
        if not (folds.method and source.has_learned_target and len(source.folds) == folds.n_folds):
            return True
        # A continued fit knows more rows than the source, so it may win where nothing has changed.
        if fit.from_scratch is not None and not self._has_few_rows:
            fit = fit.from_scratch
        with quietly():
            return self._chosen("changed target", [Fit(source, fit.plan), fit]) is fit

    def _chosen(self, what: str, fits: Sequence[Fit]) -> Fit:
        assert isinstance(self.context.task, Supervised)
        task = self.context.task.fitted_on(sample := fits[0].plan.folds.rows.sampled())
        columns = [_validation_losses(fit, task, self.synthetic) for fit in fits]
        losses = pd.concat(columns, axis=1).dropna()
        each = (pd.Series(chunk.clusters(), chunk.positions) for chunk in sample.chunks)
        clusters = pd.concat(each).groupby(level=0).first().reindex(losses.index)
        # A row that is set aside is a cluster of its own.
        clusters = np.where(clusters.isna(), -1 - losses.index, clusters)
        return fits[choose(what, list(losses.to_numpy().T), clusters)]

    def from_scratch(self, call: FitCall, rehearsal: SyntheticRows | None = None) -> Fit:
        """Train a model that takes nothing from the source that a target has shaped, but any
        ``rehearsal``."""
        if call.needs_outputs and not self.synthetic:
            return fit_model(self.params, self.context.data, call)
        # Synthetic rows need the source's vocabulary, and a pipeline's coordinates its scales too.
        spec = new_spec(self.context, self.source.spec.backbone, call)
        if self.extended:
            earlier = {(type(own), own.positions): own for own in self.extended[0][0].groups}
            groups = (_scaled_like(earlier.get((type(g), g.positions)), g) for g in spec.groups)
            spec = replace(spec, groups=tuple(groups))
        context = replace(self.context, scaler=None) if self.extended else self.context
        return fit_from_scratch(self.params, context, call, spec, self.configs, rehearsal)

    def continued(self, call: FitCall, is_warm: bool) -> Fit:
        """Train the source's layers on the new rows and any rehearsal: from the source's weights if
        the start ``is_warm``, and otherwise from random ones."""
        if self.extended is None:
            return self.from_scratch(call, self.synthetic)
        source, (specs, starts) = self.source, self.extended
        specs = [replace(spec, monotonic=call.monotonic or ()) for spec in specs]
        check_constraints(first := replace(specs[0], task=self.task))
        plan = plan_fit(self.params, first, self.context.data, call)
        n_folds, continues = plan.folds.n_folds, self.task.continues(source.spec.task)
        # In other folds, the source's weights would flatter the validation loss of rows that they
        # have seen. That is borne only where the new rows are too few to do without them.
        is_assigned_alike = plan.folds.assigner.fold_assignment == source.fold_assignment
        is_assigned_alike &= n_folds == len(source.folds)
        if continues and source.has_learned_target and plan.folds.method and not is_assigned_alike:
            is_warm &= self._has_few_rows
        task = self.task
        if not (continues or source.spec.level):
            task = with_link(call.task, specs[0], plan.folds)
        parents = [k * len(source.folds) // n_folds for k in range(n_folds)]
        starts = [for_new_target(starts[k], continues, is_warm, first) for k in parents]
        earlier = None
        if continues and (level := source.spec.level):
            is_constrained = set(level.grid.key_positions) & {*self.context.constrained}
            earlier = None if is_constrained else source.with_tasks(lambda t: t.for_refit(task))
        specs, context = [specs[k] for k in parents], replace(self.context, task=task)
        fit = train(
            self.params, specs, context, plan, self.configs, starts, earlier, self.synthetic
        )
        n_rows = source.n_learned_rows if is_warm and continues else 0
        return replace(fit, model=replace(fit.model, n_earlier_rows=n_rows))


def _scaled_like(earlier: ColumnGroup | None, group: ColumnGroup) -> ColumnGroup:
    """The ``group`` with the scales of an ``earlier`` one. No target has shaped those."""
    if isinstance(earlier, Numbers) and isinstance(group, Numbers):
        return replace(group, scaler=earlier.scaler)
    return replace(earlier, shared_times={}) if isinstance(earlier, Times) else group


def _validation_losses(
    fit: Fit, task: Supervised, synthetic: SyntheticRows | None
) -> "pd.Series[float]":
    """By each validation row's position, its weighted loss under ``task``, plus that of its
    ``synthetic`` copies. It is taken from the predictions, so that fits with different links can
    be compared."""

    def losses(fold: FittedModel, chunk: Chunk) -> "pd.Series[float]":
        outputs = task.outputs_of(fold.infer(fold.schema.view(chunk.table), "predictions"))
        rows = Encoded({}, task.encode(chunk), chunk.row_weights())
        loss = loss_on(task.ensemble_loss, [rows])
        return pd.Series(loss(outputs[None]).numpy(), chunk.positions)

    each = []
    for k, fold in enumerate(fit.with_fold_levels.each_fold()):
        chunks = fit.plan.folds.validation(k)
        each += [
            losses(fold, own) for own in [*chunks, *(map(synthetic, chunks) if synthetic else ())]
        ]
    return pd.concat(each).groupby(level=0).sum()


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


def _with_earlier_link(earlier: Task, task: Task, data: Dataset) -> Task:
    if not (isinstance(earlier, LogLinkSquaredError) and isinstance(task, SquaredError)):
        return task
    linked = replace(with_log_link(task), highest_target=earlier.highest_target)
    return linked if can_take_logarithm(task, data) else task


def _has_new_roles(earlier: Schema, schema: Schema) -> bool:
    """Whether a column that was empty now needs other layers, so that no weights fit."""
    filled = earlier.blank - schema.blank
    return any(own.columns[j].role != NUMERICAL for j in filled for own in (earlier, schema))
