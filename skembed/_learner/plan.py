"""The plan of a fit: which rows train and validate, and what each "auto" setting becomes."""

from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from .._data.dataset import Dataset, Split
from .._data.holdout import Holdout
from .._data.memory import LoadedData
from .._ensemble.model import FittedModel
from .._ensemble.spec import ModelSpec
from .._table import NUMERICAL
from .._training.schedule import Schedule, Scorer

# On more rows than this, folds gain little and cost much.
_AUTO_FOLDS, _MAX_FOLDED_ROWS = 5, 20_000
# validation="auto" trains on all of a table that is smaller than this.
_MIN_VALIDATED_TABLE = 25
# It holds out at least 5 rows, and doubles a share that gives fewer than 100.
_MIN_HELD_ROWS, _AMPLE_HELD_ROWS = 5, 100
# max_epochs="auto" shows the network about this many rows at most.
_ROW_BUDGET = 1_400_000


@dataclass(frozen=True)
class FitPlan:
    """The rows and the training settings of each fold. No setting is "auto" any more."""

    splits: list[Split]
    schedules: list[Schedule]
    # How the validation rows were chosen, as ``settings_`` shows it.
    validation: str | None

    def settings(self, model: FittedModel) -> dict[str, object]:
        """The value of ``settings_``: the plan, and what the fit then chose from the rows."""
        schedule, level = self.schedules[0], model.spec.level
        keys = sorted(j for by_role in level.grid.keys for j in by_role) if level else []
        return {
            "n_folds": len(self.splits),
            "validation": self.validation,
            "batch_size": schedule.batch_size,
            "max_epochs": schedule.max_epochs,
            "patience": schedule.patience,
            "series": [model.schema.names[j] for j in keys] or None,
            "blend": model.blend and asdict(model.blend),
        }


def plan_fit(
    estimator: BaseEstimator,
    spec: ModelSpec,
    data: Dataset,
    given: Dataset | None,
    seed: int,
    scorer: Scorer | None,
) -> FitPlan:
    """Plan a fit on ``data``. ``given`` holds the rows of ``X_val``, if there are any."""
    from .._training.kernels import resolve_device

    is_auto = given is None and estimator.validation == "auto"
    n_folds = _count_folds(estimator, data, given)
    splits = [Split(data, given)] if given else _split(estimator, spec, data, n_folds, seed)
    has_target = spec.task.name is not None
    schedules = []
    for i, split in enumerate(splits):
        n_rows = split.training.n_rows
        max_epochs = _unless_auto(estimator.max_epochs, np.clip(_ROW_BUDGET // n_rows, 8, 150))
        # On few rows an epoch is a few steps, and its validation loss is noisy. Around a level it
        # often rests for a while, until the seasons are learned.
        idle_rows = 160_000 if has_target and spec.histories else 24_000
        largest_batch = 256 if n_rows < 1_000_000 else 1024
        schedule = Schedule(
            max_epochs=max_epochs,
            patience=_unless_auto(estimator.patience, np.clip(idle_rows // n_rows, 8, 24)),
            batch_size=_unless_auto(
                estimator.batch_size, np.clip(3 * n_rows**0.5, 32, largest_batch)
            ),
            learning_rate=estimator.learning_rate,
            weight_decay=estimator.weight_decay,
            token_dropout=estimator.token_dropout,
            device=resolve_device(str(estimator.device)),
            verbose=estimator.verbose,
            seed=seed + i,
            masks_validation_dates=is_auto,
            blends=is_auto and has_target and max_epochs > 0,
            scorer=scorer,
        )
        schedules.append(schedule)
    return FitPlan(splits, schedules, "X_val" if given else splits[0].method)


def _unless_auto(value: int | str, automatic: float) -> int:
    return int(automatic if value == "auto" else value)


def _count_folds(estimator: BaseEstimator, data: Dataset, given: Dataset | None) -> int:
    wanted = getattr(estimator, "n_folds", 1)
    obstacles = {
        "X_val": given is not None,
        "pretrained": estimator.pretrained is not None,
        "skembed.dask.fit": not isinstance(data, LoadedData),
        f"validation={estimator.validation!r}": estimator.validation != "auto",
        f"validation_fraction={estimator.validation_fraction}": estimator.validation_fraction
        != 0.1,
    }
    obstacle = next((name for name, applies in obstacles.items() if applies), None)
    if obstacle is None:
        is_folded = _MIN_VALIDATED_TABLE <= data.n_rows <= _MAX_FOLDED_ROWS
        return _unless_auto(wanted, _AUTO_FOLDS if is_folded else 1)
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
) -> list[Split]:
    holdout = Holdout(
        estimator.validation,
        partial(validation_size, estimator.validation, estimator.validation_fraction),
        seed,
        spec.task.strata,
        n_folds,
        has_numbers=bool(spec.schema.positions(NUMERICAL)),
        time_blocks=spec.time_blocks() if estimator.validation == "auto" else None,
    )
    splits = data.split(holdout)
    n_held = sum(split.validation is not None for split in splits)
    if n_held < n_folds > 1 and estimator.n_folds != "auto":
        raise ValueError(
            f"n_folds={n_folds} needs as many rows, or groups of rows, that can be held out, but "
            f"there are {n_held}. Lower n_folds."
        )
    return splits
