"""A fit, from top to bottom."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from .._columns import fit_groups
from .._columns.base import FitContext
from .._data.dataset import Dataset, Folds
from .._head.backbones import Backbone, NoBackbone, SharedMLP, Transformer
from .._model.model import FittedModel
from .._model.spec import ModelSpec, PackedSpecs, missing_shares
from .._stages.blend import with_blend, with_calibrated_tasks
from .._stages.importances import permutation_importances, with_column_means
from .._stages.levels import series_keys, with_target
from .._stages.linear import best_constant
from .._stages.link_and_scaler import with_link, with_scaler
from .._stages.relevance import choose_columns
from .._stages.shared_times import with_shared_times
from .._stages.texts_and_places import for_text_scores, with_averaged_scores, with_scores
from .._tasks.base import Supervised
from .._training.folds import objective_of, train_networks
from .._training.rows import FitRows, SyntheticRows, encode_rows, without_fold_axis
from .._training.schedule import Schedule, WarmStart
from .._utils.messages import merging_warnings
from ..config._base import built_from
from ..config._configs import LinearBackbone, MLPBackbone, TransformerBackbone
from ..config._resolve import resolve_backbone, trained_configs
from .columns import read_columns
from .parameters import TrainingParameters, check_constraints
from .plan import Fit, FitCall, FitPlan, plan_fit


def fit_model(params: TrainingParameters, data: Dataset, call: FitCall) -> Fit:
    """Fit a model from scratch. ``docs/architecture.md`` follows these steps."""
    # 1. Read the table: each column's format and role, and the vocabulary.
    context = read_columns(params, data, call)
    # 2. Fit the other preprocessors, which the column groups hold.
    backbone = built_from(resolve_backbone(params.backbone), BACKBONES)
    spec = new_spec(context, backbone, call)
    configs = copy.deepcopy(trained_configs(context.config, params.backbone))
    return fit_from_scratch(params, context, call, spec, configs)


def fit_from_scratch(
    params: TrainingParameters,
    context: FitContext,
    call: FitCall,
    spec: ModelSpec,
    configs: dict[str, object],
    rehearsal: SyntheticRows | None = None,
) -> Fit:
    """The steps that follow once the preprocessors are fitted. The ``configs`` are recorded in
    ``settings_``, and a refit's ``rehearsal`` adds synthetic rows."""
    # 3. Assign the rows to folds, plan the training, and make the choices that all folds share.
    plan = plan_fit(params, spec, context.data, call)
    context = replace(context, task=with_link(call.task, spec, plan.folds))
    spec = with_shared_times(with_scaler(spec, context, plan.folds), context, plan.folds)
    specs, starts = spec.for_folds(context, plan.folds), [WarmStart()] * plan.folds.n_folds
    return train(params, specs, context, plan, configs, starts, None, rehearsal)


@merging_warnings()
def new_spec(context: FitContext, backbone: Backbone, call: FitCall) -> ModelSpec:
    """Fit the column groups, which hold the preprocessors, and check any monotonic constraints."""
    shares, monotonic = missing_shares(context.counts), call.monotonic or ()
    spec = ModelSpec(
        context.schema, fit_groups(context), call.task, backbone, shares, monotonic=monotonic
    )
    check_constraints(spec)
    return spec


def train(
    params: TrainingParameters,
    specs: Sequence[ModelSpec],
    context: FitContext,
    plan: FitPlan,
    configs: dict[str, object],
    starts: Sequence[WarmStart],
    earlier: FittedModel | None,
    rehearsal: SyntheticRows | None,
) -> Fit:
    """The steps that every fit and refit ends with. The ``configs`` are recorded in ``settings_``.

    In a refit, each fold begins from its entry of ``starts``, the level continues that of an
    ``earlier`` model, and a ``rehearsal`` adds synthetic rows.
    """
    # 4. Fit what uses the target, on each fold's own training rows.
    keys = series_keys(params.series, specs[0])
    specs = with_scores(specs, context, plan.folds, plan.schedule, starts[0])
    starts = list(map(for_text_scores, starts, specs))
    specs, levels = with_target(specs, keys, context, plan.folds, earlier)
    # 5 and 6. Encode the rows, train the folds, and blend them with linear models.
    rows = encode_rows(PackedSpecs(tuple(specs)), plan.folds, plan.schedule.seed, rehearsal)
    specs = list(map(with_averaged_scores, specs))
    model = train_folds(specs, plan.folds, rows, plan.schedule, starts, plan.kept_columns)
    model = model.with_levels([levels.final] * len(specs)) if levels else model
    settings, assignment = configs | plan.settings(model), plan.folds.assigner.fold_assignment
    model = replace(model, settings=settings, fold_assignment=assignment)
    return Fit(model, plan, rows, levels.by_fold if levels else ())


# The rows that a fold holds out are cut to so many outputs, which are all held at once.
_HELD_OUTPUTS = 2**22
BACKBONES: dict[type, type[Backbone]] = {
    LinearBackbone: NoBackbone,
    MLPBackbone: SharedMLP,
    TransformerBackbone: Transformer,
}


def train_folds(
    specs: Sequence[ModelSpec],
    folds: Folds,
    rows: FitRows,
    schedule: Schedule,
    starts: Sequence[WarmStart],
    kept: Collection[int] | None,
) -> FittedModel:
    """Train each fold's network on the encoded ``rows``, and blend it with a linear model.

    The networks may leave out any column but those at ``kept``. If that is None, they read all
    alike.
    """
    task, objective = specs[0].task, objective_of(specs[0], rows)
    n_outputs, indices = objective.n_outputs, range(len(specs))
    n_held = max(_HELD_OUTPUTS // (specs[0].backbone.n_members * n_outputs), 16)
    held = [next(without_fold_axis(some).slices(n_held)) for some in rows.held]
    if not isinstance(task, Supervised):
        zeros = [np.zeros(n_outputs, np.float32)] * len(specs)
        return train_networks(specs, objective, folds, rows, schedule, starts, zeros)
    specs, linear = choose_columns(specs, rows, held, schedule, starts, kept)
    constants = [own.constant for own in linear]
    constants = constants or [best_constant(task, rows.sample(k)) for k in indices]
    model = train_networks(specs, task, folds, rows, schedule, starts, constants)
    if linear:
        model = with_blend(model, linear, held, starts[0].blend)
    if held:
        model = with_calibrated_tasks(model, held)
        importances = permutation_importances(model, held, rows.n_training, schedule)
        model = replace(model, importances=importances)
    return with_column_means(model, map(rows.sample, indices))
