"""The plan of a fit: its folds, its validation rows, and what each "auto" setting becomes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from joblib import cpu_count

from .._columns.numbers import Numbers
from .._columns.times import named_times
from .._data.chunks import NO_FOLD, ChunkList
from .._data.dataset import Dataset, Folds
from .._data.fold_assignment import CopyFinder, FoldAssigner, FoldAssignment
from .._forecast.level import Level
from .._model.model import FittedModel, OutOfFold
from .._model.spec import ModelSpec
from .._tasks.base import Task
from .._tasks.regression import SquaredError
from .._training.rows import FitRows
from .._training.schedule import Schedule, Scorer
from .._utils.rules import is_list
from .._utils.tuned import TUNED
from ..config._resolve import resolve_embedding
from .parameters import TrainingParameters

if TYPE_CHECKING:
    from .._refit.coordinates import RefitSource

# What validation_fraction="auto" means where the folds cannot all validate.
_FRACTION = 0.1
# A single network holds out nothing of a table that is smaller than this.
_MIN_ROWS = 25
# It holds out at least 5 rows, and doubles a share that gives fewer than 100.
_MIN_HELD_ROWS, _AMPLE_HELD_ROWS = 5, 100
# The rows of a very rare class always train. With a greater share of those there is no cv_score_.
_MAX_NEVER_HELD = 0.05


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
    # What n_folds="auto" means.
    automatic_folds: int
    # Whether the estimator predicts, and so needs an output layer that suits the task.
    needs_outputs: bool
    # How the rows of ``pretrained`` were assigned to its folds.
    fold_assignment: FoldAssignment | None = None
    # For each column 1, -1 or 0: whether the prediction must rise with it, must fall, or is free.
    # It is empty if all are free, and None if ``monotonic_cst`` is not given.
    monotonic: tuple[int, ...] | None = None


@dataclass(frozen=True)
class FitPlan:
    """The rows with their folds, and the settings of their training."""

    folds: Folds
    schedule: Schedule
    # The positions of the columns that no network may leave out; None under feature_selection=None.
    kept_columns: frozenset[int] | None

    def settings(self, model: FittedModel) -> dict[str, object]:
        """The entries of ``settings_`` that the plan, and then the fit, have chosen."""
        schedule, level = self.schedule, model.spec.level
        texts, task = model.spec.categories.texts, model.spec.task
        keys = level.grid.key_positions if level else []
        link = (
            ("log" if task.has_log_link else "identity") if isinstance(task, SquaredError) else None
        )
        numbers = (group for group in model.spec.active_groups if isinstance(group, Numbers))
        names, pairs = model.schema.names, (own.features.positions for own in model.spec.places)
        return {
            "scaler": next((group.scaler.name for group in numbers), None),
            "n_folds": len(model.folds),
            "validation": self.folds.method,
            "batch_size": schedule.batch_size,
            "max_epochs": schedule.max_epochs,
            "patience": schedule.patience,
            "series": [names[j] for j in keys] or None,
            "text": [names[j] for j, own in texts.items() if own.is_used] or None,
            "places": [(names[i], names[j]) for i, j in pairs] or None,
            "unused": [names[j] for j in model.spec.unused] or None,
            "link": link,
            "blend": model.blend and asdict(model.blend),
        }


def plan_fit(params: TrainingParameters, spec: ModelSpec, data: Dataset, call: FitCall) -> FitPlan:
    """Plan the training of ``spec`` on ``data``."""
    from .._training.kernels import resolve_device

    n_folds = _unless_auto(params.n_folds, call.automatic_folds)
    folds = split_rows(params, spec, data, call.given, n_folds, call.seed, call.fold_assignment)
    n_rows = folds.rows.n_rows
    sizes = TUNED.aggregated_batch_size if folds.assigner.is_aggregated else TUNED.batch_size
    batch_size = max(
        np.clip(n_rows // TUNED.batches_per_epoch, *sizes),
        min(n_rows // TUNED.max_batches_per_epoch, TUNED.largest_batch),
    )
    # Each step updates every category's vector, so the cost of a row would grow with their number.
    n_tokens = len(spec.categories.vocabulary.column_of)
    batch_size = max(batch_size, n_tokens // TUNED.categories_per_batch_row)
    max_epochs = np.clip(TUNED.row_budget // n_rows, *TUNED.max_epochs)
    patience = np.clip(TUNED.idle_rows // n_rows, *TUNED.patience)
    rate, n_steps = params.learning_rate, TUNED.orthogonalise_every
    if spec.task.name is None:
        max_epochs = min(max_epochs, TUNED.epochs_without_target + 2 * patience)
        n_steps = TUNED.orthogonalise_every_without_target
        multiplier = TUNED.lr_multiplier_without_target
        rate *= multiplier if params.pretrained is None else 1 / multiplier
    schedule = Schedule(
        max_epochs=_unless_auto(params.max_epochs, max_epochs),
        patience=_unless_auto(params.patience, patience),
        stops_on_rise=params.patience == "auto" and call.scorer is None,
        batch_size=_unless_auto(params.batch_size, batch_size),
        learning_rate=rate,
        weight_decay=params.weight_decay,
        orthogonalise_every=n_steps,
        token_dropout=params.token_dropout,
        token_penalty=TUNED.token_precision / n_rows,
        # On a cluster, each worker looks for the device itself.
        device="cpu" if data.trains_on_workers() else resolve_device(str(params.device)),
        wanted_device=str(params.device),
        verbose=params.verbose,
        seed=call.seed,
        n_threads=count_threads(params.n_jobs),
        deadline=call.deadline,
        masks_validation_dates=call.given is None and params.validation == "auto",
        scorer=call.scorer,
    )
    kept = _kept_columns(params, spec) if params.feature_selection else None
    return FitPlan(folds, schedule, kept)


def _kept_columns(params: TrainingParameters, spec: ModelSpec) -> frozenset[int]:
    """The columns that a parameter names. And the empty ones, which a refit may find filled."""
    schema, config = spec.schema, resolve_embedding(params.embedding_config)
    settings = {
        k: getattr(params, k) for k in ("numerical", "categorical", "time", "text", "series")
    }
    settings |= {"by_column": config.by_column, "index": named_times(config, schema)}
    settings["places"] = chain(*params.places) if is_list(params.places) else None
    by_name = {"missing_values": params.missing_values, "bins": getattr(config.num, "bins", None)}
    settings |= {k: own for k, own in by_name.items() if isinstance(own, Mapping)}
    lists = {k: own for k, own in settings.items() if not isinstance(own, str | None)}
    named = {schema.position(column, k) for k, own in lists.items() for column in own}
    return schema.blank | named | {j for j, direction in enumerate(spec.monotonic) if direction}


def count_threads(n_jobs: int | None) -> int | None:
    """The threads that ``n_jobs`` asks for. As in joblib, -1 is every core and -2 all but one."""
    return n_jobs and int(n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1))


def _unless_auto(value: int | str, automatic: float) -> int:
    return int(automatic if value == "auto" else value)


@dataclass(frozen=True)
class Fit:
    """A trained model, and what went into it."""

    model: FittedModel
    plan: FitPlan
    # None if the model is an unchanged copy of ``pretrained``.
    rows: FitRows | None = None
    # If the model has a level, each fold's own, which knows nothing of the rows of that fold.
    fold_levels: Sequence[Level] = ()
    # How a pipeline embeds the rows that it was fitted on.
    out_of_fold: OutOfFold | None = None
    origin: "RefitSource | None" = None
    # The source of a refit may know the targets of the new rows. So those are embedded and
    # cross-validated by this fit, which has learned nothing from the source.
    from_scratch: "Fit | None" = None

    @property
    def with_fold_levels(self) -> FittedModel:
        """The model for the training rows. The final level has learned from all of those."""
        return self.model.with_levels(self.fold_levels) if self.fold_levels else self.model

    @property
    def folds(self) -> Folds:
        """The folds by which the training rows are embedded and cross-validated."""
        return (self.from_scratch or self).plan.folds

    def held_out(self) -> OutOfFold:
        """The models that predict the training rows without having learned their targets."""
        folds, model = self.folds, (self.from_scratch or self).with_fold_levels
        in_none = folds.rows.sampled().stacked(lambda chunk: chunk.folds == NO_FOLD).mean()
        if not model.has_learned_target:
            reason = "It was not trained on a target. Pass y, and leave max_epochs above 0."
        elif folds.n_folds < 2 or in_none > _MAX_NEVER_HELD:
            reason = "Its folds do not hold out all rows. Use n_folds=5, and more rows or groups."
        elif (
            self.model.n_learned_rows > 2 * self.model.spec.categories.n_fitted_rows
            or not self.rows
        ):
            reason = "It rests on pretrained, which may have seen these rows. Score it on new ones."
        elif _is_time_series(model) and not folds.assigner.time_blocks:
            reason = "Held-out dates lie among known ones, unlike a forecast. Use TimeSeriesSplit."
        else:
            return OutOfFold(model.each_fold(), model)
        raise ValueError(reason)


def _is_time_series(model: FittedModel) -> bool:
    """Whether the table is a panel of series, or its date matters more than any other column."""
    level, importances = model.spec.level, model.importances
    if level is None or importances is None:
        return False
    return bool(level.grid.series or importances.argmax() == level.grid.position)


def split_rows(
    params: TrainingParameters,
    spec: ModelSpec,
    data: Dataset,
    given: Dataset | None,
    n_folds: int,
    seed: int,
    earlier: FoldAssignment | None,
) -> Folds:
    """The folds of ``data``, and its validation rows. ``given`` holds the rows of ``X_val``.
    Where it can, it assigns as the ``earlier`` fit did."""
    fraction = None if params.validation_fraction == "auto" else float(params.validation_fraction)
    has_groups = any(data.sampled().gather(lambda chunk: chunk.groups is not None))
    rows, aside, method = _set_aside(params, data, given, fraction or _FRACTION, has_groups)
    folds_validate = method is None and params.validation is not None
    # The blend needs held-out rows too, but validation=None promises a single network all rows.
    holds_out = folds_validate or (bool(aside.chunks) and data.has_target)
    copies = CopyFinder(spec.schema, spec.times.time_formats)
    assigner = FoldAssigner(
        n_folds,
        seed,
        copies,
        classes_of=spec.task.classes_of,
        has_groups=has_groups,
        is_aggregated=not has_groups and copies.is_aggregated(rows.sampled().chunks),
        time_blocks=None
        if has_groups or params.validation == "random"
        else spec.times.time_blocks(spec.schema),
    )
    share = holds_out * _single_fold_share(rows.n_rows, fraction if folds_validate else None)
    rows, assigner = _assign(rows, assigner.like(earlier) if earlier else assigner, share)
    if assigner.n_folds < n_folds and params.n_folds != "auto":
        raise ValueError(
            f"n_folds={n_folds} needs as many rows, or groups of rows, that can be held out, but "
            f"there are {assigner.n_folds}. Lower n_folds."
        )
    if not (folds_validate and assigner.held_share):
        level_rows = data if method == "last" else None
        return Folds(rows, assigner, aside, 0, method if aside.chunks else None, level_rows)
    method = "groups" if has_groups else "time blocks" if assigner.time_blocks else "random"
    # A single fold is that fraction of the rows already.
    return Folds(
        rows, assigner, aside, fraction if fraction and assigner.n_folds > 1 else 1, method
    )


def _set_aside(
    params: TrainingParameters,
    data: Dataset,
    given: Dataset | None,
    fraction: float,
    has_groups: bool,
) -> tuple[Dataset, ChunkList, str | None]:
    """The rows that may be trained on, any that the user has picked for validation, and the name of
    that choice."""
    if given is not None:
        return data, given.sampled(), "X_val"
    if params.validation == "last":
        if has_groups:
            raise ValueError("validation='last' cannot keep groups together. Use 'random'.")
        size = min(max(round(fraction * data.n_rows), 1), data.n_rows - 1)
        (rows, aside), method = data.split_last(size), "last"
    elif not isinstance(params.validation, str | None):
        (rows, aside), method = data.split_by(params.validation), "splitter"
    else:
        return data, ChunkList([]), None
    if not rows.n_rows:
        raise ValueError(
            "Every training row has a sample_weight of zero, after validation rows are set aside."
        )
    return rows, aside, method


def _single_fold_share(n_rows: int, fraction: float | None) -> float:
    """The share of the rows that a single network holds out."""
    if fraction is not None:
        return fraction
    size = round(_FRACTION * n_rows)
    size = max(size, min(2 * size, _AMPLE_HELD_ROWS), _MIN_HELD_ROWS)
    return size / n_rows if n_rows >= _MIN_ROWS else 0


def _fold_shares(assigned: Dataset, n_folds: int) -> np.ndarray:
    folds = assigned.sampled().stacked(lambda chunk: chunk.folds)
    return np.bincount(folds[folds >= 0], minlength=n_folds) / len(folds)


def _assign(
    data: Dataset, assigner: FoldAssigner, single_share: float
) -> tuple[Dataset, FoldAssigner]:
    """The assigned rows, and the assigner that gave every fold some. Where the rows do not go
    round, it does without time blocks, and then with fewer folds."""
    assigner = replace(assigner, held_share=1 if assigner.n_folds > 1 else single_share)
    if not assigner.held_share:
        return data, assigner
    assigned = data.assigned(assigner)
    shares = _fold_shares(assigned, assigner.n_folds)
    if (
        assigner.time_blocks
        and np.abs(shares * assigner.n_folds / assigner.held_share - 1).max() > 0.5
    ):
        return _assign(data, replace(assigner, time_blocks=None), single_share)
    if (n_filled := np.count_nonzero((shares > 0) & (shares < 1))) == assigner.n_folds:
        return assigned, assigner
    fewer = replace(assigner, n_folds=max(int(n_filled), 1))
    return _assign(data, fewer, single_share if assigner.n_folds > 1 else 0)
