"""A fit, from top to bottom. ``estimator`` is read for its parameters, and is never changed."""

from dataclasses import replace

from sklearn.base import BaseEstimator

from .._data.dataset import Dataset
from .._ensemble.model import FittedModel
from .._ensemble.spec import ModelSpec, missing_shares
from .._network.groups import fit_groups
from .._network.layers.backbones import BACKBONES
from .._network.layers.base import built_from
from .._network.tasks.base import Task
from .._training.schedule import Scorer
from .._utils import rules
from ..config._resolve import resolve_backbone
from .columns import read_columns
from .plan import plan_fit


def fit_model(
    estimator: BaseEstimator,
    task: Task,
    data: Dataset,
    given: Dataset | None,
    scorer: Scorer | None,
) -> FittedModel:
    """Fit a new model on ``data``. ``given`` holds the rows of ``X_val``, if there are any."""
    from .._training.folds import combine, train_folds

    seed = rules.draw_seed(estimator.random_state)
    # 1. Read the table: each column's format and role, and the vocabulary.
    context = read_columns(estimator, task, data, seed)
    # 2. Fit the other preprocessors, which the column groups hold.
    backbone = built_from(resolve_backbone(estimator.backbone), BACKBONES)
    shares = missing_shares(context.counts)
    spec = ModelSpec(context.schema, fit_groups(context), task, backbone, shares)
    # 3. Plan the folds and the training.
    plan = plan_fit(estimator, spec, data, given, seed, scorer)
    # 4. Fit what uses the target, on each fold's own training rows.
    specs = []
    for split in plan.splits:
        spec = replace(
            spec, groups=tuple(g.with_target(context, split.training) for g in spec.groups)
        )
        specs.append(spec.with_target(split.training))
    # 5. Encode the rows and train the folds.
    trained = train_folds(
        specs, plan.splits, plan.schedules, {}, getattr(estimator, "n_jobs", None)
    )
    # 6. Combine them.
    model = combine(trained, adapts_outputs=hasattr(estimator, "transform"))
    return replace(model, settings=plan.settings(model))
