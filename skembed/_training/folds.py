"""Trains a network for each fold through joblib, and combines them into one model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed

from .._data.dataset import Split
from .._data.encoded import concatenate
from .._ensemble.column_output import with_column_output
from .._ensemble.model import FittedModel
from .._ensemble.spec import ModelSpec
from ..nn._settings import isolated_torch_settings
from .calibration import with_calibrated_rows, with_calibrated_tasks
from .linear import likely_blend
from .loop import Trained, train
from .schedule import Schedule


def train_folds(
    specs: Sequence[ModelSpec],
    splits: Sequence[Split],
    schedules: Sequence[Schedule],
    start: Mapping[str, np.ndarray],
    n_jobs: int | None,
) -> list[Trained]:
    jobs = [(*job, start) for job in zip(specs, splits, schedules, strict=True)]
    # A single network stays here, where its rows may be streaming in.
    trained = (
        Parallel(n_jobs)(delayed(train)(*job) for job in jobs) if jobs[1:] else [train(*jobs[0])]
    )
    # A worker sends back copies of what the folds share.
    pairs = zip(trained, specs, strict=True)
    return [done._replace(fold=replace(done.fold, spec=spec)) for done, spec in pairs]


@isolated_torch_settings()
def combine(trained: Sequence[Trained], *, adapts_outputs: bool) -> FittedModel:
    """Choose one blend for all folds, and with ``adapts_outputs`` suit the embeddings to the
    estimator that comes next."""
    first = trained[0]
    model = FittedModel(tuple(done.fold for done in trained), None, first.history)
    held = [done.held for done in trained if done.held is not None]
    if len(held) == len(trained):
        losses = np.sum(
            [done.blend_losses for done in trained if done.blend_losses is not None], axis=0
        )
        blend = likely_blend(model.supervised, losses, sum(rows.n_rows for rows in held))
        model = with_calibrated_tasks(replace(model, blend=blend), held)
    if not adapts_outputs:
        return model
    model = with_calibrated_rows(model, first.sample, first.n_rows)
    return with_column_output(model, concatenate([first.sample, *held]), first.n_rows)
