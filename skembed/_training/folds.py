"""A network for each fold, trained through joblib and joined into one model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed

from .._data.chunks import Split
from .._model.blueprint import Blueprint
from .._model.fitted import FittedModel
from .._model.schedule import Schedule
from .linear import likely_blend
from .loop import train


def train_folds(
    folds: Sequence[tuple[Blueprint, Split]],
    schedule: Schedule,
    n_jobs: int | None,
) -> FittedModel:
    jobs: list[tuple[Blueprint, Split, Schedule, dict[str, np.ndarray]]] = [
        (blueprint, split, replace(schedule, seed=schedule.seed + i), {})
        for i, (blueprint, split) in enumerate(folds)
    ]
    if len(jobs) == 1:
        # A single network stays here, where its rows may be streaming in.
        return train(*jobs[0]).model
    trained = Parallel(n_jobs)(delayed(train)(*job) for job in jobs)
    # A worker sends back copies of the groups that the folds share.
    pairs = zip(trained, folds, strict=True)
    models = [replace(done.model, groups=blueprint.groups) for done, (blueprint, _) in pairs]
    if models[0].linear is not None:
        # All folds' validation rows choose one blend, since those of each are few.
        losses = np.sum([fold.blend_losses for fold in trained], axis=0)
        blend = likely_blend(models[0].task, losses, sum(fold.n_held for fold in trained))
        models = [replace(model, linear=model.linear.blended(blend)) for model in models]
    return models[0].joined_by(models[1:])
