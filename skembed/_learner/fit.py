"""A fit, from top to bottom. ``estimator`` is read for its parameters, and is never changed."""

from dataclasses import replace

from sklearn.base import BaseEstimator

from .._data.dataset import Dataset
from .._ensemble.model import FittedModel
from .._ensemble.spec import ModelSpec, missing_shares
from .._network.groups import fit_groups
from .._network.layers.backbones import BACKBONES
from .._network.layers.base import built_from
from ..config._resolve import resolve_backbone
from .columns import read_columns
from .plan import FitCall, plan_fit, sized_for
from .target import series_keys, with_target


def fit_model(estimator: BaseEstimator, data: Dataset, call: FitCall) -> FittedModel:
    from .._training.folds import train_folds

    # 1. Read the table: each column's format and role, and the vocabulary.
    context = read_columns(estimator, call.task, data, call.seed)
    # 2. Fit the other preprocessors, which the column groups hold.
    backbone = built_from(resolve_backbone(estimator.backbone), BACKBONES)
    shares = missing_shares(context.counts)
    spec = ModelSpec(context.schema, fit_groups(context), call.task, backbone, shares)
    keys = series_keys(estimator.series, spec)
    # 3. Plan the folds, the training and the network's size.
    plan = plan_fit(estimator, spec, data, call)
    spec = sized_for(estimator, spec, plan)
    # 4. Fit what uses the target, on each fold's own training rows.
    specs, levels = with_target(spec.for_folds(context, plan.folds), keys, context, plan.folds)
    # 5 and 6. Encode the rows, train the folds, and combine them.
    is_transformer = hasattr(estimator, "transform")
    model = train_folds(specs, plan.folds, plan.schedule, {}, adapts_outputs=is_transformer)
    model = model.with_level(levels.final) if levels else model
    return replace(model, settings=plan.settings(model))
