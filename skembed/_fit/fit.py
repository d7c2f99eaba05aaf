"""A fit, from top to bottom."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._data.dataset import Dataset
from .._forecast.fit import Levels
from .._forecast.level import Level
from .._model.model import FittedModel
from .._model.out_of_fold import OutOfFold
from .._model.pack import Pack
from .._model.spec import ModelSpec, missing_shares
from .._network.groups import fit_groups
from .._network.groups.base import FitContext
from .._network.layers.backbones import BACKBONES, Backbone
from .._network.layers.base import built_from
from .._training.rows import FitRows, encode_rows
from .._training.start import Start
from ..config._resolve import resolve_backbone, trained_configs
from .columns import read_columns
from .link import with_link
from .monotonic import check_constraints
from .origin import Origin
from .parameters import TrainingParameters
from .plan import FitCall, FitPlan, plan_fit
from .replay import Replay
from .scaler import with_scaler
from .target import series_keys, with_target
from .text_scores import with_text_scores


@dataclass(frozen=True)
class Fit:
    """A trained model, and what went into it."""

    model: FittedModel
    plan: FitPlan
    # None if the model is an untrained copy of ``pretrained``.
    rows: FitRows | None = None
    # If the model has a level, each fold's own, which knows nothing of the rows of that fold.
    fold_levels: Sequence[Level] = ()
    # How a pipeline embeds the rows that it was fitted on.
    out_of_fold: OutOfFold | None = None
    origin: Origin | None = None
    # Where a pipeline may know the targets of its held-out rows from ``pretrained``: a fit that
    # takes none of that model's weights, and so can embed the training rows.
    from_scratch: "Fit | None" = None


def fit_model(params: TrainingParameters, data: Dataset, call: FitCall) -> Fit:
    # 1. Read the table: each column's format and role, and the vocabulary.
    context = read_columns(params, data, call)
    # 2. Fit the other preprocessors, which the column groups hold.
    backbone = built_from(resolve_backbone(params.backbone), BACKBONES)
    spec = new_spec(context, backbone, call)
    keys = series_keys(params.series, spec)
    # 3. Deal the rows to folds, plan the training, and choose the link and the scaler.
    plan = plan_fit(params, spec, data, call)
    context = replace(context, task=with_link(call.task, spec, plan.folds))
    spec = with_scaler(spec, context, plan.folds)
    # 4. Fit what uses the target, on each fold's own training rows.
    specs = with_text_scores(spec.for_folds(context, plan.folds), context, plan)
    specs, levels = with_target(specs, keys, context, plan.folds)
    # 5 and 6. Encode the rows, train the folds, and blend them with linear models.
    configs = copy.deepcopy(trained_configs(context.config, params.backbone))
    return train(specs, levels, plan, [Start()] * len(specs), configs)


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
    starts: Sequence[Start],
    configs: dict[str, object],
    replay: Replay | None = None,
) -> Fit:
    """Train the folds, each from its entry of ``starts``. The ``configs``
    are recorded in ``settings_``."""
    from .._training.folds import train_folds

    rows = encode_rows(Pack(tuple(specs)), plan.folds, plan.schedule.seed, replay)
    specs = [spec.for_serving() for spec in specs]
    model = train_folds(specs, plan.folds, rows, plan.schedule, starts)
    model = model.with_levels([levels.final] * len(specs)) if levels else model
    model = replace(
        model, settings=configs | plan.settings(model), dealing=plan.folds.dealer.dealing
    )
    return Fit(model, plan, rows, levels.by_fold if levels else ())
