"""The plan of a fit: which rows train and validate, and what each "auto" setting becomes."""

from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
from joblib import cpu_count
from sklearn.base import BaseEstimator

from .._data.dataset import Dataset, Folds, Split
from .._data.holdout import Holdout
from .._data.memory import LoadedData
from .._data.target import REGRESSION
from .._ensemble.model import FittedModel
from .._ensemble.spec import ModelSpec
from .._network.layers.backbones import BACKBONES, SharedMLP
from .._network.layers.base import built_from
from .._network.tasks.base import Task
from .._table import NUMERICAL
from .._training.schedule import Schedule, Scorer
from .._utils.tuned import TUNED
from ..config._resolve import resolve_backbone, unset_widths

# validation="auto" trains on all of a table that is smaller than this.
_MIN_VALIDATED_TABLE = 25
# It holds out at least 5 rows, and doubles a share that gives fewer than 100.
_MIN_HELD_ROWS, _AMPLE_HELD_ROWS = 5, 100


@dataclass(frozen=True)
class FitCall:
    """What one call of ``fit`` brings, beside its rows and the estimator's parameters."""

    task: Task
    # The rows of X_val, if there are any.
    given: Dataset | None
    scorer: Scorer | None
    seed: int
    # The reading of time.monotonic() by which the fit should end, or infinity.
    deadline: float


@dataclass(frozen=True)
class FitPlan:
    """The folds' rows and the settings of their training. No setting is "auto" any more."""

    folds: Folds
    schedule: Schedule

    def settings(self, model: FittedModel) -> dict[str, object]:
        """The value of ``settings_``: the plan, and what the fit then chose from the rows."""
        schedule, level = self.schedule, model.spec.level
        keys = level.grid.key_positions if level else []
        return {
            "n_folds": len(self.folds.splits),
            "validation": self.folds.method,
            "batch_size": schedule.batch_size,
            "max_epochs": schedule.max_epochs,
            "patience": schedule.patience,
            "series": [model.schema.names[j] for j in keys] or None,
            "blend": model.blend and asdict(model.blend),
        }


def plan_fit(estimator: BaseEstimator, spec: ModelSpec, data: Dataset, call: FitCall) -> FitPlan:
    """Plan the training of ``spec`` on ``data``."""
    from .._training.kernels import resolve_device

    n_folds = _count_folds(estimator, data, call)
    if call.given is None:
        folds = _split(estimator, spec, data, n_folds, call.seed)
    else:
        folds = Folds.single(Split(data, call.given), "X_val")
    n_rows, has_target = folds.rows.n_rows, spec.task.name is not None
    batch_size = np.clip(n_rows // TUNED.batches_per_epoch, *TUNED.batch_size)
    batch_size = np.clip(n_rows // TUNED.max_batches_per_epoch, batch_size, TUNED.largest_batch)
    max_epochs = _unless_auto(
        estimator.max_epochs, np.clip(TUNED.row_budget // n_rows, *TUNED.max_epochs)
    )
    patience = np.clip(TUNED.idle_rows // n_rows, *TUNED.patience)
    is_auto = call.given is None and estimator.validation == "auto"
    schedule = Schedule(
        max_epochs=max_epochs,
        patience=_unless_auto(estimator.patience, patience),
        batch_size=_unless_auto(estimator.batch_size, batch_size),
        learning_rate=estimator.learning_rate,
        weight_decay=estimator.weight_decay,
        token_dropout=estimator.token_dropout,
        device=resolve_device(str(estimator.device)),
        wanted_device=str(estimator.device),
        verbose=estimator.verbose,
        seed=call.seed,
        n_threads=_count_threads(getattr(estimator, "n_jobs", None)),
        deadline=call.deadline,
        masks_validation_dates=is_auto,
        blends=is_auto and has_target and max_epochs > 0,
        is_cross_fitted=hasattr(estimator, "transform") and len(folds.splits) > 1,
        scorer=call.scorer,
    )
    return FitPlan(folds, schedule)


def _count_threads(n_jobs: int | None) -> int | None:
    """As in joblib, -1 is every core and -2 all but one."""
    return n_jobs and int(n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1))


def sized_for(estimator: BaseEstimator, spec: ModelSpec, plan: FitPlan) -> ModelSpec:
    """The spec with the backbone that suits the plan's folds.

    An MLP is also narrowed, unless it is a pipeline's only network. For regression it then gets a
    linear skip from inputs to outputs.
    """
    backbone = built_from(resolve_backbone(estimator.backbone, len(plan.folds.splits)), BACKBONES)
    spec = replace(spec, backbone=backbone)
    is_narrowed = hasattr(estimator, "predict") or plan.schedule.is_cross_fitted
    if not is_narrowed or not isinstance(backbone, SharedMLP):
        return spec
    halved = unset_widths(estimator.embedding_config, estimator.backbone)
    # Classifiers overfit sooner with the skip, and did better without it.
    has_skip = spec.task.name == REGRESSION
    return replace(spec, halved=halved, has_skip=has_skip).resized(halved, 0.5)


def _unless_auto(value: int | str, automatic: float) -> int:
    return int(automatic if value == "auto" else value)


def _count_folds(estimator: BaseEstimator, data: Dataset, call: FitCall) -> int:
    wanted, is_pipeline = estimator.n_folds, hasattr(estimator, "transform")
    if is_pipeline and (call.task.name is None or estimator.max_epochs == 0):
        # No target is learned, so none can leak.
        return 1
    obstacles = {
        "X_val": call.given is not None,
        "pretrained": estimator.pretrained is not None,
        "skembed.dask.fit": not isinstance(data, LoadedData),
        f"validation={estimator.validation!r}": estimator.validation != "auto",
        f"validation_fraction={estimator.validation_fraction}": estimator.validation_fraction
        != 0.1,
    }
    obstacle = next((name for name, applies in obstacles.items() if applies), None)
    if obstacle is None:
        if data.n_rows > TUNED.max_folded_rows:
            return _unless_auto(wanted, TUNED.fewest_folds if is_pipeline else 1)
        return _unless_auto(wanted, TUNED.n_folds if data.n_rows >= _MIN_VALIDATED_TABLE else 1)
    if wanted not in ("auto", 1):
        raise ValueError(
            f"n_folds={wanted} conflicts with {obstacle}, under which one network is trained. "
            "Leave one of them out."
        )
    return 1


def validation_size(validation: object, fraction: float, n_rows: int) -> int:
    """How many of a table's rows validate a single network."""
    size = round(fraction * n_rows)
    if validation is None or (validation == "auto" and n_rows < _MIN_VALIDATED_TABLE):
        return 0
    if validation == "auto":
        size = max(size, min(2 * size, _AMPLE_HELD_ROWS), _MIN_HELD_ROWS)
    return min(max(size, 1), n_rows - 1)


def _split(
    estimator: BaseEstimator, spec: ModelSpec, data: Dataset, n_folds: int, seed: int
) -> Folds:
    holdout = Holdout(
        estimator.validation,
        partial(validation_size, estimator.validation, estimator.validation_fraction),
        seed,
        spec.task.strata,
        n_folds,
        has_numbers=bool(spec.schema.positions(NUMERICAL)),
        time_blocks=spec.time_blocks() if estimator.validation == "auto" else None,
    )
    folds = data.split(holdout)
    n_held = sum(split.validation is not None for split in folds.splits)
    if n_held < n_folds > 1 and estimator.n_folds != "auto":
        raise ValueError(
            f"n_folds={n_folds} needs as many rows, or groups of rows, that can be held out, but "
            f"there are {n_held}. Lower n_folds."
        )
    return folds
