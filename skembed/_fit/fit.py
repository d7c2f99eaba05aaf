"""A fit, from top to bottom."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from .._columns import fit_groups
from .._columns.base import FitContext
from .._data.dataset import Dataset
from .._head.backbones import Backbone, NoBackbone, SharedMLP, Transformer
from .._model.spec import ModelSpec, PackedSpecs, missing_shares
from .._stages.levels import Levels, series_keys, with_target
from .._stages.link_and_scaler import with_link, with_scaler
from .._stages.text import with_averaged_scores, with_text_scores
from .._training.rows import SyntheticRows, encode_rows
from .._training.schedule import WarmStart
from ..config._base import built_from
from ..config._configs import LinearBackbone, MLPBackbone, TransformerBackbone
from ..config._resolve import resolve_backbone, trained_configs
from .columns import read_columns
from .parameters import TrainingParameters, check_constraints
from .plan import Fit, FitCall, FitPlan, plan_fit


def fit_model(params: TrainingParameters, data: Dataset, call: FitCall) -> Fit:
    # 1. Read the table: each column's format and role, and the vocabulary.
    context = read_columns(params, data, call)
    # 2. Fit the other preprocessors, which the column groups hold.
    backbone = built_from(resolve_backbone(params.backbone), BACKBONES)
    spec = new_spec(context, backbone, call)
    keys = series_keys(params.series, spec)
    # 3. Assign the rows to folds, plan the training, and choose the link and the scaler.
    plan = plan_fit(params, spec, data, call)
    context = replace(context, task=with_link(call.task, spec, plan.folds))
    spec = with_scaler(spec, context, plan.folds)
    # 4. Fit what uses the target, on each fold's own training rows.
    specs = with_text_scores(
        spec.for_folds(context, plan.folds), context, plan.folds, plan.schedule
    )
    specs, levels = with_target(specs, keys, context, plan.folds)
    # 5 and 6. Encode the rows, train the folds, and blend them with linear models.
    configs = copy.deepcopy(trained_configs(context.config, params.backbone))
    return train(specs, levels, plan, [WarmStart()] * len(specs), configs)


def new_spec(context: FitContext, backbone: Backbone, call: FitCall) -> ModelSpec:
    shares, monotonic = missing_shares(context.counts), call.monotonic or ()
    spec = ModelSpec(
        context.schema, fit_groups(context), call.task, backbone, shares, monotonic=monotonic
    )
    check_constraints(spec)
    return spec


def train(
    specs: Sequence[ModelSpec],
    levels: Levels | None,
    plan: FitPlan,
    starts: Sequence[WarmStart],
    configs: dict[str, object],
    replay: SyntheticRows | None = None,
) -> Fit:
    """Train the folds, each from its entry of ``starts``. The ``configs``
    are recorded in ``settings_``."""
    from .train import train_folds

    rows = encode_rows(PackedSpecs(tuple(specs)), plan.folds, plan.schedule.seed, replay)
    specs = list(map(with_averaged_scores, specs))
    model = train_folds(specs, plan.folds, rows, plan.schedule, starts)
    model = model.with_levels([levels.final] * len(specs)) if levels else model
    model = replace(
        model,
        settings=configs | plan.settings(model),
        fold_assignment=plan.folds.assigner.fold_assignment,
    )
    return Fit(model, plan, rows, levels.by_fold if levels else ())


BACKBONES: dict[type, type[Backbone]] = {
    LinearBackbone: NoBackbone,
    MLPBackbone: SharedMLP,
    TransformerBackbone: Transformer,
}
