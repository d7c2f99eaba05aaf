"""A fit, from top to bottom. ``estimator`` is read for its parameters, and is never changed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from .._data.dataset import Dataset
from .._data.memory import LoadedData
from .._ensemble.model import FittedModel
from .._ensemble.pack import Pack
from .._ensemble.spec import ModelSpec, missing_shares
from .._forecast.fit import Levels
from .._network.groups import fit_groups
from .._network.layers.backbones import BACKBONES
from .._network.layers.base import built_from
from ..config._resolve import resolve_backbone
from .columns import read_columns
from .plan import FitCall, FitPlan, plan_fit, sized_for
from .target import series_keys, with_target


class Fit(NamedTuple):
    model: FittedModel
    # If it is cross-fitted, for each fold a model of that fold alone, and a mask of the rows that
    # it held out, among those whose weight is not zero.
    out_of_fold: Sequence[tuple[FittedModel, np.ndarray]] = ()


def fit_model(estimator: BaseEstimator, data: Dataset, call: FitCall) -> Fit:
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
    return train(specs, levels, plan, {}, adapts_outputs=hasattr(estimator, "transform"))


def train(
    specs: Sequence[ModelSpec],
    levels: Levels | None,
    plan: FitPlan,
    start: Mapping[str, np.ndarray],
    *,
    adapts_outputs: bool,
) -> Fit:
    """Train the folds from any weights that ``start`` gives. With ``adapts_outputs``, the
    embeddings are then suited to the estimator that comes next."""
    from .._training import calibration, cross_fitting, folds
    from .._training.rows import encode_rows

    schedule, out_of_fold = plan.schedule, []
    rows = encode_rows(Pack(tuple(specs)), plan.folds, schedule.seed)
    model = folds.train_folds(specs, plan.folds, rows, schedule, start)
    if schedule.is_cross_fitted:
        assert isinstance(plan.folds.rows, LoadedData)
        chunk = plan.folds.rows.chunk
        model = model.with_levels(levels.by_fold) if levels else model
        model, alone = cross_fitting.cross_fit(model, chunk, rows, schedule)
        out_of_fold = list(zip(alone, ~chunk.is_training(len(alone)).T, strict=True))
    elif adapts_outputs:
        model = calibration.with_adapted_outputs(model, rows)
    model = model.with_levels(repeat(levels.final)) if levels else model
    return Fit(replace(model, settings=plan.settings(model)), out_of_fold)
