"""A network for each fold, trained through joblib and joined into one model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from .._data.chunks import Split
from .._model.blueprint import Blueprint
from .._model.fitted import FittedModel
from .._model.schedule import Schedule
from .calibration import with_calibrated_task
from .linear import likely_blend
from .loop import train


def train_folds(
    folds: Sequence[tuple[Blueprint, Split]],
    schedule: Schedule,
    start: Mapping[str, np.ndarray],
    n_jobs: int | None = None,
) -> FittedModel:
    jobs = [
        (blueprint, split, replace(schedule, seed=schedule.seed + i), start)
        for i, (blueprint, split) in enumerate(folds)
    ]
    # A single network stays here, where its rows may be streaming in.
    trained: list[Any] = (
        Parallel(n_jobs)(delayed(train)(*job) for job in jobs) if jobs[1:] else [train(*jobs[0])]
    )
    # A worker sends back copies of the groups that the folds share.
    pairs = zip(trained, folds, strict=True)
    models = [replace(done.model, groups=blueprint.groups) for done, (blueprint, _) in pairs]
    if all(model.linear for model in models):
        # All folds' validation rows choose one blend, since those of each are few.
        losses = np.sum([fold.blend_losses for fold in trained], axis=0)
        blend = likely_blend(models[0].task, losses, sum(fold.held.n_rows for fold in trained))
        models = [
            with_calibrated_task(replace(model, linear=model.linear.blended(blend)), fold.held)
            for model, fold in zip(models, trained, strict=True)
        ]
    return models[0].joined_by(models[1:])
